"""The methods of `Client` that correct ads and manage sources."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from numbers import Integral, Real

import numpy as np
import pandas as pd
from sqlalchemy import Engine

from carprice.api.arguments import require_type
from carprice.api.errors import InputError
from carprice.jobs import correct_ads, manage_sources
from carprice.jobs.correct_ads import CorrectionResult
from carprice.services.corrections import CORRECTIONS_SQL, AdSelection
from carprice.services.sources import SOURCES_SQL

Ids = int | Iterable[int]
FieldValue = str | float | bool | None


class CorrectionsMixin(ABC):
    """Corrections last through later imports, crawls, `reclean` and `undo`. docs/corrections.md has the rules."""

    _engine: Engine

    @abstractmethod
    def read_sql(self, query: str, /, **parameters: object) -> pd.DataFrame: ...

    @abstractmethod
    def _start_operation(self) -> AbstractContextManager[None]: ...

    def set_fields(
        self, ad_ids: Ids = (), *, listing_ids: Ids = (), where: str | None = None, **values: FieldValue
    ) -> CorrectionResult:
        """Set the fields `values` of `ad_ids`, of all ads of `listing_ids`, or of the ads that satisfy `where`.

        `where` is a SQL condition on `ads`. A string is parsed as in an import, and None clears the field.
        """
        with self._start_operation():
            assignments = {field: _format_value(field, value) for field, value in values.items()}
            return correct_ads.set_fields(self._engine, _build_selection(ad_ids, listing_ids, where), assignments)

    def exclude_ads(self, ad_ids: Ids = (), *, listing_ids: Ids = (), where: str | None = None) -> CorrectionResult:
        """Keep ads, selected as for `set_fields`, out of training, comparables, depreciation curves and deals."""
        with self._start_operation():
            return correct_ads.exclude_ads(self._engine, _build_selection(ad_ids, listing_ids, where))

    def merge_listings(self, *listing_ids: int) -> CorrectionResult:
        """Merge `listing_ids`, which are one car. The lowest ID survives."""
        with self._start_operation():
            return correct_ads.merge_listings(self._engine, _convert_ids("listing_id", listing_ids))

    def split_listing(self, listing_id: int, ad_ids: Ids = ()) -> CorrectionResult:
        """Move `ad_ids` out of `listing_id` into a listing of their own. By default, separate all its ads."""
        with self._start_operation():
            valid_id = _convert_id("listing_id", listing_id)
            return correct_ads.split_listing(self._engine, valid_id, _convert_ids("ad_id", ad_ids))

    def revert_correction(self, correction_id: int) -> CorrectionResult:
        """Delete the correction `correction_id`: its ads return to what their sources say now."""
        with self._start_operation():
            return correct_ads.revert_correction(self._engine, _convert_id("correction_id", correction_id))

    def list_corrections(self) -> pd.DataFrame:
        """Return one row per correction, ad and field."""
        return self.read_sql(CORRECTIONS_SQL)

    def list_sources(self) -> pd.DataFrame:
        """Return one row per source and market, with its number of ads."""
        return self.read_sql(SOURCES_SQL)

    def rename_source(self, name: str, new_name: str) -> str:
        """Rename the source `name`, and return a summary. Later inputs under either name find the same ads."""
        with self._start_operation():
            names = require_type("name", name, str), require_type("new_name", new_name, str)
            return manage_sources.rename_source(self._engine, *names)

    def remove_source(self, name: str) -> str:
        """Permanently delete the ads of the source `name`, without asking for confirmation. Return a summary."""
        with self._start_operation():
            return manage_sources.remove_source(self._engine, require_type("name", name, str))


def _build_selection(ad_ids: Ids, listing_ids: Ids, where: str | None) -> AdSelection:
    require_type("where", where, str | None)
    return AdSelection(_convert_ids("ad_id", ad_ids), _convert_ids("listing_id", listing_ids), where)


def _convert_ids(name: str, ids: Ids) -> list[int]:
    is_collection = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [_convert_id(name, value) for value in (ids if is_collection else [ids])]  # type: ignore[union-attr]


def _convert_id(name: str, value: object) -> int:
    # A mask passed in place of IDs would otherwise select the ad 1.
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be an integer, got {type(value).__name__}.")
    return int(value)


def _format_value(field: str, value: object) -> str:
    """Return `value` as a user would type it."""
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real):
        # Three decimals would be read as a thousands group in some markets.
        return f"{float(value):.2f}".removesuffix(".00")
    if not isinstance(value, str):
        raise InputError(f"{field} must be a string, a number, a boolean or None, got {type(value).__name__}.")
    return value
