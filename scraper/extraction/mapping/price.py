"""Decides which columns hold the asking price, and in which unit."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from carprice.core.markets import get_currencies
from carprice.ingest.parsing.prices import parse_currency, parse_price
from carprice.ingest.schema_inference.headers import parse_header_unit
from carprice.scraper.extraction.layout import FieldSource, Representation
from carprice.scraper.extraction.mapping.column_keys import PriceRank
from carprice.scraper.extraction.mapping.columns import PageColumn, VisibleAmounts
from carprice.scraper.extraction.terms import find_terms, split_key
from carprice.scraper.extraction.value_types import ValueType, classify_value

_MIN_MEDIAN_PRICE = 50
_MAX_CANDIDATES = 30
_MIN_VISIBLE_SHARE = 0.5
_MIN_VISIBLE_COUNT = 3
_MIN_AGREEMENT = 0.95
# Beside a larger amount, one below this share of it is a rate, a fee or a saving.
_MAX_RATE_RATIO = 0.3
_ROUNDING_TOLERANCE = 0.03
# A second amount that fewer of the ads have leaves only those without a price. Otherwise the page is rejected.
_MAX_VETOED_SHARE = 0.25
_CENT = 0.01
# No list of ordinary cars has a higher median price, and no list of any cars has one four times as high.
_MAX_ORDINARY_PRICE_USD = 150_000
_MAX_EXOTIC_PRICE_FACTOR = 4
_MIN_ORDINARY_ODOMETER = 20_000


@dataclass(eq=False)
class _Candidate:
    column: PageColumn
    rank: PriceRank
    is_formatted: bool
    scale: float = 1
    visible_count: int = 0

    @cached_property
    def currency(self) -> str | None:
        """The currency that the key or the first value names."""
        column = self.column
        if self.is_formatted:
            return parse_price(column.sample[0], column.market).unit
        return parse_header_unit(_join_keys(column), "price", column.market).name

    @property
    def amounts(self) -> dict[int, float]:
        return {index: number * self.scale for index, number in self.column.numbers.items()}


@dataclass
class PriceMapping:
    sources: list[FieldSource] = field(default_factory=list)
    rivals: list[PageColumn] = field(default_factory=list)  # if the price is ambiguous
    is_visible: bool = False


def map_price(
    columns: Sequence[PageColumn],
    representation: Representation,
    visible: VisibleAmounts | None,
    default_currency: str | None,
    median_odometer: float,
) -> PriceMapping:
    """Return the price's sources in order of precedence, or the columns that cannot be told apart.

    `default_currency` is that of the page's market, if known. With `median_odometer` it tells whether bare numbers
    are too high to be anything but cents.
    """
    candidates = [candidate for column in columns if (candidate := _create_candidate(column))][:_MAX_CANDIDATES]
    _detect_cents(candidates)
    if representation is Representation.STATE:
        candidates = _replace_rounded(_check_visibility(candidates, visible) if visible else candidates, columns)
    candidates = [item for item in candidates if not any(_is_conversion_of(item, other) for other in candidates)]
    candidates = [item for item in candidates if not any(_is_rate_of(item, other) for other in candidates)]
    if not candidates:
        return PriceMapping()
    main = max(candidates, key=_rank_as_main)
    excess = _compute_excess(main, columns, default_currency)
    if excess > 1:
        if excess < _MAX_EXOTIC_PRICE_FACTOR and median_odometer < _MIN_ORDINARY_ODOMETER:
            return PriceMapping(rivals=[main.column])
        for candidate in candidates:
            if candidate.scale == 1 and not candidate.is_formatted:
                candidate.scale = _CENT
    ordered, rivals = _order_candidates(main, candidates, representation)
    if any(len(rival.column.cells) > _MAX_VETOED_SHARE * len(main.column.cells) for rival in rivals):
        return PriceMapping(rivals=[candidate.column for candidate in (main, *rivals)])
    vetoes = [FieldSource(rival.column.path, is_veto=True) for rival in rivals]
    sources = [_create_source(candidate, candidates, columns, visible) for candidate in ordered]
    return PriceMapping(vetoes + sources, is_visible=main.visible_count > 0)


def _order_candidates(
    main: _Candidate, candidates: Sequence[_Candidate], representation: Representation
) -> tuple[list[_Candidate], list[_Candidate]]:
    """Return the candidates that give the price, in order of precedence, and those that contradict `main`."""
    overrides = []
    fallbacks = []
    rivals = []
    for other in candidates:
        if other is main:
            continue
        ratios = _compute_ratios(other, main)
        if ratios and _overrides(other, main, ratios):
            overrides.append(other)
        elif _is_fallback(other, main, ratios, representation):
            fallbacks.append(other)
        elif ratios and _is_rival(other, main, ratios):
            rivals.append(other)
    fallbacks.sort(key=lambda item: (-item.rank, item.column.median * item.scale))
    return [*overrides, main, *fallbacks], rivals


def _is_conversion_of(candidate: _Candidate, other: _Candidate) -> bool:
    """Return whether `candidate` gives the amounts of `other` in a currency that is less likely to be the seller's."""
    if candidate.currency in (None, other.currency):
        return False
    ratios = _compute_ratios(candidate, other)
    if not ratios or _is_equal(ratios) or max(ratios) > (1 + _ROUNDING_TOLERANCE) * min(ratios):
        return False
    if other.currency is None:
        return other.rank >= PriceRank.PLAIN and len(ratios) > 1 and not candidate.is_formatted
    preferred = (*candidate.column.market.currencies, *get_currencies())
    return preferred.index(other.currency) < preferred.index(candidate.currency)


