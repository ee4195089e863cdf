"""Times the commands, the HTTP API, the pages and the Python client, beside another installation of carprice.

    python -m benchmarks.serving cars.csv --market DE --baseline OTHER/bin/carprice
    python -m benchmarks.serving --home STORE --baseline OTHER/bin/carprice --baseline-home OTHER_STORE

With a file, each version imports it into a temporary store of its own. The cars are distinct, and are sampled from the
largest market. The versions take turns. The scenario `retrain` retrains the store; the others only read it.
"""

import csv
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from urllib.parse import urlencode

import psutil

from benchmarks.harness import CARPRICE_COMMAND, create_parser
from benchmarks.http_client import (
    Request,
    RequestError,
    Server,
    describe_car,
    get_cpu_seconds,
    measure_latency_ms,
    start_server,
    wait_until_idle,
)
from benchmarks.installation import PID_FILE_PATTERN, Installation
from carprice.api.client import Client
from carprice.config.settings import Settings

SCENARIOS = ("commands", "requests", "python", "retrain")
MIN_COMPARABLE_COUNT = 31
LARGEST_MARKET_SQL = "SELECT market, listings FROM valued_markets ORDER BY listings DESC LIMIT 1"
SAMPLE_SQL = """
    SELECT listing_id, make, model, "trim", year, odometer_km FROM valuations
    WHERE market = '{market}' AND comparables >= {min_comparable_count}
      AND model IS NOT NULL AND year > 0 AND odometer_km > 0 AND value IS NOT NULL
    ORDER BY hashint8(listing_id) LIMIT 1000
"""
CAR_COLUMNS = ["make", "model", "trim", "year", "odometer_km"]
VALUATIONS_PER_TURN = 60
PAGES_PER_TURN = 3
REPEAT_COUNT = 5
DEALS_PER_PAGE = 25
CLIENT_COUNT = 20
SECONDS_AFTER_RETRAIN = 10  # the server loads the new model in this time
LABEL_WIDTH = 36


def print_header(title: str, installations: Sequence[Installation]) -> None:
    columns = "".join(f"{installation.name:>10}{'CPU':>8}" for installation in installations)
    ratios = f"{'ratio':>8}{'CPU':>8}" if len(installations) > 1 else ""
    print(f"\n{title:{LABEL_WIDTH}}{columns}{ratios}")


def print_row(label: str, times: Sequence[tuple[float, float]], decimal_count: int) -> None:
    """Print the wall time and CPU time of each installation, and the first one's divided by the second one's."""
    columns = "".join(f"{wall:10.{decimal_count}f}{cpu:8.{decimal_count}f}" for wall, cpu in times)
    ratios = ""
    if len(times) > 1:
        ratios = "".join(f"{own / other:8.2f}" if other else " " * 8 for own, other in zip(*times, strict=True))
    print(f"{label:{LABEL_WIDTH}}{columns}{ratios}", flush=True)


def measure_command(installation: Installation, arguments: Sequence[object]) -> tuple[float, float]:
    """Return the wall time and the CPU time, with that of PostgreSQL, in seconds."""
    postgres = [installation.find_postgres_process()]
    cpu_start = sum(os.times()[2:4]) + get_cpu_seconds(postgres)
    wall_start = time.perf_counter()
    installation.run_command(*arguments)
    return time.perf_counter() - wall_start, sum(os.times()[2:4]) + get_cpu_seconds(postgres) - cpu_start


