"""The keys of carprice.toml and their types, as pydantic models.

The description of each type completes the sentence "... must be" in a validation error. Rules that also apply to
command-line arguments, such as the format of a URL or a market code, are in the `parse_*` functions.
"""

from datetime import date, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

NonBlankString = Annotated[str, Field(pattern=r"\S")]

String = Annotated[str | None, Field(description="a string in quotes")]
Boolean = Annotated[bool | None, Field(description="true or false")]
Number = Annotated[FiniteFloat | None, Field(description="a number")]
PositiveNumber = Annotated[FiniteFloat | None, Field(gt=0, description="a number above 0")]
Date = Annotated[date | datetime | str | None, Field(description="a date, such as 2025-03-31")]
StringTable = Annotated[dict[str, NonBlankString] | None, Field(description="a table of non-empty strings in quotes")]


class TomlTable(BaseModel):
    # Strict, so that `true` is not a number. Unknown keys are rejected, so that a typo is not silently ignored.
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class SearchTable(TomlTable):
    url: String
    name: String = None
    site: String = None
    market: String = None
    source: String = None
    currency: String = None
    own: Boolean = None
    selectors: StringTable = None
    ad_page_selectors: StringTable = None
    units: StringTable = None
    price_filter: list[NonBlankString] | None = Field(
        None, min_length=2, max_length=2, description='two URL parameters, such as ["price_from", "price_to"]'
    )
    render: Boolean = None
    render_hosts: list[NonBlankString] | None = Field(None, description='a list of hosts, such as ["cdn.example.com"]')


class WatchedDirectoryTable(TomlTable):
    path: String
    market: String = None
    as_of: Date = None
    source: String = None
    currency: String = None
    map: dict[str, str] | None = Field(None, description="a table of strings in quotes")
    price_kind: String = None
    snapshot: Boolean = None
    own: Boolean = None


class CarFilterTable(TomlTable):
    name: String
    market: String = None
    make: String = None
    model: String = None
    fuel: String = None
    transmission: String = None
    body: String = None
    seller_type: String = None
    region: String = None
    city: String = None
    near: String = None
    radius_km: PositiveNumber = None
    min_year: Number = None
    max_year: Number = None
    min_price: Number = None
    max_price: Number = None
    min_odometer_km: Number = None
    max_odometer_km: Number = None
    min_power_kw: Number = None
    max_power_kw: Number = None


class AlertsTable(TomlTable):
    to: str | list[str] = Field(min_length=1, description='one or more Apprise URLs, such as ["ntfy://my-topic"]')
    failed_night: Boolean = None
    cars: list[CarFilterTable] | None = Field(None, description="written as [[alerts.cars]] tables")


class AliasesTable(TomlTable):
    makes: StringTable = None
    models: dict[str, dict[str, NonBlankString]] | None = Field(
        None, description='a table for each make, such as Volkswagen = { "Rabbit" = "Golf" }'
    )
    headers: StringTable = None


class ExchangeRateTable(TomlTable):
    currency: String = Field(alias="from")
    to: String
    rate: PositiveNumber
    date: Date = None
    until: Date = None


class SettingsFile(TomlTable):
    database_url: String = None
    schedule: String = None
    timezone: String = None
    step_timeout_minutes: PositiveNumber = None
    dask_scheduler: String = None
    search: list[SearchTable] | None = Field(None, description="written as [[search]] tables")
    folder: list[WatchedDirectoryTable] | None = Field(None, description="written as [[folder]] tables")
    alerts: AlertsTable | None = Field(None, description="written as an [alerts] table")
    aliases: AliasesTable | None = Field(None, description="written as an [aliases] table")
    exchange_rate: list[ExchangeRateTable] | None = Field(None, description="written as [[exchange_rate]] tables")
    exchange_rates_file: String = None


# The model of each nested table, by its dotted name in the file.
NESTED_TABLES: dict[str, type[TomlTable]] = {
    "search": SearchTable,
    "folder": WatchedDirectoryTable,
    "exchange_rate": ExchangeRateTable,
    "aliases": AliasesTable,
    "alerts": AlertsTable,
    "alerts.cars": CarFilterTable,
}