def _compute_excess(main: _Candidate, columns: Sequence[PageColumn], default_currency: str | None) -> float:
    """Return the median as a multiple of the highest ordinary one, or 0 if the numbers cannot be unmarked cents."""
    column = main.column
    if main.is_formatted or main.visible_count or main.scale != 1 or column.key.value_type is not None:
        return 0
    if any(number % 100 for number in column.numbers.values()):
        return 0
    stated = (
        parse_currency(other.sample[0], column.market.currencies) for other in filter(is_currency_column, columns)
    )
    code = main.currency or next(stated, default_currency)
    return column.median / get_currencies()[code].units_per_usd[1] / _MAX_ORDINARY_PRICE_USD if code else 0


def _rank_as_main(candidate: _Candidate) -> tuple[int, ...]:
    """A reduced or gross price ranks below the plain one here. It overrides that only if its values bear it out."""
    rank = candidate.rank
    return min(rank, PriceRank.PLAIN), len(candidate.column.numbers), rank is PriceRank.PLAIN, candidate.is_formatted


def _is_fallback(
    candidate: _Candidate, main: _Candidate, ratios: Sequence[float], representation: Representation
) -> bool:
    """Return whether `candidate` is the price of the rows that have no value in `main`."""
    if not ratios:
        is_named = candidate.rank >= min(main.rank, PriceRank.SECONDARY)
        return is_named or representation is Representation.CARDS
    if main.rank is PriceRank.REDUCED and candidate.rank is PriceRank.SECONDARY:
        return min(ratios) >= 1
    return _is_equal(ratios) and candidate.rank >= min(main.rank, PriceRank.SECONDARY)


def _create_candidate(column: PageColumn) -> _Candidate | None:
    rank = column.key.price_rank
    if rank is PriceRank.EXCLUDED or (
        column.key.get_confidence("year") and column.compute_type_share(ValueType.YEAR) == 1
    ):
        return None
    if column.compute_type_share(ValueType.MONEY) >= 0.5:
        is_labeled = column.key.value_type is None and column.compute_share(partial(_has_other_label, column)) > 0.5
        candidate = None if is_labeled else _Candidate(column, rank, is_formatted=True)
    elif rank > PriceRank.UNNAMED and column.compute_type_share(ValueType.NUMBER, ValueType.YEAR) >= 0.5:
        scale = parse_header_unit(_join_keys(column), "price", column.market).scale or 1
        candidate = _Candidate(column, rank, is_formatted=False, scale=scale)
    else:
        candidate = None
    return candidate if candidate and column.median * candidate.scale >= _MIN_MEDIAN_PRICE else None


