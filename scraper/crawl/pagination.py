"""Decides which result page of a search to request next, and whether the crawl has seen all of its ads."""

import math
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import filterfalse

from carprice.config.searches import Search
from carprice.scraper.crawl.item_keys import ItemKeys
from carprice.scraper.crawl.page_checks import PageHistory
from carprice.scraper.crawl.robots_rules import RobotsRules
from carprice.scraper.crawl.search_urls import (
    PriceFilter,
    PriceParameters,
    PriceRange,
    get_first_page_url,
    set_query_parameter,
)
from carprice.scraper.items import Ad, PageDefect, PreviousCrawlState, ResultPage
from carprice.scraper.parsing.document import Page
from carprice.scraper.sites.registry import GENERIC_SITE, Site

MAX_PARTITIONS = 5000
MAX_PAGES = 100_000
FIRST_SPLIT_PRICE = 16_000
MAX_SPLIT_PRICE = 10**12


@dataclass(eq=False)
class SearchPartition:
    """A sequence of result pages: the whole search, one price range of it, or one file of its sitemap."""

    url: str
    parent: "SearchPartition | None" = None
    may_split: bool = True
    next_url: str | None = None
    keys: set[str] = field(default_factory=set)
    page_sizes: list[int] = field(default_factory=list)
    totals: list[int] = field(default_factory=list)
    is_capped: bool = False
    disallowed_split_url: str | None = None  # a price range of it that robots.txt disallows
    first_page_signature: int | frozenset[str] | None = None  # the total, or else the keys
    identical_child_count: int = 0  # children with the same signature, which suggests an ignored price filter

    def record_page(self, page: Page, keys: set[str]) -> None:
        if self.first_page_signature is None:
            self.first_page_signature = frozenset(keys) if page.total is None else page.total
            self.is_capped = page.capped
        # Past its last page a site may report a total of 0.
        if page.total is not None and (keys or not self.keys):
            self.totals.append(page.total)
        if keys - self.keys:
            self.page_sizes.append(len(keys))
        self.keys |= keys

    def get_url_after(self, page: Page) -> str | None:
        page_number = len(self.page_sizes) + 1
        if page_number > (page.page_count or 0):
            return page.next_url
        # Built from the partition's URL, because a redirect may have dropped the filters from the response's.
        return set_query_parameter(self.url, "page", page_number)

    def is_descendant_of(self, other: "SearchPartition") -> bool:
        return self.parent is not None and (self.parent is other or self.parent.is_descendant_of(other))


