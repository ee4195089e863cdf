"""The cleaning layer for all inputs: converts raw records to rows of CARS_SCHEMA, in the database's units."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.config.import_options import PRICE_KINDS, ImportOptions
from carprice.core.errors import CarpriceError, HintFormatter, OptionHint, locate_errors
from carprice.core.markets import Market, get_market
from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.cleaning.exported_listings import convert_listing_export, restore_exported_values
from carprice.ingest.cleaning.extras import redact_record
from carprice.ingest.cleaning.file_date import ImportContext
from carprice.ingest.cleaning.file_sample import SAMPLE_ROW_COUNT
from carprice.ingest.cleaning.market_inference import group_rows_by_market
from carprice.ingest.cleaning.notes import Note
from carprice.ingest.cleaning.observation_dates import DATE_FIELDS
from carprice.ingest.cleaning.settings import CleaningSettings
from carprice.ingest.cleaning.table_cleaner import TableCleaner
from carprice.ingest.cleaning.table_columns import map_columns, read_columns
from carprice.ingest.parsing.dates import DateColumn
from carprice.ingest.parsing.prices import parse_currency
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.readers.export_layout import is_listing_export
from carprice.ingest.records import CARS_SCHEMA, CleanedBatch, Records, Reject, RejectCode
from carprice.ingest.schema_inference.column_mapping import (
    ColumnMapping,
    TableMapping,
)
from carprice.ingest.schema_inference.headers import PRICE_FIELDS

_MIN_SAMPLED_MARKET_ROWS = 200


class Cleaner:
    """Cleans one file or crawl, batch by batch.

    Column mappings, units and dates that the input omits are inferred from its first batch, or by `calibrate`.
    `arrived` is when the input was received. With `for_valuing`, no price is required and no date is inferred:
    `valuation_years` has, by market, the year in which a car without a date is valued.
    """

    def __init__(
        self,
        options: ImportOptions,
        *,
        file_name: str | None = None,
        arrived: datetime | None = None,
        known_models: Mapping[str, Collection[str]] | None = None,
        for_valuing: bool = False,
        valuation_years: Mapping[str, int] | None = None,
        context: ImportContext | None = None,
    ) -> None:
        self.is_calibrated = False
        self.last_sampled_day: date | None = None  # the newest `last_seen` in the samples of `calibrate`
        market = get_market(options.market) if options.market else None
        self._settings = CleaningSettings(
            options=options,
            market=market,
            currency=_parse_currency_option(options.currency, market),
            file_name=file_name,
            arrived=arrived,
            known_models=known_models,
            for_valuing=for_valuing,
            valuation_years=valuation_years or {},
            context=context or ImportContext(),
        )
        if options.price_kind not in (None, *PRICE_KINDS):
            raise CarpriceError(f'Invalid price_kind "{options.price_kind}": expected one of {", ".join(PRICE_KINDS)}.')
        self._table_name: str | None = None
        self._table = self._create_table(None, TableMapping())
        self._tables: dict[str | None, TableCleaner] = {None: self._table}

    @property
    def columns(self) -> list[ColumnMapping]:
        """The mapping of each column, in the order of the input."""
        table_mappings = [table.table_mapping for table in self._tables.values()]
        return [table_mapping.mappings[header] for table_mapping in table_mappings for header in table_mapping.headers]

    @property
    def notes(self) -> list[str]:
        """A sentence for each inference."""
        return [note.text for note in self._get_notes()]

    @property
    def needs_whole_file(self) -> bool:
        """Whether a later batch is likely to change a decision."""
        return self._table.dater.needs_whole_file

    def format_notes(self, format_hint: HintFormatter) -> list[str]:
        """Return `notes`, each with the option that overrides it, if there is one."""
        return [note.format_with_hint(format_hint) for note in self._get_notes()]

    def clean(self, records: Records) -> CleanedBatch:
        """Return the cars and the rejects of `records`."""
        if is_listing_export(records):
            if self._settings.options.column_map:
                raise CarpriceError("Exported listings take no column map, since their columns are known.")
            return restore_exported_values(self.clean(convert_listing_export(records)), records)
        with self._select_table(records.table_name):
            if records.cells.num_rows and records.cells.num_columns:
                columns = read_columns(records)
                map_columns(self._table.table_mapping, columns, self._settings, records.has_canonical_fields)
                cleaned = self._clean_markets(records, columns)
            else:
                empty_rows = [Reject(int(line), "it is empty", {}, RejectCode.NOT_A_CAR) for line in records.lines]
                cleaned = CleanedBatch(CARS_SCHEMA.empty_table(), empty_rows)
        unreadable = [
            replace(reject, record=redact_record(reject.record, self._table.table_mapping, is_misaligned=True))
            for reject in records.unreadable
        ]
        return replace(cleaned, rejects=sorted([*cleaned.rejects, *unreadable], key=lambda reject: reject.line))

    def find_date_evidence(self, records: Records) -> np.ndarray:
        """Return the indices of the rows that a sample needs to show the date order and the newest date."""
        records = convert_listing_export(records)
        rows: list[int] = []
        if records.cells.num_rows and records.cells.num_columns:
            with self._select_table(records.table_name):
                if not self._table.table_mapping.headers:
                    map_columns(
                        self._table.table_mapping, read_columns(records), self._settings, records.has_canonical_fields
                    )
            for mapping in self._table.table_mapping.get_mappings(*DATE_FIELDS):
                if mapping.header in records.cells.column_names:
                    dates = DateColumn(TextColumn.from_cells(records.cells[mapping.header]))
                    rows += dates.find_evidence_rows(self._table.dater.latest)
        return np.array(rows, int)

    def calibrate(self, samples: Iterable[Records]) -> bool:
        """Decide again on a sample of each table, and return whether a decision changed."""
        self.is_calibrated = True
        has_changed = False
        for sample in map(convert_listing_export, samples):
            previous = self._tables[sample.table_name]
            previous_decisions = previous.get_decisions()
            for mapping in previous.table_mapping.get_mappings(*PRICE_FIELDS, "odometer"):
                mapping.explanation = mapping.explanation.partition("; in ")[0]
            self._tables[sample.table_name] = self._create_table(sample.table_name, previous.table_mapping)
            # A market with few rows in the sample is decided on its own first batch.
            min_row_count = _MIN_SAMPLED_MARKET_ROWS if len(sample.lines) >= SAMPLE_ROW_COUNT else 0
            with self._select_table(sample.table_name):
                cars = self._clean_markets(sample, read_columns(sample), min_row_count).cars
            if last_seen := pc.max(cars["last_seen"]).as_py():
                self.last_sampled_day = max(last_seen.date(), self.last_sampled_day or date.min)
            decisions = self._table.get_decisions()
            if any(previous_decisions.get(key, decision) != decision for key, decision in decisions.items()):
                has_changed = True
            elif decisions.keys() <= previous_decisions.keys():
                self._table.notes[:] = previous.notes
        return has_changed

    def _get_notes(self) -> list[Note]:
        return list(dict.fromkeys(note for table in self._tables.values() for note in table.notes))

    def _create_table(self, table_name: str | None, table_mapping: TableMapping) -> TableCleaner:
        table = TableCleaner(self._settings, table_name, table_mapping)
        if table_name and self._table_name and table_name not in self._tables:
            table.notes.append(Note(f'The cars of "{table_name}" are read as well as those of "{self._table_name}".'))
        return table

    def _select_table(self, table_name: str | None) -> AbstractContextManager[None]:
        """Make `table_name` the current table, and return a context that adds its location to errors."""
        if table_name not in self._tables:
            self._tables[table_name] = self._create_table(table_name, TableMapping())
        self._table_name = table_name
        self._table = self._tables[table_name]
        return locate_errors(", ".join(filter(None, (self._settings.file_name, table_name))))

    def _clean_markets(
        self, records: Records, columns: Mapping[str, TextColumn], min_row_count: int = 0
    ) -> CleanedBatch:
        """Clean the rows of each market separately, skipping the markets with fewer than `min_row_count` rows."""
        table_mapping = self._table.table_mapping
        markets = group_rows_by_market(
            columns, table_mapping, self._settings.market, self._settings.currency, records.has_canonical_fields
        )
        is_typed = self._settings.for_valuing and self._settings.file_name is None
        tables = []
        earlier_prices = []
        rejects = []
        for row_market, rows in markets.items():
            if rows.sum() < min_row_count:
                continue
            selected = (
                columns if len(markets) == 1 else {name: column.select_rows(rows) for name, column in columns.items()}
            )
            batch = Batch(selected, table_mapping, row_market, records.has_canonical_fields, is_typed=is_typed)
            cars, earlier = self._table.clean_batch(batch, records.lines[rows], records.stated_at)
            is_rejected = batch.reject_reasons.astype(bool)
            tables.append(cars.filter(~is_rejected) if is_rejected.any() else cars)
            earlier_prices.append(earlier)
            rejects += self._build_rejects(records, np.flatnonzero(rows), batch, is_rejected)
        if not tables:
            return CleanedBatch(CARS_SCHEMA.empty_table(), [])
        cars = pa.concat_tables(tables)
        return CleanedBatch(
            cars.sort_by("line") if len(tables) > 1 else cars, rejects, pa.concat_tables(earlier_prices)
        )

    def _build_rejects(
        self, records: Records, batch_rows: np.ndarray, batch: Batch, is_rejected: np.ndarray
    ) -> list[Reject]:
        rows = batch_rows[is_rejected]
        reasons = batch.reject_reasons[is_rejected]
        codes = batch.reject_codes[is_rejected]
        cells = records.cells.take(rows).to_pylist() if len(rows) else []
        return [
            Reject(int(line), reason, redact_record(record, self._table.table_mapping), code)
            for line, reason, code, record in zip(records.lines[rows], reasons, codes, cells, strict=True)
        ]


def _parse_currency_option(option_value: str | None, market: Market | None) -> str | None:
    code = option_value and parse_currency(option_value, (market or get_market("US")).currencies)
    if option_value and not code:
        raise CarpriceError(
            f'Unknown currency "{option_value}": expected an ISO 4217 code.', hint=OptionHint("currency", "EUR")
        )
    return code or None
