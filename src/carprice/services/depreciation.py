"""Builds the depreciation report of one or several car models from the stored listings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
from sqlalchemy import Connection

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.pricing.depreciation import DepreciationCurve
from carprice.services.market_registry import ValuedMarket
from carprice.services.residual_values import ResidualValue, build_drift
from carprice.services.valuation import ValuationResult, ValuationService
from carprice.services.valuation_input import CarFields, ParsedCar, parse_car_text

MAX_MODEL_COUNT = 8  # as many as a chart has colors
MAX_MODEL_YEAR_COUNT = 20
DISTANCE_STEPS = (2_000, 5_000, 10_000, 20_000, 25_000, 50_000, 100_000)
MAX_DISTANCE_ROW_COUNT = 10
MIN_INTERVAL_LEVEL = 0.5
MAX_INTERVAL_LEVEL = 0.99
VALUATION_INTERVAL_LEVEL = 0.9
MIN_CURVE_LOSS = 0.01  # from the first point to the last; a flatter curve is not drawn

# Pairs of a year and an odometer reading in km.
Grid = Sequence[tuple[int, float]]
# Values one car at each point of a grid.
PointValuer = Callable[[Sequence[tuple[int, int]]], list[ValuationResult]]


@dataclass(frozen=True)
class CurvePoint:
    """A car's value, as `carprice value` gives it.

    `mean_low` to `mean_high` is the confidence interval of the mean; `low` to `high` is the prediction interval.
    """

    year: int
    age: float
    odometer_km: int
    value: int
    mean_low: int
    mean_high: int
    low: int
    high: int


@dataclass(frozen=True)
class PriceEffect:
    """An effect as a share of the price (0.1 is 10%) and as an amount, each with its confidence interval."""

    name: str
    cars: int
    share: float
    share_low: float
    share_high: float
    amount: int
    amount_low: int
    amount_high: int


@dataclass(frozen=True)
class LeaseProjection:
    year: int
    odometer_km: int
    value: int | None  # today's, as `carprice value` gives it
    residual: ResidualValue


@dataclass(frozen=True)
class ModelDepreciation:
    """The curves are of the trim in `name`, if it has one. Losses and premiums are of the whole `model`."""

    name: str
    model: str
    cars: int
    price_kind: str
    by_age: list[CurvePoint]
    by_distance: list[CurvePoint]
    given_car: CurvePoint | None  # if the name includes a year
    losses: list[PriceEffect]
    premiums: list[PriceEffect]
    lease: LeaseProjection | None = None


@dataclass(frozen=True)
class DepreciationReport:
    market: str
    currency: str
    distance_unit: str
    as_of: date
    level: float
    yearly_km: int
    models: list[ModelDepreciation]
    notes: list[str]


def build_depreciation_report(
    connection: Connection,
    valuation_service: ValuationService,
    names: Sequence[str],
    market: str | None,
    terms: LeaseTerms,
    level: float = 0.9,
) -> DepreciationReport:
    """Return the depreciation of each of `names`, with intervals at `level`.

    A name is a model, such as "Toyota Camry", or a car, such as "2016 Camry LE, 40,000 miles".
    """
    if not 0 < len(names) <= MAX_MODEL_COUNT:
        raise CarpriceError(
            f'Expected 1 to {MAX_MODEL_COUNT} model names, such as "Toyota Camry", got {len(names)}. Quote each name.'
        )
    if not MIN_INTERVAL_LEVEL <= level <= MAX_INTERVAL_LEVEL:
        raise CarpriceError(
            f"level must be between {MIN_INTERVAL_LEVEL:.0%} and {MAX_INTERVAL_LEVEL:.0%}, got {100 * level:g}%."
        )
    markets = valuation_service.read_markets(connection)
    records = [parse_car_text(name) for name in names]
    cars = valuation_service.parse_records(
        connection, records, ImportOptions(market), LeaseTerms(), markets
    ).get_parsed_cars()
    market_codes = {car.market for car in cars if car}
    valued_market = markets.get_market(market_codes.pop() if len(market_codes) == 1 else market)
    yearly_km = terms.compute_yearly_km(valued_market.conventions)
    models: dict[str, ModelDepreciation] = {}
    notes = []
    shared_year = None  # so that the curves by distance can be compared
    for name, fields, car in zip(names, records, cars, strict=True):
        if not (car and car.make and car.model):
            raise CarpriceError(f'"{name}" names no model. Expected a make and a model, such as "Toyota Camry".')
        curve = valuation_service.curves.get_model_curve(connection, valued_market, car.make, car.model)
        if isinstance(curve, str):
            raise CarpriceError(f"{car.make} {car.model} in {valued_market.market}: {curve}.")
        if car.trim and not curve.match_trim(car.trim):
            notes.append(f'Few {car.model} listings have the trim "{car.trim}", so the curve rests on all trims.')
        value_points = partial(_value_points, connection, valuation_service, valued_market.market, fields)
        model = _build_model_depreciation(curve, car, value_points, valued_market, yearly_km, level, shared_year)
        for variable, points in (("age", model.by_age), ("distance", model.by_distance)):
            if not points:
                notes.append(f"{model.name} has no curve by {variable}: its listings are too few or too alike.")
        shared_year = shared_year or next((point.year for point in model.by_distance), None)
        if car.year and not model.given_car:
            notes.append(f'"{name}" is outside the ages and distances of the listings of that model.')
        if terms.months is not None:
            year, odometer_km = _get_year_and_odometer(curve, car, yearly_km)
            lease_record = _build_record(fields, year, odometer_km)
            [result] = valuation_service.value_records(
                connection, [lease_record], ImportOptions(valued_market.market), terms
            ).results
            residual = result.residual if result.value and result.residual else ResidualValue(reason=result.reason)
            model = replace(model, lease=LeaseProjection(year, odometer_km, result.value, residual))
        models[name if model.name in models else model.name] = model
    if terms.months is not None:
        notes.append(
            build_drift(connection, valuation_service.curves, valued_market, terms.drift_percent).describe_assumption()
        )
    named_models = [replace(model, name=name) for name, model in models.items()]
    return DepreciationReport(
        valued_market.market,
        valued_market.currency,
        valued_market.distance_unit,
        valued_market.as_of,
        level,
        round(yearly_km),
        named_models,
        notes,
    )


def _build_record(fields: CarFields, year: int, odometer_km: int) -> CarFields:
    return fields | {"year": str(year), "odometer": f"{odometer_km} km"}


def _value_points(
    connection: Connection,
    valuation_service: ValuationService,
    market: str,
    fields: CarFields,
    points: Sequence[tuple[int, int]],
) -> list[ValuationResult]:
    records = [_build_record(fields, year, km) for year, km in points]
    return valuation_service.value_records(connection, records, ImportOptions(market), LeaseTerms()).results


def _build_model_depreciation(
    curve: DepreciationCurve,
    car: ParsedCar,
    value_points: PointValuer,
    market: ValuedMarket,
    yearly_km: float,
    level: float,
    shared_year: int | None,
) -> ModelDepreciation:
    trim = curve.match_trim(car.trim)
    years = _list_model_years(curve, car)
    year = car.year or (shared_year if shared_year in years else None) or years[(len(years) - 1) // 3]
    distances = _build_distance_grid(curve, year, market.km_per_unit)
    expected_km = [_estimate_odometer_km(curve, model_year, yearly_km) for model_year in years]
    grids: list[Grid] = [
        [(car.year, _get_year_and_odometer(curve, car, yearly_km)[1])] if car.year else [],
        list(zip(years, expected_km, strict=True)) if len(curve.age_basis) else [],
        [(year, distance) for distance in distances],
    ]
    input_points, by_age, by_distance = _predict_curves(curve, car.trim, grids, value_points, level)
    losses = [
        PriceEffect(name, curve.car_count, *_convert_effect_row(row))
        for name, *row in curve.estimate_losses(level).to_numpy().tolist()
    ]
    return ModelDepreciation(
        name=" ".join(filter(None, (car.make, car.model, trim))),
        model=f"{car.make} {car.model}",
        cars=curve.car_count,
        price_kind=curve.price_kind,
        by_age=_drop_flat_curve(by_age),
        by_distance=_drop_flat_curve(by_distance),
        given_car=input_points[0] if input_points else None,
        losses=losses,
        premiums=[
            PriceEffect(name, car_count, *_convert_effect_row(row))
            for name, car_count, *row in curve.estimate_trim_premiums(level).to_numpy().tolist()
        ],
    )


def _predict_curves(
    curve: DepreciationCurve, trim: str | None, grids: Sequence[Grid], value_points: PointValuer, level: float
) -> list[list[CurvePoint]]:
    """Return the points of each of `grids` that `curve` covers. One call of the price model values them all."""
    fitted_grids = [_predict_covered_points(curve, trim, grid, level) for grid in grids]
    pairs = [(year, round(fitted["odometer_km"])) for grid in fitted_grids for year, fitted in grid]
    results = iter(value_points(pairs) if pairs else [])
    return [
        [point for year, fitted in grid if (point := _build_curve_point(level, year, fitted, next(results)))]
        for grid in fitted_grids
    ]


def _predict_covered_points(
    curve: DepreciationCurve, trim: str | None, grid: Grid, level: float
) -> list[tuple[int, dict[Any, float]]]:
    """Return the year and the regression's row of each point of `grid` that `curve` covers."""
    years = np.array([year for year, _ in grid], int)
    odometer_km = np.array([km for _, km in grid])
    ages = np.array([curve.compute_age(year) for year, _ in grid])
    is_covered = curve.covers(ages, odometer_km)
    if not is_covered.any():
        return []
    fitted_rows = curve.predict(ages[is_covered], odometer_km[is_covered].round(), trim, level).to_dict("records")
    return list(zip(years[is_covered].tolist(), fitted_rows, strict=True))


