"""Values held-out cars from their VIN, odometer and condition alone.

    python -m benchmarks.vin_decoding us_manheim_mmr_sample.csv

The cars are split into five folds by a hash of the VIN. One fold is held out, and the others are imported.
The decoder's settings were chosen on fold 1.
"""

import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from sqlalchemy import text

from benchmarks.harness import create_parser, create_temporary_database
from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.jobs.import_file import import_file
from carprice.jobs.retrain import retrain_market
from carprice.jobs.training_plan import TrainingTask
from carprice.services.input_files import read_records
from carprice.services.valuation import ValuationService

FOLD_COUNT = 5
OPTIONS = ImportOptions(market="US")
MEDIAN_DAY_SQL = "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY last_seen)::date FROM listings"
VIN_COLUMNS = ["vin", "odometer", "condition"]
# Without a date, a car is valued on the market's newest day, which is months after most of the sales.
INPUT_COLUMNS = {
    "VIN": VIN_COLUMNS,
    "VIN, on the day of sale": [*VIN_COLUMNS, "saledate"],
    "described, on the day of sale": [*VIN_COLUMNS, "saledate", "year", "make", "model", "trim", "body"],
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--fold", type=int, default=0, choices=range(FOLD_COUNT))
    arguments = parser.parse_args()
    cars = pd.read_csv(arguments.path, dtype=str).drop(columns="mmr")  # another valuation of the same car
    is_held_out = cars["vin"].map(lambda vin: zlib.crc32(vin.encode()) % FOLD_COUNT) == arguments.fold
    prices = cars.loc[is_held_out, "sellingprice"].to_numpy(float)
    with create_temporary_database() as (_, engine), tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cars.csv")
        cars[~is_held_out].to_csv(path, index=False)
        import_file(engine, path, OPTIONS)
        retrain_market(engine, TrainingTask("US"))
        with engine.connect() as connection:
            median_day = connection.scalar(text(MEDIAN_DAY_SQL))
        cases = [(label, columns, OPTIONS) for label, columns in INPUT_COLUMNS.items()]
        cases.append((f"VIN, --as-of {median_day}", VIN_COLUMNS, ImportOptions(market="US", as_of=median_day)))
        for label, columns, options in cases:
            cars.loc[is_held_out, columns].to_csv(path, index=False)
            with engine.connect() as connection:
                records = read_records(path, path.name, (), OPTIONS.market)
                batch = ValuationService().value_file(connection, records, path.name, options, LeaseTerms())
            errors = np.abs(np.array([result.value for result in batch.results], float) / prices - 1)
            valued_share = np.isfinite(errors).mean()
            print(
                f"{label}: {valued_share:.1%} of {len(errors):,} cars valued, median error {np.nanmedian(errors):.2%}"
            )


if __name__ == "__main__":
    main()
