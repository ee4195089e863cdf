"""The parsed forms of one page. Each is computed on first use, so a learned layout pays only for its own."""

import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import urlsplit

from carprice.core.markets import Market, find_market, get_market
from carprice.core.urls import normalize_url, resolve_web_url
from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.parsing.numbers import find_number_tokens
from carprice.scraper.crawl.search_urls import infer_url_market
from carprice.scraper.extraction.dom.segments import Element, Segment, SegmentReader
from carprice.scraper.extraction.errors import MAX_HTML_TAGS, MAX_PAGE_CHARACTERS, PageLimitError
from carprice.scraper.extraction.layout import Row
from carprice.scraper.extraction.mapping.columns import VisibleAmounts
from carprice.scraper.extraction.state.graphs import StateGraph
from carprice.scraper.extraction.state.sources import PageSource, decode_json
from carprice.scraper.parsing.document import Document

_JSON_SOURCE = "json"
_JSON_START = re.compile(r"\s*[\[{]")
_BASE_TAG = re.compile(r"""<base\s[^<>]*?href=["']([^"'<>]+)""", re.IGNORECASE)
_MAX_HEAD_CHARACTERS = 20_000
_MIN_SHELL_CONTENT_CHARACTERS = 600
_SUMMARY_XPATH = (
    "//meta[@name = 'description' or @itemprop = 'price' or @property = 'og:title' or @property = 'og:description'"
    " or contains(@property, 'price:amount')]/@content"
)
_DEFAULT_MARKET = "US"
_APPLICATION_ROOT = re.compile(
    r"""<(?:div|main)\s[^<>]*?id=["']?(?:root|app|__next|__nuxt|main|application)["'\s>]|<app-root|<noscript[^<>]*>(?:\s*<[^<>]+>){0,3}[^<]*javascript""",
    re.IGNORECASE,
)


class PageContent:
    def __init__(self, document: Document, responses: Sequence[Document], market_code: str | None) -> None:
        if len(document.text) + sum(len(response.text) for response in responses) > MAX_PAGE_CHARACTERS:
            raise PageLimitError("characters", MAX_PAGE_CHARACTERS)
        self.document = document
        self.is_json = _JSON_START.match(document.text) is not None
        self.source = PageSource("" if self.is_json else document.text)
        self.card_rows: dict[Element, Row] = {}
        self._responses = responses
        self._market_code = market_code

    @cached_property
    def markup(self) -> Document:
        """The page without its scripts, which is faster to parse."""
        if self.source.markup.count("<") > MAX_HTML_TAGS:
            raise PageLimitError("HTML tags", MAX_HTML_TAGS)
        return Document(self.source.markup, self.document.response_url)

    @cached_property
    def url(self) -> str | None:
        if self.document.response_url or self.is_json:
            return self.document.response_url
        return self.markup.url or (self.document.url if "saved from url" in self.document.text[:2000] else None)

    @cached_property
    def known_market(self) -> Market | None:
        return find_market(self._market_code or infer_url_market(self.url) or "")

    @cached_property
    def market(self) -> Market:
        """The market by whose conventions values are classified. The cleaner decides the ads' own market."""
        return self.known_market or get_market(_DEFAULT_MARKET)

    @property
    def root(self) -> Element:
        return self.markup.root

    @cached_property
    def segments(self) -> list[Segment]:
        return [] if self.is_json else SegmentReader(self.market).read(self.root)

    @cached_property
    def title(self) -> str:
        """The text of the <title> and the main heading."""
        return "" if self.is_json else " ".join(" ".join(self.root.xpath("//title//text()|//h1//text()")).split())

    @cached_property
    def summary_amounts(self) -> set[float]:
        """The numbers in the title and in the metadata for link previews, which give an ad's asking price."""
        texts = [self.title, *self.root.xpath(_SUMMARY_XPATH)]
        return {token.value for text in texts for token in find_number_tokens(fold_text(text), self.market)}

    @cached_property
    def visible_amounts(self) -> VisibleAmounts:
        return VisibleAmounts(self.segments, self.market)

    @cached_property
    def _json_graphs(self) -> dict[str, StateGraph]:
        documents: dict[str, list[Document]] = {_JSON_SOURCE: [self.document]} if self.is_json else {}
        for response in self._responses:
            path = re.sub(r"[\w-]*\d{3}[\w-]*", "*", urlsplit(response.response_url or "").path)
            documents.setdefault(f"response {path}", []).append(response)
        return {
            name: StateGraph([StateGraph(decode_json(item.text)).root for item in items])
            for name, items in documents.items()
        }

    def get_graphs(self) -> dict[str, StateGraph]:
        return self._json_graphs | self.source.get_graphs()

    def get_graph(self, name: str) -> StateGraph | None:
        return self._json_graphs.get(name) or self.source.get_graph(name)

    @cached_property
    def _base_url(self) -> str | None:
        base = _BASE_TAG.search(self.document.text, 0, _MAX_HEAD_CHARACTERS)
        return (base and resolve_web_url(base[1], self.url)) or self.url

    def resolve_url(self, href: str) -> str | None:
        return resolve_web_url(href, self._base_url)

    def resolve_ad_url(self, href: str) -> str | None:
        return normalize_url(self.resolve_url(href))

    def is_javascript_shell(self) -> bool:
        """Return whether the page has scripts and a mount point for them, but almost no text."""
        if not self.source.scripts or not _APPLICATION_ROOT.search(self.source.markup):
            return False
        return sum(len(segment.text) for segment in self.segments) < _MIN_SHELL_CONTENT_CHARACTERS and not any(
            segment.element.tag == "h1" for segment in self.segments
        )
