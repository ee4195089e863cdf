"""Trains a market's model and writes its valuations, or goes back to an earlier model."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlalchemy import Connection, Engine, select, text

from carprice import pricing
from carprice.core.errors import CarpriceError
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.run_log import Run, record_run
from carprice.db.schema.ads import market_revisions
from carprice.db.schema.valuations import listing_values, models, valued_markets
from carprice.db.vacuum import vacuum_tables
from carprice.jobs.publish_deals import refresh_deal_cache
from carprice.jobs.publish_valuations import MarketState, publish_no_values, publish_update, publish_valuations
from carprice.jobs.training_data import read_training_listings
from carprice.jobs.training_plan import TrainingTask
from carprice.services.market_registry import read_market_registry
from carprice.services.model_registry import (
    StoredModel,
    get_current_model_id,
    load_current_model,
    load_model,
    load_source_models,
    save_model,
    update_model_scores,
)
from carprice.services.price_conversion import ConvertedPrices, convert_prices


@dataclass(frozen=True)
class _Retrain:
    """The two ways to train and publish a market's model. Each returns a summary."""

    connection: Connection
    run: Run
    task: TrainingTask
    state: MarketState
    prices: ConvertedPrices

    def update_model(self, current: StoredModel) -> str:
        """Update `current` and publish what has moved, or raise FullFitRequiredError before any write."""
        connection, cars = self.connection, self.prices.cars
        if connection.scalar(select(valued_markets.c.note).filter_by(market=self.task.code)):
            raise pricing.FullFitRequiredError("the last retrain was rejected or rolled back")
        source_markets = [code for code in self.task.source_markets if get_current_model_id(connection, code)]
        connection.commit()  # no transaction stays open through the training
        update = pricing.update_model(cars, current.model, source_markets)
        model_id = self._save_model(update)
        publish_update(connection, replace(self.state, cars=cars), StoredModel(model_id, update.model), update)
        self.run.details["revalued"] = len(update.valued_rows)
        outcome = f"Model {model_id} updated model {current.id} and revalued {len(update.valued_rows):,}"
        return self._format_summary(outcome, update)

    def fit_model(self, current: StoredModel | None, warm_start: bool) -> str:
        connection, cars = self.connection, self.prices.cars
        source_models = load_source_models(connection, self.task.source_markets)
        connection.commit()  # no transaction stays open through the training
        try:
            candidate = pricing.fit_model(cars, source_models, current.model if current and warm_start else None)
        except pricing.InsufficientDataError as reason:
            publish_no_values(connection, self.state, str(reason))
            self.run.status = "incomplete"
            return f"{len(cars):,} listings have no value: {reason}.{_format_conversions(self.prices)}"
        if current and (regression := pricing.detect_regression(candidate, current.model, cars)):
            model_id = self._save_model(candidate, regression)
            self.run.status = "incomplete"
            note = f"Model {current.id} stays, and model {model_id} is rejected: {regression}."
            return _publish_with_model(connection, self.state, current, note)
        stored_model = StoredModel(self._save_model(candidate), candidate.model)
        publish_valuations(connection, replace(self.state, cars=cars), stored_model, candidate.valuation)
        outcome = f"Model {stored_model.id} valued {candidate.valuation.frame['value'].count():,}"
        return self._format_summary(outcome, candidate)

    def _save_model(self, result: pricing.FitResult | pricing.UpdateResult, rejection_reason: str | None = None) -> int:
        model_id = save_model(self.connection, self.task.code, self.run.id, result, rejection_reason)
        self.run.details = {"model_id": model_id, "listings": len(self.state.cars)}
        return model_id

    def _format_summary(self, outcome: str, result: pricing.FitResult | pricing.UpdateResult) -> str:
        scores = result.scores
        return (
            f"{outcome} of {len(self.state.cars):,} listings as of {result.model.as_of}. "
            f"Held-out error {scores['error']:.1%}; the 90% interval held {scores['coverage']:.0%} of prices."
            f"{_format_conversions(self.prices)}"
        )


