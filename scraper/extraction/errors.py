"""The reasons for which the generic extractor rejects a page, and its input limits."""

from collections.abc import Sequence
from typing import NamedTuple

from carprice.core.errors import CarpriceError

MAX_PAGE_CHARACTERS = 16_000_000
MAX_HTML_TAGS = 400_000
MAX_HTML_DEPTH = 400
MAX_STATE_CONTAINERS = 500_000
MAX_STATE_DEPTH = 200
_MAX_LISTED_CANDIDATES = 4


class ExtractionError(CarpriceError):
    """The page may have cars, but none can be stored."""


class PageLimitError(ExtractionError):
    def __init__(self, quantity: str, limit: int) -> None:
        super().__init__(f"the page exceeds the limit of {limit:,} {quantity}")
        self.quantity = quantity
        self.limit = limit


class JavaScriptShellError(ExtractionError):
    def __init__(self) -> None:
        super().__init__(
            "the page has no content until its JavaScript runs. Set render = true in its [[search]],"
            " or save the page from a browser and import the file"
        )


class NoResultListError(ExtractionError):
    def __init__(self, ad_count: int) -> None:
        super().__init__(f"the page has {ad_count} cars, but they are recommendations and not search results")
        self.ad_count = ad_count


class PriceCandidate(NamedTuple):
    location: str  # a CSS selector or a key path
    samples: Sequence[str]
    selector: str | None  # None for a value in embedded state


class AmbiguousPriceError(ExtractionError):
    """The page has cars, and either several values or none could be their price."""

    def __init__(self, ad_count: int, candidates: Sequence[PriceCandidate], card_selector: str | None = None) -> None:
        listed = "; ".join(
            f"{item.location} ({', '.join(item.samples)})" for item in candidates[:_MAX_LISTED_CANDIDATES]
        )
        finding = f"cannot tell which value is the price: {listed}" if candidates else "no price"
        selector = next((item.selector for item in candidates if item.selector), "CSS selector of the price")
        card = card_selector or "CSS selector of one result"
        super().__init__(
            f"found {ad_count} {'car' if ad_count == 1 else 'cars'} but {finding}. Nothing was stored."
            f" Set the selectors of its [[search]], for example selectors = {{ ad = '{card}', price = '{selector}',"
            " url = 'a', title = 'CSS selector of the name' }"
        )
        self.ad_count = ad_count
        self.candidates = list(candidates)
        self.card_selector = card_selector
