"""Renders Vega-Lite charts as static SVG. They need no script, font or network, and their labels stay text."""

from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

from carprice.reports.charts.style import COLORS, FONT, GRID_COLOR, HEIGHT, LABEL_COLOR, TEXT_COLOR, WIDTH

# 12k and 1.2M, without trailing zeros.
AMOUNT_LABEL_EXPRESSION = (
    "abs(datum.value) < 1000 ? format(datum.value, '~r') : replace(format(datum.value, '~s'), 'G', 'bn')"
)

_TEXT = {
    "labelFontSize": 11,
    "labelColor": LABEL_COLOR,
    "titleFontSize": 11,
    "titleColor": TEXT_COLOR,
    "titleFontWeight": 400,
}
_STYLE = {
    "font": FONT,
    "view": {"stroke": None},
    "axis": {**_TEXT, "gridColor": GRID_COLOR, "domainColor": GRID_COLOR, "tickColor": GRID_COLOR, "labelLimit": 130},
    "axisQuantitative": {"tickCount": 6, "labelSeparation": 6},
    "legend": {**_TEXT, "orient": "top", "labelLimit": 150, "offset": 8},
    "range": {"category": COLORS},
    "mark": {"color": COLORS[0]},
    "aria": False,  # the chart gets one description, in place of one per mark
}


def render_svg(chart: alt.TopLevelMixin, description: str, *, height: int = HEIGHT) -> Markup:
    """Render `chart` as one <svg> element, for a page or a file. `description` is for screen readers."""
    layout = {"width": WIDTH, "height": height, "autosize": {"type": "fit", "contains": "padding"}, "config": _STYLE}
    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False) | layout, allowed_base_urls=[])
    opening_tag = Markup('<svg role="img" aria-label="{}" ').format(description)
    return opening_tag + Markup(svg.removeprefix("<svg "))


def build_amount_axis(**options: Any) -> alt.Axis:
    """Return an axis for money or distances."""
    return alt.Axis(labelExpr=AMOUNT_LABEL_EXPRESSION, **options)
