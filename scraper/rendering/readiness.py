"""Decides when a rendered page has finished showing its ads."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from carprice.config.searches import Search
from carprice.scraper.extraction import ExtractionError, PageLayout
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.sites.registry import UnrecognizedPageError, parse_detail_page, parse_result_page

if TYPE_CHECKING:
    from carprice.scraper.rendering.page_network import PageNetwork

POLL_SECONDS = 0.05
SETTLE_SECONDS = 0.2  # for which the ads must be unchanged, with no request in flight
MAX_PARSE_SHARE = 0.25  # of the waiting time, because parsing blocks the event loop


@dataclass
class Snapshot:
    document: Document
    responses: list[Document]
    page: Page | None = None  # None if no ads were recognized
    may_have_more: bool = False  # a result page with neither a total nor a next page
    has_timed_out: bool = False

    @property
    def ad_count(self) -> int:
        return len(self.page.ads) if self.page else 0

    @property
    def summary(self) -> object:
        return self.page and (self.page.ads, self.page.total, self.page.next_url)

    def has_more_than(self, earlier: "Snapshot") -> bool:
        """Return whether this snapshot has other ads than `earlier`, or a further response from one of its paths."""
        paths = {_get_path(response) for response in earlier.responses}
        urls = {response.url for response in earlier.responses}
        has_new_response = any(_get_path(item) in paths and item.url not in urls for item in self.responses)
        return has_new_response or self.summary != earlier.summary


def _get_path(response: Document) -> str:
    return (response.url or "").partition("?")[0]


class AdDetector:
    """Parses unfinished pages. It keeps a layout of its own, so that they cannot change that of the search."""

    def __init__(self, search: Search, is_detail_page: bool) -> None:
        self._search = search
        self._is_detail_page = is_detail_page
        self._layout: PageLayout | None = None

    def parse_snapshot(self, document: Document, responses: list[Document]) -> Snapshot:
        try:
            if self._is_detail_page:
                page = parse_detail_page(document, self._search, self._layout, responses)
            else:
                _, page = parse_result_page(document, self._search, self._layout, responses)
        except (ExtractionError, UnrecognizedPageError):  # the spider parses the last snapshot, and reports its error
            return Snapshot(document, responses)
        self._layout = page.layout or self._layout
        is_open_ended = page.total is None and not page.next_url and not self._is_detail_page
        return Snapshot(document, responses, page, may_have_more=is_open_ended and bool(page.ads))


async def wait_for_ads(
    read_document: Callable[[], Awaitable[Document | None]],
    network: "PageNetwork",
    detector: AdDetector,
    timeout_seconds: float,
    idle_timeout_seconds: float,
) -> Snapshot:
    """Return the page once its ads have settled, or it has made no progress for `idle_timeout_seconds`."""
    change_time = time.monotonic()
    deadline = change_time + timeout_seconds
    snapshot = None
    delay_seconds = POLL_SECONDS
    while True:
        await asyncio.sleep(delay_seconds)
        delay_seconds = POLL_SECONDS
        # Measured before the page is read, so that the snapshot is no older than these times.
        read_time = time.monotonic()
        is_overdue = read_time > deadline
        if (network.is_loading and not is_overdue) or (document := await read_document()) is None:
            continue
        responses = network.get_json_responses()
        if snapshot is None or (document.text, responses) != (snapshot.document.text, snapshot.responses):
            parse_start_time = time.monotonic()
            previous, snapshot = snapshot, detector.parse_snapshot(document, responses)
            delay_seconds = max(POLL_SECONDS, (time.monotonic() - parse_start_time) / MAX_PARSE_SHARE)
            if previous is None or previous.summary != snapshot.summary:
                change_time = read_time
        # An application may show "0 results" until its timer starts the first request.
        has_results = snapshot.ad_count or (snapshot.page and responses)
        has_settled = network.is_idle and read_time - max(change_time, network.response_time) >= SETTLE_SECONDS
        has_stalled = read_time - max(change_time, network.progress_time) >= idle_timeout_seconds
        if (has_results and has_settled) or (has_stalled and not network.is_loading):
            return snapshot
        if is_overdue:
            snapshot.has_timed_out = True
            return snapshot
