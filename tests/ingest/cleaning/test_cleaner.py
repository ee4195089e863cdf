import tomllib
from datetime import UTC, date, datetime
from statistics import median

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError, OptionHint
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers import limits
from carprice.ingest.records import CARS_SCHEMA, Records

FOCUS = "make,model,year,price\nFord,Focus,2018,9500\n"


def get_days(result, name="seen_at"):
    return [str(timestamp.date()) for timestamp in result[name]]


def test_impossible_value_is_null_with_a_reason_and_the_row_is_kept(clean):
    result = clean(
        FOCUS.replace("price", "km,hp,vin,price").replace("9500", "9000,90,,9500") + "Ford,Ka,9999,-1,0,x,1\n", "DE"
    )
    assert [result.cars[1][name] for name in ("year", "odometer_km", "power_kw", "vin", "price")] == [None] * 5
    assert [set(dropped) for dropped in result.json("dropped_values")] == [
        set(),
        {"year", "odometer_km", "power_kw", "vin", "price"},
    ]
    assert result.json("dropped_values")[1]["year"] == "9999: not a possible year"


def test_blank_price_is_not_recorded_as_dropped(clean):
    result = clean(FOCUS + "Ford,Ka,2012,N/A\nFord,Ka,2012,POA\n", "GB")
    assert [set(dropped) for dropped in result.json("dropped_values")] == [set(), set(), {"price"}]


def test_non_car_rows_are_rejected_with_line_and_reason(clean):
    rows = ["make,model,year,price,category", "Ford,Focus,2018,9500,car", "make,model,year,price,category"]
    rows += ["Honda,X,2018,2500,Motorcycles", ",,,4000,", "Total,,,16000,"]
    result = clean("\n".join(rows), "GB")
    assert [(reject.line, reject.reason) for reject in result.rejects] == [
        (3, "it repeats the header"), (4, "it is a motorcycle"), (5, "it names no car"), (6, "it is a row of totals"),
    ]  # fmt: skip


def test_contact_details_and_private_names_appear_in_no_output(clean):
    result = clean(
        "title,year,price,Seller,Seller phone,name,notes,misc,seller.profile\n"
        "Ford Focus call 07700 900123,2018,9500,Maria Rossi,07700900123,Maria,Maria will show it,m@example.com,maria\n"
        "Ford Ka,2012,2500,North Motors Ltd,,,,red,\n"
        ",,07700 900123,Maria Rossi,07700900123,Maria,Maria,m@example.com,maria\n"
        "Ford,Ka,2012,2500,Maria Rossi,07700900123,Maria,Maria,m@example.com,maria\n",
        "GB",
    )
    output = str([result.cars, result.rejects, result.cleaner.columns]).lower()
    assert not [secret for secret in ("maria", "rossi", "900123", "example.com") if secret in output]
    assert result.json("extras")[1] == {"seller": "North Motors Ltd", "misc": "red"}
    assert len(result.rejects) == 2


def test_extras_escape_special_characters_as_json(clean):
    result = clean('make,year,price,"Wheel ""size""",Levy\nFord,2018,9500,"17"" \\ alloy\nwheels","1,200"\n', "GB")
    assert result.json("extras") == [{"wheel_size": '17" \\ alloy wheels', "levy": "1200"}]


def test_source_is_the_option_then_the_host_then_a_column_then_the_name(clean):
    text = "make,year,price,url,site\nFord,2018,9500,https://www.a.example/1?utm_source=x,b\nKia,2018,9500,,b\nKia,2017,900,,\n"
    result = clean(text, "GB", name="Lot 2024-05-09 (1).csv")
    assert result["source"] == ["a.example", "b", "lot"]
    assert result["url"][0] == "https://www.a.example/1"
    assert set(clean(text, "GB", source="mine")["source"]) == {"mine"}


@pytest.mark.parametrize(("header", "ids", "is_id"), [
    ("id", ["1", "2", "3", "4"], False),
    ("id", ["3", "0", "1", "2"], False),
    ("", ["419", "31", "77", "5"], False),
    ("id", ["7001", "7002", "7003", "7004"], True),
    ("Stock #", ["1", "2", "3", "4"], True),
    ("id", ["55", "55", "55", "55"], False),  # the dealer's ID
    ("id", ["7.3093E+09", "7.3094E+09", "7.3095E+09", "7.3096E+09"], False),
])  # fmt: skip
def test_row_counter_is_not_read_as_an_id(clean, header, ids, is_id):
    rows = "".join(f"{cell},Ford,{2010 + index},9500\n" for index, cell in enumerate(ids))
    assert clean(f"{header},make,year,price\n{rows}", "GB")["source_id"] == (ids if is_id else [None] * 4)


