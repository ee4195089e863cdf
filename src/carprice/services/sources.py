"""Lists the sources of the stored ads."""

from sqlalchemy import Connection, func, select

from carprice.core.errors import CarpriceError
from carprice.db.schema.ads import ad_records
from carprice.db.schema.corrections import source_aliases

SOURCES_SQL = """
    SELECT source, market, count(*) AS ads, count(*) FILTER (WHERE active) AS active, max(last_seen) AS last_seen,
        (SELECT string_agg(former_name, ', ' ORDER BY former_name) FROM source_aliases WHERE source = ads.source)
            AS former_names
    FROM ads GROUP BY source, market ORDER BY count(*) DESC, source, market"""


def count_source_ads(connection: Connection, source: str) -> int:
    """Return the number of ads of `source`, or raise `CarpriceError` if it has none."""
    if ad_count := connection.scalar(select(func.count()).where(ad_records.c.source == source)):
        return ad_count
    if current_name := connection.scalar(select(source_aliases.c.source).filter_by(former_name=source)):
        raise CarpriceError(f'There is no source "{source}": it was renamed to "{current_name}".')
    raise CarpriceError(f'There is no source "{source}". `carprice source list` lists them.')
