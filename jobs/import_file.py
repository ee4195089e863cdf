"""Imports one file in one transaction: read, clean, load, match, and retire what a snapshot lacks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, Engine, Row, select

from carprice.config.import_options import ImportOptions, parse_import_options
from carprice.config.searches import Search
from carprice.core.errors import CarpriceError, HintFormatter, format_command_line_hint, locate_errors
from carprice.db.run_log import Run, record_run
from carprice.db.schema.imports import imports, rejected_records
from carprice.db.schema.runs import runs
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.cleaning.file_date import ImportContext, SourceDateRow
from carprice.ingest.cleaning.whole_file import DecisionsChangedError, calibrate_cleaner, clean_batches
from carprice.ingest.loading import LoadCounts, load_batches, read_known_models
from carprice.ingest.loading.background import prefetch_batches
from carprice.ingest.loading.deferred_indexes import drop_indexes_of_small_table
from carprice.ingest.loading.id_allocation import ReusableAdIds
from carprice.ingest.loading.raw_files import compress_in_background
from carprice.ingest.loading.snapshots import RetirementSummary, SnapshotRecorder, reconcile_snapshots
from carprice.ingest.loading.source_dates import read_source_dates
from carprice.ingest.records import CleanedBatch, Records
from carprice.jobs.refresh_stock import refresh_stock
from carprice.services.input_files import SAVED_PAGE_EXTENSIONS, read_records, validate_input_path

LARGE_BATCH_ROW_COUNT = 7_500  # a file with such a first batch is loaded with deferred indexes
PREVIEW_ROW_COUNT = 5


@dataclass(frozen=True)
class ImportResult:
    run_id: int
    file_name: str
    counts: LoadCounts
    retirements: RetirementSummary
    notes: list[str]

    def get_counts(self) -> dict[str, int]:
        return {
            "rows": self.counts.row_count,
            "new": self.counts.new,
            "updated": self.counts.updated,
            "duplicates": self.counts.duplicates,
            "rejected": self.counts.rejected,
            "merged": self.counts.merged,
            "retired": self.retirements.retired_count,
            "held": self.retirements.pending_count,
        }

    def format_outcome(self) -> str:
        """Return the counts and any warning about retirements as sentences."""
        counts = self.get_counts()
        template = "{rows:,} rows: {new:,} new, {updated:,} updated, {duplicates:,} duplicates, {rejected:,} rejected."
        if counts["merged"]:
            template += " {merged:,} matched another ad of the same car."
        if counts["retired"]:
            template += " {retired:,} retired."
        return " ".join(filter(None, [template.format(**counts), self.retirements.format_warning()]))

    def format_summary(self) -> str:
        return f"{self.file_name} (run {self.run_id}): {self.format_outcome()}"


@dataclass
class ImportPreview:
    """The result of a dry run."""

    cleaner: Cleaner
    sample: pa.Table
    usable_count: int = 0
    reject_counts: Counter[str] = field(default_factory=Counter)  # by reason

    def get_counts(self) -> dict[str, int]:
        return {"rows": self.usable_count + self.reject_counts.total(), "rejected": self.reject_counts.total()}


class CleanedFile:
    """A file's batches as they are cleaned. Creating one cleans the first, where most bad files are rejected."""

    def __init__(
        self, name: str, options: ImportOptions, cleaner: Cleaner, read: Callable[[], Iterator[Records]]
    ) -> None:
        self.name = name
        self.options = options
        self.cleaner = cleaner
        self._read = read
        self.restart()

    def restart(self) -> None:
        """Begin again at the first batch. Call this when `batches` raises `DecisionsChangedError`."""
        try:
            self._clean_until_first_car()
        except DecisionsChangedError:
            self._clean_until_first_car()

    def _clean_until_first_car(self) -> None:
        cleaned = clean_batches(self.cleaner, prefetch_batches(self._read()))
        first_batches: list[CleanedBatch] = []
        for batch in cleaned:
            first_batches.append(batch)
            if len(batch.cars):
                break
        else:
            with locate_errors(self.name):
                raise CarpriceError(_describe_rejects(first_batches))
        self.is_large = len(batch.cars) >= LARGE_BATCH_ROW_COUNT
        self.batches = chain(_drain_batches(first_batches), cleaned)


