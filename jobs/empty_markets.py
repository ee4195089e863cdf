"""Withdraws the model and the values of a market that has lost its last ad."""

from sqlalchemy import Connection, exists, select

from carprice.db.schema.ads import ad_records
from carprice.db.schema.deals import cached_deals
from carprice.db.schema.stock import hazard_models, market_supply, stock_advice
from carprice.db.schema.valuations import listing_values, models, valuation_history, valued_markets


def delete_empty_markets(connection: Connection) -> list[str]:
    """Delete what was computed for the markets without ads, so that none answers a request. Return their codes."""
    empty_markets = [
        market
        for market in connection.scalars(select(valued_markets.c.market)).all()
        if not connection.scalar(select(exists().where(ad_records.c.market == market)))
    ]
    if empty_markets:
        model_ids = select(models.c.model_id).where(models.c.market.in_(empty_markets))
        connection.execute(valuation_history.delete().where(valuation_history.c.model_id.in_(model_ids)))
        is_current = models.c.market.in_(empty_markets) & (models.c.status == "current")
        connection.execute(models.update().where(is_current).values(status="replaced"))
        for table in (listing_values, cached_deals, valued_markets, hazard_models, market_supply, stock_advice):
            connection.execute(table.delete().where(table.c.market.in_(empty_markets)))
    return empty_markets
