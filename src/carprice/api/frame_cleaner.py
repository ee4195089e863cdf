"""Cleans the frames of `PriceRegressor`. What is inferred from the training frame holds for every later one."""

import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from carprice.api.input_frames import (
    EMPTY_ROW_REASON,
    FRAME_NAME,
    build_frame_records,
    convert_column,
    convert_frame,
    format_label,
)
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import get_currencies, get_market
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.cleaning.observation_dates import DATE_FIELDS
from carprice.ingest.cleaning.unit_inference import AmbiguousUnitError
from carprice.ingest.parsing.dates import SECONDS_PER_DAY
from carprice.ingest.readers.export_layout import is_listing_export
from carprice.ingest.schema_inference.column_mapping import EXTRAS, IGNORED, format_headers
from carprice.ingest.schema_inference.headers import HIGH_CONFIDENCE, PRICE_FIELDS, parse_header
from carprice.pricing.features.target_leakage import is_price_band
from carprice.pricing.input_frame import add_missing_columns, infer_market_currency

Reasons = dict[int, str]  # by row index, from 0
MIN_COPY_SHARE = 0.5  # a column that equals the price in more of the rows is a copy of it
TYPICAL_PRICE_USD = 15_000
PRICE_DECIMALS = 6
# Fields that identify or date an ad. They say nothing about the car.
OPTIONAL_FIELDS = (IGNORED, *DATE_FIELDS, "counter", "contact", "source_id", "stock_number", "url", "vin")
NO_PRICE_REASON = "it has no usable price"
NUMERIC_TARGET_TYPES = ("integer", "floating", "mixed-integer-float", "decimal")


class _ReusableCleaner(Cleaner):
    def advance_clock(self) -> None:
        """Accept rows up to today, for a cleaner that was pickled on an earlier day."""
        self._table.dater.latest = time.time() + SECONDS_PER_DAY


