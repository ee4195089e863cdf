"""The forms in which schema.org markup gives a car's price, equipment and description."""

import pytest

from carprice.scraper.parsing.document import Document
from carprice.scraper.sites import schema_org
from tests.support.mock_pages import render_html, render_json_ld

CAR = {"@type": "Car", "name": "VW Golf", "url": "/1"}
INSTALLMENT = {"price": 199, "priceComponentType": "https://schema.org/Installment"}
DOWN_PAYMENT = {"price": 3000, "priceComponentType": "https://schema.org/Downpayment"}
LEASE = {"price": 199, "businessFunction": "http://purl.org/goodrelations/v1#LeaseOut"}
NET = {"price": 10000, "valueAddedTaxIncluded": False}
GROSS = {"price": 11900, "valueAddedTaxIncluded": True}
REGULAR = {"price": 11000, "priceType": "https://schema.org/RegularPrice"}
SALE = {"price": 9000, "priceType": "https://schema.org/SalePrice"}


def parse_ads(*items, url="https://cars.example/search"):
    page = schema_org.parse_page(Document(render_html(render_json_ld({"@graph": items})), url))
    return page.ads if page else []


def build_compound_offer(*components, **properties):
    return {"priceSpecification": {"@type": "CompoundPriceSpecification", "priceComponent": components, **properties}}


@pytest.mark.parametrize(
    ("offer", "expected_price", "expected_vat_included"),
    [
        (
            {"@type": "AggregateOffer", "lowPrice": 199, "highPrice": 9000, "offers": [LEASE, {"price": 9000}]},
            "9000",
            None,
        ),
        ({"@type": "AggregateOffer", "lowPrice": 199, "offers": [LEASE]}, None, None),
        (build_compound_offer({"price": 9000}, {"price": "450.50", "name": "Delivery"}), "9450.5", None),
        (build_compound_offer({"price": 9000}, {"price": 450}, price=9450), "9450", None),
        (build_compound_offer(INSTALLMENT, {"price": 9000}), "9000", None),
        (build_compound_offer(DOWN_PAYMENT, INSTALLMENT, {"price": 5000}), None, None),
        (build_compound_offer(DOWN_PAYMENT, INSTALLMENT) | {"price": "199.00"}, None, None),
        (build_compound_offer(REGULAR, SALE), "9000", None),
        ({"priceSpecification": [REGULAR, SALE]}, "9000", None),
        ({"price": 11000, "priceSpecification": [REGULAR, SALE]}, "9000", None),
        ({"priceSpecification": REGULAR}, "11000", None),
        ({"price": 9500, "priceSpecification": SALE | {"validForMemberTier": {"name": "Gold"}}}, "9500", None),
        ({"priceSpecification": [NET, GROSS]}, "11900", "true"),
        ({"price": 10000, "priceSpecification": [NET, GROSS]}, "11900", "true"),
        ({"price": 11900, "priceSpecification": NET}, "11900", None),
        ({"price": 10000, "priceSpecification": {"valueAddedTaxIncluded": False}}, "10000", "false"),
        ([{"priceSpecification": NET}, {"priceSpecification": GROSS}], "11900", "true"),
    ],
)
def test_price_is_the_current_gross_price_of_the_whole_car(offer, expected_price, expected_vat_included):
    [ad] = parse_ads(CAR | {"offers": offer})
    assert (ad.get("price"), ad.get("vat_included")) == (expected_price, expected_vat_included)


@pytest.mark.parametrize(
    ("price", "currency", "expected_price"),
    [
        ("950.000", "KWD", "950"),
        ("4750.500", "BHD", "4750.50"),
        (950.125, "OMR", "950.12"),
        ("4.750", "KWD", "4750"),
        ("120.000", "TND", "120000"),
        ("950.000", "EUR", "950000"),
    ],
)
def test_three_decimals_are_a_fraction_only_in_a_currency_that_has_them(price, currency, expected_price):
    [ad] = parse_ads(CAR | {"offers": {"price": price, "priceCurrency": currency}})
    assert ad["price"] == expected_price


@pytest.mark.parametrize("reference", [{"@id": "#car"}, {"@id": "#car", "@type": "Car"}])
def test_offer_may_refer_to_its_car_by_id(reference):
    offers = [{"@type": "Offer", "itemOffered": reference, **offer} for offer in (LEASE, {"price": 9000})]
    [ad] = parse_ads(*offers, CAR | {"@id": "#car"})
    assert (ad["title"], ad["price"]) == ("VW Golf", "9000")


def test_aggregate_offer_of_a_model_gives_only_its_individual_cars():
    offers = [{"@type": "Offer", "price": price, "itemOffered": CAR | {"url": f"/{price}"}} for price in (9000, 9500)]
    ads = parse_ads(CAR | {"offers": {"@type": "AggregateOffer", "offers": offers}})
    assert [ad["price"] for ad in ads] == ["9000", "9500"]


def test_equipment_and_description_are_extracted():
    properties = [
        {"name": "Sunroof", "value": True},
        {"name": "Tow bar", "value": False},
        {"name": "Doors", "value": 5},
        {"name": "Equipment", "value": ["Heated seats", "Navigation"]},
    ]
    [ad] = parse_ads(CAR | {"price": 9000, "additionalProperty": properties, "description": "One owner"})
    assert (ad["equipment"], ad["description"]) == ("Sunroof; Heated seats; Navigation", "One owner")
