"""Reads the cars that are to be valued, through the same cleaning as an import."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks
from sqlalchemy import Connection

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.core.markets import get_fixed_rates, get_market
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.cleaning.lease_columns import LeaseReader, LeaseTerms, drop_lease_columns
from carprice.ingest.cleaning.whole_file import calibrate_cleaner
from carprice.ingest.matching import find_listings
from carprice.ingest.matching.typed_cars import find_typed_listings
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.parsing.quantities import parse_distance
from carprice.ingest.readers.classifieds import extract_car_fields
from carprice.ingest.readers.classifieds.queries import split_car_descriptions
from carprice.ingest.records import Records
from carprice.ingest.vin_decoding.completion import complete_from_vins
from carprice.pricing.input_frame import INPUT_COLUMNS
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import MarketRegistry
from carprice.services.typed_cars import TYPED_TEXT_FIELD, TypedCarNormalizer, join_car_notes

CarFields = dict[str, str | None]
ALWAYS_PRESENT_COLUMNS = ("line", "market", "make", "model", "trim", "year", "odometer_km")


@dataclass(frozen=True)
class ParsedCar:
    """The fields parsed from a car's description. `listing_id` is set if the car is a stored listing."""

    market: str
    make: str | None
    model: str | None
    trim: str | None
    year: int | None
    odometer_km: int | None
    fuel: str | None
    transmission: str | None
    engine_cc: int | None
    price: float | None
    currency: str | None
    listing_id: int | None
    condition: str | None = None
    drivetrain: str | None = None
    unrecognized: str | None = None  # the typed words that were ignored


PARSED_FIELDS = {field.name for field in fields(ParsedCar)}


@dataclass(frozen=True)
class ValuationInput:
    batches: list[Records]  # the raw input
    table: pa.Table  # the rows that are cars, cleaned, with the `listing_id` of any that the store holds
    cars: pd.DataFrame  # the same rows as the model's input, with their lease columns
    reject_reasons: dict[int, str]  # why each other line is not a car
    notes: list[str]
    car_notes: dict[int, list[str]]  # by line, those of `notes` that are about one typed car

    @cached_property
    def lines(self) -> list[int]:
        return sorted([*self.table["line"].to_pylist(), *self.reject_reasons])

    @property
    def has_leases(self) -> bool:
        return "yearly_km" in self.cars

    def get_parsed_cars(self) -> list[ParsedCar | None]:
        """Return one entry per input line; None for a line that is not a car."""
        rows = self.table.select([name for name in self.table.column_names if name in PARSED_FIELDS]).to_pylist()
        cars = [ParsedCar(**row | {"currency": row["price"] and row["currency"]}) for row in rows]
        by_line = dict(zip(self.table["line"].to_pylist(), cars, strict=True))
        return [by_line.get(line) for line in self.lines]

    def get_raw_cells(self) -> pd.DataFrame:
        """Return each line's raw text by column. A line that could not be split has none."""
        frames = [records.cells.to_pandas().set_index(records.lines) for records in self.batches]
        return pd.concat(frames).reindex(self.lines)


