"""Corrections of fields and matches, through later imports, crawls, recleans, undos and restores."""

import shlex
from datetime import date, timedelta

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.db.backup import create_backup, restore_backup
from carprice.ingest.loading import mark_ads_seen
from carprice.jobs.correct_ads import exclude_ads, merge_listings, revert_correction, set_fields, split_listing
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import reclean_imports, undo_import
from carprice.jobs.training_data import read_training_listings
from carprice.jobs.training_plan import is_market_unchanged
from carprice.pricing.evaluation.cross_validation import count_unscored_reasons
from carprice.services.corrections import AdSelection, build_correction_commands
from tests.support.ad_factories import get_day, load_ads, make_ad, read_database_contents
from tests.support.dealer_imports import generate_ads, import_ads, retrain_test_market

HEADER = "stock number,make,model,year,mileage,price,vin"
VIN = "WVWZZZAUZJW104711"
OTHER_VIN = "WVWZZZAUZJW204712"
GOLF = "S1,VW,Golf,2018,61234,15000,"
POLO = "S2,VW,Polo,2016,80411,9000,"
FOCUS = "S3,Ford,Focus,2019,43210,13500,"
FIRST_AD = AdSelection(ad_ids=[1])


@pytest.fixture
def import_rows(engine, tmp_path):
    def import_csv(*rows, day=1, source="dealer", market="DE", header=HEADER, **options):
        path = tmp_path / "stock.csv"
        path.write_text("\n".join([header, *rows]) + "\n")
        as_of = date(2024, 3, 1) + timedelta(day)
        return import_file(engine, path, ImportOptions(market, as_of, source, **options))

    return import_csv


@pytest.fixture
def read_column(query):
    return lambda expression, relation="ads ORDER BY ad_id": [
        row["value"] for row in query(f"SELECT {expression} AS value FROM {relation}")
    ]


def test_corrected_identity_survives_changed_rows_and_reverts_to_the_current_row(engine, import_rows, query):
    import_rows(GOLF, POLO)
    result = set_fields(engine, FIRST_AD, {"make": "seat", "model": "leon", "year": "2017"})
    assert import_rows(GOLF, POLO, day=2, snapshot=True).counts.duplicates == 2
    assert import_rows("S1,VW,Golf,2018,61500,14500,", POLO, day=3).counts.new == 0
    reclean_imports(engine)

    sql = "SELECT make, model, year, price, active FROM listings WHERE listing_id = 1"
    assert query(sql) == [{"make": "SEAT", "model": "Leon", "year": 2017, "price": 14_500, "active": True}]
    assert query("SELECT ad_id, value, previous_value, status FROM corrections WHERE field = 'year'") == [
        {"ad_id": 1, "value": "2017", "previous_value": "2018", "status": "applied"}
    ]
    revert_correction(engine, result.correction_id)
    assert query(sql) == [{"make": "Volkswagen", "model": "Golf", "year": 2018, "price": 14_500, "active": True}]
    assert not query("SELECT FROM corrections")


def test_corrected_price_applies_until_the_source_states_another(engine, import_rows, read_column):
    history = "price_history WHERE ad_id = 1 ORDER BY observed_at"
    import_rows(GOLF, POLO)
    correction_id = set_fields(engine, FIRST_AD, {"price": "12.500 €"}).correction_id
    import_rows("S1,VW,Golf,2018,61500,15000,", POLO, day=2)
    assert read_column("price") == [12_500, 9000]
    assert read_column("price", history) == [12_500]

    run_id = import_rows("S1,VW,Golf,2018,61500,12000,", POLO, day=3).run_id
    assert read_column("price") == [12_000, 9000]
    assert read_column("price", history) == [12_500, 12_000]
    assert read_column("status", "corrections") == ["superseded"]

    undo_import(engine, run_id)
    assert read_column("price") == [12_500, 9000]
    revert_correction(engine, correction_id)
    assert read_column("price", history) == [15_000]


