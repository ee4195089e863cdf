"""Extracts the year, engine size, power, odometer and labels from titles and multi-attribute cells.

Numeric results have shape (n_rows,), with NaN where a row has no valid value.
"""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.core.markets import Market
from carprice.core.units import KM_PER_UNIT
from carprice.ingest.parsing.attributes import parse_year
from carprice.ingest.parsing.dialects import LocalWords
from carprice.ingest.parsing.lexicon import fold_text, get_lexicon
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.parsing.quantities import parse_distance, parse_engine, parse_power
from carprice.ingest.parsing.regex import extract_regex, match_regex, replace_regex
from carprice.ingest.parsing.text_column import TextColumn, to_bool_mask
from carprice.ingest.vocabulary import load_vocabulary

# Arrow's RE2 has no lookaround, so these patterns consume the character on each side.
_START = r"(?:^|[^0-9A-Za-z.,])"
_END = r"(?:[^0-9A-Za-zа-я]|$)"
_ENGINE = rf"(?i){_START}(?P<value>\d[ ,.]?\d\d\d? ?(?:cc|ccm|cm3)|\d[.,]\d ?[a-zа-я%€]*)(?:[^0-9.,]|[.,] |$)"
_POWER = rf"{_START}(?P<value>\d{{2,4}}(?:\.\d+)?[ _]?(?:(?i:kw|ps|bhp|hp|cv|ch|pk|hk|л\.? ?с)|KM)){_END}"
# "AT" is also an English word and "MT" a US state, so they count only where a trim has its transmission.
_TRANSMISSION_CODE = (
    r"(?P<value>(?:\b\d[.,]\d\w? ?|\b[4-9]|\b4x[24] |\b[24A]WD )[AM]T\b"
    r"|\([AM]T\)|[^,] [AM]T(?:$| -| (?:19|20)\d\d\b))"
)
_SCALE_WORDS = "|".join(load_vocabulary("units")["scale"][scale] for scale in ("1e3", "1e4")).replace("\n", "")
_GROUPED_DISTANCE = r"\d{1,3}(?:[,.']\d\d)?[ ,.']\d{3}"
_SCALED_DISTANCE = rf"\d{{1,3}}(?:[.,]\d)? ?(?:{_SCALE_WORDS}|mil)"
_ODOMETER = (
    rf"(?i){_START}(?P<value>(?:{_GROUPED_DISTANCE}|\d{{4,6}}|\d{{1,3}} ?t|{_SCALED_DISTANCE}\.?)"
    rf"[ _]?(?:kms?|км|公里|miles|mi|mil)){_END}"
)
# After its label, a distance of four digits must not look like a year. "74rb-an" is Indonesian for "about 74,000".
_LABELED_DISTANCE = rf"(?:{_GROUPED_DISTANCE}|\d{{5,6}}|{_SCALED_DISTANCE}|[3-9]\d{{3}}|1[0-8]\d\d)"
_LABELS = load_vocabulary("values")["odometer_labels"].replace("\n", "")
# "km" after an integer is that integer's unit, and no label. A currency is captured so that a price can be rejected.
_LABELED_ODOMETER = (
    rf"(?i)(?:^|[^0-9] |[^0-9A-Za-z ]|\d[.,]\d |\b(?:19|20)\d\d )"
    rf"(?P<value>(?:{_LABELS})[ _:.]{{0,2}}{_LABELED_DISTANCE}(?: ?(?:[€$£]|euros?|zł|kr|eur))?)(?:an)?{_END}"
)
# The number before this is a year or a model, and not the distance.
_LEADING_KM = (
    rf"[ _]?kms?[ _:.]{{0,2}}(?:{_LABELED_DISTANCE}(?:an)?|0|{load_vocabulary('values')['odometer_remarks']})\b"
)
_NUMBER_BEFORE_KM = rf"(?i)\b(?:19[5-9]\d|20[0-3]\d|[1-5]00[78])({_LEADING_KM})"
_NOT_AN_ENGINE = re.compile(
    r"\d ?(?:k|kw|kwh|km|m|mil|mio|lakhs?|lacs?|cr|s|sec|inch|zoll|tonnes?|ton|grade|stars?|%|€)$", re.I
)
_YEAR = re.compile(
    r"(?P<expiry>(?:t[uü]e?v|hu|mot|apk|ct|itv|mfk|bis|until|till|coe|garantie|warranty)[\W_]{0,3}(?:\d\d?[\W_])?)?"
    r"(?<![\d.,$£€])(?<![a-z])(?:(?P<year>19[2-9]\d|20[0-4]\d)(?P<span> ?- ?20\d\d)?|(?<![\w])'(?P<short>\d\d))"
    r"(?:(?![.,]?\d|[ _]?(?:cc|ccm|cm3|km|kms|mi|miles|rpm|kg|€|eur|euro)\b)"
    rf"|(?={_LEADING_KM}| euro [1-7](?![.,]?\d)))",
    re.IGNORECASE,
)
_MIN_ENGINE_CC = 600
_MAX_ENGINE_CC = 8400
_MIN_POWER_KW = 25
_MAX_POWER_KW = 1200
_MIN_ODOMETER_KM = 1000  # a smaller distance is more likely an electric range
_MAX_ODOMETER_KM = 1_000_000
_MAX_YEAR_SEARCH_CHARACTERS = 300


