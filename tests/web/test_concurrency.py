from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime
from itertools import chain
from threading import Event

import pytest
from sqlalchemy import text

from carprice.services.market_registry import MarketRegistry, ValuedMarket
from carprice.services.valuation import ValuationService
from carprice.web import market_handover
from carprice.web.car_values import build_valuations, get_batch_key
from carprice.web.market_handover import MAX_BLOCKING_RELOAD_SIZE, MarketHandover
from carprice.web.request_models import ValueRequest

TIMEOUT_SECONDS = 30
REQUESTS = [
    {"car": "2020 Toyota Camry LE, 40,000 miles"},
    {"car": "2012 toyta camry xyzzy, 1 mile"},
    {"car": "2021 Honda Civic 2.0 AWD automatic, 21,345 miles, $19,500, salvage title"},
    {"car": "Toyota Camry, 30,000 miles", "year": "new", "fuel": "nafta"},
    {"car": "2019 Ford F-150 diesel, 55,000 miles", "power": "plenty", "city": "Austin"},
    {"car": "banana, 5,000 miles"},
    {"car": "2018 Toyota Corolla"},
    {"car": "2017 Toyota Corolla SE, €9,000"},
]
STORED_CARS_SQL = """
    SELECT listing_id, concat_ws(' ', year, make, model, "trim") AS name, odometer_km, price::integer FROM listings
    WHERE market = 'US' AND odometer_km > 5000 AND price > 0 AND model = 'Camry' AND year > 0 AND NOT own
    ORDER BY listing_id LIMIT 3"""


def test_coalesced_cars_are_valued_as_if_alone(trained_connection):
    stored_cars = trained_connection.execute(text(STORED_CARS_SQL)).all()
    stored_requests = [{"car": f"{car.name}, {car.odometer_km} km, ${car.price}"} for car in stored_cars]
    batches = defaultdict(list)
    for request in [*stored_requests, *REQUESTS]:
        car = ValueRequest(**request, market="US").to_fields()
        batches[get_batch_key(car)].append(car)
    service = ValuationService()

    coalesced = [build_valuations(trained_connection, service, cars) for cars in batches.values()]

    lone = [[build_valuations(trained_connection, service, [car])[0] for car in cars] for cars in batches.values()]
    for value, expected in zip(chain(*coalesced), chain(*lone), strict=True):
        # The model computes in single precision, where the size of a batch can change the rounding.
        amounts = {name: getattr(expected, name) for name in ("value", "low", "high", "parts")}
        assert all(getattr(value, name) == pytest.approx(amount, abs=1) for name, amount in amounts.items())
        assert replace(value, **amounts) == expected
    assert [len(cars) for cars in batches.values()] == [9, 2]
    assert [value.car.listing_id for value in coalesced[0][:4]] == [*(car.listing_id for car in stored_cars), None]


@pytest.mark.parametrize("fields", [{"months": 12}, {"seen_at": "2024-01-01"}, {"extras": {"colour": "red"}}])
def test_car_whose_fields_affect_a_batch_is_valued_alone(fields):
    assert get_batch_key(ValueRequest(**REQUESTS[0], **fields).to_fields()) is None


def build_registry(model_id, listing_count=100, codes=("US",)):
    market = ValuedMarket("US", listing_count, datetime(2025, 1, 1), model_id, "USD", date(2025, 1, 1), 0.1, 0.9, "mi")
    return MarketRegistry({code: replace(market, market=code) for code in codes}, {})


@pytest.mark.parametrize(
    ("busy_seconds", "listing_count"),
    [(TIMEOUT_SECONDS, 100), (0, MAX_BLOCKING_RELOAD_SIZE + 1)],
    ids=["busy", "large"],
)
def test_previous_model_is_served_until_the_new_one_is_loaded(monkeypatch, busy_seconds, listing_count):
    monkeypatch.setattr(market_handover, "BUSY_SECONDS", busy_seconds)
    is_loaded = Event()
    handover = MarketHandover(lambda _: is_loaded.wait(TIMEOUT_SECONDS))
    previous, latest = build_registry(1, listing_count), build_registry(2, listing_count)
    handover.select_markets(previous)

    assert [handover.select_markets(latest) for _ in range(2)] == [previous, previous]
    is_loaded.set()
    handover.loading_thread.join(TIMEOUT_SECONDS)
    assert handover.select_markets(latest) == latest


@pytest.mark.parametrize(
    ("busy_seconds", "codes"), [(0, ["US"]), (TIMEOUT_SECONDS, ["US", "DE"])], ids=["idle", "added"]
)
def test_latest_markets_are_served_at_once(monkeypatch, busy_seconds, codes):
    monkeypatch.setattr(market_handover, "BUSY_SECONDS", busy_seconds)
    handover = MarketHandover(lambda _: None)
    handover.select_markets(build_registry(1))

    assert handover.select_markets(build_registry(2, codes=codes)) == build_registry(2, codes=codes)
