"""Line and scatter charts on two linear axes, written as SVG directly. Vega-Lite would take most of a page's time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
from markupsafe import Markup

from carprice.reports.charts.style import COLORS, FONT, GRID_COLOR, HEIGHT, LABEL_COLOR, TEXT_COLOR, WIDTH

TARGET_TICK_COUNT = 6
TICK_MANTISSAS = (1, 2, 5, 10)
AMOUNT_SUFFIXES = ((10**9, "bn"), (10**6, "M"), (10**3, "k"))
MAX_LEGEND_LABEL_LENGTH = 26
# In pixels.
FONT_SIZE = 11
CHARACTER_WIDTH = 6.5
LINE_HEIGHT = 15
PADDING = 6
RIGHT_MARGIN = 18
LEGEND_SYMBOL_WIDTH = 14


@dataclass(frozen=True)
class Scale:
    """Maps the amounts from `low` to `high` to pixels. `ticks` has the label of each round amount between them."""

    low: float
    high: float
    ticks: dict[float, str]
    start: float
    end: float

    @classmethod
    def fit(cls, amounts: Sequence[float], start: float, end: float, *, rounded: bool) -> Self:
        """Cover `amounts`. If `rounded`, extend both ends to a tick."""
        low, high = min(amounts), max(amounts)
        if low == high:
            margin = abs(low) / 10 or 1
            low, high = low - margin, high + margin
        exact_step = (high - low) / TARGET_TICK_COUNT
        steps = [mantissa * 10 ** math.floor(math.log10(exact_step)) for mantissa in TICK_MANTISSAS]
        step = min(steps, key=lambda step: abs(math.log(step / exact_step)))
        if rounded:
            low, high = math.floor(low / step) * step, math.ceil(high / step) * step
        indices = range(math.ceil(round(low / step, 6)), math.floor(round(high / step, 6)) + 1)
        return cls(low, high, {index * step: _format_amount(index * step) for index in indices}, start, end)

    @property
    def label_width(self) -> float:
        return CHARACTER_WIDTH * max(map(len, self.ticks.values()))

    def to_pixel(self, amount: float) -> float:
        return round(self.start + (self.end - self.start) * (amount - self.low) / (self.high - self.low), 1)


class XYChart:
    """Marks are drawn in the order of the calls. `x` and `y` are (all amounts, title); `legend` has colors by label."""

    def __init__(
        self,
        x: tuple[Sequence[float], str],
        y: tuple[Sequence[float], str],
        legend: Mapping[str, str],
        size: tuple[int, int] = (WIDTH, HEIGHT),
        *,
        rounded_x: bool = True,
        x_ticks: Mapping[float, str] | None = None,
    ) -> None:
        self._width, self._height = size
        self._elements: list[Markup] = []
        top = 2 * PADDING + self._draw_legend(legend)
        self._y = Scale.fit(y[0], self._height - 2 * (LINE_HEIGHT + PADDING), top, rounded=True)
        left = LINE_HEIGHT + self._y.label_width + 2 * PADDING
        self._x = Scale.fit(x[0], left, self._width - RIGHT_MARGIN, rounded=rounded_x)
        if x_ticks:
            self._x = replace(self._x, ticks=dict(x_ticks))
        self._draw_x_axis(x[1])
        self._draw_y_axis(y[1])

    def draw_line(self, x: Sequence[float], y: Sequence[float], color: str, width: float = 2) -> None:
        self._add_element("path", d=self._format_path(x, y), fill="none", stroke=color, stroke_width=width)

    def draw_band(self, x: Sequence[float], low: Sequence[float], high: Sequence[float], color: str) -> None:
        outline = self._format_path([*x, *reversed(x)], [*low, *reversed(high)])
        self._add_element("path", d=outline, fill=color, opacity=0.14)

    def draw_point(self, x: float, y: float, color: str, radius: float) -> None:
        self._add_element("circle", cx=self._x.to_pixel(x), cy=self._y.to_pixel(y), r=radius, fill=color, opacity=0.9)

    def render_svg(self, description: str) -> Markup:
        """Return one <svg> element, for a page or a file. `description` is for screen readers."""
        return Markup(
            '<svg role="img" aria-label="{0}" xmlns="http://www.w3.org/2000/svg" width="{1}" height="{2}"'
            ' viewBox="0 0 {1} {2}" font-family="{3}" font-size="{4}">'
            '<rect width="{1}" height="{2}" fill="white"/>{5}</svg>'
        ).format(description, self._width, self._height, FONT, FONT_SIZE, Markup().join(self._elements))

    def _draw_legend(self, colors: Mapping[str, str]) -> int:
        """Draw the entries in as many columns as fit, and return their height."""
        if not colors:
            return 0
        labels = [_truncate_label(label) for label in colors]
        column_width = LEGEND_SYMBOL_WIDTH + CHARACTER_WIDTH * max(map(len, labels)) + 2 * PADDING
        column_count = max(2, int((self._width - PADDING) / column_width))
        column_width = min(column_width, (self._width - PADDING) / column_count)
        for index, (label, color) in enumerate(zip(labels, colors.values(), strict=True)):
            row, column = divmod(index, column_count)
            x = PADDING + column * column_width
            y = (row + 1) * LINE_HEIGHT
            self._add_element("rect", x=x, y=y - 9, width=10, height=10, rx=5, fill=color)
            self._add_element("text", label, x=x + LEGEND_SYMBOL_WIDTH, y=y, fill=LABEL_COLOR)
        return LINE_HEIGHT * math.ceil(len(labels) / column_count) + PADDING

    def _draw_x_axis(self, title: str) -> None:
        bottom = self._y.start
        tick_spacing = (self._x.end - self._x.start) / len(self._x.ticks)
        label_stride = math.ceil(self._x.label_width / tick_spacing)
        for index, (amount, label) in enumerate(self._x.ticks.items()):
            x = self._x.to_pixel(amount)
            self._add_element("line", x1=x, x2=x, y1=bottom + 4, y2=self._y.end, stroke=GRID_COLOR)
            if index % label_stride == 0:
                self._add_element(
                    "text", label, x=x, y=bottom + LINE_HEIGHT + 2, text_anchor="middle", fill=LABEL_COLOR
                )
        center = (self._x.start + self._x.end) / 2
        self._add_element("text", title, x=center, y=self._height - PADDING - 2, text_anchor="middle", fill=TEXT_COLOR)

    def _draw_y_axis(self, title: str) -> None:
        left = self._x.start
        for amount, label in self._y.ticks.items():
            y = self._y.to_pixel(amount)
            self._add_element("line", x1=left - 4, x2=self._x.end, y1=y, y2=y, stroke=GRID_COLOR)
            self._add_element("text", label, x=left - PADDING, y=y + 4, text_anchor="end", fill=LABEL_COLOR)
        transform = f"translate({LINE_HEIGHT} {(self._y.start + self._y.end) / 2}) rotate(-90)"
        self._add_element("text", title, transform=transform, text_anchor="middle", fill=TEXT_COLOR)

    def _format_path(self, x: Sequence[float], y: Sequence[float]) -> str:
        pixels = zip(map(self._x.to_pixel, x), map(self._y.to_pixel, y), strict=True)
        return "M" + "L".join(f"{x_pixel},{y_pixel}" for x_pixel, y_pixel in pixels)

    def _add_element(self, tag: str, text: str = "", **attributes: str | float) -> None:
        """Add an element. Only `text` is escaped, so `attributes` must not come from users."""
        pairs = " ".join(f'{name.replace("_", "-")}="{value}"' for name, value in attributes.items())
        self._elements.append(Markup(f"<{tag} {pairs}>") + text + Markup(f"</{tag}>"))


def build_line_chart(
    points: pd.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    series: str,
    bands: Sequence[tuple[str, str]] = (),
    size: tuple[int, int] = (WIDTH, HEIGHT),
) -> XYChart:
    """Draw a line for each value of the column `series`. `x` and `y` are (column, title); a band is two columns."""
    colors = dict(zip(points[series].unique(), COLORS, strict=False))
    y_columns = [y[0], *(column for band in bands for column in band)]
    y_amounts = [0, points[y_columns].to_numpy().max()]
    legend = colors if len(colors) > 1 else {}
    chart = XYChart((points[x[0]].tolist(), x[1]), (y_amounts, y[1]), legend, size, rounded_x=False)
    lines = {color: points[points[series] == name].sort_values(x[0]).to_dict("list") for name, color in colors.items()}
    for color, line in lines.items():
        for low, high in bands:
            chart.draw_band(line[x[0]], line[low], line[high], color)
    for color, line in lines.items():
        chart.draw_line(line[x[0]], line[y[0]], color)
    return chart


def _format_amount(amount: float) -> str:
    """Return a label such as 12k or 1.2M."""
    divisor, suffix = next((pair for pair in AMOUNT_SUFFIXES if abs(amount) >= pair[0]), (1, ""))
    return f"{amount / divisor:g}{suffix}"


def _truncate_label(label: str) -> str:
    return label if len(label) <= MAX_LEGEND_LABEL_LENGTH else f"{label[: MAX_LEGEND_LABEL_LENGTH - 1]}…"
