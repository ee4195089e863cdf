"""Backtests the time-to-sell model: trains on a history up to a cut-off day, and predicts which cars end after it.

    python -m benchmarks.time_to_sell DIRECTORY

Rows after the cut-off are removed before the import, so neither the matching nor the values see them.
"""

import time
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sqlalchemy import Engine

from benchmarks.harness import create_parser, create_temporary_database
from carprice.config.import_options import ImportOptions
from carprice.db.bulk_copy import read_frame
from carprice.jobs.import_file import import_file
from carprice.jobs.retrain import retrain_market
from carprice.jobs.time_to_sell import read_cars, read_prices, read_spells, update_time_to_sell
from carprice.jobs.training_plan import TrainingTask
from carprice.pricing.input_frame import to_day
from carprice.pricing.time_to_sell.price_features import add_price_features
from carprice.services.time_to_sell import load_hazard_model

KR_CUT_OFF = date(2026, 7, 15)
KR_END = date(2026, 7, 30)
LU_CUT_OFFS = (date(2026, 2, 1), date(2026, 4, 1), date(2026, 6, 1), date(2026, 9, 1))
LU_HORIZON_DAYS = 30
ADS_SQL = "SELECT listing_id, source_id, active FROM ads"


def import_frame(engine: Engine, directory: Path, rows: pd.DataFrame, market: str) -> None:
    path = directory / "history.csv"
    rows.to_csv(path, index=False)
    import_file(engine, path, ImportOptions(market=market))


def predict_ends(rows: pd.DataFrame, market: str, cut_off: date, horizon_days: int) -> pd.DataFrame:
    """Train on `rows`, and return each active ad's `listing_id`, `source_id`, and `probability` that its car ends."""
    with create_temporary_database() as (settings, engine):
        import_frame(engine, settings.home, rows, market)
        retrain_market(engine, TrainingTask(market))
        start = time.process_time()
        print(*update_time_to_sell(engine, market), f"({time.process_time() - start:.0f} s of CPU)", flush=True)
        with engine.connect() as connection:
            spells = read_spells(connection, market)
            is_on_offer = spells.frame["is_active"] & (spells.frame["alive_day"] == to_day(cut_off))
            cars = spells.frame[is_on_offer].merge(read_cars(connection, market)).assign(day=to_day(cut_off))
            cars = add_price_features(cars, read_prices(connection, market, spells))
            stored = load_hazard_model(connection, market)
            ads = read_frame(connection, ADS_SQL)
    if stored.model is None:
        raise SystemExit(stored.reason)
    predictions = cars[["listing_id"]].assign(probability=stored.model.predict_end_probability(cars, horizon_days))
    return ads[ads["active"]].merge(predictions)


def compute_concordance(risks: np.ndarray, days: np.ndarray, has_ended: np.ndarray) -> float:
    """Return Harrell's C: the share of comparable pairs in which the car with the higher risk ended first."""
    is_earlier = has_ended[:, None] & (days[:, None] < days)
    return float((np.sign(risks[:, None] - risks)[is_earlier].mean() + 1) / 2)


def print_scores(results: pd.DataFrame) -> None:
    deciles = results.groupby(pd.qcut(results["probability"].rank(method="first"), 10, labels=False))
    calibration = deciles[["probability", "ended"]].mean() * 100
    print(f"cases {len(results):,}, AUC {roc_auc_score(results['ended'], results['probability']):.3f}")
    print(calibration.T.round(1).to_string(header=False))
    print(f"largest decile error {(calibration['probability'] - calibration['ended']).abs().max():.1f} points")


def backtest_korea(directory: Path) -> None:
    """Score each ad that is active at the cut-off against the file's own record of its end."""
    rows = pd.read_csv(directory / "kr_encar_history.zip", encoding="cp949", dtype=str)
    results = predict_ends(rows[rows["크롤일"] <= str(KR_CUT_OFF)], "KR", KR_CUT_OFF, (KR_END - KR_CUT_OFF).days)
    ended_ids = rows.loc[(rows["크롤일"] == str(KR_END)) & (rows["상태"] == "판매완료"), "차량ID"]
    print_scores(results.assign(ended=results["source_id"].isin(ended_ids)))


def backtest_luxembourg(directory: Path) -> None:
    """Score each car that is on offer at a cut-off against the end of its spell in the whole file."""
    rows = pd.read_csv(directory / "lu_autoscout24_history.csv", dtype=str)
    rows = rows.drop(columns=["scraped_timestamp", "updated_at"])
    with create_temporary_database() as (settings, engine):
        import_frame(engine, settings.home, rows, "LU")
        with engine.connect() as connection:
            outcomes = read_frame(connection, ADS_SQL).merge(read_spells(connection, "LU").frame)
    results = []
    for cut_off in LU_CUT_OFFS:
        known_rows = rows[rows["created_at"].str[:10] <= str(cut_off)].copy()
        is_later = known_rows["scraped_date"].str[:10] >= str(cut_off)
        known_rows.loc[is_later, ["scraped_date", "is_active"]] = f"{cut_off}T23:00:00", "1"
        day = to_day(cut_off)
        ends = outcomes.loc[outcomes["entry_day"].le(day) & outcomes["alive_day"].ge(day)]
        cars = predict_ends(known_rows, "LU", cut_off, LU_HORIZON_DAYS).drop_duplicates("listing_id")
        cars = cars.merge(ends[["source_id", "alive_day", "end_day"]].drop_duplicates("source_id"))
        has_ended = cars["end_day"].notna()
        concordance = compute_concordance(
            cars["probability"].to_numpy(), cars["alive_day"].to_numpy(), has_ended.to_numpy()
        )
        cars["ended"] = cars["end_day"] <= day + LU_HORIZON_DAYS
        results.append(cars[has_ended | (cars["alive_day"] >= day + LU_HORIZON_DAYS)])
        predicted, observed = results[-1][["probability", "ended"]].mean()
        print(f"{cut_off}: concordance {concordance:.3f}, predicted {predicted:.1%}, ended {observed:.1%}")
    print_scores(pd.concat(results, ignore_index=True))


def main() -> None:
    backtests = {"KR": backtest_korea, "LU": backtest_luxembourg}
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, help="the directory of the two history files")
    parser.add_argument("--only", choices=backtests)
    arguments = parser.parse_args()
    for market, backtest in backtests.items():
        if arguments.only in (None, market):
            backtest(arguments.directory)


if __name__ == "__main__":
    main()
