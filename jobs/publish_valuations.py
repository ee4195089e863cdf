"""Writes a market's valuations with row-level statements, so readers are never blocked and see one run or the next."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sqlalchemy import Connection, func, select, text

from carprice import pricing
from carprice.db.bulk_copy import BinaryCopyWriter, copy_rows, format_id_array, read_frame
from carprice.db.schema.deals import cached_deals
from carprice.db.schema.stock import hazard_models
from carprice.db.schema.valuations import (
    VALUE_COLUMNS_SQL,
    build_amount_sql,
    listing_values,
    models,
    valuation_history,
    valued_markets,
)
from carprice.jobs.publish_rates import publish_market_rates, publish_own_stock_rates
from carprice.jobs.training_plan import compute_rates_digest
from carprice.services.model_registry import StoredModel, set_current_model

HISTORY_CHANGE_THRESHOLD = 0.02
COPY_BATCH_SIZE = 50_000

STORED_ROWS_SQL = "SELECT listing_id, recorded_value, is_interim FROM listing_values WHERE market = :market"
HAS_ID_SQL = "listing_id IN (SELECT unnest(CAST(:ids AS bigint[])))"
DELETE_ORPHANED_HISTORY_SQL = f"""
    DELETE FROM valuation_history
    WHERE {HAS_ID_SQL} AND NOT EXISTS (SELECT FROM ad_records WHERE ad_id = valuation_history.listing_id)"""
RECORD_CARRIED_VALUES_SQL = f"""
    WITH moved AS (
        UPDATE listing_values v SET recorded_value = {build_amount_sql("v.value")}
        FROM valued_markets vm
        WHERE vm.market = :market AND v.market = :market
            AND abs({build_amount_sql("v.value")} / v.recorded_value - 1) > :threshold
        RETURNING v.listing_id, {VALUE_COLUMNS_SQL}
    )
    INSERT INTO valuation_history (listing_id, value, low, high, as_of, model_id, value_currency)
    SELECT moved.*, as_of, model_id, currency FROM moved JOIN models ON model_id = :model_id"""


@dataclass(frozen=True)
class MarketState:
    """A market's listings at one revision."""

    market: str
    revision: int | None
    cars: pd.DataFrame


def publish_valuations(
    connection: Connection,
    state: MarketState,
    stored_model: StoredModel,
    values: pricing.Valuation,
    note: str | None = None,
) -> None:
    """Replace the market's valuations. The prices of `state` must have been converted to the model's currency."""
    currency = stored_model.model.currency
    recorded_values = _delete_market_rows(connection, state)
    previous_currency = connection.scalar(select(models.c.currency).filter_by(market=state.market, status="current"))
    if previous_currency not in (None, currency):
        recorded_values = recorded_values.iloc[:0]
    constants = {"market": state.market}
    _insert_rows(connection, state.cars["listing_id"].to_numpy(), stored_model, values, recorded_values, constants)
    uses_rates = publish_market_rates(connection, state.market, currency)
    _mark_market_valued(connection, state, stored_model.id, note, uses_rates)
    # The survival model was trained on the replaced values.
    connection.execute(hazard_models.update().filter_by(market=state.market).values(as_of=None))


def publish_update(
    connection: Connection, state: MarketState, stored_model: StoredModel, update: pricing.UpdateResult
) -> None:
    """Write the listings that `update` has revalued, and move the values of the others by its drift.

    The stored valuations must be those of the model that was updated.
    """
    model = stored_model.model
    stored_rows = _read_stored_rows(connection, state.market)
    level = _read_level(connection, state.market) * math.exp(update.log_drift)
    ids = state.cars["listing_id"].to_numpy()
    is_updated = np.zeros(len(ids), bool)
    is_updated[update.valued_rows] = True
    is_carried = ~is_updated & np.isin(ids, stored_rows.index[~stored_rows["is_interim"].astype(bool)])
    _delete_rows(connection, state.market, stored_rows.index[~stored_rows.index.isin(ids[is_carried])].to_numpy())
    _delete_orphaned_history(connection, stored_rows.index, state)

    uses_rates = publish_market_rates(connection, state.market, model.currency)
    _mark_market_valued(connection, state, stored_model.id, None, uses_rates, level)
    parameters = {"market": state.market, "model_id": stored_model.id, "threshold": HISTORY_CHANGE_THRESHOLD}
    connection.execute(text(RECORD_CARRIED_VALUES_SQL), parameters)
    recorded_values = stored_rows["recorded_value"]
    constants = {"market": state.market, "level": level}
    _insert_rows(connection, ids[update.valued_rows], stored_model, update.valuation, recorded_values, constants)
    # The model does not know of the rows that were written between retrains.
    is_unknown = ~is_updated & ~is_carried
    other_values = model.predict(state.cars[is_unknown], on=model.as_of)
    _insert_rows(connection, ids[is_unknown], stored_model, other_values, recorded_values, constants)


def publish_listing_valuations(
    connection: Connection, market: str, cars: pd.DataFrame, stored_model: StoredModel, values: pricing.Valuation
) -> None:
    """Replace the valuations of the own `cars` alone. `stored_model` must be the market's current model."""
    ids = cars["listing_id"].to_numpy()
    recorded_values = _read_stored_rows(connection, market, ids)["recorded_value"]
    _delete_rows(connection, market, ids)
    constants = {"market": market, "level": _read_level(connection, market), "is_interim": True}
    _insert_rows(connection, ids, stored_model, values, recorded_values, constants)
    publish_own_stock_rates(connection, market, stored_model.model.currency)


