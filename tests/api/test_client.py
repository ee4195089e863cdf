import asyncio
import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import carprice
from carprice.demo.http_server import serve_ads
from carprice.demo.sample_files import build_dealer_export
from tests.support.dealer_imports import DAY, generate_ads, write_stock

CARS = pd.DataFrame(
    {
        "id": [73093100001, 73093100002, 73093100003],
        "make": ["Toyota", "Honda", "Ford"],
        "model": ["Camry", "Civic", "Focus"],
        "year": [2016, 2018, None],
        "miles": [40_000, None, 90_000],
        "price": [14_500, 16_250.5, 7_000],
        "scraped_at": pd.to_datetime(["2024-04-01", "2024-04-02", "2024-04-02"]),
    }
)
FRAME_VARIANTS = {
    "numpy dtypes": lambda frame: frame,
    "nullable dtypes": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object).where(frame.notna(), pd.NA),
    "categories": lambda frame: frame.astype("category"),
    "floats": lambda frame: frame.astype({"id": float, "price": "float32"}).fillna({"miles": np.inf}),
    "decimals and dates": lambda frame: frame.assign(
        price=frame["price"].map(Decimal), scraped_at=frame["scraped_at"].dt.date
    ),
    "time zone": lambda frame: frame.assign(
        scraped_at=frame["scraped_at"].dt.tz_localize("UTC").dt.tz_convert("America/Chicago")
    ),
    "named MultiIndex": lambda frame: frame.set_index(["make", "model"]),
    "unnamed repeated index": lambda frame: frame.set_axis([7, 7, 7]),
    "MultiIndex columns": lambda frame: frame.set_axis(pd.MultiIndex.from_product([frame, [""]]), axis="columns"),
    "odd labels": lambda frame: pd.concat([frame, frame["make"], pd.DataFrame({0: [[1], {"a": 2}, b"x"]})], axis=1),
}
SELECT_ADS_SQL = """
    SELECT source_id, make, model, year, odometer_km, price::float, seen_at::date::text AS day
    FROM ads WHERE source = %s ORDER BY source_id"""


def test_frames_of_any_dtype_and_shape_import_the_same_ads(client, query):
    for name, convert in FRAME_VARIANTS.items():
        client.import_frame(convert(CARS), market="US", source=name)

        assert [tuple(row.values()) for row in query(SELECT_ADS_SQL, name)] == [
            ("73093100001", "Toyota", "Camry", 2016, 64_374, 14_500, "2024-04-01"),
            ("73093100002", "Honda", "Civic", 2018, None, 16_250.5, "2024-04-02"),
            ("73093100003", "Ford", "Focus", None, 144_841, 7_000, "2024-04-02"),
        ], name


@pytest.mark.parametrize("dtype", [float, object])
def test_point_of_a_float_is_a_decimal_mark_in_every_market(client, dtype):
    cars = CARS.drop(columns="miles").assign(km=pd.Series([123.456, 60_000, 90_000], dtype=dtype), year=2024)

    client.import_frame(cars, market="DE")

    assert client.read_sql("SELECT odometer_km FROM ads ORDER BY source_id").iloc[:, 0].tolist() == [
        123,
        60_000,
        90_000,
    ]


def test_frame_equals_its_file_and_can_be_recleaned_and_undone(client, query, tmp_path):
    ads = generate_ads(20)
    options = {"market": "US", "source": "crm", "as_of": DAY}
    frame_summary = client.import_frame(build_dealer_export(ads), **options)
    file_summary = client.import_file(write_stock(tmp_path / "stock.csv", ads), **options)
    stored_ads = query("SELECT * FROM ads ORDER BY ad_id")

    client.reclean()

    assert (frame_summary.new, file_summary.duplicates) == (20, 20)
    assert query("SELECT * FROM ads ORDER BY ad_id") == stored_ads
    assert query("SELECT subject FROM runs WHERE run_id = %s", frame_summary.run_id) == [{"subject": "DataFrame"}]
    client.undo(file_summary.run_id)
    client.undo(np.int64(frame_summary.run_id))
    assert query("SELECT * FROM ads") == []


