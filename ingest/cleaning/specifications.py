"""Cleans the specification fields of a batch: year, engine, fuel, seats, location, VIN and others."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.markets import Market
from carprice.ingest.cleaning.batch import Batch, coalesce
from carprice.ingest.cleaning.file_date import find_newest_year
from carprice.ingest.parsing import attributes, quantities, title_attributes
from carprice.ingest.parsing.dialects import get_local_words
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask
from carprice.ingest.parsing.vin import normalize_vins
from carprice.ingest.pii import redact_cells
from carprice.ingest.schema_inference.headers import parse_header_unit

_NUMBER_AND_UNIT = re.compile(r"[\d.,' -]*\S{0,6}")
_MIN_TORQUE_RPM = 500
_MAX_TORQUE_RPM = 10_000


@dataclass(frozen=True)
class _Quantity:
    """A numeric output `column`, the input `field` that it is parsed from, and its valid range."""

    column: str
    field: str
    parse: Callable[[str, Market, str | None], float | None]
    min_value: float
    max_value: float
    extract_from_title: Callable[[TextColumn, Market], np.ndarray] | None = None


_QUANTITIES = (
    _Quantity("engine_cc", "engine", quantities.parse_engine, 200, 10_000, title_attributes.extract_engine_sizes),
    _Quantity("power_kw", "power", quantities.parse_power, 8, 1500, title_attributes.extract_powers),
    _Quantity("torque_nm", "torque", quantities.parse_torque, 15, 2500),
    _Quantity("consumption_l_per_100km", "consumption", quantities.parse_consumption, 0.4, 45),
    _Quantity("seats", "seats", lambda text, *_: attributes.parse_count(text), 1, 30),
    _Quantity(
        "owners", "owners", lambda text, *_: attributes.parse_owners(text), 0, 30, title_attributes.extract_owners
    ),
)


def _read_quantity(batch: Batch, quantity: _Quantity, texts: list[TextColumn]) -> np.ndarray:
    """Return each row's first valid value from the columns of `quantity`, or else from `texts`."""
    values = batch.make_nan_array()
    columns = batch.get_columns(quantity.field)
    for mapping, column in columns:
        unit = parse_header_unit(mapping.unit, quantity.field, batch.market).name
        if unit:
            mapping.add_remark(f"in {unit}")
        parsed = column.parse_numbers(lambda text, unit=unit: quantity.parse(text, batch.market, unit))  # type: ignore[misc]
        is_valid = (parsed >= quantity.min_value) & (parsed <= quantity.max_value)
        values = np.where(np.isnan(values) & is_valid, parsed, values)
    if extract := quantity.extract_from_title:
        values = title_attributes.fill_missing(values, texts, lambda text: extract(text, batch.market))
    if columns:
        batch.record_dropped_values(
            quantity.column, columns[0][1], np.isnan(values), f"not a possible value for {quantity.field}"
        )
    return values


def _read_label(batch: Batch, field: str, parse: Callable[[str], str | None]) -> pa.Array:
    _keep_detailed_labels(batch, field)
    return batch.parse_labels(field, parse)


def _keep_detailed_labels(batch: Batch, field: str) -> None:
    # "6-Speed A/T" and "crew cab" are more specific than their label, and an unknown word may be informative.
    if column := batch.get_column(field):
        batch.extras[field] = column.map_values(lambda text: None if _is_canonical_label(field, text) else text)


def _read_fuels(batch: Batch, parse_fuel: Callable[[str], str | None]) -> pa.Array:
    """Combine all fuel columns, so that a primary "Electric" with a secondary "Gasoline" is a hybrid."""
    _keep_detailed_labels(batch, "fuel")
    labels = [column.map_values(parse_fuel).to_arrow() for _, column in batch.get_columns("fuel")]
    if len(labels) < 2:
        return coalesce(*labels, batch.make_constant_array(None))
    joined = pc.binary_join_element_wise(*labels, " ", null_handling="replace")
    return (
        TextColumn.from_raw_cells(joined).map_values(lambda fuels: attributes.combine_fuels(fuels.split())).to_arrow()
    )


def _is_canonical_label(field: str, text: str) -> bool:
    label = get_lexicon(field).find_exact(text)
    return label is not None and (field == "fuel" or text.lower()[:4] == label[:4]) and len(text.split()) == 1


