"""Times the crawl of loopback sites against a plain Scrapy spider with hand-written selectors.

python -m benchmarks.crawl [--ads 20000] [--rounds 5] [--sites state cards ...]
"""

import statistics
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    REPOSITORY,
    ResourceUsage,
    build_environment,
    check_row_count,
    create_parser,
    create_temporary_database,
    measure_module,
)
from carprice.db.engine import resolve_database_url
from tests.support import mock_pages
from tests.support.mock_site import MockResponse, MockSite

PLAIN_SPIDER_PATH = REPOSITORY / "benchmarks/baselines/plain_spider.py"
SCRAPY_OPTIONS = ["-s", "DOWNLOAD_DELAY=0", "-s", "CONCURRENT_REQUESTS_PER_DOMAIN=8", "-s", "LOG_LEVEL=WARNING"]
CHANGED_AD_STEP = 50  # 2% of the ads
# The renderers of each site's result pages and, if these omit fields, of its detail pages.
SITES = {
    "schema.org": (mock_pages.render_schema_org_results, None),
    "state": (mock_pages.render_state_results, None),
    "cards": (mock_pages.render_card_results, None),
    "ad-pages": (mock_pages.render_sparse_results, mock_pages.render_schema_org_detail_page),
    "plain-ad-pages": (partial(mock_pages.render_card_results, sparse=True), mock_pages.render_plain_detail_page),
}


def cache_responses(site: MockSite) -> None:
    """Render every page of `site` in advance, so that the server uses little CPU time during a crawl."""
    site.override_response = lambda request: None
    page_numbers = range(1, len(site.cars) // site.page_size + 2)
    responses = {number: site.handle_request(f"/cars?page={number}") for number in page_numbers}
    responses |= {f"/ad/{car.id}": MockResponse(site.render_detail_page(car)) for car in site.cars}
    site.override_response = lambda request: responses.get(request.page or request.path)
    site.requests.clear()


def measure_round(site_name: str, ad_count: int, *, is_baseline_first: bool) -> Iterator[tuple[str, ResourceUsage]]:
    """Yield the name and the resource usage of each crawl, including its start-up."""
    render_results, render_detail_page = SITES[site_name]
    cars = mock_pages.generate_cars(ad_count)
    with (
        closing(MockSite(cars, render_results, page_cap=ad_count)) as site,
        create_temporary_database() as (settings, engine),
    ):
        site.render_detail_page = render_detail_page or site.render_detail_page
        cache_responses(site)
        environment = build_environment(settings.home) | {"CARPRICE_DATABASE_URL": resolve_database_url(settings)}

        def time_scrapy(*arguments: object, directory: Path = REPOSITORY) -> ResourceUsage:
            options = ["-a", f"url={site.base_url}/cars", *SCRAPY_OPTIONS]
            return measure_module("scrapy", *arguments, *options, environment=environment, directory=directory)

        crawl_arguments = ["crawl", "listings", "-a", "market=DE"]
        baseline_arguments = ["runspider", PLAIN_SPIDER_PATH, "-a", f"site={site_name}"]
        crawls = {
            "carprice": partial(time_scrapy, *crawl_arguments),
            # Outside the repository, whose scrapy.cfg would apply carprice's settings to the baseline.
            "plain spider": partial(time_scrapy, *baseline_arguments, directory=settings.home),
        }
        for name in reversed(crawls) if is_baseline_first else crawls:
            yield name, crawls[name]()
        check_row_count(engine, "ads", ad_count, ad_count)
        check_row_count(engine, "plain_ads", ad_count, ad_count)

        changed_cars = site.cars[::CHANGED_AD_STEP]
        for car in changed_cars:
            car.price -= 100
        cache_responses(site)
        yield "carprice, 2% changed", time_scrapy(*crawl_arguments)
        expected_ids = sorted(car.id for car in changed_cars) if render_detail_page else []
        if (fetched_ids := site.get_fetched_ad_ids()) != expected_ids:
            sys.exit(f"The recrawl must fetch the detail pages of {expected_ids}, got {fetched_ids}.")
        price_count = ad_count + len(changed_cars)
        check_row_count(engine, "price_history", price_count, price_count)


def report_site(site_name: str, ad_count: int, round_count: int) -> None:
    """Print each round's throughput ratio, and then the medians. The two spiders take turns to go first."""
    rounds = []
    ratios = []
    for index in range(round_count):
        usages = dict(measure_round(site_name, ad_count, is_baseline_first=index % 2 == 1))
        rounds.append(usages)
        ratios.append(usages["plain spider"].seconds / usages["carprice"].seconds)
        print(f"{site_name}, round {index + 1}: {ratios[-1]:.2f}", flush=True)
    print(f"{site_name}: {statistics.median(ratios):.2f} times the plain spider's throughput (median of {round_count})")
    for name in rounds[0]:
        seconds = statistics.median(usages[name].seconds for usages in rounds)
        cpu_seconds = statistics.median(usages[name].cpu_seconds for usages in rounds)
        print(f"  {name:22}{seconds:7.2f} s{ad_count / seconds:9,.0f} ads/s{cpu_seconds:8.2f} CPU s", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--ads", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sites", nargs="+", choices=SITES, default=list(SITES))
    arguments = parser.parse_args()
    for site_name in arguments.sites:
        report_site(site_name, arguments.ads, arguments.rounds)


if __name__ == "__main__":
    main()