def _has_other_label(column: PageColumn, text: str) -> bool:
    return not find_terms(classify_value(text, column.market).label).isdisjoint(("not_price", "not_price_key"))


def _join_keys(column: PageColumn) -> str:
    keys = column.path if column.key.value_type is None else column.path[1:2]
    return " ".join(word for key in keys[-2:] for word in split_key(key))


def _compute_ratios(candidate: _Candidate, other: _Candidate) -> list[float]:
    other_amounts = other.amounts
    return [amount / other_amounts[index] for index, amount in candidate.amounts.items() if index in other_amounts]


def _is_equal(ratios: Sequence[float]) -> bool:
    return sum(abs(ratio - 1) < 0.001 for ratio in ratios) >= _MIN_AGREEMENT * len(ratios)


def _detect_cents(candidates: Sequence[_Candidate]) -> None:
    for candidate in candidates:
        for other in candidates:
            if other.is_formatted and not candidate.is_formatted and candidate.scale == 1:
                ratios = _compute_ratios(candidate, other)
                if ratios and _is_equal([ratio * _CENT for ratio in ratios]):
                    candidate.scale = _CENT


def _replace_rounded(candidates: Sequence[_Candidate], columns: Sequence[PageColumn]) -> list[_Candidate]:
    """Replace each candidate such as "3.53 Lakh" or "$25k" by a column that has its amounts exactly."""
    replaced: dict[PageColumn, _Candidate] = {}
    for candidate in candidates:
        market = candidate.column.market
        is_rounded = any(parse_price(text, market).is_scaled for text in candidate.column.sample)
        exact = next((column for column in columns if _is_exact_form(column, candidate)), None) if is_rounded else None
        if exact:
            replaced[exact] = replace(
                candidate, column=exact, is_formatted=False, rank=max(candidate.rank, exact.key.price_rank)
            )
        else:
            replaced.setdefault(candidate.column, candidate)
    return list(replaced.values())


def _is_exact_form(column: PageColumn, rounded: _Candidate) -> bool:
    if column.key.price_rank is PriceRank.EXCLUDED or not all(map(str.isdecimal, column.sample)):
        return False
    amounts = rounded.amounts.items()
    return all(abs(column.numbers.get(index, 0) - amount) <= _ROUNDING_TOLERANCE * amount for index, amount in amounts)


def _count_shown(candidate: _Candidate, shown: Collection[int], scale: float) -> int:
    """Return how many of the amounts are shown, or 0 if so few are that it may be chance."""
    amounts = {round(number * scale) for number in candidate.column.numbers.values()}
    count = sum(amount in shown for amount in amounts)
    is_enough = count >= _MIN_VISIBLE_SHARE * len(amounts) or count >= max(_MIN_VISIBLE_COUNT, len(shown) / 4)
    return count if is_enough else 0


def _check_visibility(candidates: list[_Candidate], visible: VisibleAmounts) -> list[_Candidate]:
    """Keep the candidates that the page shows as prices. If it shows none, drop those it shows as something else."""
    for candidate in candidates:
        candidate.visible_count = _count_shown(candidate, visible.prices, candidate.scale)
        cents_count = 0 if candidate.is_formatted else _count_shown(candidate, visible.prices, _CENT)
        if cents_count > candidate.visible_count:
            candidate.scale = _CENT
            candidate.visible_count = cents_count
    if not any(candidate.visible_count for candidate in candidates):
        return [item for item in candidates if not _count_shown(item, visible.other_amounts, item.scale)]
    shown = [candidate for candidate in candidates if candidate.visible_count]
    return [candidate for candidate in shown if not any(_is_shown_instead(other, candidate) for other in shown)]


