"""Runs a `CrawlWriter` in a child process, without importing the database layer in the crawl's process."""

import signal
from collections.abc import Callable
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from carprice.core.child_process import ChildProcess
from carprice.core.runtime import tune_runtime

if TYPE_CHECKING:
    from carprice.scraper.storage.crawl_writer import CrawlWriter


class WriterProcess(ChildProcess[Any]):
    def __init__(self) -> None:
        super().__init__(_WriterFactory())

    def call_method(self, method_name: str, *arguments: Any) -> Any:
        """Return the result of the `CrawlWriter` method `method_name`, called with `arguments`."""
        return self.call(methodcaller(method_name, *arguments))


class _WriterFactory:
    """Unpickles as a new `CrawlWriter`, so the child runs its imports while Scrapy is still starting."""

    def __reduce__(self) -> tuple[Callable[[], "CrawlWriter"], tuple[()]]:
        return _create_writer, ()


def _create_writer() -> "CrawlWriter":
    # A service manager signals every process. The crawl handles the signal, and needs the writer for its last batch.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    tune_runtime()
    from carprice.scraper.storage.crawl_writer import CrawlWriter

    return CrawlWriter()
