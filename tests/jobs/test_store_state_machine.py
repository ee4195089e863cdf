"""Random sequences of imports, snapshots, crawls, undos, corrections and renames, checked against an in-memory model.

The model knows which car each row describes. The database has to infer that from colliding ids, URLs and file names.
Set STATE_MACHINE_EXAMPLES to run more sequences.
"""

import csv
import os
from collections import defaultdict
from datetime import date, timedelta
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from carprice.config.import_options import ImportOptions
from carprice.config.searches import Search
from carprice.jobs.accept_run import accept_run
from carprice.jobs.correct_ads import revert_correction, set_fields
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import reclean_imports, undo_import
from carprice.jobs.manage_sources import rename_source
from carprice.scraper.crawl.search_state import SearchCrawl
from carprice.scraper.parsing.document import Page
from carprice.scraper.sites.registry import GENERIC_SITE
from carprice.scraper.storage.search_loader import SearchLoader
from carprice.scraper.storage.search_repository import SearchRepository
from carprice.services.corrections import AdSelection

EXAMPLE_COUNT = int(os.environ.get("STATE_MACHINE_EXAMPLES", "8"))
STEP_COUNT = 16
FILE_SOURCE = "stock"  # every file is named stock.csv
URL_SOURCE = "portal.example"
ID_AND_URL_SOURCE = "dealers.example"
# Recent, or else the odometer gap between two cars with one URL could be one car's driving until today's crawl.
FIRST_DAY = date.today() - timedelta(15)
CRAWL_DAY = date.max  # crawls are of today, so they are newer than every file
PUBLIC_CARS = range(6)
OWN_CARS = range(6, 9)
SOURCE_YEAR = 2018
RENAME_SUFFIX = "+"  # each rename appends one to the stored name
SCOPE_SQL = f"market, rtrim(source, '{RENAME_SUFFIX}'), own"

markets = st.sampled_from(["DE", "AT"])
sources = st.sampled_from([FILE_SOURCE, URL_SOURCE, ID_AND_URL_SOURCE])
car_sets = st.sets(st.sampled_from(PUBLIC_CARS), min_size=1)
discounts = st.sampled_from([0, 300, 600])


class Scope(NamedTuple):
    market: str
    source: str
    own: bool


class Observation(NamedTuple):
    """Sorts by age, oldest first."""

    day: date
    run_id: int
    price: int
    is_sold: bool = False


class Import(NamedTuple):
    scope: Scope
    day: date
    prices: dict[int, int]  # by car
    is_snapshot: bool
    sold_car: int | None = None


class Correction(NamedTuple):
    ad: tuple[Scope, int]
    year: int
    price: int
    source_price: int  # when it was made


def get_odometer_km(car):
    return 20_123 + 25_000 * car


def compute_prices(cars, discount):
    return {car: 20_000 - 1_000 * car - discount for car in sorted(cars)}


def build_card(source, car, price):
    """Most cars have the same model and year, and share their id or URL with another car."""
    stock_number = str(1001 + car % 4)
    identifiers = {
        FILE_SOURCE: {"source_id": stock_number},
        URL_SOURCE: {"url": f"https://{source}/golf" if car < 3 else f"https://{source}/car.php?ref={7000 + car}"},
        ID_AND_URL_SOURCE: {"source_id": stock_number, "url": f"https://{source}/dealer-{car // 4}/{stock_number}"},
    }
    return identifiers[source] | {
        "make": "Volkswagen",
        "model": "Polo" if car == 5 else "Golf",
        "year": str(SOURCE_YEAR),
        "odometer": f"{get_odometer_km(car)} km",
        "price": f"{price} EUR",
    }


