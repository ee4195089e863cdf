from datetime import UTC, date, datetime

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.readers import limits
from carprice.jobs.import_file import import_file, preview_file
from carprice.jobs.import_maintenance import reclean_imports, undo_import
from carprice.services.input_files import read_records
from carprice.services.market_cache import MarketCache
from carprice.services.market_registry import MarketRegistry
from carprice.services.valuation_input import read_valuation_input

HISTORY = "SELECT observed_at::date::text AS day, price::int FROM price_history ORDER BY ad_id, observed_at"


def import_text(engine, tmp_path, text, **options):
    path = tmp_path / "stock.csv"
    path.write_text(text)
    return import_file(engine, path, ImportOptions("GB", **options))


def get_history(query):
    return [(row["day"], row["price"]) for row in query(HISTORY)]


def test_later_import_is_not_dated_before_an_earlier_one(engine, query, tmp_path):
    text = "id,make,model,year,price,in stock since\nA1,Ford,Focus,2018,{},2024-01-05\n"
    import_text(engine, tmp_path, text.format(9500), as_of=date(2024, 3, 1))
    second = import_text(engine, tmp_path, text.format(9000))
    import_text(engine, tmp_path, text.format(8500), as_of=date(2024, 4, 1))
    assert "previous import. If that is wrong, set --as-of." in " ".join(second.notes)
    expected_history = [("2024-03-01", 9000), ("2024-03-01", 9500), ("2024-04-01", 8500)]
    assert sorted(get_history(query)) == expected_history
    for run_ids in ([second.run_id], []):
        reclean_imports(engine, run_ids)
        assert sorted(get_history(query)) == expected_history


def test_reclean_dates_an_import_without_a_stored_context_by_its_run(engine, query, tmp_path):
    import_text(engine, tmp_path, "id,make,model,year,price\nA1,Ford,Focus,2018,9500\n")
    assert get_history(query) == [(str(datetime.now(UTC).date()), 9500)]
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE runs SET started_at = '2024-05-06 12:00Z', details = '{}'")
    reclean_imports(engine)
    assert get_history(query) == [("2024-05-06", 9500)]


def test_end_date_reported_late_ends_the_ad(engine, query, tmp_path):
    text = "id,make,model,year,price,removed on\nA1,Ford,Focus,2018,9500,{}\n"
    import_text(engine, tmp_path, text.format(""), as_of=date(2024, 3, 10))
    import_text(engine, tmp_path, text.format("2024-03-08"), as_of=date(2024, 3, 11))
    assert query("SELECT active FROM ads") == [{"active": False}]


def test_initial_price_is_history(engine, query, tmp_path):
    text = "id,title,year,initial price,price,first seen,last seen\n"
    text += "7001,Mazda MX-5,2019,18900,17500,2024-03-02,2024-08-14\n"
    first, second = (import_text(engine, tmp_path, text) for _ in range(2))
    assert (first.counts.row_count, first.counts.new, second.counts.duplicates) == (1, 1, 1)
    assert get_history(query) == [("2024-03-02", 18900), ("2024-08-14", 17500)]
    assert query("SELECT price::int FROM listings") == [{"price": 17500}]
    undo_import(engine, second.run_id)
    undo_import(engine, first.run_id)
    assert query("SELECT FROM ads") == []


def test_row_for_each_price_dates_the_change_by_its_first_day(engine, query, tmp_path):
    rows = "7001,Mazda MX-5,2019,18900,2024-03-02,2024-04-01\n7001,Mazda MX-5,2019,17500,2024-04-02,2024-08-14\n"
    import_text(engine, tmp_path, f"id,title,year,price,first seen,last seen\n{rows}")
    assert get_history(query) == [("2024-03-02", 18900), ("2024-04-02", 17500)]


def test_restarted_import_stores_each_row_once(engine, query, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 6000)
    rows = [f"A{i},Ford,Focus,2016,{'EUR ' * (i > 250)}{9000 + i}\n" for i in range(700)]
    result = import_text(engine, tmp_path, "id,make,model,year,price\n" + "".join(rows))
    assert (result.counts.row_count, result.counts.new) == (700, 700)
    assert query("SELECT currency, count(*) FROM ads GROUP BY 1") == [{"currency": "EUR", "count": 700}]
    preview = preview_file(engine, tmp_path / "stock.csv", ImportOptions("GB"))
    assert (preview.usable_count, set(preview.sample["currency"].to_pylist())) == (700, {"EUR"})


def test_ad_that_returns_and_ends_again_has_its_second_end(engine, query, tmp_path):
    statuses = ["active", "sold", "active", "sold"]
    rows = "".join(f"A1,Ford,Focus,2018,9500,2024-03-0{day},{status}\n" for day, status in enumerate(statuses, 1))
    import_text(engine, tmp_path, f"id,make,model,year,price,scraped,status\n{rows}")
    assert query("SELECT active, last_seen::date FROM ads") == [{"active": False, "last_seen": date(2024, 3, 4)}]


def test_cars_to_value_have_the_date_order_of_the_whole_file(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 3000)
    path = tmp_path / "cars.csv"
    path.write_text("make,year,scraped\n" + "Ford,2018,02/03/2024\n" * 500 + "Ford,2018,13/03/2024\n")
    with engine.connect() as connection:
        cars = read_valuation_input(
            connection,
            read_records(path),
            ImportOptions("US"),
            LeaseTerms(),
            MarketRegistry({}, {}),
            MarketCache(),
            path.name,
        ).table
    assert {timestamp.month for timestamp in cars["seen_at"].to_pylist()} == {3}


def test_rows_with_only_an_id_end_their_ads(engine, query, tmp_path):
    listed = "".join(f"A{i},Ford,Focus,{2010 + i},9500,2024-03-01,active\n" for i in range(6))
    ended = "".join(f"A{i},,,,9500,2024-03-08,sold\n" for i in range(5))
    import_text(engine, tmp_path, f"id,make,model,year,price,scraped,status\n{listed}{ended}")
    assert query("SELECT source_id FROM ads WHERE active") == [{"source_id": "A5"}]