def _is_shown_instead(other: _Candidate, candidate: _Candidate) -> bool:
    return other.visible_count > candidate.visible_count and len(other.column.numbers) <= len(candidate.column.numbers)


def _is_rate_of(candidate: _Candidate, other: _Candidate) -> bool:
    if candidate is other or candidate.rank > max(other.rank, PriceRank.UNKNOWN):
        return False
    ratios = _compute_ratios(candidate, other)
    # An unformatted amount that is exactly 100 times another is that amount in cents.
    return (
        bool(ratios)
        and statistics.median(ratios) < _MAX_RATE_RATIO
        and not _is_equal([ratio / _CENT for ratio in ratios])
    )


def _is_second_amount(candidate: _Candidate, main: _Candidate) -> bool:
    """Return whether `candidate` is a further amount in elements like those of `main`, in only some cards."""
    is_alike = candidate.column.key.value_type is not None and candidate.column.path[:-1] == main.column.path[:-1]
    return is_alike and len(candidate.column.cells) < len(main.column.cells)


def _overrides(candidate: _Candidate, main: _Candidate, ratios: Sequence[float]) -> bool:
    if candidate.rank is PriceRank.GROSS:
        return main.rank is not PriceRank.GROSS and min(ratios) >= 1
    is_reduction = (candidate.rank is PriceRank.REDUCED and main.rank is not PriceRank.REDUCED) or _is_second_amount(
        candidate, main
    )
    return is_reduction and max(ratios) <= 1


def _is_rival(candidate: _Candidate, main: _Candidate, ratios: Sequence[float]) -> bool:
    if candidate.rank < main.rank or _is_equal(ratios):
        return False
    if candidate.rank is PriceRank.REDUCED and main.rank is PriceRank.PLAIN and min(ratios) >= 1:
        return False  # a "final" price that adds fees
    # A higher amount that only some of the ads have is their former price.
    is_former_price = min(ratios) >= 1 and len(candidate.column.numbers) < len(main.column.numbers)
    return not is_former_price


def _create_source(
    candidate: _Candidate,
    candidates: Sequence[_Candidate],
    columns: Sequence[PageColumn],
    visible: VisibleAmounts | None,
) -> FieldSource:
    column = candidate.column
    currency = None
    if not candidate.is_formatted:
        currency = candidate.currency
        if not currency and not any(map(is_currency_column, columns)):
            currency = _find_shown_sign(candidate, candidates, visible)
    basis = next((other.path for other in columns if _is_price_basis(other, column)), ())
    return FieldSource(column.path, currency, basis, candidate.scale)


def _find_shown_sign(
    candidate: _Candidate, candidates: Sequence[_Candidate], visible: VisibleAmounts | None
) -> str | None:
    """Return the one currency sign with which the page or the record formats the amounts of `candidate`."""
    signs = dict(visible.prices) if visible else {}
    for other in candidates:
        if other.is_formatted:
            column = other.column
            signs |= {
                round(amount): classify_value(column.cells[index], column.market).unit
                for index, amount in other.amounts.items()
            }
    shown = {signs.get(round(amount)) for amount in candidate.amounts.values()} - {None, ""}
    return shown.pop() if len(shown) == 1 else None


def _is_price_basis(column: PageColumn, price: PageColumn) -> bool:
    """Return whether `column` is a sibling such as "priceType", which may say that an amount is monthly."""
    is_sibling = price.key.value_type is None and column.path[:-1] == price.path[:-1]
    return (
        is_sibling
        and "price" in column.key.terms
        and "price_basis" in find_terms(column.path[-1])
        and not column.numbers
    )


def is_currency_column(column: PageColumn) -> bool:
    is_named = "currency" in column.key.terms and not column.key.is_foreign and "not_price" not in column.key.terms
    is_beside_price = "price" in column.key.terms and column.key.value_type is None
    return (is_named or is_beside_price) and column.compute_type_share(ValueType.CURRENCY) > 0.9
