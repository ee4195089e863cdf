"""Loads the settings from carprice.toml and the environment."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from carprice.config.alerts import AlertSettings, parse_alerts
from carprice.config.aliases import Aliases, parse_aliases
from carprice.config.exchange_rates import UserRate, load_user_rates
from carprice.config.searches import Search, parse_search
from carprice.config.watched_directories import WatchedDirectory, parse_watched_directory
from carprice.core.errors import CarpriceError, locate_errors

FILE_NAME = "carprice.toml"
# The keys that become fields of `Settings` without conversion.
SCALAR_KEYS = ("schedule", "timezone", "step_timeout_minutes", "dask_scheduler")


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str | None = field(default=None, repr=False)  # None: the embedded server
    searches: tuple[Search, ...] = ()
    watched_directories: tuple[WatchedDirectory, ...] = ()
    alerts: AlertSettings = field(default_factory=AlertSettings)
    schedule: str = "02:30"
    timezone: str | None = None  # None: the machine's time zone
    step_timeout_minutes: float = 360
    dask_scheduler: str | None = None
    aliases: Aliases = field(default_factory=Aliases)
    exchange_rates: tuple[UserRate, ...] = field(default=(), repr=False)


def load_settings() -> Settings:
    """Return the settings from CARPRICE_CONFIG or ./carprice.toml. Environment variables take precedence."""
    configured_path = os.environ.get("CARPRICE_CONFIG")
    path = Path(configured_path or FILE_NAME).expanduser()
    with locate_errors(str(path)):
        table = _read_toml(path) if configured_path or path.exists() else {}
        if table:
            # Imported only when there is something to validate, because pydantic adds to the start-up time.
            from carprice.config.validation import validate_settings_file

            validate_settings_file(table)
        return _build_settings(table, path.parent)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise CarpriceError(str(error)) from error


def _build_settings(table: dict[str, Any], base_directory: Path) -> Settings:
    home = Path(os.environ.get("CARPRICE_HOME") or user_data_path("carprice"))
    return Settings(
        home=home.expanduser().absolute(),
        database_url=os.environ.get("CARPRICE_DATABASE_URL") or table.get("database_url"),
        searches=tuple(map(parse_search, table.get("search", []))),
        watched_directories=tuple(parse_watched_directory(entry, base_directory) for entry in table.get("folder", [])),
        alerts=parse_alerts(table["alerts"]) if "alerts" in table else AlertSettings(),
        aliases=parse_aliases(table.get("aliases", {})),
        exchange_rates=load_user_rates(table, base_directory),
        **{key: table[key] for key in SCALAR_KEYS if key in table},
    )