class Model:
    """What the manual promises. An ad is a scope and a car."""

    def __init__(self):
        self.imports = {}  # by run id
        self.crawl_observations = {}  # the newest, by ad
        self.ads_by_search = defaultdict(set)
        self.corrections = {}  # by id, oldest first

    def compute_ads(self):
        """Returns the price and the active flag of each ad."""
        observations = defaultdict(list)
        for run_id, file in self.imports.items():
            for car, price in file.prices.items():
                observations[file.scope, car].append(Observation(file.day, run_id, price, car == file.sold_car))
        for ad, observation in self.crawl_observations.items():
            observations[ad].append(observation)
        return {ad: (max(seen).price, self._is_active(ad, max(seen))) for ad, seen in observations.items()}

    def apply_corrections(self, ad, source_price):
        """Returns the year and the price that the database shows for `ad`."""
        corrections = [correction for correction in self.corrections.values() if correction.ad == ad]
        years = [correction.year for correction in corrections]
        prices = [correction.price for correction in corrections if correction.source_price == source_price]
        return [SOURCE_YEAR, *years][-1], [source_price, *prices][-1]

    def _is_active(self, ad, newest):
        if newest.day == CRAWL_DAY:
            return any(ad in ads for ads in self.ads_by_search.values())
        return not newest.is_sold and not any(
            file.is_snapshot and file.scope == ad[0] and (file.day, run_id) > (newest.day, newest.run_id)
            for run_id, file in self.imports.items()
        )


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, engine, query, directory):
        super().__init__()
        self.engine = engine
        self.query = query
        self.path = directory / f"{FILE_SOURCE}.csv"
        self.model = Model()
        tables = query("SELECT tablename FROM pg_tables WHERE schemaname = 'carprice' AND tablename !~ 'alembic'")
        query(f"TRUNCATE {', '.join(row['tablename'] for row in tables)}")

    @rule(
        market=markets,
        source=sources,
        cars=car_sets | car_sets | st.sets(st.sampled_from(OWN_CARS), min_size=1),
        discount=discounts,
        day_offset=st.integers(0, 2),
        is_snapshot=st.booleans(),
    )
    def import_new_file(self, market, source, cars, discount, day_offset, is_snapshot):
        scope = Scope(market, source, own=min(cars) in OWN_CARS)
        self._import(Import(scope, FIRST_DAY + timedelta(day_offset), compute_prices(cars, discount), is_snapshot))

    @precondition(lambda self: self.model.imports)
    @rule(
        data=st.data(),
        cars=car_sets,
        discount=discounts,
        day_offset=st.integers(-1, 1),
        is_snapshot=st.booleans(),
        sold_car=st.none() | st.sampled_from(PUBLIC_CARS),
    )
    def import_into_known_source(self, data, cars, discount, day_offset, is_snapshot, sold_car):
        """Independent choices would seldom meet in one source."""
        earlier = self.model.imports[self._draw_run_id(data)]
        scope = earlier.scope._replace(market=data.draw(st.just(earlier.scope.market) | markets), own=False)
        day = earlier.day + timedelta(day_offset)
        self._import(Import(scope, day, compute_prices(cars, discount), is_snapshot, sold_car))

    @precondition(lambda self: self.model.imports)
    @rule(data=st.data())
    def import_again(self, data):
        assert self._import(self.model.imports[self._draw_run_id(data)]).counts.new == 0

    @precondition(lambda self: self.model.imports)
    @rule(data=st.data())
    def undo_import(self, data):
        self._undo(self._draw_run_id(data))

    @rule(market=markets, source=sources, cars=car_sets)
    def import_and_undo_snapshot(self, market, source, cars):
        scope = Scope(market, source, own=False)
        self._import(Import(scope, FIRST_DAY, compute_prices(PUBLIC_CARS, 0), is_snapshot=False))
        snapshot = Import(scope, FIRST_DAY, compute_prices(cars, 0), is_snapshot=True)
        run_id = self._import(snapshot).run_id
        self.check_ads()
        self._undo(run_id)

    @rule(
        market=markets,
        source=st.sampled_from([URL_SOURCE, ID_AND_URL_SOURCE]),
        search_number=st.integers(0, 1),
        results=st.lists(st.tuples(car_sets, discounts, st.booleans()), min_size=1, max_size=2),
    )
    def crawl_search(self, market, source, search_number, results):
        search = Search(f"https://{source}/{market}/search-{search_number}", market=market)
        for cars, discount, is_complete in results:
            prices = compute_prices(cars, discount)
            run_id = self._crawl(search, [build_card(source, *item) for item in prices.items()], is_complete)
            if is_complete:
                self.model.ads_by_search[search.url].clear()
            for car, price in prices.items():
                ad = Scope(market, source, own=False), car
                self.model.crawl_observations[ad] = Observation(CRAWL_DAY, run_id, price)
                self.model.ads_by_search[search.url].add(ad)
            self._accept_pending_runs()

    @precondition(lambda self: self.model.compute_ads())
    @rule(data=st.data(), year=st.sampled_from([2015, 2016]), price=st.sampled_from([7_100, 7_200]))
    def correct_ads(self, data, year, price):
        """Corrects one car in every scope, so that most sequences touch a corrected ad again."""
        ads = self.model.compute_ads()
        car = data.draw(st.sampled_from(sorted({car for _, car in ads})))
        for ad in [ad for ad in ads if ad[1] == car]:
            condition = f"({SCOPE_SQL}, odometer_km) = {(*ad[0], get_odometer_km(car))}"
            result = set_fields(self.engine, AdSelection(where=condition), {"year": str(year), "price": str(price)})
            self.model.corrections[result.correction_id] = Correction(ad, year, price, source_price=ads[ad][0])

    @precondition(lambda self: self.model.corrections)
    @rule(data=st.data())
    def revert_correction(self, data):
        correction_ids = list(self.model.corrections)
        correction_id = correction_ids[data.draw(st.integers(0, len(correction_ids) - 1))]
        revert_correction(self.engine, correction_id)
        del self.model.corrections[correction_id]

    @precondition(lambda self: self.model.imports)
    @rule()
    def reclean_imports(self):
        reclean_imports(self.engine)
        self._accept_pending_runs()

    @precondition(lambda self: self.model.compute_ads())
    @rule(data=st.data())
    def rename_source(self, data):
        """Files and pages go on giving the first name."""
        rows = self.query("SELECT DISTINCT source FROM ads ORDER BY 1")
        name = data.draw(st.sampled_from([row["source"] for row in rows]))
        rename_source(self.engine, name, name + RENAME_SUFFIX)

    @invariant()
    def check_ads(self):
        rows = self.query(f"SELECT {SCOPE_SQL}, odometer_km, year, price, active FROM ads")
        expected = [
            (*scope, get_odometer_km(car), *self.model.apply_corrections((scope, car), price), is_active)
            for (scope, car), (price, is_active) in self.model.compute_ads().items()
        ]
        assert sorted(tuple(row.values()) for row in rows) == sorted(expected)

    @invariant()
    def check_listings(self):
        assert not self.query("SELECT FROM ads GROUP BY listing_id HAVING count(DISTINCT (market, odometer_km)) > 1")
        expected = self.query("SELECT listing_id, bool_or(active) AS active FROM ads GROUP BY 1 ORDER BY 1")
        assert self.query("SELECT listing_id, active FROM listings ORDER BY 1") == expected

    def _draw_run_id(self, data):
        run_ids = list(self.model.imports)
        return run_ids[data.draw(st.integers(0, len(run_ids) - 1))]

    def _import(self, file):
        cards = [
            build_card(file.scope.source, car, price) | {"status": "sold" if car == file.sold_car else "available"}
            for car, price in file.prices.items()
        ]
        with self.path.open("w", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow("stock number" if name == "source_id" else name for name in cards[0])
            writer.writerows(card.values() for card in cards)
        options = ImportOptions(file.scope.market, file.day, snapshot=file.is_snapshot, own=file.scope.own)
        result = import_file(self.engine, self.path, options)
        self.model.imports[result.run_id] = file
        self._accept_pending_runs()
        return result

    def _undo(self, run_id):
        undo_import(self.engine, run_id)
        del self.model.imports[run_id]
        self._accept_pending_runs()

    def _crawl(self, search, cards, is_complete):
        """Passes one parsed result page through the crawl's state and its storage, and returns the run id."""
        with self.engine.connect() as lock_connection:
            record = SearchRepository(self.engine, search, lock_connection)
            crawl = SearchCrawl(search)
            crawl.set_previous_state(record.get_previous_state())
            loader = SearchLoader(record, {})
            page = Page(cards, total=len(cards) if is_complete else len(cards) + 20)
            while crawl.paginator.next_url:
                loader.store_observations(list(crawl.process_result_page(page, GENERIC_SITE, search.url)))
                crawl.paginator.check_completeness()
            outcome = loader.finalize_crawl(crawl.build_result(), crawl.summarize_results())
        assert crawl.build_result().status == ("ok" if is_complete else "incomplete"), outcome.message
        return outcome.run_id

    def _accept_pending_runs(self):
        """Confirms each retirement of over half of a scope, as its user would."""
        pending = "SELECT run_id FROM snapshots WHERE held > 0 UNION SELECT held_run_id FROM searches"
        while rows := self.query(f"SELECT run_id FROM ({pending}) AS pending WHERE run_id IS NOT NULL ORDER BY 1"):
            accept_run(self.engine, rows[0]["run_id"])


def test_no_car_is_lost_overwritten_or_wrongly_retired(engine, query, tmp_path):
    settings = hypothesis.settings(
        max_examples=EXAMPLE_COUNT,
        stateful_step_count=STEP_COUNT,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],  # shrinking replays hundreds of sequences
    )
    run_state_machine_as_test(lambda: StoreMachine(engine, query, tmp_path), settings=settings)