def time_commands(
    installations: Sequence[Installation], cars: list[dict], market: str, directory: Path, repeat_count: int
) -> None:
    input_path = directory / "cars.csv"
    with input_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, CAR_COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(cars)
    names = [f"{car['make']} {car['model']}" for car in cars[:2]]
    in_market = ["--market", market]
    shared_commands = {
        "value, one car": ["value", describe_car(cars[0]), *in_market],
        f"value, {len(cars):,} cars": ["value", input_path, *in_market],
        f"value, {len(cars):,} leases": ["value", input_path, "--months", 36, *in_market],
        "depreciation, two models": ["depreciation", *names, *in_market],
        "status": ["status"],
        "sql": ["sql", "SELECT 1"],
        "--help": ["--help"],
    }
    new_commands = {"appraise": ["appraise", describe_car(cars[0]), *in_market]}
    if installations[0].fetch_rows("SELECT 1 FROM stock_valuations LIMIT 1"):
        new_commands["stock"] = ["stock", *in_market]
    print_header("command, median in s", installations)
    for label, arguments in (shared_commands | new_commands).items():
        selected = installations if label in shared_commands else installations[:1]
        rounds = [[measure_command(installation, arguments) for installation in selected] for _ in range(repeat_count)]
        medians = [tuple(map(statistics.median, zip(*times, strict=True))) for times in zip(*rounds, strict=True)]
        print_row(label, medians, decimal_count=2)


def build_value_request(car: dict, market: str, added_km: int = 0) -> Request:
    return Request("/api/value", {"car": describe_car(car, added_km), "market": market})


def build_requests(cars: list[dict], market: str, repeat_count: int, *, is_baseline: bool) -> dict[str, list[Request]]:
    """Return the requests of each scenario. No car is valued twice. The baseline gets only the routes of 0.1.0."""
    added_distances = itertools.count(1)

    def build_get(path: str, **query: object) -> Request:
        return Request(f"{path}?{urlencode({'market': market, **query})}")

    def build_car_gets(path: str) -> list[Request]:
        return [build_get(path, car=describe_car(car, next(added_distances))) for car in page_cars]

    def build_batch(added_km: int) -> Request:
        return Request(
            "/api/values", {"cars": [{"car": describe_car(car, added_km)} for car in cars], "market": market}
        )

    page_cars = cars[: PAGES_PER_TURN * repeat_count]
    names = list(dict.fromkeys(f"{car['make']} {car['model']}" for car in page_cars))
    shared_requests = {
        "POST /api/value": [build_value_request(car, market) for car in cars[: VALUATIONS_PER_TURN * repeat_count]],
        f"POST /api/values, {len(cars):,} cars": [build_batch(next(added_distances)) for _ in range(repeat_count)],
        "/api/outlook": build_car_gets("/api/outlook"),
        "/api/depreciation": [build_get("/api/depreciation", model=name) for name in names],
        "/api/deals": [build_get("/api/deals", make=car["make"]) for car in page_cars],
        "/api/listings": [build_get("/api/listings", make=car["make"], model=car["model"]) for car in page_cars],
        "/api/models": [build_get("/api/models")] * len(page_cars),
        "/api/status": [Request("/api/status")] * len(page_cars),
        "page: Value": build_car_gets("/"),
        "page: Depreciation": [build_get("/depreciation", model=name, yearly_distance=11_000) for name in names],
        "page: Deals": [build_get("/deals", offset=DEALS_PER_PAGE * page) for page in range(len(page_cars))],
        "page: a listing": [Request(f"/listings/{car['listing_id']}") for car in page_cars],
    }
    if is_baseline:
        return shared_requests
    return shared_requests | {
        "/api/appraisal": build_car_gets("/api/appraisal"),
        "/api/search": [build_get("/api/search", search=name) for name in names],
        "/api/supply": [build_get("/api/supply")] * len(page_cars),
    }


@contextmanager
def start_idle_server(installation: Installation) -> Iterator[tuple[Server, list[psutil.Process]]]:
    """Yield a server that has loaded its caches, and the processes whose CPU time counts."""
    with start_server(installation.command, installation.environment) as server:
        processes = [server.process, installation.find_postgres_process()]
        wait_until_idle(processes)
        yield server, processes


def measure_requests(
    server: Server, processes: Sequence[psutil.Process], requests: Sequence[Request]
) -> tuple[list[float], float]:
    """Send `requests` in sequence, and return their latencies and their total CPU time, in ms."""
    with closing(HTTPConnection(server.address)) as connection:
        cpu_start = get_cpu_seconds(processes)
        latencies = [measure_latency_ms(connection, request) for request in requests]
        return latencies, 1000 * (get_cpu_seconds(processes) - cpu_start)


