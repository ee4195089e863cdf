"""Renders a market's evaluation report as one self-contained HTML page."""

from datetime import date

from jinja2 import Environment, PackageLoader, StrictUndefined

from carprice.core.escaping import finalize_template_value
from carprice.jobs.evaluate import MarketReport
from carprice.reports import formatting
from carprice.reports.charts import evaluation as evaluation_charts
from carprice.reports.evaluation_text import format_suspect_price_warning
from carprice.reports.weak_segments import find_weak_segments

TEMPLATE_FILTERS = {
    "integer": formatting.format_integer,
    "percent": formatting.format_percent,
    "signed_percent": formatting.format_signed_percent,
    "decimal": formatting.format_decimal,
    "count_of": formatting.format_count,
    "field_name": formatting.format_field_name,
    "year_and_odometer": formatting.format_year_and_odometer,
    "suspect_price_warning": format_suspect_price_warning,
    "weak_segments": find_weak_segments,
}


def render_evaluation_report(report: MarketReport) -> str:
    environment = Environment(
        loader=PackageLoader("carprice.reports"),
        finalize=finalize_template_value,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= TEMPLATE_FILTERS
    return environment.get_template("report.html").render(**vars(report), charts=evaluation_charts, today=date.today())
