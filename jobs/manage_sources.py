"""Renames and removes a source, each in one transaction."""

import numpy as np
from sqlalchemy import Connection, Engine, exists, func, select, text

from carprice.core.errors import CarpriceError
from carprice.db.bulk_copy import read_table
from carprice.db.run_log import record_run
from carprice.db.schema.ads import ad_records
from carprice.db.schema.imports import import_sightings, imports, rejected_records
from carprice.db.schema.runs import runs
from carprice.ingest.arrays import cast_to_int64
from carprice.ingest.loading.change_set import ChangeSet, increment_market_revisions, lock_ads
from carprice.ingest.loading.listing_merges import get_matched_ad_ids, split_listings
from carprice.ingest.loading.raw_files import delete_unreferenced_files
from carprice.ingest.loading.stale_keys import recompute_stale_keys
from carprice.ingest.loading.undo import delete_ads
from carprice.ingest.matching.ad_keys import compute_rename_mask
from carprice.ingest.matching.source_aliases import read_source_aliases
from carprice.jobs.correct_ads import RETRAIN_NOTE, format_ad_count
from carprice.jobs.empty_markets import delete_empty_markets
from carprice.jobs.refresh_stock import refresh_stock
from carprice.services.sources import count_source_ads

MAX_NAME_CHARACTERS = 200
RENAME_SQL = """
    UPDATE ad_records SET source = :new_name, ad_key = ad_key # :key_mask WHERE source = :name;
    UPDATE merged_listings SET source = :new_name WHERE source = :name;
    UPDATE snapshots SET source = :new_name WHERE source = :name;
    UPDATE rejected_records SET source = :new_name WHERE source = :name;
    UPDATE import_sightings SET sources = array_replace(sources, :name, :new_name) WHERE :name = ANY(sources);
    UPDATE correction_targets SET detached_ad = detached_ad
        || jsonb_build_object('source', :new_name, 'ad_key', CAST(detached_ad ->> 'ad_key' AS bigint) # :key_mask)
    WHERE detached_ad ->> 'source' = :name;
    DELETE FROM source_aliases WHERE former_name = :new_name;
    UPDATE source_aliases SET source = :new_name WHERE source = :name;
    INSERT INTO source_aliases VALUES (:name, :new_name)"""
DELETE_CORRECTIONS_SQL = """
    DELETE FROM correction_targets
    WHERE ad_id IN (SELECT ad_id FROM ad_records WHERE source = :name) OR detached_ad ->> 'source' = :name;
    DELETE FROM correction_records WHERE correction_id NOT IN (SELECT correction_id FROM correction_targets)"""
# A search that is still configured then starts afresh, and is not compared with a crawl whose ads are gone.
DELETE_SEARCHES_SQL = """
    WITH deleted AS (
        DELETE FROM searches WHERE search_id IN (
            SELECT search_id FROM search_ads JOIN ad_records USING (ad_id)
            GROUP BY search_id HAVING bool_and(source = :name))
        RETURNING search_id)
    DELETE FROM search_ads WHERE search_id IN (SELECT search_id FROM deleted)"""
DELETE_REFERENCES_SQL = """
    DELETE FROM snapshots WHERE source = :name;
    DELETE FROM rejected_records WHERE source = :name;
    DELETE FROM source_aliases WHERE source = :name;
    UPDATE import_sightings SET sources = array_remove(sources, :name) WHERE :name = ANY(sources);
    DELETE FROM import_sightings WHERE cardinality(sources) = 0"""


def validate_rename(connection: Connection, name: str, new_name: str) -> int:
    """Return the number of ads of the source `name`, or raise `CarpriceError` if it cannot become `new_name`."""
    if not (0 < len(new_name) <= MAX_NAME_CHARACTERS and new_name.isprintable() and new_name == new_name.strip()):
        raise CarpriceError(
            f"Invalid new name: expected 1 to {MAX_NAME_CHARACTERS} printable characters without surrounding spaces."
        )
    ad_count = count_source_ads(connection, name)
    # Two sources can use one stock number for different cars, and their snapshots would retire each other's ads.
    if connection.scalar(select(exists().where(ad_records.c.source == new_name))):
        raise CarpriceError(f'The source "{new_name}" exists already, and two sources cannot be combined.')
    if (current_name := read_source_aliases(connection).get(new_name, name)) != name:
        raise CarpriceError(f'"{new_name}" is a former name of the source "{current_name}". Choose another name.')
    return ad_count


