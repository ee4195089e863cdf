"""`scrapy crawl`, extended to print a result per search and to exit with a nonzero status on failure."""

import argparse
import gc
import sys

from scrapy.commands import crawl
from scrapy.exceptions import UsageError

from carprice.config.settings import load_settings
from carprice.core.errors import CarpriceError
from carprice.core.runtime import tune_runtime
from carprice.scraper.arguments import format_search_hint, select_searches
from carprice.scraper.storage.writer_process import WriterProcess

INTERRUPTED_EXIT_STATUS = 130


class Command(crawl.Command):
    default_settings = {"EXTENSIONS": {"carprice.scraper.extensions.ProgressExtension": 0}}  # noqa: RUF012

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        if args != ["listings"]:
            raise UsageError("The spider is called listings: scrapy crawl listings -a url=URL", print_help=False)
        # Started before Scrapy imports the spider, so that both processes run their imports in parallel.
        self._writer = WriterProcess()
        tune_runtime()

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from carprice.scraper.runner import run_searches

        assert self.crawler_process and self.settings
        try:
            settings = load_settings()
            searches = select_searches(settings, opts.spargs)
            results, stats = run_searches(self.crawler_process, settings, searches, self._writer)
        except CarpriceError as error:
            print(f"carprice: {error.format_with_hint(format_search_hint)}", file=sys.stderr)
            self.exitcode = 1
            return
        gc.freeze()  # otherwise the interpreter's exit scans every ad several times
        has_stdout_feed = any(str(uri).startswith("stdout:") for uri in self.settings.getdict("FEEDS"))
        for result in results:
            print(result.format_summary(), file=sys.stderr if result.failed or has_stdout_feed else sys.stdout)
        if any(result.failed for result in results) or any("feedexport/failed" in name for name in stats):
            self.exitcode = 1
        elif stats.get("finish_reason") == "shutdown":
            self.exitcode = INTERRUPTED_EXIT_STATUS
