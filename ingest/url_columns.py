"""Applies the URL rules of `carprice.core.urls` to whole columns."""

import pyarrow as pa
import pyarrow.compute as pc

from carprice.core import urls as rules


def normalize_urls(urls: pa.Array) -> pa.Array:
    """Return `urls` normalized as by `normalize_url`."""
    if not _has_query_or_fragment(urls):
        return urls
    urls = _substitute(urls, rules.DROP_TRACKING)
    reduced = _substitute(urls, rules.DROP_AMBIGUOUS_TRACKING)
    if not reduced.equals(urls):
        urls = pc.if_else(pc.match_substring_regex(urls, rules.AD_ID_PATTERN), reduced, urls)
    return _substitute(urls, rules.DROP_ANCHOR, rules.DROP_EMPTY_QUERY)


def strip_ambiguous_parameters(urls: pa.Array) -> pa.Array:
    """Return `urls` without the query parameters that may be either IDs or tracking parameters."""
    if not _has_query_or_fragment(urls):
        return urls
    return _substitute(urls, rules.DROP_ALL_AMBIGUOUS, rules.DROP_EMPTY_QUERY)


def _has_query_or_fragment(urls: pa.Array) -> bool:
    characters = bytes(urls.buffers()[2] or b"")
    return b"?" in characters or b"#" in characters


def _substitute(urls: pa.Array, *substitutions: rules.Substitution) -> pa.Array:
    for pattern, replacement in substitutions:
        # Matching is several times faster than replacing, and most columns need few of the substitutions.
        if pc.match_substring_regex(urls, pattern).true_count:
            urls = pc.replace_substring_regex(urls, pattern, replacement)
    return urls
