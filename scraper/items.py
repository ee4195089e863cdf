"""The data types that the spider passes to the pipeline and the writer process."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

Ad = dict[str, str]  # raw text, keyed by the cleaning layer's field names
LayoutJson = dict[str, Any]  # a serialized `PageLayout`
LayoutsByKind = Mapping[str, list[LayoutJson]]  # by kind of page: "results" or "detail"
ENDED_STATUSES = ("sold", "removed")


@dataclass(slots=True)
class AdObservation:
    """One ad as the current crawl found it in a search's results."""

    search_url: str
    key: str
    ad: Ad
    fingerprint: int | None  # hash of the result item; None makes the next crawl treat it as changed
    is_changed: bool = True
    lacks_detail_page: bool = False
    result_item: Ad | None = None  # set if `ad` also holds the fields of the detail page
    was_redirected: bool = False  # the result item is a bare link that redirected, perhaps to another car
    may_have_new_key: bool = False  # the ad may be stored under the identifiers of another page layout


class ListingItem(dict[str, Any]):
    """The Scrapy item. Feeds export its fields, and the pipeline stores its `observation`."""

    def __init__(self, observation: AdObservation) -> None:
        super().__init__(observation.ad)
        self.pop("description", None)  # it may hold contact details, so only the cleaner reads it
        self.observation = observation


class PageDefect(StrEnum):
    """A sign that a response is not the result page that was requested. The values are stored."""

    REDIRECTED = "redirected"
    TRUNCATED = "truncated"
    ERROR_HEADING = "error_heading"
    NO_LIST = "no_list"


class ResultPage(NamedTuple):
    """What a crawl read on one page of a site that gives no total."""

    keys: list[str]
    next_url: str | None
    defects: list[str]


@dataclass
class PreviousCrawlState:
    """What earlier crawls stored about a search."""

    fingerprints: Mapping[str, int | None] = field(default_factory=dict)  # by item key
    active_keys: Set[str] = frozenset()
    result_pages: Mapping[str, ResultPage] = field(default_factory=dict)  # by URL
    is_first_crawl: bool = True
    layouts: LayoutsByKind = field(default_factory=dict)


class SearchResults(NamedTuple):
    """What the result pages of a finished crawl showed."""

    keys: Set[str]
    pages: Mapping[str, ResultPage]  # by URL; empty if the site gives a total
    has_suspect_page: bool
    layouts: LayoutsByKind
    is_relearned: bool  # the stored layouts did not fit


def is_link(ad: Ad) -> bool:
    """Return whether `ad` has only a URL and a modification date, as a sitemap entry does."""
    return ad.keys() <= {"url", "modified"}