def test_later_correction_wins_and_each_reverts_alone(engine, import_rows, read_column, query):
    import_rows(GOLF)
    contents = read_database_contents(query)
    first, second = (set_fields(engine, FIRST_AD, {"price": price}) for price in ("14000", "13000"))
    assert read_column("price") == [13_000]
    assert read_column("status", "corrections ORDER BY correction_id") == ["superseded", "applied"]
    revert_correction(engine, second.correction_id)
    assert read_column("price") == [14_000]
    revert_correction(engine, first.correction_id)
    assert read_database_contents(query) == contents


@pytest.mark.parametrize(("market", "assignments", "expected"), [
    ("US", {"odometer": "40,000"}, {"odometer_km": 64_374}),
    ("US", {"odometer_km": "40,000"}, {"odometer_km": 40_000}),
    ("DE", {"odometer_km": "40k miles"}, {"odometer_km": 64_374}),
    ("IN", {"price": "Rs 4.25 lakh"}, {"price": 425_000, "currency": "INR"}),
    ("DE", {"price": "CHF 12’500.–"}, {"price": 12_500, "currency": "CHF"}),
    ("DE", {"price": "12.500 netto"}, {"price": 12_500, "vat_included": False}),
    ("DE", {"price": ""}, {"price": None}),
    ("DE", {"Fuel": "Benzin", "transmission": "DSG"}, {"fuel": "petrol", "transmission": "automatic"}),
    ("DE", {"power": "150 PS", "engine_cc": "1968"}, {"round(power_kw)": 110, "engine_cc": 1968}),
    ("US", {"power_kw": "110", "torque_rpm": "1750", "seats": "5"}, {"power_kw": 110, "torque_rpm": 1750, "seats": 5}),
    ("DE", {"model": "c klasse", "make": "mercedes"}, {"make": "Mercedes-Benz", "model": "C-Class"}),
    ("US", {"make": "zenvo motors", "model": "st1"}, {"make": "Zenvo Motors", "model": "ST1"}),
    ("US", {"make": "Ford", "model": "Super Thing X"}, {"model": "Super Thing X"}),
    ("DE", {"condition": "damaged", "drivetrain": "4x4"}, {"condition": "damaged", "drivetrain": "awd"}),
    ("DE", {"equipment": "Navi, Schiebedach"}, {"equipment": ["navigation", "sunroof"]}),
    ("DE", {"city": "Hamburg", "month": "3"}, {"city": "Hamburg", "round(latitude)": 54, "registration_month": 3}),
    ("DE", {"vat_included": "no", "price_kind": "sold"}, {"vat_included": False, "active": False}),
    ("DE", {"trim": "R'); DROP TABLE ads; -- :id %s"}, {"trim": "R'); DROP TABLE ads; -- :id %s"}),
])  # fmt: skip
def test_typed_values_are_parsed(engine, read_column, market, assignments, expected):
    load_ads(engine, make_ad(1, market=market, vat_included=True))
    set_fields(engine, FIRST_AD, assignments)
    assert {name: read_column(f"ads.{name}" if name == "trim" else name)[0] for name in expected} == expected


def test_undone_ad_gets_its_corrections_back_from_a_later_import(engine, import_rows, read_column):
    twin = "S1,VW,Golf,2018,95321,11000,"  # another car with the same stock number
    run_id = import_rows(GOLF, twin).run_id
    set_fields(engine, FIRST_AD, {"fuel": "diesel"})
    exclude_ads(engine, FIRST_AD)
    undo_import(engine, run_id)
    assert read_column("status", "corrections") == ["detached", "detached"]

    import_rows(twin)
    assert read_column("fuel") == [None]
    import_rows(twin, GOLF)
    reclean_imports(engine)
    assert read_column("fuel", "ads ORDER BY odometer_km") == ["diesel", None]
    assert read_column("excluded", "listings ORDER BY odometer_km") == [True, False]


def test_corrections_of_rows_without_ids_survive_reclean_and_restore(engine, import_rows, query, tmp_path):
    import_rows(*(row[3:-1] for row in (GOLF, POLO, FOCUS)), header="make,model,year,mileage,price")
    result = set_fields(engine, AdSelection(where="make LIKE 'Volks%' -- both"), {"fuel": "diesel"})
    assert result.ad_count == 2
    contents = read_database_contents(query)
    reclean_imports(engine)
    create_backup(engine, tmp_path / "backup")
    revert_correction(engine, result.correction_id)
    restore_backup(engine, tmp_path / "backup", overwrite=True)
    reclean_imports(engine)
    assert read_database_contents(query) == contents
    assert exclude_ads(engine, FIRST_AD).correction_id == result.correction_id + 1


