"""Completes the total and the next page of a rendered page from the JSON response that holds its ads."""

from contextlib import suppress
from urllib.parse import urlsplit

from carprice.scraper.extraction import ExtractionError, extract_page
from carprice.scraper.extraction.layout import Representation
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.pagination import add_pagination
from carprice.scraper.extraction.tables import locate_table
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.rendering.request_paging import (
    OPERATION_PARAMETER,
    RequestOverride,
    get_parameters,
    join_page_url,
    split_page_url,
)
from carprice.scraper.rendering.result import FailureKind, Rendering


def complete_pagination(
    page: Page, document: Document, rendering: Rendering, requested_url: str, market: str | None
) -> None:
    """Set the total and the next page of `page`, which was parsed from `document` and the responses of `rendering`."""
    page_url, override = split_page_url(requested_url)
    page.scripted_next |= rendering.loads_more_on_scroll
    if override and not page.ads and page.total is None and is_read_from_state(page):
        page.total = 0  # the empty list after the last page
    if not page.ads or (override is None and _has_link(document, page.next_url)):
        return
    for response in reversed(rendering.responses):
        paging = _read_paging(page, response, market)
        if paging is None:
            continue
        page.total = paging.total if page.total is None else page.total
        if paging.next_url:
            page.next_url = _build_next_url(page_url, override, response.url or "", paging.next_url)
        elif override:
            # These were derived from the page's URL, which is still that of the first page.
            page.next_url = None
            page.scripted_next = paging.scripted_next or rendering.loads_more_on_scroll
        return


def describe_partial_load(page: Page, rendering: Rendering) -> str | None:
    """Return why `page` may lack some of its ads, if it has no total that would reveal that."""
    if page.total is not None:
        return None
    if rendering.has_timed_out:
        return "was still loading after RENDER_TIMEOUT"
    if rendering.has_failure(FailureKind.TRANSIENT):
        return f"did not load completely: {rendering.describe_failures()}"
    return None


def is_read_from_state(page: Page) -> bool:
    return page.layout is not None and page.layout.tables[0].locator.representation is Representation.STATE


def _has_link(document: Document, url: str | None) -> bool:
    return url is not None and url in map(document.resolve_link, document.html.xpath("//@href").getall())


def _read_paging(page: Page, response: Document, market: str | None) -> Page | None:
    """Return the pagination of `response` relative to its own URL, or None if it does not hold the ads of `page`."""
    with suppress(ExtractionError):
        content = PageContent(response, [response], market)
        for table_layout in page.layout.tables if page.layout else ():
            locator = table_layout.locator
            if locator.representation is Representation.STATE and (table := locate_table(content, locator)):
                paging = Page(page.ads)
                # Only a layout that reads the response first recognizes the empty list after the last page.
                add_pagination(paging, table, content, may_overrun=is_read_from_state(page))
                return paging
        # The ads were read from the page's cards alone.
        extraction = extract_page(response, market=market)
        if extraction and len(extraction.page.ads) == len(page.ads):
            return extraction.page
    return None


def _build_next_url(page_url: str, override: RequestOverride | None, response_url: str, next_url: str) -> str:
    path = urlsplit(response_url).path
    if urlsplit(next_url).path != path:  # the response links to a page, or to another endpoint
        return next_url
    current = get_parameters(response_url)
    changed = {name: value for name, value in get_parameters(next_url).items() if current.get(name) != value}
    parameters = (override.parameters if override else {}) | changed
    return join_page_url(page_url, RequestOverride(path, current.get(OPERATION_PARAMETER), parameters))