def test_invalid_input_raises_input_error_and_changes_nothing(client, query):
    cases = [
        (CARS.drop(columns="price"), {"market": "US"}, r"price column.*column_map=\{'COLUMN': 'price'\}"),
        (CARS, {}, r"Pass market, for example market='GB'"),
        (CARS, {"market": "US", "column_map": {"price": "prize"}}, '"prize" is not a field'),
        (CARS, {"market": "US", "currency": "XYZ"}, 'Unknown currency "XYZ"'),
        (CARS, {"market": 1}, "market must be str or None, got int"),
        (CARS, {"market": "US", "own": "no"}, "own must be bool, got str"),
        (CARS, {"market": "US", "snapshot": True}, "requires source"),
        (CARS.head(0), {"market": "US"}, "no rows"),
        (CARS.to_numpy(), {"market": "US"}, "DataFrame.*got ndarray"),
    ]
    for frame, options, message in cases:
        with pytest.raises(carprice.InputError, match=message) as raised:
            client.import_frame(frame, **options)
        assert "--" not in str(raised.value)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(carprice.InputError, match="no such file"):
        client.import_file("absent.csv")
    with pytest.raises(carprice.InputError, match=r"no listings.*import_frame"):
        client.retrain()
    with pytest.raises(carprice.NoModelError, match="call retrain"):
        client.value_cars(CARS)

    assert query("SELECT * FROM runs") == []


def test_unreachable_database_raises_database_error(tmp_path):
    with pytest.raises(carprice.DatabaseError, match="Cannot reach"):
        carprice.connect(f"postgresql:///cars?host={tmp_path}")
    with pytest.raises(carprice.InputError, match="database_url is empty"):
        carprice.connect("")


def test_market_with_too_few_prices_has_no_model(client):
    client.import_frame(CARS, market="US")

    [market] = client.retrain().to_dict("records")

    assert (market["market"], market["model_id"]) == ("US", None)
    assert "too few prices" in market["summary"]
    with pytest.raises(carprice.NoModelError, match="too few prices"):
        client.value_cars("2016 Toyota Camry")


def test_crawl_repeats_inside_a_running_event_loop_and_prints_nothing(client, capfd):
    async def crawl_in_event_loop(url):
        return client.crawl(url, market="US", scrapy_settings={"DOWNLOAD_DELAY": 0})

    with serve_ads(generate_ads(12), per_page=12) as url:
        results = asyncio.run(crawl_in_event_loop(url))
        with pytest.raises(carprice.CrawlError, match="failed") as raised:
            client.crawl(url, site="autoscout24", market="US", scrapy_settings={"DOWNLOAD_DELAY": 0})

    assert results[["status", "new"]].to_dict("records") == [{"status": "ok", "new": 12}]
    assert raised.value.results["status"].tolist() == ["failed"]
    assert len(client.read_sql("SELECT * FROM ads WHERE active")) == 12
    assert tuple(capfd.readouterr()) == ("", "")
    with pytest.raises(carprice.InputError, match="Pass url"):
        client.crawl()


def test_value_cars_keeps_every_row_and_the_index(trained_client):
    frame = pd.DataFrame(
        {
            "car": ["2018 Toyota Camry", None, "2015 Harley-Davidson Sportster", "2012 Toyota Camry"],
            "miles": [60_000, None, 9_000, 140_000],
            "reason": ["trade-in", None, "trade-in", "auction"],
        },
        index=pd.MultiIndex.from_tuples([("b", 1), ("a", 1), ("a", 1), ("a", 0)]),
    )

    values = trained_client.value_cars(frame)

    pd.testing.assert_frame_equal(values.iloc[:, :3], frame.rename(columns={"reason": "reason_2"}))
    assert values["reason"].fillna("").tolist() == ["", "it is empty", "it is a motorcycle", ""]
    assert values["low"].iloc[0] < values["value"].iloc[0] < values["high"].iloc[0]
    assert values["value"].iloc[0] > values["value"].iloc[3]
    for row_count in (0, 1):
        empty_values = trained_client.value_cars(frame.iloc[1 : 1 + row_count])
        assert len(empty_values) == row_count
        assert empty_values.dtypes.to_dict() == values.dtypes.to_dict()


def test_frame_file_and_typed_cars_get_the_values_of_the_command_line(trained_client, read_only_cli, tmp_path):
    frame = pd.DataFrame({"car": ["2018 Toyota Camry", "2015 Honda Civic"], "miles": [60_000, 90_000]})
    frame.to_csv(path := tmp_path / "cars.csv", index=False)
    texts = pd.Series(["2018 Toyota Camry, 60,000 miles", "2015 Honda Civic, 90,000 miles"], index=["x", "y"])
    (tmp_path / "values.csv").write_text(read_only_cli("value", path, "--format", "csv").stdout)
    expected_values = pd.read_csv(tmp_path / "values.csv")["value"].tolist()

    for cars in (frame, path, str(path), texts, list(texts), "; ".join(texts)):
        assert trained_client.value_cars(cars)["value"].tolist() == expected_values
    assert trained_client.value_cars(texts).index.tolist() == ["x", "y"]
    with pytest.raises(carprice.NoModelError, match="no model for DE"):
        trained_client.value_cars(frame, market="DE")
    with pytest.raises(carprice.InputError, match="must be a string, got dict"):
        trained_client.value_cars([{"make": "Toyota"}])


