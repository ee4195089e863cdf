"""Measures the pairwise precision and recall of matching, with hidden VINs as the ground truth.

Run from the repository, on auction sales with synthetic reposts, or on Craigslist ads with real ones:

    python -m benchmarks.matching us_manheim_mmr_sample.csv [--seeds 11 12] [--no-splink]
    python -m benchmarks.matching us_craigslist_2020_vins.csv --craigslist
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.importing import create_temporary_database
from carprice.config.import_options import ImportOptions
from carprice.db.bulk_copy import read_frame
from carprice.jobs.import_file import import_file

REPOST_SHARE = 0.15
SECOND_REPOST_SHARE = 0.2  # of the reposts
REPOST_TYPE_SHARES = {"relisted": 0.3, "other site": 0.35, "driven since": 0.25, "other dealer": 0.1}
OTHER_SITE_MISSING_RATES = {"mmr": 1, "condition": 0.7, "interior": 0.5, "seller": 0.5, "trim": 0.1}
SPLINK_MATCH_WEIGHTS = range(1, 31)
TARGET_PRECISION = 0.995
VIN_PATTERN = r"[A-HJ-NPR-Z0-9]{17}"


class PairCounts(NamedTuple):
    correct: int
    predicted: int
    actual: int


def read_sales(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, dtype=str, encoding="utf-8-sig")
    return rows.assign(
        odometer=pd.to_numeric(rows["odometer"]),
        price=pd.to_numeric(rows["sellingprice"]),
        scraped_at=pd.to_datetime(rows["saledate"].str[4:15], format="%b %d %Y"),
        source="first site",
        repost_type="original",
    ).drop(columns=["sellingprice", "saledate"])


def generate_reposts(cars: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return one more ad for each car, of a random type from REPOST_TYPE_SHARES."""
    ad_count = len(cars)

    def draw_mask(probability: float) -> np.ndarray:
        return rng.random(ad_count) < probability

    ads = cars.assign(repost_type=rng.choice(list(REPOST_TYPE_SHARES), ad_count, p=list(REPOST_TYPE_SHARES.values())))
    is_other_site = ads["repost_type"] == "other site"
    is_resold = ads["repost_type"] == "other dealer"
    is_driven = is_resold | (ads["repost_type"] == "driven since")
    delay_days = np.where(is_other_site, rng.integers(0, 4, ad_count), rng.integers(5, 60, ad_count))
    ads["scraped_at"] += pd.to_timedelta(delay_days, unit="D")
    ads["odometer"] += is_driven * np.ceil(rng.lognormal(np.log(80), 1.1, ad_count))

    price_ratio = np.where(is_resold, rng.uniform(1.03, 1.15, ad_count), rng.uniform(0.92, 0.995, ad_count))
    is_repriced = is_resold | np.where(is_other_site, draw_mask(0.3), draw_mask(0.7))
    ads["price"] = ads["price"].mask(is_repriced, (ads["price"] * price_ratio / 50).round() * 50)
    guide_price = (pd.to_numeric(ads["mmr"]) * rng.normal(0.99, 0.015, ad_count) / 25).round() * 25
    ads["mmr"] = ads["mmr"].mask(~is_other_site, guide_price.astype("Int64").astype(str))
    ads["seller"] = ads["seller"].mask(is_resold, rng.permutation(ads["seller"].to_numpy()))
    ads["condition"] = ads["condition"].mask(is_resold & draw_mask(0.5), rng.permutation(ads["condition"].to_numpy()))

    ads["source"] = ads["source"].mask(is_other_site, "second site")
    ads["trim"] = ads["trim"].mask(is_other_site & draw_mask(0.5), (ads["trim"] + " " + ads["body"]).str.upper())
    for column, missing_rate in OTHER_SITE_MISSING_RATES.items():
        ads[column] = ads[column].mask(is_other_site & draw_mask(missing_rate))
    return ads