def time_requests(installations: Sequence[Installation], cars: list[dict], market: str, repeat_count: int) -> None:
    print_header("request, median and mean CPU in ms", installations)
    with ExitStack() as stack:
        sides = []
        for index, installation in enumerate(installations):
            # The stores number their listings independently.
            ids = installation.fetch_rows(f"SELECT listing_id FROM listing_values LIMIT {len(cars)}")
            own_cars = [car | row for car, row in zip(cars, ids, strict=False)]
            requests = build_requests(own_cars, market, repeat_count, is_baseline=index > 0)
            sides.append((*stack.enter_context(start_idle_server(installation)), requests))
        for label in sides[0][2]:
            selected = [
                (server, processes, requests[label]) for server, processes, requests in sides if label in requests
            ]
            rounds = [
                [
                    measure_requests(server, processes, requests[turn::repeat_count])
                    for server, processes, requests in selected
                ]
                for turn in range(repeat_count)
            ]
            times = []
            for results in zip(*rounds, strict=True):
                latencies = [latency for round_latencies, _ in results for latency in round_latencies]
                times.append((statistics.median(latencies), sum(cpu_ms for _, cpu_ms in results) / len(latencies)))
            print_row(label, times, decimal_count=1)


def time_python_calls(installation: Installation, cars: list[dict], market: str, repeat_count: int) -> None:
    """Time the client of this version, in this process. Release 0.1.0 has none."""
    print_header("Python call, median in ms", [installation])
    with Client(Settings(installation.home)) as client:
        frame = client.read_sql(SAMPLE_SQL.format(market=market, min_comparable_count=MIN_COMPARABLE_COUNT))[
            CAR_COLUMNS
        ]
        calls: dict[str, Callable[[dict], object]] = {
            "value_cars, one car": lambda car: client.value_cars(describe_car(car), market=market),
            f"value_cars, a frame of {len(frame):,}": lambda _: client.value_cars(frame, market=market),
            f"value_cars, {len(frame):,} leases": lambda _: client.value_cars(frame, market=market, months=36),
            "appraise": lambda car: client.appraise(describe_car(car), market=market),
            "read_sql, 1,000 valuations": lambda _: client.read_sql("SELECT * FROM valuations LIMIT 1000"),
        }
        for label, call in calls.items():
            times = []
            for car in cars[:repeat_count]:
                wall_start = time.perf_counter()
                cpu_start = time.process_time()
                call(car)
                times.append((1000 * (time.perf_counter() - wall_start), 1000 * (time.process_time() - cpu_start)))
            print_row(label, [tuple(map(statistics.median, zip(*times, strict=True)))], decimal_count=1)


def run_client(server: Server, requests: Iterator[Request], stopped: Event) -> tuple[list[float], list[str]]:
    """Send `requests` without a pause until `stopped` is set, and return the latencies and the errors."""
    latencies = []
    errors = []
    with closing(HTTPConnection(server.address)) as connection:
        while not stopped.is_set():
            try:
                latencies.append(measure_latency_ms(connection, next(requests)))
            except (RequestError, HTTPException, OSError) as error:
                errors.append(repr(error))
                connection.close()
    return latencies, errors


