"""Converts the mapped columns of one sheet or archive member to cars."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.errors import OptionHint
from carprice.ingest.cleaning import identifiers, row_filters
from carprice.ingest.cleaning.ad_status import read_statuses, split_title_markers
from carprice.ingest.cleaning.batch import Batch, coalesce
from carprice.ingest.cleaning.condition_columns import read_condition_columns
from carprice.ingest.cleaning.coordinates import read_coordinates
from carprice.ingest.cleaning.earlier_prices import build_earlier_prices
from carprice.ingest.cleaning.extras import read_extras
from carprice.ingest.cleaning.file_date import find_newest_year
from carprice.ingest.cleaning.notes import Note
from carprice.ingest.cleaning.observation_dates import CarEvidence, RowDater
from carprice.ingest.cleaning.odometer_column import OdometerColumn
from carprice.ingest.cleaning.odometer_plausibility import drop_implausible_odometers
from carprice.ingest.cleaning.price_column import PriceColumn
from carprice.ingest.cleaning.settings import CleaningSettings
from carprice.ingest.cleaning.specifications import read_specifications, read_years
from carprice.ingest.cleaning.unit_inference import MIN_RELIABLE_ROW_COUNT
from carprice.ingest.names import split_names
from carprice.ingest.parsing import file_names, title_attributes
from carprice.ingest.parsing.dates import compute_year
from carprice.ingest.parsing.lexicon import get_lexicon, split_words
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask
from carprice.ingest.pii import redact_cells
from carprice.ingest.records import CARS_SCHEMA, TIMESTAMP_TYPE, RejectCode
from carprice.ingest.schema_inference.column_mapping import (
    EXTRAS,
    NAME_FIELDS,
    TableMapping,
)

_MIN_NAME_WORD_SHARE = 0.3
_MIN_SALES_ONLY_SHARE = 0.9  # above this share of rows with a sale date, every row is a sale


class TableCleaner:
    """Cleans the batches of one table, and keeps the decisions that the first of them led to."""

    def __init__(self, settings: CleaningSettings, table_name: str | None, table_mapping: TableMapping) -> None:
        self._settings = settings
        self._qualified_name = " ".join(filter(None, (table_name, settings.file_name))) or None
        self.table_mapping = table_mapping
        self.notes: list[Note] = []
        self.dater = RowDater(settings.options, self._qualified_name, settings.arrived, settings.context, self.notes)
        self._prices = PriceColumn(settings.currency, self.notes)
        self._odometers = OdometerColumn(self.notes)
        self._is_sales_only: bool | None = None

    def get_decisions(self) -> dict[object, object]:
        unit_specs = [*self._prices.unit_specs.items(), *self._odometers.unit_specs.items()]
        return {**self.dater.get_decisions(), **dict(unit_specs), "is_sales_only": self._is_sales_only}

    def clean_batch(self, batch: Batch, lines: np.ndarray, stated_at: datetime | None) -> tuple[pa.Table, pa.Table]:
        """Return a car for each row, rejected or not, and the earlier prices of the accepted rows."""
        row_filters.reject_other_vehicles(batch)
        urls = identifiers.read_urls(column) if (column := batch.get_column("url")) else None
        name_columns = {
            name: column.with_values(redact_cells(column.values))
            for name in NAME_FIELDS
            if (column := batch.get_column(name))
        }
        name_columns, title_statuses = split_title_markers(name_columns)
        names = self._split_names(batch, name_columns, urls)
        texts = [
            *_get_combined_columns(batch),
            *(name_columns[name] for name in ("trim", "title", "model") if name in name_columns),
        ]

        dater = self.dater
        current_year = float(compute_year(dater.now))
        name_words = partial(_find_common_words, name_columns.values())
        read_uncapped_years = partial(_read_stated_years, batch, current_year, texts, names["model"])
        stated = dater.read_stated_dates(batch, stated_at, name_words, read_uncapped_years)
        years = read_years(batch, compute_year(stated.seen_at), current_year, texts, names["model"])
        # Unit inference uses the cars' ages. They ignore an inferred date, which a file to be valued does not get.
        newest_years = years if batch.is_typed else find_newest_year(years)
        undated_year = current_year if self._settings.options.snapshot else newest_years
        ages = np.maximum(np.where(np.isnan(stated.seen_at), undated_year, compute_year(stated.seen_at)) - years, 0)
        prices, currencies, vat_included = self._prices.read_prices(batch, ages)
        odometers_km = self._odometers.read_odometers(batch, ages)
        if not batch.get_column("odometer"):
            odometers_km = title_attributes.fill_missing(
                odometers_km, texts, lambda text: title_attributes.extract_odometers(text, batch.market)
            )
        sources = self._read_sources(batch, urls)
        seen_at = stated.seen_at
        if not self._settings.for_valuing:
            seen_at = dater.infer_missing_dates(batch, stated, CarEvidence(sources, years, odometers_km, name_words))
        dates = dater.find_row_dates(batch, stated, seen_at)
        specifications = read_specifications(batch, texts)
        fact_counts = np.isfinite([years, odometers_km, prices]).sum(axis=0)
        dated_ages = self._compute_ages(batch, years, stated.seen_at, seen_at)
        other_numbers = {"engine size": specifications["engine_cc"], "price": prices, "year": years}
        odometers_km = drop_implausible_odometers(batch, odometers_km, dated_ages, other_numbers)
        specifications |= read_condition_columns(batch, texts, dated_ages, odometers_km)

        ids = identifiers.read_ids(batch, urls)
        url_cells = urls.to_arrow() if urls else batch.make_constant_array(None)
        is_identified = (
            to_bool_mask(ids.is_valid())
            | to_bool_mask(url_cells.is_valid())
            | to_bool_mask(pc.is_valid(specifications["vin"]))
        )
        row_filters.reject_headers_and_totals(batch, np.isnan(years))
        row_filters.reject_rows_without_car(batch, names, is_identified, fact_counts=fact_counts)
        price_kinds = self._read_price_kinds(batch)
        # A sale is never active, so it needs no status.
        is_sold = np.isfinite(stated.times["sold_at"]) & to_bool_mask(pc.equal(price_kinds, "asking"))
        statuses = read_statuses(batch, title_statuses, has_ended=stated.has_end_date, is_sold=is_sold, prices=prices)
        values = {
            **names,
            **specifications,
            **read_coordinates(batch, specifications, use_towns=not self._settings.for_valuing),
            "line": lines,
            "source": sources,
            "source_id": ids,
            "url": url_cells,
            "cells_hash": identifiers.hash_cells(
                batch,
                to_bool_mask(ids.is_null()) & to_bool_mask(url_cells.is_null()),
                has_title_markers=bool(title_statuses),
            ),
            "seen_at": dates.seen_at,
            "first_seen": dates.first_seen,
            "last_seen": dates.last_seen,
            "market": batch.make_constant_array(batch.market.code),
            "year": years,
            "odometer_km": odometers_km,
            "price": prices,
            "currency": currencies,
            "price_kind": price_kinds,
            "vat_included": vat_included,
            "own": np.full(batch.row_count, self._settings.options.own),
            "status": statuses,
            "extras": read_extras(batch, specifications["seller_type"]),
            "dropped_values": batch.build_dropped_values(),
        }
        cars = pa.table(
            [_convert_to_arrow(values[field.name], field.type) for field in CARS_SCHEMA], schema=CARS_SCHEMA
        )
        initial_prices = self._prices.read_secondary_prices(batch, "initial_price", currencies)
        return cars, build_earlier_prices(cars, stated, initial_prices, is_accepted=~batch.reject_reasons.astype(bool))

    def _compute_ages(
        self, batch: Batch, years: np.ndarray, stated_times: np.ndarray, seen_at: np.ndarray
    ) -> np.ndarray:
        """Return each car's age in years when it was seen or is valued, or NaN. The arrays have shape (n_rows,)."""
        if self._settings.for_valuing:
            undated_years = np.full(batch.row_count, self._settings.valuation_years.get(batch.market.code, np.nan))
        else:
            undated_years = compute_year(seen_at)
            # An undated file may be years older than its import, which would make its new cars look old.
            if batch.row_count >= MIN_RELIABLE_ROW_COUNT:
                undated_years = np.fmin(undated_years, find_newest_year(years) + 1)
        return np.maximum(np.where(np.isnan(stated_times), undated_years, compute_year(stated_times)) - years, 0)

    def _split_names(
        self, batch: Batch, name_columns: Mapping[str, TextColumn], urls: TextColumn | None
    ) -> dict[str, pa.Array]:
        cells = {name: column.to_arrow() for name, column in name_columns.items()}
        name_cells = {"title": batch.make_constant_array(None), **cells}
        if urls:
            name_cells["url"] = urls.to_arrow()
        parsed_names = split_names(
            pa.table(name_cells),
            file_name=self._qualified_name,
            known_models=self._settings.known_models,
            market=batch.market.code,
        )
        reasons = parsed_names["not_a_car"]
        if reasons.null_count < batch.row_count:
            batch.reject(
                to_bool_mask(reasons.combine_chunks().is_valid()),
                pc.binary_join_element_wise("it is", reasons, " ").to_numpy(),
                RejectCode.NOT_A_CAR,
            )
        return {
            "title": name_cells["title"],
            **{name: parsed_names[name].combine_chunks() for name in ("make", "model", "trim")},
        }

    def _read_sources(self, batch: Batch, urls: TextColumn | None) -> pa.Array:
        """Return each row's source: the option, else the URL's host or a source column, else the file name."""
        if self._settings.options.source:
            return batch.make_constant_array(self._settings.options.source)
        candidates = [identifiers.extract_hosts(urls).to_arrow()] if urls else []
        if column := batch.get_column("source"):
            candidates.insert(
                0 if batch.has_canonical_fields else 1, column.with_values(redact_cells(column.values)).to_arrow()
            )
        return coalesce(
            *candidates, batch.make_constant_array(file_names.parse_source_name(self._settings.file_name or "typed"))
        )

    def _read_price_kinds(self, batch: Batch) -> pa.Array:
        if self._settings.options.price_kind:
            return batch.make_constant_array(self._settings.options.price_kind)
        price_kinds = batch.make_constant_array("auction" if batch.get_column("auction_price") else "asking")
        sales = batch.get_column("sold_at", "sold_price")
        if sales and not batch.get_column("auction_price"):
            if self._is_sales_only is None:
                self._is_sales_only = (
                    bool(batch.get_column("sold_price")) or sales.is_present.mean() > _MIN_SALES_ONLY_SHARE
                )
                header = batch.get_columns("sold_at", "sold_price")[0][0].header
                self.notes.append(Note(f'Rows with a "{header}" are sales, not offers.', OptionHint("price_kind")))
            price_kinds = (
                batch.make_constant_array("sold")
                if self._is_sales_only
                else pc.if_else(sales.is_present, "sold", price_kinds)
            )
        return coalesce(batch.parse_labels("price_kind", get_lexicon("price_kind").find_first), price_kinds)