def test_correction_survives_crawls_of_an_imported_ad(engine, read_column):
    load_ads(engine, make_ad(1), crawled=True)
    set_fields(engine, FIRST_AD, {"year": "2015"})
    load_ads(engine, make_ad(1, on=2, price=14_000.0))
    with engine.begin() as connection:
        mark_ads_seen(connection, [1], get_day(3))
    load_ads(engine, make_ad(1, on=4, price=13_000.0), crawled=True)
    assert read_column("(year, price)::text") == ["(2015,13000)"]


def test_corrected_vin_merges_listings_until_it_is_reverted(engine, import_rows, read_column):
    import_rows(GOLF)
    import_rows(f"X9,VW,Golf,2018,75000,13000,{VIN}", source="portal")
    correction_id = set_fields(engine, FIRST_AD, {"vin": VIN.lower()}).correction_id
    reclean_imports(engine)
    assert read_column("listing_id") == [1, 1]
    revert_correction(engine, correction_id)
    assert read_column("listing_id") == [1, 2]


def test_merge_survives_reclean_and_undo(engine, import_rows, read_column):
    import_rows(GOLF)
    run_id = import_rows(POLO, FOCUS, source="portal").run_id
    correction_id = merge_listings(engine, [2, 1]).correction_id
    reclean_imports(engine)
    assert read_column("listing_id") == [1, 1, 3]
    assert read_column("old_id", "listing_aliases") == [2]
    undo_import(engine, run_id)
    import_rows(POLO, FOCUS, source="portal")
    assert read_column("ad_count", "listings ORDER BY listing_id") == [2, 1]
    revert_correction(engine, correction_id)
    assert read_column("ad_count", "listings") == [1, 1, 1]


def test_split_is_not_merged_again_and_a_later_merge_wins(engine, import_rows, read_column):
    for source in ("a", "b", "c"):
        import_rows(GOLF + VIN, source=source)
    split_id = split_listing(engine, 1, [1]).correction_id
    assert read_column("listing_id") == [1, 2, 2]
    import_rows(f"S1,VW,Golf,2018,61300,14000,{VIN}", source="b", day=2)
    reclean_imports(engine)
    assert read_column("listing_id") == [1, 2, 2]

    merge_id = merge_listings(engine, [1, 2]).correction_id
    reclean_imports(engine)
    assert read_column("listing_id") == [1, 1, 1]
    revert_correction(engine, merge_id)
    assert read_column("listing_id") == [1, 2, 2]
    revert_correction(engine, split_id)
    assert read_column("listing_id") == [1, 1, 1]
    assert read_column("reason", "ad_matches") == ["same VIN", "same VIN"]


