"""The client of a carprice database. Its methods call the same jobs and services as the command line."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from pyarrow import parquet

from carprice.api.arguments import build_import_options, build_lease_terms, format_amount, require_type
from carprice.api.corrections import CorrectionsMixin
from carprice.api.errors import DatabaseError, InputError, TrainingError, format_python_hint, translate_errors
from carprice.api.input_frames import FRAME_NAME, convert_frame
from carprice.api.query_frames import convert_parameters, read_query_frame
from carprice.config.exchange_rates import parse_known_currency
from carprice.config.import_options import ImportOptions, parse_market_code
from carprice.config.settings import Settings, load_settings
from carprice.db.arrow_query import open_arrow_query
from carprice.db.engine import describe_database, open_database
from carprice.jobs.import_file import import_file
from carprice.jobs.import_maintenance import reclean_imports, undo_import
from carprice.jobs.market_loop import retrain_market_models, run_for_each_market, select_training_tasks
from carprice.jobs.training_plan import TrainingTask
from carprice.services.export import export_relation

if TYPE_CHECKING:
    from carprice.services.appraisal import Appraisal
    from carprice.services.valuation import ValuationService

PathArgument = str | os.PathLike[str]
SELECT_ANY_MARKET_SQL = "SELECT market FROM ads UNION ALL SELECT market FROM valued_markets LIMIT 1"
SELECT_MODELS_SQL = """
    SELECT market, model_id, valued_markets.listings, currency, as_of, error, coverage
    FROM valued_markets LEFT JOIN models USING (model_id, market)"""


@dataclass(frozen=True)
class ImportSummary:
    """The result of an import. `new`, `updated`, `duplicates` and `rejected` add up to `rows`."""

    run_id: int  # for `undo`, and the key of its rows in `rejects`
    rows: int
    new: int
    updated: int
    duplicates: int
    rejected: int
    merged: int  # ads that matched another ad of the same car
    retired: int  # ads that the snapshot lacks
    held: int  # retirements that wait for `carprice accept`
    notes: list[str]  # what was inferred, such as a unit or the date


def connect(database_url: str | None = None) -> "Client":
    """Return a client of the PostgreSQL database at `database_url`, creating its schema if that is absent.

    The default is the command line's database: CARPRICE_DATABASE_URL, else the one in carprice.toml, else the embedded
    one. Raise `DatabaseError` if it is unreachable.
    """
    with translate_errors():
        settings = load_settings()
        if database_url is not None:
            if not require_type("database_url", database_url, str).strip():
                raise InputError("database_url is empty: expected a PostgreSQL URL, or None for the default.")
            settings = replace(settings, database_url=database_url)
    return Client(settings)


class Client(CorrectionsMixin):
    """A connection pool and the operations on one database. `connect` creates one.

    Every expected failure is a subclass of `CarpriceError`. As a context manager, it closes its connections on exit.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with translate_errors(DatabaseError):
            self._engine = open_database(settings)

    def __repr__(self) -> str:
        return f"<carprice.Client: {describe_database(self._settings)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. The embedded server keeps running, as it does after a command."""
        self._engine.dispose()

    def import_file(
        self,
        path: PathArgument,
        *,
        market: str | None = None,
        source: str | None = None,
        as_of: date | str | None = None,
        currency: str | None = None,
        column_map: Mapping[Any, str] | None = None,
        price_kind: str | None = None,
        snapshot: bool = False,
        own: bool = False,
    ) -> ImportSummary:
        """Clean the listings in the file at `path`, and store each car once, in one transaction.

        `market` is an ISO country code, `source` names whose ads these are, and `as_of` is the day of the prices.
        `currency` applies to prices that state none. `column_map` maps a column to its field: {"Ask": "price"}.
        `price_kind` is "asking", "sold" or "auction". With `snapshot`, the file is the source's whole stock, and the
        ads that it lacks are retired. With `own`, the cars are your stock: valued, but never trained on.
        """
        with self._start_operation():
            options = build_import_options(
                market=market,
                as_of=as_of,
                source=source,
                currency=currency,
                column_map=column_map,
                price_kind=price_kind,
                snapshot=snapshot,
                own=own,
            )
            return self._import_path(_convert_path(path), options)

    def import_frame(
        self,
        frame: pd.DataFrame,
        *,
        market: str | None = None,
        source: str | None = None,
        as_of: date | str | None = None,
        currency: str | None = None,
        column_map: Mapping[Any, str] | None = None,
        price_kind: str | None = None,
        snapshot: bool = False,
        own: bool = False,
    ) -> ImportSummary:
        """Import the raw `frame` as `import_file` imports a file. A copy is archived for `undo` and `reclean`.

        A named index level is read as a column. `snapshot` requires `source`.
        """
        with self._start_operation(), TemporaryDirectory() as directory:
            options = build_import_options(
                market=market,
                as_of=as_of,
                source=source,
                currency=currency,
                column_map=column_map,
                price_kind=price_kind,
                snapshot=snapshot,
                own=own,
            )
            if options.snapshot and not options.source:
                raise InputError("snapshot=True requires source, or it would retire the ads of other frames.")
            cells = convert_frame(frame)
            if not len(cells):
                raise InputError("The DataFrame has no rows.")
            path = Path(directory, FRAME_NAME)
            parquet.write_table(cells, path)
            return self._import_path(path, options, subject=FRAME_NAME)

    def undo(self, run_id: int) -> str:
        """Revert the import `run_id`, and return a summary."""
        with self._start_operation():
            return undo_import(self._engine, int(require_type("run_id", run_id, Integral)))

    def reclean(self, *run_ids: int) -> str:
        """Clean and match the imports `run_ids`, by default all, again with the current rules. Return a summary."""
        with self._start_operation():
            valid_ids = [int(require_type("run_id", run_id, Integral)) for run_id in run_ids]
            return reclean_imports(self._engine, valid_ids, self._settings.searches)

    def crawl(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        site: str | None = None,
        market: str | None = None,
        source: str | None = None,
        currency: str | None = None,
        render: bool | None = None,
        scrapy_settings: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Crawl `url`, or the search `name` of carprice.toml, or by default all its searches, and wait until it ends.

        `site`, `market`, `source`, `currency` and `render` override those of each search. Return one row per search,
        with its `status` and counts. Raise `CrawlError` if any search fails; the other searches' ads are stored.
        """
        from carprice.api.crawling import run_crawl
        from carprice.scraper.arguments import select_searches

        values = {"url": url, "name": name, "site": site, "market": market, "source": source, "currency": currency}
        with self._start_operation():
            arguments = {key: require_type(key, value, str) for key, value in values.items() if value is not None}
            if render is not None:
                arguments["render"] = str(require_type("render", render, bool))
            if url is None and not self._settings.searches:
                raise InputError("There is no search to crawl. Pass url, or add a [[search]] to carprice.toml.")
            return run_crawl(self._settings, select_searches(self._settings, arguments), scrapy_settings or {})

    def retrain(self, market: str | None = None, *, force: bool = False) -> pd.DataFrame:
        """Train the model of `market`, by default of every market, and write `valuations`.

        With `force`, a model is published even if it is worse than the current one. Return one row per market, with
        its current model's held-out `error` and `coverage`, and a `summary`. With too few prices, `model_id` is NA.
        """
        summaries = {}

        def retrain_task(task: TrainingTask) -> None:
            summaries[task.code] = " ".join(retrain_market_models(self._engine, task, force=force))

        with self._start_operation():
            if self.read_sql(SELECT_ANY_MARKET_SQL).empty:
                raise InputError("The database has no listings to train on. Call import_file, import_frame or crawl.")
            tasks = select_training_tasks(self._engine, parse_market_code(require_type("market", market, str | None)))
        with translate_errors(TrainingError):
            run_for_each_market(tasks, retrain_task)
        frame = pd.DataFrame({"market": list(summaries)}).merge(self.read_sql(SELECT_MODELS_SQL), how="left")
        return frame.assign(summary=list(summaries.values()))

    def value_cars(
        self,
        cars: pd.DataFrame | PathArgument | Sequence[str] | pd.Series,
        *,
        market: str | None = None,
        as_of: date | str | None = None,
        source: str | None = None,
        currency: str | None = None,
        column_map: Mapping[Any, str] | None = None,
        price_kind: str | None = None,
        months: int | None = None,
        yearly_distance: str | float | None = None,
        drift: float = 0.0,
        all_markets: bool = False,
        in_currency: str | None = None,
    ) -> pd.DataFrame:
        """Value `cars` without storing them: a raw frame, a file, an ad's URL, or cars in words.

        Return one row per input row, with the input's index and columns, then `value` and its 90% interval from `low`
        to `high`. A row that has no reliable value has NaN and a `reason`. `attrs["notes"]` lists what was inferred.
        `months` adds the residual value that far ahead, at `yearly_distance` and a market `drift` in percent a year.
        With residual values, `attrs["lease_totals"]` has a dict of totals for each currency.
        `all_markets` gives a typed car one row per market, and `in_currency` states the values in that currency.
        The other arguments are those of `import_file`. Raise `NoModelError` if `market` has no model.
        """
        from carprice.api.valuing import FrameValuer

        with self._start_operation(), self._engine.connect() as connection:
            options = build_import_options(
                market=market,
                as_of=as_of,
                source=source,
                currency=currency,
                column_map=column_map,
                price_kind=price_kind,
            )
            terms = build_lease_terms(months, yearly_distance, drift)
            require_type("all_markets", all_markets, bool)
            if in_currency is not None:
                in_currency = parse_known_currency(require_type("in_currency", in_currency, str), "in_currency")
            valuer = FrameValuer(
                connection, self._valuation_service, options, terms, all_markets=all_markets, in_currency=in_currency
            )
            return valuer.value_input(cars, self._settings)

    def appraise(
        self,
        car: str,
        *,
        reconditioning: str | float | None = None,
        margin: str | float | None = None,
        market: str | None = None,
        as_of: date | str | None = None,
    ) -> "Appraisal":
        """Appraise one trade-in, given in words or as a VIN and an odometer reading, as `carprice appraise` does.

        `reconditioning` is an amount, and `margin` an amount or a percentage such as "12%". The result has `retail`,
        `wholesale`, `days_to_sell` and `offer`. Raise `NoModelError` if `market` has no model.
        """
        from carprice.api.valuing import require_model
        from carprice.services.appraisal import appraise_car
        from carprice.services.valuation_input import parse_single_car

        with self._start_operation(), self._engine.connect() as connection:
            options = build_import_options(market=market, as_of=as_of)
            amounts = format_amount("reconditioning", reconditioning), format_amount("margin", margin)
            car_fields = parse_single_car([require_type("car", car, str)])
            require_model(connection, options.market)
            return appraise_car(connection, self._valuation_service, car_fields, options, *amounts)

    def read_sql(self, query: str, /, **parameters: object) -> pd.DataFrame:
        """Return the result of the read-only `query`, whose `:name` parameters take the values of `parameters`.

        A list is an array, as in `make = ANY(:makes)`. Raise `QueryError` if the query is invalid or would write.
        """
        with self._start_operation():
            require_type("query", query, str)
            with open_arrow_query(self._engine, query, convert_parameters(parameters)) as result:
                return read_query_frame(result)

    def export(
        self,
        relation: str,
        path: PathArgument,
        *,
        where: str | None = None,
        overwrite: bool = False,
        **parameters: object,
    ) -> int:
        """Write `relation` to `path`, which ends in .parquet, .csv or .xlsx, and return the number of rows.

        `where` is a SQL condition, whose `:name` parameters take the values of `parameters`. Raise
        `OutputExistsError` if `path` exists, unless `overwrite` is set.
        """
        with self._start_operation():
            require_type("relation", relation, str)
            require_type("where", where, str | None)
            require_type("overwrite", overwrite, bool)
            values = convert_parameters(parameters)
            return export_relation(self._engine, relation, _convert_path(path), where, values, overwrite=overwrite)

    @cached_property
    def _valuation_service(self) -> "ValuationService":
        from carprice.services.valuation import ValuationService

        return ValuationService()

    @contextmanager
    def _start_operation(self) -> Iterator[None]:
        """Check that the database is reachable, so that any other plain error of the block is one of its input."""
        with translate_errors(DatabaseError):
            self._engine.connect().close()
        with translate_errors():
            yield

    def _import_path(self, path: Path, options: ImportOptions, subject: str | None = None) -> ImportSummary:
        result = import_file(
            self._engine,
            path,
            options,
            searches=self._settings.searches,
            subject=subject,
            format_hint=format_python_hint,
        )
        notes = list(filter(None, [*result.notes, result.retirements.format_warning()]))
        return ImportSummary(run_id=result.run_id, notes=notes, **result.get_counts())


def _convert_path(path: PathArgument) -> Path:
    return Path(require_type("path", path, str | os.PathLike)).expanduser()
