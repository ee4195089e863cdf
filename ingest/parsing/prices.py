"""Parses the price of a car and its currency from a cell."""

import re
from functools import cache, lru_cache

from carprice.core.markets import Market, get_currencies
from carprice.ingest.parsing.lexicon import build_alternation, fold_text, parse_entries
from carprice.ingest.parsing.numbers import (
    Amount,
    NumberToken,
    find_number_tokens,
    get_scale_words,
    is_canonical_number,
)
from carprice.ingest.vocabulary import load_vocabulary

_NO_CENTS = r"(?:[.,]? ?[-–—]+)?"  # 24'900.– and 23.990,-
# A second amount of at least this fraction of the highest is a reduced price. A smaller one is a discount or a fee.
_MIN_REDUCED_PRICE_RATIO = 0.5
_AMOUNT_WITH_CODE = re.compile(rf"(?:(?P<leading>[A-Z]{{3}}) ?)?\d[\d .,'’]*{_NO_CENTS} ?(?P<trailing>[A-Z]{{3}})?")
_EMISSION_CLASS = re.compile(r"\beu(?:ro)?[ -]?\d(?:[a-e]\b|\b(?![.,']\d| \d{3}\b))")
UNKNOWN_CURRENCY = "an unknown currency"


@cache
def get_currency_symbols(preferred: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the currency code for each symbol. A shared symbol such as "$" maps to the first of `preferred`."""
    symbols: dict[str, str] = {}
    for code in (*preferred, *get_currencies()):
        for symbol in map(fold_text, (code, *get_currencies()[code].signs)):
            # "R", "km" and "all" are currencies only in their own markets.
            if code in preferred or not (symbol.isalpha() and symbol in _get_ambiguous_symbols()):
                symbols.setdefault(symbol, code)
    return symbols


@cache
def _get_ambiguous_symbols() -> set[str]:
    codes = {fold_text(currency.code) for currency in get_currencies().values() if currency.code_is_word}
    return codes | set(parse_entries(load_vocabulary("units")["price"]["only_at_home"]))


@cache
def _compile_symbol_patterns(preferred: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    symbol = build_alternation(get_currency_symbols(preferred))
    return re.compile(rf"({symbol})[.:]? ?$"), re.compile(rf"{_NO_CENTS} ?\(?({symbol})\.?")


@cache
def _compile_cue_pattern(name: str, template: str = "{}") -> re.Pattern[str]:
    return re.compile(template.format(build_alternation(parse_entries(load_vocabulary("units")["price"][name]))))


def parse_currency(text: str, preferred: tuple[str, ...]) -> str | None:
    """Return the ISO code for `text`, which holds only a currency's code, symbol or name."""
    symbol = fold_text(text).rstrip(".")
    code = symbol.upper()
    return get_currency_symbols(preferred).get(symbol) or (code if code in get_currencies() else None)


def find_currency_code(text: str, market: Market) -> str | None:
    """Return the three capitals beside the only amount in `text`, unless they are a remark such as OBO."""
    match = _AMOUNT_WITH_CODE.fullmatch(text)
    code = match and (match["leading"] or match["trailing"])
    if not code or fold_text(code) in get_scale_words(market) or fold_text(code) in _get_remarks():
        return None
    return code


@cache
def _get_remarks() -> set[str]:
    cues = load_vocabulary("units")["price"]
    lists = (load_vocabulary("price_remarks")["abbreviations"], cues["net"], cues["rate"], cues["before_rate"])
    return {entry for pipe_separated in lists for entry in parse_entries(pipe_separated)}


def indicates_net_price(text: str) -> bool:
    """Whether case-folded `text` says that a price excludes VAT."""
    return bool(_compile_cue_pattern("net").search(text)) and not _compile_cue_pattern("not_net").search(text)


@lru_cache(maxsize=100_000)
def parse_price(
    text: str,
    market: Market,
    preferred: tuple[str, ...] = (),
    decimal: str | None = None,
    is_machine_formatted: bool = False,
) -> Amount:
    """Return the price in `text`, ignoring installments, deposits and former prices.

    `preferred` lists the currencies that an ambiguous symbol may mean, and `decimal` is the column's decimal
    separator. With `plain`, a bare 12.345 is machine-formatted, so its dot is a decimal point.
    """
    if is_machine_formatted and is_canonical_number(text):
        return Amount(float(text))
    tokens = find_number_tokens(_EMISSION_CLASS.sub(" ", fold_text(text)), market, decimal)
    if not tokens:
        return Amount(error="no amount")
    candidates = [
        candidate for token in tokens if (candidate := _parse_candidate(token, preferred or market.currencies))
    ]
    if not candidates:
        return Amount(error="a rate or a deposit, not the price")
    if len(candidates) == 1:
        code = None if candidates[0].unit else find_currency_code(text, market)
        if code and code not in get_currencies():
            return Amount(error=UNKNOWN_CURRENCY)
        return candidates[0]._replace(unit=code) if code else candidates[0]
    candidates = [candidate for candidate in candidates if candidate.unit or candidate.is_scaled] or candidates
    candidates = [candidate for candidate in candidates if not candidate.is_net] or candidates
    candidates = [candidate for candidate in candidates if candidate.unit == candidates[0].unit]
    highest = max(candidate.value for candidate in candidates)
    reduced_prices = [candidate for candidate in candidates if candidate.value >= highest * _MIN_REDUCED_PRICE_RATIO]
    return min(reduced_prices or candidates, key=lambda candidate: candidate.value)


def _parse_candidate(token: NumberToken, preferred: tuple[str, ...]) -> Amount | None:
    """Return `token` with its currency, or None if its context marks it as an installment or a deposit."""
    symbol_before, symbol_after = _compile_symbol_patterns(preferred)
    leading = symbol_before.search(token.before)
    trailing = symbol_after.match(token.after)
    before = token.before[: leading.start()] if leading else token.before
    after = token.after[trailing.end() :] if trailing else token.after
    if _compile_cue_pattern("rate", r"[\s.,*(–-]*(?:(?:/|per|a|al|au|par|pro|por|im|в|p\.) ?)?{}|\s*/ ?m\b|\s*%").match(
        after
    ):
        return None
    if _compile_cue_pattern("before_rate", r"{}[\s.:]*(?:ab|from|of|de|starts at|starting at|starts|@)?\s*$").search(
        before
    ):
        return None
    symbols = [get_currency_symbols(preferred)[match[1]] for match in (leading, trailing) if match]
    # In "$25,000 USD" the code disambiguates the symbol.
    currency = (
        symbols[-1] if trailing and leading and trailing[1].upper() in get_currencies() else next(iter(symbols), None)
    )
    return Amount(token.value, currency, token.scale > 1, is_net=indicates_net_price(token.after))