def test_search_page_url_is_not_read_as_an_ad_url(clean):
    rows = "".join(f"https://a.example/search,Ford,{year},9500\n" for year in range(2010, 2020))
    assert set(clean(f"url,make,year,price\n{rows}", "GB")["url"]) == {None}


def test_the_hash_ignores_counters_scrape_dates_order_and_blank_columns(clean):
    [original_hash] = clean("#,make,year,price,scraped_at\n1,Ford,2018,9500,2024-01-01\n", "GB")["cells_hash"]
    reordered_hash, repriced_hash = clean("Price,Year,Make,colour\n9500.0,2018,Ford,\n9400,2018,Ford,\n", "GB")[
        "cells_hash"
    ]
    assert original_hash == reordered_hash != repriced_hash
    assert original_hash == -7519941828095873153  # the database stores it


@pytest.mark.parametrize(("name", "options", "expected_day", "expected_note"), [
    ("cars_2024-05-09.csv", {"as_of": date(2024, 6, 1)}, "2024-06-01", "the given as-of date"),
    ("cars_2024-05-09.csv", {"arrived": datetime(2025, 1, 2, tzinfo=UTC)}, "2024-05-09", "file's name"),
    ("cars.csv", {"arrived": datetime(2025, 1, 2, tzinfo=UTC)}, "2025-01-02", "arrived"),
    ("cars_2020.csv", {}, "2020-07-01", "year in the file's name"),
])  # fmt: skip
def test_file_date_follows_the_rule_precedence(clean, name, options, expected_day, expected_note):
    result = clean(FOCUS, "GB", name=name, **options)
    assert get_days(result) == [expected_day]
    assert expected_note in result.notes


def test_row_date_overrides_as_of_and_stock_date_sets_only_first_seen(clean):
    text = "make,year,price,scraped,in stock since\nFord,2018,9500,2024-03-02,13/02/2024\nKia,2018,9500,,01/02/2024\n"
    result = clean(text, "US", as_of=date(2024, 6, 1))
    assert get_days(result) == get_days(result, "last_seen") == ["2024-03-02", "2024-06-01"]
    assert get_days(result, "first_seen") == ["2024-02-13", "2024-02-01"]


def test_days_in_stock_set_first_seen_and_do_not_change_the_hash(clean):
    text = "make,year,price,days in stock\nFord,2018,9500,{}\n"
    first = clean(text.format(10), "GB", as_of=date(2024, 6, 11))
    second = clean(text.format(11), "GB", as_of=date(2024, 6, 12))
    assert get_days(first, "first_seen") == get_days(second, "first_seen") == ["2024-06-01"]
    assert first["cells_hash"] == second["cells_hash"]


def test_city_is_normalized_and_has_no_street(clean):
    cities = ["BONN", "bonn", "53111 Bonn", "Am Hof 5 - 53111 Bonn"]
    assert set(clean("make,price,ort\n" + "".join(f"Ford,900,{city}\n" for city in cities), "DE")["city"]) == {"Bonn"}


def test_sale_date_sets_price_kind_to_sold(clean):
    result = clean("make,year,price,sale date\nFord,2012,9500,1/2/2015\n", "US")
    assert (get_days(result), result["price_kind"]) == (["2015-01-02"], ["sold"])
    assert "month first" in result.notes


def test_a_date_that_follows_the_cars_years_is_their_registration(clean):
    rows = "".join(f"Ford,{year}-03-01,9500\n" for year in range(2010, 2020))
    result = clean(f"make,date,price\n{rows}", "DE", arrived=datetime(2024, 6, 1, tzinfo=UTC))
    assert (result["year"][0], result["registration_month"][0], set(get_days(result))) == (2010, 3, {"2024-06-01"})


def test_a_new_car_is_of_the_year_in_which_it_was_seen(clean):
    assert clean(FOCUS + "Ford,Puma,Neuwagen,25000\n", "DE", as_of=date(2024, 6, 1))["year"] == [2018, 2024]


def test_future_dates_are_rejected(clean):
    with pytest.raises(CarpriceError, match="in the future"):
        clean(FOCUS, "GB", as_of=date(2099, 1, 1))
    with pytest.raises(CarpriceError, match="future date"):
        clean(FOCUS, "GB", name="cars_2099-01-01.csv")
    [reject] = clean("make,year,price,scraped\nFord,2018,9500,2099-01-01\n", "GB").rejects
    assert reject.reason == "its day is in the future"


