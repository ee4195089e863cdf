"""Saves and loads price models in the database."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
from sqlalchemy import Connection, select, text

from carprice import pricing
from carprice.core.errors import CarpriceError
from carprice.db.bulk_copy import copy_rows
from carprice.db.schema.valuations import model_files, models
from carprice.services.model_file import ModelFile

CHUNK_BYTES = 16 << 20
READ_BUFFER_BYTES = 128 << 10
MODEL_RETENTION_COUNT = 5  # per market, to roll back to


@dataclass(frozen=True)
class StoredModel:
    id: int
    model: pricing.PriceModel


def get_current_model_id(connection: Connection, market: str) -> int | None:
    return connection.scalar(select(models.c.model_id).where(models.c.market == market, models.c.status == "current"))


def load_model(connection: Connection, model_id: int) -> StoredModel:
    """Read the whole model. The result does not use the database again."""
    chunks = select(model_files.c.bytes).where(model_files.c.model_id == model_id).order_by(model_files.c.piece)
    content = b"".join(connection.scalars(chunks, execution_options={"yield_per": 1}))
    with _report_unreadable_model(model_id):
        return StoredModel(model_id, pricing.PriceModel.from_bytes(content))


def open_model(connection: Connection, model_id: int) -> StoredModel:
    """Return a model that reads only what its predictions need, on other connections of the same engine.

    It is for a short-lived process: the model's file outlasts the next retrain, but not every later one.
    """
    file = io.BufferedReader(ModelFile(connection.engine, model_id), READ_BUFFER_BYTES)
    with _report_unreadable_model(model_id):
        return StoredModel(model_id, pricing.PriceModel.open_lazily(file))


@contextmanager
def _report_unreadable_model(model_id: int) -> Iterator[None]:
    try:
        yield
    except pricing.UnreadableModelError:
        raise CarpriceError(f"Model {model_id} was made by another release. Run carprice retrain.") from None


def load_current_model(connection: Connection, market: str) -> StoredModel | None:
    """Return the market's current model, or None if it has none or it is unreadable; a retrain replaces those."""
    if model_id := get_current_model_id(connection, market):
        with suppress(CarpriceError):
            return load_model(connection, model_id)
    return None


def load_source_models(connection: Connection, market_codes: Iterable[str]) -> dict[str, pricing.PriceModel]:
    """Return the current models of the markets that another market may transfer from."""
    return {code: stored.model for code in market_codes if (stored := load_current_model(connection, code))}


def save_model(
    connection: Connection,
    market: str,
    run_id: int,
    fit_result: "pricing.FitResult | pricing.UpdateResult",
    rejection_reason: str | None,
) -> int:
    """Insert a `models` row and return its id. A rejected candidate keeps its scores but not its file."""
    # JSON has no NaN.
    scores = json.loads(json.dumps(fit_result.scores, default=str), parse_constant=lambda _: None)
    price_index = fit_result.price_index.astype({"month": str}).set_index("month")
    row = models.insert().values(
        market=market,
        run_id=run_id,
        as_of=fit_result.model.as_of,
        currency=fit_result.model.currency,
        status="rejected" if rejection_reason else "replaced",
        reason=rejection_reason,
        trained_on=scores["trained_on"],
        error=scores["error"],
        coverage=scores["coverage"],
        scores=scores,
        parts=list(pricing.ATTRIBUTION_GROUPS),
        price_levels=price_index["level"].to_dict(),
        price_level_notes=price_index["note"].dropna().to_dict(),
    )
    model_id: int = connection.execute(row.returning(models.c.model_id)).scalar_one()
    if not rejection_reason:
        content = fit_result.model.to_bytes()
        for chunk_index, start in enumerate(range(0, len(content), CHUNK_BYTES)):
            values = {"model_id": model_id, "piece": chunk_index, "bytes": content[start : start + CHUNK_BYTES]}
            copy_rows(connection, model_files.name, pa.Table.from_pylist([values]))
    return model_id


def update_model_scores(connection: Connection, model_id: int, error: float | None, coverage: float | None) -> None:
    """Replace a model's headline scores. `models.scores` keeps those of its training."""
    connection.execute(models.update().where(models.c.model_id == model_id).values(error=error, coverage=coverage))


def set_current_model(connection: Connection, market: str, model_id: int | None) -> None:
    """Make `model_id` current, and delete the model files beyond MODEL_RETENTION_COUNT."""
    # The outgoing model is kept even if it is the oldest, because a running command may still read from it.
    outgoing_id = get_current_model_id(connection, market)
    market_update = models.update().where(models.c.market == market)
    connection.execute(market_update.where(models.c.status == "current").values(status="replaced"))
    connection.execute(market_update.where(models.c.model_id == model_id).values(status="current"))
    delete_outdated_sql = """
        DELETE FROM model_files WHERE model_id IN (
            SELECT model_id FROM models WHERE market = :market AND status = 'replaced'
            ORDER BY model_id = :outgoing_id DESC, model_id DESC OFFSET :kept)
    """
    parameters = {"market": market, "outgoing_id": outgoing_id, "kept": MODEL_RETENTION_COUNT - 1}
    connection.execute(text(delete_outdated_sql), parameters)
