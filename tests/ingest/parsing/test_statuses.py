import pytest

from carprice.ingest.parsing.statuses import parse_status


@pytest.mark.parametrize(("text", "field", "expected"), [
    ("SOLD - awaiting collection", "status", "sold"), ("판매완료", "status", "sold"), ("Not sold", "status", "active"),
    ("not yet sold", "status", None), ("Nicht mehr verfügbar", "status", "removed"), ("Réservé", "status", "reserved"),
    ("https://schema.org/OutOfStock", "status", "removed"), ("Used", "status", None), ("0", "status", None),
    ("0", "active_flag", "removed"), ("1.0", "active_flag", "active"), ("Ja", "sold_flag", "sold"),
    ("false", "removed_flag", "active"), ("x", "reserved_flag", "reserved"),
])  # fmt: skip
def test_status_is_parsed_from_text_or_flag(text, field, expected):
    assert parse_status(text, field) == expected