@pytest.mark.parametrize(("text", "expected_markets"), [
    ("make,year,price\nFord,2018,£9500\n", ["GB"]),
    ("make,year,price_chf\nFord,2018,9500\n", ["CH"]),
    ("make,year,price,url\nFord,2018,9500,https://a.de/1\nFord,2018,9500,https://a.co.uk/2\n", ["DE", "GB"]),
    ("make,year,price,country\nFord,2018,9500,Spain\nFord,2018,9500,AT\nKia,2018,9500,Spain\n", ["ES", "AT", "ES"]),
])  # fmt: skip
def test_market_is_inferred_from_currency_url_or_country(clean, text, expected_markets):
    assert clean(text)["market"] == expected_markets


@pytest.mark.parametrize("price", ["9500", "$9500", "€9500", "Rs 950000", "95000 kr"])
def test_market_is_not_inferred_from_an_ambiguous_currency_sign(clean, price):
    with pytest.raises(CarpriceError, match=r"cars\.csv: cannot infer the market") as raised:
        clean(f"make,year,price\nFord,2018,{price}\n")
    assert raised.value.hint == OptionHint("market", "GB")


def test_records_with_canonical_fields_are_not_rescaled_and_keep_their_market():
    rows = [
        {
            "title": "BMW 320d",
            "price": "53.990",
            "odometer": "120",
            "year": str(datetime.now(UTC).year),
            "market": "DE",
            "source": "a",
        },
        {"title": "Volvo V70", "price": "89 900 kr", "odometer": "10 991 mil", "market": "SE", "phone": "0701234567"},
        {"title": "Ford Ka", "odometer": "100", "vat_included": "false", "price": "2000", "doors": "3"},
        {"title": "BMW R 1200", "vehicle_type": "truck"},
    ]
    cleaned = Cleaner(ImportOptions(market="GB"), arrived=datetime.now(UTC)).clean(Records.from_fields(rows))
    assert cleaned.cars.schema == CARS_SCHEMA
    assert cleaned.cars.select(
        ["market", "price", "currency", "odometer_km", "vat_included", "extras"]
    ).to_pydict() == {
        "market": ["DE", "SE", "GB"],
        "price": [53.99, 89_900, 2000],
        "currency": ["EUR", "SEK", "GBP"],
        "odometer_km": [120, 109_910, 161],
        "vat_included": [True, True, False],
        "extras": [None, None, '{"doors":"3"}'],
    }
    assert [reject.line for reject in cleaned.rejects] == [4]


def test_result_does_not_depend_on_batch_size(clean, monkeypatch):
    rows = (
        f'Honda City,{2020 - index % 9},{9 - index % 9 * 0.75},{index % 9 * 12 + 3},"a\nb {index}"\n'
        for index in range(400)
    )
    text = "name,year,price,km,remark text\n" + "".join(rows)
    single_batch = clean(text, "IN")
    monkeypatch.setattr(limits, "BATCH_BYTES", 2000)
    assert clean(text, "IN").cars == single_batch.cars
    assert (single_batch["price"][0], single_batch["odometer_km"][0], single_batch["line"][-1]) == (900_000, 3000, 800)


def test_real_files_have_their_expected_medians(clean, shared):
    expected_by_file = tomllib.loads((shared / "bench/files.toml").read_text())
    expected_by_file["br_webmotors.csv"] = {"market": "BR", "currency": "BRL", "price": 53_000}
    expected_by_file["ua_car_ad_2016.csv"] = {"market": "UA", "currency": "USD", "price": 9500, "odometer_km": 129_000}
    for name, expected in expected_by_file.items():
        result = clean(shared / "data" / name, expected["market"])
        assert set(result["currency"]) == {expected["currency"]}, name
        for column in {"price", "odometer_km", "power_kw", "engine_cc"} & expected.keys():
            low, high = expected[column] if isinstance(expected[column], list) else [expected[column]] * 2
            # The expected medians exclude duplicate rows, and these include them.
            assert 0.83 * low < median(filter(None, result[column])) < 1.17 * high, (name, column)


@pytest.mark.parametrize(("cell", "expected_price"), [(666_666_666, None), (999_999_999, None), (555_555, 555_555)])
def test_large_repdigit_price_is_a_placeholder(clean, cell, expected_price):
    result = clean(f"make,model,year,price\nFord,Focus,2018,450000\nKia,Rio,2017,380000\nFord,Ka,2016,{cell}\n", "MU")
    assert result.cars[2]["price"] == expected_price
