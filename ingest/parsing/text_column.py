"""Dictionary-encoded text columns, so that each distinct cell is parsed once."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.parsing.regex import MAX_SHORT_ARRAY_LENGTH
from carprice.ingest.vocabulary import load_vocabulary

MAX_SAMPLE_ROWS = 200
MAX_TEXT_CHARACTERS = 2000  # longer cells are truncated
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
# A superscript digit after a price is a footnote; after "cm" it is part of the unit.
_FOOTNOTE = re.compile("(?<![mм])[¹²³⁰⁴-⁹]")
_EASTERN_NUMERALS = "٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹०१२३४५६७८९০১২৩৪৫৬৭৮৯๐๑๒๓๔๕๖๗๘๙٬٫−"
_EASTERN_NUMBER = re.compile(f"[{_EASTERN_NUMERALS}]+")
_TO_ASCII_NUMERALS = str.maketrans(_EASTERN_NUMERALS, "0123456789" * 5 + ",.-")
_NEEDS_NORMALIZATION = r"[^ -~]|  "
_PRINTABLE = bytes(range(32, 127))
_TO_DIGIT_MASK = bytes.maketrans(b"012345678", b"999999999")


def normalize_cell(text: str) -> str:
    """Return `text` in NFKC form, with ASCII digits, single spaces and no control characters."""
    text = _INVISIBLE.sub("", text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _FOOTNOTE.sub("", text).replace("´", "'"))
        text = _EASTERN_NUMBER.sub(lambda digit: digit[0].translate(_TO_ASCII_NUMERALS), text)
    return " ".join(text.split())


def get_string_buffers(cells: pa.Array) -> tuple[bytes, np.ndarray]:
    """Return the UTF-8 data of the string array `cells`, and its offsets, of shape (n_cells + 1,)."""
    _, offset_buffer, data = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, cells.offset * 4)
    return (data[offsets[0] : offsets[-1]].to_pybytes() if data else b""), offsets - offsets[0]


def _build_string_array(data: bytes | np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data))


def to_bool_mask(booleans: pa.Array) -> np.ndarray:
    """Convert an Arrow boolean array to NumPy, with null as false."""
    return (booleans.fill_null(False) if booleans.null_count else booleans).to_numpy(zero_copy_only=False)


def transform_where(cells: pa.Array, mask: pa.Array, transform: Callable[[str], str | None]) -> pa.Array:
    """Return `cells` with `transform` applied only where `mask` is true."""
    if not mask.true_count:
        return cells
    transformed = pa.array([transform(text) for text in cells.filter(mask).to_pylist()], pa.string())
    return pc.replace_with_mask(cells, mask.fill_null(False), transformed)


@cache
def _get_null_placeholders(is_status: bool) -> frozenset[str]:
    spellings = load_vocabulary("values")["blank"].replace("\n", "").split("|")
    if is_status:
        spellings = [word for word in spellings if not get_lexicon("status").find_exact(word)]
    cases = (str, str.upper, str.title, str.capitalize)
    placeholders = {convert_case(word) for word in spellings for convert_case in cases}
    return frozenset(placeholders | {"NaN", "NaT"})


@cache
def _get_null_placeholder_array(is_status: bool) -> pa.Array:
    return pa.array(_get_null_placeholders(is_status), pa.string())


def _normalize_cells(cells: pa.Array, is_status: bool) -> pa.Array:
    if len(cells) <= MAX_SHORT_ARRAY_LENGTH:
        placeholders = _get_null_placeholders(is_status)
        texts = (text and normalize_cell(text[:MAX_TEXT_CHARACTERS]) for text in cells.to_pylist())
        return pa.array([None if text in placeholders else text for text in texts], pa.string())
    data, offsets = get_string_buffers(cells)
    if np.diff(offsets).max(initial=0) > MAX_TEXT_CHARACTERS:
        cells = pc.utf8_slice_codeunits(cells, 0, MAX_TEXT_CHARACTERS)
    if data.translate(None, _PRINTABLE) or b"  " in data:
        cells = transform_where(cells, pc.match_substring_regex(cells, _NEEDS_NORMALIZATION), normalize_cell)
    if b" " in data:
        cells = pc.ascii_trim_whitespace(cells)
    is_blank = pc.is_in(cells, _get_null_placeholder_array(is_status))
    return pc.if_else(is_blank, pa.scalar(None, pa.string()), cells) if is_blank.true_count else cells


class TextColumn:
    """A text column as an array of values and an index per row."""

    def __init__(self, values: pa.Array, index: np.ndarray) -> None:
        self.values = values  # null where the cell is blank
        self.index = index  # shape (n_rows,): each row's index into `values`

    @classmethod
    def from_cells(cls, cells: pa.Array | pa.ChunkedArray, *, is_status: bool = False) -> Self:
        """Encode and normalize `cells`. Placeholders such as "N/A" become null, but with `is_status` no status does."""
        column = cls.from_raw_cells(cells)
        return cls(_normalize_cells(column.values, is_status), column.index)

    @classmethod
    def from_raw_cells(cls, cells: pa.Array | pa.ChunkedArray) -> Self:
        """Encode `cells` without normalizing them."""
        if len(cells) == 1:
            return cls(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells, np.zeros(1, np.int32))
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        return cls(encoded.dictionary, encoded.indices.to_numpy())

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def texts(self) -> list[str | None]:
        """`values` as a Python list."""
        return self.values.to_pylist()

    @cached_property
    def is_present(self) -> np.ndarray:
        """The mask of non-blank rows, of shape (n_rows,)."""
        if not self.values.null_count:
            return np.ones(len(self.index), bool)
        return to_bool_mask(self.values.is_valid())[self.index]

    @cached_property
    def sample(self) -> list[str]:
        """At most MAX_SAMPLE_ROWS non-blank cells, evenly spaced."""
        rows = self.index[self.is_present]
        return self.values.take(rows[:: len(rows) // MAX_SAMPLE_ROWS + 1]).to_pylist()

    def select_rows(self, selection: np.ndarray) -> "TextColumn":
        """Return the rows in `selection`, a mask or an index array, without the values that they do not use."""
        index = self.index[selection]
        if len(self.values) == 1 and len(index):
            return TextColumn(self.values, index)
        is_used = np.zeros(len(self.values), bool)
        is_used[index] = True
        return TextColumn(self.values.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[index])

    def to_arrow(self) -> pa.Array:
        """Return the value of each row."""
        return self.values if len(self.values) == len(self.index) == 1 else self.values.take(self.index)

    def with_values(self, values: pa.Array) -> "TextColumn":
        return TextColumn(values, self.index)

    def map_values(self, parse: Callable[[str], str | None]) -> "TextColumn":
        """Return the column with `parse` applied to each non-null value."""
        return self.with_values(pa.array([None if text is None else parse(text) for text in self.texts], pa.string()))

    def parse_numbers(self, parse: Callable[[str], float | None]) -> np.ndarray:
        """Return `parse` of each row, of shape (n_rows,), with NaN for null."""
        return np.array([None if text is None else parse(text) for text in self.texts], float)[self.index]

    def compute_mask(self, predicate: Callable[[str], object]) -> np.ndarray:
        """Return the mask of non-null rows that satisfy `predicate`, of shape (n_rows,)."""
        return np.array([text is not None and bool(predicate(text)) for text in self.texts], bool)[self.index]


class DigitMasks:
    """The distinct patterns of `cells` with each digit replaced by 9.

    A million prices or dates have a few dozen masks. Parsing a mask once gives the role of each digit in its cells.
    """

    def __init__(self, cells: pa.Array) -> None:
        data, offsets = get_string_buffers(cells.fill_null("") if cells.null_count else cells)
        masked = data.translate(_TO_DIGIT_MASK)
        encoded = _build_string_array(masked, offsets).dictionary_encode()
        self.masks: list[str] = encoded.dictionary.to_pylist()
        self.index: np.ndarray = encoded.indices.to_numpy()
        self._digits = np.frombuffer(data, np.uint8)[np.frombuffer(masked, np.uint8) == ord("9")] - ord("0")
        digit_counts = np.array([mask.count("9") for mask in self.masks], np.int64)[self.index]
        self._first_digit = np.cumsum(digit_counts) - digit_counts

    def extract_numbers(self, spans: list[tuple[int, int]]) -> np.ndarray:
        """Return an integer per cell. `spans` gives, per mask, its start and length, counting only digits."""
        start, length = np.array(spans, np.int64).reshape(-1, 2)[self.index].T
        digit_indices = self._first_digit + start
        numbers = np.zeros(len(digit_indices), np.int64)
        for offset in range(length.max(initial=0)):
            numbers = np.where(
                offset < length, numbers * 10 + self._digits.take(digit_indices + offset, mode="clip"), numbers
            )
        return numbers
