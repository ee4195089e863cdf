import json
from datetime import UTC, date, datetime

import pytest

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits

ARRIVED = datetime(2025, 6, 2, tzinfo=UTC)


def get_days(result):
    return {str(timestamp.date()) for timestamp in result["seen_at"]}


def build_stock(car_count, newest_year, newest_km):
    rows = (f"Ford,Focus,{newest_year - i % 8},{newest_km + i % 8 * 14_000 + i},9500\n" for i in range(car_count))
    return "make,model,year,km,price\n" + "".join(rows)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 3000)


@pytest.mark.parametrize(
    ("car_count", "newest_year", "newest_km", "expected_day", "expected_rule"),
    [
        (3, 2018, 5_000, "2025-06-02", "arrived"),
        (400, 2018, 80_000, "2025-06-02", "arrived"),
        (1200, 2018, 80_000, "2025-06-02", "arrived"),
        (1200, 2024, 5_000, "2025-06-02", "arrived"),
        (400, 2018, 5_000, "2018-07-01", "newest cars"),
        (1200, 2018, 30_000, "2018-07-01", "newest cars"),
    ],
)
def test_only_nearly_new_cars_prove_an_old_dump(clean, car_count, newest_year, newest_km, expected_day, expected_rule):
    result = clean(build_stock(car_count, newest_year, newest_km), "DE", arrived=ARRIVED)
    assert get_days(result) == {expected_day}
    assert expected_rule in result.notes


@pytest.mark.parametrize(
    ("name", "model", "expected_day"),
    [
        ("Nissan March 2015-2022.csv", "March", "2025-06-02"),
        ("Nissan March 2023.csv", "March", "2025-06-02"),
        ("Nissan March 2023.csv", "Qashqai", "2023-03-01"),
        ("Qashqai 2008-12.csv", "Qashqai", "2025-06-02"),
        ("Qashqai 2022.csv", "Qashqai", "2025-06-02"),
        ("cars 2015-2022.csv", "Qashqai", "2025-06-02"),
        ("cars 2022.csv", "Qashqai", "2022-07-01"),
        ("March 2015-2022 2024-05-09.csv", "March", "2024-05-09"),
    ],
)
def test_model_years_in_a_file_name_are_not_its_date(clean, name, model, expected_day):
    rows = "".join(f"Nissan,{model},{year},9500\n" for year in (2015, 2019, 2022))
    result = clean(f"make,model,year,price\n{rows}", "DE", name=name, arrived=ARRIVED)
    assert (get_days(result), result["year"]) == ({expected_day}, [2015, 2019, 2022])


@pytest.mark.parametrize(
    ("generated_at", "as_of", "expected_day"),
    [
        ("2024-03-04", None, "2024-03-04"),
        ("2024-03-04", date(2024, 1, 5), "2024-01-05"),
        ("2099-01-01", None, "2024-02-02"),
    ],
)
def test_envelope_dates_a_file_unless_overridden_or_future(clean, generated_at, as_of, expected_day):
    envelope = {"generated_at": generated_at, "cars": [{"make": "Ford", "model": "Ka", "year": 2018, "price": 4500}]}
    assert get_days(clean(json.dumps(envelope), "DE", name="cars_2024-02-02.json", as_of=as_of)) == {expected_day}


def test_ambiguous_date_column_has_the_order_of_another_column(clean):
    result = clean("make,year,price,scraped,posted\nFord,2018,9500,02/03/2024,25/02/2024\n", "US")
    assert get_days(result) == {"2024-03-02"}


def test_date_order_is_decided_by_the_last_row(clean, small_batches):
    rows = "Ford,2018,9500,02/03/2024\n" * 500 + "Ford,2018,9500,13/03/2024\n"
    result = clean(f"make,year,price,scraped\n{rows}", "US")
    assert get_days(result) == {"2024-03-02", "2024-03-13"}
    assert len(result.cars) == 501
    assert "month first" not in result.notes


def test_newest_posting_date_of_a_later_batch_dates_all_rows(clean, small_batches):
    rows = "Ford,2018,9500,2024-03-02\n" * 500 + "Ford,2018,9500,2024-04-20\n"
    assert get_days(clean(f"make,year,price,posted\n{rows}", "US")) == {"2024-04-20"}


def test_old_dump_sorted_by_year_has_one_day(clean, small_batches):
    header, *rows = build_stock(1200, 2018, 5_000).splitlines(keepends=True)
    assert get_days(clean(header + "".join(sorted(rows)), "DE")) == {"2018-07-01"}


def test_cheapest_cars_first_do_not_decide_the_price_scale(clean, small_batches):
    rows = "".join(f"Ford,Focus,2015,{price}\n" for price in [120] * 200 + [9500] * 800)
    assert set(clean(f"make,model,year,price\n{rows}", "DE", as_of=date(2024, 1, 1))["price"]) == {120, 9500}


def test_new_cars_first_do_not_decide_the_odometer_scale(clean, small_batches):
    rows = "Ford,Focus,2024,2,25000\n" * 200 + "Ford,Focus,2016,110,9500\n" * 800
    result = clean(f"make,model,year,km,price\n{rows}", "DE", as_of=date(2024, 6, 1))
    assert set(result["odometer_km"]) == {2_000, 110_000}


def test_currency_of_most_rows_holds_for_bare_prices(clean, small_batches):
    rows = "Ford,Focus,2016,9500\n" * 200 + "Ford,Focus,2016,EUR 9500\n" * 800
    assert set(clean(f"make,model,year,price\n{rows}", "CH")["currency"]) == {"EUR"}


@pytest.mark.parametrize("row", ["9500,XYZ", "$9500,XYZ", "9500 XYZ,"])
def test_unknown_currency_is_an_error(clean, row):
    with pytest.raises(CarpriceError, match="XYZ"):
        clean(f"make,model,year,price,currency\nFord,Focus,2016,{row}\n", "DE")


def test_single_unknown_currency_rejects_its_row(clean):
    rows = "".join(f"Ford,Focus,2016,9500,{code}\n" for code in ["EUR"] * 9 + ["XYZ"])
    result = clean(f"make,model,year,price,currency\n{rows}", "DE")
    assert [(reject.line, reject.reason) for reject in result.rejects] == [(11, 'its currency "XYZ" is unknown')]


def test_price_in_cents(clean):
    assert clean("make,model,year,price cents\nFord,Focus,2016,995000\n", "DE")["price"] == [9950]