def import_file(
    engine: Engine,
    path: Path,
    options: ImportOptions,
    arrived: datetime | None = None,
    searches: Sequence[Search] = (),
    *,
    subject: str | None = None,
    format_hint: HintFormatter = format_command_line_hint,
) -> ImportResult:
    """Import the file at `path` in one transaction, and record the run.

    `arrived` is the time at which the file was received. `searches` may have CSS selectors for a saved page.
    `subject` names the input in `runs`, in place of a temporary `path`. `format_hint` words the notes' options.
    """
    validate_input_path(path)
    arrived = arrived or _find_arrival_time(path, options)
    with compress_in_background(path) as archiver:
        try:
            file, context = _open_file(engine, path, options, arrived, searches)
        except CarpriceError:
            if subject:
                raise  # a temporary file leaves nothing that awaits an import
            with record_run(engine, "import", str(path)):  # so that `status` shows the refused file
                raise
        if file.is_large:
            drop_indexes_of_small_table(engine)

        def store_file(run: Run) -> ImportResult:
            with engine.begin() as connection:
                counts = load_file(connection, run.id, file)
                import_values = {"file_name": file.name, "options": asdict(options), "arrived": arrived}
                connection.execute(
                    imports.insert().values(run_id=run.id, digest=archiver.save(connection), **import_values)
                )
                retirements = reconcile_snapshots(connection, counts.sources)
                notes = [*file.cleaner.format_notes(format_hint), *_describe_renamed_sources(counts)]
                result = ImportResult(run.id, file.name, counts, retirements, notes)
                run.message = result.format_outcome()
                source_names = {*counts.sources, *counts.renamed_sources}
                run.details = {**result.get_counts(), "notes": notes, **context.to_json(source_names)}
                run.finish(connection)
            return result

        with record_run(engine, "import", subject or str(path)) as run:
            try:
                result = store_file(run)
            except DecisionsChangedError:
                file.restart()
                result = store_file(run)
    if options.own:
        refresh_stock(engine, result.counts.sources)
    return result


def reopen_import(
    connection: Connection, path: Path, stored_import: Row, models: dict[str, set[str]], searches: Sequence[Search]
) -> CleanedFile:
    """Open the bytes of `stored_import`, a row of `imports`, at `path`. Inferred days are as at its import."""
    run = connection.execute(select(runs).where(runs.c.run_id == stored_import.run_id)).one()
    details = run.details or {}
    imported_at = datetime.fromisoformat(details["imported_at"]) if "imported_at" in details else run.started_at
    source_dates = details["source_dates"] if "source_dates" in details else read_source_dates(connection, run.run_id)
    context = ImportContext(imported_at, lambda: source_dates)
    name = stored_import.file_name
    options = parse_import_options(**stored_import.options)
    cleaner = Cleaner(options, file_name=name, arrived=stored_import.arrived, known_models=models, context=context)
    read = partial(read_records, path, name, searches, options.market, is_table=bool(options.column_map))
    # A reclean is one transaction for many files, so it cannot restart one of them.
    calibrate_cleaner(cleaner, read())
    return CleanedFile(name, options, cleaner, read)


def load_file(
    connection: Connection,
    run_id: int,
    file: CleanedFile,
    reusable_ids: ReusableAdIds | None = None,
    skipped_sources: Sequence[str] = (),
) -> LoadCounts:
    """Load `file`, its earlier prices and its snapshot scopes in the caller's transaction.

    The rows of `skipped_sources` are left out.
    """
    snapshot = SnapshotRecorder(file.options.as_of or file.cleaner.last_sampled_day)
    earlier_prices: list[CleanedBatch] = []
    file_batches = _drop_sources(file.batches, skipped_sources) if skipped_sources else file.batches
    batches = _collect_earlier_prices(file_batches, earlier_prices)
    if file.options.snapshot:
        batches = snapshot.track_batches(batches)
    counts = load_batches(
        connection, run_id, prefetch_batches(batches), is_snapshot=file.options.snapshot, reusable_ids=reusable_ids
    )
    if earlier_prices:
        counts.merged += load_batches(
            connection, run_id, _drain_batches(earlier_prices), reusable_ids=reusable_ids
        ).merged
    if counts.rejected:
        source = next(iter(counts.sources)) if len(counts.sources) == 1 else file.name
        lacks_source = (rejected_records.c.run_id == run_id) & rejected_records.c.source.is_(None)
        connection.execute(rejected_records.update().where(lacks_source).values(source=source))
    snapshot.save_scopes(connection, run_id)
    return counts


