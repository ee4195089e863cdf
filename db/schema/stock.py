"""Time to sell, market supply, and the repricing list of the user's own stock."""

from sqlalchemy import BigInteger, Date, Double, Integer, Numeric, Table, Text, func
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from carprice.db.schema.ads import AD_ID_COLUMNS, CAR_COLUMNS
from carprice.db.schema.base import (
    TIMESTAMPTZ,
    ColumnGroup,
    define_column,
    define_columns,
    define_view,
    get_comments,
    metadata,
    select_columns,
)
from carprice.db.schema.valuations import CONVERSION_COMMENTS, MARKET_COMMENT, VALUE_COMMENTS

DEFAULT_TARGET_DAYS = 45
DAYS_SUPPLY_COMMENT = "The model's active cars over the daily rate of its ended ones, in the last 45 observed days."

hazard_models = Table(
    "hazard_models",
    metadata,
    define_column("market", Text, MARKET_COMMENT, primary_key=True),
    define_column("trained_at", TIMESTAMPTZ, "When it was trained.", nullable=False, server_default=func.now()),
    define_column("ended_count", Integer, "The number of ended cars in its training data."),
    define_column("reason", Text, "Why the market has no model."),
    define_column("booster", Text, "The LightGBM model, as text."),
    define_column("coefficients", ARRAY(Double), "The log daily end rate and its price elasticity, before boosting."),
    define_column("group_rates", JSONB(none_as_null=True), "The relative end rates of makes, models and trims."),
    define_column("as_of", Date, "The last observed day in its training data. NULL: the next retrain refits it."),
    comment="Each market's survival model of the time that a car stays on offer.",
)

market_supply = Table(
    "market_supply",
    metadata,
    define_column("market", Text, MARKET_COMMENT, primary_key=True),
    define_column("make", *CAR_COLUMNS["make"], primary_key=True),
    define_column("model", *CAR_COLUMNS["model"], primary_key=True),
    define_column("active_count", Integer, "The number of active listings.", nullable=False),
    define_column("ended_count", Integer, "The number that ended in the last 45 observed days.", nullable=False),
    define_column("market_days_supply", Double, DAYS_SUPPLY_COMMENT),
    define_column("median_days_on_market", Double, "The median days that the active listings have been on offer."),
    define_column("reason", Text, "Why `market_days_supply` is NULL."),
    comment="One row per market, make and model, as of the last retrain and without your own stock.",
)

COST_COLUMNS: ColumnGroup = {
    "cost": (Numeric, "What you paid for the car, from your file's cost column."),
    "reconditioning": (Numeric, "The cost of preparing it for sale, from your file."),
}
ADVICE_COLUMNS: ColumnGroup = {
    "price_rank": (Integer, "1 is the cheapest among this car and its competitors, relative to each one's value."),
    "competitor_count": (Integer, "The active listings of the same model within one model year, other than yours."),
    "expected_days_to_sell": (Integer, "The mean further days on offer at `price`, within a horizon of one year."),
}

stock_advice = Table(
    "stock_advice",
    metadata,
    define_column("ad_id", BigInteger, "The active own ad.", primary_key=True, autoincrement=False),
    define_column("market", Text, MARKET_COMMENT, nullable=False),
    *define_columns(COST_COLUMNS, ADVICE_COLUMNS),
    define_column("advised_price", Numeric, "The ad's price when the advice was computed."),
    define_column("advised_value", Numeric, "Its value then."),
    define_column("candidate_prices", ARRAY(BigInteger), "The prices that may be suggested, ascending."),
    define_column("candidate_days", ARRAY(BigInteger), "The expected days to sell at each of them."),
    define_column("reason", Text, "Why it has no suggested price."),
    comment="The advice from the last retrain or import of own stock. Query it as `stock_valuations`.",
)

STOCK_AD_COLUMNS = select_columns(AD_ID_COLUMNS, "source", "source_id", "ad_id", "listing_id") | select_columns(
    CAR_COLUMNS, "market", "make", "model", "trim", "year", "odometer_km", "price", "currency"
)


def build_stock_sql(target_days_sql: str) -> str:
    """Return the query of `stock_valuations` for the SQL expression `target_days_sql`."""
    return f"""
    SELECT {", ".join(f"ad.{name}" for name in STOCK_AD_COLUMNS)}, costs.cost, costs.reconditioning,
           v.value, v.low, v.high, v.deal, v.comparables,
           CASE WHEN v.deal IS NOT NULL THEN round(v.converted_price / v.value, 3) END AS price_to_market,
           {", ".join(f"advice.{name}" for name in ADVICE_COLUMNS)}, v.days_on_market, supply.market_days_supply,
           suggestion.price::numeric AS suggested_price, suggestion.days::integer AS suggested_days_to_sell,
           suggestion.days <= {target_days_sql} AS target_reached,
           ad.price - costs.cost - coalesce(costs.reconditioning, 0) AS margin,
           coalesce(v.reason, CASE
               WHEN advice.ad_id IS NULL THEN 'it has changed since it was last valued; run carprice retrain'
               WHEN suggestion.days > {target_days_sql}
               THEN 'no price inside the interval reaches the target of ' || {target_days_sql} || ' days'
               ELSE advice.reason END) AS reason,
           v.value_currency, {", ".join(f"v.{name}" for name in CONVERSION_COMMENTS)}
    FROM ad_records ad
    JOIN ad_valuations v ON v.ad_id = ad.ad_id
    LEFT JOIN stock_advice costs ON costs.ad_id = ad.ad_id
    LEFT JOIN stock_advice advice ON advice.ad_id = ad.ad_id
        AND (advice.advised_price, advice.advised_value) IS NOT DISTINCT FROM (v.price, v.value)
    LEFT JOIN market_supply supply ON (supply.market, supply.make, supply.model) = (ad.market, ad.make, ad.model)
    LEFT JOIN LATERAL (
        SELECT price, days FROM unnest(advice.candidate_prices, advice.candidate_days) AS candidate (price, days)
        WHERE days <= greatest({target_days_sql}, advice.candidate_days[1])
        ORDER BY price DESC LIMIT 1
    ) AS suggestion ON true
    WHERE ad.own AND v.active
    """


stock_valuations = define_view(
    "stock_valuations",
    "One row per active ad of your own stock: the repricing list.",
    get_comments(STOCK_AD_COLUMNS, COST_COLUMNS)
    | {name: VALUE_COMMENTS[name] for name in ("value", "low", "high", "deal", "comparables")}
    | {"price_to_market": "`converted_price` over `value`: 1.05 is 5% above the market."}
    | get_comments(ADVICE_COLUMNS)
    | {
        "days_on_market": "Days in stock: from the ad's `first_seen` to its `last_seen`.",
        "market_days_supply": DAYS_SUPPLY_COMMENT,
        "suggested_price": f"The highest price expected to sell within {DEFAULT_TARGET_DAYS} more days, or else as "
        "soon as any. It is between `low` and `high`, and is never a rise to above `value`.",
        "suggested_days_to_sell": "The expected days to sell at `suggested_price`.",
        "target_reached": "Whether `suggested_price` reaches the target.",
        "margin": "`price` minus `cost` and `reconditioning`, in `currency`.",
        "reason": "Why the car has no value or no suggested price, or that the target cannot be reached.",
        "value_currency": "The currency of `value`, `low`, `high` and `suggested_price`.",
    }
    | CONVERSION_COMMENTS,
    build_stock_sql(str(DEFAULT_TARGET_DAYS)),
)
