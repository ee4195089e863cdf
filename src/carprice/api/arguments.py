"""Validates the arguments of the Python API, which unlike command-line options can have any type."""

from collections.abc import Mapping
from datetime import date
from numbers import Integral, Real
from types import NoneType
from typing import Any, TypeVar, get_args

import numpy as np

from carprice.api.input_frames import format_label
from carprice.config.import_options import ImportOptions, parse_import_options
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import LeaseTerms

Value = TypeVar("Value")
TYPE_NAMES = {NoneType: "None", Integral: "int", Real: "float"}


def require_type(name: str, value: Value, expected_type: Any) -> Value:
    """Return `value`, or raise `CarpriceError` unless it is an instance of the class or union `expected_type`."""
    if not isinstance(value, expected_type):
        classes = get_args(expected_type) or [expected_type]
        expected = " or ".join(dict.fromkeys(TYPE_NAMES.get(member, member.__name__) for member in classes))
        raise CarpriceError(f"{name} must be {expected}, got {type(value).__name__}.")
    return value


def build_import_options(
    *,
    market: str | None = None,
    as_of: date | str | None = None,
    source: str | None = None,
    currency: str | None = None,
    column_map: Mapping[Any, str] | None = None,
    price_kind: str | None = None,
    snapshot: bool = False,
    own: bool = False,
) -> ImportOptions:
    for name, text in {"market": market, "source": source, "currency": currency, "price_kind": price_kind}.items():
        require_type(name, text, str | None)
    require_type("as_of", as_of, date | str | np.datetime64 | None)
    for name, flag in {"snapshot": snapshot, "own": own}.items():
        require_type(name, flag, bool | np.bool_)
    fields_by_column = {
        format_label(label): require_type(f"column_map[{label!r}]", field, str)
        for label, field in (require_type("column_map", column_map, Mapping | None) or {}).items()
    }
    return parse_import_options(
        market=market,
        as_of=as_of,
        source=source,
        currency=currency,
        column_map=fields_by_column,
        price_kind=price_kind,
        snapshot=bool(snapshot),
        own=bool(own),
    )


def build_lease_terms(months: int | None, yearly_distance: str | float | None, drift: float) -> LeaseTerms:
    require_type("months", months, Integral | None)
    require_type("drift", drift, Real)
    require_type("yearly_distance", yearly_distance, str | Real | None)
    distance = yearly_distance if isinstance(yearly_distance, str | None) else f"{yearly_distance:.0f}"
    return LeaseTerms(None if months is None else int(months), distance, float(drift))


def format_amount(name: str, amount: str | float | None) -> str | None:
    """Return `amount` as text. A number gets two decimals, because three would read as a thousands group."""
    require_type(name, amount, str | Real | None)
    return amount if isinstance(amount, str | None) else f"{amount:.2f}"