def add_reposts(cars: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    first_reposts = generate_reposts(cars.sample(frac=REPOST_SHARE, random_state=rng), rng)
    second_reposts = generate_reposts(first_reposts.sample(frac=SECOND_REPOST_SHARE, random_state=rng), rng)
    return pd.concat([cars, first_reposts, second_reposts]).sample(frac=1, random_state=rng, ignore_index=True)


def import_frames(frames: Iterable[pd.DataFrame]) -> pd.Series:
    """Import each frame as a file into one new database, and return the listing IDs by `ad_id`."""
    options = ImportOptions(market="US", column_map={"odometer": "odometer:miles"})
    with tempfile.TemporaryDirectory() as directory, create_temporary_database() as (_, engine):
        path = Path(directory) / "ads.csv"
        for frame in frames:
            frame.to_csv(path, index=False, float_format="%.0f")
            import_file(engine, path, options)
        with engine.connect() as connection:
            ads = read_frame(connection, "SELECT source_id, listing_id FROM ads")
    return ads.set_index("source_id")["listing_id"]


def cluster_with_carprice(ads: pd.DataFrame, *, by_week: bool = False) -> pd.Series:
    """Import `ads` without their VINs, each under a unique ID, and return their listing IDs."""
    ad_ids = [f"A{row * 7919 % 1_000_003}" for row in ads.index]
    unlabeled = ads.drop(columns=["vin", "repost_type"]).assign(ad_id=ad_ids)
    file_keys = unlabeled["scraped_at"].dt.to_period("W") if by_week else np.zeros(len(ads))
    return unlabeled["ad_id"].map(import_frames(frame for _, frame in unlabeled.groupby(file_keys)))


def cluster_identical_rows(ads: pd.DataFrame) -> pd.Series:
    columns = ads.columns.drop(["vin", "repost_type", "source", "scraped_at"])
    return ads.groupby(list(columns), dropna=False).ngroup()


def count_pairs(*keys: pd.Series) -> int:
    """Count the pairs of rows that agree on all `keys`."""
    sizes = keys[0].groupby(list(keys)).size()
    return int((sizes * (sizes - 1) // 2).sum())


def score_clusters(clusters: pd.Series, vins: pd.Series) -> PairCounts:
    return PairCounts(count_pairs(clusters, vins), count_pairs(clusters), count_pairs(vins))


def print_scores(name: str, counts: PairCounts) -> None:
    precision = counts.correct / max(counts.predicted, 1)
    recall = counts.correct / counts.actual
    print(
        f"  {name:<34} precision {precision:7.2%} ({counts.predicted - counts.correct:>4} wrong)  recall {recall:6.1%}"
    )


def score_samples(clusterings: Iterable[pd.Series], samples: list[pd.DataFrame]) -> PairCounts:
    counts = [score_clusters(clusters, ads["vin"]) for clusters, ads in zip(clusterings, samples, strict=True)]
    return PairCounts(*np.sum(counts, axis=0))


def evaluate_carprice(samples: list[pd.DataFrame]) -> None:
    clusterings = [cluster_with_carprice(ads) for ads in samples]
    print_scores("carprice, one file", score_samples(clusterings, samples))
    labeled = pd.concat(
        ads.assign(is_matched=ads.groupby([clusters, "vin"]).transform("size") > 1)
        for ads, clusters in zip(samples, clusterings, strict=True)
    )
    matched_shares = labeled.groupby("repost_type")["is_matched"].mean()
    print("    reposts matched:", ", ".join(f"{name} {matched_shares[name]:.1%}" for name in REPOST_TYPE_SHARES))
    weekly_clusterings = (cluster_with_carprice(ads, by_week=True) for ads in samples)
    print_scores("carprice, a file a week", score_samples(weekly_clusterings, samples))


def evaluate_splink(samples: list[pd.DataFrame]) -> None:
    """Print Splink's scores at the thresholds that turn out best, which a user could not know."""
    from benchmarks.baselines.splink_linker import cluster_with_splink  # an optional dependency

    clusterings_by_weight = zip(*(cluster_with_splink(ads, SPLINK_MATCH_WEIGHTS) for ads in samples), strict=True)
    scores = [score_samples(clusterings, samples) for clusterings in clusterings_by_weight]
    print_scores("Splink, best F1", max(scores, key=lambda counts: counts.correct / (counts.predicted + counts.actual)))
    precise_scores = [counts for counts in scores if counts.correct >= TARGET_PRECISION * counts.predicted > 0]
    if precise_scores:
        print_scores(f"Splink, precision {TARGET_PRECISION:.1%}", max(precise_scores))
    else:
        print(f"  Splink reaches precision {TARGET_PRECISION:.1%} at no threshold")


def evaluate_auction_sales(path: Path, seeds: Iterable[int], *, with_splink: bool) -> None:
    exact = [add_reposts(read_sales(path), seed) for seed in seeds]
    rounded = [ads.assign(odometer=ads["odometer"].round(-3)) for ads in exact]
    pair_count = sum(count_pairs(ads["vin"]) for ads in exact)
    for label, samples in {"unchanged": exact, "rounded to 1,000": rounded}.items():
        print(f"{len(samples)} samples of {len(samples[0]):,} ads, {pair_count:,} true pairs, odometers {label}")
        evaluate_carprice(samples)
        print_scores("identical rows", score_samples(map(cluster_identical_rows, samples), samples))
        if with_splink:
            evaluate_splink(samples)


def evaluate_craigslist(path: Path) -> None:
    """Import all ads without their VINs, and score those that had a full one."""
    exact = pd.read_csv(path, dtype=str).rename(columns={"id": "ad_id"})
    vins = exact.pop("VIN").str.upper()
    vins = vins[vins.str.fullmatch(VIN_PATTERN, na=False)]
    rounded = exact.assign(odometer=pd.to_numeric(exact["odometer"]).round(-3))
    print(f"{len(exact):,} ads, {len(vins):,} with a VIN, {count_pairs(vins):,} true pairs")
    for label, ads in {"unchanged": exact, "rounded to 1,000": rounded}.items():
        print(f"odometers {label}")
        for name, source in {"one source": "craigslist", "a source per region": ads["region"]}.items():
            listing_ids = import_frames([ads.assign(source=source)])
            clusters = ads["ad_id"][vins.index].map(listing_ids).dropna()  # rejected rows have no listing
            print_scores(f"carprice, {name}", score_clusters(clusters, vins[clusters.index]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(11, 16), help="one sample of reposts per seed")
    parser.add_argument("--no-splink", action="store_true", help="skip the Splink baseline")
    parser.add_argument("--craigslist", action="store_true", help="the file holds Craigslist ads, not auction sales")
    arguments = parser.parse_args()
    if arguments.craigslist:
        evaluate_craigslist(arguments.path)
    else:
        evaluate_auction_sales(arguments.path, arguments.seeds, with_splink=not arguments.no_splink)


if __name__ == "__main__":
    main()
