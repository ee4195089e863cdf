import pytest

from carprice.core.errors import CarpriceError


def test_map_overrides_field_and_unit(clean):
    column_map = {"Lauf": "odometer:miles", "Summe": "price:thousand USD", "price": "ignore", "year": "extras"}
    [car] = clean("make,year,lauf,summe,price\nFord,2018,100,9.5,1\n", "DE", column_map=column_map).cars
    assert (car["odometer_km"], car["price"], car["currency"], car["year"]) == (161, 9500, "USD", None)
    assert car["extras"] == '{"year":"2018"}'


@pytest.mark.parametrize(("column_map", "message"), [
    ({"cost": "price"}, 'column "cost" not found among "make"'),
    ({"km": "odometre"}, "Did you mean odometer"),
    ({"km": "odometer:furlongs"}, '"furlongs" is not a unit'),
])  # fmt: skip
def test_invalid_map_is_rejected(clean, column_map, message):
    with pytest.raises(CarpriceError, match=message):
        clean("make,km,price\nFord,61000,9500\n", "DE", column_map=column_map)
