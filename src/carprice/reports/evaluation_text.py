"""Formats a market's evaluation report as a summary for the terminal."""

import pandas as pd

from carprice.jobs.evaluate import MarketReport
from carprice.pricing.evaluation import EvaluationReport
from carprice.pricing.evaluation.residual_backtest import ResidualBacktest
from carprice.reports.formatting import (
    format_count,
    format_decimal,
    format_field_name,
    format_integer,
    format_percent,
    format_signed_percent,
)
from carprice.reports.weak_segments import find_weak_segments

MIN_SUSPECT_ERROR_SHARE = 0.5  # of the squared error, for a warning
TOP_FEATURE_COUNT = 3


def format_summary(report: MarketReport) -> list[str]:
    """Return the lines of the summary of `report`."""
    evaluation = report.evaluation
    if evaluation is None:
        listings = format_count(report.listing_count, "listing")
        return [f"{report.market}: {listings}, not scored: {report.unscored_reason}."]
    scores = evaluation.scores["score"]
    error = evaluation.scores.loc["error"]
    abstentions = f", {evaluation.abstention_count:,} more given no value" if evaluation.abstention_count else ""
    lines = [
        f"{report.market}: {len(evaluation.predictions):,} held-out cars "
        f"of {report.listing_count:,} listings scored{abstentions}.",
        f"  Error {format_percent(error['score'])} "
        f"(95% interval {format_percent(error['low'])} to {format_percent(error['high'])}), "
        f"bias {format_signed_percent(evaluation.bias)}. "
        f"The 90% interval covered {format_percent(scores['coverage'])} of prices.",
        f"  MAE {format_integer(scores['mae'])} {evaluation.currency}, "
        f"RMSE {format_integer(scores['rmse'])} {evaluation.currency}, "
        f"MAPE {format_percent(scores['mape'])}, R² {format_decimal(scores['r2'])}.",
    ]
    if warning := format_suspect_price_warning(evaluation):
        lines.append(f"  {warning}")
    if weak_makes := find_weak_segments(evaluation, "make"):
        errors = evaluation.breakdowns["make"]["error"]
        lines.append(f"  Weak makes: {', '.join(f'{make} ({format_percent(errors[make])})' for make in weak_makes)}.")
    for name, scenario in evaluation.holdout_scenarios.iterrows():
        if scenario["cars"] > 0:
            lines.append(f"  {name}: {_format_scenario(scenario)}")
    lines += format_residual_backtest(evaluation.residual_backtest)
    if top_features := [format_field_name(name) for name in evaluation.feature_importance.index[:TOP_FEATURE_COUNT]]:
        lines.append(f"  Most important features: {'; '.join(top_features).lower()}.")
    if evaluation.comparison is not None:
        lines += _format_comparison(evaluation.comparison)
    return lines


def format_suspect_price_warning(evaluation: EvaluationReport) -> str:
    """Return a warning if suspect prices, such as typos, dominate RMSE and R². Otherwise return ""."""
    if evaluation.suspects_share < MIN_SUSPECT_ERROR_SHARE:
        return ""
    scores = evaluation.scores_without_suspects
    return (
        f"{format_percent(evaluation.suspects_share, 0)} of the squared error comes from "
        f"{format_count(evaluation.predictions['suspect'].sum(), 'price')} rated suspect. "
        f"On the other cars, MAE is {format_integer(scores['mae'])} and R² {format_decimal(scores['r2'])}."
    )


def _format_scenario(scenario: pd.Series) -> str:
    counts = f"{scenario['valued']:,.0f} of {scenario['cars']:,.0f} cars valued."
    if not scenario["valued"]:
        return counts
    return f"error {format_percent(scenario['error'])}, coverage {format_percent(scenario['coverage'], 0)}; {counts}"


def format_residual_backtest(backtest: ResidualBacktest) -> list[str]:
    if backtest.scores is None:
        return [f"  Residual values were not backtested: {backtest.reason}."]
    lines = [f"  Residual values, fitted up to {' and '.join(map(str, backtest.cutoffs))}:"]
    for months, scores in backtest.scores.iterrows():
        lines.append(
            f"    {months} months ahead: bias {format_signed_percent(scores['bias'])}, {_format_scenario(scores)}"
        )
    return lines + [f"    {months} months ahead: too few later prices to test." for months in backtest.untested_months]


def _format_comparison(methods: pd.DataFrame) -> list[str]:
    format_row = "  {:<20}{:>8}{:>12}{:>8}".format
    return [format_row("Method", "Error", "MAE", "R²")] + [
        format_row(name, format_percent(method["error"]), format_integer(method["mae"]), format_decimal(method["r2"]))
        for name, method in methods.iterrows()
    ]
