"""Starts `carprice serve`, and times requests to it."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

ODOMETER_OFFSET_KM = 1234  # so that a query is not recognized as a stored listing
IDLE_CHECK_INTERVAL_SECONDS = 2
MAX_IDLE_CPU_SECONDS = 0.1


class Request(NamedTuple):
    path: str
    body: dict | None = None


class Server(NamedTuple):
    address: str
    process: psutil.Process


class RequestError(Exception):
    """A request failed, or its car did not reach the price model."""


def describe_car(car: dict, added_km: int = 0) -> str:
    """Return a free-text query for a car similar to the listing `car`."""
    odometer_km = car["odometer_km"] + ODOMETER_OFFSET_KM + added_km
    return f"{car['year']} {car['make']} {car['model']} {car['trim'] or ''}, {odometer_km:,} km"


@contextmanager
def start_server(command: Sequence[str], environment: dict[str, str]) -> Iterator[Server]:
    """Run `command serve` on a free loopback port."""
    environment = {name: value for name, value in environment.items() if name != "CARPRICE_TOKEN"}
    arguments = [*command, "serve", "--port", "0"]
    with psutil.Popen(arguments, stdout=subprocess.PIPE, env=environment, text=True) as process:
        try:
            if not (url := process.stdout.readline()):
                sys.exit(f"{' '.join(arguments)} exited before it listened.")
            yield Server(urlsplit(url).netloc, process)
        finally:
            process.terminate()


def measure_latency_ms(connection: HTTPConnection, request: Request) -> float:
    """Send `request`, and return its latency."""
    path, body = request
    payload = body and json.dumps(body).encode()
    start = time.perf_counter()
    connection.request("POST" if body else "GET", path, payload, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    latency_ms = 1000 * (time.perf_counter() - start)
    if response.status != 200 or (path == "/api/value" and not json.loads(content)["model_id"]):
        raise RequestError(f"{path} {body or ''} returned status {response.status}: {content[:300]!r}")
    return latency_ms


def get_cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    """Return the CPU time of `processes` and of their children, running or ended."""
    seconds = 0.0
    for parent in processes:
        for process in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
    return seconds


def wait_until_idle(processes: Sequence[psutil.Process]) -> None:
    previous_seconds = -math.inf
    while (seconds := get_cpu_seconds(processes)) - previous_seconds > MAX_IDLE_CPU_SECONDS:
        previous_seconds = seconds
        time.sleep(IDLE_CHECK_INTERVAL_SECONDS)
