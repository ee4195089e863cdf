import pytest

import carprice

CAMRY = "2020 Toyota Camry LE, 40,000 miles"


def test_appraise_takes_amounts_as_numbers_or_text(trained_client):
    [value] = trained_client.value_cars(CAMRY)["value"]

    assert trained_client.appraise(CAMRY, reconditioning=799.125, margin="1.5k").offer.amount == value - 2300


@pytest.mark.parametrize(
    ("car", "arguments", "expected_message"),
    [
        (CAMRY, {"margin": 0.1}, "Pass margin, for example margin='10%'"),
        (CAMRY, {"reconditioning": float("nan")}, "Invalid reconditioning"),
        (f"{CAMRY}; 2019 Honda Civic", {}, "Expected one car, got 2"),
        ([CAMRY], {}, "car must be str"),
    ],
)
def test_invalid_argument_raises_input_error(trained_client, car, arguments, expected_message):
    with pytest.raises(carprice.InputError, match=expected_message):
        trained_client.appraise(car, **arguments)


def test_database_without_a_model_raises_no_model_error(client):
    with pytest.raises(carprice.NoModelError):
        client.appraise(CAMRY)