class FrameCleaner:
    """Converts raw frames to the price model's input, indexed by row position."""

    def __init__(self, options: ImportOptions) -> None:
        self._options = options
        self.price_scale = 1.0  # currency units per unit of `y`
        self._target_multiplier = 1.0
        self._price_header: str | None = None  # the price column of a frame that was fitted without `y`

    @property
    def notes(self) -> list[str]:
        return self._cleaner.notes

    def get_fields(self) -> dict[str, str]:
        """Return the field of each column of the training frame."""
        fields = {mapping.header: mapping.field for mapping in self._cleaner.columns}
        del fields[self._target_header]
        return fields | dict.fromkeys(self._price_copies, IGNORED)

    def fit_cars(self, frame: pd.DataFrame, prices: Any) -> tuple[pd.DataFrame, Reasons]:
        """Infer the columns and units of `frame`. Return its priced cars, and the reason for each other row."""
        cells = convert_frame(frame)
        if not len(cells):
            raise CarpriceError("X has no rows.")
        if prices is None:
            self._price_header = self._find_price_header(cells)
        target = self._select_target(frame, cells, prices)
        # The name of `y` may state its unit.
        self._target_header = "y" if target.name is None else f"{format_label(target.name)} (y)"
        self._price_copies = self._find_price_copies(cells, convert_column(target))
        self._feature_headers = [name for name in cells.column_names if name not in self._price_copies]
        self._required_headers = self._feature_headers  # until the cleaner has told which it ignores
        self.market = self._options.market or self._infer_market(cells, target)
        try:
            cars, reasons = self._fit_cleaner(cells, target)
        except AmbiguousUnitError:
            if not (_is_numeric(target) and self._rescale_target(target)):
                raise
            cars, reasons = self._fit_cleaner(cells, target)
        if bands := self._find_price_bands(cells, cars):
            self._price_copies += bands
            self._feature_headers = [name for name in self._feature_headers if name not in bands]
            cars, reasons = self._fit_cleaner(cells, target)
        self._required_headers = self._find_required_headers()

        self._currency = infer_market_currency(cars)
        has_price = self._find_usable_prices(cars)
        reasons |= dict.fromkeys(cars.index[~has_price], NO_PRICE_REASON)
        cars = cars[has_price]
        if _is_numeric(target) and len(cars):
            # The cleaner scales prices by a power of ten, such as lakhs to rupees.
            ratio = np.median(cars["price"] / _to_numbers(target)[cars.index])
            self.price_scale = float(10 ** np.round(np.log10(ratio)))
        for make, models in cars.dropna(subset=["make", "model"]).groupby("make")["model"]:
            self._known_models[str(make)] = set(models)
        return cars.assign(listing_id=cars.index + 1), dict(sorted(reasons.items()))

    def clean_cars(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Reasons]:
        """Return the cars of `frame` without prices, and the reason for each other row."""
        return self._clean_cells(self._copy_cleaner(), convert_frame(frame), None)

    def parse_prices(self, frame: pd.DataFrame, prices: Any) -> np.ndarray:
        """Return the price of each row in the units of the training prices, or NaN. The shape is (n_rows,)."""
        cells = convert_frame(frame)
        cars, _ = self._clean_cells(self._copy_cleaner(), cells, self._select_target(frame, cells, prices))
        usable_prices = cars["price"][self._find_usable_prices(cars)].astype(float)
        return usable_prices.reindex(range(len(frame))).to_numpy() / self.price_scale

    def _find_usable_prices(self, cars: pd.DataFrame) -> pd.Series:
        return cars["price"].notna() & cars["currency"].eq(self._currency) & cars["vat_included"].ne(False)

    def _copy_cleaner(self) -> Cleaner:
        """Return a copy of the fitted cleaner, so that no prediction affects a later one."""
        cleaner = deepcopy(self._cleaner, {id(self._known_models): self._known_models})
        cleaner.advance_clock()
        return cleaner

    def _find_price_header(self, cells: pa.Table) -> str:
        records = build_frame_records(cells)
        if is_listing_export(records):
            return "price"
        cleaner = Cleaner(self._options, file_name=FRAME_NAME)
        with suppress(AmbiguousUnitError):  # the columns are mapped by then
            cleaner.clean(records)
        headers = [mapping.header for mapping in cleaner.columns if mapping.field in PRICE_FIELDS]
        if not headers or headers[0] not in cells.column_names:
            raise CarpriceError("X has no price column, and y is None.", hint=OptionHint("map", "COLUMN=price"))
        return headers[0]

    def _select_target(self, frame: pd.DataFrame, cells: pa.Table, prices: Any) -> pd.Series:
        """Return `prices` as a Series of the length of `frame`, or if it is None the price column."""
        if prices is None:
            if self._price_header not in cells.column_names:
                raise CarpriceError("y is required, since X lacks the price column of the training frame.")
            index = cells.column_names.index(self._price_header)
            column = frame.iloc[:, index] if index < frame.shape[1] else cells[index].to_pandas()
            return column.rename(self._price_header)
        if isinstance(prices, pd.DataFrame) and prices.shape[1] == 1:
            prices = prices.iloc[:, 0]
        if not isinstance(prices, pd.Series):
            values = np.asarray(prices, dtype=None if isinstance(prices, np.ndarray) else object)
            if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
                raise CarpriceError(f"y must have shape (n_rows,), got {values.shape}.")
            prices = pd.Series(values.ravel())
        if len(prices) != len(frame):
            raise CarpriceError(f"y must have one price for each of the {len(frame):,} rows of X, got {len(prices):,}.")
        return prices.astype(object) if isinstance(prices.dtype, pd.CategoricalDtype) else prices

    def _find_price_copies(self, cells: pa.Table, prices: pa.Array) -> list[str]:
        """Return the columns that are the price by name or by content. The model excludes those derived from it."""
        price_count = len(prices) - prices.null_count
        return [
            header
            for header in cells.column_names
            if header == self._price_header
            or self._find_price_unit(header) is not None
            or any(
                claim.field in PRICE_FIELDS and claim.confidence == HIGH_CONFIDENCE
                for claim in parse_header(header).candidates
            )
            or (pc.sum(pc.equal(cells[header], prices)).as_py() or 0) > MIN_COPY_SHARE * price_count
        ]

    def _find_price_bands(self, cells: pa.Table, cars: pd.DataFrame) -> list[str]:
        """Return the extra columns whose categories are ranges of the price, as `pandas.cut` makes them."""
        fields = self.get_fields()
        return [
            header
            for header in self._feature_headers
            if fields.get(header) == EXTRAS and _is_price_band(cells[header].to_pandas()[cars.index], cars["price"])
        ]

    def _find_price_unit(self, header: str) -> str | None:
        """Return the unit, which may be empty, if `column_map` maps `header` to a price."""
        field, _, unit = self._options.column_map.get(header, "").partition(":")
        return unit if field.strip().lower() in PRICE_FIELDS else None

    def _infer_market(self, cells: pa.Table, target: pd.Series) -> str:
        cars, _ = self._clean_cells(self._create_cleaner(None), cells, target)
        markets = sorted(cars["market"].unique())
        if len(markets) != 1:
            message = f"The cars must be of one market, got {', '.join(markets) or 'none'}."
            raise CarpriceError(message, hint=OptionHint("market", "GB"))
        return str(markets[0])

    def _fit_cleaner(self, cells: pa.Table, target: pd.Series) -> tuple[pd.DataFrame, Reasons]:
        self._cleaner = self._create_cleaner(self.market)
        return self._clean_cells(self._cleaner, cells, target)

    def _create_cleaner(self, market: str | None) -> _ReusableCleaner:
        user_map = self._options.column_map
        price_headers = [header for header in user_map if self._find_price_unit(header) is not None]
        unit = self._find_price_unit(price_headers[0]) if price_headers else ""
        column_map = {
            header: field for header, field in user_map.items() if header not in [*self._price_copies, *price_headers]
        }
        column_map[self._target_header] = f"price:{unit}".rstrip(":")
        self._known_models: dict[str, set[str]] = {}
        options = replace(self._options, market=market, column_map=column_map)
        return _ReusableCleaner(options, file_name=FRAME_NAME, known_models=self._known_models)

    def _rescale_target(self, target: pd.Series) -> bool:
        """Scale numbers of an unknown unit to typical prices, and return whether that changes them or the currency."""
        numbers = _to_numbers(target)
        if not (numbers > 0).any():
            return False
        market = get_market(self.market)
        currency = self._options.currency or market.currencies[0]
        typical_price = TYPICAL_PRICE_USD * market.price_level * np.mean(get_currencies()[currency].units_per_usd)
        self._target_multiplier = float(10 ** np.round(np.log10(typical_price / np.median(numbers[numbers > 0]))))
        column_map = {self._target_header: f"price:{currency}"} | self._options.column_map
        self._options = replace(self._options, column_map=column_map)
        return True

    def _find_required_headers(self) -> list[str]:
        """Return the columns that describe the car. A frame to predict may lack the others, such as IDs and URLs."""
        fields = self.get_fields()
        return [header for header in self._feature_headers if fields.get(header, EXTRAS) not in OPTIONAL_FIELDS]

    def _clean_cells(self, cleaner: Cleaner, cells: pa.Table, target: pd.Series | None) -> tuple[pd.DataFrame, Reasons]:
        if missing := [header for header in self._required_headers if header not in cells.column_names]:
            raise CarpriceError(
                f"X lacks columns of the training frame: {format_headers(missing)}. Add them, with NaN where unknown."
            )
        row_count = len(cells)
        cells = cells.select([header for header in self._feature_headers if header in cells.column_names])
        if target is not None:
            if _is_numeric(target):
                target = pd.Series((_to_numbers(target) * self._target_multiplier).round(PRICE_DECIMALS))
            cells = cells.append_column(self._target_header, convert_column(target))
        records = build_frame_records(cells)
        cleaned = cleaner.clean(records)
        cars = add_missing_columns(cleaned.cars.to_pandas()).set_axis(cleaned.cars["line"].to_numpy() - 1)
        reasons = dict.fromkeys(np.setdiff1d(np.arange(row_count), records.lines - 1).tolist(), EMPTY_ROW_REASON)
        return cars, reasons | {reject.line - 1: reject.reason for reject in cleaned.rejects}


def _is_price_band(categories: pd.Series, prices: pd.Series) -> bool:
    is_present = categories.notna() & prices.notna()
    return is_price_band(categories[is_present].to_numpy(), prices[is_present].to_numpy(float))


def _is_numeric(target: pd.Series) -> bool:
    return pd.api.types.infer_dtype(target, skipna=True) in NUMERIC_TARGET_TYPES


def _to_numbers(target: pd.Series) -> np.ndarray:
    return target.to_numpy(dtype=float, na_value=np.nan)
