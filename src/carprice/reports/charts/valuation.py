"""The charts of depreciation and of one car's value."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from markupsafe import Markup

from carprice.core.units import KM_PER_UNIT
from carprice.reports.charts.style import COLORS, HEIGHT, TEXT_COLOR, WIDTH
from carprice.reports.charts.xy_chart import XYChart, build_line_chart
from carprice.services.depreciation import DepreciationReport
from carprice.services.market_registry import ValuedMarket
from carprice.services.queries.listings import Listing
from carprice.services.valuation import Outlook, ValuationResult
from carprice.services.valuation_input import ParsedCar

FILE_WIDTH = 480
FILE_HEIGHT = 340
POINT_COLORS = {"Same model": "#b4bdc9", "Nearest": COLORS[0], "This car": COLORS[1]}
POINT_RADII = {"Same model": 2.2, "Nearest": 3.9, "This car": 5.7}


def plot_depreciation(
    report: DepreciationReport, along: Literal["age", "distance"], width: int = WIDTH, height: int = HEIGHT
) -> Markup:
    """Plot value against age or distance. The result is empty if no model has two points."""
    unit = report.distance_unit
    names = {model.name: model.name for model in report.models}
    title = f"Age in years, at {report.yearly_km / KM_PER_UNIT[unit]:,.0f} {unit} a year"
    if along == "distance":
        names = {model.name: f"{point.year} {model.name}" for model in report.models for point in model.by_distance}
        title = f"Odometer ({unit})" + "".join(f" of a {name}" for name in names.values() if len(names) == 1)
    rows = [
        vars(point) | {"name": names[model.name], "distance": point.odometer_km / KM_PER_UNIT[unit]}
        for model in report.models
        for point in getattr(model, f"by_{along}")
    ]
    if len(rows) <= len(report.models):
        return Markup()
    # Several models' wide bands would hide each other.
    prediction_bands = [("low", "high")] if len(report.models) == 1 else []
    bands = [*prediction_bands, ("mean_low", "mean_high")]
    value_axis = ("value", f"Value ({report.currency})")
    chart = build_line_chart(pd.DataFrame(rows), (along, title), value_axis, "name", bands, (width, height))
    return chart.render_svg(f"Value against {along}")


def render_depreciation_file(report: DepreciationReport) -> str:
    """Return both depreciation charts side by side, as one SVG document."""
    charts = [plot_depreciation(report, along, FILE_WIDTH, FILE_HEIGHT) for along in ("age", "distance")]
    panels = [
        f'<g transform="translate({index * FILE_WIDTH})">{chart}</g>'
        for index, chart in enumerate(filter(None, charts))
    ]
    size = f'width="{len(panels) * FILE_WIDTH}" height="{FILE_HEIGHT}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(panels)}</svg>\n'


def plot_comparables(
    car: ParsedCar, result: ValuationResult, nearest: Sequence[Listing], others: Sequence[Listing], market: ValuedMarket
) -> Markup:
    """Plot price against distance, with the car's own value and interval."""
    km_per_unit = market.km_per_unit
    points = [
        (listing.odometer_km / km_per_unit, listing.converted_price, kind)
        for kind, listings in (("Same model", others), ("Nearest", nearest))
        for listing in listings
        if listing.odometer_km is not None and listing.converted_price
    ]
    if not points:
        return Markup()
    interval: list[float] = []
    if car.odometer_km is not None and result.value and result.low and result.high:
        points.append((car.odometer_km / km_per_unit, result.value, "This car"))
        interval = [result.low, result.high]
    distances, prices, _ = zip(*points, strict=True)
    x_axis = (distances, f"Odometer ({market.distance_unit})")
    chart = XYChart(x_axis, ([*prices, *interval], f"Price ({market.currency})"), POINT_COLORS)
    if interval:
        chart.draw_line([distances[-1]] * 2, interval, TEXT_COLOR, width=1.5)
    for distance, price, kind in points:
        chart.draw_point(distance, price, POINT_COLORS[kind], POINT_RADII[kind])
    return chart.render_svg("Prices of comparable cars against their distance")


def plot_outlook(outlook: Outlook, currency: str) -> Markup:
    rows = [(months / 12, step.value, step.low, step.high, "") for months, step in outlook.by_month.items()]
    if not rows:
        return Markup()
    points = pd.DataFrame(rows, columns=["years", "value", "low", "high", "name"])
    chart = build_line_chart(
        points, ("years", "Years ahead"), ("value", f"Value ({currency})"), "name", [("low", "high")]
    )
    return chart.render_svg("This car's value over the next years")
