"""Runs the whole job on a synthetic market, in a separate database."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.engine import open_database
from carprice.demo import open_demo_sources
from carprice.jobs.nightly import steps
from carprice.jobs.nightly.pipeline import ResultCallback, run_with_inputs
from carprice.jobs.nightly.step_runner import Step, StepResult
from carprice.jobs.nightly.watched_directories import run_file_import

BEST_DEALS_SQL = """\
SELECT year, make, model, round(odometer_km / 1.609344) AS miles, price, value, low, high, deal
FROM deals ORDER BY discount DESC LIMIT 10"""


@contextmanager
def create_demo_database(home: Path, on_result: ResultCallback) -> Iterator[Settings]:
    """Create and fill a new database in `home`. Its server runs until the block ends."""
    settings = Settings(home)
    server = EmbeddedServer(home)
    server.stop()
    shutil.rmtree(home, ignore_errors=True)
    try:
        with TemporaryDirectory() as directory, open_demo_sources(Path(directory)) as demo:
            search = Search(demo.search_url, name="The synthetic site", market=demo.market, source="synthetic site")
            import_steps = [Step("import", "the synthetic files", partial(_import_files, demo.files))]
            run_with_inputs(settings, steps.build_crawl_steps([search], throttled=False), import_steps, on_result)
        yield settings
    finally:
        server.stop()


def _import_files(files: dict[Path, ImportOptions], settings: Settings) -> list[StepResult]:
    """Import all `files` in one step, since starting a step's process takes longer than importing a small file."""
    engine = open_database(settings)
    return [run_file_import(engine, path, options, settings) for path, options in files.items()]
