"""The public functions for parsing a table of names or a single name."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.config.aliases import cache_by_aliases
from carprice.ingest.names.catalog import find_year_like_models
from carprice.ingest.names.model_matcher import find_first_informative
from carprice.ingest.names.resolver import NameResolver, ResolvedName, tokenize_cell
from carprice.ingest.parsing.regex import replace_regex

_INPUT_COLUMNS = ("title", "make", "model", "trim")
_OUTPUT_COLUMNS = ("make", "model", "trim", "not_a_car")
_RESOLVER_CACHE_SIZE = 8  # a server alternates between its markets


class FrozenModels(Mapping[str, tuple[str, ...]]):
    """Models by make, in a hashable form. A caller that parses many names passes it, to save sorting them each time."""

    def __init__(self, models_by_make: Mapping[str, Collection[str]]) -> None:
        self._models = {make: tuple(sorted(models)) for make, models in sorted(models_by_make.items())}
        self._hash = hash(tuple(self._models.items()))

    def __getitem__(self, make: str) -> tuple[str, ...]:
        return self._models[make]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __hash__(self) -> int:
        return self._hash


def split_names(
    names: pa.Table,
    *,
    file_name: str | None = None,
    known_models: Mapping[str, Collection[str]] | None = None,
    market: str | None = None,
) -> pa.Table:
    """Return a table of `make, model, trim, not_a_car` with one row per row of `names`.

    `names` has any of the columns `title, make, model, trim, url`. `file_name` may supply a missing make,
    `known_models` lists the stored models by make, and `market` selects among makes that share a model name.
    """
    resolver = _get_resolver(file_name, market, known_models)
    nulls = pa.nulls(names.num_rows, pa.string())
    texts = [_cast_to_string(names[name]) if name in names.column_names else nulls for name in _INPUT_COLUMNS]
    texts[0] = _strip_years(texts[0])
    resolved, row_codes = _resolve_distinct_rows(resolver, [*texts, nulls])
    if "url" in names.column_names:
        # URLs are unique and so defeat the cache. Parse them only for rows whose name is uncertain.
        uncertain_rows = np.flatnonzero(~np.array([name.is_certain for name in resolved], bool)[row_codes])
        slugs = _extract_slugs(_cast_to_string(names["url"]).take(uncertain_rows))
        url_resolved, url_codes = _resolve_distinct_rows(
            resolver, [*(text.take(uncertain_rows) for text in texts), slugs]
        )
        row_codes[uncertain_rows] = url_codes + len(resolved)
        resolved += url_resolved
    indices = pa.array(row_codes)
    return pa.table(
        {
            field: pa.array([name[index] for name in resolved], pa.string()).take(indices)
            for index, field in enumerate(_OUTPUT_COLUMNS)
        }
    )


def split_name(
    text: str, *, market: str | None = None, known_models: Mapping[str, Collection[str]] | None = None
) -> ResolvedName:
    """Return the canonical name for `text`: "vw golf gti" is Volkswagen, Golf, GTI."""
    return _get_resolver(None, market, known_models).resolve(text, None, None, None, None)


def classify_name(cell: str) -> Literal["make", "model", "title"] | None:
    """Return "make" for a make alone, "title" for a make with more text, "model" for a leading model, or None."""
    result = _get_resolver().parser.parse(tokenize_cell(cell))
    if result.make is None:
        return None
    if not result.has_explicit_make:
        return "model" if result.is_leading else None
    if result.model:
        return "title"
    if not result.is_leading:
        return None
    return "make" if find_first_informative(result.remainder) == len(result.remainder) else "title"


def _get_resolver(
    file_name: str | None = None, market: str | None = None, known_models: Mapping[str, Collection[str]] | None = None
) -> NameResolver:
    if not known_models:
        return _create_resolver(file_name, market, None)
    frozen_models = known_models if isinstance(known_models, FrozenModels) else FrozenModels(known_models)
    return _create_resolver(file_name, market, frozen_models)


# The batches of a file repeat the same names, so they share one resolver and its cache.
@cache_by_aliases(max_size=_RESOLVER_CACHE_SIZE)
def _create_resolver(file_name: str | None, market: str | None, known_models: FrozenModels | None) -> NameResolver:
    return NameResolver(file_name, market, known_models or {})


def _cast_to_string(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.string()).combine_chunks()


def _strip_years(titles: pa.Array) -> pa.Array:
    """Remove a leading or trailing year, so that titles that differ only in it are parsed once."""
    encoded = pc.dictionary_encode(titles)
    return replace_regex(encoded.dictionary, _build_outer_year_pattern(), "").take(encoded.indices)


@cache
def _build_outer_year_pattern() -> str:
    years = "|".join(year for year in map(str, range(1950, 2040)) if year not in find_year_like_models())
    return rf"^(?:{years}) | (?:{years})$"


def _resolve_distinct_rows(resolver: NameResolver, columns: list[pa.Array]) -> tuple[list[ResolvedName], np.ndarray]:
    """Return the name of each distinct row, and an array of shape (n_rows,) of indices into that list."""
    row_codes = np.zeros(len(columns[0]), np.int64)
    if len(row_codes) == 1:
        return list(map(resolver.resolve, *(column.to_pylist() for column in columns))), row_codes
    for column in columns:
        if column.null_count < len(column):
            encoded = pc.dictionary_encode(column, null_encoding="encode")
            pairs = row_codes * len(encoded.dictionary) + encoded.indices.to_numpy()
            row_codes = pc.dictionary_encode(pa.array(pairs)).indices.to_numpy().astype(np.int64)
    representative_rows = np.zeros(row_codes.max(initial=-1) + 1, np.int64)
    representative_rows[row_codes] = np.arange(len(row_codes))
    return list(map(resolver.resolve, *(column.take(representative_rows).to_pylist() for column in columns))), row_codes


def _extract_slugs(urls: pa.Array) -> pa.Array:
    """Return the words of each URL's path, without the host, query and IDs."""
    paths = pc.replace_substring_regex(urls, r"^(\w+:)?//[^/]*|^www\.[^/]*|[?#].*|\.\w{3,4}$|\w*\d{5}\w*", "")
    return pc.replace_substring_regex(pc.replace_substring(paths, "/", " "), r"[-+]|%20", "_")