def test_queried_listings_get_their_stored_values(trained_client):
    listings = trained_client.read_sql("SELECT * FROM listings WHERE source = 'dealer' ORDER BY listing_id LIMIT 20")
    stored = trained_client.read_sql(
        "SELECT value FROM valuations WHERE listing_id = ANY(:ids) ORDER BY listing_id", ids=listings["listing_id"]
    )

    np.testing.assert_allclose(trained_client.value_cars(listings)["value"], stored["value"], rtol=0.002)


@pytest.mark.parametrize("condition", ["true", "false"])
def test_read_sql_dtypes_do_not_depend_on_the_rows(trained_client, condition):
    columns = {
        "2016::smallint": ("Int64", 2016),
        "9007199254740993": ("Int64", 9007199254740993),
        "12500.5": ("float64", 12500.5),
        "110.3::real": ("float64", 110.3),
        "true": ("boolean", True),
        "''": ("str", ""),
        "E'a,\"b\"\\n'": ("str", 'a,"b"\n'),
        "date '2024-05-01'": ("datetime64[ms]", pd.Timestamp("2024-05-01")),
        "timestamptz '2024-05-01 12:00+02'": ("datetime64[us, UTC]", pd.Timestamp("2024-05-01 10:00Z")),
        "interval '36 hours'": ("timedelta64[us]", pd.Timedelta(hours=36)),
        "ARRAY['a,b', NULL]": ("object", ["a,b", None]),
        """jsonb '{"a": [1]}'""": ("object", {"a": [1]}),
    }
    rows = f"SELECT {', '.join(columns)} UNION ALL SELECT {', '.join(['NULL'] * len(columns))}"

    frame = trained_client.read_sql(f"SELECT * FROM ({rows}) AS example WHERE {condition}; ")

    assert list(map(str, frame.dtypes)) == [dtype for dtype, _ in columns.values()]
    if condition == "true":
        assert frame.iloc[0].tolist() == [value for _, value in columns.values()]
        assert frame.iloc[1].isna().all()


def test_read_sql_binds_parameters_as_values_and_only_outside_literals(trained_client):
    text = "'); DROP TABLE runs; -- :year 100%"

    frame = trained_client.read_sql(
        """SELECT :query AS text, :year::int + 1 AS year, ' :other %s' AS literal, :missing::int AS missing,
            :day - 1 AS day, 3 = ANY(:ids) AS is_listed, 3 IN :ids AS is_member, 3 IN :pair AS is_paired;
            -- :comment""",
        query=text,
        year=np.int64(2016),
        missing=pd.NA,
        day=date(2024, 5, 2),
        ids=np.array([3]),
        pair=(1, 2),
    )

    assert frame.iloc[0].tolist() == [text, 2017, " :other %s", pd.NA, pd.Timestamp("2024-05-01"), True, True, False]


def test_read_sql_refuses_writes_and_invalid_queries(client, query):
    client.import_frame(CARS, market="US")
    cases = [
        ("DELETE FROM ad_records", {}, "only reads"),
        ("WITH deleted AS (DELETE FROM ad_records RETURNING 1) SELECT * FROM deleted", {}, "must not|only reads|top"),
        ("SELECT 1; COMMIT; DELETE FROM ad_records", {}, "only reads"),
        ("SELECT colour FROM ads", {}, '"colour" does not exist'),
        ("SELECT :market", {}, ":market has no value"),
        ("SELECT ':market'", {"market": "US"}, "has no :market"),
        ("SELECT :market", {"market": object()}, "no SQL equivalent"),
    ]
    for sql, parameters, message in cases:
        with pytest.raises(carprice.QueryError, match=message):
            client.read_sql(sql, **parameters)

    assert len(query("SELECT * FROM ads")) == 3


def test_export_binds_parameters_and_names_its_overwrite_argument(trained_client, tmp_path):
    path = tmp_path / "cars.parquet"

    row_count = trained_client.export("listings", path, where="make = :make", make="Toyota")

    assert pd.read_parquet(path)["make"].value_counts().to_dict() == {"Toyota": row_count}
    with pytest.raises(carprice.OutputExistsError, match="Pass overwrite=True"):
        trained_client.export("listings", path)
    with pytest.raises(carprice.InputError, match='Unknown relation "cars"'):
        trained_client.export("cars", path, overwrite=True)
