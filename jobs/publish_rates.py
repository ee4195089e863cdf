"""Writes the rates that a market needs to `exchange_rates`, so that SQL converts a price as the retrain did."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from sqlalchemy import Connection, text, tuple_

from carprice.db.bulk_copy import copy_rows
from carprice.db.schema.exchange_rates import exchange_rates
from carprice.pricing.input_frame import to_day
from carprice.services.exchange_rates import DailyRates, get_exchange_rates

OWN_CURRENCIES_SQL = "SELECT DISTINCT currency FROM ad_records WHERE market = :market AND own AND currency <> :currency"
AD_CURRENCIES_SQL = """
    SELECT currency FROM ad_records WHERE market = :market AND currency <> :currency
    UNION
    SELECT change.currency FROM price_changes change JOIN ad_records ad USING (ad_id)
    WHERE ad.market = :market AND change.currency <> :currency"""
# Those of the market's own earlier models are for `valuation_history`.
MODEL_CURRENCIES_SQL = """
    SELECT DISTINCT currency FROM models WHERE (status = 'current' OR market = :market) AND currency <> :currency"""
FIRST_DAY_SQL = """
    SELECT least((min(least(first_seen, seen_at)) AT TIME ZONE 'UTC')::date, (SELECT min(as_of) FROM models))
    FROM ad_records"""


def publish_market_rates(connection: Connection, market: str, currency: str) -> bool:
    """Write the rates to `currency` from those of the market's ads, and to and from those of the other markets.

    Return whether there is any such pair.
    """
    parameters = {"market": market, "currency": currency}
    model_currencies = connection.scalars(text(MODEL_CURRENCIES_SQL), parameters).all()
    ad_currencies = connection.scalars(text(AD_CURRENCIES_SQL), parameters).all()
    pairs = {(code, currency) for code in (*ad_currencies, *model_currencies)}
    pairs |= {(currency, code) for code in model_currencies}
    _replace_rates(connection, pairs)
    return bool(pairs)


def publish_own_stock_rates(connection: Connection, market: str, currency: str) -> None:
    """Write the rates to `currency` from those of the market's own stock, which is valued between retrains."""
    codes = connection.scalars(text(OWN_CURRENCIES_SQL), {"market": market, "currency": currency})
    _replace_rates(connection, {(code, currency) for code in codes})


def _replace_rates(connection: Connection, pairs: set[tuple[str, str]]) -> None:
    if not pairs:
        return
    first_day = connection.scalars(text(FIRST_DAY_SQL)).one()
    rates = get_exchange_rates(connection)
    periods = pd.concat(
        _build_periods(rates.get_daily_rates(currency, to_currency), first_day).assign(
            currency=currency, to_currency=to_currency
        )
        for currency, to_currency in pairs
    )
    # Markets that share a pair may be retrained at the same time. This mode does not block readers.
    connection.execute(text("LOCK TABLE exchange_rates IN SHARE ROW EXCLUSIVE MODE"))
    pair_columns = tuple_(exchange_rates.c.currency, exchange_rates.c.to_currency)
    connection.execute(exchange_rates.delete().where(pair_columns.in_(pairs)))
    table = pa.Table.from_pandas(periods, preserve_index=False)
    for name in ("first_day", "last_day", "rate_date"):
        dates = table[name].cast(pa.int32()).cast(pa.date32())
        table = table.set_column(table.column_names.index(name), name, dates)
    copy_rows(connection, exchange_rates.name, table)


def _build_periods(daily: DailyRates, first_day: date) -> pd.DataFrame:
    """Return each run of days with one rate that ends on or after `first_day`. Days count from 1970-01-01."""
    keys = np.nan_to_num([daily.rate, daily.rate_day], nan=-1)
    starts = np.r_[0, np.flatnonzero(np.diff(keys).any(axis=0)) + 1]
    periods = pd.DataFrame(
        {
            "first_day": starts,
            "last_day": np.r_[starts[1:], len(daily.rate)] - 1,
            "rate": daily.rate[starts],
            "rate_date": daily.rate_day[starts],
        }
    )
    return periods[periods["rate"].notna() & (periods["last_day"] >= to_day(first_day))]
