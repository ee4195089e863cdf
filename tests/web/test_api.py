import csv
from http.client import HTTPConnection
from io import StringIO

import httpx
import pytest
from fastapi.testclient import TestClient

from carprice.core.errors import CarpriceError
from carprice.db.engine import create_database_engine
from carprice.web.dependencies import AppState
from carprice.web.security import MAX_BODY_BYTES, SecurityMiddleware, validate_token
from carprice.web.server import create_app
from tests.support.dealer_imports import generate_ads, import_ads, retrain_test_market
from tests.support.trained_database import FORMULA

CAMRY = "2020 Toyota Camry LE, 40,000 miles"
TOKEN = "correct-horse-battery"


@pytest.fixture
def api(server_url):
    with httpx.Client(base_url=server_url, trust_env=False, timeout=120) as client:
        yield client


def create_test_client(engine, settings, token=None):
    """No socket is opened."""
    return TestClient(SecurityMiddleware(create_app(AppState(engine, settings)), token), base_url="http://localhost")


def test_text_fields_and_batch_give_the_same_value(api):
    fields = {"make": "toyota", "model": "camry", "trim": "LE", "year": 2020, "odometer": 40_000}

    single = api.get("/api/value", params={"car": CAMRY}).json()
    batch = api.post("/api/values", json={"cars": [{"car": "banana"}, {"car": CAMRY, "months": 12}, {}, fields]}).json()

    assert single["low"] < single["value"] == sum(single["parts"].values()) < single["high"]
    assert single["car"]["odometer_km"] == 64_374
    assert [car["listing_id"] for car in single["nearest"]] == single["comparable_ids"] != []
    assert api.post("/api/value", json=fields).json()["value"] == single["value"]
    assert [item["value"] for item in batch["values"]] == [None, single["value"], None, single["value"]]
    assert batch["values"][0]["reason"]
    path = api.get("/api/outlook", params={"car": CAMRY}).json()["by_month"]
    assert (path["0"]["value"], path["12"]) == (single["value"], batch["values"][1]["residual"])


def test_batch_names_each_ignored_cell(api):
    bad_cells = {"odometer": "lots", "fuel": "banana", "price": "abc"}
    camry = {"make": "Toyota", "model": "Camry", "year": 2020, "transmission": "Automatic"}

    batch = api.post("/api/values", json={"cars": [camry, {}, camry | bad_cells]}).json()

    assert [item["ignored"] for item in batch["values"]] == [{}, {}, bad_cells]
    for text in bad_cells.values():
        assert sum(note.startswith("Car 3: Ignored") and text in note for note in batch["notes"]) == 1


def test_deals_obey_filters_and_include_price_history(api):
    all_deals = api.get("/api/deals", params={"limit": 1000}).json()
    filters = {"make": "Toyota", "min_year": 2016, "max_price": 20_000, "max_distance": 90_000, "seller_type": "dealer"}

    deals = api.get("/api/deals", params=filters | {"limit": 1000}).json()

    assert deals == [
        car
        for car in all_deals
        if (car["make"], car["seller_type"]) == ("Toyota", "dealer")
        and car["year"] >= 2016
        and car["price"] <= 20_000
        and car["odometer_km"] <= 144_841
    ]
    shares = [car["price"] / car["value"] for car in all_deals]
    assert shares == pytest.approx(sorted(shares), abs=1e-4)  # the store rounds discounts
    assert [item["price"] - deals[0]["price"] for item in deals[0]["price_history"]] == [500, 0]
    assert deals[0]["days_on_market"] == 10
    assert api.get(f"/api/listings/{deals[0]['listing_id']}").json()["listing"] == deals[0]


def test_every_documented_get_route_responds(api):
    parameters_by_path = {
        "/api/value": {"car": CAMRY},
        "/api/outlook": {"car": CAMRY},
        "/api/appraisal": {"car": CAMRY},
        "/api/depreciation": {"model": "Toyota Camry", "months": 12},
        "/api/listings": {"make": "TOYOTA", "model": "camry", "year": 2020},
    }
    paths = [path for path, methods in api.get("/openapi.json").json()["paths"].items() if "get" in methods]

    assert len(paths) > len(parameters_by_path)
    for path in paths:
        response = api.get(path.format(listing_id=1), params=parameters_by_path.get(path))
        assert response.status_code == 200, response.text
        assert response.json()
        assert path in api.get("/docs").text


