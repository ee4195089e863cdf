"""Parses the reconditioning cost and the margin of an offer, as people type them in a market."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

from carprice.core.errors import CarpriceError, OptionHint
from carprice.ingest.parsing.lexicon import fold_text
from carprice.ingest.parsing.numbers import find_number_tokens
from carprice.ingest.parsing.prices import parse_currency
from carprice.ingest.readers.classifieds.queries import ungroup_digits
from carprice.services.market_registry import ValuedMarket

DEFAULT_MARGIN = "10%"
MAX_AMOUNT = 10**12

_PERCENTAGE = re.compile(r"(\d+(?:[.,]\d+)?) ?%|% ?(\d+(?:[.,]\d+)?)")
_NO_CENTS = re.compile(r"^(?:[.,]? ?[-–—]+|/[-=])")  # 1'200.–, 1.200,- and 15,000/-


@dataclass(frozen=True)
class OfferTerms:
    """Amounts in the market's currency. The margin is `margin_percent` of the resale value if that is set."""

    reconditioning: int
    margin_amount: int = 0
    margin_percent: Decimal | None = None

    def compute_margin(self, resale_value: int) -> int:
        if self.margin_percent is None:
            return self.margin_amount
        return math.ceil(resale_value * self.margin_percent / 100)


def parse_offer_terms(reconditioning: str | None, margin: str | None, market: ValuedMarket) -> OfferTerms:
    """Parse an amount such as "$1,200" or "1.2k", and an amount or a percentage. A blank text is the default."""
    reconditioning_hint = OptionHint("reconditioning", "800")
    cost, _ = _parse_amount((reconditioning or "").strip() or "0", market, reconditioning_hint)
    margin = (margin or "").strip() or DEFAULT_MARGIN
    if match := _PERCENTAGE.fullmatch(fold_text(margin)):
        percent = Decimal((match[1] or match[2]).replace(",", "."))
        if percent >= 100:
            raise _build_error(margin, "a percentage under 100%", OptionHint("margin", DEFAULT_MARGIN))
        return OfferTerms(cost, margin_percent=percent)
    amount, has_currency = _parse_amount(margin, market, OptionHint("margin", DEFAULT_MARGIN))
    if 0 < amount < 100 and not has_currency:
        expected = "a percent sign or a currency, since a number under 100 may mean either"
        raise _build_error(margin, expected, OptionHint("margin", DEFAULT_MARGIN))
    return OfferTerms(cost, amount)


def _parse_amount(text: str, market: ValuedMarket, hint: OptionHint) -> tuple[int, bool]:
    """Return the amount, rounded up, and whether `text` names its currency. Any other word is an error."""
    tokens = find_number_tokens(fold_text(ungroup_digits(text)), market.conventions)
    if len(tokens) != 1 or not 0 <= tokens[0].value <= MAX_AMOUNT:
        raise _build_error(text, f"one amount in {market.currency}, from 0 to {MAX_AMOUNT:,}", hint)
    [token] = tokens
    symbols = [symbol for symbol in (token.before.strip(), _NO_CENTS.sub("", token.after).strip()) if symbol]
    preferred = (market.currency, *market.conventions.currencies)
    if any(parse_currency(symbol, preferred) != market.currency for symbol in symbols):
        raise _build_error(text, f"an amount in {market.currency}", hint)
    return math.ceil(round(token.value, 2)), bool(symbols)


def _build_error(text: str, expected: str, hint: OptionHint) -> CarpriceError:
    return CarpriceError(f'Invalid {hint.option} "{text}": expected {expected}.', hint=hint)