def time_clients_during_retrain(installation: Installation, cars: list[dict], market: str, repeat_count: int) -> None:
    """Print the latencies of CLIENT_COUNT clients, from the start of a retrain until its model is in use."""

    def generate_requests(client_index: int) -> Iterator[Request]:
        for number in itertools.count(len(cars) + client_index, CLIENT_COUNT):
            added_km, index = divmod(number, len(cars))
            yield build_value_request(cars[index], market, added_km)

    stopped = Event()
    with start_idle_server(installation) as (server, processes), ThreadPoolExecutor(CLIENT_COUNT) as executor:
        lone_requests = [build_value_request(car, market) for car in cars[: VALUATIONS_PER_TURN * repeat_count]]
        lone_median = statistics.median(measure_requests(server, processes, lone_requests)[0])
        clients = [
            executor.submit(run_client, server, generate_requests(index), stopped) for index in range(CLIENT_COUNT)
        ]
        start = time.perf_counter()
        try:
            installation.run_command("retrain")
            retrain_seconds = time.perf_counter() - start
            time.sleep(SECONDS_AFTER_RETRAIN)
        finally:
            stopped.set()
        results = [client.result() for client in clients]
    latencies = [latency for client_latencies, _ in results for latency in client_latencies]
    errors = [error for _, client_errors in results for error in client_errors]
    p99 = statistics.quantiles(latencies, n=100, method="inclusive")[-1]
    print(
        f"{installation.name}: {len(latencies):,} valuations and {len(errors)} errors during a retrain of "
        f"{retrain_seconds:.0f} s. Median {statistics.median(latencies):.0f} ms, maximum {max(latencies):.0f} ms, "
        f"p99 {p99:.0f} ms: {p99 / lone_median:.1f} times the lone median of {lone_median:.1f} ms.",
        *errors[:1],
        flush=True,
    )


def sample_cars(installation: Installation) -> tuple[str, list[dict]]:
    """Return the code of the largest market, and up to 1,000 of its well-supported listings."""
    markets = installation.fetch_rows(LARGEST_MARKET_SQL)
    if not markets:
        sys.exit("The database has no valuations. Pass a listings file, or run carprice retrain.")
    market = markets[0]["market"]
    cars = installation.fetch_rows(SAMPLE_SQL.format(market=market, min_comparable_count=MIN_COMPARABLE_COUNT))
    if len(cars) < 2:
        sys.exit(f"{market} must have 2 listings with {MIN_COMPARABLE_COUNT} or more comparables, got {len(cars)}.")
    print(f"{markets[0]['listings']:,} listings in {market}")
    return market, cars


def main() -> None:
    parser = create_parser(__doc__)
    store = parser.add_mutually_exclusive_group(required=True)
    store.add_argument("file", nargs="?", type=Path)
    store.add_argument("--home", type=Path, help="the CARPRICE_HOME of an existing store")
    parser.add_argument("--market", help="the market of the file")
    parser.add_argument("--baseline", metavar="COMMAND", help="the carprice command of another installation")
    parser.add_argument("--baseline-home", type=Path, help="the baseline's store, with --home")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--repeat", type=int, default=REPEAT_COUNT, help="the number of turns")
    arguments = parser.parse_args()
    if bool(arguments.baseline_home) != bool(arguments.home and arguments.baseline):
        parser.error("--baseline-home is required with --home and --baseline, and invalid without them")
    with TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        directory.chmod(0o755)  # PostgreSQL may run as another user
        installations = [Installation("this", CARPRICE_COMMAND, (arguments.home or directory / "this").absolute())]
        if arguments.baseline:
            baseline_home = (arguments.baseline_home or directory / "baseline").absolute()
            installations.append(Installation("baseline", [arguments.baseline], baseline_home))
        market_option = ["--market", arguments.market] if arguments.market else []
        for installation in installations:
            installation.home.mkdir(exist_ok=True)
            if not any(installation.home.glob(PID_FILE_PATTERN)):
                stack.callback(installation.run_command, "db", "stop")
            installation.run_command("db", "url")  # starts PostgreSQL
            if arguments.file:
                installation.run_command("run", arguments.file, *market_option)
        market, cars = sample_cars(installations[0])
        if "commands" in arguments.only:
            time_commands(installations, cars, market, directory, arguments.repeat)
        if "requests" in arguments.only:
            time_requests(installations, cars, market, arguments.repeat)
        if "python" in arguments.only:
            time_python_calls(installations[0], cars, market, arguments.repeat)
        if "retrain" in arguments.only:
            print(f"\n{CLIENT_COUNT} clients during a retrain")
            for installation in installations:
                time_clients_during_retrain(installation, cars, market, arguments.repeat)


if __name__ == "__main__":
    main()