def test_deals_csv_quotes_formulas_and_drops_script_urls(api):
    best_deal = next(csv.DictReader(StringIO(api.get("/deals.csv").content.decode("utf-8-sig"))))

    assert (best_deal["city"], best_deal["url"]) == (f"'{FORMULA}", "")
    assert api.get("/api/deals").json()[0]["url"] is None


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_message"),
    [
        ("/api/value", "{}", 400, "Describe a car"),
        ("/api/value", "{", 422, "JSON"),
        ("/api/value", '{"milage": 5}', 422, "milage"),
        ("/api/value", '{"make": "a\\u0000"}', 422, "make"),
        ("/api/value", '{"\\ud800": "\\ud800"}', 422, "valid string"),
        ("/api/value", '{"car": "2020 Camry", "drift": NaN}', 422, "drift"),
        ("/api/value", '{"car": "2020 Camry", "market": "DE"}', 400, "no model for DE"),
        ("/api/value", '{"car": "2020 Camry", "market": "nowhere"}', 400, "Invalid market"),
        pytest.param("/api/values", f'{{"cars": [{"{}," * 1000}{{}}]}}', 422, "1000", id="too many cars"),
        ("/api/deals?make=%00", None, 422, "make"),
        ("/api/listings/99999", None, 404, "no listing"),
        (f"/api/listings/{10**30}", None, 422, "listing_id"),
        ("/api/depreciation", None, 400, "Expected 1 to 8"),
    ],
)
def test_invalid_request_returns_its_reason(api, path, body, expected_status, expected_message):
    response = api.post(path, content=body, headers={"Content-Type": "application/json"}) if body else api.get(path)

    assert response.status_code == expected_status
    assert expected_message in response.json()["detail"]


@pytest.mark.parametrize(
    ("header", "expected_status"),
    [(("Content-Length", MAX_BODY_BYTES + 1), 413), (("Transfer-Encoding", "chunked"), 411)],
)
def test_oversized_or_chunked_body_is_rejected_before_it_is_sent(server_url, header, expected_status):
    connection = HTTPConnection(server_url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", "/api/values")
    connection.putheader(*header)
    connection.endheaders()

    assert connection.getresponse().status == expected_status
    connection.close()


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("localhost:80", 200), ("[::1]:80", 200), ("cars.example", 421), ("127.0.0.1.cars.example", 421), ("", 421)],
)
def test_only_loopback_hosts_are_served_without_a_token(api, host, expected_status):
    response = api.get("/api/markets", headers={"Host": host})

    assert response.status_code == expected_status
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "cars.example"])
def test_non_loopback_host_requires_a_token(host):
    with pytest.raises(CarpriceError, match="needs a token"):
        validate_token(host, None)
    with pytest.raises(CarpriceError, match="at least 16 characters, got 5"):
        validate_token(host, "short")
    validate_token(host, TOKEN)


def test_every_route_requires_the_configured_token(engine, settings):
    client = create_test_client(engine, settings, TOKEN)

    for path in ("/", "/api/markets", "/openapi.json", "/static/page.css"):
        for authorization in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !", f"Other {TOKEN}"):
            assert client.get(path, headers={"Authorization": authorization}).status_code == 401
        assert client.get(path, auth=(TOKEN, "")).status_code == 401
        assert client.get(path, auth=("anyone", TOKEN)).status_code == 200
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}", "Host": "cars.example"}).status_code == 200


def test_port_in_use_is_reported_in_one_line(server_url, read_only_cli):
    assert "Try another --port" in read_only_cli.run_expecting_error("serve", "--port", server_url.rpartition(":")[2])


def test_running_server_picks_up_each_new_model(engine, settings, tmp_path):
    client, ads = create_test_client(engine, settings), generate_ads(150)

    def value_camry():
        return client.get("/api/value", params={"car": CAMRY}).json()

    assert "no model yet" in value_camry()["detail"]
    assert all("No values yet" in client.get(path).text for path in ("/", "/stock", "/deals", "/listings", "/market"))
    assert "POST /api/values" in client.get("/docs").text
    assert "no ads yet" in client.get("/status").text
    import_ads(engine, tmp_path, ads)
    retrain_test_market(engine)
    before, models = value_camry(), client.get("/api/models").json()
    import_ads(
        engine,
        tmp_path,
        (more_ads := generate_ads(300)).assign(price=more_ads["price"] * 2, vin=None),
        source="expensive",
    )
    retrain_test_market(engine, force=True)

    after = value_camry()
    assert after["model_id"] == before["model_id"] + 1
    assert after["value"] > 1.2 * before["value"]
    assert len(client.get("/api/models").json()) > len(models)
    assert "expensive" in client.get("/status").text


def test_unreachable_database_returns_503(settings, tmp_path):
    client = create_test_client(create_database_engine(f"postgresql://nobody@/none?host={tmp_path}"), settings)

    for path in ("/api/markets", "/"):
        response = client.get(path)
        assert response.status_code == 503
        assert "Cannot reach the database" in response.text
