"""The settings that hold for all tables and batches of one input."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from carprice.config.import_options import ImportOptions
from carprice.core.markets import Market
from carprice.ingest.cleaning.file_date import ImportContext


@dataclass(frozen=True)
class CleaningSettings:
    """The arguments of `Cleaner`, with the market and the currency of `options` parsed."""

    options: ImportOptions
    market: Market | None
    currency: str | None
    file_name: str | None
    arrived: datetime | None
    known_models: Mapping[str, Collection[str]] | None
    for_valuing: bool
    valuation_years: Mapping[str, int]
    context: ImportContext