def _extract_first_match(text: TextColumn, pattern: str) -> TextColumn:
    """Return the group `value` of each cell's first match. Matches repeat, so they are encoded again."""
    extracted = extract_regex(text.values, pattern)
    if len(extracted) == 1:
        return text.with_values(extracted)
    matches = TextColumn.from_raw_cells(extracted)
    return TextColumn(matches.values, matches.index[text.index])


def fill_missing(
    values: np.ndarray, texts: Iterable[TextColumn], extract: Callable[[TextColumn], np.ndarray]
) -> np.ndarray:
    """Replace the NaNs of `values`, of shape (n_rows,), in place, by applying `extract` to each of `texts` in order."""
    for text in texts:
        missing = np.isnan(values) & text.is_present
        if missing.any():
            values[missing] = extract(text.select_rows(missing))
    return values


def extract_engine_sizes(text: TextColumn, market: Market) -> np.ndarray:
    """Return each row's engine size in cc."""
    cc = _extract_first_match(text, _ENGINE).parse_numbers(
        lambda matched_text: None if _NOT_AN_ENGINE.search(matched_text) else parse_engine(matched_text, market)
    )
    return np.where((cc >= _MIN_ENGINE_CC) & (cc <= _MAX_ENGINE_CC), cc, np.nan)


def extract_powers(text: TextColumn, market: Market) -> np.ndarray:
    """Return each row's power in kW."""

    def parse(matched_text: str) -> float | None:
        # "KM" is horsepower in Poland, and kilometers elsewhere.
        return (
            None
            if matched_text.endswith("KM") and market.code != "PL"
            else parse_power(matched_text.replace("_", " "), market)
        )

    kw = _extract_first_match(text, _POWER).parse_numbers(parse)
    return np.where((kw >= _MIN_POWER_KW) & (kw <= _MAX_POWER_KW), kw, np.nan)


def extract_owners(text: TextColumn, _market: Market) -> np.ndarray:
    """Return 1 for each row that states a first owner."""
    pattern = rf"(?i){_START}(?:{load_vocabulary('values')['first_owner_in_titles']}){_END}".replace("\n", "")
    return np.where(to_bool_mask(match_regex(text.values, pattern)), 1, np.nan)[text.index]


def extract_odometers(text: TextColumn, market: Market) -> np.ndarray:
    """Return each row's odometer in km, from a number with a unit or after a label."""

    def parse(matched_text: str) -> float | None:
        amount = parse_distance(matched_text.replace("_", " "), market)
        return round(amount.value * KM_PER_UNIT[amount.unit]) if amount.unit else None

    def parse_labeled(matched_text: str) -> float | None:
        amount = parse_distance(matched_text.replace("_", " "), market)
        # Swedish ads count in both mil and km.
        unit = amount.unit or (None if market.distance_unit == "mil" else market.distance_unit)
        is_price = parse_price(matched_text, market).unit is not None
        return round(amount.value * KM_PER_UNIT[unit]) if unit and not (amount.error or is_price) else None

    text = text.with_values(replace_regex(text.values, _NUMBER_BEFORE_KM, r";\1"))
    km = _extract_first_match(text, _ODOMETER).parse_numbers(parse)
    km = fill_missing(
        km, [text], lambda remaining: _extract_first_match(remaining, _LABELED_ODOMETER).parse_numbers(parse_labeled)
    )
    return np.where((km >= _MIN_ODOMETER_KM) & (km <= _MAX_ODOMETER_KM), km, np.nan)


