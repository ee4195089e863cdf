import json
from dataclasses import dataclass

import pytest

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.cleaning.whole_file import DecisionsChangedError, clean_batches
from carprice.ingest.readers import read_file


@dataclass
class CleaningResult:
    cars: list[dict]
    rejects: list
    cleaner: Cleaner

    def __getitem__(self, name):
        return [car[name] for car in self.cars]

    def json(self, name):
        return [json.loads(text or "{}") for text in self[name]]

    @property
    def fields(self):
        return {column.header: column.field for column in self.cleaner.columns}

    @property
    def notes(self):
        return " ".join(self.cleaner.notes)


@pytest.fixture
def clean(tmp_path):
    """Return a function that reads and cleans a file, passed as its text or its path."""

    def clean_file(content, market=None, name="cars.csv", arrived=None, for_valuing=False, **options):
        path = content
        if isinstance(content, str):
            path = tmp_path / name
            path.write_text(content, encoding="utf-8")
        options = ImportOptions(market=market, **options)
        cleaner = Cleaner(options, file_name=path.name, arrived=arrived, for_valuing=for_valuing)
        try:
            batches = list(clean_batches(cleaner, read_file(path)))
        except DecisionsChangedError:
            batches = list(clean_batches(cleaner, read_file(path)))
        cars = [car for batch in batches for car in batch.cars.to_pylist()]
        return CleaningResult(cars, [reject for batch in batches for reject in batch.rejects], cleaner)

    return clean_file
