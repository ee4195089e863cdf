"""Lists the markets to train, in dependency order."""

import hashlib
from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import Connection, text

from carprice.core.errors import CarpriceError
from carprice.core.markets import get_fixed_rates
from carprice.db.engine import get_user_rates

MAX_SOURCE_MARKETS = 3
MIN_SOURCE_SIZE_RATIO = 2


@dataclass(frozen=True)
class TrainingTask:
    code: str
    source_markets: tuple[str, ...] = ()  # the larger markets that it may transfer from


def plan_training_rounds(connection: Connection) -> list[list[TrainingTask]]:
    """Group the tasks into rounds. Source markets are in earlier rounds, so one round can be trained in parallel."""
    rows = connection.execute(text("SELECT market, count(*) AS ads FROM ads GROUP BY 1 ORDER BY 2 DESC, 1"))
    ad_counts = {row.market: row.ads for row in rows}
    # A market that an undo has emptied still has valuations to delete.
    ad_counts |= {
        code: 0 for code in connection.scalars(text("SELECT market FROM valued_markets")) if code not in ad_counts
    }
    if not ad_counts:
        raise CarpriceError("The database has no listings to train on. Add some with carprice import FILE --market CC.")
    largest = list(ad_counts)[:MAX_SOURCE_MARKETS]
    tasks = [
        TrainingTask(
            code, tuple(source for source in largest if ad_counts[source] >= MIN_SOURCE_SIZE_RATIO * ad_count > 0)
        )
        for code, ad_count in ad_counts.items()
    ]
    return [list(group) for _, group in groupby(tasks, key=lambda task: task.source_markets)]


def is_market_unchanged(connection: Connection, market: str) -> bool:
    """Return whether the listings of `market`, and any exchange rates that it uses, are as at its last retrain."""
    query = """
        SELECT rates_digest FROM valued_markets JOIN market_revisions USING (market, revision) WHERE market = :market"""
    row = connection.execute(text(query), {"market": market}).first()
    return row is not None and (row.rates_digest is None or row.rates_digest == compute_rates_digest(connection))


def compute_rates_digest(connection: Connection) -> str:
    """Return a hash of the user's rates, the fixed rates and the release of the ECB's."""
    from importlib.metadata import version

    sources = (sorted(map(repr, get_user_rates(connection))), get_fixed_rates(), version("CurrencyConverter"))
    return hashlib.sha256(repr(sources).encode()).hexdigest()
