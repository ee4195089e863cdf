"""Extracts the text of an HTML element that a browser would show as its current value."""

import re
from collections.abc import Iterator
from typing import Any

from parsel import Selector

from carprice.scraper.parsing.values import normalize_text

# Footnote marks, old prices and hidden badges are adjacent to a value, and would be parsed as part of it.
EXCLUDED_TAGS = {"script", "style", "template", "svg", "del", "s", "strike", "sup"}
EXCLUDED_CLASS_PATTERN = re.compile(
    r"(?:^|\s)(?:is-)?hidden(?:\s|$)|line-through|strike|(?<![a-z])old[-_]?price|price[-_]+old"
)
EXCLUDED_STYLE_PATTERN = re.compile(r"display:\s*none|line-through")
INLINE_TAGS = {"b", "strong", "i", "em", "mark"}


def get_text_nodes(node: Selector) -> list[str]:
    """Return the non-empty visible text nodes under `node`, normalized."""
    return [text for raw_text in iterate_raw_text(node.root) if (text := normalize_text(raw_text))]


def get_visible_text(node: Selector) -> str | None:
    """Return the normalized visible text of `node`."""
    return normalize_text(node.root if isinstance(node.root, str) else "".join(iterate_raw_text(node.root)))


def get_first_text(node: Selector, css: str) -> str | None:
    """Return the first non-empty visible text that the selector `css` matches under `node`."""
    return next(filter(None, map(get_visible_text, node.css(css))), None)


def iterate_raw_text(root: Any) -> Iterator[str]:
    """Yield the visible text under the lxml element `root`, with spaces around elements that are not inline."""
    stack = [root]  # unclosed tags can nest a page beyond Python's recursion limit
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node.tag, str) and not _is_excluded(node):
            yield node.text or ""
            for child in reversed(node):
                separator = "" if child.tag in INLINE_TAGS or not isinstance(child.tag, str) else " "
                stack += [separator + (child.tail or ""), child, separator]


def _is_excluded(element: Any) -> bool:
    return bool(
        element.tag in EXCLUDED_TAGS
        or element.get("hidden") is not None
        or EXCLUDED_CLASS_PATTERN.search(element.get("class", "").lower())
        or EXCLUDED_STYLE_PATTERN.search(element.get("style", ""))
    )
