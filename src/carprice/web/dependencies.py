"""The server's database engine, and the caches that it keeps between requests."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request
from sqlalchemy import Connection, Engine, text

from carprice.config.import_options import ImportOptions
from carprice.config.settings import FILE_NAME, Settings
from carprice.core.batching import Batcher
from carprice.core.cache import VersionedCache, cache_query
from carprice.core.errors import CarpriceError
from carprice.db.errors import format_error
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.ingest.names.stored_names import ModelKey
from carprice.services.curve_cache import fit_projection_regression
from carprice.services.depreciation import DepreciationReport, build_depreciation_report
from carprice.services.market_registry import MarketRegistry, ValuedMarket
from carprice.services.queries.car_models import CarModel, read_car_models
from carprice.services.queries.listing_index import ListingIndex
from carprice.services.queries.rows import Rows
from carprice.services.status import Status, read_sources, read_status
from carprice.services.step_health import build_problem
from carprice.services.valuation import ValuationService
from carprice.services.valuation_input import CarFields, parse_car_text
from carprice.web.car_values import Valuation, build_valuations
from carprice.web.market_handover import MAX_BLOCKING_RELOAD_SIZE, MarketHandover
from carprice.web.request_models import DepreciationQuery
from carprice.web.templating import compile_templates

Result = TypeVar("Result")

CATALOG_CACHE_SIZE = 32
REPORT_CACHE_SIZE = 1_000
MIN_PREFITTED_MODEL_SIZE = 2_000  # in listings; a smaller curve is fitted within its first request
MAX_PREFITTED_MODEL_COUNT = 100
MAX_PRELOADED_MODEL_COUNT = 240
PRELOAD_CHUNK_SIZE = 8  # in car models; a request may wait for one chunk
# An ad that is only seen again changes no revision, but the run that saw it ends.
DATA_VERSION_SQL = """
    SELECT (SELECT sum(revision) FROM market_revisions WHERE market = coalesce(:market, market)),
           (SELECT max(finished_at) FROM runs)"""
LISTING_COUNT_SQL = "SELECT coalesce(sum(listings), 0) FROM valued_markets"


class AppState:
    """`read_settings` reloads the settings for the status. By default they never change."""

    def __init__(self, engine: Engine, settings: Settings, read_settings: Callable[[], Settings] | None = None) -> None:
        self._engine = engine.execution_options(postgresql_readonly=True)
        self._settings = settings
        self._read_settings = read_settings or (lambda: settings)
        self._read_catalog = cache_query(read_car_models, CATALOG_CACHE_SIZE)
        self._build_report = cache_query(self._build_depreciation_report, REPORT_CACHE_SIZE)
        self._listing_indexes: dict[str, VersionedCache[ListingIndex]] = defaultdict(VersionedCache)
        self._sources: VersionedCache[Rows] = VersionedCache()
        self.handover = MarketHandover(self._load_markets)
        self.valuation_service = ValuationService(self.handover.select_markets)
        self.batcher = Batcher(self._value_concurrent_cars)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a read-only connection, or respond with 503 if the database is unreachable."""
        try:
            connection = self._engine.connect()
        except CarpriceError as error:
            raise HTTPException(503, str(error)) from None
        with connection:
            yield connection

    def get_catalog(self, connection: Connection, market: ValuedMarket) -> list[CarModel]:
        return self._read_catalog(connection, market)

    def get_depreciation_report(
        self, connection: Connection, market: ValuedMarket, query: DepreciationQuery
    ) -> DepreciationReport:
        """Return the report for `query`. Like the curves, it is cached until `market` is valued again."""
        return self._build_report(connection, market, tuple(query.names), query.terms, query.level / 100)

    def get_listing_index(
        self, connection: Connection, market: ValuedMarket, *, allow_stale: bool = False
    ) -> tuple[ListingIndex, bool]:
        """Return the market's index, and whether it is stale. Only that of a large market can be."""
        return self._listing_indexes[market.market].get_result(
            (market, _read_data_version(connection, market.market)),
            lambda: self._run_query(lambda own_connection: ListingIndex(own_connection, market)),
            allow_stale=allow_stale and market.listings > MAX_BLOCKING_RELOAD_SIZE,
        )

    def get_status(self, connection: Connection) -> Status:
        """Return the status under the current settings. In a large store, the sources' counts may lag by one reload."""
        sources, _ = self._sources.get_result(
            _read_data_version(connection, None),
            lambda: self._run_query(read_sources),
            allow_stale=connection.scalar(text(LISTING_COUNT_SQL)) > MAX_BLOCKING_RELOAD_SIZE,
        )
        try:
            settings = self._read_settings()
            status = read_status(connection, settings, sources)
        except (CarpriceError, OSError) as error:
            next_step = "Fix the file. Until then, commands fail, and the scheduler keeps its previous settings."
            problem = build_problem("settings", FILE_NAME, "invalid", format_error(error), next_step)
            status = read_status(connection, self._settings, sources)
            return replace(status, problems=[problem, *status.problems])
        return replace(status, problems=[*_list_restart_problems(self._settings, settings), *status.problems])

    def warm_page_caches(self, connection: Connection, market: ValuedMarket) -> None:
        """Load what would otherwise slow the first request for each page of `market`."""
        curves = self.valuation_service.curves
        compile_templates()
        self.get_listing_index(connection, market)
        self.get_status(connection)
        fit_projection_regression(curves.get_market_curve(connection, market))
        large_models = [car for car in self.get_catalog(connection, market) if car.listings >= MIN_PREFITTED_MODEL_SIZE]
        for car in sorted(large_models, key=lambda car: -car.listings)[:MAX_PREFITTED_MODEL_COUNT]:
            self.handover.yield_to_requests()
            curve = curves.get_model_curve(connection, market, car.make, car.model)
            if not isinstance(curve, str):
                curve.fit_regressions()

    def _load_markets(self, markets: MarketRegistry) -> None:
        """Load what a valuation needs in the largest market, and in each other one that requests have used."""
        service = self.valuation_service
        with self.connect() as connection:
            codes = {*list(markets.with_model)[:1], *service.cache.list_loaded_markets()}
            for market in (market for code, market in markets.with_model.items() if code in codes):
                service.cache.get_model(connection, market)
                catalog = sorted(self.get_catalog(connection, market), key=lambda car: -car.listings)
                for start in range(0, min(len(catalog), MAX_PRELOADED_MODEL_COUNT), PRELOAD_CHUNK_SIZE):
                    self.handover.yield_to_requests()
                    self._load_car_models(connection, markets, market, catalog[start : start + PRELOAD_CHUNK_SIZE])

    def _load_car_models(
        self, connection: Connection, markets: MarketRegistry, market: ValuedMarket, car_models: Sequence[CarModel]
    ) -> None:
        """Read the trims of `car_models`, and value a car of each: the parser and the model build indexes on demand."""
        service = self.valuation_service
        # No sample has an empty trim, so this also loads the complete lists.
        trims = [(ModelKey(market.market, car.make, car.model), "") for car in car_models]
        service.cache.get_trims(connection, markets, trims)
        cars = [parse_car_text(f"{car.last_year or ''} {car.make} {car.model}, 23,456 km") for car in car_models]
        parsed = service.parse_records(connection, cars, ImportOptions(market.market), LeaseTerms(), markets)
        service.value_input(connection, parsed, LeaseTerms(), markets)

    def _value_concurrent_cars(self, cars: Sequence[CarFields]) -> list[Valuation]:
        with self.connect() as connection:
            return build_valuations(connection, self.valuation_service, cars)

    def _build_depreciation_report(
        self, connection: Connection, market: ValuedMarket, names: Sequence[str], terms: LeaseTerms, level: float
    ) -> DepreciationReport:
        return build_depreciation_report(connection, self.valuation_service, names, market.market, terms, level)

    def _run_query(self, query: Callable[[Connection], Result]) -> Result:
        with self.connect() as connection:
            return query(connection)


def _read_data_version(connection: Connection, market_code: str | None) -> tuple[object, ...]:
    return tuple(connection.execute(text(DATA_VERSION_SQL), {"market": market_code}).one())


def _list_restart_problems(initial: Settings, current: Settings) -> Rows:
    """Return a problem if a setting has changed that running processes read only at their start."""
    names = ("database_url", "schedule", "timezone")
    changed_names = [name for name in names if getattr(initial, name) != getattr(current, name)]
    if not changed_names:
        return []
    message = f"Changed since this server started: {', '.join(changed_names)}."
    return [build_problem("settings", FILE_NAME, "changed", message, "Restart carprice schedule and carprice serve.")]


async def _get_app_state(request: Request) -> AppState:
    state: AppState = request.app.state.carprice
    return state


AppStateDependency = Annotated[AppState, Depends(_get_app_state)]
