"""Parses the field values that a user types for a correction, with the parsers of an import."""

import difflib
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.core.markets import get_market
from carprice.core.units import KM_PER_UNIT
from carprice.db.schema.corrections import CORRECTABLE_FIELDS
from carprice.ingest.cleaning.cleaner import Cleaner
from carprice.ingest.cleaning.odometer_column import MAX_ODOMETER_KM
from carprice.ingest.cleaning.price_column import find_impossible_prices
from carprice.ingest.names import split_names
from carprice.ingest.names.catalog import is_catalog_model
from carprice.ingest.names.corrections import KnownModels
from carprice.ingest.names.tokenizer import normalize_key
from carprice.ingest.parsing.attributes import parse_yes_no
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.parsing.prices import parse_currency, parse_price
from carprice.ingest.parsing.quantities import parse_distance
from carprice.ingest.pii import redact_text
from carprice.ingest.records import Records

ColumnValues = dict[str, object]

MAX_VALUE_CHARACTERS = 300
NULL_WORDS = ("", "null")
REQUIRED_FIELDS = ("currency", "price_kind")
# The input field that the cleaner reads each column from, and the cell for a bare number.
INPUT_FIELDS = {
    "engine_cc": ("engine", "{} cc"),
    "power_kw": ("power", "{} kW"),
    "torque_nm": ("torque", "{} Nm"),
    "torque_rpm": ("torque", "100 Nm @ {} rpm"),
    "consumption_l_per_100km": ("consumption", "{} l/100km"),
    "registration_month": ("month", "{}"),
}
CONTEXT_BY_COLUMN = {"model": ("make",), "city": ("region",), "price": ("currency", "vat_included")}
# With one of these names, a bare number has the unit that the market's files would give it.
COLUMNS_BY_SHORT_NAME = {
    "odometer": "odometer_km",
    "mileage": "odometer_km",
    "engine": "engine_cc",
    "power": "power_kw",
    "torque": "torque_nm",
    "consumption": "consumption_l_per_100km",
    "month": "registration_month",
}


class AdContext(NamedTuple):
    """The values of an ad on which the meaning of a typed value depends."""

    market: str
    make: str | None = None
    region: str | None = None
    currency: str | None = None
    vat_included: bool | None = None

    def select_relevant_values(self, fields: Iterable[str]) -> "AdContext":
        """Return this context without the values that `fields` do not need, so that many ads share one."""
        names = {name for field in fields for name in CONTEXT_BY_COLUMN.get(get_column_name(field), ())}
        return AdContext(self.market, **{name: getattr(self, name) for name in names})


def get_column_name(field: str) -> str:
    """Return the column that `field` names, or raise `CarpriceError` if it cannot be corrected."""
    name = field.strip().lower().replace("-", "_").replace(" ", "_")
    name = COLUMNS_BY_SHORT_NAME.get(name, name)
    if name not in CORRECTABLE_FIELDS:
        suggestions = difflib.get_close_matches(name, CORRECTABLE_FIELDS, n=1, cutoff=0.75) or CORRECTABLE_FIELDS
        raise CarpriceError(f'Invalid field "{field}": it cannot be corrected. Use {", ".join(suggestions)}.')
    return name


def parse_assignments(
    assignments: Mapping[str, str], context: AdContext, known_models: KnownModels
) -> dict[str, ColumnValues]:
    """Return, for each column that `assignments` names, its value and those of the columns that depend on it."""
    values_by_column: dict[str, ColumnValues] = {}
    # A typed make, region or currency replaces the ad's for the other fields.
    for field in sorted(assignments, key=lambda field: get_column_name(field) not in AdContext._fields):
        column = get_column_name(field)
        if column in values_by_column:
            raise CarpriceError(f'The field "{column}" is given twice.')
        values = _parse_assignment(field, assignments[field], context, known_models)
        values_by_column[column] = values
        if column in AdContext._fields:
            context = context._replace(**values)  # type: ignore[arg-type]
    return values_by_column


def _parse_assignment(field: str, text: str, context: AdContext, known_models: KnownModels) -> ColumnValues:
    column = get_column_name(field)
    text = " ".join(text.split())
    if len(text) > MAX_VALUE_CHARACTERS or not text.isprintable():
        raise CarpriceError(f"Invalid {field}: expected at most {MAX_VALUE_CHARACTERS} printable characters.")
    if text.lower() in NULL_WORDS and column not in REQUIRED_FIELDS:
        return dict.fromkeys([column, "latitude", "longitude"] if column == "city" else [column])
    if column == "price":
        values = _parse_price(text, context)
    elif column == "odometer_km":
        values = {column: _parse_odometer(text, context, has_unit_in_name=field.lower().endswith("km"))}
    elif column == "make":
        values = {column: _parse_make(text, context, known_models)}
    elif column == "model":
        values = {column: _parse_model(text, context, known_models)}
    else:
        has_unit_in_name = field.strip().lower() not in COLUMNS_BY_SHORT_NAME
        values = _parse_attribute(column, text, context, has_unit_in_name=has_unit_in_name)
    if values.get(column) is None:
        raise CarpriceError(f'Invalid {field} "{text}": it is not a possible value of that field in {context.market}.')
    return values


