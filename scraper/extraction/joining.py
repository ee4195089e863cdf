"""Matches the ads of two representations of one page."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from carprice.ingest.names import split_name
from carprice.scraper.extraction.ads import format_name
from carprice.scraper.items import Ad

_LONG_NUMBER = re.compile(r"\d{6,}")
_NON_DIGITS = re.compile(r"\D")
_IDENTITY_FIELDS = ("url", "vin")


def _generate_keys(ad: Ad) -> Iterator[tuple[str, ...]]:
    """Yield the ad's join keys, the most reliable first."""
    url = ad.get("url", "")
    if url:
        yield "url", url
        yield "path", url.partition("?")[0]
    for name in ("vin", "source_id"):
        if name in ad:
            yield "id", ad[name]
    for number in _LONG_NUMBER.findall(url)[-1:]:
        yield "id", number
    odometer = _NON_DIGITS.sub("", ad.get("odometer", ""))
    if len(odometer) > 3:
        if "price" in ad:
            yield "price and odometer", _NON_DIGITS.sub("", ad["price"]), odometer
        yield "odometer", odometer
    if "title" in ad:
        yield "title", ad["title"].casefold()


def _index_unique_keys(ads: Sequence[Ad]) -> dict[tuple[str, ...], int]:
    pairs = dict.fromkeys((key, index) for index, ad in enumerate(ads) for key in _generate_keys(ad))
    counts = Counter(key for key, _ in pairs)
    return {key: index for key, index in pairs if counts[key] == 1}


def _has_other_identity(ad: Ad, other: Ad) -> bool:
    return any(
        ad[name].partition("?")[0] != other[name].partition("?")[0]
        for name in _IDENTITY_FIELDS
        if name in ad and name in other
    )


def _has_same_name(ad: Ad, other: Ad) -> bool:
    first, second = (split_name(format_name(item)) for item in (ad, other))
    return (first.make, first.model) == (second.make, second.model)


def match_ads(ads: Sequence[Ad], others: Sequence[Ad], *, is_single: bool = False) -> dict[int, Ad]:
    """Return the counterpart in `others` of each ad that has one, by the ad's index.

    With `is_single`, both describe the ad whose page this is, so the same make and model are enough.
    """
    if is_single and len(ads) == len(others) == 1 and _has_same_name(ads[0], others[0]):
        return {} if _has_other_identity(ads[0], others[0]) else {0: others[0]}
    other_indices = _index_unique_keys(others)
    matches: dict[int, Ad] = {}
    for key, index in _index_unique_keys(ads).items():
        if index not in matches and key in other_indices:
            other = others[other_indices[key]]
            if key[0] in ("url", "path", "id") or not _has_other_identity(ads[index], other):
                matches[index] = other
    return matches


def complete_ads(ads: Sequence[Ad], matches: dict[int, Ad]) -> list[Ad]:
    """Fill the missing fields of `ads` from `matches`."""
    completed = []
    for index, ad in enumerate(ads):
        other = dict(matches.get(index, {}))
        if "url" in ad:
            other.pop("source_id", None)  # it would replace the URL as the ad's key
        if "price" in ad:
            other.pop("currency", None)
        completed.append(other | ad)
    return completed
