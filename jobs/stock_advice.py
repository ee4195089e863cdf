"""Computes the rows of `stock_advice`, so that reading the repricing list needs no model."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
from sqlalchemy import Connection

from carprice.db.bulk_copy import copy_rows, read_frame
from carprice.db.schema.exchange_rates import build_price_day_sql
from carprice.db.schema.stock import stock_advice
from carprice.ingest.cleaning.costs import parse_costs
from carprice.jobs.publish_valuations import publish_listing_valuations
from carprice.jobs.training_data import read_training_listings
from carprice.pricing.input_frame import get_epoch_days
from carprice.pricing.time_to_sell.hazard_model import HazardModel
from carprice.pricing.time_to_sell.price_features import add_price_features
from carprice.pricing.time_to_sell.repricing import build_candidate_prices
from carprice.services.competitors import rank_among_competitors
from carprice.services.model_registry import load_current_model
from carprice.services.price_conversion import convert_prices
from carprice.services.time_to_sell import load_hazard_model

REASON_NO_VALUE = "its market has no values yet; import the market's listings, then run carprice retrain"
REASON_NO_COMPARABLES = "the market has no comparable cars"
REASON_INCOMPARABLE_PRICE = "its price is not comparable with the value: its VAT, kind or date differs"

# Without a stock date, the age of a car in its source's first file is unknown.
STOCK_SQL = """
    SELECT * FROM (
        SELECT ad.ad_id, ad.make, ad.model, ad.trim, ad.fuel, ad.year, ad.odometer_km, ad.price, ad.currency,
            ad.vat_included, ad.extras, ad.first_seen, ad.last_seen, v.active, v.value, v.low, v.high, v.deal,
            v.comparables, v.converted_price, v.value_note,
            ad.first_seen::date = min(ad.first_sighted::date) OVER (PARTITION BY ad.source) AS is_start_unknown
        FROM ad_states ad JOIN ad_valuations v USING (ad_id)
        WHERE ad.own AND ad.market = :market
    ) AS own_ads WHERE active"""
# One rate applies to all the prices of an ad, so that a change of the rate is not taken for a price cut.
HISTORY_PRICE_SQL = f"convert_price(history.price, history.currency, m.currency, {build_price_day_sql('ad')})"
PRICES_SQL = f"""
    SELECT ad_id, history.observed_at, {HISTORY_PRICE_SQL} AS price
    FROM price_history history JOIN ad_records ad USING (ad_id)
    JOIN models m ON m.market = ad.market AND m.status = 'current'
    WHERE ad.own AND ad.market = :market"""


def value_own_listings(connection: Connection, market: str) -> None:
    """Value the own listings of `market` with its current price model, if it has one."""
    cars = read_training_listings(connection, market, own_only=True)
    cars = cars[cars["active"].astype(bool)].reset_index(drop=True)
    if len(cars) and (stored := load_current_model(connection, market)):
        cars = convert_prices(connection, cars, stored.model.currency).cars
        publish_listing_valuations(connection, market, cars, stored, stored.model.predict(cars, on=stored.model.as_of))


def write_stock_advice(connection: Connection, market: str) -> None:
    """Replace the advice on the active own ads of `market`."""
    connection.execute(stock_advice.delete().filter_by(market=market))
    cars = read_frame(connection, STOCK_SQL, {"market": market})
    if cars.empty:
        return
    reason = np.select(
        [
            cars["value"].isna(),
            ~(cars["comparables"] > 0),
            cars["price"].notna() & cars["converted_price"].isna(),
            cars["price"].notna() & cars["deal"].isna(),
        ],
        [REASON_NO_VALUE, REASON_NO_COMPARABLES, cars["value_note"].to_numpy(object), REASON_INCOMPARABLE_PRICE],
        "",
    )
    advised_cars = cars.assign(price=cars["converted_price"])[reason == ""]
    hazard = load_hazard_model(connection, market)
    costs = [
        parse_costs(json.loads(extras), market, price, currency, is_price_net=vat_included is False)
        for extras, price, currency, vat_included in zip(
            cars["extras"].fillna("{}"), cars["price"], cars["currency"], cars["vat_included"].tolist(), strict=True
        )
    ]
    advice = pd.DataFrame(costs, dtype=float).assign(
        ad_id=cars["ad_id"],
        market=market,
        advised_price=cars["price"],
        advised_value=cars["value"],
        reason=np.where(reason == "", np.array(hazard.reason, object), reason),
    )
    if len(advised_cars):
        advice = advice.join(rank_among_competitors(connection, market, advised_cars))
        if hazard.model:
            advice = advice.join(_predict_days(connection, market, hazard.model, advised_cars))
    copy_rows(connection, stock_advice.name, pa.Table.from_pandas(advice, preserve_index=False))


def _predict_days(connection: Connection, market: str, model: HazardModel, cars: pd.DataFrame) -> pd.DataFrame:
    """Return `expected_days_to_sell`, `candidate_prices` and `candidate_days`."""
    candidates = build_candidate_prices(cars)
    prices = np.column_stack([cars["price"], candidates])
    dated_cars = cars.assign(day=get_epoch_days(cars, "last_seen"), start_day=get_epoch_days(cars, "first_seen"))
    history = read_frame(connection, PRICES_SQL, {"market": market})
    days = model.predict_expected_days(add_price_features(dated_cars, history, "ad_id"), prices).round().clip(1)
    columns = {
        "expected_days_to_sell": np.where(cars["price"].notna(), days[:, 0], np.nan),
        "candidate_prices": candidates.astype(int).tolist(),
        "candidate_days": days[:, 1:].astype(int).tolist(),
    }
    return pd.DataFrame(columns, cars.index)
