import pyarrow as pa
import pytest

from carprice.ingest.pii import redact_cells, redact_text


@pytest.mark.parametrize("contact", [
    "202-555-0143", "(202) 555-0144", "+230 5700 0001", "5700 0001", "Tél: 57000003", "07700 900123", "06 39 98 12 34",
    "0171/3920012", "98765 43210", "600 123 456", "8 916 123-45-67", "(11) 98765-4321", "9876543210", "57000003",
    "jo_doe@example.com", "jo(at)example.org", "Call Maria on 555-0143", "ask for Maria", "Tel_0171_3920012",
    "Tel01713920012", "0171 3920012 (Maria)",
])  # fmt: skip
def test_contact_details_are_redacted(contact):
    assert redact_text(f"Golf GTI, {contact}") == "Golf GTI"
    assert redact_cells(pa.array([contact, f"Golf GTI {contact}", None])).to_pylist() == [None, "Golf GTI", None]


@pytest.mark.parametrize("text", [
    "Honda City 2017-2020 EXi", "Peugeot 3008 2019 1600 cc", "250Nm@ 1500-2500rpm", "190Nm@2000rpm", "1 250 000 km",
    "Golf 1.6 05/2016 71.200 km", "24.03.2016 11:52", "Mercedes 300 2015", "-91.123456789", "Rp 250000000",
    "https://example.de/img/20210403/0123456789.jpg", "Call For Price", "Fiat 500 150 000 km", "20210403",
])  # fmt: skip
def test_other_numbers_are_not_redacted(text):
    assert redact_cells(pa.array([text])).to_pylist() == [text]
