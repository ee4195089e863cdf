import numpy as np
import pandas as pd
import pytest

from carprice.pricing.input_frame import to_day
from carprice.pricing.time_to_sell.price_features import add_price_features
from carprice.pricing.time_to_sell.spells import build_spells
from tests.support.dealer_imports import DAY
from tests.support.synthetic_history import to_timestamps

DAY_COLUMNS = ["start_day", "entry_day", "alive_day", "end_day"]


def build_ad(listing_id, first_day, last_day, state="active", *, posted_day=None, source="site"):
    first_sighted, last_sighted, first_seen = to_timestamps(
        [first_day, last_day, first_day if posted_day is None else posted_day]
    )
    return {
        "listing_id": listing_id,
        "source": source,
        "first_seen": first_seen,
        "first_sighted": first_sighted,
        "last_seen": last_sighted,
        "last_sighted": last_sighted,
        "retired_at": pd.NaT,
        "active": state == "active",
        "is_missing": state == "missing",
        "is_marked_ended": state == "sold",
        "crawled": False,
        "versioned": state == "sold" and first_day < last_day,
    }


def list_spells(ads, snapshot_days=()):
    """Return each spell's listing and DAY_COLUMNS, with None for no end."""
    snapshots = pd.DataFrame({"source": "site", "day": to_timestamps(snapshot_days)})
    frame = build_spells(pd.DataFrame(ads), snapshots).frame
    return [
        (row["listing_id"], *(None if np.isnan(row[name]) else row[name] - to_day(DAY) for name in DAY_COLUMNS))
        for row in frame.to_dict("records")
    ]


@pytest.mark.parametrize(
    ("ads", "expected_spells"),
    [
        ([build_ad(1, 0, 10, "missing")], [(1, 0, 0, 10, 20)]),
        ([build_ad(1, 0, 20, "sold")], [(1, 0, 0, 10, 20)]),
        ([build_ad(1, 10, 10, "missing", posted_day=-50)], [(1, -50, 10, 10, 20)]),
        ([build_ad(1, 0, 0, "missing"), build_ad(1, 20, 100)], [(1, 0, 0, 100, None)]),
        ([build_ad(1, 0, 0, "missing"), build_ad(1, 100, 100)], [(1, 0, 0, 0, 10), (1, 100, 100, 100, None)]),
        ([build_ad(1, 0, 0, "missing"), build_ad(2, 0, 10, "expired")], [(1, 0, 0, 0, 10), (2, 0, 0, 10, None)]),
        ([build_ad(1, 10, 10, "sold", posted_day=-5)], []),
        ([build_ad(1, 0, 100)], []),
    ],
    ids=["missing", "marked", "mid-life", "re-post", "resale", "expired search", "never on offer", "no ends"],
)
def test_spells_of_snapshots(ads, expected_spells):
    assert list_spells(ads, snapshot_days=[0, 10, 20, 100]) == expected_spells


def test_unchanged_ad_of_a_change_log_is_on_offer_until_its_last_day():
    ads = [build_ad(1, 0, 0), build_ad(2, 0, 14, "sold"), build_ad(3, 7, 7)]

    assert list_spells(ads) == [(1, 0, 0, 14, None), (2, 0, 0, 7, 14), (3, 7, 7, 14, None)]


def test_row_of_a_history_table_is_observed_from_its_first_day():
    ads = [
        build_ad(1, 5, 5, "sold", posted_day=0),
        build_ad(2, 9, 9, "sold", posted_day=5),
        build_ad(3, 12, 12, posted_day=5),
    ]

    assert list_spells(ads) == [(1, 0, 5, 5, 9), (2, 5, 5, 9, 12), (3, 5, 5, 12, None)]


def test_source_whose_ads_mostly_disappear_unreported_is_excluded():
    ads = [build_ad(1, 0, 30, "sold"), build_ad(2, 0, 10), build_ad(3, 0, 10), build_ad(4, 0, 30)]

    assert list_spells(ads) == []


def test_price_features_do_not_see_later_prices():
    prices = pd.DataFrame({"listing_id": 1, "observed_at": to_timestamps([5, 10, 20, 30]), "price": [90, 80, 85, 70]})
    cars = pd.DataFrame({"listing_id": [1, 1, 1, 1, 2], "day": to_day(DAY) + np.array([30, 0, 10, 29, 10])})

    features = add_price_features(cars, prices)

    assert features["price"].tolist() == pytest.approx([70, 90, 80, 85, np.nan], nan_ok=True)
    assert features["cut_count"].tolist() == pytest.approx([2, 0, 1, 1, np.nan], nan_ok=True)
