"""Formats an ad's equipment list and description for the cleaner."""

import html
import re
from collections.abc import Iterable
from typing import Any

from carprice.scraper.parsing.values import normalize_text

TAG_PATTERN = re.compile(r"<[a-zA-Z/][^<>]*>")


def join_equipment(names: Iterable[Any]) -> str | None:
    """Return the distinct, non-empty `names`, separated by semicolons."""
    return "; ".join(dict.fromkeys(filter(None, map(normalize_text, names)))) or None


def strip_tags(description: Any) -> str | None:
    """Return the text of an HTML `description`, or None if it is not a string."""
    return html.unescape(TAG_PATTERN.sub(" ", description)) if isinstance(description, str) else None
