"""Detects anomalies in a crawl that suggest a changed site layout rather than a changed market."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

# In the order of their bits in `search_ads.filled`.
MAIN_FIELDS = ("make", "price", "year", "odometer_km", "fuel", "transmission", "power_kw")
REQUIRED_FIELDS = MAIN_FIELDS[:4]  # a redesign may drop the others from its pages
MIN_AD_COUNT = 5  # with fewer ads, a change may be chance
MIN_MONITORED_FILL_RATE = 0.3
PRICE_JUMP_FACTOR = 3


class SearchAdState(NamedTuple):
    """A row of `search_ads`, in the order of `search_repository.STATE_COLUMNS`."""

    ad_id: int | None = None
    is_pending_confirmation: bool = False
    fingerprint: int | None = None
    field_presence_mask: int = 0
    price: float | None = None
    ended: bool = False


def is_price_jump(previous: SearchAdState, price: float | None) -> bool:
    return bool(previous.price and price and not 1 / PRICE_JUMP_FACTOR < price / previous.price < PRICE_JUMP_FACTOR)


def is_mass_retirement(missing_count: int, active_count: int) -> bool:
    return active_count >= MIN_AD_COUNT and missing_count > active_count / 2


def compute_fill_rates(presence_masks: Collection[int]) -> dict[str, float]:
    """Return, for each of MAIN_FIELDS, the fraction of `presence_masks` that have its bit set."""
    counts_by_mask = Counter(presence_masks)
    fill_rates = {}
    for bit, name in enumerate(MAIN_FIELDS):
        present_count = sum(ad_count for mask, ad_count in counts_by_mask.items() if mask >> bit & 1)
        fill_rates[name] = round(present_count / (len(presence_masks) or 1), 3)
    return fill_rates


def detect_anomaly(
    previous_rates: Mapping[str, float], current_rates: Mapping[str, float], ad_count: int, price_jump_count: int
) -> str | None:
    """Return a description of a halved fill rate or of price jumps in half of the ads, or None."""
    for name, rate in previous_rates.items():
        if rate >= MIN_MONITORED_FILL_RATE and rate * ad_count >= MIN_AD_COUNT and current_rates[name] < rate / 2:
            return f"{current_rates[name]:.0%} of its ads have their {name}, against {rate:.0%} before"
    if previous_rates and price_jump_count >= max(MIN_AD_COUNT, ad_count / 2):
        return f"{price_jump_count:,} of its {ad_count:,} prices moved more than {PRICE_JUMP_FACTOR}-fold"
    return None
