"""Fits depreciation curves on the stored listings, once per retrain."""

from collections.abc import Collection, Sequence
from threading import Lock

import pandas as pd
from cachetools import LRUCache
from sqlalchemy import Connection

from carprice.core.cache import cache_query
from carprice.db.bulk_copy import read_frame
from carprice.db.schema.exchange_rates import build_converted_price_sql
from carprice.pricing import InsufficientDataError
from carprice.pricing.depreciation import DepreciationCurve, fit_market_curve, fit_model_curves
from carprice.pricing.depreciation.curve import MIN_ROW_COUNT, ModelName
from carprice.services.market_registry import ValuedMarket

MARKET_CACHE_SIZE = 100
MAX_CACHED_CAR_COUNT = 1_500_000  # in the samples of all cached model curves
MAX_QUERY_CAR_COUNT = 300_000  # the most that one query may return
MAX_SAMPLE_SIZE = 15_000  # a larger sample would not visibly change a curve
PRICE_SQL = build_converted_price_sql("listings", ":currency")
IS_CURVE_SAMPLE_SQL = f"{PRICE_SQL} > 0 AND vat_included IS NOT FALSE AND NOT own AND NOT excluded"
SAMPLE_SQL = f"""
    SELECT make, model, "trim", year, registration_month, odometer_km, {PRICE_SQL} AS price, price_kind,
           fuel, transmission, body, power_kw, seen_at
    FROM listings
    WHERE market = :market AND {IS_CURVE_SAMPLE_SQL} AND {{}}
    ORDER BY hashint8(listing_id) LIMIT {MAX_SAMPLE_SIZE}"""
MARKET_SAMPLE_SQL = SAMPLE_SQL.format("mod(hashint8(listing_id), :stride) = 0 AND model IS NOT NULL")
MODEL_SAMPLES_SQL = f"""
    SELECT sample.* FROM unnest(CAST(:makes AS text[]), CAST(:models AS text[])) AS car (make, model),
    LATERAL ({SAMPLE_SQL.format("model = car.model AND make = car.make")}) AS sample"""
PRICE_INDEX_SQL = "SELECT month, level FROM price_index WHERE market = :market ORDER BY month"

CurveOrReason = DepreciationCurve | str


class CurveCache:
    """Caches each market's curves and price index. A curve lookup returns the curve, or the reason for none."""

    def __init__(self) -> None:
        self.get_market_curve = cache_query(self._fit_market_curve, MARKET_CACHE_SIZE)
        self.get_price_index = cache_query(_read_price_index, MARKET_CACHE_SIZE)
        self._lock = Lock()
        self._model_curves: LRUCache[tuple[ValuedMarket, ModelName], CurveOrReason] = LRUCache(
            MAX_CACHED_CAR_COUNT, lambda curve: MIN_ROW_COUNT if isinstance(curve, str) else curve.car_count
        )

    def get_model_curve(self, connection: Connection, market: ValuedMarket, make: str, model: str) -> CurveOrReason:
        return self.get_model_curves(connection, market, [(make, model)])[make, model]

    def get_model_curves(
        self, connection: Connection, market: ValuedMarket, names: Collection[ModelName]
    ) -> dict[ModelName, CurveOrReason]:
        """Return the curve of each make and model in `names`. Those that are not cached share their queries."""
        with self._lock:
            curves = {name: self._model_curves[market, name] for name in names if (market, name) in self._model_curves}
        missing_names = [name for name in names if name not in curves]
        chunk_size = len(names) if market.listings <= MAX_QUERY_CAR_COUNT else MAX_QUERY_CAR_COUNT // MAX_SAMPLE_SIZE
        for start in range(0, len(missing_names), chunk_size or 1):
            fitted_curves = self._fit_model_curves(connection, market, missing_names[start : start + chunk_size])
            with self._lock:
                self._model_curves.update({(market, name): curve for name, curve in fitted_curves.items()})
            curves |= fitted_curves
        return curves

    def _fit_model_curves(
        self, connection: Connection, market: ValuedMarket, names: Sequence[ModelName]
    ) -> dict[ModelName, CurveOrReason]:
        makes, models = map(list, zip(*names, strict=True))
        listings = _sample_listings(connection, market, MODEL_SAMPLES_SQL, makes=makes, models=models)
        curves = fit_model_curves(listings, names, market.as_of, self.get_price_index(connection, market))
        return {name: curve if isinstance(curve, DepreciationCurve) else str(curve) for name, curve in curves.items()}

    def _fit_market_curve(self, connection: Connection, market: ValuedMarket) -> DepreciationCurve | str:
        stride = market.listings // MAX_SAMPLE_SIZE // 2 + 1
        listings = _sample_listings(connection, market, MARKET_SAMPLE_SQL, stride=stride)
        try:
            return fit_market_curve(listings, market.as_of, self.get_price_index(connection, market))
        except InsufficientDataError:
            return "the market has too few cars of any one model to show how they lose value"


def fit_projection_regression(curve: CurveOrReason) -> None:
    """Fit now the regression that residual values use. It is otherwise fitted on its first use."""
    if isinstance(curve, DepreciationCurve):
        _ = curve.controlled_regression


def _read_price_index(connection: Connection, market: ValuedMarket) -> pd.DataFrame:
    return read_frame(connection, PRICE_INDEX_SQL, {"market": market.market})


def _sample_listings(connection: Connection, market: ValuedMarket, query: str, **parameters: object) -> pd.DataFrame:
    """Return a deterministic sample of the market's priced listings. `query` is built from SAMPLE_SQL."""
    parameters |= {"market": market.market, "currency": market.currency}
    return read_frame(connection, query, parameters).assign(currency=market.currency, vat_included=True, own=False)
