"""Reads the columns of a batch, and assigns a field to each."""

from collections.abc import Mapping

from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import Market, get_market
from carprice.ingest.cleaning.sale_prices import map_sale_price_column
from carprice.ingest.cleaning.settings import CleaningSettings
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.records import Records
from carprice.ingest.schema_inference.column_classifier import ColumnClassifier
from carprice.ingest.schema_inference.column_mapping import (
    EXTRAS,
    TableMapping,
    format_headers,
    get_field_names,
)
from carprice.ingest.schema_inference.field_scores import score_car_names
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, PRICE_FIELDS, parse_header

_MIN_CAR_NAME_SHARE = 0.1


def read_columns(records: Records) -> dict[str, TextColumn]:
    cells = records.cells
    return {
        name: TextColumn.from_cells(cells[name], is_status=parse_header(name).names_status)
        for name in cells.column_names
    }


def map_columns(
    table_mapping: TableMapping,
    columns: Mapping[str, TextColumn],
    settings: CleaningSettings,
    has_canonical_fields: bool,
) -> None:
    """Assign a field to each new column, and raise an error if the table has no cars or no prices."""
    options = settings.options
    is_first_batch = not table_mapping.headers
    table_mapping.headers |= dict.fromkeys(columns)
    # The market may be in a column that is not classified yet, and any market serves to classify it.
    assumed_market = settings.market or get_market("US")
    if has_canonical_fields:
        table_mapping.assign_by_name({name: columns[name] for name in columns if name in get_field_names()})
        table_mapping.apply_aliases(columns, assumed_market)
        table_mapping.assign_by_name(columns)
        return
    if is_first_batch:
        table_mapping.apply_map(options.column_map, columns, assumed_market)
    table_mapping.apply_aliases(columns, assumed_market)
    ColumnClassifier(table_mapping, columns, assumed_market, settings.for_valuing, options.own).assign_fields()
    _require_currency_column(table_mapping, columns, options.column_map)
    map_sale_price_column(table_mapping, options.column_map)
    if is_first_batch and not (options.column_map or _describes_cars(table_mapping, columns, assumed_market)):
        raise CarpriceError(
            f"no column describes a car: the columns are {format_headers(list(columns))}."
            " If the rows are cars, map their make and price columns.",
            hint=OptionHint("map", "COLUMN=make"),
        )
    if not (table_mapping.get_mappings(*PRICE_FIELDS) or settings.for_valuing or options.own):
        raise CarpriceError(
            f"none of {format_headers(list(columns))} is a price column.", hint=OptionHint("map", "COLUMN=price")
        )


def _require_currency_column(
    table_mapping: TableMapping, columns: Mapping[str, TextColumn], column_map: Mapping[str, str]
) -> None:
    """Map a currency column even if its codes are unknown, so that its prices do not get the market's currency."""
    mapped_keys = {parse_header(name).key for name in column_map}
    for mapping in table_mapping.get_mappings(EXTRAS):
        header = parse_header(mapping.header)
        is_currency = any(
            claim.field == "currency" and claim.confidence == HIGH_CONFIDENCE for claim in header.candidates
        )
        if (
            not is_currency
            or header.key in mapped_keys
            or table_mapping.get_mappings("currency")
            or mapping.header not in columns
        ):
            continue
        # "Valuta" may also be a value date.
        if not any(character.isdigit() for cell in columns[mapping.header].sample for character in cell):
            mapping.field = "currency"


def _describes_cars(table_mapping: TableMapping, columns: Mapping[str, TextColumn], assumed_market: Market) -> bool:
    """Return whether a column is specific to cars. Houses and laptops also have a name, a year and a price."""
    names = [columns[mapping.header].sample for mapping in table_mapping.get_mappings("title", "make", "model")]
    car_only_columns = table_mapping.get_mappings("odometer", "vin", "fuel", "transmission")
    return bool(car_only_columns) or any(
        cells and score_car_names(cells, assumed_market) > _MIN_CAR_NAME_SHARE for cells in names
    )
