"""Sitemaps: each entry is a result item with a URL and, optionally, a modification date."""

from lxml import etree

from carprice.core.urls import resolve_web_url
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.values import (
    build_ad,
)


def parse_page(document: Document) -> Page | None:
    prefix = document.text[:2000]
    if "<urlset" not in prefix and "<sitemapindex" not in prefix:
        return None
    # No recovery: a truncated sitemap would retire the ads of its missing part.
    parser = etree.XMLParser(resolve_entities=False, encoding="utf-8")
    try:
        root = etree.fromstring(document.text.strip().encode(), parser)
    except etree.XMLSyntaxError:
        return None
    sitemaps = [url for entry in root.iterfind("{*}sitemap") if (url := resolve_web_url(entry.findtext("{*}loc")))]
    ads = [
        build_ad(url=url, modified=entry.findtext("{*}lastmod"))
        for entry in root.iterfind("{*}url")
        if (url := resolve_web_url(entry.findtext("{*}loc")))
    ]
    return Page(ads, total=None if ads or sitemaps else 0, sitemaps=sitemaps)
