import math

import pytest

from carprice.ingest.cleaning.costs import parse_costs


@pytest.mark.parametrize(
    ("extras", "market", "price", "currency", "expected_costs"),
    [
        ({"cost": "$12500.5", "recon": "0"}, "US", 15_000, "USD", (12_500.5, 0)),
        ({"einkaufspreis": "12500 €", "aufbereitung": "450"}, "DE", 15_000, "EUR", (12_500, 450)),
        ({"cost_lakh": "4.5"}, "IN", 550_000, "INR", (450_000, None)),
        ({"cost": "12500"}, "US", math.nan, None, (12_500, None)),
        ({"cost": "0", "color": "red"}, "US", 15_000, "USD", (None, None)),
        ({"cost": "n/a"}, "US", 15_000, "USD", (None, None)),
        ({"cost": "4.5"}, "IN", 550_000, "INR", (None, None)),
        ({"ek_eur": "12500"}, "CH", 15_000, "CHF", (None, None)),
        ({"ek_netto": "12500"}, "DE", 15_000, "EUR", (None, None)),
    ],
)
def test_cost_is_read_only_where_it_can_be_subtracted_from_the_price(extras, market, price, currency, expected_costs):
    assert parse_costs(extras, market, price, currency, is_price_net=False) == expected_costs
