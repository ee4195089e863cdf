"""Finds a search's stored ads after a redesign of the site has changed their IDs or URLs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from carprice.scraper.storage.stored_ads import FACT_FIELDS, Row

ID_PATTERN = re.compile(r"\w*\d{5}\w*", re.ASCII)
ROUND_ODOMETER_KM = 500  # many cars share a multiple of this, or a lower reading


class StoredAdIndex:
    """The stored ads of one search, by each signature that identifies a car independently of the page layout."""

    def __init__(self, stored_ads: Iterable[Row], keys_by_ad_id: Mapping[int, str]) -> None:
        self._keys_by_ad_id = dict(keys_by_ad_id)
        self._ads_by_signature: dict[Hashable, list[Row]] = defaultdict(list)
        for ad in stored_ads:
            for signature in _iterate_signatures(ad):
                self._ads_by_signature[signature].append(ad)

    def claim_ad(self, car: Row) -> tuple[str, Row] | None:
        """Return the key and row of the only stored ad that the cleaned row `car` describes. Each is returned once."""
        for signature in _iterate_signatures(car):
            ads = self._ads_by_signature.get(signature, ())
            if len(ads) != 1 or _is_other_car(car, ads[0]):
                continue
            key = self._keys_by_ad_id.pop(ads[0]["ad_id"], None)
            return None if key is None else (key, ads[0])
        return None


def _iterate_signatures(car: Row) -> Iterator[Hashable]:
    """Yield the signatures of `car`, the most reliable first."""
    if car["url"]:
        yield "url", car["url"]
    # One layout may give as an ID what another has only in its URLs.
    identifiers = [car["source_id"], *ID_PATTERN.findall(urlsplit(car["url"] or "").path.replace("_", "-"))]
    for identifier in dict.fromkeys(filter(None, identifiers)):
        yield "id", identifier, car["make"], car["model"], car["year"]
    if car["vin"]:
        yield "vin", car["vin"]
    facts = tuple(car[name] for name in FACT_FIELDS)
    if None in facts:
        return
    yield "price", car["price"], facts
    if car["odometer_km"] > ROUND_ODOMETER_KM and car["odometer_km"] % ROUND_ODOMETER_KM:
        yield "facts", facts


def _is_other_car(car: Row, stored: Row) -> bool:
    return any(car[name] and stored[name] and car[name] != stored[name] for name in ("vin", "make"))