@lru_cache(maxsize=100_000)
def _find_years(text: str) -> tuple[int | None, int | None]:
    """Return the first two years in `text`, ignoring expiry dates and generation ranges such as 2017-2020."""
    year_texts = [
        match["year"] or match["short"]
        for match in _YEAR.finditer(text[:_MAX_YEAR_SEARCH_CHARACTERS])
        if not match["expiry"] and not match["span"]
    ]
    valid_years = [year for year in map(parse_year, year_texts) if year and year <= date.today().year + 1]
    first, second, *_ = *valid_years, None, None
    return first, second


def extract_years(text: TextColumn, models: pa.Array) -> np.ndarray:
    """Return each row's first year, or its second if the first equals its entry of `models`, as for a Peugeot 2008."""
    first = text.parse_numbers(lambda cell: _find_years(cell)[0])
    second = text.parse_numbers(lambda cell: _find_years(cell)[1])
    model = TextColumn.from_raw_cells(models).parse_numbers(lambda name: int(name) if name.isdecimal() else None)
    return np.where(first == model, second, first)


@cache
def _build_label_pattern(table: str, local_words: LocalWords) -> str:
    words = "|".join([*load_vocabulary("values")[table].values(), *dict(local_words)]).replace("\n", "")
    return rf"(?i)(?:^|[^A-Za-zа-я])(?P<value>{words}){_END}"


def _fill_matches(
    labels: pa.Array, texts: Iterable[TextColumn], pattern: str, parse: Callable[[str], str | None]
) -> pa.Array:
    for text in texts:
        if labels.null_count and (missing := to_bool_mask(labels.is_null()) & text.is_present).any():
            matches = _extract_first_match(text.select_rows(missing), pattern)
            if matches.values.null_count < len(matches.values):
                labels = pc.replace_with_mask(labels, pa.array(missing), matches.map_values(parse).to_arrow())
    return labels


def fill_labels(labels: pa.Array, texts: Iterable[TextColumn], table: str, local_words: LocalWords) -> pa.Array:
    """Replace the nulls of `labels` with the meaning of the first word of `table` or `local_words` in `texts`."""
    local_labels = dict(local_words)
    pattern = _build_label_pattern(table, local_words)
    return _fill_matches(
        labels, texts, pattern, lambda word: local_labels.get(fold_text(word), get_lexicon(table).find_exact(word))
    )


def find_plugin_hybrids(fuels: pa.Array, texts: list[TextColumn]) -> pa.Array:
    """Relabel a hybrid whose `texts` say "PHEV", since many sites have one fuel for both types."""
    if fuels.null_count == len(fuels):
        return fuels
    is_hybrid = to_bool_mask(pc.equal(fuels, "hybrid"))
    if not is_hybrid.any():
        return fuels
    pattern = rf"(?i)\b(?:{load_vocabulary('values')['fuel_in_titles']['plugin_hybrid']})\b"
    is_plugin = np.zeros(len(fuels), bool)
    for text in texts:
        hybrids = text.select_rows(is_hybrid)
        is_plugin[is_hybrid] |= to_bool_mask(match_regex(hybrids.values, pattern))[hybrids.index]
    return pc.if_else(is_plugin, "plugin_hybrid", fuels)


def fill_transmissions(labels: pa.Array, texts: list[TextColumn], local_words: LocalWords) -> pa.Array:
    labels = fill_labels(labels, texts, "transmission_in_titles", local_words)
    return _fill_matches(labels, texts, _TRANSMISSION_CODE, lambda code: "automatic" if "AT" in code else "manual")
