"""Decides whether two observations under one key can be of the same car."""

import re
from dataclasses import dataclass, fields
from typing import Self

from carprice.core.units import KM_PER_MILE

DAY_MICROSECONDS = 86_400_000_000
# A seller may round or correct the odometer in either direction, and may keep driving the car.
MAX_ODOMETER_CORRECTION_KM = 2_000
MAX_DAILY_DISTANCE_KM = 1_000
# Many cars share a reading below this, or a multiple of the step.
MIN_USED_ODOMETER_KM = 1_000
ROUND_ODOMETER_STEP = 500
MAX_PRICE_RATIO = 1.35

NAMES = ("make", "model", "year")
VARIANT = ("trim", "fuel", "transmission", "city")


@dataclass(slots=True)
class AdFacts:
    """A row, or the current state of an ad. Times are in microseconds."""

    source_id: str | None
    url: str | None
    own: bool | None
    vin: str | None
    make: str | None
    model: str | None
    year: int | None
    title: str | None
    trim: str | None
    fuel: str | None
    transmission: str | None
    city: str | None
    odometer_km: int | None
    price: float | None
    price_kind: str | None
    content_hash: int
    run_id: int
    first_sighted: int
    last_sighted: int
    ad_id: int
    stable_url: str | None  # `url` without its ambiguous parameters

    @property
    def day(self) -> int:
        return self.last_sighted // DAY_MICROSECONDS

    def update(self, row: Self) -> None:
        """Takes the values that `row` states. An older row only fills missing ones."""
        is_newer = row.last_sighted >= self.last_sighted
        for name in _UPDATED_FIELDS:
            value = getattr(row, name)
            if value is not None and (is_newer or getattr(self, name) is None):
                setattr(self, name, value)


FACT_COLUMNS = [field.name for field in fields(AdFacts) if field.name != "stable_url"]
_UPDATED_FIELDS = [name for name in FACT_COLUMNS if name not in ("ad_id", "first_sighted")]


def is_same_car(ad: AdFacts, row: AdFacts) -> bool:
    """Whether the facts allow one car, given a key that identifies one ad at a time."""
    differing = _get_differing_fields(ad, row, NAMES)
    if ad.vin and row.vin:
        return ad.vin == row.vin and _is_vin_credible(ad, row, differing)
    if is_simultaneous(ad, row) and _conflict_in_one_run(ad, row):
        return False
    if differing:
        return _is_name_correction(ad, row, differing)
    # Another dealer, or the user's own stock list, can have the same stock number.
    has_same_url = ad.url is not None and ad.url == row.url
    if not has_same_url and (has_other_url(ad, row) or _get_differing_fields(ad, row, ("own", "city"))):
        return _has_same_fingerprint(ad, row)
    return _is_odometer_possible(ad, row)


def is_identical_car(ad: AdFacts, row: AdFacts) -> bool:
    """Whether the facts alone show one car, for a key that identifies none."""
    if ad.odometer_km != row.odometer_km or _get_differing_fields(ad, row, ("vin", "year")):
        return False
    if _get_differing_fields(ad, row, ("make", "model", *VARIANT)):
        # Improved cleaning rules change these fields for an unchanged ad.
        return ad.price == row.price and _is_odometer_exact(row) and ad.title == row.title and is_same_car(ad, row)
    if has_other_url(ad, row) or not has_used_odometer(row):
        return _has_same_fingerprint(ad, row)
    return _is_price_similar(ad, row)


def is_simultaneous(ad: AdFacts, row: AdFacts) -> bool:
    """Whether one run saw both on one day."""
    return ad.run_id == row.run_id and ad.day == row.day


def has_other_url(ad: AdFacts, row: AdFacts) -> bool:
    """A URL that only lacks ambiguous parameters of the other is the same URL. Schema 0001 dropped some of them."""
    if not ad.url or not row.url or ad.url == row.url:
        return False
    if ad.stable_url != row.stable_url:
        return True
    ad_parts, row_parts = (set(re.split("[?&#]", url)) for url in (ad.url, row.url))
    return not (ad_parts <= row_parts or row_parts <= ad_parts)


def has_used_odometer(facts: AdFacts) -> bool:
    return (facts.odometer_km or 0) >= MIN_USED_ODOMETER_KM


def _get_differing_fields(ad: AdFacts, row: AdFacts, names: tuple[str, ...]) -> list[str]:
    pairs = ((name, getattr(ad, name), getattr(row, name)) for name in names)
    return [name for name, left, right in pairs if left != right and left is not None and right is not None]


def _is_vin_credible(ad: AdFacts, row: AdFacts, differing: list[str]) -> bool:
    """Sellers paste one VIN into the ads of several cars."""
    if "make" in differing or len(differing) > 1:
        return _is_name_correction(ad, row, differing)
    return row.price_kind != "asking" or not is_simultaneous(ad, row) or _is_odometer_possible(ad, row)


def _conflict_in_one_run(ad: AdFacts, row: AdFacts) -> bool:
    """A result item and its detail page are seen moments apart, and may round the odometer differently."""
    differing = _get_differing_fields(ad, row, ("odometer_km", "price", "trim"))
    if ad.last_sighted != row.last_sighted:
        return "odometer_km" in differing and "price" in differing
    if not has_used_odometer(ad) and not has_used_odometer(row):
        return bool(differing)
    return "odometer_km" in differing


def _is_name_correction(ad: AdFacts, row: AdFacts, differing: list[str]) -> bool:
    """A seller corrects the model or the year, but not both. Cleaning rules may split one title differently."""
    has_same_title = ad.title is not None and ad.title == row.title
    if differing not in (["model"], ["year"]) and (not has_same_title or "year" in differing):
        return False
    if is_simultaneous(ad, row) and ad.last_sighted == row.last_sighted:
        return False
    if not _is_price_similar(ad, row):
        return False
    if has_same_title and differing == ["model"] and not has_other_url(ad, row):
        return _is_odometer_possible(ad, row)
    return (has_used_odometer(row) or has_same_title) and _has_same_fingerprint(ad, row)


def _has_same_fingerprint(ad: AdFacts, row: AdFacts) -> bool:
    return ad.odometer_km == row.odometer_km and (_is_odometer_exact(row) or ad.price == row.price)


def _is_odometer_exact(facts: AdFacts) -> bool:
    km = facts.odometer_km or 0
    is_round = km % ROUND_ODOMETER_STEP == 0 or round(km / KM_PER_MILE) % ROUND_ODOMETER_STEP == 0
    return has_used_odometer(facts) and not is_round


def _is_price_similar(ad: AdFacts, row: AdFacts) -> bool:
    if not ad.price or not row.price:
        return True
    return max(ad.price, row.price) <= MAX_PRICE_RATIO * min(ad.price, row.price)


def _is_odometer_possible(ad: AdFacts, row: AdFacts) -> bool:
    if ad.odometer_km is None or row.odometer_km is None:
        return True
    low_km, high_km = sorted((ad.odometer_km, row.odometer_km))
    is_typo = low_km in (high_km // 10, high_km // 1000)
    if is_typo and ad.price == row.price:
        return True
    elapsed_days = (row.last_sighted - ad.last_sighted) / DAY_MICROSECONDS
    increase_km = row.odometer_km - ad.odometer_km if elapsed_days >= 0 else ad.odometer_km - row.odometer_km
    max_increase_km = MAX_ODOMETER_CORRECTION_KM + MAX_DAILY_DISTANCE_KM * abs(elapsed_days)
    return -MAX_ODOMETER_CORRECTION_KM <= increase_km <= max_increase_km