class Paginator:
    """A state machine over one search's result pages, with no I/O.

    Pages are requested one at a time, so that a page with no new ad can end the search. A search that exceeds the
    site's page cap is bisected by price until each partition fits. A page that `robots_rules` disallows is a cap too.
    """

    def __init__(self, search: Search, previous_state: PreviousCrawlState | None = None) -> None:
        self.search = search
        self.previous_state = previous_state or PreviousCrawlState()
        self.item_keys = ItemKeys(self.previous_state.fingerprints)
        self.history = PageHistory(self.previous_state.result_pages)
        self.has_suspect_page = False  # `incomplete_reason` comes from `history`, so the user may overrule it
        self.keys: set[str] = set()
        self.page_count = 0
        self.failure_reason: str | None = None
        self.incomplete_reason: str | None = None
        self.unread_count = 0
        self.site = GENERIC_SITE  # that of the last page
        self.robots_rules = RobotsRules()
        self.is_limited_by_robots = False  # robots.txt is a cause of `failure_reason` or `incomplete_reason`
        self._observed_ad_cap = 0
        self._is_verification_pass = False
        self._probe_url: str | None = None
        self._has_probed = False
        self._start_pass()

    def _start_pass(self) -> None:
        self._root = SearchPartition(get_first_page_url(self.search.url))
        self._partitions = deque([self._root])
        self._partition_urls = {self._root.url}

    @property
    def next_url(self) -> str | None:
        if not self._partitions:
            return self._probe_url
        return self._partitions[0].next_url or self._partitions[0].url

    @property
    def is_probing(self) -> bool:
        """Whether `next_url` is a page that is no longer linked, requested to confirm that it no longer exists."""
        return self._probe_url is not None

    @property
    def _shown_fraction(self) -> float:
        """The fraction of the site's total that its pages show."""
        return 1 - self.site.overcount_fraction

    @property
    def _price_filter(self) -> PriceFilter | None:
        return PriceParameters(*self.search.price_filter) if self.search.price_filter else self.site.price_filter

    @property
    def has_read_total(self) -> bool:
        """Whether the current partition has shown as many ads as the site counts for it."""
        partition = self._partitions[0]
        return bool(partition.totals) and self._count_unread(partition, partition.keys) <= 0

    def finish_probe(self, page: Page | None = None, error: str | None = None) -> None:
        """Record the response to a probe. Without `page` and `error`, the probed page does not exist."""
        keys = set(map(self.item_keys.assign_key, page.ads)) if page else set()
        if error:
            self._report_suspect_page(error)
        elif keys & (self.previous_state.active_keys - self.keys):
            self._report_suspect_page(f"{self._probe_url} is no longer linked, but still shows ads")
        self._probe_url = None

    def _report_suspect_page(self, description: str) -> None:
        self.incomplete_reason = description
        self.has_suspect_page = True

    def fail(self, reason: str) -> None:
        """Stop requesting pages. The first `reason` is kept."""
        self.failure_reason = self.failure_reason or reason
        self._partitions.clear()
        self._probe_url = None

    def handle_gone_page(self, reason: str) -> None:
        """Handle HTTP 410. For the start URL of a known single-ad search, it means that the ad has ended."""
        previous_state = self.previous_state
        if not self.page_count and not previous_state.is_first_crawl and len(previous_state.active_keys) <= 1:
            self._partitions.clear()
        else:
            self.handle_missing_page(reason)

    def handle_missing_page(self, reason: str) -> None:
        """Handle HTTP 400 or 404, which many sites return past their page cap."""
        partition = self._partitions[0]
        if partition.keys:
            self._finish_partition(reason)
        elif partition.parent:
            self._undo_split(partition.parent)
        else:
            self.fail(reason)

    def handle_disallowed_page(self, reason: str) -> None:
        """Handle a URL that robots.txt disallows and that could not be checked in advance: the first, or a redirect."""
        self.handle_missing_page(reason)
        self.is_limited_by_robots |= reason in (self.failure_reason, self.incomplete_reason)

    def process_page(self, page: Page, site: Site) -> dict[str, Ad]:
        """Record `page` as the response to `next_url`, and return its items that belong to the search, by key."""
        partition = self._partitions[0]
        items = {self.item_keys.assign_key(item): item for item in page.ads}
        if page.total is None and not partition.totals:
            items = self._check_page(partition, page, items)
        keys = set(items)
        is_first_page = partition.first_page_signature is None
        has_new_keys = bool(keys - partition.keys)
        partition.record_page(page, keys)
        self.page_count += 1
        self.keys |= keys
        self.site = site
        self._add_sitemaps(page.sitemaps)
        if page.malformed_count:
            self.incomplete_reason = f"some result items on {self.next_url} have malformed data"
        if is_first_page and page.total and not keys:
            self.fail(f"{self.next_url} counts {page.total:,} ads but shows none, so its layout may have changed")
        elif self.page_count >= MAX_PAGES:
            self.fail(f"it exceeds the limit of {MAX_PAGES:,} result pages")
        elif not (is_first_page and self._try_repartition(partition)):
            self._advance_page(partition, page, has_new_keys)
        return items

    def _check_page(self, partition: SearchPartition, page: Page, items: dict[str, Ad]) -> dict[str, Ad]:
        """Compare `page` with its previous crawl, and return the `items` that are search results."""
        result_page = ResultPage(list(items), page.next_url, sorted(page.defects))
        description = self.history.add_page(partition.next_url or partition.url, result_page)
        if description is None:
            return items
        self._report_suspect_page(description)
        if page.next_url or page.defects == {PageDefect.TRUNCATED}:
            return items
        # A teaser is not a result. If it were stored, the next complete crawl would retire an active ad.
        return {key: item for key, item in items.items() if key in self.previous_state.fingerprints}

    def _try_repartition(self, partition: SearchPartition) -> bool:
        """After the first page of `partition`, undo or make a split if needed. Return whether it was replaced."""
        if self._undo_split_if_filter_ignored(partition):
            return True
        return self._exceeds_cap(partition) and self._try_split(partition)

    def _advance_page(self, partition: SearchPartition, page: Page, has_new_keys: bool) -> None:
        next_url = partition.get_url_after(page)
        if next_url and has_new_keys and not self.robots_rules.is_allowed(next_url):
            self._finish_partition(disallowed_url=next_url)
        elif next_url and has_new_keys:
            partition.next_url = next_url
        elif not has_new_keys and partition.keys and (next_url or not partition.totals) and page.total != 0:
            self._finish_partition(f"{self.next_url} shows no new ad")
        else:
            self._finish_partition("its next page requires JavaScript" if page.scripted_next else None)

    def _finish_partition(self, stop_reason: str | None = None, disallowed_url: str | None = None) -> None:
        """Split or remove the current partition. Both arguments are None if its last page was reached."""
        partition = self._partitions[0]
        has_unread_ads = self._count_unread(partition, partition.keys) > 0
        needs_split = has_unread_ads and (bool(disallowed_url) or self._has_stopped_at_cap(partition, stop_reason))
        if needs_split and self._try_split(partition):
            self._observed_ad_cap = max(self._observed_ad_cap, len(partition.keys))
            return
        self._partitions.popleft()
        may_have_unread_ads = has_unread_ads or not partition.totals
        disallowed_urls = {
            "its next page": disallowed_url if may_have_unread_ads or partition.is_capped else None,
            "its price filter": partition.disallowed_split_url if needs_split or partition.is_capped else None,
        }
        if any(disallowed_urls.values()):
            self._report_disallowed_urls(disallowed_urls)
        elif partition.is_capped:
            self.incomplete_reason = "the search exceeds the site's page cap, and could not be split by price to fit"
        elif stop_reason and may_have_unread_ads and not self.has_suspect_page:
            self.incomplete_reason = stop_reason

    def _report_disallowed_urls(self, urls_by_description: Mapping[str, str | None]) -> None:
        if self.is_limited_by_robots or self.has_suspect_page:
            return
        self.is_limited_by_robots = True
        self.incomplete_reason = ", and ".join(
            f"{description} is {self.robots_rules.describe_rule(url)}"
            for description, url in urls_by_description.items()
            if url
        )

    def _count_unread(self, partition: SearchPartition, keys: Set[str]) -> int:
        return math.floor(min(partition.totals, default=0) * self._shown_fraction) - len(keys)

    def _exceeds_cap(self, partition: SearchPartition) -> bool:
        expected_count = min(partition.totals, default=0) * self._shown_fraction
        return partition.is_capped or 0 < self._observed_ad_cap < expected_count

    def _has_stopped_at_cap(self, partition: SearchPartition, stop_reason: str | None) -> bool:
        """Return whether a page cap explains the unread ads, rather than shifting, a wrong total or broken paging."""
        page_sizes = partition.page_sizes
        seen_count = len(partition.keys)
        if not page_sizes or (stop_reason and len(page_sizes) < 2) or seen_count < 0.9 * self._observed_ad_cap:
            return False
        return page_sizes[-1] >= page_sizes[0] or self._count_unread(partition, partition.keys) > 0.05 * seen_count

    def _try_split(self, partition: SearchPartition) -> bool:
        """Replace `partition` with the two halves of its price range, and return whether that was possible."""
        if not (self._price_filter and partition.may_split and len(self._partition_urls) < MAX_PARTITIONS):
            return False
        price_ranges = bisect_price_range(self._price_filter.get_range(partition.url))
        if not price_ranges:
            return False
        urls = [self._price_filter.set_range(partition.url, price_range) for price_range in price_ranges]
        partition.disallowed_split_url = next(filterfalse(self.robots_rules.is_allowed, urls), None)
        if partition.disallowed_split_url:
            return False
        self._partitions.popleft()
        self._add_partitions(urls, parent=partition)
        return True

    def _add_sitemaps(self, urls: list[str]) -> None:
        if disallowed_url := next(filterfalse(self.robots_rules.is_allowed, urls), None):
            self._report_disallowed_urls({f"the sitemap {disallowed_url}": disallowed_url})
        self._add_partitions(list(filter(self.robots_rules.is_allowed, urls)))

    def _add_partitions(self, urls: list[str], parent: SearchPartition | None = None) -> None:
        for url in urls:
            if url not in self._partition_urls:
                self._partition_urls.add(url)
                self._partitions.append(SearchPartition(url, parent))

    def _undo_split_if_filter_ignored(self, partition: SearchPartition) -> bool:
        """Undo the split, and return True, if both children have their parent's first-page signature."""
        parent = partition.parent
        if parent is None or partition.first_page_signature != parent.first_page_signature:
            return False
        parent.identical_child_count += 1
        if parent.identical_child_count != 2:
            return False
        self._undo_split(parent)
        return True

    def _undo_split(self, parent: SearchPartition) -> None:
        unrelated = (partition for partition in self._partitions if not partition.is_descendant_of(parent))
        self._partitions = deque([SearchPartition(parent.url, may_split=False), *unrelated])

    def check_completeness(self) -> None:
        """After the last page, start a verification pass or a probe if ads are missing, or set `incomplete_reason`.

        Ads shift between pages during a crawl, so one pass can skip an ad that is still listed.
        """
        if self.next_url or self.failure_reason:
            return
        expected_count = math.floor(max(self._root.totals, default=0) * self._shown_fraction)
        has_missing_ads = not self.previous_state.active_keys <= self.keys
        needs_verification = len(self.keys) < expected_count or has_missing_ads
        if needs_verification and self.page_count > 1 and not self.incomplete_reason and not self._is_verification_pass:
            self._is_verification_pass = True
            self._start_pass()
            return
        self.unread_count = max(self._count_unread(self._root, self.keys), 0)
        if self.unread_count and not self.incomplete_reason:
            self.incomplete_reason = "the site counts more ads than its pages show"
        if has_missing_ads and not self.incomplete_reason and not self._has_probed:
            self._verify_last_page()

    def _verify_last_page(self) -> None:
        if description := self.history.find_suspect_page(self.keys):
            self._report_suspect_page(description)
            return
        self._has_probed = True
        url = self.history.find_unlinked_url()
        if url and not self.robots_rules.is_allowed(url):
            self._report_suspect_page(f"{url} is no longer linked, and is {self.robots_rules.describe_rule(url)}")
        else:
            self._probe_url = url


def bisect_price_range(price_range: PriceRange) -> list[PriceRange]:
    """Return the two halves of `price_range`, or none if it is too narrow.

    Both halves include the midpoint, so that no fractional price falls between them.
    """
    low, high = price_range
    midpoint = max(2 * low, FIRST_SPLIT_PRICE) if high is None else (low + high) // 2
    return [(low, midpoint), (midpoint, high)] if low < midpoint < MAX_SPLIT_PRICE else []
