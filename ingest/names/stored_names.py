"""Reads the models and trims of the stored ads, which extend the name parser's catalog."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, text

MIN_AD_COUNT = 3  # a name that one or two ads use is more often a typo than a model

# A loose index scan over `model`, so that the time does not grow with the number of ads.
KNOWN_MODELS_SQL = f"""
    WITH RECURSIVE models AS (
        SELECT min(model) AS model FROM ad_records
        UNION ALL
        SELECT (SELECT min(model) FROM ad_records WHERE model > models.model) FROM models WHERE model IS NOT NULL
    )
    SELECT make, model FROM models, LATERAL (
        SELECT make FROM (SELECT make FROM ad_records WHERE model = models.model ORDER BY year DESC LIMIT 20) AS sample
        WHERE make IS NOT NULL GROUP BY make HAVING count(*) >= {MIN_AD_COUNT}
    ) AS makes"""
MAX_SAMPLED_ADS_PER_YEAR = 300
TRIM_COUNTS_TEMPLATE = """
    SELECT * FROM unnest(CAST(:market AS text[]), CAST(:make AS text[]), CAST(:model AS text[]))
        AS car (market, make, model),
    LATERAL (SELECT "trim", count(*) FROM {} WHERE "trim" <> '' GROUP BY "trim") AS trims"""
MODEL_ADS_SQL = """
    SELECT "trim" FROM ad_records
    WHERE model = car.model AND market = car.market AND make IS NOT DISTINCT FROM car.make"""
TRIM_COUNTS_SQL = TRIM_COUNTS_TEMPLATE.format(f"({MODEL_ADS_SQL}) AS ads")
SAMPLED_TRIM_COUNTS_SQL = TRIM_COUNTS_TEMPLATE.format(f"""generate_series(1950, 2050) AS sampled_year, LATERAL (
    {MODEL_ADS_SQL} AND year = sampled_year ORDER BY odometer_km LIMIT {MAX_SAMPLED_ADS_PER_YEAR}) AS ads""")


class ModelKey(NamedTuple):
    market: str
    make: str | None
    model: str | None


def read_known_models(connection: Connection) -> dict[str, set[str]]:
    """Return, by make, the models that at least MIN_AD_COUNT stored ads have."""
    models: dict[str, set[str]] = {}
    for make, model in connection.execute(text(KNOWN_MODELS_SQL)):
        models.setdefault(make, set()).add(model)
    return models


def read_trim_counts(
    connection: Connection, keys: Collection[ModelKey], *, sampled: bool = False
) -> dict[ModelKey, dict[str, int]]:
    """Return the number of stored ads for each trim of each of `keys`. `sampled` limits the ads of each year."""
    ad_counts: dict[ModelKey, dict[str, int]] = {key: {} for key in keys}
    parameters = {name: [getattr(key, name) for key in keys] for name in ModelKey._fields}
    query = SAMPLED_TRIM_COUNTS_SQL if sampled else TRIM_COUNTS_SQL
    for market, make, model, trim, ad_count in connection.execute(text(query), parameters):
        ad_counts[ModelKey(market, make, model)][trim] = ad_count
    return ad_counts