def preview_file(engine: Engine, path: Path, options: ImportOptions, searches: Sequence[Search] = ()) -> ImportPreview:
    """Clean the whole file at `path` and store nothing."""
    validate_input_path(path)
    file, _ = _open_file(engine, path, options, _find_arrival_time(path, options), searches)
    try:
        return _build_preview(file)
    except DecisionsChangedError:
        file.restart()
        return _build_preview(file)


def _build_preview(file: CleanedFile) -> ImportPreview:
    preview = ImportPreview(file.cleaner, pa.table({}))
    for batch in file.batches:
        if not preview.usable_count:
            preview.sample = batch.cars.slice(0, PREVIEW_ROW_COUNT)
        preview.usable_count += len(batch.cars)
        preview.reject_counts.update(reject.reason for reject in batch.rejects)
    return preview


def _find_arrival_time(path: Path, options: ImportOptions) -> datetime | None:
    """Return the modification time for a saved page, the current time for a snapshot, and otherwise None."""
    if path.suffix.lower() in SAVED_PAGE_EXTENSIONS:
        return min(datetime.fromtimestamp(path.stat().st_mtime, UTC), datetime.now(UTC))
    return datetime.now(UTC) if options.snapshot else None


def _open_file(
    engine: Engine, path: Path, options: ImportOptions, arrived: datetime | None, searches: Sequence[Search]
) -> tuple[CleanedFile, ImportContext]:
    with engine.connect() as connection:
        models = read_known_models(connection)
    context = ImportContext(datetime.now(UTC), partial(_fetch_source_dates, engine))
    cleaner = Cleaner(options, file_name=path.name, arrived=arrived, known_models=models, context=context)
    read = partial(read_records, path, path.name, searches, options.market, is_table=bool(options.column_map))
    return CleanedFile(path.name, options, cleaner, read), context


def _fetch_source_dates(engine: Engine) -> list[SourceDateRow]:
    with engine.connect() as connection:
        return read_source_dates(connection)


def _drop_sources(batches: Iterable[CleanedBatch], sources: Sequence[str]) -> Iterator[CleanedBatch]:
    def find_kept_rows(cars: pa.Table) -> pa.ChunkedArray:
        return pc.invert(pc.is_in(cars["source"], pa.array(sources)))

    for batch in batches:
        is_kept = find_kept_rows(batch.cars)
        earlier_prices = batch.earlier_prices.filter(find_kept_rows(batch.earlier_prices))
        exported_ids = None if batch.exported_ids is None else batch.exported_ids.filter(is_kept)
        yield CleanedBatch(batch.cars.filter(is_kept), batch.rejects, earlier_prices, exported_ids)


def _describe_renamed_sources(counts: LoadCounts) -> list[str]:
    return [
        f'The source "{former_name}" was renamed, so its ads are stored under "{name}".'
        for former_name, name in counts.renamed_sources.items()
    ]


def _collect_earlier_prices(
    batches: Iterable[CleanedBatch], earlier_prices: list[CleanedBatch]
) -> Iterator[CleanedBatch]:
    """Yield `batches`, and append their earlier prices to `earlier_prices`."""
    for batch in batches:
        if len(batch.earlier_prices):
            earlier_prices.append(CleanedBatch(batch.earlier_prices, []))
        yield batch


def _drain_batches(batches: list[CleanedBatch]) -> Iterator[CleanedBatch]:
    """Yield `batches` while removing them from the list, so that each can be freed once it is loaded."""
    while batches:
        yield batches.pop(0)


def _describe_rejects(batches: list[CleanedBatch]) -> str:
    """Return the error message for a file whose `batches` have no usable row."""
    reasons = Counter(reject.reason for batch in batches for reject in batch.rejects)
    if not reasons:
        return "the file has no rows of cars."
    reason, count = reasons.most_common(1)[0]
    return f"no row is a usable car ({count:,} of {reasons.total():,}: {reason})."
