"""Real tracker files, compared with what pandas reads from their raw rows."""

import pandas as pd

from carprice.config.import_options import ImportOptions
from carprice.jobs.import_file import import_file

ADS = "SELECT source_id, active, first_seen::date::text AS first_day, last_seen::date::text AS last_day FROM ads"
PRICES = "SELECT source_id, observed_at::date::text AS day, h.price::int FROM price_history h JOIN ads USING (ad_id)"
PLACEHOLDER_PRICES = [1, 999_999, 1_111_111]


def assert_matches_rows(query, rows, max_split_count):
    """`rows` has one row per sighting, oldest first. An id whose car changed is split, and left out."""
    ads = pd.DataFrame(query(ADS))
    split_ids = set(ads.source_id[ads.source_id.duplicated()])
    assert len(split_ids) <= max_split_count
    rows = rows[~rows.source_id.isin(split_ids)]
    expected_ads = rows.groupby("source_id").agg(
        active=("active", "last"), first_day=("first_day", "min"), last_day=("day", "max")
    )
    stored_ads = {ad for ad in ads.itertuples(index=False, name=None) if ad[0] not in split_ids}
    assert stored_ads == set(expected_ads.itertuples(name=None))

    priced = rows[rows.price.notna() & ~rows.price.isin(PLACEHOLDER_PRICES)]
    changes = priced[priced.price != priced.groupby("source_id").price.shift()]
    stored_prices = {tuple(row.values()) for row in query(PRICES) if row["source_id"] not in split_ids}
    assert stored_prices == set(zip(changes.source_id, changes.day, changes.price, strict=True))


def test_tracker_with_an_active_flag(engine, query, shared):
    path = shared / "data/lu_autoscout24_history.csv"
    import_file(engine, path, ImportOptions("LU"))
    raw = pd.read_csv(path).sort_values("scraped_date")
    rows = raw.assign(
        source_id=raw.listing_id,
        active=(raw.is_active == 1) & ~raw.title.str.contains("*SOLD", regex=False, na=False),
        first_day=raw.created_at.str[:10],
        day=raw.scraped_date.str[:10],
    )
    assert_matches_rows(query, rows, max_split_count=3)


def test_change_log_with_a_status_column(engine, query, shared, tmp_path):
    raw = pd.read_csv(shared / "data/kr_encar_history.zip", encoding="cp949", dtype=str)
    raw = raw[raw["차량ID"].str.endswith("77")].sort_values("크롤일", kind="stable")  # 1% of the ads
    raw.to_csv(path := tmp_path / "history.csv", index=False)
    import_file(engine, path, ImportOptions("KR"))
    rows = raw.assign(
        source_id=raw["차량ID"],
        active=raw["상태"] != "판매완료",
        first_day=raw["크롤일"],
        day=raw["크롤일"],
        price=raw["판매가"].astype(float) * 10_000,
    )
    assert_matches_rows(query, rows, max_split_count=0)
