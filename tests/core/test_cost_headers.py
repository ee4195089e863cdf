import pytest

from carprice.core.cost_headers import CostHeader, parse_cost_header


@pytest.mark.parametrize(
    ("header", "field", "is_net"),
    [
        ("Cost", "cost", False),
        ("Total Cost (USD)", "cost", False),
        ("purchasePrice", "cost", False),
        ("EK-Preis CHF", "cost", False),
        ("EK netto", "cost", True),
        ("prix_d_achat_ht", "cost", True),
        ("ALIŞ FİYATI", "cost", False),
        ("매입가(만원)", "cost", False),
        ("Recon $", "reconditioning", False),
        ("Frais de remise en état", "reconditioning", False),
        ("Aufbereitungskosten", "reconditioning", False),
    ],
)
def test_cost_header_is_recognized(header, field, is_net):
    assert parse_cost_header(header) == CostHeader(field, is_net)


@pytest.mark.parametrize("header", ["Price", "Kaufpreis", "Purchase date", "Fuel cost", "Total", "USD", "netto", ""])
def test_other_header_is_no_cost(header):
    assert parse_cost_header(header) is None
