"""Brings the repricing list up to date between retrains."""

import logging
from collections.abc import Collection

from sqlalchemy import Connection, Engine, select

from carprice.db.errors import format_error
from carprice.db.locks import Lock, hold_session_lock
from carprice.db.schema.ads import ad_records

logger = logging.getLogger(__name__)


def refresh_stock(engine: Engine, sources: Collection[str] | None = None) -> None:
    """Value the own stock with the current models, in each market where one of `sources` (default: all) has any.

    A failure is logged and not raised, because the caller's change is already committed.
    """
    query = select(ad_records.c.market).where(ad_records.c.own).distinct()
    if sources is not None:
        query = query.where(ad_records.c.source.in_(sources))
    with engine.connect() as connection:
        for market in connection.scalars(query).all():
            try:
                _refresh_market(connection, market)
            except Exception as error:
                logger.warning("The own stock in %s was not valued: %s", market, format_error(error))


def _refresh_market(connection: Connection, market: str) -> None:
    # Deferred, so that a database without own stock does not pay for importing the models.
    from carprice.jobs.stock_advice import value_own_listings, write_stock_advice

    with hold_session_lock(connection, Lock.MARKET, market):
        value_own_listings(connection, market)
        write_stock_advice(connection, market)
        connection.commit()
