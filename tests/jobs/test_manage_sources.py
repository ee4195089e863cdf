"""Renaming and removing a source."""

import os
import pty
import subprocess
from datetime import date

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.jobs.correct_ads import set_fields
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import reclean_imports, undo_import
from carprice.jobs.manage_sources import remove_source, rename_source
from carprice.services.corrections import AdSelection
from carprice.services.market_registry import read_market_registry
from tests.support.ad_factories import load_ads, make_ad, read_database_contents, write_stock_file
from tests.support.dealer_imports import generate_ads, import_ads, retrain_test_market

TWO_SOURCES = """source,make,model,year,mileage,price
north,VW,Golf,2018,61234,15000
north,VW,Polo,2016,80411,9000
south,Ford,Focus,2019,43210,13500
"""


def import_stock(engine, directory, numbers, day, source=None):
    options = ImportOptions("DE", date(2024, 3, day), source, snapshot=True)
    return import_file(engine, write_stock_file(directory, numbers), options)


def import_two_sources(engine, directory):
    (directory / "feed.csv").write_text(TWO_SOURCES)
    return import_file(engine, directory / "feed.csv", ImportOptions("DE", date(2024, 3, 1)))


def test_renamed_source_keeps_its_ads_under_both_names(engine, query, tmp_path):
    import_stock(engine, tmp_path, range(6), day=1)
    rename_source(engine, "stock", "branch")
    rename_source(engine, "branch", "north")
    assert import_stock(engine, tmp_path, range(5), day=2, source="north").get_counts()["retired"] == 1
    result = import_stock(engine, tmp_path, range(4), day=3)
    assert (result.counts.new, result.retirements.retired_count) == (0, 1)
    assert 'The source "stock" was renamed, so its ads are stored under "north".' in result.notes

    sql = "SELECT source, max(ad_id) AS last_id, count(*) FILTER (WHERE active) AS active FROM ads GROUP BY 1"
    reclean_imports(engine)
    assert query(sql) == [{"source": "north", "last_id": 6, "active": 4}]
    rename_source(engine, "north", "stock")
    undo_import(engine, result.run_id)
    assert query(sql) == [{"source": "stock", "last_id": 6, "active": 5}]


def test_rename_keeps_rows_without_ids_and_their_corrections(engine, query, tmp_path):
    import_two_sources(engine, tmp_path)
    set_fields(engine, AdSelection(ad_ids=[1]), {"year": "2017"})
    rename_source(engine, "north", "O'Neil :cars 100%")
    assert import_two_sources(engine, tmp_path).counts.new == 0
    reclean_imports(engine)
    assert query("SELECT source, year FROM ads WHERE ad_id = 1") == [{"source": "O'Neil :cars 100%", "year": 2017}]


def test_removed_source_stays_removed(engine, query, tmp_path):
    run_id = import_two_sources(engine, tmp_path).run_id
    import_stock(engine, tmp_path, range(3), day=1)
    set_fields(engine, AdSelection(ad_ids=[1]), {"year": "2017"})
    rename_source(engine, "north", "east")
    remove_source(engine, "east")
    remove_source(engine, "stock")
    reclean_imports(engine)
    assert query("SELECT source FROM ads") == [{"source": "south"}]
    assert query("SELECT count(DISTINCT digest) FROM kept_inputs") == [{"count": 1}]
    assert not query("SELECT FROM corrections UNION ALL SELECT FROM snapshots")
    undo_import(engine, run_id)
    assert import_two_sources(engine, tmp_path).counts.new == 3


def test_remove_keeps_the_other_ads_of_a_listing_together(engine, query):
    for source in ("a", "b", "c"):
        load_ads(engine, make_ad(1, source=source, vin="WVWZZZAUZJW104711"))
    remove_source(engine, "a")
    assert query("SELECT listing_id, ad_count FROM listings") == [{"listing_id": 2, "ad_count": 2}]


def test_market_without_ads_has_no_model(engine, tmp_path):
    import_ads(engine, tmp_path, generate_ads())
    retrain_test_market(engine)
    assert "US has no ads left" in remove_source(engine, "dealer")
    with engine.connect() as connection, pytest.raises(CarpriceError, match="no model"):
        read_market_registry(connection).get_market("US")


def test_bad_names_change_nothing(engine, query, tmp_path):
    import_two_sources(engine, tmp_path)
    rename_source(engine, "north", "east")
    contents = read_database_contents(query)
    for names, message in [
        (("west", "x"), 'no source "west"'),
        (("north", "x"), 'renamed to "east"'),
        (("south", "east"), "exists already"),
        (("south", "north"), "former name"),
        (("south", " "), "Invalid new name"),
    ]:
        with pytest.raises(CarpriceError, match=message):
            rename_source(engine, *names)
    with pytest.raises(CarpriceError, match='no source "west"'):
        remove_source(engine, "west")
    assert read_database_contents(query) == contents


def test_command_line_asks_for_confirmation(carprice, engine, tmp_path):
    def remove_on_terminal(answer):
        controller, terminal = pty.openpty()
        os.write(controller, answer)
        command = ["carprice", "source", "remove", "east"]
        process = subprocess.run(command, stdin=terminal, env=carprice.env, capture_output=True, text=True)
        for descriptor in (controller, terminal):
            os.close(descriptor)
        assert "deletes 2 ads" in process.stderr
        return process.returncode

    import_two_sources(engine, tmp_path)
    assert "with 2 ads" in carprice("source", "rename", "north", "east", "--yes").stderr
    arguments = {"stdin": subprocess.DEVNULL, "env": carprice.env, "capture_output": True, "text": True}
    assert "Set --yes" in subprocess.run(["carprice", "source", "remove", "east"], **arguments).stderr
    assert remove_on_terminal(b"n\n") == 1
    assert remove_on_terminal(b"y\n") == 0
    _, row = carprice("source", "list", "--format", "csv").stdout.splitlines()
    assert row.startswith("south,DE,1,1,")
