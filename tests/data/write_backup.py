"""Writes `store.backup` and `expected.json` from synthetic data, with the `carprice` command of a new release.

python -m tests.data.write_backup PATH_OF_THAT_COMMAND

They go to `schema_NNNN`, after that release's schema version.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from carprice.db.backup import MANIFEST_NAME
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockSite

CAR_HEADER = "make,model,year,km,price"
MAX_EXPECTED_ROW_COUNT = 120
QUERIES = [
    "SELECT ad_id, listing_id, source, source_id, url, market, own, price::int, active, inactive_reason FROM ads",
    "SELECT listing_id, price::int, ad_count, active, first_seen::text, last_seen::text FROM listings",
    "SELECT ad_id, observed_at::text, price::int FROM price_history",
    "SELECT listing_id, value::int, low::int, high::int FROM valuations",
    "SELECT source, active, count(*), sum(price)::int, max(last_seen)::text FROM ads GROUP BY 1, 2",
    "SELECT source, line, reason FROM rejects",
    "SELECT run_id, kind, status FROM runs",
]
VIEWS = """SELECT relname AS name, pg_get_viewdef(oid) AS query FROM pg_class
    WHERE relnamespace = 'carprice'::regnamespace AND relkind = 'v' ORDER BY oid"""


def format_car(index: int, discount: int = 0) -> str:
    name, new_price = [("Volkswagen,Golf", 28_000), ("Skoda,Octavia", 31_000), ("Ford,Focus", 25_000)][index % 3]
    age = 1 + index % 8
    odometer_km = 11_003 * age + 137 * index
    price = round(new_price * 0.88**age) + index * 37 % 400 - discount
    return f"{name},{2024 - age},{odometer_km},{price}"


def import_file(
    run_command: Callable[..., str], directory: Path, name: str, key_header: str, lines: list[str], *options: str
) -> None:
    (directory / name).write_text("\n".join([key_header + CAR_HEADER, *lines, ""]))
    run_command("import", directory / name, "--source", name.partition("_")[0], *options)


def import_files(import_lines: Callable[..., None]) -> None:
    germany = ("--market", "DE")
    stock = [f"S{index},{format_car(index)}" for index in range(10)]
    import_lines("stock_2024-03-01.csv", "id,", stock[:8], *germany, "--snapshot")
    stock[2] = f"S2,{format_car(2, discount=500)}"
    import_lines("stock_2024-03-02.csv", "id,", [*stock[1:], "S99,Opel,Astra, Navi,2011,1,2"], *germany, "--snapshot")
    austrian_stock = [f"T{index},{format_car(index)}" for index in range(10, 14)]
    import_lines("stock_2024-03-03.csv", "id,", austrian_stock, "--market", "AT", "--snapshot")
    own_stock = [f"M{index},{format_car(index)}" for index in range(14, 18)]
    import_lines("mine_2024-03-02.csv", "id,", own_stock, *germany, "--snapshot", "--own")
    urls = [f"https://portal.example/ad?id={index}&utm_source=x,{format_car(index)}" for index in range(18, 24)]
    import_lines("urls_2024-03-02.csv", "url,", urls, *germany)
    vins = [f"WVWZZZ1KZAW0000{index},{format_car(index)}" for index in range(24, 36, 3)]
    import_lines("vins_2024-03-02.csv", "vin,", vins, *germany)
    import_lines("copies_2024-03-02.csv", "vin,", vins[:1], *germany)
    import_lines("cells_2024-03-02.csv", "", [format_car(index) for index in range(40, 100)], *germany)


def add_later_features(run_command: Callable[..., str], import_lines: Callable[..., None]) -> None:
    """Store what schema 0001 lacks: sighting blocks, corrections, a source alias and an updatable model."""
    ads = [f"P{index},{format_car(index)}" for index in range(100, 1_150)]
    import_lines("portal_2024-03-02.csv", "id,", ads, "--market", "DE", "--snapshot")
    import_lines("portal_2024-03-03.csv", "id,", ads[5:], "--market", "DE", "--snapshot")
    run_command("correct", "set", "2", "year=2020")
    run_command("correct", "exclude", "4")
    run_command("correct", "merge", "5", "8")
    run_command("source", "rename", "urls", "links", "--yes")


def write_backup(command: str, directory: Path) -> None:
    def run_command(*arguments: str | Path) -> str:
        environment = {**os.environ, "CARPRICE_HOME": str(directory / "home")}
        environment.pop("CARPRICE_DATABASE_URL", None)
        return subprocess.check_output([command, *arguments], cwd=directory, env=environment, text=True)

    read_json = partial(run_command, "sql", "--format", "json")
    import_lines = partial(import_file, run_command, directory)
    backup_path = directory / "store.backup"
    site = MockSite(generate_cars(4))
    try:
        import_files(import_lines)
        add_later_features(run_command, import_lines)
        run_command("crawl", site.base_url + "/cars", "-a", "market=LU", "-a", "source=site")
        run_command("retrain")
        run_command("db", "backup", backup_path)
        schema_version = json.loads(ZipFile(backup_path).read(MANIFEST_NAME))["schema"]
        output_directory = Path(__file__).parent / f"schema_{schema_version}"
        output_directory.mkdir()  # a released backup is never replaced
        shutil.copyfile(backup_path, output_directory / backup_path.name)
        ordered_queries = [f"{query} ORDER BY 1, 2 LIMIT {MAX_EXPECTED_ROW_COUNT}" for query in QUERIES]
        expected = {
            "results": {query: json.loads(read_json(query)) for query in ordered_queries},
            "views": json.loads(read_json(VIEWS)),
            "value": json.loads(run_command("value", "2019 VW Golf, 60000 km", "--market", "DE", "--format", "json")),
        }
        (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")
    finally:
        site.close()
        run_command("db", "stop")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        Path(temporary_directory).chmod(0o755)
        write_backup(sys.argv[1], Path(temporary_directory))
