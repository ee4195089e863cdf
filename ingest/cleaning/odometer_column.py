"""Reads odometer columns, and infers a unit or scale that the file omits."""

from functools import partial

import numpy as np

from carprice.core.errors import OptionHint
from carprice.core.markets import Market
from carprice.core.units import KM_PER_UNIT
from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.cleaning.notes import Note
from carprice.ingest.cleaning.unit_inference import (
    MIN_RELIABLE_ROW_COUNT,
    PLACEHOLDER_VALUES,
    TYPICAL_AGE_YEARS,
    AmbiguousUnitError,
    ColumnEvidence,
    UnitSpec,
    detect_decimal_mark,
)
from carprice.ingest.parsing.numbers import parse_amounts
from carprice.ingest.parsing.quantities import parse_distance
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_mapping import ColumnMapping
from carprice.ingest.schema_inference.headers import parse_header_unit

MAX_ODOMETER_KM = 2_000_000
_TYPICAL_KM_PER_YEAR = 14_000
_MIN_KM_PER_YEAR = 120  # a column with a lower median is not in kilometers
_MAX_SWEDISH_MIL_PER_YEAR = 4_500
_MAX_SCALED_VALUE = 1_000  # a column with a higher median is not in thousands
_MAX_SCALE = 1e4
_MIN_SECONDARY_VALUE = 100
_MAX_PLACEHOLDER_KM = 2
_USED_CAR_AGE_YEARS = 2
_MIN_INFORMATIVE_SHARE = 0.2
_SINGLE_SCALE_TOLERANCE = 5
_ADJACENT_SCALE_TOLERANCE = 3.16  # the square root of 10, the ratio of adjacent scales
_ODOMETER_PLACEHOLDERS = (999_999, 1_111_111, *PLACEHOLDER_VALUES)


