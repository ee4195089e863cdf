"""`carprice crawl`."""

import argparse
import os
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result
from carprice.core.errors import CarpriceError

commands = typer.Typer()


@commands.command(
    "crawl",
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    options_metavar="[URL] [-a NAME=VALUE] [SCRAPY'S OPTIONS]",
    epilog='Example: carprice crawl "https://www.autoscout24.de/lst/bmw/320" -O ads.json',
)
def crawl(
    context: typer.Context,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Fetch one page, show its ads and the next page's URL, and store nothing.")
    ] = False,
) -> None:
    """Crawl the searches in carprice.toml, or one URL.

    The same as `scrapy crawl listings`, from any directory. -a takes url, name, site, market, source, currency
    and render. Scrapy's own options work, such as -O FILE, -L INFO and -s JOBDIR=DIRECTORY.
    """
    arguments = list(context.args)
    if arguments and not arguments[0].startswith("-"):
        arguments[:1] = ["-a", f"url={arguments[0]}"]
    if dry_run:
        _preview_crawl(arguments)
        return
    from scrapy.cmdline import execute

    os.environ["SCRAPY_SETTINGS_MODULE"] = "carprice.scraper.settings"
    execute(["scrapy", "crawl", "listings", *arguments])


def _preview_crawl(arguments: list[str]) -> None:
    from carprice.config.settings import load_settings
    from carprice.jobs.fetch_page import preview_searches
    from carprice.reports.crawl_preview import build_preview_rows, format_preview_summary
    from carprice.reports.table_writers import write_rows
    from carprice.scraper.arguments import format_search_hint, select_searches

    spider_arguments, scrapy_settings = _parse_preview_arguments(arguments)
    settings = load_settings()
    has_failure = False
    for preview in preview_searches(settings, select_searches(settings, spider_arguments), scrapy_settings):
        try:
            if preview.error:
                raise CarpriceError(preview.error)
            names, rows = build_preview_rows(preview)
        except CarpriceError as error:
            print_diagnostic(f"{preview.search.label}: failed: {error.format_with_hint(format_search_hint)}")
            has_failure = True
            continue
        print_result(preview.search.label)
        if names:
            write_rows(names, rows)
        print_result(*format_preview_summary(preview))
    if has_failure:
        raise typer.Exit(1)


def _parse_preview_arguments(arguments: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the spider arguments (-a) and the Scrapy settings (-s) in `arguments`."""
    parser = argparse.ArgumentParser(prog="carprice crawl --dry-run", add_help=False)
    parser.add_argument("-a", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-s", "--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-L", "--loglevel", action="append", dest="set", type="LOG_LEVEL={}".format, metavar="LEVEL")
    options, other_arguments = parser.parse_known_args(arguments)
    if invalid := other_arguments or [pair for pair in options.a + options.set if "=" not in pair]:
        raise CarpriceError(f'--dry-run takes a URL, -a NAME=VALUE, -s NAME=VALUE and -L LEVEL, got "{invalid[0]}".')
    return dict(pair.split("=", 1) for pair in options.a), dict(pair.split("=", 1) for pair in options.set)