def publish_no_values(connection: Connection, state: MarketState, reason: str) -> None:
    recorded_values = state.cars["listing_id"].map(_delete_market_rows(connection, state)).astype(float)
    rows = state.cars[["listing_id"]].assign(market=state.market, reason=reason, recorded_value=recorded_values)
    copy_rows(connection, listing_values.name, pa.Table.from_pandas(rows, preserve_index=False))
    _mark_market_valued(connection, state, None, reason, uses_rates=state.cars["currency"].nunique() > 1)


def _insert_rows(
    connection: Connection,
    ids: np.ndarray,
    stored_model: StoredModel,
    values: pricing.Valuation,
    recorded_values: pd.Series,
    constants: dict[str, Any],
) -> None:
    """Insert the `values` of the listings `ids` (n_rows,), and their history where they have moved.

    `recorded_values` is indexed by listing ID. `constants` are the columns that all the rows share.
    """
    if not len(ids):
        return
    value = values.frame["value"].to_numpy(float)
    previous_value = recorded_values.reindex(ids).to_numpy(float)
    has_moved = np.isfinite(value) & ~(np.abs(value / previous_value - 1) <= HISTORY_CHANGE_THRESHOLD)
    rows = values.frame[["value", "low", "high", "reason", "deal", "comparables"]].assign(
        listing_id=ids,
        value_kind=values.frame["price_kind"],
        recorded_value=np.where(has_moved, value, previous_value),
        **constants,
    )
    history = rows[["listing_id", "value", "low", "high"]].assign(
        as_of=stored_model.model.as_of, model_id=stored_model.id, value_currency=stored_model.model.currency
    )
    value_writer = BinaryCopyWriter(connection, listing_values.name)
    history_writer = BinaryCopyWriter(connection, valuation_history.name)

    def encode_batch(start: int) -> list[Callable[[], None]]:
        batch = slice(start, start + COPY_BATCH_SIZE)
        comparable_ids = values.comparable_ids[batch]
        bounds = values.deal_thresholds[batch]
        table = pa.Table.from_pandas(rows.iloc[batch], preserve_index=False)
        table = table.append_column("comparable_ids", _build_list_array(comparable_ids, comparable_ids >= 0))
        table = table.append_column(
            "parts", _build_list_array(values.attributions[batch], np.isfinite(value[batch, None]))
        )
        table = table.append_column("deal_bounds", _build_list_array(bounds, np.isfinite(bounds), np.float64))
        history_table = pa.Table.from_pandas(history.iloc[batch][has_moved[batch]], preserve_index=False)
        return [value_writer.encode(table), history_writer.encode(history_table)]

    # The next batch is encoded while the server stores this one.
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(encode_batch, 0)
        for next_start in range(COPY_BATCH_SIZE, len(ids) + COPY_BATCH_SIZE, COPY_BATCH_SIZE):
            send_functions = pending.result()
            if next_start < len(ids):
                pending = executor.submit(encode_batch, next_start)
            for send_rows in send_functions:
                send_rows()


def _read_stored_rows(connection: Connection, market: str, ids: np.ndarray | None = None) -> pd.DataFrame:
    """Return `recorded_value` and `is_interim` of the listings `ids`, by default all, indexed by listing ID."""
    if ids is None:
        rows = read_frame(connection, STORED_ROWS_SQL, {"market": market})
    else:
        parameters = {"market": market, "ids": format_id_array(ids)}
        rows = read_frame(connection, f"{STORED_ROWS_SQL} AND {HAS_ID_SQL}", parameters)
    return rows.set_index("listing_id")


def _read_level(connection: Connection, market: str) -> float:
    level: float = connection.scalars(select(valued_markets.c.level).filter_by(market=market)).one()
    return level


def _delete_rows(connection: Connection, market: str, ids: np.ndarray) -> None:
    statement = f"DELETE FROM listing_values WHERE market = :market AND {HAS_ID_SQL}"
    connection.execute(text(statement), {"market": market, "ids": format_id_array(ids)})


def _delete_market_rows(connection: Connection, state: MarketState) -> pd.Series:
    """Delete the market's valuations, and return each listing's last value in `valuation_history`."""
    stored_rows = _read_stored_rows(connection, state.market)
    connection.execute(listing_values.delete().where(listing_values.c.market == state.market))
    _delete_orphaned_history(connection, stored_rows.index, state)
    return stored_rows["recorded_value"]


def _delete_orphaned_history(connection: Connection, stored_ids: pd.Index, state: MarketState) -> None:
    removed_ids = stored_ids[~stored_ids.isin(state.cars["listing_id"])].to_numpy()
    connection.execute(text(DELETE_ORPHANED_HISTORY_SQL), {"ids": format_id_array(removed_ids)})


def _mark_market_valued(
    connection: Connection,
    state: MarketState,
    model_id: int | None,
    note: str | None,
    uses_rates: bool,
    level: float = 1,
) -> None:
    set_current_model(connection, state.market, model_id)
    connection.execute(valued_markets.delete().where(valued_markets.c.market == state.market))
    if len(state.cars):
        row: dict[str, Any] = {"market": state.market, "revision": state.revision, "listings": len(state.cars)}
        row["rates_digest"] = compute_rates_digest(connection) if uses_rates else None
        row |= {"model_id": model_id, "note": note, "level": level, "valued_at": func.now()}
        connection.execute(valued_markets.insert().values(row))
    else:
        connection.execute(cached_deals.delete().filter_by(market=state.market))


def _build_list_array(numbers: np.ndarray, present: np.ndarray, dtype: type = np.int64) -> pa.Array:
    """Return the `present` items of each row of `numbers`, shape (n_rows, n_items), as a list; null if none."""
    present = np.broadcast_to(present, numbers.shape)
    counts = present.sum(axis=1)
    offsets = pa.array(np.r_[0, counts.cumsum()], pa.int32())
    return pa.ListArray.from_arrays(offsets, numbers[present].astype(dtype), mask=pa.array(counts == 0))
