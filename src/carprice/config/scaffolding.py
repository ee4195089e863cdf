"""Creates a project directory in which `carprice run` and `scrapy crawl listings` work."""

import re
from enum import Enum, auto
from importlib.resources import files
from pathlib import Path

from carprice.config.settings import FILE_NAME

SCRAPY_SETTINGS_MODULE = "carprice.scraper.settings"
# What release 0.1.0 wrote, when `scraper` was a top-level package.
_OUTDATED_SCRAPY_SETTING = re.compile(r"^(default\s*[=:]\s*)scraper\.settings(?=\s*$)", re.MULTILINE)


class FileAction(Enum):
    CREATED = auto()
    UPDATED = auto()
    UNCHANGED = auto()
    OTHER_PROJECT = auto()  # an existing scrapy.cfg names the user's own settings module


def create_project(directory: Path) -> dict[Path, FileAction]:
    """Write the missing project files into `directory`, and return what was done to each."""
    directory.mkdir(parents=True, exist_ok=True)
    settings_path = directory / FILE_NAME
    scrapy_path = directory / "scrapy.cfg"
    return {settings_path: _write_settings(settings_path), scrapy_path: _write_scrapy_config(scrapy_path)}


def _write_settings(path: Path) -> FileAction:
    if path.exists():
        return FileAction.UNCHANGED
    path.touch(mode=0o600)  # it will hold passwords
    path.write_bytes(files("carprice.config").joinpath("template.toml").read_bytes())
    return FileAction.CREATED


def _write_scrapy_config(path: Path) -> FileAction:
    if not path.exists():
        path.write_text(f"[settings]\ndefault = {SCRAPY_SETTINGS_MODULE}\n", encoding="utf-8")
        return FileAction.CREATED
    text = path.read_text(encoding="utf-8")
    if SCRAPY_SETTINGS_MODULE in text:
        return FileAction.UNCHANGED
    has_own_scraper_package = (path.parent / "scraper" / "settings.py").exists()
    if has_own_scraper_package or not _OUTDATED_SCRAPY_SETTING.search(text):
        return FileAction.OTHER_PROJECT
    path.write_text(_OUTDATED_SCRAPY_SETTING.sub(rf"\g<1>{SCRAPY_SETTINGS_MODULE}", text), encoding="utf-8")
    return FileAction.UPDATED
