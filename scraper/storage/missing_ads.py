"""Retires an ad once every search that found it has missed it."""

from collections.abc import Collection

from sqlalchemy import ARRAY, ColumnElement, Connection, Text, any_, literal, select, text

from carprice.core.errors import CarpriceError
from carprice.db.locks import Lock, acquire_transaction_lock
from carprice.db.schema.crawls import search_ads, searches
from carprice.ingest.loading import retire_ads

MISSING_REASON = "gone from the results of every search that found it"
EXPIRED_REASON = "no search that found it has been crawled for 30 days"
# A search that has not been crawled for 30 days keeps no ad active.
IS_CURRENT_SEARCH = "crawled_at > now() - interval '30 days'"
SELECT_MISSING = text(f"""
    SELECT ad_id FROM ads WHERE ad_id = ANY(:ad_ids) AND active AND NOT EXISTS (
        SELECT FROM search_ads JOIN searches USING (search_id)
        WHERE search_ads.ad_id = ads.ad_id AND {IS_CURRENT_SEARCH})
""")
DELETE_EXPIRED = text(f"""
    DELETE FROM search_ads WHERE search_id IN (
        SELECT search_id FROM searches WHERE NOT {IS_CURRENT_SEARCH} AND url <> ALL(:configured_urls))
    RETURNING ad_id
""")
# An ad that a file reported more recently than any crawl is left to that file's source.
SELECT_ORPHANED = text("""
    SELECT ad_id FROM ads JOIN ad_records USING (ad_id)
    WHERE ad_id = ANY(:ad_ids) AND active AND crawled
      AND NOT EXISTS (SELECT FROM search_ads WHERE search_ads.ad_id = ads.ad_id)
""")
SELECT_ENDED = text(f"""
    SELECT ad_id FROM search_ads JOIN searches USING (search_id) JOIN ads USING (ad_id)
    WHERE ad_id = ANY(:ad_ids) AND ended AND NOT active AND {IS_CURRENT_SEARCH}
""")


def set_pending_confirmation(
    connection: Connection, search_id: int, keys: Collection[str], *, is_pending: bool
) -> None:
    """Set whether `carprice accept` retires the ads of `search_id` with `keys`."""
    if keys:
        connection.execute(search_ads.update().where(_match_keys(search_id, keys)).values(held=is_pending))


def delete_search_ads(connection: Connection, search_id: int, keys: Collection[str]) -> list[int]:
    """Delete the `search_ads` rows of `search_id` with `keys`, and return the IDs of their ads."""
    if not keys:
        return []
    statement = search_ads.delete().where(_match_keys(search_id, keys)).returning(search_ads.c.ad_id)
    return [ad_id for ad_id in connection.scalars(statement) if ad_id]


def _match_keys(search_id: int, keys: Collection[str]) -> ColumnElement[bool]:
    return (search_ads.c.search_id == search_id) & (search_ads.c.key == any_(literal(list(keys), ARRAY(Text))))


def retire_missing_ads(connection: Connection, search_id: int, keys: Collection[str]) -> int:
    """Remove `keys` from the search, retire their ads unless another search finds them, and return that count."""
    if not keys:
        return 0
    # Without the lock, two searches that miss an ad concurrently would each see the other's row.
    acquire_transaction_lock(connection, Lock.ADS)
    ad_ids = delete_search_ads(connection, search_id, keys)
    missing_ad_ids = connection.scalars(SELECT_MISSING, {"ad_ids": ad_ids}).all() if ad_ids else []
    retire_ads(connection, missing_ad_ids, MISSING_REASON)
    return len(missing_ad_ids)


def find_ended_ads(connection: Connection, ad_ids: Collection[int]) -> set[int]:
    """Return those of `ad_ids` that a current search shows as sold or removed."""
    return set(connection.scalars(SELECT_ENDED, {"ad_ids": list(ad_ids)}))


def expire_searches(connection: Connection, configured_urls: Collection[str]) -> int:
    """Retire the ads that only expired searches found, and return their count. A configured search never expires."""
    acquire_transaction_lock(connection, Lock.ADS)
    ad_ids = connection.scalars(DELETE_EXPIRED, {"configured_urls": list(configured_urls)})
    expired_ad_ids = [ad_id for ad_id in ad_ids if ad_id]
    orphaned = connection.scalars(SELECT_ORPHANED, {"ad_ids": expired_ad_ids}).all() if expired_ad_ids else []
    retire_ads(connection, orphaned, EXPIRED_REASON)
    return len(orphaned)


def confirm_retirements(connection: Connection, run_id: int) -> int:
    """Retire the ads pending confirmation of `run_id`, reset the search's baselines, and return the retired count."""
    acquire_transaction_lock(connection, Lock.ADS)
    reset_search = (
        searches.update()
        .where(searches.c.held_run_id == run_id)
        .values(held_run_id=None, fill_rates=None, result_pages=None)
        .returning(searches.c.search_id)
    )
    search_id = connection.scalar(reset_search)
    if search_id is None:
        raise CarpriceError(f"Crawl {run_id} has nothing pending confirmation, or a later crawl has superseded it.")
    pending_keys = select(search_ads.c.key).where(search_ads.c.search_id == search_id, search_ads.c.held)
    return retire_missing_ads(connection, search_id, connection.scalars(pending_keys).all())