def retrain_market(engine: Engine, task: TrainingTask, *, force: bool = False, warm_start: bool = False) -> str:
    """Train a model, publish it unless it is a regression (or `force` is set), and return a summary.

    With `warm_start`, the current model is updated. If a full fit is required instead, it continues from the current
    model, which keeps values stable from night to night.
    """
    with _start_valuation_run(engine, "retrain", task.code) as (connection, run):
        with engine.connect() as model_connection, ThreadPoolExecutor(1) as executor:
            pending_model = None if force else executor.submit(load_current_model, model_connection, task.code)
            state = _read_market_state(connection, task.code)
        current = pending_model.result() if pending_model else None
        retrain = _Retrain(connection, run, task, state, convert_prices(connection, state.cars))
        full_fit_note = ""
        if current and warm_start:
            try:
                run.message = retrain.update_model(current)
                return run.message
            except pricing.FullFitRequiredError as reason:
                full_fit_note = f" This was a full fit, because {reason}."
        run.message = retrain.fit_model(current, warm_start) + full_fit_note
        return run.message


def roll_back_model(engine: Engine, market: str | None, model_id: int | None) -> str:
    """Publish `model_id`, by default the model before the market's current one, and return a summary."""
    with engine.connect() as connection:
        market, model_id = _find_rollback_model(connection, market, model_id)
    with _start_valuation_run(engine, "rollback", market) as (connection, run):
        state = _read_market_state(connection, market)
        note = f"Rolled back to model {model_id}, which valued {len(state.cars):,} listings."
        run.message = _publish_with_model(connection, state, load_model(connection, model_id), note)
    refresh_deal_cache(engine, market)
    return f"{market}: {run.message}"


@contextmanager
def _start_valuation_run(engine: Engine, kind: str, market: str) -> Iterator[tuple[Connection, Run]]:
    with engine.connect() as connection, hold_session_lock(connection, Lock.MARKET, market):
        with record_run(engine, kind, market) as run:
            yield connection, run
            run.finish(connection)
            connection.commit()
        vacuum_tables(engine, listing_values, valued_markets, models)


def _read_market_state(connection: Connection, market: str) -> MarketState:
    # Read before the listings, so that a change in between is trained on next time.
    revision = connection.scalar(select(market_revisions.c.revision).filter_by(market=market))
    state = MarketState(market, revision, read_training_listings(connection, market))
    pa.default_memory_pool().release_unused()  # the parser's buffers would otherwise stay through the training
    return state


def _publish_with_model(connection: Connection, state: MarketState, stored_model: StoredModel, note: str) -> str:
    """Value the current listings with an earlier model, and return `note` with that model's error on them."""
    model = stored_model.model
    state = replace(state, cars=convert_prices(connection, state.cars, model.currency).cars)
    scores = pricing.score_model(model, state.cars)
    if scores.error is not None:
        note += f" On the listings that it values now, model {stored_model.id} has an error of {scores.error:.1%}."
    valuation = model.predict(state.cars, on=model.as_of)
    update_model_scores(connection, stored_model.id, scores.error, scores.coverage)
    publish_valuations(connection, state, stored_model, valuation, note)
    return note


def _find_rollback_model(connection: Connection, market: str | None, model_id: int | None) -> tuple[str, int]:
    query = "SELECT DISTINCT model_id, market FROM models JOIN model_files USING (model_id) ORDER BY model_id"
    markets_by_model_id = {
        retained_id: code for retained_id, code in connection.execute(text(query)) if market in (None, code)
    }
    if model_id is None:
        market = read_market_registry(connection).get_market(market).market
        current = get_current_model_id(connection, market) or 0
        model_id = max(
            (
                retained_id
                for retained_id in markets_by_model_id
                if markets_by_model_id[retained_id] == market and retained_id < current
            ),
            default=None,
        )
        if model_id is None:
            raise CarpriceError(f"{market} has no earlier model to go back to.")
    if model_id not in markets_by_model_id:
        raise CarpriceError(
            f"Model {model_id} is not kept. These are: {', '.join(map(str, markets_by_model_id)) or 'none'}."
        )
    return markets_by_model_id[model_id], model_id


def _format_conversions(prices: ConvertedPrices) -> str:
    """Return the sentences about prices in other currencies, each after a space."""
    unconverted = prices.cars[prices.is_unconverted]
    sentences = ""
    if converted_count := prices.is_foreign.sum() - len(unconverted):
        sentences += f" Prices converted from another currency: {converted_count:,}."
    for currency, timestamps in unconverted.groupby("currency")["seen_at"]:
        sentences += (
            f" Prices in {currency} without an exchange rate: {len(timestamps):,}, from {timestamps.min():%Y-%m-%d} "
            f"to {timestamps.max():%Y-%m-%d}. Add an [[exchange_rate]] to carprice.toml to use them."
        )
    return sentences
