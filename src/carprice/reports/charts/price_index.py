"""The chart of a market's price index."""

import math
from collections.abc import Sequence

from markupsafe import Markup

from carprice.reports.charts.style import COLORS
from carprice.reports.charts.xy_chart import XYChart
from carprice.services.queries.price_index import PriceLevel

MAX_TICK_COUNT = 4
MAX_POINT_COUNT = 12
POINT_RADIUS = 3
MONTH_MARGIN = 0.05  # of the x axis, so that the last label fits
MIN_AXIS_MARGIN = 2  # index points, so that a flat index does not look like a steep one


def plot_price_index(levels: Sequence[PriceLevel]) -> Markup:
    """Plot the level by month. The result is empty for fewer than two months."""
    if len(levels) < 2:
        return Markup()
    indices = range(len(levels))
    amounts = [level.level for level in levels]
    ticks: dict[float, str] = {
        index: f"{levels[index].month:%b %Y}" for index in indices[:: math.ceil(len(levels) / MAX_TICK_COUNT)]
    }
    x_range = [-MONTH_MARGIN * len(levels), len(levels) - 1 + MONTH_MARGIN * len(levels)]
    y_range = [min(amounts) - MIN_AXIS_MARGIN, max(amounts) + MIN_AXIS_MARGIN]
    chart = XYChart((x_range, "Month"), (y_range, "Price level"), {}, rounded_x=False, x_ticks=ticks)
    chart.draw_line(indices, amounts, COLORS[0])
    if len(levels) <= MAX_POINT_COUNT:
        for index, amount in enumerate(amounts):
            chart.draw_point(index, amount, COLORS[0], POINT_RADIUS)
    return chart.render_svg("The price index by month")