def rename_source(engine: Engine, name: str, new_name: str) -> str:
    """Rename the source `name`, and return a summary. Later inputs of either name are stored under `new_name`."""
    with engine.connect() as connection:
        validate_rename(connection, name, new_name)  # invalid names should not be logged as a failed run
    with record_run(engine, "rename source", name) as run, engine.begin() as connection:
        lock_ads(connection)
        ad_count = validate_rename(connection, name, new_name)
        recompute_stale_keys(connection)
        # The source is a feature of the model.
        increment_market_revisions(connection, _read_markets(connection, name))
        parameters = {"name": name, "new_name": new_name, "key_mask": compute_rename_mask(name, new_name)}
        connection.execute(text(RENAME_SQL), parameters)
        run.message = f'Renamed the source "{name}" to "{new_name}": {format_ad_count(ad_count)}.'
        run.finish(connection)
    return run.message


def remove_source(engine: Engine, name: str) -> str:
    """Delete the ads of the source `name` with their history, corrections and imports, and return a summary."""
    with engine.connect() as connection:
        count_source_ads(connection, name)  # an unknown name should not be logged as a failed run
    with record_run(engine, "remove source", name) as run, engine.begin() as connection:
        lock_ads(connection)
        ad_count = count_source_ads(connection, name)
        _delete_source_ads(connection, name)
        _delete_source_imports(connection, name)
        sentences = [f'Removed the source "{name}": {format_ad_count(ad_count)}.']
        sentences += [f"{market} has no ads left, and no model." for market in delete_empty_markets(connection)]
        run.message = " ".join([*sentences, RETRAIN_NOTE])
        run.finish(connection)
    refresh_stock(engine)
    return run.message


def _read_markets(connection: Connection, source: str) -> set[str]:
    return set(connection.scalars(select(ad_records.c.market).where(ad_records.c.source == source).distinct()))


def _delete_source_ads(connection: Connection, name: str) -> None:
    parameters = {"name": name}
    ads = read_table(connection, "SELECT ad_id FROM ad_records WHERE source = :name", parameters)
    ad_ids = cast_to_int64(ads["ad_id"])
    changes = ChangeSet(markets=_read_markets(connection, name))
    connection.execute(text(DELETE_CORRECTIONS_SQL), parameters)
    connection.execute(text(DELETE_SEARCHES_SQL), parameters)
    match_rows = split_listings(connection, ad_ids)
    delete_ads(connection, ad_ids)
    changes.split_matches.append(match_rows)
    # Two remaining ads may have been linked only through a deleted one.
    changes.rematch_ad_ids.append(np.setdiff1d(get_matched_ad_ids(match_rows), ad_ids))
    changes.finalize(connection, [], run_id=None, first_new_id=0)


def _delete_source_imports(connection: Connection, name: str) -> None:
    """Delete the imports that had only the source `name`, and have a reclean skip its rows in the others."""
    former_names = [former for former, source in read_source_aliases(connection).items() if source == name]
    has_source = import_sightings.c.sources.contains([name])
    run_ids = set(connection.scalars(select(import_sightings.c.run_id).where(has_source)))
    removed_sources = func.array_cat(imports.c.removed_sources, [name, *former_names])
    connection.execute(imports.update().where(imports.c.run_id.in_(run_ids)).values(removed_sources=removed_sources))
    connection.execute(text(DELETE_REFERENCES_SQL), {"name": name})
    empty_run_ids = run_ids - set(connection.scalars(select(import_sightings.c.run_id).distinct()))
    for table in (imports, rejected_records):
        connection.execute(table.delete().where(table.c.run_id.in_(empty_run_ids)))
    connection.execute(runs.update().where(runs.c.run_id.in_(empty_run_ids)).values(status="undone"))
    delete_unreferenced_files(connection)
