"""Measures error and interval coverage end to end, on a seeded holdout of a listings file.

    python -m benchmarks.accuracy cars.csv --market DE

It imports four fifths of the rows into a temporary database, retrains, and runs `carprice value` on the other rows
without their prices. Error is the mean of |ln(value / price)|.
"""

import argparse
import hashlib
import io
import math
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import build_environment, create_parser, create_temporary_database, run_carprice
from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.readers import read_file

FOLD_COUNT = 5
PRICE_FIELDS = ("price", "sold_price", "auction_price", "initial_price")
KEY_FIELDS = ("title", "make", "model", "year", "odometer")


@dataclass(frozen=True)
class ListingsFile:
    cells: pd.DataFrame  # as text, indexed by line number
    prices: pd.Series  # with the same index; NaN where a row has no price in the file's main currency
    fields_by_header: dict[str, str]

    def get_headers(self, fields: Collection[str]) -> list[str]:
        """Return the headers of the columns that are mapped to one of `fields`."""
        return [header for header in self.cells if self.fields_by_header.get(header) in fields]


def read_listings_file(path: Path, options: ImportOptions) -> ListingsFile:
    """Read the raw cells of `path`. The cleaner supplies only the column mapping and the actual prices."""
    cleaner = Cleaner(options, file_name=path.name)
    cell_batches = []
    car_batches = []
    for records in read_file(path, market=options.market):
        cell_batches.append(records.cells.to_pandas().set_axis(records.lines))
        car_batches.append(cleaner.clean(records).cars.select(["line", "price", "currency"]).to_pandas())
    cells = pd.concat(cell_batches)
    cars = pd.concat(car_batches).set_index("line")
    prices = cars["price"].where(cars["currency"].isin(cars["currency"].mode().head(1)))
    return ListingsFile(cells, prices.reindex(cells.index), {column.header: column.field for column in cleaner.columns})


def split_rows(cells: pd.DataFrame, key_headers: Sequence[str], seed: int) -> tuple[pd.Series, pd.Series]:
    """Return each row's key, and whether the row is held out. Rows with equal keys are on the same side."""
    key_columns = [cells[header].fillna("").str.strip().str.lower() for header in key_headers]
    keys = pd.Series(["|".join(row) for row in zip(*key_columns, strict=True)], cells.index)
    is_held_out = keys.map(lambda key: hashlib.sha256(f"{seed}|{key}".encode()).digest()[0] % FOLD_COUNT == 0)
    return keys, is_held_out


def train_and_predict(
    train_cells: pd.DataFrame, test_cells: pd.DataFrame, file_stem: str, options: Sequence[object]
) -> tuple[pd.DataFrame, float]:
    """Return `value`, `low` and `high` for each row of `test_cells`, and the retrain's wall time in seconds."""
    with create_temporary_database() as (settings, _):
        environment = build_environment(settings.home)
        # Both files keep the original name, from which carprice may take the source, the make or the date.
        path = settings.home / f"{file_stem}.csv"
        train_cells.to_csv(path, index=False)
        run_carprice("import", path, *options, environment=environment)
        start = time.perf_counter()
        run_carprice("retrain", environment=environment)
        retrain_seconds = time.perf_counter() - start
        test_cells.to_csv(path, index=False)
        output = run_carprice("value", path, *options, "--format", "csv", environment=environment)
    predictions = pd.read_csv(io.StringIO(output), usecols=["value", "low", "high"], dtype=float)
    return predictions.set_axis(test_cells.index), retrain_seconds


def compute_scores(predictions: pd.DataFrame, prices: pd.Series) -> dict[str, float]:
    """Score `predictions`. An abstention counts as the median of `prices`, and as outside its interval."""
    values = predictions["value"].fillna(prices.median())
    return {
        "error": np.log(values / prices).abs().mean(),
        "mae": (values - prices).abs().mean(),
        "coverage": prices.between(predictions["low"], predictions["high"]).mean(),
        "abstention_count": predictions["value"].isna().sum(),
    }


def parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--market", required=True)
    parser.add_argument("--as-of", type=date.fromisoformat, help="the date of the prices, if the file has none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--key", nargs="+", metavar="COLUMN", help="columns that identify a car; default: name, year and odometer"
    )
    parser.add_argument("--exclude", nargs="+", default=[], metavar="COLUMN", help="columns to hide from carprice")
    parser.add_argument(
        "--price-range",
        nargs=2,
        type=float,
        default=[0, math.inf],
        metavar=("MIN", "MAX"),
        help="score only prices in this range; training rows are not filtered",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    try:
        listings = read_listings_file(arguments.file, ImportOptions(market=arguments.market, as_of=arguments.as_of))
    except CarpriceError as error:
        sys.exit(str(error))
    key_headers = arguments.key or listings.get_headers(KEY_FIELDS)
    headers = list(listings.cells)
    if unknown_headers := [header for header in [*key_headers, *arguments.exclude] if header not in headers]:
        sys.exit(f"--key and --exclude must name columns of {headers}, got {unknown_headers}.")

    keys, is_held_out = split_rows(listings.cells, key_headers, arguments.seed)
    is_scorable = is_held_out & listings.prices.between(*arguments.price_range)
    test_lines = keys[is_scorable].drop_duplicates().index
    if test_lines.empty:
        sys.exit(f"{arguments.file} has no held-out row with a price in {arguments.price_range}.")
    cells = listings.cells.drop(columns=arguments.exclude)
    train_cells = cells[~is_held_out]
    test_cells = cells.loc[test_lines].assign(**dict.fromkeys(listings.get_headers(PRICE_FIELDS), ""))

    options = ["--market", arguments.market]
    if arguments.as_of:
        options += ["--as-of", arguments.as_of]
    predictions, retrain_seconds = train_and_predict(train_cells, test_cells, arguments.file.stem, options)
    scores = compute_scores(predictions, listings.prices[test_lines])
    print(f"{len(train_cells):,} training rows, {len(test_cells):,} test cars, split by {', '.join(key_headers)}")
    print(
        f"error {scores['error']:.4f}, MAE {scores['mae']:,.0f}, coverage of the 90% interval {scores['coverage']:.1%},"
        f" {scores['abstention_count']:,} abstentions, retrain {retrain_seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
