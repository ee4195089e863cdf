import pytest

import carprice
from tests.support.ad_factories import write_stock_file


@pytest.fixture
def stock_client(client, tmp_path):
    client.import_file(write_stock_file(tmp_path, range(3)), market="DE")
    return client


def test_corrections_last_and_revert(stock_client):
    client = stock_client
    ads_sql = "SELECT listing_id, price, odometer_km, year, vat_included, excluded FROM ads ORDER BY ad_id"
    ads = client.read_sql(ads_sql)
    results = [
        client.set_fields(ads["listing_id"][:1], price=8_500.125, odometer="40k miles", year=None, vat_included=False),
        client.exclude_ads(where="year > 2013"),
        client.merge_listings(1, 2, 3),
        client.split_listing(1, 3),
    ]
    client.reclean()

    corrected = client.read_sql(ads_sql)
    assert corrected.loc[0, ["price", "odometer_km", "vat_included"]].tolist() == [8_500.12, 64_374, False]
    assert corrected["year"].isna().tolist() == [True, False, False]
    assert corrected["excluded"].tolist() == [False, False, True]
    assert corrected["listing_id"].tolist() == [1, 1, 3]
    assert client.list_corrections()["kind"].unique().tolist() == ["set", "exclude", "merge", "split"]
    for result in results:
        client.revert_correction(result.correction_id)
    assert client.read_sql(ads_sql).equals(ads)


def test_sources_are_renamed_and_removed(stock_client):
    stock_client.rename_source("stock", "north")
    sources = stock_client.list_sources()
    assert sources[["source", "ads", "former_names"]].to_numpy().tolist() == [["north", 3, "stock"]]
    assert "3 ads" in stock_client.remove_source("north")
    assert stock_client.list_sources().empty


def test_bad_input_raises_input_error(stock_client):
    client = stock_client
    for call, message in [
        (lambda: client.set_fields(99, year=2016), "no ad 99"),
        (lambda: client.set_fields(1, colour="red"), 'Invalid field "colour"'),
        (lambda: client.set_fields(1, year=[2016]), "year must be a string"),
        (lambda: client.exclude_ads([True, False]), "ad_id must be an integer"),
        (lambda: client.exclude_ads(where="colour = 'red'"), "Invalid where"),
        (lambda: client.remove_source("north"), 'no source "north"'),
    ]:
        with pytest.raises(carprice.InputError, match=message):
            call()
    assert client.list_corrections().empty
