"""Finds and parses the list price and the contract residual of a lease."""

import math
import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from carprice.core.markets import Market, get_currencies
from carprice.ingest.cleaning.unit_inference import detect_decimal_mark
from carprice.ingest.parsing.lexicon import fold_text, parse_entries, split_words
from carprice.ingest.parsing.numbers import Amount, get_scale_words
from carprice.ingest.parsing.prices import parse_currency, parse_price
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.headers import parse_header, parse_header_unit
from carprice.ingest.vocabulary import load_vocabulary

LIST_PRICE = "list_price"
CONTRACT_RESIDUAL = "contract_residual"
CONTRACT_PERCENT = "contract_residual_percent"
AMOUNT_FIELDS = (LIST_PRICE, CONTRACT_RESIDUAL, CONTRACT_PERCENT)
_MAX_PERCENT = 100
_PERCENTAGE = re.compile(r"(%?) ?(\d{1,3}(?:[.,]\d+)?) ?(%?)")
_FRACTION = re.compile(r"0[.,]\d+")
_NEGATIVE = re.compile(r"\D*[-−(]\D*\d")


class LeaseColumn(NamedTuple):
    """The cells of one lease field."""

    header: str
    unit_text: str  # the text that may name a unit: from the column map, or else the header
    cells: TextColumn


@lru_cache
def infer_amount_field(header: str) -> str | None:
    """Return the one of AMOUNT_FIELDS that `header` names, or None."""
    key = parse_header(header).key
    if _matches_header(LIST_PRICE, key):
        return None if _names_percentage(header) else LIST_PRICE
    if _matches_header(CONTRACT_RESIDUAL, key):
        return CONTRACT_PERCENT if _names_percentage(header) else CONTRACT_RESIDUAL
    return None


def read_amounts(
    columns: dict[str, LeaseColumn], currency_cells: TextColumn | None, default_currencies: np.ndarray, market: Market
) -> pd.DataFrame:
    """Return `list_price` and `contract_residual`, each with a `_currency` and a `_problem` column.

    `columns` is keyed by field. An amount's currency is that of its cell, its header, `currency_cells`, or
    `default_currencies` (n_rows,), in this order. A percentage takes the currency of the list price.
    """
    row_count = len(default_currencies)
    preferred = (*dict.fromkeys(default_currencies), *market.currencies)
    row_currencies = default_currencies
    if currency_cells is not None:
        codes = np.array([text and (parse_currency(text, preferred) or text) for text in currency_cells.texts], object)
        row_currencies = np.where(currency_cells.is_present, codes[currency_cells.index], default_currencies)
    empty = pd.DataFrame({"amount": np.nan, "currency": None, "problem": None, "share": np.nan}, range(row_count))
    frames = {
        field: _parse_column(field, columns[field], row_currencies, market, preferred) if field in columns else empty
        for field in AMOUNT_FIELDS
    }
    list_price = frames[LIST_PRICE]
    contract = frames[CONTRACT_RESIDUAL].astype({"currency": object, "problem": object})
    contract = contract.mask(contract[["amount", "share", "problem"]].isna().all(axis=1), frames[CONTRACT_PERCENT])
    is_share = contract["share"].notna()
    for name in ("currency", "problem"):
        contract[name] = contract[name].mask(is_share, list_price[name])
    contract["amount"] = contract["amount"].mask(is_share, contract["share"] * list_price["amount"])
    lacks_list_price = is_share & contract["amount"].isna() & contract["problem"].isna()
    contract.loc[lacks_list_price, "problem"] = "its contract residual is a percentage, and it has no list price"
    return pd.DataFrame(
        {
            f"{field}{suffix}": frame[name]
            for field, frame in ((LIST_PRICE, list_price), (CONTRACT_RESIDUAL, contract))
            for suffix, name in (("", "amount"), ("_currency", "currency"), ("_problem", "problem"))
        }
    )


def _parse_column(
    field: str, column: LeaseColumn, row_currencies: np.ndarray, market: Market, preferred: tuple[str, ...]
) -> pd.DataFrame:
    """Return each row's `amount` and `currency`, or its `share` of the list price, or its `problem`."""
    unit = parse_header_unit(column.unit_text, "price", market, preferred)
    scale = unit.scale or 1
    decimal = detect_decimal_mark(column.cells) if scale > 1 else None
    is_percent_column = field == CONTRACT_PERCENT or _names_percentage(column.unit_text)

    def parse_cell(text: str | None) -> tuple[float, str | None, str | None, float]:
        if text is None:
            return math.nan, None, None, math.nan
        amount = Amount() if _NEGATIVE.match(text) else parse_price(text, market, preferred, decimal)
        value = amount.value * (1 if amount.is_scaled else scale)
        could_be_share = "%" in text or _FRACTION.fullmatch(text) or 1 < value <= _MAX_PERCENT
        if field != LIST_PRICE and not amount.unit and (is_percent_column or (could_be_share and scale == 1)):
            share = _parse_share(text)
            return math.nan, None, None if share >= 0 else f'its "{column.header}" is not from 0 to 100%', share
        if math.isnan(value):
            return math.nan, None, f'its "{column.header}" cannot be read', math.nan
        if amount.is_net or unit.is_net:
            return math.nan, None, f'its "{column.header}" excludes VAT, which values include', math.nan
        return value, amount.unit or unit.name, None, math.nan

    parsed = pd.DataFrame(map(parse_cell, column.cells.texts), columns=["amount", "currency", "problem", "share"])
    rows = parsed.iloc[column.cells.index].reset_index(drop=True)
    return rows.assign(currency=np.where(rows["currency"].isna(), row_currencies, rows["currency"]))


def _parse_share(text: str) -> float:
    """Return "45%", "45" or a spreadsheet's "0.45" as 0.45. Anything else is NaN."""
    match = _PERCENTAGE.fullmatch(text)
    number = float(match[2].replace(",", ".")) if match else math.nan
    is_fraction = number <= 1 and "%" not in text
    return number if is_fraction else number / 100 if number <= _MAX_PERCENT else math.nan


def _names_percentage(text: str) -> bool:
    words = parse_entries(load_vocabulary("leases")["amounts"]["percent_words"])
    return "%" in text or any(word in fold_text(text) for word in words)


def _matches_header(field: str, key: str) -> bool:
    # Few headers contain a name at all, and the pattern is slow to compile.
    has_name = any(name in key for name in _list_name_keys(field))
    return has_name and _compile_header_pattern(field).fullmatch(key) is not None


@cache
def _list_name_keys(field: str) -> list[str]:
    return _convert_to_keys(parse_entries(load_vocabulary("leases")["amounts"][field]))


def _convert_to_keys(phrases: list[str]) -> list[str]:
    return list(filter(None, ("".join(split_words(phrase)) for phrase in phrases)))


@cache
def _compile_header_pattern(field: str) -> re.Pattern[str]:
    """Return a pattern for the key of a header that has a name of `field`, among qualifiers and units."""
    table = load_vocabulary("leases")["amounts"]
    qualifiers = [*parse_entries(table["qualifiers"]), *parse_entries(table["percent_words"])]
    qualifiers += [*get_currencies(), *get_scale_words(None)]
    if field == CONTRACT_RESIDUAL:
        qualifiers += parse_entries(table[LIST_PRICE])  # "Residual (% of MSRP)"
    affixes = f"(?:{'|'.join(_convert_to_keys(qualifiers))}){{0,6}}"
    return re.compile(f"{affixes}(?:{'|'.join(_list_name_keys(field))}){affixes}")