def _build_curve_point(level: float, year: int, fitted: dict[Any, float], result: ValuationResult) -> CurvePoint | None:
    """Return the point of `result`, with the relative confidence interval of the regression's row `fitted`."""
    if not (result.value and result.low and result.high):
        return None
    value = result.value
    width_ratio = NormalDist().inv_cdf((1 + level) / 2) / NormalDist().inv_cdf((1 + VALUATION_INTERVAL_LEVEL) / 2)
    low = round(value * (result.low / value) ** width_ratio)
    high = round(value * (result.high / value) ** width_ratio)
    mean_low = max(round(value * fitted["mean_low"] / fitted["value"]), low)
    mean_high = min(round(value * fitted["mean_high"] / fitted["value"]), high)
    age = round(fitted["age"], 1) + 0.0  # turns -0.0 into 0.0
    return CurvePoint(year, age, round(fitted["odometer_km"]), value, mean_low, mean_high, low, high)


def _drop_flat_curve(points: list[CurvePoint]) -> list[CurvePoint]:
    """Return `points`, or none if their values hardly differ, which means that the data show no effect."""
    values = [point.value for point in points]
    return points if values and min(values) < (1 - MIN_CURVE_LOSS) * max(values) else []


def _list_model_years(curve: DepreciationCurve, car: ParsedCar) -> list[int]:
    """Return the years within the age range of the sample of the car's trim, newest first."""
    trim = curve.match_trim(car.trim)
    sample = curve.sample
    ages = sample["age"][sample["group"] == trim] if trim else sample["age"]
    years = range(int(curve.as_of.year - ages.min()) + 2, int(curve.as_of.year - ages.max()) - 2, -1)
    observed_years = [year for year in years if ages.min() - 0.5 <= curve.compute_age(year) <= ages.max() + 0.5]
    return observed_years[:MAX_MODEL_YEAR_COUNT]


