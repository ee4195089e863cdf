"""A watched directory: one `[[folder]]` table of carprice.toml."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carprice.config.import_options import ImportOptions, parse_import_options


@dataclass(frozen=True)
class WatchedDirectory:
    """A directory whose new and changed files each nightly run imports with `options`."""

    path: Path
    options: ImportOptions


def parse_watched_directory(table: Mapping[str, Any], base_directory: Path) -> WatchedDirectory:
    """Convert a table that has passed `validate_settings_file`. A relative path starts at `base_directory`."""
    options = dict(table)
    path = base_directory / Path(options.pop("path")).expanduser()
    column_map = options.pop("map", None)
    return WatchedDirectory(path.resolve(), parse_import_options(column_map=column_map, **options))
