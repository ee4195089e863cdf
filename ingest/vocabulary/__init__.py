"""The words, units and names that the parsers know, as TOML files."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def load_vocabulary(name: str) -> dict[str, Any]:
    """Return the parsed file `name`.toml. The result is shared, so callers must not modify it."""
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
