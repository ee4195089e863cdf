"""Keeps text from ads and files inert in terminals, pages and spreadsheets."""

import json
import re

# A plain negative number is data, not a formula, and would stop being a number if it were quoted.
_FORMULA = re.compile(r"\t|(?!-(?:0|[1-9]\d*)(?:[.,]\d+)?\Z)\s*[-+=@]")
_OUTSIDE_PRINTABLE_ASCII = re.compile(r"[^ -~]")
# Zero-width non-joiner and joiner: Persian and Indic spelling depends on them, and they cannot reorder text.
_JOINERS = "\u200c\u200d"


def is_control_character(character: str) -> bool:
    """Return whether `character` is a C0 or C1 control, a bidirectional override, or otherwise not printable."""
    return not character.isprintable() and character not in _JOINERS


def replace_control_characters(text: str, keep: str = "") -> str:
    """Replace each control character that is not in `keep` with a space."""
    if text.isprintable():
        return text
    return "".join(" " if is_control_character(char) and char not in keep else char for char in text)


def escape_json_control_characters(encoded: str) -> str:
    """Rewrite the control characters of single-line JSON as `\\u` escapes, which decode to the same value."""
    if encoded.isprintable():
        return encoded
    return _OUTSIDE_PRINTABLE_ASCII.sub(_escape_json_character, encoded)


def escape_spreadsheet_cell(text: str) -> str:
    """Return `text` without control characters, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    # The csv module does not quote a lone carriage return, which would start a new row.
    text = replace_control_characters(text.replace("\r\n", "\n"), keep="\t\n")
    return f"'{text}" if _FORMULA.match(text) else text


def finalize_template_value(value: object) -> object:
    """Replace control characters in each value that a Jinja template prints. Use it as `Environment(finalize=...)`."""
    # Markup, a subclass of str, is HTML that was built from values that have passed through here already.
    return replace_control_characters(value, keep="\t\n\N{NO-BREAK SPACE}") if type(value) is str else value


def _escape_json_character(match: re.Match[str]) -> str:
    character = match[0]
    return json.dumps(character)[1:-1] if is_control_character(character) else character
