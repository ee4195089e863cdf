"""Reads the dates that earlier imports gave to each source."""

from sqlalchemy import Connection, text

_MAX_RUN_ID = 2**31 - 1
_SOURCE_DATES_SQL = """
    WITH dates AS (
        SELECT market, source, date_part('epoch', min(first_sighted)) AS first_time,
            date_part('epoch', max(last_seen)) AS last_time
        FROM ad_states WHERE NOT crawled AND run_id < :run_id GROUP BY market, source)
    SELECT * FROM dates
    UNION ALL SELECT market, former_name, first_time, last_time FROM dates JOIN source_aliases USING (source)"""


def read_source_dates(connection: Connection, before_run_id: int = _MAX_RUN_ID) -> list[tuple[str, str, float, float]]:
    """Return each market and source with its first and last observation, in seconds since 1970.

    A renamed source is also listed under its former names, which the cleaner still infers.
    """
    rows = connection.execute(text(_SOURCE_DATES_SQL), {"run_id": before_run_id})
    return [(market, source, first, last) for market, source, first, last in rows]