def _find_common_words(name_columns: Iterable[TextColumn]) -> set[str]:
    """Return the words that a large share of the cars have in their names."""
    words = set()
    for column in name_columns:
        counts = Counter(word for cell in column.sample for word in set(split_words(cell)))
        words |= {word for word, count in counts.items() if count >= _MIN_NAME_WORD_SHARE * len(column.sample)}
    return words


def _read_stated_years(batch: Batch, current_year: float, texts: list[TextColumn], models: pa.Array) -> np.ndarray:
    """Return the cars' years as far as they do not depend on the file's day."""
    if batch.get_columns("age"):
        return batch.make_nan_array()
    return read_years(batch, batch.make_nan_array(), current_year, texts, models)


def _get_combined_columns(batch: Batch) -> list[TextColumn]:
    """Return the unmapped columns with several facts per cell, such as "2015 | 45,000 km | Diesel"."""
    return [column for mapping, column in batch.get_columns(EXTRAS) if mapping.has_multiple_attributes]


def _convert_to_arrow(values: np.ndarray | pa.Array, dtype: pa.DataType) -> pa.Array:
    """Convert `values` to `dtype`. NaN becomes null, and floats for a timestamp are seconds since 1970."""
    if isinstance(values, pa.Array):
        return values
    if values.dtype != float:
        return pa.array(values, dtype)
    is_missing = np.isnan(values)
    if is_missing.all():
        return pa.nulls(len(values), dtype)
    numbers = np.where(is_missing, 0, values)
    if dtype == TIMESTAMP_TYPE:
        return pa.array((numbers * 1e6).astype(np.int64), dtype, mask=is_missing)
    numbers = numbers if pa.types.is_floating(dtype) else numbers.round()
    return pa.array(numbers.astype(dtype.to_pandas_dtype()), dtype, mask=is_missing)
