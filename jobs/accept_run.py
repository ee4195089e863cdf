"""Confirms the ad retirements that a snapshot or a crawl left pending."""

from sqlalchemy import Connection, Engine

from carprice.core.errors import CarpriceError
from carprice.db.run_log import fetch_run
from carprice.db.schema.imports import snapshots
from carprice.ingest.loading.change_set import lock_ads
from carprice.ingest.loading.snapshots import reconcile_snapshots


def accept_run(engine: Engine, run_id: int) -> int:
    """Retire the ads that the run `run_id` left pending confirmation, and return their count."""
    with engine.begin() as connection:
        if fetch_run(connection, run_id).kind != "crawl":
            return _accept_snapshot(connection, run_id)
    from carprice.jobs.crawl import accept_crawl

    return accept_crawl(engine, run_id)


def _accept_snapshot(connection: Connection, run_id: int) -> int:
    lock_ads(connection)
    statement = (
        snapshots.update()
        .where(snapshots.c.run_id == run_id, snapshots.c.held > 0)
        .values(accepted=True)
        .returning(snapshots.c.source)
    )
    sources = connection.scalars(statement).all()
    if not sources:
        raise CarpriceError(f"Run {run_id} has no ad retirements pending confirmation, so there is nothing to accept.")
    return reconcile_snapshots(connection, sources).retired_count
