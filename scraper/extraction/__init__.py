"""Extracts car ads from the pages of sites that have no parser. docs/extraction.md describes the method."""

from carprice.scraper.extraction.errors import (
    AmbiguousPriceError,
    ExtractionError,
    JavaScriptShellError,
    NoResultListError,
    PageLimitError,
)
from carprice.scraper.extraction.extractor import Extraction, apply_layout, extract_page
from carprice.scraper.extraction.layout import PageLayout

__all__ = [
    "AmbiguousPriceError",
    "Extraction",
    "ExtractionError",
    "JavaScriptShellError",
    "NoResultListError",
    "PageLayout",
    "PageLimitError",
    "apply_layout",
    "extract_page",
]
