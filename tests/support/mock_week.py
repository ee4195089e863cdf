"""A week of nightly crawls of changing mock sites. After each crawl, the database must equal a reference model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from carprice.config.searches import Search
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, MockSite, crawl_in_subprocess

PRICE_FILTER = ("pricefrom", "priceto")
SELECT_LISTINGS = "SELECT odometer_km, make, year, price, active, listing_id FROM listings WHERE market = '{}'"
SELECT_PRICES = """
    SELECT ad_id, url, array_agg(h.price::int ORDER BY observed_at) AS prices
    FROM price_history h JOIN ads USING (ad_id) WHERE market = '{}' GROUP BY 1, 2"""


@dataclass
class WeekScenario:
    """A site and its search, whose market no other scenario has. An ad's URL must end in its car's ID.

    The site's page cap must allow at least two pages, and from 52 to 130 ads.
    """

    site: MockSite
    search: Search
    redesign: Callable | None = None  # replaces `site.render_results` in mid-week
    unreadable_reason: str = "layout"  # in the failure of the night on which every page is empty


@dataclass
class ReferenceModel:
    """The expected listings and price histories of one market. A car is identified by its odometer reading."""

    market: str
    prices: dict = field(default_factory=dict)
    cars: dict = field(default_factory=dict)
    active_odometers: set = field(default_factory=set)
    listing_ids: dict = field(default_factory=dict)
    ad_ids: dict = field(default_factory=dict)

    def record_cars(self, cars, retire_missing):
        for car in cars:
            history = self.prices.setdefault(car.id, [])
            if history[-1:] != [car.price]:
                history.append(car.price)
            self.cars[car.km] = replace(car)
        self.active_odometers = {car.km for car in cars} | (set() if retire_missing else self.active_odometers)

    def verify_database(self, query):
        listings = query(SELECT_LISTINGS.format(self.market))
        expected = {(km, car.make, car.year, car.price, km in self.active_odometers) for km, car in self.cars.items()}
        assert {tuple(row.values())[:5] for row in listings} == expected
        assert len(listings) == len(self.cars)
        for row in listings:
            assert self.listing_ids.setdefault(row["odometer_km"], row["listing_id"]) == row["listing_id"]
        prices = {}
        for row in query(SELECT_PRICES.format(self.market)):
            car_id = row["url"].rpartition("/")[2]
            assert self.ad_ids.setdefault(car_id, row["ad_id"]) == row["ad_id"]
            prices[car_id] = row["prices"]
        assert prices == self.prices


def run_week(scenarios, settings, query, **crawl_options):
    """Run the weeks of all `scenarios` side by side, with one crawl process per night."""
    weeks = [_simulate_week(scenario, query) for scenario in scenarios]
    for week in weeks:
        next(week)
    searches = [scenario.search for scenario in scenarios]
    while weeks[0].gi_frame:
        for week, result in zip(weeks, crawl_in_subprocess(settings, searches, **crawl_options), strict=True):
            with suppress(StopIteration):
                week.send(result)


def _cut_prices(cars):
    for car in cars:
        car.price -= 300


def _simulate_week(scenario, query):
    """Change the site, and yield for the result of each night's crawl."""
    site = scenario.site
    market = scenario.search.market
    reference = ReferenceModel(market)
    statuses = []

    def crawl_and_verify(status="ok"):
        result = yield
        assert result.status == status, result.format_summary()
        if status != "failed":
            reference.record_cars(site.cars, retire_missing=status == "ok")
        reference.verify_database(query)
        statuses.append(status)
        site.override_response = lambda request: None
        return result

    site.cars = generate_cars(50)
    assert (yield from crawl_and_verify()).first_crawl

    # New ads, price cuts and sales, with two promoted ads on every page.
    sold = site.cars[:6]
    site.cars = generate_cars(8, "b") + site.cars[6:]
    site.promoted_cars = site.cars[30:32]
    _cut_prices(site.cars[10:15])
    result = yield from crawl_and_verify()
    assert (result.new, result.updated, result.retired, result.first_crawl) == (8, 5, 6, False)
    assert len(query(f"SELECT 1 FROM ads WHERE market = '{market}' AND inactive_reason LIKE 'gone from%'")) == 6

    # The stock outgrows the page cap. One car comes back under its old id, one under a new one, and one is re-posted.
    site.cars += [*generate_cars(90, "c"), sold[0], replace(sold[1], id="back", price=sold[1].price - 200)]
    site.cars[9] = replace(site.cars[9], id="reposted")
    yield from crawl_and_verify()
    assert any("priceto" in dict(request.query) for request in site.requests)

    # Every third request gets HTTP 429. A redesign postpones the retirement of the sold cars.
    site.override_response = lambda request: len(site.requests) % 3 == 0 and MockResponse("", 429, {"Retry-After": "0"})
    site.render_results = scenario.redesign or site.render_results
    del site.cars[60:65]
    _cut_prices(site.cars[10:12])
    result = yield from crawl_and_verify("incomplete" if scenario.redesign else "ok")
    assert (result.new, result.retired) == (0, 0 if scenario.redesign else 5)
    assert not scenario.redesign or "learned again" in result.reason

    # A block after the first page, and then empty pages. Cars are sold meanwhile, which the crawl cannot observe.
    del site.cars[70:73]
    site.override_response = lambda request: request.page == 2 and MockResponse(pages.CHALLENGE)
    assert "challenge" in (yield from crawl_and_verify("failed")).reason
    site.override_response = lambda request: MockResponse(pages.REDESIGN)
    assert scenario.unreadable_reason in (yield from crawl_and_verify("failed")).reason

    _cut_prices(site.cars[100:104])
    assert (yield from crawl_and_verify()).retired == (8 if scenario.redesign else 3)
    runs = query(f"SELECT status FROM runs WHERE subject = '{scenario.search.label}' ORDER BY run_id")
    assert [run["status"] for run in runs] == statuses
    assert site.get_fetched_ad_ids() == []
