import pandas as pd
import pytest

from carprice import pricing
from carprice.pricing.depreciation import fit_curve
from carprice.pricing.evaluation import evaluate_model
from carprice.pricing.input_frame import INPUT_COLUMNS, add_missing_columns
from tests.support.synthetic_listings import DAY, generate_market


@pytest.mark.parametrize("function", [pricing.fit_model, evaluate_model, lambda cars: fit_curve(cars, DAY.date())])
def test_missing_column_raises(function):
    with pytest.raises(pricing.MissingColumnError, match="odometer_km"):
        function(generate_market(40).drop(columns="odometer_km"))


def test_prediction_reports_every_missing_column():
    cars = generate_market(40)
    model = pricing.fit_model(cars).model
    for predict in (model.predict, model.predict_log_values):
        with pytest.raises(pricing.MissingColumnError) as raised:
            predict(cars.drop(columns=["trim", "year"]))
        assert raised.value.columns == ["trim", "year"]


def test_add_missing_columns_adds_nulls_and_keeps_other_columns():
    cars = add_missing_columns(pd.DataFrame({"make": ["Fiat"], "line": [7]}))
    assert set(cars.columns) == {*INPUT_COLUMNS, "line"}
    assert cars.iloc[0].dropna().to_dict() == {"make": "Fiat", "line": 7}
