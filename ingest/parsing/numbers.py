"""Parses locale-formatted numbers: 1,05,000 and 45'000, 7.500 and 53,99, 4.25 lakh, 145 - 150K."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from carprice.core.markets import Market
from carprice.ingest.parsing.lexicon import build_alternation, fold_text, invert_table
from carprice.ingest.parsing.text_column import DigitMasks, TextColumn
from carprice.ingest.vocabulary import load_vocabulary

NUMBER_PATTERN = re.compile(
    r"""(?: \d{1,3} (?:[ ']\d{3})+ | \d{1,2} (?:[ ]\d\d)+ [ ]\d{3} ) (?!\d) (?:[.,]\d{1,2}(?!\d))?
      | (?: \d+ (?:[.,]\d+)* | (?<![\w.])\.\d+ ) (?:e[+-]?\d{1,2}(?!\d))?""",
    re.VERBOSE | re.ASCII,
)
_GROUPED_INTEGER = re.compile(r"\d{1,3}(?:[.,]\d{2,3})*[.,]\d{3}")
_CANONICAL_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_RANGE_SEPARATOR = re.compile(r"\s*(?:-|–|—|~|to|bis|a|à|до)\s*\W?")
_MAX_EXACT_DIGITS = 15  # the precision of a float64
_MAX_AMOUNT_CHARACTERS = 300  # the rest of a cell is not searched for numbers


def to_float(token: str, decimal: str | None = None) -> float | None:
    """Convert a match of NUMBER. In 1.250 and 1,250 the separator groups thousands, unless it is `decimal`."""
    mantissa, _, exponent = token.replace(" ", "").replace("'", "").partition("e")
    separator_index = max(mantissa.rfind("."), mantissa.rfind(","))
    if separator_index < 0:
        separator_index = len(mantissa)
    integer_part = mantissa[:separator_index]
    separator = mantissa[separator_index : separator_index + 1]
    fraction = mantissa[separator_index + 1 :]
    could_group = len(fraction) == 3 and 0 < len(integer_part) <= 3 and not exponent
    if separator and (separator in integer_part or (could_group and separator != decimal)):
        integer_part = mantissa
        fraction = ""
    if integer_part and not integer_part.isdigit() and not _GROUPED_INTEGER.fullmatch(integer_part):
        return None
    value = float(f"0{integer_part.replace('.', '').replace(',', '')}.{fraction}e{exponent or 0}")
    return value if math.isfinite(value) else None


@cache
def get_scale_words(market: Market | None) -> dict[str, float]:
    """Return the multiplier of each word such as "k" and "lakh", including those local to `market`."""
    units = load_vocabulary("units")
    words = {word: float(scale) for word, scale in invert_table(units["scale"]).items()}
    return words | {
        row["word"]: row["scale"] for row in units["local_scale"] if market and market.code in row["markets"]
    }


@cache
def _compile_scale_pattern(market: Market) -> re.Pattern[str]:
    return re.compile(rf" ?({build_alternation(get_scale_words(market))})\.?")


@dataclass
class NumberToken:
    """A number in a cell, with the text on each side up to the neighboring numbers."""

    value: float
    scale: float  # already in `value`: 1e5 for "4.25 lakh"
    before: str
    after: str
    end: int  # where `after` starts


def find_number_tokens(
    text: str, market: Market, decimal: str | None = None, parse_scales: bool = True
) -> list[NumberToken]:
    """Return the numbers in case-folded `text`. A range gives its midpoint, and "1 crore 25 lakh" is one number.

    `decimal` is the decimal separator of a column of small numbers, so that 4.255 is not parsed as 4255.
    """
    matches = list(NUMBER_PATTERN.finditer(text[:_MAX_AMOUNT_CHARACTERS]))
    tokens: list[NumberToken] = []
    start = 0
    for index, match in enumerate(matches):
        end = matches[index + 1].start() if index + 1 < len(matches) else len(text)
        scale_word = _compile_scale_pattern(market).match(text, match.end()) if parse_scales else None
        scale = get_scale_words(market)[scale_word[1]] if scale_word else 1
        separator = decimal or (market.decimal_separator if scale_word else None)
        before = text[start : match.start()]
        start = (scale_word or match).end()
        if (value := to_float(match[0], separator)) is not None:
            token = NumberToken(value * scale, scale, before, text[start:end], start)
            if not (tokens and _merge_tokens(tokens[-1], token)):
                tokens.append(token)
    if tokens and tokens[0].before == "-":
        tokens[0].value *= -1
    return tokens


def _merge_tokens(first: NumberToken, second: NumberToken) -> bool:
    """Merge `second` into `first` if they form a compound amount or a range. Return whether they did."""
    separator = second.before
    if not separator.strip() and first.scale > max(second.scale, second.value) and (second.scale > 1 or not separator):
        first.value += second.value
    elif _RANGE_SEPARATOR.fullmatch(separator):
        # In "145 - 150K" the scale is written once for both ends.
        low = first.value
        if first.scale == 1 and low * second.scale <= second.value:
            low *= second.scale
        if low > second.value:
            return False
        first.value = (low + second.value) / 2
        first.scale = second.scale
    else:
        return False
    first.after = second.after
    first.end = second.end
    return True


def is_canonical_number(text: str) -> bool:
    """Whether `text` has only digits, an optional sign and an optional decimal point."""
    return bool(_CANONICAL_NUMBER.fullmatch(text))


class Amount(NamedTuple):
    """A price or a distance parsed from one cell."""

    value: float = math.nan
    unit: str | None = None
    is_scaled: bool = False  # the cell has its own "lakh" or "k"
    error: str | None = None  # the reason that `value` is NaN
    is_net: bool = False  # excludes VAT


@dataclass(frozen=True)
class AmountColumn:
    """A column of amounts. Rows that differ only in their digits share one entry of `formats`."""

    values: np.ndarray  # shape (n_rows,)
    formats: list[Amount]
    format_index: np.ndarray  # shape (n_rows,): each row's index into `formats`

    def map_formats(self, get_value: Callable[[Amount], object], dtype: type = float) -> np.ndarray:
        """Return `get_value` of each row's format, of shape (n_rows,)."""
        return np.array([get_value(amount_format) for amount_format in self.formats], dtype)[self.format_index]


def parse_amounts(column: TextColumn, parse: Callable[[str], Amount]) -> AmountColumn:
    """Return `parse` of each row. For cells with a single number, `parse` is called once per digit mask."""
    if len(column.values) == 1:
        amount = parse(text) if (text := column.texts[0]) else Amount()
        return AmountColumn(np.full(len(column), amount.value).round(6), [amount], column.index)
    digit_masks = DigitMasks(column.values)
    formats = [parse(mask) if mask else Amount() for mask in digit_masks.masks]
    digit_counts = [_count_single_number_digits(mask) for mask in digit_masks.masks]
    multipliers = [
        amount_format.value / (10**count - 1) if count else math.nan
        for amount_format, count in zip(formats, digit_counts, strict=True)
    ]
    values = (
        digit_masks.extract_numbers([(0, count or 0) for count in digit_counts])
        * np.array(multipliers)[digit_masks.index]
    )
    format_index = digit_masks.index.copy()
    irregular = np.flatnonzero(np.array([count is None for count in digit_counts], bool)[digit_masks.index])
    if len(irregular):
        parsed = [parse(text) for text in column.values.take(irregular).to_pylist()]
        values[irregular] = [amount.value for amount in parsed]
        format_index[irregular] = np.arange(len(formats), len(formats) + len(parsed))
        formats += parsed
    return AmountColumn(values.round(6)[column.index], formats, format_index[column.index])


def _count_single_number_digits(mask: str) -> int | None:
    """Return the digit count of `mask`, or None unless its value is its digits times a constant."""
    numbers = NUMBER_PATTERN.findall(fold_text(mask))
    count = mask.count("9")
    return count if len(numbers) <= 1 and count <= _MAX_EXACT_DIGITS and "e" not in "".join(numbers) else None
