"""The accuracy benchmark's split and scores."""

import math

import pandas as pd
import pytest

from benchmarks.accuracy import KEY_FIELDS, PRICE_FIELDS, compute_scores, read_listings_file, split_rows
from carprice.config.import_options import ImportOptions


def test_prices_are_parsed_and_aligned_with_their_raw_rows(tmp_path):
    path = tmp_path / "cars.csv"
    path.write_text(
        "Titel;Baujahr;Kilometerstand;Preis\n"
        "VW Golf;2015;90.000 km;7.500 €\n"
        "Opel Astra;2016;80.000 km;auf Anfrage\n"
        "Ford Focus;2018;60.000 km;11.900 €\n"
    )

    listings = read_listings_file(path, ImportOptions(market="DE"))

    assert listings.get_headers(KEY_FIELDS) == ["Titel", "Baujahr", "Kilometerstand"]
    assert listings.get_headers(PRICE_FIELDS) == ["Preis"]
    assert listings.prices.set_axis(listings.cells["Preis"]).dropna().to_dict() == {"7.500 €": 7500, "11.900 €": 11900}


def test_split_depends_on_the_seed_and_keeps_reposts_on_one_side():
    names = [f"Golf {index}" for index in range(1000)]
    cells = pd.DataFrame({"name": names + [f" {name.upper()}" for name in names]})

    _, is_held_out = split_rows(cells, ["name"], seed=0)

    assert is_held_out[:1000].tolist() == is_held_out[1000:].tolist()
    assert is_held_out.mean() == pytest.approx(0.2, abs=0.04)
    assert not is_held_out.equals(split_rows(cells, ["name"], seed=1)[1])


def test_abstention_is_scored_at_the_median_price_and_as_not_covered():
    predictions = pd.DataFrame({"value": [100, 200, None], "low": [90, 180, None], "high": [110, 220, None]})

    scores = compute_scores(predictions, pd.Series([100, 200, 800]))

    assert scores == pytest.approx({"error": math.log(4) / 3, "mae": 200, "coverage": 2 / 3, "abstention_count": 1})
