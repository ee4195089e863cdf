"""Infers each row's market."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import (
    Market,
    find_market,
    find_market_by_currency,
    find_market_by_host,
    get_currencies,
    get_market,
)
from carprice.ingest.cleaning.identifiers import extract_hosts, read_urls
from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.parsing.prices import parse_currency, parse_price
from carprice.ingest.parsing.text_column import TextColumn
from carprice.ingest.schema_inference.column_mapping import TableMapping
from carprice.ingest.schema_inference.headers import PRICE_FIELDS, parse_header_unit


def group_rows_by_market(
    columns: Mapping[str, TextColumn],
    table_mapping: TableMapping,
    default_market: Market | None,
    currency: str | None,
    has_canonical_fields: bool,
) -> dict[Market, np.ndarray]:
    """Return a mask of shape (n_rows,) for each market in `columns`.

    A spider's market field overrides `default_market`. A file's "country" column does not: it may be the make's.
    """

    def get_column(*fields: str) -> TextColumn | None:
        return next(
            (columns[mapping.header] for mapping in table_mapping.get_mappings(*fields) if mapping.header in columns),
            None,
        )

    row_count = len(next(iter(columns.values())))
    market_column = get_column("market") if has_canonical_fields or not default_market else None
    if default_market and not market_column:
        return {default_market: np.ones(row_count, bool)}
    if market_column and len(market_column.texts) == 1 and (only_market := find_market(market_column.texts[0] or "")):
        return {only_market: np.ones(row_count, bool)}
    codes = np.full(row_count, "", "U2")
    if market_column:
        codes = _to_code_array(
            market_column.map_values(lambda name: row_market.code if (row_market := find_market(name)) else None)
        )
    if not default_market and not codes.all() and (urls := get_column("url")):
        codes = np.where(
            codes == "", _to_code_array(extract_hosts(read_urls(urls)).map_values(find_market_by_host)), codes
        )
    if (codes == "").any():
        code_counts = Counter(codes[codes != ""].tolist())
        only_code = next(iter(code_counts)) if len(code_counts) == 1 else None
        currency = currency or _detect_currency(table_mapping, get_column(*PRICE_FIELDS), get_column("currency"))
        fallback = default_market.code if default_market else only_code
        if not fallback and currency:
            fallback = find_market_by_currency(currency)
        if not fallback:
            raise CarpriceError("cannot infer the market and currency of the cars.", hint=OptionHint("market", "GB"))
        codes[codes == ""] = fallback
    return {get_market(code): codes == code for code in np.unique(codes).tolist()}


def _to_code_array(column: TextColumn) -> np.ndarray:
    return np.array([code or "" for code in column.texts], "U2")[column.index]


def _detect_currency(
    table_mapping: TableMapping, prices: TextColumn | None, currency_column: TextColumn | None
) -> str | None:
    """Return the currency if the file has only one and names it by a code or an unambiguous sign; otherwise None."""
    neutral_market = get_market("US")
    if currency_column and currency_column.sample:
        currency_codes = {parse_currency(code, ()) for code in currency_column.sample}
        return currency_codes.pop() if len(currency_codes) == 1 else None
    if not prices:
        return None
    header = table_mapping.get_mappings(*PRICE_FIELDS)[0].unit
    currency_codes = {
        parse_header_unit(header, "price", neutral_market).name,
        *(parse_price(cell, neutral_market).unit for cell in prices.sample),
    }
    currency_codes -= {None}
    if len(currency_codes) != 1 or not (code := currency_codes.pop()):
        return None
    shared_signs = {sign for other in get_currencies().values() if other.code != code for sign in other.signs} - {"£"}
    unique_signs = {code, *get_currencies()[code].signs} - shared_signs
    return (
        code
        if any(fold_text(sign) in fold_text(text) for sign in unique_signs for text in (header, *prices.sample))
        else None
    )
