"""`data/format_1.model` and its expected values were written by release 3e2d0e5, from a synthetic market."""

from pathlib import Path

import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing.input_frame import add_missing_columns

DATA_DIRECTORY = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def model():
    return pricing.PriceModel.from_bytes((DATA_DIRECTORY / "format_1.model").read_bytes())


@pytest.mark.parametrize("column", ["value", "low", "high"])
def test_format_1_model_gives_its_original_values(model, column):
    cars = add_missing_columns(pd.read_csv(DATA_DIRECTORY / "format_1_values.csv"))
    resaved = pricing.PriceModel.from_bytes(model.to_bytes())
    for loaded in (model, resaved):
        assert loaded.predict(cars).frame[column].tolist() == pytest.approx(cars[f"expected_{column}"].tolist(), abs=1)


def test_upgrade_keeps_shared_objects_and_transfer_adjustments(model):
    assert model.ensemble.gaussian_process.training_index is model.ensemble.imputer.training_index
    assert list(model.transfer_adjustments) == ["BIG"]
