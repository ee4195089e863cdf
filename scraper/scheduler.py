"""The request scheduler. With JOBDIR, `crawl.checkpoint` saves the progress in its place."""

from typing import Any

from scrapy.core.scheduler import Scheduler


class MemoryScheduler(Scheduler):
    """Ignores JOBDIR. Scrapy's disk queue loses the requests in flight, and never repeats a finished crawl."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["jobdir"] = None
        super().__init__(*args, **options)
