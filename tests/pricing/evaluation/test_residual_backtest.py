from datetime import date

import numpy as np
import pandas as pd
import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined

from carprice.pricing.evaluation import residual_backtest
from carprice.pricing.evaluation.residual_backtest import backtest_residual_values, select_cutoffs, select_known_cars
from carprice.pricing.input_frame import to_day
from carprice.reports.evaluation_html import TEMPLATE_FILTERS
from carprice.reports.evaluation_text import format_residual_backtest
from tests.support.synthetic_listings import DAY, concat_frames, generate_market

CUTOFF = date(2024, 6, 30)
MONTHLY_FALL = 0.02


def generate_snapshot(count, months):
    """Return listings of `months` after CUTOFF. Prices at a given age fall by MONTHLY_FALL after CUTOFF."""
    cars = generate_market(count, seed=months, first_id=1000 * months + 1)
    seen_at = pd.Timestamp(CUTOFF, tz="UTC") + pd.DateOffset(months=months)
    years_before = (DAY - seen_at).days / 365.25
    factor = np.exp(0.09 * years_before) * (1 - MONTHLY_FALL) ** months
    return cars.assign(seen_at=seen_at, price=(cars["price"] * factor).round())


@pytest.fixture(scope="module")
def backtest():
    cars = concat_frames(generate_snapshot(300, 0), generate_snapshot(150, 3), generate_snapshot(150, 12))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(residual_backtest, "MAX_CUTOFF_COUNT", 1)
        return backtest_residual_values(cars)


def test_a_fall_after_the_cutoff_is_reported_as_bias_and_low_coverage(backtest):
    scores = backtest.scores

    assert backtest.cutoffs == [CUTOFF]
    assert scores["bias"].to_dict() == pytest.approx(
        {months: (1 - MONTHLY_FALL) ** -months - 1 for months in (3, 12)}, abs=0.035
    )
    assert scores.at[12, "coverage"] < 0.5 < scores.at[3, "coverage"]


def test_summary_and_report_show_each_horizon(backtest):
    environment = Environment(loader=PackageLoader("carprice.reports"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= TEMPLATE_FILTERS

    html = environment.get_template("residual_values.html").render(evaluation={"residual_backtest": backtest})
    summary = "\n".join(format_residual_backtest(backtest))

    expected_bias = f"{backtest.scores.at[12, 'bias']:+.1%}"
    assert f"12 months ahead: bias {expected_bias}" in summary
    assert "of 150 cars valued" in summary
    assert "6 months ahead: too few later prices" in summary
    assert expected_bias in html
    assert "too few later prices to test 6 months" in html


def test_known_cars_have_no_date_after_the_cutoff():
    cars = generate_market(300, months=18).assign(last_seen=DAY)

    known_cars = select_known_cars(cars, CUTOFF)

    assert 0 < len(known_cars) == (cars["seen_at"].dt.date <= CUTOFF).sum()
    assert known_cars["last_seen"].max().date() <= CUTOFF


@pytest.mark.parametrize(
    ("days", "expected_days"),
    [
        (np.repeat(np.arange(500), 10), [105, 134]),
        (np.repeat(np.arange(60), 10), []),
        (np.repeat([0, 91], 300), [0]),
        (np.repeat([0, 91], [199, 300]), []),
        (np.repeat([0, 250], 300), []),
        (np.full(300, np.nan), []),
    ],
)
def test_cutoffs_are_the_newest_days_with_the_most_horizons(days, expected_days):
    assert [to_day(cutoff) for cutoff in select_cutoffs(days.astype(float))] == expected_days


def test_market_of_one_age_gives_a_reason():
    cars = concat_frames(generate_snapshot(210, 0), generate_snapshot(60, 3)).assign(year=2020.0)

    result = backtest_residual_values(cars)

    assert result.scores is None
    assert "too alike in age" in result.reason
