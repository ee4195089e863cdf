import pytest

from carprice.ingest.parsing.title_status import parse_title_status


@pytest.mark.parametrize(
    ("title", "expected_status"),
    [
        ("*** SOLD *** VW Golf", "sold"),
        ("VERKAUFT - VW Golf 1.5 TSI", "sold"),
        ("Peugeot 208 (vendue)", "sold"),
        ("SOLD BMW 320d", "sold"),
        ("Fiat Panda VENDUTA", "sold"),
        ("[판매완료] 현대 아반떼", "sold"),
        ("Reserviert • BMW 320d", "reserved"),
        ("Ford Focus | Deposit taken", "reserved"),
        ("Gelöscht • BMW 320d", "removed"),
        ("Ford Focus, sold as seen", None),
        ("SOLD WITH WARRANTY Ford Focus", None),
        ("FORD FOCUS MUST BE SOLD", None),
        ("BMW 320d DPF REMOVED", None),
        ("VW Golf - available", None),
        ("Golf", None),
        ("***", None),
    ],
)
def test_parse_title_status(title, expected_status):
    assert parse_title_status(title) == expected_status
