"""The request models of the paged lists."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from carprice.db.schema.stock import DEFAULT_TARGET_DAYS
from carprice.ingest.geocoding.areas import parse_area
from carprice.ingest.readers.classifieds.queries import ungroup_digits
from carprice.services.market_registry import ValuedMarket
from carprice.services.queries.listing_index import ListingFilter, SortOrder
from carprice.services.queries.stock import MAX_TARGET_DAYS
from carprice.web.request_models import MarketQuery, Text, Year

MAX_PAGE_SIZE = 1000


def _normalize_option(value: Any) -> Any:
    return "_".join(value.lower().split()) if isinstance(value, str) else value


def _normalize_number(value: Any) -> Any:
    return ungroup_digits("".join(value.split())) if isinstance(value, str) else value


IGNORE_CASE = BeforeValidator(_normalize_option)
ALLOW_GROUPED_DIGITS = BeforeValidator(_normalize_number)
Price = Annotated[float | None, Field(ge=0, description="In the market's currency."), ALLOW_GROUPED_DIGITS]
Fuel = Literal["petrol", "diesel", "electric", "hybrid", "plugin_hybrid", "cng", "lpg", "other"]
Near = Annotated[Text | None, Field(description="A town, such as Austin, TX, or coordinates, such as 30.27, -97.74.")]
Radius = Annotated[float | None, Field(description="Around `near`, in the market's unit of distance.")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]
Offset = Annotated[int, Field(ge=0, le=10**8)]


class DealQuery(MarketQuery):
    make: Text | None = None
    model: Text | None = None
    min_year: Year | None = None
    max_price: Price = None
    max_distance: Annotated[
        int | None, Field(ge=0, le=10**7, description="In the market's unit of distance."), ALLOW_GROUPED_DIGITS
    ] = None
    fuel: Annotated[Fuel | None, IGNORE_CASE] = None
    transmission: Annotated[Literal["manual", "automatic"] | None, IGNORE_CASE] = None
    seller_type: Annotated[Literal["private", "dealer"] | None, IGNORE_CASE] = None
    near: Near = None
    radius: Radius = None
    limit: Limit = 25
    offset: Offset = 0

    @property
    def sort_order(self) -> SortOrder:
        return "discount"

    def to_filter(self, market: ValuedMarket) -> ListingFilter:
        max_km = None if self.max_distance is None else round(self.max_distance * market.km_per_unit)
        area = parse_area(self.near, self.radius, market.market, market.km_per_unit)
        fields = self.model_dump(exclude={"market", "max_distance", "near", "radius", "limit", "offset", "sort"})
        return ListingFilter(**fields, max_km=max_km, area=area, deals_only=self.sort_order == "discount")


class SearchQuery(DealQuery):
    search: Text | None = Field(None, description="Words of the make, model, trim, year, town or source, or a VIN.")
    max_year: Year | None = None
    min_price: Price = None
    source: Text | None = None
    availability: Annotated[Literal["active", "ended"] | None, IGNORE_CASE] = None
    sort: Literal["newest", "oldest", "price", "price_desc", "year_desc", "distance"] = "newest"
    limit: Limit = 50

    @property
    def sort_order(self) -> SortOrder:
        return self.sort


class StockQuery(MarketQuery):
    target_days: int = Field(
        DEFAULT_TARGET_DAYS, ge=1, le=MAX_TARGET_DAYS, description="Suggests prices that sell within so many more days."
    )
    search: Text | None = Field(None, description="Words of the stock number, year, make, model or trim.")
    near: Near = None
    radius: Radius = None
    limit: Limit = 50
    offset: Offset = 0


class SupplyQuery(MarketQuery):
    search: Text | None = Field(None, description="Words of the make or model.")


class MarketPageQuery(SupplyQuery):
    limit: Limit = 25
    offset: Offset = 0