def read_specifications(batch: Batch, texts: list[TextColumn]) -> dict[str, np.ndarray | pa.Array]:
    """Return the specification columns of `batch` by name, each of shape (n_rows,).

    `texts` are the free-text columns that supply missing values, the most reliable first.
    """
    engine = batch.get_column("engine")
    torque = batch.get_column("torque")
    headers = [mapping.header for mapping, _ in batch.mapped_columns]
    fuel_cells = {cell for _, column in batch.get_columns("fuel") if not batch.is_typed for cell in column.sample}
    get_words = partial(get_local_words, market=batch.market, texts=frozenset([*headers, *fuel_cells]))
    parse_fuel = partial(attributes.parse_fuel, market=batch.market, local_words=get_words("fuel"))
    fuel = _read_fuels(batch, parse_fuel)
    if engine:
        batch.extras["engine"] = engine.map_values(lambda text: None if _NUMBER_AND_UNIT.fullmatch(text) else text)
        fuel = coalesce(fuel, batch.extras["engine"].map_values(parse_fuel).to_arrow())
        texts = [batch.extras["engine"], *texts]
    fuel = title_attributes.fill_labels(fuel, texts, "fuel_in_titles", get_words("fuel_in_titles"))
    fuel = title_attributes.find_plugin_hybrids(fuel, texts)
    transmission = _read_label(batch, "transmission", attributes.parse_transmission)
    numbers = {quantity.column: _read_quantity(batch, quantity, texts) for quantity in _QUANTITIES}
    numbers["engine_cc"][to_bool_mask(pc.equal(fuel, "electric"))] = np.nan
    rpm = torque.parse_numbers(quantities.parse_torque_rpm) if torque else batch.make_nan_array()
    return {
        **numbers,
        "torque_rpm": np.where((rpm >= _MIN_TORQUE_RPM) & (rpm <= _MAX_TORQUE_RPM), rpm, np.nan),
        "fuel": fuel,
        "transmission": title_attributes.fill_transmissions(transmission, texts, get_words("transmission_in_titles")),
        "body": _read_label(batch, "body", attributes.parse_body),
        "seller_type": batch.parse_labels("seller_type", attributes.parse_seller_type),
        "region": _read_location(batch, "region"),
        "city": _read_location(batch, "city"),
        "vin": _read_vins(batch),
        "registration_month": _read_months(batch),
    }


def _read_location(batch: Batch, field: str) -> pa.Array:
    column = batch.get_column(field)
    if not column:
        return batch.make_constant_array(None)
    return column.with_values(redact_cells(column.values)).map_values(attributes.normalize_location).to_arrow()


def _read_vins(batch: Batch) -> pa.Array:
    column = batch.get_column("vin")
    if not column:
        return batch.make_constant_array(None)
    vins = column.with_values(normalize_vins(column.values))
    batch.record_dropped_values("vin", column, ~vins.is_present, "not a valid VIN")
    return vins.to_arrow()


def _read_months(batch: Batch) -> np.ndarray:
    months = batch.make_nan_array()
    if column := batch.get_column("month"):
        months = column.parse_numbers(attributes.parse_month)
    elif column := batch.get_column("year"):
        months = column.parse_numbers(partial(attributes.parse_registration_month, market=batch.market))
    return np.where((months >= 1) & (months <= 12), months, np.nan)


def read_years(
    batch: Batch, observation_years: np.ndarray, current_year: float, texts: list[TextColumn], models: pa.Array
) -> np.ndarray:
    """Return each row's year from its year columns, its age or `texts`, or NaN.

    `seen_in` is the year of each row's observation or NaN, and `now` is the current year. A car's year may be one
    later than both, as next year's models are already on sale. The arrays have shape (n_rows,).
    """
    latest = np.fmin(observation_years, current_year)
    years = batch.make_nan_array()
    columns = batch.get_columns("year")
    for _, column in columns:
        parsed = column.parse_numbers(attributes.parse_year)
        years = np.where(np.isnan(years) & (parsed > attributes.MIN_YEAR) & (parsed <= latest + 1), parsed, years)
    if ages := batch.get_column("age"):
        years = np.where(np.isnan(years), latest - ages.parse_numbers(attributes.parse_count), years)
    for text in texts:
        if (missing := np.isnan(years) & text.is_present).any():
            title_years = title_attributes.extract_years(text.select_rows(missing), models.filter(missing))
            years[missing] = np.where(title_years <= latest[missing] + 1, title_years, np.nan)
    if columns:
        # Sites write "new car" where a used one has its first registration.
        is_new = np.isnan(years) & columns[0][1].compute_mask(get_lexicon("new").find_exact)
        if is_new.any():
            newest_year = current_year if batch.is_typed else np.fmin(find_newest_year(years), current_year)
            years[is_new] = np.where(np.isnan(observation_years), newest_year, latest)[is_new]
        batch.record_dropped_values("year", columns[0][1], np.isnan(years), "not a possible year")
    return years
