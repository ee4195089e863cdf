import pyarrow as pa
import pytest

from carprice.ingest.parsing.vin import normalize_vins


@pytest.mark.parametrize(("text", "vin"), [
    ("1hgcm82633a004352", "1HGCM82633A004352"),
    ("WVW ZZZ 1KZ AW 094817", "WVWZZZ1KZAW094817"),  # European, so it has no check digit
    ("1HGCM82633A004353", None),
    ("11111111111111111", None),
    ("WVWZZZ1KZAWXXXXXX", None),
    ("WVWZZZ1KZAW000000", None),
    ("1q87t3n166389", None),
])  # fmt: skip
def test_valid_vin_is_normalized_and_invalid_vin_is_null(text, vin):
    assert normalize_vins(pa.array([text, None])).to_pylist() == [vin, None]
