"""Trains a market's survival model, and writes its supply and the advice on its own stock."""

import logging
from datetime import date

import pandas as pd
import pyarrow as pa
from sqlalchemy import Connection, Engine, select, text

from carprice.db.bulk_copy import copy_rows, read_frame
from carprice.db.errors import format_error
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.schema.ads import ENDED_STATUSES, INACTIVE_REASON_SQL, IS_ACTIVE_SQL
from carprice.db.schema.stock import hazard_models, market_supply
from carprice.db.schema.valuations import build_amount_sql
from carprice.jobs.stock_advice import HISTORY_PRICE_SQL, write_stock_advice
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.input_frame import to_date
from carprice.pricing.time_to_sell.spells import Spells, build_spells
from carprice.pricing.time_to_sell.supply import compute_supply
from carprice.pricing.time_to_sell.training import CAR_COLUMNS, fit_hazard_model, require_observations
from carprice.scraper.storage.missing_ads import EXPIRED_REASON
from carprice.services.time_to_sell import StoredHazardModel, load_hazard_model, save_hazard_model

logger = logging.getLogger(__name__)

# A larger market's model is refitted weekly, since one more day hardly changes it.
MAX_NIGHTLY_REFIT_SPELLS = 20_000
REFIT_INTERVAL_DAYS = 7

# An ad that was on offer may end with its sale price, whereas a record of a sale was never seen on offer.
IS_OFFER_SQL = "(ad.price_kind = 'asking' OR ad.versioned AND ad.status IS NOT NULL)"
ADS_SQL = f"""
    SELECT ad.listing_id, ad.source, ad.first_seen, ad.last_seen, ad.first_sighted, ad.last_sighted, ad.crawled,
        ad.versioned, {IS_ACTIVE_SQL} AS active, ad.status IN {ENDED_STATUSES} AS is_marked_ended,
        {INACTIVE_REASON_SQL} <> :expired_reason AS is_missing,
        CASE WHEN ad.retired_reason <> :expired_reason THEN ad.retired_at END AS retired_at
    FROM ad_states ad
    WHERE ad.market = :market AND {IS_OFFER_SQL}
        AND ad.listing_id NOT IN (SELECT listing_id FROM ad_records WHERE own OR excluded)
        AND cardinality(CAST(:sources AS text[])) > 0 AND ad.source = ANY(CAST(:sources AS text[]))"""
ENDING_SOURCES_SQL = "SELECT DISTINCT source FROM ads WHERE market = :market AND price_kind = 'asking' AND NOT active"
SNAPSHOTS_SQL = "SELECT source, day FROM snapshots WHERE market = :market AND NOT own AND held = 0"
IS_MARKET_CAR_SQL = """
    market = :market AND own IS NOT TRUE AND NOT excluded AND (price_kind = 'asking' OR status IS NOT NULL)"""
SUPPLY_CARS_SQL = f"""
    SELECT listing_id, make, model, active,
        (last_seen AT TIME ZONE 'UTC')::date - (first_seen AT TIME ZONE 'UTC')::date AS days_on_market
    FROM listings WHERE {IS_MARKET_CAR_SQL}"""
VALUES_SQL = f"""
    SELECT listing_id, market, {build_amount_sql("v.value")}::float8 AS value
    FROM listing_values v JOIN valued_markets vm USING (market)"""
CARS_SQL = f"""
    SELECT listing_id, {", ".join(CAR_COLUMNS)}
    FROM listings LEFT JOIN ({VALUES_SQL}) AS current_values USING (listing_id, market) WHERE {IS_MARKET_CAR_SQL}"""
PRICES_SQL = f"""
    SELECT history.listing_id, history.observed_at, {HISTORY_PRICE_SQL} AS price
    FROM price_history history JOIN ad_records ad USING (ad_id)
    JOIN models m ON m.market = ad.market AND m.status = 'current'
    WHERE ad.market = :market AND ad.source = ANY(:sources) AND ad.vat_included IS NOT FALSE"""


def update_time_to_sell(engine: Engine, market: str) -> list[str]:
    """Update the model of `market` if it is due, its supply and its stock advice. Return the lines of a summary.

    A failure is reported in the summary and not raised, because the price retrain before it has succeeded.
    """
    with engine.connect() as connection, hold_session_lock(connection, Lock.MARKET, market):
        try:
            stored = _train_and_publish(connection, market)
        except Exception as error:
            logger.debug("The survival model of %s failed", market, exc_info=True)
            connection.rollback()
            return [f"{market}: The time to sell was not updated: {format_error(error)}"]
        connection.commit()
    return [f"{market}: Time to sell is modeled on {stored.ended_count:,} ended ads."] if stored.model else []


def read_spells(connection: Connection, market: str) -> Spells:
    sources = connection.scalars(text(ENDING_SOURCES_SQL), {"market": market}).all()
    parameters = {"market": market, "expired_reason": EXPIRED_REASON, "sources": list(sources)}
    return build_spells(read_frame(connection, ADS_SQL, parameters), read_frame(connection, SNAPSHOTS_SQL, parameters))


def read_cars(connection: Connection, market: str) -> pd.DataFrame:
    return read_frame(connection, CARS_SQL, {"market": market}).sort_values("listing_id", ignore_index=True)


def read_prices(connection: Connection, market: str, spells: Spells) -> pd.DataFrame:
    return read_frame(connection, PRICES_SQL, {"market": market, "sources": list(spells.observation_days)})


def _train_and_publish(connection: Connection, market: str) -> StoredHazardModel:
    spells = read_spells(connection, market)
    supply = compute_supply(spells, read_frame(connection, SUPPLY_CARS_SQL, {"market": market})).assign(market=market)
    last_day = max((to_date(days[-1]) for days in spells.observation_days.values()), default=None)
    if _is_refit_due(connection, market, spells, last_day):
        stored = _fit_model(connection, market, spells)
        save_hazard_model(connection, market, stored)
        connection.execute(hazard_models.update().filter_by(market=market).values(as_of=last_day))
    else:
        stored = load_hazard_model(connection, market)
    connection.execute(market_supply.delete().filter_by(market=market))
    copy_rows(connection, market_supply.name, pa.Table.from_pandas(supply, preserve_index=False))
    write_stock_advice(connection, market)
    return stored


def _is_refit_due(connection: Connection, market: str, spells: Spells, last_day: date | None) -> bool:
    has_model = hazard_models.c.booster.is_not(None)
    as_of = connection.scalar(select(hazard_models.c.as_of).filter_by(market=market).where(has_model))
    if as_of is None or last_day is None or len(spells.frame) <= MAX_NIGHTLY_REFIT_SPELLS:
        return True
    return not 0 <= (last_day - as_of).days < REFIT_INTERVAL_DAYS


def _fit_model(connection: Connection, market: str, spells: Spells) -> StoredHazardModel:
    try:
        require_observations(spells)
        cars = read_cars(connection, market)
        prices = read_prices(connection, market, spells)
        connection.commit()  # no transaction stays open through the training
        fit = fit_hazard_model(spells, cars, prices)
    except InsufficientDataError as error:
        return StoredHazardModel(reason=f"the time to sell is unknown in {market}: {error}")
    return StoredHazardModel(fit.model, fit.ended_count)
