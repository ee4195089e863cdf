"""Decodes a VIN from the stored ads that share its pattern: the first eight characters, or a prefix of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, text

from carprice.ingest.names.catalog import is_catalog_model
from carprice.ingest.vin_decoding.structure import YEAR_CODE_INDEX, decode_make, decode_year

PATTERN_LENGTH = 8
MIN_PREFIX_LENGTH = 5
MIN_MODEL_SHARE = 0.75  # of the ads with the full pattern; a shorter prefix requires all of them
MIN_DETAIL_SHARE = 0.5  # exclusive
MAX_YEAR_GAP = 5  # makers reassign patterns to other models
DETAIL_FIELDS = ("trim", "body", "fuel", "transmission", "engine_cc", "power_kw", "drivetrain")
_FILLER = "ZZZ"  # in positions 4 to 6, where the model follows in positions 7 and 8

# A loose index scan over the distinct first ten characters, so that the time does not grow with the number of ads.
SAMPLE_ADS_SQL = f"""
    WITH RECURSIVE groups AS (
        SELECT prefix, (SELECT min(vin) FROM ad_records WHERE vin >= prefix AND vin < prefix || '~') AS first_vin
        FROM unnest(CAST(:prefixes AS text[])) AS prefix
        UNION ALL
        SELECT prefix, (SELECT min(vin) FROM ad_records WHERE vin > left(first_vin, 10) || '~' AND vin < prefix || '~')
        FROM groups WHERE first_vin IS NOT NULL
    )
    SELECT prefix, sample.* FROM groups, LATERAL (
        SELECT vin, make, model, year, {", ".join(DETAIL_FIELDS)} FROM ad_records
        WHERE vin >= first_vin AND vin < left(first_vin, 10) || '~' AND make IS NOT NULL AND model IS NOT NULL
        ORDER BY vin LIMIT 10
    ) AS sample"""

CarFields = dict[str, Any]


class VinQuery(NamedTuple):
    vin: str
    market: str


def decode_vins(
    connection: Connection, queries: Collection[VinQuery], *, allow_prefixes: bool = True
) -> dict[VinQuery, CarFields]:
    """Return the make, model, year and DETAIL_FIELDS of each of `queries`. An undetermined field is None or absent.

    With `allow_prefixes`, a VIN whose full pattern no stored ad has is decoded from a shorter prefix.
    """
    ads_by_pattern = _read_sample_ads(connection, {query.vin[:PATTERN_LENGTH] for query in queries})
    unknown_vins = [vin for vin, _ in queries if allow_prefixes and vin[:PATTERN_LENGTH] not in ads_by_pattern]
    ads_by_prefix = _read_sample_ads(connection, {vin[:MIN_PREFIX_LENGTH] for vin in unknown_vins})
    cars_by_key: dict[tuple[str, str, str], CarFields] = {}
    cars = {}
    for query in queries:
        pattern = query.vin[:PATTERN_LENGTH]
        key = (pattern, query.vin[YEAR_CODE_INDEX], query.market)
        if key not in cars_by_key:
            cars_by_key[key] = (
                _decode_pattern(query, ads_by_pattern[pattern])
                if pattern in ads_by_pattern
                else _decode_prefix(query, ads_by_prefix.get(pattern[:MIN_PREFIX_LENGTH], []))
            )
        cars[query] = cars_by_key[key]
    return cars


def _read_sample_ads(connection: Connection, prefixes: Collection[str]) -> Mapping[str, list[Row[Any]]]:
    ads = defaultdict(list)
    if prefixes:
        for ad in connection.execute(text(SAMPLE_ADS_SQL), {"prefixes": sorted(prefixes)}):
            ads[ad.prefix].append(ad)
    return ads


def _decode_pattern(query: VinQuery, ads: Sequence[Row[Any]]) -> CarFields:
    """Decode `query` from `ads`, which have its full pattern. Those with its year code take precedence."""
    ads = _prefer_catalog_models(ads)
    make = _find_majority((ad.make for ad in ads), MIN_DETAIL_SHARE) or decode_make(query.vin)
    year = decode_year(*query, make, [ad.year for ad in ads if ad.year])
    ads = _select_near_year(ads, year)
    same_year_ads = [ad for ad in ads if year and ad.vin[YEAR_CODE_INDEX] == query.vin[YEAR_CODE_INDEX]]
    return {"make": make, "year": year} | _find_common_fields(same_year_ads or ads, MIN_MODEL_SHARE)


def _decode_prefix(query: VinQuery, ads: Sequence[Row[Any]]) -> CarFields:
    """Decode `query` from those of `ads` that share the longest prefix with it, if they all have one model."""
    make = decode_make(query.vin)
    year = decode_year(*query, make)
    car = {"make": make, "year": year}
    if _FILLER in query.vin[:PATTERN_LENGTH]:
        return car
    ads = _select_near_year(_prefer_catalog_models(ads), year)
    for length in range(PATTERN_LENGTH - 1, MIN_PREFIX_LENGTH - 1, -1):
        if prefix_ads := [ad for ad in ads if ad.vin[:length] == query.vin[:length]]:
            return car | _find_common_fields(prefix_ads, 1)
    return car


def _prefer_catalog_models(ads: Sequence[Row[Any]]) -> Sequence[Row[Any]]:
    return [ad for ad in ads if is_catalog_model(ad.make, ad.model)] or ads


def _select_near_year(ads: Sequence[Row[Any]], year: int | None) -> list[Row[Any]]:
    return [ad for ad in ads if not (year and ad.year) or abs(ad.year - year) <= MAX_YEAR_GAP]


def _find_common_fields(ads: Sequence[Row[Any]], min_model_share: float) -> CarFields:
    """Return the make and model of at least `min_model_share` of `ads`, and the details of most ads of that model."""
    for (make, model), count in Counter((ad.make, ad.model) for ad in ads).most_common(1):
        if count >= min_model_share * len(ads):
            model_ads = [ad for ad in ads if ad.model == model]
            details = {
                name: _find_majority((getattr(ad, name) for ad in model_ads), MIN_DETAIL_SHARE)
                for name in DETAIL_FIELDS
            }
            return {"make": make, "model": model, **details}
    return {}


def _find_majority(values: Iterable[Any], min_share: float) -> Any:
    """Return the value that has more than `min_share` of the non-null `values`, or None."""
    counts = Counter(value for value in values if value is not None)
    return next((value for value, count in counts.most_common(1) if count > min_share * counts.total()), None)
