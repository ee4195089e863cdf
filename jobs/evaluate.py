"""Collects a market's evaluation report: the model's held-out scores, and the data excluded before training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date

import pandas as pd
from sqlalchemy import Connection, Engine, text

from carprice.core.errors import CarpriceError
from carprice.db.bulk_copy import read_frame
from carprice.jobs.training_data import read_training_listings
from carprice.jobs.training_plan import TrainingTask, plan_training_rounds
from carprice.pricing import InsufficientDataError
from carprice.pricing.evaluation import EvaluationReport, count_unscored_reasons, evaluate_model
from carprice.services.model_registry import load_source_models
from carprice.services.price_conversion import convert_prices

_RUN_IDS_SQL = "SELECT unnest(ARRAY[first_run_id, run_id]) FROM ad_states WHERE market = :market"
_IMPORT_TOTALS_SQL = f"""
    SELECT count(*) AS file_count, coalesce(sum((details ->> 'rows')::bigint), 0)::bigint AS row_count,
        coalesce(sum((details ->> 'duplicates')::bigint), 0)::bigint AS duplicate_count,
        coalesce(sum((details ->> 'updated')::bigint), 0)::bigint AS updated_count,
        coalesce(sum((details ->> 'rejected')::bigint), 0)::bigint AS rejected_count
    FROM runs JOIN imports USING (run_id) WHERE run_id IN ({_RUN_IDS_SQL})"""
_REJECTED_ROWS_SQL = f"""
    SELECT reason, count(*) AS row_count FROM rejects
    WHERE run_id IN ({_RUN_IDS_SQL}) OR source IN (SELECT source FROM ads WHERE market = :market)
    GROUP BY 1 ORDER BY 2 DESC, 1"""
# Each value of `dropped_values` has the format "cell: reason".
_DROPPED_VALUES_SQL = """
    SELECT key AS field, regexp_replace(value, '^.*: ', '') AS reason, count(*) AS ad_count,
        mode() WITHIN GROUP (ORDER BY substring(value FROM '^(.*): ')) AS example
    FROM ads, jsonb_each_text(dropped_values) WHERE market = :market GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""


@dataclass(frozen=True)
class ExclusionCounts:
    """What each stage between the input rows and the scored prices removed."""

    import_totals: dict[str, int]  # over the files that contained the market's ads
    rejected_rows: pd.DataFrame  # by reason
    dropped_values: pd.DataFrame  # by field and reason
    ad_count: int
    unscored_listings: dict[str, int]  # by the reason that their price is unusable


@dataclass(frozen=True)
class MarketReport:
    market: str
    listing_count: int
    listing_counts_by_source: pd.Series
    date_range: tuple[date, date]  # of the oldest and the newest price
    exclusions: ExclusionCounts
    evaluation: EvaluationReport | None = None
    unscored_reason: str = ""  # why `evaluation` is None


def select_markets_to_evaluate(engine: Engine, market_code: str | None) -> list[TrainingTask]:
    """Return the task of `market_code`, or of every market that has ads if it is None."""
    with engine.connect() as connection:
        tasks = [task for round_tasks in plan_training_rounds(connection) for task in round_tasks]
        stored_codes = set(connection.scalars(text("SELECT DISTINCT market FROM ads")))
    selected_tasks = [task for task in tasks if task.code in stored_codes and market_code in (None, task.code)]
    if not selected_tasks:
        raise CarpriceError(
            f"The database has no listings in {market_code}, only in {', '.join(sorted(stored_codes))}."
        )
    return selected_tasks


def evaluate_market(
    engine: Engine,
    task: TrainingTask,
    *,
    compare: bool = False,
    report_progress: Callable[[str], None] = lambda step: None,
) -> MarketReport:
    """Cross-validate a model of the market of `task`. `compare` also scores the baselines.

    This does not write to the database, and holds no transaction while it fits.
    """
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        listings = convert_prices(connection, read_training_listings(connection, task.code)).cars
        exclusions = _count_exclusions(connection, task.code, listings)
        source_models = load_source_models(connection, task.source_markets)
    date_range = (listings["seen_at"].min().date(), listings["seen_at"].max().date())
    report = MarketReport(task.code, len(listings), listings["source"].value_counts(), date_range, exclusions)
    try:
        evaluation = evaluate_model(listings, source_models, compare=compare, report_progress=report_progress)
    except InsufficientDataError as error:
        return replace(report, unscored_reason=str(error))
    return replace(report, evaluation=evaluation)


def _count_exclusions(connection: Connection, market_code: str, listings: pd.DataFrame) -> ExclusionCounts:
    parameters = {"market": market_code}
    return ExclusionCounts(
        import_totals=read_frame(connection, _IMPORT_TOTALS_SQL, parameters).iloc[0].to_dict(),
        rejected_rows=read_frame(connection, _REJECTED_ROWS_SQL, parameters),
        dropped_values=read_frame(connection, _DROPPED_VALUES_SQL, parameters),
        ad_count=int(listings["ad_count"].sum()),
        unscored_listings=count_unscored_reasons(listings),
    )
