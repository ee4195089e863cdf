"""Writes a synthetic market to a CSV that resembles a scraped dump: units in cells, missing values, free-text titles.

    python -m benchmarks.markets day1.csv --rows 500000
    python -m benchmarks.markets day2.csv --rows 500000 --changed 0.05

Import the files with `--market US`.
"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import create_parser
from carprice.demo.synthetic_market import SyntheticMarket, format_numbers, format_titles

DAY = date(2025, 6, 2)
BATCH_SIZE = 100_000
RARE_MODEL_COUNT = 500
MAKE_ALIASES = {"Chevrolet": "Chevy", "Volkswagen": "VW", "Mercedes-Benz": "Mercedes"}
TITLE_SUFFIXES = np.array([" AWD", " 4dr", " - One Owner", " - Clean Title", " w/ Navigation", " *LOW MILES*"])


def generate_market_batches(row_count: int, *, changed: float | None = None, seed: int = 0) -> Iterator[pd.DataFrame]:
    """Yield the ads in batches, with their ground truth columns.

    With `changed`, yield the same market one day later, with that share of its ads repriced or replaced.
    """
    market = SyntheticMarket(DAY, seed, RARE_MODEL_COUNT)
    for start in range(0, row_count, BATCH_SIZE):
        ads = market.generate_ads(min(BATCH_SIZE, row_count - start), start)
        yield ads if changed is None else market.advance_one_day(ads, changed, first_new_id=row_count + start)


def write_market(path: Path, row_count: int, *, changed: float | None = None, seed: int = 0) -> None:
    """Write the ads of `generate_market_batches` to `path` as CSV."""
    with path.open("wb") as file:
        for batch_index, ads in enumerate(generate_market_batches(row_count, changed=changed, seed=seed)):
            table = pa.Table.from_pandas(format_as_scraped(ads), preserve_index=False)
            csv.write_csv(table, file, csv.WriteOptions(include_header=batch_index == 0))


def format_as_scraped(ads: pd.DataFrame) -> pd.DataFrame:
    """Return `ads` as text cells in varied formats, without the ground truth columns."""

    def select_one_in(denominator: int, salt: int) -> pd.Series:
        """Return a mask that depends only on the ad's ID and `salt`, so an ad has the same format on every day."""
        return pd.Series(pd.util.hash_array(ads["ad"].to_numpy() * 16 + salt) % denominator == 0, ads.index)

    title = format_titles(ads.assign(make=ads["make"].mask(select_one_in(5, 0), ads["make"].replace(MAKE_ALIASES))))
    title = title.mask(select_one_in(12, 1), title.str.upper())
    title = title.mask(select_one_in(6, 2), title + TITLE_SUFFIXES[ads["ad"] % len(TITLE_SUFFIXES)])
    ad_id = (10_000_000 + ads["ad"]).astype(str)
    return pd.DataFrame(
        {
            "id": ad_id,
            "url": "https://cars.example/listing/" + ad_id,
            "title": title,
            "year": ads["year"],
            "price": format_numbers(ads["price"], "${:,}").mask(select_one_in(100, 3), "Call for price"),
            "mileage": format_numbers(ads["miles"], "{:,} mi.").mask(select_one_in(60, 4)),
            "engine": format_numbers(ads["litres"], "{}L").mask(select_one_in(15, 5)),
            "power": format_numbers(ads["hp"], "{} hp").mask(select_one_in(8, 6), "N/A"),
            "fuel": ads["fuel"],
            "transmission": ads["transmission"].mask(select_one_in(3, 7), ads["transmission"].str[0] + "/T"),
            "body": ads["body"],
            "color": ads["colour"],
            "seller_type": ads["seller_type"],
            "city": ads["city"],
            "state": ads["region"],
            "vin": ads["vin"],
            "scraped_at": ads["seen"].dt.date,
        }
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--changed", type=float, help="write the next day, with this share of ads repriced or sold")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_market(arguments.path, arguments.rows, changed=arguments.changed, seed=arguments.seed)
    print(f"{arguments.path}: {arguments.rows:,} rows, {arguments.path.stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
