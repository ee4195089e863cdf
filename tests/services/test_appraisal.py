import csv
import json
from io import StringIO

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.services.appraisal import ResaleValue, _select_wholesale_value, appraise_car
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import parse_car_text
from tests.conftest import CommandLine

CAMRY = "2020 Toyota Camry LE, 40,000 miles"


@pytest.fixture(scope="module")
def connection(appraisal_settings):
    engine = open_database(appraisal_settings)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


@pytest.fixture(scope="module")
def appraise(connection):
    service = ValuationService()

    def appraise_text(text, market="US", **terms):
        return appraise_car(connection, service, parse_car_text(text), ImportOptions(market), **terms)

    return appraise_text


def test_offer_is_the_retail_value_minus_reconditioning_and_margin(appraise, connection):
    batch = ValuationService().value_records(connection, [parse_car_text(CAMRY)], ImportOptions("US"), LeaseTerms())

    appraisal = appraise(CAMRY, reconditioning="$800", margin="1,500")

    assert appraisal.retail.value == batch.results[0].value
    assert appraisal.offer.amount == appraisal.retail.value - 2300
    assert appraise(CAMRY, margin="20%").offer.amount == appraisal.retail.value * 4 // 5
    assert 20 < appraisal.days_to_sell < 90


def test_wholesale_value_recovers_the_auction_price_level(appraise):
    appraisal = appraise(CAMRY)

    assert appraisal.wholesale.value / appraisal.retail.value == pytest.approx(0.83, abs=0.05)
    assert any("above the wholesale value" in note for note in appraisal.notes)
    for resale, kind in ((appraisal.retail, "asking"), (appraisal.wholesale, "auction")):
        assert len(resale.comparables) == 5 <= resale.comparable_count
        assert {(listing.model, listing.price_kind) for listing in resale.comparables} == {("Camry", kind)}
        assert all(abs(listing.year - 2020) <= 2 and listing.source != "mine" for listing in resale.comparables)


def test_value_outside_the_prices_of_its_comparables_gets_a_note(appraise):
    assert any(
        "priced above the retail value" in note for note in appraise("2020 Toyota Camry LE, 240,000 miles").notes
    )
    assert not any("Each listed comparable" in note for note in appraise(CAMRY).notes)


def test_excluded_listing_is_not_a_comparable(appraise, connection):
    nearest, second, *_ = appraise(CAMRY).retail.comparables

    with connection.begin_nested() as savepoint:
        connection.exec_driver_sql("UPDATE ad_records SET excluded = true WHERE listing_id = %s", (nearest.listing_id,))
        comparables = appraise(CAMRY).retail.comparables
        savepoint.rollback()

    assert comparables[0] == second


def test_old_auction_prices_give_no_wholesale_value(appraise):
    appraisal = appraise("2020 Honda Civic, 40,000 miles")

    assert appraisal.wholesale.value is None
    assert "the newest is of 2023-05-02" in appraisal.wholesale.reason
    assert appraisal.offer.amount


def test_wholesale_value_that_is_not_below_the_retail_value_is_withheld():
    candidates = [ResaleValue(reason="no auction prices"), ResaleValue(10_000, price_kind="sold")]

    assert _select_wholesale_value(candidates, ResaleValue(10_001)).value == 10_000
    assert _select_wholesale_value(candidates, ResaleValue(10_000)).value is None


def test_market_with_only_asking_prices_has_no_wholesale_value(trained_connection, valuation_service):
    appraisal = appraise_car(trained_connection, valuation_service, parse_car_text(CAMRY), ImportOptions())

    assert appraisal.wholesale == ResaleValue(reason="this market has too few auction or sold prices")
    assert appraisal.days_to_sell is None
    assert appraisal.days_to_sell_reason
    assert appraisal.offer.basis == "retail"


def test_market_with_only_auction_prices_has_no_retail_value(appraise):
    appraisal = appraise(CAMRY, "CA", margin="500")

    assert (appraisal.retail.value, appraisal.days_to_sell) == (None, None)
    assert (appraisal.offer.basis, appraisal.offer.amount) == ("wholesale", appraisal.wholesale.value - 500)


@pytest.mark.parametrize(
    ("text", "terms", "expected_reason"),
    [
        (CAMRY, {"reconditioning": "90,000"}, "leave nothing"),
        ("2020 Toyota Camry LE", {}, "odometer reading is not given"),
        ("Toyota Camry LE, 40,000 miles", {}, "year is not given"),
        ("2020 Toyota Supra, 40,000 miles", {}, "neither"),
        ("2020 Ferrari 488, 4,000 miles", {}, "neither"),
        (f"{CAMRY}, salvage title", {}, "neither"),
    ],
)
def test_no_offer_has_a_reason(appraise, text, terms, expected_reason):
    offer = appraise(text, **terms).offer

    assert offer.amount is None
    assert expected_reason in offer.reason


@pytest.mark.parametrize("text", ["", "banana"])
def test_text_without_a_car_is_an_error(appraise, text):
    with pytest.raises(CarpriceError, match="car"):
        appraise(text)


@pytest.mark.parametrize(("make", "is_recent"), [("Toyota", True), ("Honda", False)])
def test_stored_vin_needs_an_odometer_reading_unless_its_ad_is_recent(appraise, connection, make, is_recent):
    stored = connection.exec_driver_sql(
        """SELECT * FROM listings WHERE source = 'auction' AND vin IS NOT NULL AND make = %s AND year = 2020
        AND model IN ('Camry', 'Civic') ORDER BY listing_id""",
        (make,),
    ).first()

    appraisal = appraise(stored.vin)

    assert appraisal.car.model == stored.model
    assert bool(appraisal.offer.amount) == is_recent
    assert stored.listing_id not in [listing.listing_id for listing in appraisal.wholesale.comparables]
    assert appraise(f"{stored.vin} 70,000 miles").offer.amount


def test_command_prints_the_appraisal_in_each_format(appraise, appraisal_settings, tmp_path):
    expected = appraise(CAMRY, reconditioning="800", margin="12%")
    carprice = CommandLine(tmp_path, appraisal_settings)
    arguments = ["appraise", CAMRY, "--reconditioning", "800", "--margin", "12%"]

    table = carprice(*arguments).stdout
    [row] = json.loads(carprice(*arguments, "--format", "json").stdout)
    [csv_row] = csv.DictReader(StringIO(carprice(*arguments, "--format", "csv").stdout))

    assert f"${expected.offer.amount:,}  ${expected.retail.value:,} retail value − $800 reconditioning" in table
    assert table.count(" mi") == 11
    assert row["offer_amount"] == int(csv_row["offer_amount"]) == expected.offer.amount
    assert [car["listing_id"] for car in row["wholesale_comparables"]] == json.loads(csv_row["wholesale_comparables"])
