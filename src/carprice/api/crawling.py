"""Runs Scrapy in a child process: its reactor cannot restart, and cannot share a notebook's event loop."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from carprice.api.errors import CrawlError, format_python_hint
from carprice.config.searches import Search
from carprice.config.settings import Settings
from carprice.core.child_process import ChildProcess, ChildProcessDiedError
from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.ingest.records import Records
from carprice.jobs.crawl import crawl_searches

Result = TypeVar("Result")
STDERR_DESCRIPTOR = 2


def run_crawl(settings: Settings, searches: Sequence[Search], scrapy_settings: Mapping[str, Any]) -> pd.DataFrame:
    """Crawl `searches`, and return one row for each. Raise `CrawlError` if any fails."""
    results = _call_in_child(partial(crawl_searches, settings, searches, scrapy_settings=dict(scrapy_settings)))
    frame = pd.DataFrame(map(asdict, results)).astype({"run_id": "Int64", "reason": "str", "advice": "str"})
    if failures := [result.format_summary() for result in results if result.failed]:
        raise CrawlError(" ".join(failures), results=frame)
    return frame


def fetch_ad_records(url: str, settings: Settings, market: str | None) -> Records:
    """Return the ad at `url`."""
    from carprice.jobs.fetch_page import fetch_ad

    return _call_in_child(partial(fetch_ad, url, settings, market))


def _call_in_child(function: Callable[[], Result]) -> Result:
    with closing(ChildProcess(function)) as child:
        try:
            result = child.call(_call_silently)
        except ChildProcessDiedError as error:
            raise CrawlError(f"The crawler's process died with status {error.exit_status}.") from None
    if isinstance(result, CarpriceError):
        raise CrawlError(str(result))
    return result


def _call_silently(function: Callable[[], Result]) -> Result | CarpriceError:
    """Call `function` in the child. Standard error is the caller's own, so progress and logs are discarded."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)
    try:
        return function()
    except Exception as error:
        return CarpriceError(format_error(error, format_python_hint))