def read_valuation_input(
    connection: Connection,
    batches: Iterable[Records],
    options: ImportOptions,
    terms: LeaseTerms,
    markets: MarketRegistry,
    cache: MarketCache,
    file_name: str | None = None,
    *,
    match_separately: bool = False,
) -> ValuationInput:
    """Clean `batches`, read their lease columns, and look up the stored listing of each car.

    Without a `file_name`, the cars were typed. With `match_separately`, no typed car affects another's result.
    """
    lease_reader = LeaseReader(options.column_map, terms)
    options = replace(options, column_map=lease_reader.non_lease_map)
    years = {code: market.as_of.year for code, market in markets.with_model.items()}
    known_models = cache.get_known_models(connection, markets)
    cleaner = Cleaner(options, file_name=file_name, known_models=known_models, for_valuing=True, valuation_years=years)
    input_batches = list(batches)
    normalizer = TypedCarNormalizer(known_models) if file_name is None else None
    if normalizer:
        input_batches = [normalizer.prepare_records(records) for records in input_batches]
    if len(input_batches) > 1:
        calibrate_cleaner(
            cleaner, (drop_lease_columns(records, lease_reader.find_columns(records)) for records in input_batches)
        )
    tables = []
    leases = []
    reject_reasons: dict[int, str] = {}
    for records in input_batches:
        lease_columns = lease_reader.find_columns(records)
        cleaned = cleaner.clean(drop_lease_columns(records, lease_columns))
        if len(cleaned.cars) and (lease_columns or terms.months is not None):
            leases.append(lease_reader.read_leases(records, lease_columns, cleaned.cars, cleaner.columns))
        tables.append(cleaned.cars)
        reject_reasons |= {reject.line: reject.reason for reject in cleaned.rejects}
    if not tables:
        raise CarpriceError(f"{file_name} has no rows.")
    table = pa.concat_tables(tables)
    notes = [*cleaner.notes, *lease_reader.notes]
    car_notes = {}
    if normalizer:
        # A typed trim is matched with the stored trims of the model, which only the VIN may give.
        table, vin_reasons = complete_from_vins(connection, table, ("make", "model", "year"))
        reject_reasons |= vin_reasons
        table = normalizer.normalize_trims(table, partial(cache.get_trims, connection, markets))
        car_notes = normalizer.build_notes(table)
        notes += join_car_notes(car_notes)
    table, vin_reasons = complete_from_vins(connection, table)
    reject_reasons |= vin_reasons
    if normalizer:
        listing_ids = find_typed_listings(connection, table, separately=match_separately)
    else:
        listing_ids = find_listings(connection, table)
    table = table.append_column("listing_id", listing_ids)
    cars = _build_model_input(table)
    cars = cars.join(pd.concat(leases), on="line") if leases else cars
    return ValuationInput(input_batches, table, cars, reject_reasons, notes, car_notes)


def _build_model_input(table: pa.Table) -> pd.DataFrame:
    """Return the cleaned rows `table` with all of INPUT_COLUMNS. `to_pandas` would take 2 ms for a single row."""
    columns = {
        name: column
        for name, column in zip(table.column_names, table.columns, strict=True)
        if column.null_count < len(column) or name in ALWAYS_PRESENT_COLUMNS
    }
    names = tuple(dict.fromkeys([*columns, *INPUT_COLUMNS]))
    # pandas has a cost per block, so the columns of one dtype share one.
    blocks = []
    arrays_by_dtype: dict[np.dtype, dict[int, np.ndarray]] = defaultdict(dict)
    for index, column in enumerate(columns.values()):
        if pa.types.is_timestamp(column.type):
            blocks.append((column.to_pandas().array, np.array([index])))
        else:
            array = column.to_numpy()
            arrays_by_dtype[array.dtype][index] = array
    blocks += [(np.stack(list(arrays.values())), np.array(list(arrays))) for arrays in arrays_by_dtype.values()]
    blocks.append((np.full((len(names) - len(columns), len(table)), np.nan), np.arange(len(columns), len(names))))
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), _get_column_index(names))


@lru_cache
def _get_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, object)


def parse_car_text(text: str) -> CarFields:
    """Split a description such as "2016 Toyota Camry LE, 40,000 miles" into fields."""
    return {**extract_car_fields(text), TYPED_TEXT_FIELD: text}


def parse_single_car(arguments: Sequence[str]) -> CarFields:
    """Split the description that `arguments` form into fields. Raise CarpriceError if they describe several cars."""
    texts = split_car_descriptions(arguments)
    if len(texts) > 1:
        raise CarpriceError(f"Expected one car, got {len(texts)}: {'; '.join(texts)}.")
    return parse_car_text(texts[0])


def infer_market(car: CarFields, markets: MarketRegistry) -> str:
    """Return the only valued market that matches the car's currency or distance unit."""
    matching_codes = find_matching_markets(car, markets)
    return matching_codes[0] if len(matching_codes) == 1 else markets.get_market(None).market


def find_matching_markets(car: CarFields, markets: MarketRegistry) -> list[str]:
    """Return the valued markets that match the car's currency or distance unit."""
    return [code for code, valued in markets.with_model.items() if _matches_market(car, code, valued.currency)]


def _matches_market(car: CarFields, code: str, currency: str) -> bool:
    conventions = get_market(code)
    # A currency says more than a unit: a car priced in pounds is British, whatever its odometer counts.
    if stated_currency := parse_price(car.get("price") or "", conventions).unit:
        fixed = get_fixed_rates().get(stated_currency)
        is_predecessor = (
            fixed is not None and fixed.base_currency == currency and stated_currency in conventions.currencies
        )
        return stated_currency == currency or is_predecessor
    unit = parse_distance(car.get("odometer") or "", conventions).unit
    return unit is not None and (unit == "mi") == (conventions.distance_unit == "mi")
