"""Values a frame, a file, an ad's URL or typed cars, and returns the result as a DataFrame."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from carprice.api.crawling import fetch_ad_records
from carprice.api.errors import NoModelError, translate_errors
from carprice.api.input_frames import EMPTY_ROW_REASON, FRAME_NAME, build_frame_records, convert_frame, format_label
from carprice.config.import_options import ImportOptions
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.readers.classifieds.queries import split_car_descriptions
from carprice.ingest.records import Records
from carprice.reports.table_writers import Rows, deduplicate_names
from carprice.reports.valuation_rows import build_file_rows, build_result_rows, build_text_rows
from carprice.services.input_files import URL_PREFIXES, is_file_name, read_records
from carprice.services.lease_book import compute_lease_totals
from carprice.services.market_comparison import restate_in_currency, value_in_all_markets
from carprice.services.market_registry import read_market_registry
from carprice.services.valuation import ValuationBatch, ValuationService
from carprice.services.valuation_input import parse_car_text

# The columns of a result that are not text. Explicit, so that a column without a value has the same dtype.
RESULT_DTYPES = {
    **dict.fromkeys(["value", "low", "high", "price", "residual", "residual_low", "residual_high"], "float64"),
    **dict.fromkeys(["residual_percent_of_list", "residual_contract", "exposure"], "float64"),
    **dict.fromkeys(["comparables", "year", "odometer_km", "engine_cc", "listing_id"], "Int64"),
    **dict.fromkeys(["converted_price", "local_value"], "float64"),
    **dict.fromkeys(["as_of", "rate_date", "value_rate_date"], "datetime64[ms]"),
}


def require_model(connection: Connection, market: str | None) -> None:
    """Raise `NoModelError` unless `market`, or by default any market, has a model."""
    with translate_errors(NoModelError):
        markets = read_market_registry(connection)
        if not (markets.with_model or markets.notes):
            raise NoModelError("The database has no model yet. Import listings, then call retrain.")
        markets.require_any_model()
        if market:
            markets.get_market(market)


class FrameValuer:
    """Values one input with the given options."""

    def __init__(
        self,
        connection: Connection,
        service: ValuationService,
        options: ImportOptions,
        terms: LeaseTerms,
        *,
        all_markets: bool = False,
        in_currency: str | None = None,
    ) -> None:
        require_model(connection, options.market)
        self._connection = connection
        self._service = service
        self._options = options
        self._terms = terms
        self._all_markets = all_markets
        self._in_currency = in_currency

    def value_input(self, cars: Any, settings: Settings) -> pd.DataFrame:
        """Return one row for each row or car of `cars`, with the batch's notes in `attrs`."""
        if isinstance(cars, pd.DataFrame):
            return self._value_frame(cars)
        if isinstance(cars, str) and cars.lower().startswith(URL_PREFIXES):
            batch = self._value_batches([fetch_ad_records(cars, settings, self._options.market)], cars)
            return _attach_notes(_build_frame(*build_text_rows(batch, [cars], compact=False)), batch)
        if isinstance(cars, os.PathLike) or (isinstance(cars, str) and is_file_name(cars)):
            return self._value_file(Path(cars).expanduser(), settings)
        if isinstance(cars, str):
            return self._value_texts(split_car_descriptions([cars]))
        if isinstance(cars, pd.Series):
            results = self._value_texts(cars.astype(object).fillna("").tolist())
            return results.set_axis(cars.index.repeat(len(results) // len(cars)))
        if isinstance(cars, Sequence | np.ndarray):
            return self._value_texts(list(cars))
        raise CarpriceError(
            f"cars must be a DataFrame, a path, a string or a list of strings, got {type(cars).__name__}."
        )

    def _value_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        records = build_frame_records(convert_frame(frame))
        batch = self._value_batches([records], FRAME_NAME)
        row_indices = np.array(batch.input.lines, int) - 1
        results = _build_frame(*build_result_rows(batch)).set_axis(row_indices).reindex(range(len(frame)))
        results.loc[~results.index.isin(row_indices), "reason"] = EMPTY_ROW_REASON
        inputs = frame.reset_index(drop=True).set_axis(_rename_labels(frame.columns, results.columns), axis="columns")
        return _attach_notes(pd.concat([inputs, results], axis="columns").set_axis(frame.index), batch)

    def _value_file(self, path: Path, settings: Settings) -> pd.DataFrame:
        batches = read_records(path, searches=settings.searches, market=self._options.market, is_table=True)
        batch = self._value_batches(batches, path.name)
        names, rows = build_file_rows(batch)
        result_names, _ = build_result_rows(batch)
        return _attach_notes(_build_frame(names, rows, text_names=set(names) - set(result_names)), batch)

    def _value_texts(self, texts: list[Any]) -> pd.DataFrame:
        if not texts:
            raise CarpriceError("cars must have at least one car, got none.")
        if other_types := [type(text).__name__ for text in texts if not isinstance(text, str)]:
            raise CarpriceError(f"Each typed car must be a string, got {other_types[0]}. Pass records as a DataFrame.")
        cars = [parse_car_text(text) for text in texts]
        if self._all_markets:
            batch = value_in_all_markets(self._connection, self._service, cars, self._options, self._terms)
            texts = [text for text in texts for _ in batch.markets.with_model]
        else:
            batch = self._service.value_records(self._connection, cars, self._options, self._terms)
        batch = self._restate_batch(batch)
        return _attach_notes(_build_frame(*build_text_rows(batch, texts, compact=False)), batch)

    def _value_batches(self, batches: Iterable[Records], name: str) -> ValuationBatch:
        if self._all_markets:
            raise CarpriceError("all_markets takes cars in words, not a DataFrame, a file or a URL.")
        batch = self._service.value_file(self._connection, batches, name, self._options, self._terms)
        return self._restate_batch(batch)

    def _restate_batch(self, batch: ValuationBatch) -> ValuationBatch:
        return restate_in_currency(self._connection, batch, self._in_currency) if self._in_currency else batch


def _build_frame(names: list[str], rows: Rows, text_names: Collection[str] = ()) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    dtypes = {name: "str" if name in text_names else RESULT_DTYPES.get(name) for name in names}
    frame = frame.astype({name: dtype for name, dtype in dtypes.items() if dtype}).infer_objects()
    return frame.astype({name: "str" for name in names if not dtypes[name] and frame[name].isna().all()})


def _rename_labels(labels: pd.Index, result_names: pd.Index) -> list[Any]:
    """Flatten the MultiIndex `labels`, and number each label that is also one of `result_names`."""
    flat_labels = [format_label(label) if isinstance(label, tuple) else label for label in labels]
    reserved_names = [*result_names, *flat_labels]
    return [deduplicate_names([label], reserved_names)[0] if label in result_names else label for label in flat_labels]


def _attach_notes(frame: pd.DataFrame, batch: ValuationBatch) -> pd.DataFrame:
    frame.attrs["notes"] = batch.notes
    if batch.input.has_leases:
        frame.attrs["lease_totals"] = compute_lease_totals(batch)
    return frame
