"""A depreciation report as titled tables, which the terminal and the page both show."""

from dataclasses import dataclass
from typing import Any, Literal

from carprice.core.amounts import Money, format_money
from carprice.core.units import KM_PER_UNIT
from carprice.services.depreciation import CurvePoint, DepreciationReport, PriceEffect


@dataclass(frozen=True)
class Table:
    title: str
    names: list[str]
    rows: list[list[Any]]
    kind: Literal["summary", "curve", "other"] = "other"  # the third column of a curve is the value


def build_tables(report: DepreciationReport) -> list[Table]:
    unit = report.distance_unit
    level = f"{report.level:.0%}"
    models = report.models
    currency = report.currency
    yearly_distance = f"{report.yearly_km / KM_PER_UNIT[unit]:,.0f} {unit} a year"
    point_columns = ["year", unit, "value", f"average car ({level})", f"one car ({level})"]
    effect_columns = ["share", f"share ({level})", "amount", f"amount ({level})"]

    def format_points(points: list[CurvePoint]) -> list[list[Any]]:
        return [
            [
                str(point.year),
                round(point.odometer_km / KM_PER_UNIT[unit]),
                Money(point.value, currency),
                _format_range(point.mean_low, point.mean_high, currency),
                _format_range(point.low, point.high, currency),
            ]
            for point in points
        ]

    input_car_rows = [
        [model.name, *row] for model in models if model.given_car for row in format_points([model.given_car])
    ]
    models_by_name = {model.model: model for model in models}
    losses = [
        [name, loss.name, *_format_effect(loss, currency)]
        for name, model in models_by_name.items()
        for loss in model.losses
    ]
    tables = [
        Table("On the curve", ["model", *point_columns], input_car_rows, "summary"),
        _build_lease_table(report, yearly_distance),
        _build_comparison_table(report, yearly_distance),
        Table("Loss, all else equal", ["model", "per", *effect_columns], losses, "summary"),
    ]
    for model in models:
        tables.append(
            Table(f"{model.name} by age, at {yearly_distance}", point_columns, format_points(model.by_age), "curve")
        )
        tables.append(Table(f"{model.name} by distance", point_columns, format_points(model.by_distance), "curve"))
    for name, model in models_by_name.items():
        if model.premiums:
            base, *others = model.premiums
            premiums = [[premium.name, premium.cars, *_format_effect(premium, currency)] for premium in others]
            tables.append(Table(f"{name}: premium over the {base.name}", ["trim", "cars", *effect_columns], premiums))
    return [table for table in tables if table.rows]


def format_heading(report: DepreciationReport) -> str:
    counts = dict.fromkeys(f"{model.cars:,} {model.price_kind} prices of {model.model}" for model in report.models)
    return f"{report.market} on {report.as_of}, in {report.currency}, from {', '.join(counts)}."


def _build_comparison_table(report: DepreciationReport, yearly_distance: str) -> Table:
    values = [{point.year: Money(point.value, report.currency) for point in model.by_age} for model in report.models]
    years = sorted({year for by_year in values for year in by_year}, reverse=True) if len(values) > 1 else []
    rows = [[str(year), *(by_year.get(year) for by_year in values)] for year in years]
    return Table(f"Side by side, at {yearly_distance}", ["year", *(model.name for model in report.models)], rows)


def _build_lease_table(report: DepreciationReport, yearly_distance: str) -> Table:
    unit = report.distance_unit
    currency = report.currency
    rows = []
    for model in report.models:
        if lease := model.lease:
            residual = lease.residual
            current_cells = [
                f"{lease.year} {model.name}",
                round(lease.odometer_km / KM_PER_UNIT[unit]),
                lease.value and Money(lease.value, currency),
            ]
            if residual.odometer_km is None:
                rows.append([*current_cells, None, None, None, residual.reason])
            else:
                rows.append(
                    [
                        *current_cells,
                        str(residual.on),
                        round(residual.odometer_km / KM_PER_UNIT[unit]),
                        residual.value and Money(residual.value, currency),
                        _format_range(residual.low, residual.high, currency),
                    ]
                )
    names = ["car", f"{unit} now", "value now", "on", f"{unit} then", "residual", "one car (90%)"]
    return Table(f"Residual value, at {yearly_distance}", names, rows, "summary")


def _format_effect(effect: PriceEffect, currency: str) -> list[Any]:
    shares = f"{effect.share_low:.1%} to {effect.share_high:.1%}"
    return [
        f"{effect.share:.1%}",
        shares,
        Money(effect.amount, currency),
        _format_range(effect.amount_low, effect.amount_high, currency),
    ]


def _format_range(low: int | None, high: int | None, currency: str) -> str:
    return f"{format_money(low, currency)} to {format_money(high, currency)}"
