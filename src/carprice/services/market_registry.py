"""The markets that have been valued, and the choice of one for a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime

from sqlalchemy import Connection

from carprice.core.errors import CarpriceError, OptionHint
from carprice.core.markets import Market, get_market
from carprice.core.units import KM_PER_UNIT
from carprice.db.prepared_statements import execute_prepared

MARKETS_SQL = """
    SELECT k.market, k.listings, k.valued_at, k.model_id, m.currency, m.as_of, m.error, m.coverage, k.note
    FROM valued_markets k LEFT JOIN models m USING (model_id) ORDER BY k.listings DESC, k.market
"""


# It changes with each retrain, so it is also the key of the in-memory caches.
@dataclass(frozen=True)
class ValuedMarket:
    """A market that has a model. `error` and `coverage` are measured on held-out cars."""

    market: str
    listings: int
    valued_at: datetime
    model_id: int
    currency: str
    as_of: date
    error: float | None
    coverage: float | None
    distance_unit: str

    @property
    def conventions(self) -> Market:
        return get_market(self.market)

    @property
    def km_per_unit(self) -> float:
        return KM_PER_UNIT[self.distance_unit]


@dataclass(frozen=True)
class MarketRegistry:
    with_model: Mapping[str, ValuedMarket]  # the largest first
    notes: Mapping[str, str]  # for each other market, the reason why it has no model

    def get_missing_model_reason(self, code: str) -> str:
        return self.notes.get(code) or f"the store has no model for {code}, only for {', '.join(self.with_model)}"

    def require_any_model(self) -> None:
        if not self.with_model:
            reasons = " ".join(f"{code}: {note.rstrip('.')}." for code, note in self.notes.items())
            raise CarpriceError(
                f"The store has no model yet. {reasons or 'Import listings, then run carprice retrain.'}"
            )

    def get_market(self, code: str | None) -> ValuedMarket:
        """Return the market `code`, or the only market if `code` is None."""
        self.require_any_model()
        if code is None and len(self.with_model) > 1:
            raise CarpriceError(
                f"The store has several markets: {', '.join(self.with_model)}.", hint=OptionHint("market")
            )
        if code is not None and code not in self.with_model:
            raise CarpriceError(f"No values in {code}: {self.get_missing_model_reason(code).rstrip('.')}.")
        return self.with_model[code or next(iter(self.with_model))]


def read_market_registry(connection: Connection) -> MarketRegistry:
    with_model = {}
    notes = {}
    for row in execute_prepared(connection, "read_markets", MARKETS_SQL).mappings():
        code = row["market"]
        columns = dict(row)
        note = columns.pop("note")
        if row["model_id"] is None:
            notes[code] = note
        else:
            with_model[code] = ValuedMarket(**columns, distance_unit=get_market(code).distance_unit)
    return MarketRegistry(with_model, notes)
