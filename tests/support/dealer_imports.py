"""Small synthetic markets for the tests of whole jobs."""

import os
import time
from datetime import date

from carprice.config.import_options import ImportOptions
from carprice.demo.sample_files import build_dealer_export
from carprice.demo.synthetic_market import SyntheticMarket
from carprice.jobs.import_file import import_file
from carprice.jobs.retrain import retrain_market
from carprice.jobs.training_plan import TrainingTask

DAY = date(2024, 5, 1)


def generate_ads(count=150, first=0):
    return SyntheticMarket(DAY, repost_share=0).generate_ads(count, first)


def write_stock(path, ads):
    """Write `ads` as a dealer's export, backdated a minute: a watched directory waits for files that may be growing."""
    path.parent.mkdir(exist_ok=True)
    build_dealer_export(ads).to_csv(path, index=False)
    os.utime(path, (time.time() - 60,) * 2)
    return path


def import_ads(engine, directory, ads, market="US", as_of=DAY, source="dealer", **options):
    path = write_stock(directory / f"{source}.csv", ads)
    return import_file(engine, path, ImportOptions(market=market, as_of=as_of, source=source, **options))


def retrain_test_market(engine, market="US", **options):
    return retrain_market(engine, TrainingTask(market), **options)