def _get_year_and_odometer(curve: DepreciationCurve, car: ParsedCar, yearly_km: float) -> tuple[int, int]:
    """Return the car's year and odometer in km. They default to the newest year and its expected distance."""
    year = car.year or _list_model_years(curve, car)[0]
    return year, round(_estimate_odometer_km(curve, year, yearly_km)) if car.odometer_km is None else car.odometer_km


def _estimate_odometer_km(curve: DepreciationCurve, year: int, yearly_km: float) -> float:
    return yearly_km * max(round(curve.compute_age(year), 1), 0)


def _build_distance_grid(curve: DepreciationCurve, year: int, km_per_unit: float) -> np.ndarray:
    """Return distances in km that are round in the market's unit, over the observed range of cars of `year`."""
    if not len(curve.odometer_basis):
        return np.zeros(0)
    low, high = np.array(curve.get_odometer_range(curve.compute_age(year))) / km_per_unit
    step = next((step for step in DISTANCE_STEPS if high - low < step * MAX_DISTANCE_ROW_COUNT), DISTANCE_STEPS[-1])
    return np.arange(round(low / step), round(high / step) + 1) * step * km_per_unit


def _convert_effect_row(row: list[float]) -> tuple[float, float, float, int, int, int]:
    share, low, high, amount, amount_low, amount_high = row
    return share, low, high, int(amount), int(amount_low), int(amount_high)
