"""Redacts phone numbers, e-mail addresses, the names beside them, street addresses and IBANs."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.names import classify_name, split_name
from carprice.ingest.parsing.addresses import build_address_prefilter, compile_address_pattern
from carprice.ingest.parsing.regex import PrefilteredPattern, match_regex
from carprice.ingest.parsing.text_column import transform_where

_CUE = (
    r"(?:t[eé]l(?:[eé]phone|efon[oe]?|efoon)?|phone|ph|call|text|txt|sms|mob(?:ile?)?|cell?|whats ?app|viber|e-?mail"
    r"|contacte?[rz]?|kontakt|handy|appele[rz]|llamar|ring|ask for|тел(?:ефон)?|звоните|电话|電話|전화)"
)
_NAME = r"(?:(?:Mr|Mrs|Ms|Mme|M|Herr|Frau)\.? )?[A-ZÀ-Þ][a-zß-ÿ]+(?: [A-ZÀ-Þ][a-zß-ÿ]+)?"
_EMAIL = r"[\w.+-]{1,64}(?:@| ?[(\[]at[)\]] ?)[\w-]{1,63}(?:\.[\w-]{1,63}){0,4}\.[^\W\d_]{2,}"
_YEAR = r"(?:19|20)\d\d\b"
_NOT_A_QUANTITY = r"(?![.,]?\d| ?(?i:km|mi\b|miles|cc|rpm|kg|€|eur|руб|₽))"
_PHONE = "|".join(
    (
        r"(?:\+|\b00|wa\.me/)[1-9](?:[ ().-]{0,2}\d){7,13}",  # international
        # 202-555-0143, 8 916 123-45-67. No North American area code ends in 11, as "911 996 3400" would.
        r"(?:\b[178][ -]?)?\(?\b(?![2-9]11 \d{3} \d{4})\d{3}\)?[ .-]{0,2}\d{3}[ .-](?:\d{4}|\d\d[ -]\d\d)\b",
        r"\(\d{2,5}\) ?\d{3,5}[ -]?\d{3,5}\b",  # (11) 98765-4321
        rf"\b(?!\d\d[./-]\d\d[./-]{_YEAR}|\d\d[./]{_YEAR})0[1-9](?:[ /.-]{{0,3}}\d){{7,11}}\b",  # with a trunk 0
        rf"\b(?!\d{{4}}0 \d{{4}}0)[6-9]\d{{4}}[ -]\d{{5}}\b{_NOT_A_QUANTITY}",  # 98765 43210
        rf"\b(?!\d\d[05]0.\d\d[05]0|\d00[78] )[2-9](?<!2)\d{{3}}[ -](?!{_YEAR})\d{{4}}\b{_NOT_A_QUANTITY}",  # 5700 0001
        rf"\b[5-9]\d\d(?:[ -]\d{{3}}[ -](?!000)\d{{3}}|(?: \d\d){{3}})\b{_NOT_A_QUANTITY}",  # 600 123 456
        rf"\b[2-9]\d\d-(?!{_YEAR}|\d\d00)\d{{4}}\b",  # 555-0143
        rf"(?<![\d.,/=#_-])\b\d{{8,13}}\b(?<!000){_NOT_A_QUANTITY}",
    )
)
_ANY_NUMBER = r"[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,14}"
_OWNER_NAME = rf"(?: ?\({_NAME}\))?"
_CONTACT = PrefilteredPattern(
    rf"\b(?i:{_CUE})(?![a-z])[ .:]*(?:{_NAME}[ ,:]*(?:(?:at|on|au|unter|al) )?)?(?:{_EMAIL}|{_ANY_NUMBER}){_OWNER_NAME}"
    rf"|\b(?i:ask for|contact|call)[ :]+(?!For\b|Price|Now|Us\b|Seller|Dealer){_NAME}"
    rf"|(?:{_EMAIL}|{_PHONE}){_OWNER_NAME}"
)
# Prefilters that Arrow runs on every cell, so that the slower Python patterns see only a few.
_MAY_HOLD_CONTACT = r"@|[(\[]at[)\]]|\d(?:[ _()./-]{0,3}\d){6}|(?i:ask for|contact|call)[ :]"
_NUMBER_OR_DATE = (
    r"^(?:-?\d{1,7}(?:\.\d+)?|[1-9]\d+000|(?:19|20)\d\d[01]\d[0-3]\d"
    r"|(?:\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4})(?:[T ]\d\d?:[\d:.+Z -]*)?)$"
)
_MAX_MODEL_DIGITS = 4
_URL = r"^https?://\S+$"
_CONTACT_IN_URL = r"@\w+\.|wa\.me|phone|tel[=:]"


def _find_leading_model(match: re.Match[str]) -> str | None:
    """Return the first number of `match` if it is a model of the preceding make: "Porsche 718 982 2497"."""
    model = match[0].partition(" ")[0]
    previous_word = match.string[: match.start()].rstrip(" ").rpartition(" ")[2]
    is_after_make = len(model) <= _MAX_MODEL_DIGITS and model.isdigit() and classify_name(previous_word) == "make"
    return model if is_after_make and split_name(f"{previous_word} {model}").is_certain else None


def _remove_contacts(text: str) -> str:
    remainder = ""
    position = 0
    while match := _CONTACT.search(text, position):
        model = _find_leading_model(match)
        remainder += text[position : match.start()] + (model or " ")
        position = match.start() + len(model) if model else match.end()
    return remainder + text[position:]


def redact_text(text: str) -> str | None:
    """Return `text` without personal data, or None if nothing remains."""
    return _redact_contacts(_redact_addresses(text) or "") or None


def _normalize_remainder(text: str, remainder: str) -> str | None:
    return text if remainder == text else " ".join(remainder.split()).strip(" ,;:-/|") or None


def _redact_addresses(text: str) -> str | None:
    return _normalize_remainder(text, compile_address_pattern().sub(" ", text))


def _redact_contacts(text: str) -> str | None:
    remainder = _remove_contacts(text)
    # Some sites write every space as an underscore.
    if "_" in remainder and _CONTACT.search(spaced := remainder.replace("_", " ")):
        remainder = _remove_contacts(spaced)
    return _normalize_remainder(text, remainder)


def redact_cells(cells: pa.Array) -> pa.Array:
    """Return the string array `cells` without personal data, with null where nothing remains."""

    def match_cells(pattern: str) -> pa.Array:
        return match_regex(cells, pattern)

    cells = transform_where(cells, match_cells(build_address_prefilter()), _redact_addresses)
    is_candidate = match_cells(_MAY_HOLD_CONTACT)
    if not is_candidate.true_count:
        return cells
    is_exempt = pc.or_(match_cells(_NUMBER_OR_DATE), pc.and_not(match_cells(_URL), match_cells(_CONTACT_IN_URL)))
    is_candidate = pc.and_not(is_candidate, is_exempt)
    # A long bare number may be a phone number. A whole column can hold them, so Arrow sets them to null.
    is_bare_number = pc.and_(is_candidate, match_cells(r"^\+?\d{8,13}(?:\.0)?$")).fill_null(False)
    return transform_where(
        pc.if_else(is_bare_number, pa.scalar(None, pa.string()), cells),
        pc.and_not(is_candidate, is_bare_number),
        _redact_contacts,
    )
