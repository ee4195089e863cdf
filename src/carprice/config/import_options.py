"""The options of an import, and the parsers of their values."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime

from carprice.core.errors import CarpriceError

PRICE_KINDS = ("asking", "sold", "auction")


@dataclass(frozen=True)
class ImportOptions:
    """The user's options for a file, from the command line or a `[[folder]]` table.

    The field names are stored in `imports.options` and read back by `reclean`, so they must not change.
    """

    market: str | None = None
    as_of: date | None = None
    source: str | None = None
    currency: str | None = None
    column_map: dict[str, str] = field(default_factory=dict)
    price_kind: str | None = None
    snapshot: bool = False
    own: bool = False


def parse_import_options(
    market: str | None = None,
    as_of: date | str | None = None,
    source: str | None = None,
    currency: str | None = None,
    column_map: dict[str, str] | None = None,
    price_kind: str | None = None,
    snapshot: bool = False,
    own: bool = False,
) -> ImportOptions:
    """Validate and normalize the options as the user entered them. An empty string means unset."""
    return ImportOptions(
        market=parse_market_code(market),
        as_of=parse_date(as_of, "as_of") if as_of else None,
        source=strip_to_none(source),
        currency=parse_currency_code(currency),
        column_map=column_map or {},
        price_kind=_parse_price_kind(price_kind) if price_kind else None,
        snapshot=snapshot,
        own=own,
    )


def parse_market_code(text: str | None) -> str | None:
    """Return `text` as an ISO 3166 country code, or None if it is blank. "UK" is accepted for "GB"."""
    code = _parse_iso_code(text, "market", example="GB")
    return "GB" if code == "UK" else code


def parse_currency_code(text: str | None) -> str | None:
    """Return `text` as an ISO 4217 currency code, or None if it is blank."""
    return _parse_iso_code(text, "currency", example="EUR")


def strip_to_none(text: str | None) -> str | None:
    """Return `text` without surrounding whitespace, or None if it is blank."""
    return (text or "").strip() or None


def _parse_iso_code(text: str | None, option: str, *, example: str) -> str | None:
    code = (text or "").strip().upper()
    length = len(example)
    if code and not re.fullmatch(f"[A-Z]{{{length}}}", code):
        raise CarpriceError(f'Invalid {option} "{text}": expected an ISO code of {length} letters, such as {example}.')
    return code or None


def parse_date(value: date | str, option: str) -> date:
    """Return the ISO date `value`. Raise `CarpriceError`, which names `option`, if it is not one."""
    try:
        return datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise CarpriceError(f'Invalid {option} "{value}": expected a date in YYYY-MM-DD format.') from None


def _parse_price_kind(text: str) -> str:
    if text.lower() not in PRICE_KINDS:
        raise CarpriceError(f'Invalid price_kind "{text}": expected one of {", ".join(PRICE_KINDS)}.')
    return text.lower()
