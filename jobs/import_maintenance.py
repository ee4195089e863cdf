"""Operations on past imports: undo one, clean them again, or purge their archived raw files."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Connection, Engine, Row, select

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.db.run_log import fetch_run, record_run
from carprice.db.schema.imports import imports, kept_inputs, snapshots
from carprice.db.schema.runs import runs
from carprice.ingest.loading import read_known_models
from carprice.ingest.loading.change_set import lock_ads
from carprice.ingest.loading.listing_merges import preserve_listing_aliases
from carprice.ingest.loading.raw_files import delete_unreferenced_files, restore_raw_file
from carprice.ingest.loading.snapshots import reconcile_snapshots
from carprice.ingest.loading.undo import read_import_sources, undo_imports
from carprice.jobs.empty_markets import delete_empty_markets
from carprice.jobs.import_file import load_file, reopen_import
from carprice.jobs.refresh_stock import refresh_stock


def undo_import(engine: Engine, run_id: int) -> str:
    """Revert the import `run_id` in one transaction, and return a summary."""
    with engine.connect() as connection:
        _fetch_import(connection, run_id)  # an invalid `run_id` should not be logged as a failed run
    with record_run(engine, "undo", str(run_id)) as run, engine.begin() as connection:
        lock_ads(connection)
        file_name = _fetch_import(connection, run_id).file_name  # another undo may have acquired the lock first
        sources = read_import_sources(connection, [run_id])
        removed_count = len(undo_imports(connection, [run_id]))
        connection.execute(imports.delete().where(imports.c.run_id == run_id))
        connection.execute(snapshots.delete().where(snapshots.c.run_id == run_id))
        reconcile_snapshots(connection, sources, snapshots_deleted=True)
        delete_unreferenced_files(connection)
        delete_empty_markets(connection)
        connection.execute(runs.update().where(runs.c.run_id == run_id).values(status="undone"))
        run.message = (
            f"Undid the import of {file_name}: {removed_count:,} ads removed. The next retrain updates the values."
        )
        run.finish(connection)
    refresh_stock(engine, sources)
    return run.message


def reclean_imports(engine: Engine, run_ids: Sequence[int] = (), searches: Sequence[Search] = ()) -> str:
    """Clean and match the archived raw files of `run_ids`, or of all imports, with the current rules.

    Ads keep their IDs. `searches` supplies the selectors for saved pages. Return a summary.
    """
    with engine.connect() as connection:
        _fetch_archived_imports(connection, run_ids)  # invalid `run_ids` should not be logged as a failed run
    with record_run(engine, "reclean") as run, engine.begin() as connection:
        lock_ads(connection)
        import_rows, purged_count = _fetch_archived_imports(connection, run_ids)
        row_count = _reload_imports(connection, import_rows, searches)
        delete_empty_markets(connection)
        run.message = f"Cleaned {row_count:,} rows of {len(import_rows):,} imports again."
        if purged_count:
            run.message += f" Skipped {purged_count:,} imports whose raw files were purged."
        run.finish(connection)
    refresh_stock(engine)
    return run.message


def purge_raw_files(engine: Engine, before: date | None = None) -> str:
    """Delete all archived raw files, or those last imported before the date `before`, and return a summary."""
    with record_run(engine, "purge") as run, engine.begin() as connection:
        lock_ads(connection)
        statement = kept_inputs.delete().returning(kept_inputs.c.digest)
        if before:
            recent_digests = (
                select(imports.c.digest)
                .join(runs, runs.c.run_id == imports.c.run_id)
                .where(runs.c.started_at >= before)
            )
            statement = statement.where(kept_inputs.c.digest.not_in(recent_digests))
        file_count = len(set(connection.scalars(statement)))
        run.message = f"Deleted {file_count:,} archived raw files."
        run.finish(connection)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Deleted rows would otherwise remain in the table's data files.
        connection.exec_driver_sql("VACUUM FULL kept_inputs")
    return run.message


def _reload_imports(connection: Connection, import_rows: Sequence[Row[Any]], searches: Sequence[Search]) -> int:
    """Revert the imports, load their raw files again in order, and return the number of rows read."""
    run_ids = [import_row.run_id for import_row in import_rows]
    sources = read_import_sources(connection, run_ids)
    delete_snapshots = snapshots.delete().where(snapshots.c.run_id.in_(run_ids)).returning(snapshots)
    accepted_run_ids = {snapshot.run_id for snapshot in connection.execute(delete_snapshots) if snapshot.accepted}
    models = read_known_models(connection)
    row_count = 0
    with preserve_listing_aliases(connection), TemporaryDirectory() as directory:
        former_ids = undo_imports(connection, run_ids)
        path = Path(directory) / "input"
        for import_row in import_rows:
            restore_raw_file(connection, import_row.digest, path)
            file = reopen_import(connection, path, import_row, models, searches)
            counts = load_file(connection, import_row.run_id, file, former_ids, import_row.removed_sources or ())
            sources = sources | counts.sources
            row_count += counts.row_count
    connection.execute(snapshots.update().where(snapshots.c.run_id.in_(accepted_run_ids)).values(accepted=True))
    reconcile_snapshots(connection, sources, snapshots_deleted=True)
    return row_count


def _fetch_import(connection: Connection, run_id: int) -> Row[Any]:
    """Return the row of `imports` for `run_id`, or raise a `CarpriceError` that explains why there is none."""
    run = fetch_run(connection, run_id)
    if import_row := connection.execute(select(imports).where(imports.c.run_id == run_id)).first():
        return import_row
    if run.kind != "import":
        raise CarpriceError(f'Run {run_id} has the kind "{run.kind}", so it is not an import.')
    if run.status == "undone":
        raise CarpriceError(f"Run {run_id} is undone already.")
    if run.status == "running":
        raise CarpriceError(f"Run {run_id} is still running.")
    raise CarpriceError(f"Run {run_id} failed and stored nothing.")


def _fetch_archived_imports(connection: Connection, run_ids: Sequence[int]) -> tuple[list[Row[Any]], int]:
    """Return the requested imports that still have their raw files, oldest first, and the count of the others."""
    import_rows = [_fetch_import(connection, run_id) for run_id in sorted(set(run_ids))]
    if not run_ids:
        import_rows = list(connection.execute(select(imports).order_by(imports.c.run_id)))
    if not import_rows:
        raise CarpriceError("There is nothing to clean again: no file has been imported.")
    archived_digests = set(connection.scalars(select(kept_inputs.c.digest)))
    archived_rows = [import_row for import_row in import_rows if import_row.digest in archived_digests]
    if not archived_rows:
        raise CarpriceError("There is nothing to clean again: the raw files of the imports were purged.")
    return archived_rows, len(import_rows) - len(archived_rows)
