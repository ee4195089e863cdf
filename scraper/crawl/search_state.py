"""The state of one search's crawl. It converts result pages and detail pages to observations."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import chain
from urllib.parse import urlsplit

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.core.urls import normalize_url
from carprice.scraper.crawl.known_layouts import KnownLayouts
from carprice.scraper.crawl.pagination import Paginator
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.crawl.robots_rules import SAVED_PAGES_ADVICE
from carprice.scraper.crawl.search_urls import is_same_page, is_same_site
from carprice.scraper.extraction import PageLayout
from carprice.scraper.items import ENDED_STATUSES, Ad, AdObservation, PreviousCrawlState, SearchResults, is_link
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.sites.registry import GENERIC_SITE, Site, parse_detail_page, parse_result_page, validate_search

# The result item overrides the detail page in these, because that page may be cached or describe a similar car.
RESULT_ITEM_FIELDS = ("source_id", "url", "price", "currency", "vehicle_type")
RELEARNED_REASON = "the site's layout has changed and was learned again"
YEAR_PATTERN = re.compile(r"\b(?:19|20)\d\d\b")


class SearchCrawl:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.start_time = time.time()
        self.paginator = Paginator(search)
        self.pending_details: dict[str, AdObservation] = {}  # by key: those that wait for their detail page
        self.detail_advice: str | None = None  # why detail pages cannot be read, if the user can change that
        self._result_layouts = KnownLayouts()
        self._detail_layouts = KnownLayouts()
        self._has_relearned_links = False
        self._field_counts: dict[str, int] = {}
        self._failed_detail_count = 0
        options = [search.market, search.source, search.currency, search.own]
        self._encoded_options = json.dumps([*options, "render"] if search.render else options).encode()
        try:
            validate_search(search)
        except CarpriceError as error:
            self.paginator.fail(str(error))

    def set_previous_state(self, previous_state: PreviousCrawlState) -> None:
        """Set what earlier crawls stored. Call this before the first request."""
        if not self.paginator.failure_reason:
            self.paginator = Paginator(self.search, previous_state)
        layouts = previous_state.layouts
        has_stored_ads = bool(previous_state.active_keys)
        self._result_layouts = KnownLayouts(layouts.get("results", ()), has_stored_ads=has_stored_ads)
        self._detail_layouts = KnownLayouts(layouts.get("detail", ()), has_stored_ads=has_stored_ads)

    def parse_result_page(self, document: Document, responses: Sequence[Document] = ()) -> tuple[Site, Page]:
        """Parse `document` with the search's known layouts. `responses` are those that it loaded when rendered."""
        site = GENERIC_SITE

        def parse_with_layout(layout: PageLayout | None) -> Page:
            nonlocal site
            site, page = parse_result_page(document, self.search, layout, responses)
            return page

        page = self._result_layouts.parse_page(parse_with_layout)
        if self._result_layouts.is_relearned:
            # This also omits the verification pass, which only protects ads from being retired.
            self.paginator.incomplete_reason = self.paginator.incomplete_reason or RELEARNED_REASON
        return site, page

    def parse_detail_page(self, document: Document, responses: Sequence[Document] = ()) -> Page:
        """Parse the detail page `document` with the search's known layouts."""
        return self._detail_layouts.parse_page(
            lambda layout: parse_detail_page(document, self.search, layout, responses)
        )

    @property
    def is_finished(self) -> bool:
        has_failed = self.paginator.failure_reason is not None
        return self.paginator.next_url is None and (not self.pending_details or has_failed)

    def process_result_page(self, page: Page, site: Site, page_url: str) -> Iterator[AdObservation]:
        """Yield an observation per new item of `page`, and add those that need a detail page to `pending_details`."""
        for key, item in self.paginator.process_page(page, site).items():
            # A promoted ad repeats on every page, perhaps with fewer fields than at its regular position.
            if len(item) <= self._field_counts.get(key, 0) or key in self.pending_details:
                continue
            self._field_counts[key] = len(item)
            observation = AdObservation(self.search.url, key, item, self._compute_fingerprint(item))
            observation.may_have_new_key = self._result_layouts.may_change_keys
            stored_fingerprint = self.paginator.previous_state.fingerprints.get(key)
            observation.is_changed = observation.fingerprint is None or observation.fingerprint != stored_fingerprint
            has_shared_url = self.paginator.item_keys.has_shared_url(item)
            if observation.is_changed and not has_shared_url and self._needs_detail_page(item, site, page_url):
                self.pending_details[key] = observation
            yield observation

    def _compute_fingerprint(self, item: Ad) -> int | None:
        if item.keys() == {"url"}:  # a bare link cannot show a change
            return None
        # Sorted, because a stored layout does not preserve the order of its fields.
        encoded_item = "\0".join(chain.from_iterable(sorted(item.items()))).encode(errors="replace")
        return int.from_bytes(blake2b(self._encoded_options + encoded_item, digest_size=8).digest(), signed=True)

    def _needs_detail_page(self, item: Ad, site: Site, page_url: str) -> bool:
        missing_fields = {name for name in (*site.required_fields, *self.search.ad_page_selectors) if name not in item}
        if "year" in missing_fields and YEAR_PATTERN.search(item.get("title", "")):
            missing_fields.remove("year")
        if not missing_fields or item.get("status") in ENDED_STATUSES:
            return False
        if item.get("vehicle_type", "car").lower() != "car":
            return False
        return item.get("url", page_url).partition("#")[0] != page_url and is_same_site(item["url"], self.search.url)

    def process_detail_page(self, key: str, page: Page, page_url: str) -> AdObservation:
        """Return the pending observation of `key`, merged with its ad on the detail `page`."""
        item = self.pending_details[key].ad
        was_redirected = not is_same_page(item["url"], page_url)
        is_other_item = was_redirected and not self.paginator.keys.isdisjoint((page_url, normalize_url(page_url)))
        detail_ad = None if is_other_item else find_detail_ad(item, page, was_redirected=was_redirected)
        if detail_ad is None:
            return self.skip_detail_page(key, retry_next_crawl=False)
        observation = self.pending_details.pop(key)
        observation.result_item = item
        observation.was_redirected = was_redirected and is_link(item)
        observation.ad = item | detail_ad | {name: item[name] for name in RESULT_ITEM_FIELDS if name in item}
        observation.ad.pop("modified", None)
        # The detail page supplies the ID of an item that has none.
        observation.may_have_new_key |= "source_id" not in item and self._detail_layouts.may_change_keys
        if is_link(item) and self._detail_layouts.is_relearned:
            self._has_relearned_links = True
            self.paginator.incomplete_reason = self.paginator.incomplete_reason or RELEARNED_REASON
        return observation

    def skip_detail_page(self, key: str, *, retry_next_crawl: bool) -> AdObservation:
        """Return the pending observation of `key` without details. The ad is in the results, so it stays active."""
        observation = self.pending_details.pop(key)
        observation.lacks_detail_page = True
        if retry_next_crawl or not is_link(observation.ad):
            self._failed_detail_count += 1
        if retry_next_crawl:
            observation.fingerprint = None
        return observation

    def get_pending_observations(self) -> list[AdObservation]:
        """Return the observations whose detail pages an interrupted crawl did not fetch."""
        return [replace(pending, fingerprint=None, lacks_detail_page=True) for pending in self.pending_details.values()]

    def build_result(self) -> CrawlResult:
        """Return the result that the responses imply. The `SearchLoader` adds its counts, and may fail it."""
        paginator = self.paginator
        unread_count = paginator.unread_count
        result = CrawlResult(
            self.search.label,
            pages=paginator.page_count,
            ads=len(paginator.keys),
            unread=unread_count,
            failed_ad_pages=self._failed_detail_count,
            advice=SAVED_PAGES_ADVICE if paginator.is_limited_by_robots else self.detail_advice,
        )
        if paginator.failure_reason:
            result.fail(f"{paginator.failure_reason.rstrip('.')}. No ad was retired.")
        elif not self.is_finished:
            result.status = "interrupted"
            result.reason = "the ads read so far were stored, and no ad was retired."
        elif paginator.incomplete_reason == RELEARNED_REASON and not unread_count:
            result.status = "incomplete"
            result.reason = f"{RELEARNED_REASON}, so no ad was retired. The next crawl retires the missing ones."
        elif paginator.incomplete_reason:
            unread = f"{unread_count:,} of its ads went unread" if unread_count else "Some ads may have gone unread"
            result.status = "incomplete"
            result.reason = f"{paginator.incomplete_reason}. {unread}, so none was retired."
        return result

    def summarize_results(self) -> SearchResults:
        paginator = self.paginator
        layouts = {"results": self._result_layouts.to_json(), "detail": self._detail_layouts.to_json()}
        return SearchResults(
            paginator.keys,
            paginator.history.pages,
            paginator.has_suspect_page,
            {kind: serialized for kind, serialized in layouts.items() if serialized},
            is_relearned=self._result_layouts.is_relearned or self._has_relearned_links,
        )


def find_detail_ad(item: Ad, page: Page, *, was_redirected: bool) -> Ad | None:
    """Return the ad on the detail `page` that describes the result `item`, if any.

    A detail page also shows similar cars, and that of a sold car may redirect to another car.
    """
    identifier_fields = item.keys() & {"source_id", "vin"}
    matches = [ad for ad in page.ads if any(ad.get(name) == item[name] for name in identifier_fields)]
    if len(matches) == 1:  # similar cars may have the same stock number
        return matches[0]
    path_and_query = urlsplit(item["url"])[2:4]
    for ad in page.ads:
        if urlsplit(ad.get("url", ""))[2:4] == path_and_query and not is_link(ad):
            return ad
    if matches:
        return matches[0]
    if len(page.ads) != 1 or is_link(page.ads[0]) or page.total is not None:
        return None
    only_ad = page.ads[0]
    has_other_vin = "vin" in item and only_ad.get("vin", item["vin"]) != item["vin"]
    return None if has_other_vin or (was_redirected and not is_link(item)) else only_ad
