"""The input (`Document`) and the output (`Page`) of a site parser."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lxml import etree
from parsel import Selector

from carprice.core.urls import resolve_web_url
from carprice.scraper.items import Ad, PageDefect
from carprice.scraper.parsing.values import (
    get_dict,
    parse_json,
)

if TYPE_CHECKING:
    from carprice.scraper.extraction import PageLayout

# parsel would create a parser per page, with a Python callback for each element that is accessed.
HTML_PARSER = etree.HTMLParser(recover=True, encoding="utf-8", huge_tree=True)
SELECT_BASE_HREFS = etree.XPath("/html/head/base/@href", smart_strings=False)


@dataclass
class Page:
    """The ads and the pagination data that a parser found in a document."""

    ads: list[Ad] = field(default_factory=list)
    total: int | None = None  # the site's count of ads in the whole search
    page_count: int | None = None  # for sites that paginate with ?page=N
    next_url: str | None = None  # for all other sites
    capped: bool = False  # the search exceeds the site's page cap
    scripted_next: bool = False  # there is a next page, but it requires JavaScript
    malformed_count: int = 0  # result items whose data could not be parsed
    sitemaps: list[str] = field(default_factory=list)
    defects: set[PageDefect] = field(default_factory=set)  # detected only where there is no total
    layout: "PageLayout | None" = None  # of the generic extractor, to be passed with the search's next page
    is_relearned: bool = False  # the layout that was passed did not fit this page


class Document:
    """A page's text, with parsed views that are cached and shared by all site parsers."""

    def __init__(self, text: str, url: str | None = None) -> None:
        self.text = text
        self.response_url = url

    @cached_property
    def root(self) -> Any:
        """The lxml element of the whole page."""
        root = etree.fromstring(self.text.strip().replace("\0", "").encode() or b"<html/>", HTML_PARSER)
        return HTML_PARSER.makeelement("html") if root is None else root

    @cached_property
    def html(self) -> Selector:
        return Selector(root=self.root, type="html")

    @cached_property
    def json(self) -> Any:
        return parse_json(self.text) if self.text.lstrip()[:1] in ("{", "[") else None

    @cached_property
    def next_props(self) -> dict[str, Any]:
        """The `pageProps` from which a Next.js site renders the page."""
        return get_dict(self.parse_script_json("__NEXT_DATA__"), "props", "pageProps")

    @cached_property
    def url(self) -> str | None:
        """The response's URL or, for a saved page, the URL that its markup states."""
        if self.response_url:
            return self.response_url
        saved_from_urls = re.findall(r"<!-- saved from url=\(\d+\)(\S+)", self.text[:2000])
        canonical_urls = self.html.xpath('//link[@rel="canonical"]/@href').getall()
        open_graph_urls = self.html.xpath('//meta[@property="og:url"]/@content').getall()
        return next(filter(None, map(resolve_web_url, [*canonical_urls, *saved_from_urls, *open_graph_urls])), None)

    @cached_property
    def _base_url(self) -> str | None:
        base_hrefs = SELECT_BASE_HREFS(self.root)
        return (base_hrefs and resolve_web_url(base_hrefs[0], self.url)) or self.url

    def resolve_link(self, href: Any, default_base_url: str | None = None) -> str | None:
        """Return `href` as an absolute HTTP(S) URL, or None. `default_base_url` applies if the page has no URL."""
        return resolve_web_url(href, self._base_url or default_base_url)

    def parse_script_json(self, script_id: str) -> Any:
        """Return the JSON value in the <script> with the ID `script_id`, or None."""
        if script_id not in self.text:
            return None
        return parse_json(self.html.xpath("//script[@id=$id]/text()", id=script_id).get())