def _parse_price(text: str, context: AdContext) -> ColumnValues:
    market = get_market(context.market)
    currency = context.currency or market.currencies[0]
    amount = parse_price(text, market, (currency, *market.currencies))
    currency = amount.unit or currency
    is_invalid = math.isnan(amount.value) or text.startswith("-")
    if is_invalid or find_impossible_prices(np.array([amount.value]), np.array([currency], object))[0]:
        return {}
    values: ColumnValues = {"price": round(amount.value) if amount.value % 1 == 0 else round(amount.value, 2)}
    if currency != context.currency:
        values["currency"] = currency
    if amount.is_net or context.vat_included is None:
        values["vat_included"] = not amount.is_net
    return values


def _parse_odometer(text: str, context: AdContext, *, has_unit_in_name: bool) -> int | None:
    market = get_market(context.market)
    amount = parse_distance(text, market)
    odometer_km = amount.value * KM_PER_UNIT[amount.unit or ("km" if has_unit_in_name else market.distance_unit)]
    return round(odometer_km) if 0 <= odometer_km <= MAX_ODOMETER_KM and not text.startswith("-") else None


def _parse_make(text: str, context: AdContext, known_models: KnownModels) -> str | None:
    name = _read_name_cells(text, None, context, known_models)
    if name["make"] and name["model"]:
        raise CarpriceError(f'Invalid make "{text}": it names a model. Set {_format_name(name)}.')
    return name["make"]


def _parse_model(text: str, context: AdContext, known_models: KnownModels) -> str | None:
    """Return the canonical spelling of the model `text`, or `text` itself if the parser knows none."""
    candidates = [_read_name_cells(make, text, context, known_models) for make in (context.make, None)]
    for name in candidates:
        if not (name["make"] and name["model"] and is_catalog_model(name["make"], name["model"])):
            continue
        if context.make in (None, name["make"]):
            if name["trim"]:
                raise CarpriceError(f'Invalid model "{text}": it includes a trim. Set {_format_name(name)}.')
            return name["model"]
        if not name["trim"]:
            raise CarpriceError(f'Invalid model "{text}" for a {context.make}. Set {_format_name(name)}.')
    if candidates[0]["model"] and not candidates[0]["trim"]:
        return candidates[0]["model"]
    return text if normalize_key(text) else None


def _read_name_cells(
    make: str | None, model: str | None, context: AdContext, known_models: KnownModels
) -> dict[str, str | None]:
    """Return the make, model and trim that an import would read from a make cell and a model cell."""
    names = split_names(pa.table({"make": [make], "model": [model]}), market=context.market, known_models=known_models)
    return {field: names[field][0].as_py() for field in ("make", "model", "trim")}


def _format_name(name: Mapping[str, str | None]) -> str:
    return " ".join(f'{field}="{value}"' for field, value in name.items() if value)


def _parse_attribute(column: str, text: str, context: AdContext, *, has_unit_in_name: bool) -> ColumnValues:
    if column in ("title", "trim"):
        return {column: redact_text(text)}
    if column == "currency":
        return {column: parse_currency(text, get_market(context.market).currencies)}
    if column == "price_kind":
        return {column: get_lexicon("price_kind").find_first(text)}
    if column == "vat_included":
        answer = parse_yes_no(text)
        return {column: None if answer is None else bool(answer)}
    input_field, template = INPUT_FIELDS.get(column, (column, "{}"))
    if has_unit_in_name and not any(map(str.isalpha, text)):
        text = template.format(text)
    # The make and the model only keep the cleaner from rejecting the row.
    row = {"make": "Toyota", "model": "Corolla", "region": context.region, input_field: text}
    cars = Cleaner(ImportOptions(market=context.market)).clean(Records.from_fields([row])).cars
    names = [column, "latitude", "longitude"] if column == "city" else [column]
    [car] = cars.select(names).to_pylist()
    # The shortest decimal of a 32-bit float, so that the summary shows 5.6 and not 5.599999904632568.
    return {name: float(str(np.float32(value))) if isinstance(value, float) else value for name, value in car.items()}
