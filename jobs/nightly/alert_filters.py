"""Translates an alert filter into SQL, and finds the values in it that no listing has."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from sqlalchemy import Connection, text

from carprice.config.alerts import AREA_KEYS, CarFilter
from carprice.db.schema.exchange_rates import build_converted_price_sql
from carprice.ingest.geocoding.areas import IS_IN_AREA_SQL, parse_area

RANGE_OPERATORS = {"min": ">=", "max": "<="}
MIN_SUGGESTION_SIMILARITY = 0.6
MARKET_CURRENCY_SQL = "(SELECT currency FROM models WHERE market = l.market AND status = 'current')"
PRICE_SQL = f"coalesce({build_converted_price_sql('l', MARKET_CURRENCY_SQL)}, l.price)"


def build_filter_sql(conditions: Mapping[str, Any]) -> str:
    """Return a condition on `listings l`, which takes the parameters of `build_filter_parameters`."""
    return " AND ".join(map(_build_condition_sql, conditions)) or "true"


def build_filter_parameters(conditions: Mapping[str, Any]) -> dict[str, Any]:
    if "near" not in conditions:
        return dict(conditions)
    area = parse_area(conditions["near"], conditions["radius_km"], conditions["market"].upper())
    return {**conditions, **(area.get_parameters() if area else {})}


def describe_unknown_values(connection: Connection, car_filter: CarFilter) -> Iterator[str]:
    """Yield a warning for each text condition of `car_filter` that no listing has ever met."""
    conditions = car_filter.conditions
    for key, value in conditions.items():
        if key in AREA_KEYS or not isinstance(value, str):
            continue
        scope = {}
        if key == "model" and "make" in conditions and _has_listing(connection, {"make": conditions["make"]}):
            scope = {"make": conditions["make"]}
        if _has_listing(connection, {**scope, key: value}):
            continue
        query = f"SELECT DISTINCT l.{key} FROM listings l WHERE l.{key} IS NOT NULL AND {build_filter_sql(scope)}"
        suggestion = _suggest_value(key, value, set(connection.scalars(text(query), scope)), scope.get("make", ""))
        subject = f"no {scope['make']} listing" if scope else "no listing"
        warning = f'The alert filter "{car_filter.name}" matches nothing: {subject} has the {key} "{value}".'
        yield f'{warning} Did you mean "{suggestion}"?' if suggestion else warning


def _build_condition_sql(key: str) -> str:
    """Return the condition for a filter key, which is safe to interpolate: the settings allow only known keys."""
    if key in AREA_KEYS:
        return IS_IN_AREA_SQL
    prefix, _, column = key.partition("_")
    if prefix in RANGE_OPERATORS:
        operand = PRICE_SQL if column == "price" else f"l.{column}"
        return f"{operand} {RANGE_OPERATORS[prefix]} :{key}"
    return f'lower(l.{key} COLLATE "default") = lower(:{key})'


def _has_listing(connection: Connection, conditions: Mapping[str, Any]) -> bool:
    query = f"SELECT EXISTS (SELECT FROM listings l WHERE {build_filter_sql(conditions)})"
    return bool(connection.scalar(text(query), conditions))


def _suggest_value(key: str, value: str, stored_values: set[str], make: str | float) -> str | None:
    """Return the one of `stored_values` that `value` is an alias of, such as VW, or else the most similar one."""
    from carprice.ingest.names.api import split_name

    if key in ("make", "model"):
        canonical_value: str | None = getattr(split_name(f"{make} {value}"), key)
        if canonical_value in stored_values:
            return canonical_value
    values_by_lowercase = {stored_value.lower(): stored_value for stored_value in sorted(stored_values)}
    matches = get_close_matches(value.lower(), values_by_lowercase, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    return values_by_lowercase[matches[0]] if matches else None
