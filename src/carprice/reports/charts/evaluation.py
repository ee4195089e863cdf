"""Charts of the evaluation report. Large samples are binned or downsampled, so that the page stays small."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from markupsafe import Markup

from carprice.reports.charts.base import AMOUNT_LABEL_EXPRESSION, build_amount_axis, render_svg
from carprice.reports.charts.style import COLORS, HEIGHT, LABEL_COLOR, TEXT_COLOR
from carprice.reports.formatting import format_decimal, format_field_name

Options = dict[str, Any]

MAX_POINT_COUNT = 1_000
CARS_PER_RESIDUAL_BIN = 60
MAX_RESIDUAL_BIN_COUNT = 15
ROW_HEIGHT = 20
MAX_FEATURE_COUNT = 15
BLUE = COLORS[0]
ORANGE = COLORS[1]
_SIGNED_PERCENT_AXIS = {"labelExpr": "format(datum.value, datum.value ? '+.0%' : '.0%')"}
# The ticks of each decade, for an axis that spans more than the given number of decades.
_TICK_MANTISSAS = ((3.6, (1,)), (2.4, (1, 3)), (1, (1, 2, 5)), (0, (1, 1.5, 2, 3, 5, 7)))
_REFERENCE_LINE_STYLE: Options = {"color": LABEL_COLOR, "strokeDash": [4, 3], "strokeWidth": 1}


def plot_price_distribution(prices: pd.Series, currency: str) -> Markup:
    low, high = _choose_axis_range(prices)
    x = alt.X("from:Q", **_build_price_axis_options(f"Price ({currency})", low, high))
    return render_svg(
        _build_histogram(prices, np.geomspace(low, high, _choose_bin_edge_count(prices)), x), "Histogram of prices"
    )


def plot_error_distribution(predictions: pd.DataFrame) -> Markup:
    relative_errors = predictions["price"] / predictions["value"] - 1
    error_limit = _choose_error_limit(relative_errors)
    x = alt.X(
        "from:Q",
        title="Price over value",
        scale={"domain": [-error_limit, error_limit], "nice": False},
        axis=_SIGNED_PERCENT_AXIS,
    )
    return render_svg(
        _build_histogram(
            relative_errors, np.linspace(-error_limit, error_limit, _choose_bin_edge_count(relative_errors)), x
        ),
        "Histogram of errors",
    )


def plot_prices_against_values(predictions: pd.DataFrame, currency: str) -> Markup:
    low, high = _choose_axis_range(pd.concat([predictions["price"], predictions["value"]]))
    points = _sample_points(
        predictions[predictions["price"].between(low, high) & predictions["value"].between(low, high)]
    )
    axes: Options = {
        "x": alt.X("value:Q", **_build_price_axis_options(f"Value ({currency})", low, high)),
        "y": alt.Y("price:Q", **_build_price_axis_options(f"Price ({currency})", low, high)),
    }
    identity_line = alt.Chart(pd.DataFrame({"value": [low, high], "price": [low, high]})).mark_line(
        **_REFERENCE_LINE_STYLE
    )
    return render_svg(
        _build_scatter(points).encode(**axes) + identity_line.encode(**axes), "Prices against values, on held-out cars"
    )


def plot_residuals(predictions: pd.DataFrame, currency: str) -> Markup:
    low, high = _choose_axis_range(predictions["value"])
    cars = predictions.assign(residual=predictions["price"] / predictions["value"] - 1)
    error_limit = _choose_error_limit(cars["residual"])
    bin_count = int(np.clip(len(cars) // CARS_PER_RESIDUAL_BIN, 1, MAX_RESIDUAL_BIN_COUNT))
    bins = cars.groupby(pd.qcut(cars["value"].rank(method="first"), bin_count))
    quantile_lines = (
        bins["residual"]
        .quantile([0.05, 0.5, 0.95])
        .clip(-error_limit, error_limit)
        .rename_axis(["bin", "share"])
        .reset_index()
    )
    quantile_lines = quantile_lines.assign(value=bins["value"].median().to_numpy().repeat(3)).drop(columns="bin")
    axes: Options = {
        "x": alt.X("value:Q", **_build_price_axis_options(f"Value ({currency})", low, high)),
        "y": alt.Y(
            "residual:Q",
            title="Price over value",
            scale={"domain": [-error_limit, error_limit]},
            axis=_SIGNED_PERCENT_AXIS,
        ),
    }
    scatter = _build_scatter(
        _sample_points(cars[cars["value"].between(low, high) & (cars["residual"].abs() <= error_limit)])[
            ["value", "residual"]
        ]
    )
    lines = alt.Chart(quantile_lines).mark_line(color=ORANGE, strokeWidth=1.5).encode(detail="share:N", **axes)
    return render_svg(scatter.encode(**axes) + lines, "Residuals against values, on held-out cars")


def plot_calibration(quantiles: pd.DataFrame) -> Markup:
    shares: Options = {"scale": {"domain": [0, 1]}, "axis": {"format": ".0%"}}
    axes: Options = {
        "x": alt.X("promised:Q", title="Nominal share of prices below", **shares),
        "y": alt.Y("observed:Q", title="Observed share", **shares),
    }
    identity_line = alt.Chart(pd.DataFrame({"promised": [0, 1], "observed": [0, 1]})).mark_line(**_REFERENCE_LINE_STYLE)
    scatter = alt.Chart(quantiles).mark_circle(size=60, opacity=1, color=BLUE)
    return render_svg(identity_line.encode(**axes) + scatter.encode(**axes), "Nominal against observed quantiles")


def plot_correlations(matrix: pd.DataFrame) -> Markup:
    """Plot the lower triangle of the symmetric `matrix` as a heat map."""
    names = [format_field_name(name) for name in matrix.index]
    rows, columns = np.tril_indices(len(names), -1)
    cells = pd.DataFrame({"row": np.take(names, rows), "column": np.take(names, columns)})
    cells = cells.assign(rho=matrix.to_numpy()[rows, columns]).dropna()
    axis_style = {"domain": False, "ticks": False, "labelLimit": 90}
    grid = alt.Chart(cells.assign(label=[format_decimal(rho, 2).replace("0.", ".") for rho in cells["rho"]])).encode(
        x=alt.X("column:N", title=None, sort=names, axis=axis_style | {"labelAngle": -35}),
        y=alt.Y("row:N", title=None, sort=names, axis=axis_style),
    )
    color_scale = alt.Scale(domain=[-1, 0, 1], range=["#f0a070", "#f7f7f7", "#6fb0d8"], interpolate="rgb")
    tiles = grid.mark_rect(stroke="white").encode(color=alt.Color("rho:Q", scale=color_scale, legend=None))
    labels = grid.mark_text(fontSize=10, color=TEXT_COLOR).encode(text="label:N")
    return render_svg(tiles + labels, "Rank correlations", height=min(HEIGHT, 50 * len(names)))


def plot_feature_ranking(amounts: pd.Series, title: str, format_spec: str) -> Markup:
    """Plot the largest `amounts`, which are indexed by feature name, as labeled bars."""
    top_amounts = amounts.dropna().sort_values(ascending=False).head(MAX_FEATURE_COUNT)
    table = pd.DataFrame({"name": top_amounts.index.map(format_field_name), "amount": top_amounts.to_numpy()})
    table["label"] = [format(amount, f"z{format_spec}") for amount in top_amounts]
    table["end"] = top_amounts.clip(lower=0).to_numpy()
    x_scale = {"domain": [0, max(1.25 * top_amounts.max(), 0.001)], "nice": False}
    chart = alt.Chart(table).encode(
        x=alt.X("end:Q", title=title, scale=x_scale, axis={"labels": False, "ticks": False, "grid": False}),
        y=alt.Y("name:N", title=None, sort=None, axis={"ticks": False, "labelPadding": 6}),
    )
    labels = chart.mark_text(align="left", dx=4, fontSize=11, color=TEXT_COLOR).encode(text="label:N")
    return render_svg(chart.mark_bar(color=BLUE) + labels, title, height=ROW_HEIGHT * len(table) + 36)


def _build_histogram(amounts: pd.Series, edges: np.ndarray, x: alt.X) -> alt.Chart:
    counts = np.histogram(amounts.clip(edges[0], edges[-1]), edges)[0]
    bars = alt.Chart(pd.DataFrame({"from": edges[:-1], "to": edges[1:], "cars": counts}))
    y = alt.Y("cars:Q", title="Cars", axis=build_amount_axis(tickMinStep=1))
    return bars.mark_rect(stroke="white", strokeWidth=0.5, color=BLUE).encode(x=x, x2="to:Q", y=y, y2=alt.datum(0))


def _choose_bin_edge_count(amounts: pd.Series) -> int:
    return int(np.clip(len(amounts) ** 0.5, 8, 36))


def _choose_error_limit(relative_errors: pd.Series) -> float:
    return float(np.clip(relative_errors.abs().quantile(0.99), 0.05, 1))


def _build_scatter(cars: pd.DataFrame) -> alt.Chart:
    is_sparse = len(cars) < MAX_POINT_COUNT / 4
    return alt.Chart(cars).mark_circle(size=28 if is_sparse else 12, opacity=0.6 if is_sparse else 0.35, color=BLUE)


def _sample_points(cars: pd.DataFrame) -> pd.DataFrame:
    return cars.sample(min(len(cars), MAX_POINT_COUNT), random_state=0)


def _choose_axis_range(amounts: pd.Series) -> tuple[float, float]:
    """Return a range without the outermost 0.1% of `amounts`, so that one typo does not distort the scale."""
    return amounts.quantile(0.001, "lower") / 1.1, amounts.quantile(0.999, "higher") * 1.1


def _build_price_axis_options(title: str, low: float, high: float) -> Options:
    """Return the options of a logarithmic axis with about six round ticks."""
    decades = np.log10(high / low)
    mantissas = next(mantissas for min_decades, mantissas in _TICK_MANTISSAS if decades > min_decades)
    ticks = [
        mantissa * 10**power for power in range(13) for mantissa in mantissas if low <= mantissa * 10**power <= high
    ]
    scale = {"type": "log", "domain": [low, high], "nice": False}
    axis: Options = {"labelExpr": AMOUNT_LABEL_EXPRESSION}
    if len(ticks) > 2:
        axis |= {"values": ticks, "tickCount": 50}
    return {"title": title, "scale": scale, "axis": axis}
