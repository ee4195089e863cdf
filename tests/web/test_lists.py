"""The API routes and CSV files of stock, listings and the market."""

import csv
import json
from datetime import timedelta
from io import StringIO

import pytest

from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market
from tests.web.conftest import OWN_COUNT


def read_csv(response):
    return list(csv.DictReader(StringIO(response.content.decode("utf-8-sig"))))


def test_stock_equals_the_command(dealer_api, dealer_cli):
    options = ["--target-days", 30, "--near", "Houston, TX", "--radius", 900]
    expected = json.loads(dealer_cli("stock", *options, "--format", "json").stdout)
    parameters = {"target_days": 30, "near": "Houston, TX", "radius": 900, "limit": 5}

    page = dealer_api.get("/api/stock", params=parameters | {"offset": 2}).json()
    rows = read_csv(dealer_api.get("/stock.csv", params=parameters))
    found = dealer_api.get("/api/stock", params={"search": expected[3]["source_id"].lower()}).json()

    assert page == {"total": OWN_COUNT, "cars": expected[2:7]}
    assert [row["source_id"] for row in rows] == [car["source_id"] for car in expected]
    assert [car["ad_id"] for car in found["cars"]] == [expected[3]["ad_id"]]


@pytest.mark.parametrize(
    ("parameters", "condition", "order"),
    [
        ({}, "true", "first_seen DESC"),
        ({"search": "CAMRY  toyota", "sort": "price"}, "model = 'Camry'", "price"),
        ({"search": "crv", "sort": "price_desc"}, "model = 'CR-V'", "price DESC NULLS LAST"),
        ({"search": "chevy silv", "sort": "oldest"}, "model LIKE 'Silverado%'", "first_seen"),
        ({"search": "2021 houston"}, "year = 2021 AND city = 'Houston'", "first_seen DESC"),
        ({"make": "ford", "model": "f150", "sort": "distance"}, "model = 'F-150'", "odometer_km"),
        ({"fuel": "Petrol", "availability": "ENDED"}, "fuel = 'petrol' AND NOT active", "first_seen DESC"),
        ({"source": "Mine", "sort": "year_desc"}, "own", "year DESC"),
        (
            {"min_price": "10,000", "max_price": "20 000", "max_year": 2020, "max_distance": "90.000"},
            "price BETWEEN 10000 AND 20000 AND year <= 2020 AND odometer_km <= 144841",
            "first_seen DESC",
        ),
        (
            {"near": "34.05, -118.24", "radius": 400},
            "distance_km(latitude, longitude, 34.05, -118.24) <= 400 * 1.609344",
            "first_seen DESC",
        ),
    ],
)
def test_search_equals_its_sql(dealer_api, dealer_engine, parameters, condition, order):
    query = f"SELECT listing_id FROM listings WHERE market = 'US' AND {condition} ORDER BY {order}, listing_id"
    with dealer_engine.connect() as connection:
        expected_ids = connection.exec_driver_sql(query, execution_options={"no_parameters": True}).scalars().all()

    result = dealer_api.get("/api/search", params=parameters | {"limit": 20, "offset": 1}).json()
    rows = read_csv(dealer_api.get("/listings.csv", params=parameters))

    assert result["total"] == len(expected_ids) > 1
    assert [listing["listing_id"] for listing in result["listings"]] == expected_ids[1:21]
    assert [int(row["listing_id"]) for row in rows] == expected_ids


def test_search_finds_a_vin(dealer_api):
    car = generate_ads(700).dropna(subset="vin").iloc[-1]

    [listing] = dealer_api.get("/api/search", params={"search": car["vin"].lower()}).json()["listings"]

    assert (listing["year"], listing["make"]) == (car["year"], car["make"])


def test_supply_and_price_index_have_csv_files(dealer_api):
    supply = dealer_api.get("/api/supply").json()
    levels = dealer_api.get("/api/price-index").json()

    days = [row["market_days_supply"] for row in supply if not row["reason"]]
    assert days == sorted(days) != []
    assert [row["model"] for row in read_csv(dealer_api.get("/supply.csv"))] == [row["model"] for row in supply]
    assert levels[0]["level"] == 100
    assert [row["month"] for row in read_csv(dealer_api.get("/price-index.csv"))] == [row["month"] for row in levels]


def test_every_offered_depreciation_model_has_a_curve(dealer_api):
    models = dealer_api.get("/api/models").json()
    html = dealer_api.get("/depreciation").text

    offered = [car for car in models if f'<option value="{car["make"]} {car["model"]}">' in html]
    smallest = min(offered, key=lambda car: car["listings"])
    assert 0 < len(offered) < len(models)
    assert "<td" in dealer_api.get("/depreciation", params={"model": f"{smallest['make']} {smallest['model']}"}).text


def test_lists_follow_an_import_before_the_next_retrain(client, engine, tmp_path, query):
    ads = generate_ads(300)
    import_ads(engine, tmp_path, ads)
    retrain_test_market(engine)
    first_deals = client.get("/api/deals").json()
    factors = [1.02, 0.9, 1.0] * 100

    import_ads(engine, tmp_path, ads.assign(price=(ads["price"] * factors).astype(int)), as_of=DAY + timedelta(days=1))

    deals = client.get("/api/deals", params={"limit": 1000}).json()
    expected = query("SELECT listing_id FROM deals ORDER BY discount DESC, listing_id")
    assert [{"listing_id": deal["listing_id"]} for deal in deals] == expected
    assert deals[:25] != first_deals
    raised = next(deal for deal in deals if deal["price"] > deal["price_history"][0]["price"])
    html = client.get(f"/listings/{raised['listing_id']}").text
    assert 'class="rise">↑ raised from' in html
    assert 'class="cut"' not in html