class OdometerColumn:
    """Reads the odometers of one table. A unit is inferred once per market and column, and reported in `notes`."""

    def __init__(self, notes: list[Note]) -> None:
        self._notes = notes
        self.unit_specs: dict[tuple[Market, str], UnitSpec] = {}  # by market and header

    def read_odometers(self, batch: Batch, ages: np.ndarray) -> np.ndarray:
        """Return each row's odometer in km, or NaN. `ages` is in years. Both have shape (n_rows,)."""
        km = batch.make_nan_array()
        columns = batch.get_columns("odometer")
        for index, (mapping, column) in enumerate(columns):
            column_km = self._read_column(batch, mapping, column, ages, is_secondary=index > 0)
            km = np.where(np.isnan(km), column_km, km)
        if columns:
            parse = partial(parse_distance, market=batch.market)
            batch.record_dropped_values(
                "odometer_km", columns[0][1], np.isnan(km), lambda cell: parse(cell).error or "not a reading"
            )
        return km

    def _read_column(
        self, batch: Batch, mapping: ColumnMapping, column: TextColumn, ages: np.ndarray, is_secondary: bool
    ) -> np.ndarray:
        market = batch.market
        unit_spec = self.unit_specs.get((market, mapping.header))
        needs_inference = not (unit_spec or batch.has_canonical_fields or is_secondary)
        decimal = unit_spec.decimal if unit_spec else None
        if needs_inference:
            decimal = detect_decimal_mark(column)
        parse = partial(parse_distance, market=market, decimal=decimal, is_machine_formatted=batch.has_canonical_fields)
        amounts = parse_amounts(column, parse)
        row_units = amounts.map_formats(lambda form: form.unit, object)
        if unit_column := batch.get_column("odometer_unit"):
            units = np.array([text and parse_distance(f"1 {text}", market).unit for text in unit_column.texts], object)
            row_units = np.where(row_units.astype(bool), row_units, units[unit_column.index])
        if needs_inference and (amounts.values > 0).any():
            unit_spec = self._infer_unit_spec(ColumnEvidence(mapping, market, amounts, row_units, ages, decimal))
            self.unit_specs[market, mapping.header] = unit_spec
        declared = parse_header_unit(mapping.unit, "odometer", market)
        unit_spec = unit_spec or UnitSpec(declared.name or market.distance_unit, declared.scale or 1)

        km_per_unit = np.full(batch.row_count, KM_PER_UNIT[unit_spec.unit])
        for unit in set(row_units.tolist()) - {None, unit_spec.unit}:
            km_per_unit[row_units == unit] = KM_PER_UNIT[unit]
        km = (unit_spec.apply_scale(amounts) * km_per_unit).round()
        is_placeholder = (km <= _MAX_PLACEHOLDER_KM) & (ages > _USED_CAR_AGE_YEARS)
        is_placeholder |= np.isin(amounts.values, _ODOMETER_PLACEHOLDERS)
        # A secondary column mostly contains another quantity, such as fuel economy.
        is_other_quantity = is_secondary & (amounts.values < _MIN_SECONDARY_VALUE)
        return np.where((km < 0) | (km > MAX_ODOMETER_KM) | is_placeholder | is_other_quantity, np.nan, km)

    def _infer_unit_spec(self, evidence: ColumnEvidence) -> UnitSpec:
        """Infer the unit and scale from the median distance per year of age."""
        mapping = evidence.mapping
        market = evidence.market
        values = evidence.amounts.values
        ages = evidence.ages
        declared = parse_header_unit(mapping.unit, "odometer", market)
        unit = declared.name or evidence.get_most_common_unit()
        scale = declared.scale or 1
        if np.isnan(ages).all() and len(ages) >= MIN_RELIABLE_ROW_COUNT:
            ages = np.full(len(ages), TYPICAL_AGE_YEARS)
        # New cars do not show the unit, and a file of new cars has a few old ones with wrong odometers.
        is_informative = evidence.find_informative_rows() & (ages >= _USED_CAR_AGE_YEARS)
        has_enough_rows = is_informative.sum() > _MIN_INFORMATIVE_SHARE * np.sum(values > 0)
        if has_enough_rows and not (mapping.unit_is_mapped or declared.scale):
            median = np.median(values[is_informative])
            distance_per_year = float(np.median(values[is_informative] / ages[is_informative]))
            if distance_per_year < _MIN_KM_PER_YEAR and median < _MAX_SCALED_VALUE:
                unit = unit or market.distance_unit.replace("mil", "km")
                scale = _infer_scale(mapping.header, distance_per_year, KM_PER_UNIT[unit], market, is_informative.sum())
            elif not unit and market.distance_unit == "mil":
                unit = "mil" if distance_per_year < _MAX_SWEDISH_MIL_PER_YEAR else "km"
            if scale != 1 or (market.distance_unit == "mil" and not (declared.name or evidence.row_units.any())):
                self._notes.append(
                    Note(
                        f'"{mapping.header}" is read in {UnitSpec(unit or "", scale)}, the only plausible unit:'
                        f" it grows by {distance_per_year:,.4g} for each year of a car's age."
                    )
                )
        min_unscaled_value = MAX_ODOMETER_KM / scale / 2 + 1
        unit_spec = UnitSpec(unit or market.distance_unit, scale, evidence.decimal, min_unscaled_value)
        mapping.add_remark(f"in {unit_spec}")
        return unit_spec


def _infer_scale(header: str, distance_per_year: float, km_per_unit: float, market: Market, row_count: int) -> float:
    """Return the scale that makes `distance_per_year` typical. With none, return 1 for few rows, or raise."""
    scales = [scale for scale in market.amount_scales if scale <= _MAX_SCALE]
    tolerance = _ADJACENT_SCALE_TOLERANCE if len(scales) > 1 else _SINGLE_SCALE_TOLERANCE
    for scale in scales:
        if 1 / tolerance <= distance_per_year * scale * km_per_unit / _TYPICAL_KM_PER_YEAR <= tolerance:
            return scale
    if row_count < MIN_RELIABLE_ROW_COUNT:
        return 1
    raise AmbiguousUnitError(
        f'"{header}" grows by only {distance_per_year:,.3g} for each year of a car\'s age,'
        ' which fits no unit of distance. Map it with its unit, or to "extras" if it is not an odometer.',
        hint=OptionHint("map", f"{header}=odometer:thousand km"),
    )
