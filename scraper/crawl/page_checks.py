"""Detects lost result pages on a site that gives no total, by comparing them with those of an earlier crawl."""

import re
from collections.abc import Mapping, Set
from functools import cache

from carprice.ingest.vocabulary import load_vocabulary
from carprice.scraper.crawl.search_urls import is_same_page
from carprice.scraper.items import PageDefect, ResultPage
from carprice.scraper.parsing.document import Document

HEADING_PATTERN = re.compile(r"<(?:title|h1)\b[^<>]{0,300}>([^<]{1,200})", re.IGNORECASE)
DEFECT_DESCRIPTIONS = {
    PageDefect.REDIRECTED: "redirects to another page",
    PageDefect.TRUNCATED: "is truncated",
    PageDefect.ERROR_HEADING: "is an error page",
    PageDefect.NO_LIST: "no longer holds a list of results",
}


@cache
def _compile_error_pattern() -> re.Pattern[str]:
    table = load_vocabulary("error_pages")
    whole_words = "|".join(map(re.escape, table["words"].replace("\n", "").split("|")))
    prefixes = "|".join(map(re.escape, table["prefixes"].split("|")))
    return re.compile(rf"\b(?:(?:{whole_words})\b|{prefixes})", re.IGNORECASE)


def detect_defects(document: Document, requested_url: str) -> set[PageDefect]:
    """Return the signs that `document` is not the complete result page at `requested_url`."""
    text = document.text
    is_present = {
        PageDefect.REDIRECTED: not is_same_page(requested_url, document.url or requested_url),
        PageDefect.TRUNCATED: document.json is None and "</html" not in text and "</HTML" not in text,
        PageDefect.ERROR_HEADING: any(map(_compile_error_pattern().search, HEADING_PATTERN.findall(text))),
    }
    return {defect for defect, present in is_present.items() if present}


class PageHistory:
    """The result pages of this crawl and of the previous one. A defect that a page always had is no evidence."""

    def __init__(self, previous_pages: Mapping[str, ResultPage]) -> None:
        self.pages: dict[str, ResultPage] = {}
        self._previous_pages = previous_pages
        self._previous_keys = {key for page in previous_pages.values() for key in page.keys}
        self._first_url: str | None = None

    def add_page(self, url: str, page: ResultPage) -> str | None:
        """Record the page, and return a description of a defect that it did not have in the previous crawl."""
        self._first_url = self._first_url or url
        self.pages[url] = page
        previous = self._previous_pages.get(url)
        return _describe_new_defect(url, page, previous) if previous else None

    def find_suspect_page(self, seen_keys: Set[str]) -> str | None:
        """Return a description of a page that could explain why ads are missing from `seen_keys`."""
        for url, page in self.pages.items():
            previous = self._previous_pages.get(url)
            if previous is None:
                # A page with no history is compared with the first page of this crawl.
                if description := _describe_new_defect(url, page, self.pages[self._first_url or url]):
                    return description
            elif self._is_teaser(url, page, previous, seen_keys):
                return f"{url} shows a few unknown ads in place of its {len(previous.keys):,} earlier ones"
        return None

    def find_unlinked_url(self) -> str | None:
        """Return the URL of a page that followed, in the previous crawl, what is now the last page."""
        for url, page in self.pages.items():
            previous = self._previous_pages.get(url)
            if previous and not page.next_url and previous.next_url and previous.next_url not in self.pages:
                return previous.next_url
        return None

    def _is_teaser(self, url: str, page: ResultPage, previous: ResultPage, seen_keys: Set[str]) -> bool:
        """Return whether a few unknown ads replaced those of a page that is now the last one.

        When a search really shrinks, the ads of its last page move to earlier pages or stay on it.
        """
        if page.next_url or (url == self._first_url and not previous.next_url):
            return False
        missing_count = sum(key not in seen_keys for key in previous.keys)
        is_shorter = 0 < len(page.keys) < len(previous.keys)
        return is_shorter and missing_count > len(previous.keys) / 2 and self._previous_keys.isdisjoint(page.keys)


def _describe_new_defect(url: str, page: ResultPage, reference: ResultPage) -> str | None:
    for defect, description in DEFECT_DESCRIPTIONS.items():
        if defect in page.defects and defect not in reference.defects:
            return f"{url} {description}"
    return None