def test_bad_input_gets_one_error_and_changes_nothing(engine, import_rows, query):
    import_rows(GOLF + VIN, POLO + OTHER_VIN)
    import_rows(FOCUS, market="AT")
    contents = read_database_contents(query)

    def exclude_where(condition):
        return lambda: exclude_ads(engine, AdSelection(where=condition))

    def set_on_first_ad(**assignments):
        return lambda: set_fields(engine, FIRST_AD, assignments)

    for action, message in [
        (lambda: set_fields(engine, AdSelection(ad_ids=[1, 10**30]), {"year": "2016"}), "There is no ad 1000"),
        (lambda: exclude_ads(engine, AdSelection()), "exactly one way"),
        (set_on_first_ad(), "No field to set"),
        (set_on_first_ad(yaer="2016"), 'Invalid field "yaer".* Use year'),
        (set_on_first_ad(market="AT"), 'Invalid field "market"'),
        (set_on_first_ad(fuel="diesel", year="3016"), 'Invalid year "3016"'),
        (set_on_first_ad(price="cheap"), "Invalid price"),
        (set_on_first_ad(price="-5000"), "Invalid price"),
        (set_on_first_ad(odometer="9999999999"), "Invalid odometer"),
        (set_on_first_ad(currency="XYZ"), "Invalid currency"),
        (set_on_first_ad(vin="123"), "Invalid vin"),
        (set_on_first_ad(model="Golf GTI"), 'Set make="Volkswagen" model="Golf" trim="GTI"'),
        (set_on_first_ad(model="camry"), 'Set make="Toyota" model="Camry"'),
        (set_on_first_ad(make="golf"), "it names a model"),
        (set_on_first_ad(mileage="1000", odometer="2000"), "given twice"),
        (lambda: merge_listings(engine, [1, 2]), "different VINs"),
        (lambda: merge_listings(engine, [1, 3]), "different markets: AT and DE"),
        (lambda: merge_listings(engine, [1, 1]), "two different listings"),
        (lambda: merge_listings(engine, [1, 99]), "There is no listing 99"),
        (lambda: split_listing(engine, 1), "only one ad"),
        (lambda: revert_correction(engine, 7), "There is no correction 7"),
        (exclude_where("year = 1900"), "No ad satisfies"),
        (exclude_where("colour = 'red'"), 'column "colour" does not exist'),
        (exclude_where("true); DELETE FROM ad_records; SELECT (1"), "Invalid where"),
        (exclude_where("false) UNION SELECT (1"), "Invalid where"),
        (exclude_where("nextval('runs_run_id_seq') > 0"), "writes nothing"),
    ]:
        with pytest.raises(CarpriceError, match=message):
            action()
    assert read_database_contents(query) == contents
    assert not query("SELECT FROM correction_records")


def test_excluded_listing_is_valued_but_no_deal_comparable_or_training_row(engine, tmp_path, query, read_column):
    run_id = import_ads(engine, tmp_path, generate_ads(200)).run_id
    retrain_test_market(engine)
    [listing_id] = read_column("listing_id", "deals JOIN valuation_comparables c USING (listing_id) LIMIT 1")
    assert query(f"SELECT FROM valuation_comparables WHERE comparable_id = {listing_id}")

    exclude_ads(engine, AdSelection(listing_ids=[listing_id]))
    assert not query(f"SELECT FROM deals WHERE listing_id = {listing_id}")
    with engine.connect() as connection:
        assert not is_market_unchanged(connection, "US")
        assert count_unscored_reasons(read_training_listings(connection, "US"))["excluded by a correction"] == 1
    retrain_test_market(engine, force=True)
    before, after = read_column("trained_on", "models ORDER BY model_id")
    assert after == before - 1
    assert not query(f"SELECT FROM valuation_comparables WHERE comparable_id = {listing_id}")
    assert query(f"SELECT FROM valuations WHERE listing_id = {listing_id} AND value > 0 AND deal IS NULL AND NOT own")

    undo_import(engine, run_id)
    assert not query("SELECT FROM valued_markets UNION ALL SELECT FROM models WHERE status = 'current'")


def test_command_line(carprice, engine, import_rows, read_column):
    import_rows(GOLF, POLO, FOCUS)
    where = ("--where", "make = 'Volkswagen'")
    assert "Selected 2 ads" in carprice("correct", "set", *where, "fuel=Diesel", "--dry-run").stdout
    assert 'set fuel = "diesel" on 2 ads' in carprice("correct", "set", *where, "fuel=Diesel").stdout
    carprice("correct", "merge", 1, 2)
    assert "expected IDs and then FIELD=VALUE" in carprice.run_expecting_error("correct", "set", 1, "price=12", 500)

    with engine.connect() as connection:
        commands = dict(build_correction_commands(connection, 1))
        assert build_correction_commands(connection, 99) == []
    for label in (
        "Correct a field",
        "Exclude it from training and deals",
        "Split it into its ads",
        "Revert correction 1",
    ):
        carprice(*shlex.split(commands[label])[1:])
    assert read_column("(listing_id, excluded, fuel)::text") == ["(1,t,)", "(2,t,)", "(3,f,)"]
    assert len(carprice("correct", "list", "--format", "csv").stdout.splitlines()) == 9
