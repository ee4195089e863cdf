import pickle

import pytest

from carprice.core.errors import CarpriceError, OptionHint, format_command_line_hint, locate_errors


class ExampleError(CarpriceError):
    pass


def raise_located_error():
    with locate_errors("cars.xlsx"), locate_errors(None), locate_errors("Sheet 2"):
        raise ExampleError("Cannot infer the market.", hint=OptionHint("market", "GB"))


def test_located_error_keeps_its_type_and_hint_across_processes():
    with pytest.raises(ExampleError) as raised:
        raise_located_error()

    error = pickle.loads(pickle.dumps(raised.value))

    assert str(error) == "cars.xlsx: Sheet 2: Cannot infer the market."
    assert error.format_with_hint(lambda hint: f"Pass {hint.option}.") == f"{error} Pass market."


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (OptionHint("market"), "Set --market."),
        (OptionHint("as_of", "2025-03-31"), "Set --as-of, for example --as-of 2025-03-31."),
        (OptionHint("map", "COLUMN=price"), 'Set --map, for example --map "COLUMN=price".'),
    ],
)
def test_command_line_hint_names_the_flag(hint, expected):
    assert format_command_line_hint(hint) == expected
