"""Types and helpers for inferring the unit, scale and decimal mark of a price or distance column."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from carprice.core.errors import CarpriceError
from carprice.core.markets import Market
from carprice.ingest.parsing.numbers import AmountColumn
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_mapping import ColumnMapping

# Values that sellers enter in a required field that they do not want to fill.
PLACEHOLDER_VALUES = (1234567, 12345678, 123456789, 1234567890, 987654321)
TYPICAL_AGE_YEARS = 7
MIN_RELIABLE_ROW_COUNT = 20  # a smaller file may consist of atypical cars

_MIN_DECIMAL_SHARE = 0.15
_SCALE_NAMES = {
    0.01: "hundredths",
    1e3: "thousands",
    1e4: "tens of thousands",
    1e5: "lakhs",
    1e6: "millions",
    1e7: "crores",
}
_SMALL_DECIMAL = re.compile(r"\D*\d{1,3}([.,])(?:\d\d?|\d{4,})(?: ?(?:[^\w\s]|km|mi|miles|eur|tl))?", re.IGNORECASE)


class AmbiguousUnitError(CarpriceError):
    """The rows seen so far fit no unit, or several."""


@dataclass(frozen=True)
class UnitSpec:
    """The unit, scale and decimal mark of the cells that contain only a number."""

    unit: str
    scale: float = 1
    decimal: str | None = None
    min_unscaled_value: float = field(default=math.inf, compare=False)  # larger cells are in base units

    def __str__(self) -> str:
        if self.scale == 1:
            return self.unit
        scale_name = _SCALE_NAMES.get(self.scale, f"{self.scale:,.0f}s")
        return f"{scale_name} of {self.unit}"

    def apply_scale(self, amounts: AmountColumn) -> np.ndarray:
        """Return the values of `amounts` in base units, with shape (n_rows,)."""
        if self.scale == 1:
            return amounts.values
        is_in_base_units = amounts.map_formats(lambda form: form.is_scaled, bool) | (
            amounts.values >= self.min_unscaled_value
        )
        return np.where(is_in_base_units, amounts.values, amounts.values * self.scale)


def detect_decimal_mark(column: TextColumn) -> str | None:
    """Return the decimal mark if `column` has many small decimals, among which 4.255 is not 4,255; otherwise None."""
    marks = Counter(match[1] for cell in column.sample if (match := _SMALL_DECIMAL.fullmatch(cell)))
    return next((mark for mark, count in marks.most_common(1) if count > _MIN_DECIMAL_SHARE * len(column.sample)), None)


@dataclass(frozen=True)
class ColumnEvidence:
    """The rows from which a column's `UnitSpec` is inferred."""

    mapping: ColumnMapping
    market: Market
    amounts: AmountColumn
    row_units: np.ndarray  # shape (n_rows,); the unit in each cell, or None
    ages: np.ndarray  # shape (n_rows,); in years, or NaN
    decimal: str | None

    def get_most_common_unit(self) -> str | None:
        """Return the most common unit in the cells, or None if cells without a unit are the most common."""
        units = Counter(self.row_units[self.amounts.values > 0].tolist())
        return next((unit for unit, _ in units.most_common(1)), None)

    def find_informative_rows(self) -> np.ndarray:
        """Return a mask of the rows that show the column's scale. It is empty if most cells have a scale word."""
        has_scale_word = self.amounts.map_formats(lambda form: form.is_scaled, bool)
        is_bare_number = (self.amounts.values > 0) & ~has_scale_word
        return is_bare_number if is_bare_number.sum() > has_scale_word.sum() else np.zeros_like(is_bare_number)
