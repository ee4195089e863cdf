"""Trained models and their valuations.

A model update rewrites only some rows of `listing_values`. The others follow the market: the views multiply their
amounts by the change of `valued_markets.level` since the row was written.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Date,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Numeric,
    Table,
    Text,
    func,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from carprice.core.ratings import (
    MAX_RATED_PRICE_AGE_DAYS,
    NOTE_EXCLUDED,
    NOTE_NO_COMPARABLES,
    NOTE_NO_RATE_TEMPLATE,
    NOTE_PRICE_TOO_OLD,
)
from carprice.db.schema.ads import AD_ID_COLUMNS, LISTING_COLUMNS
from carprice.db.schema.base import (
    TIMESTAMPTZ,
    define_column,
    define_view,
    get_comments,
    metadata,
    repeatable_statements,
    select_columns,
)
from carprice.db.schema.exchange_rates import build_converted_price_sql, build_price_day_sql

VALUE_COMMENTS = {
    "value": "The estimated market price on `as_of`, from a model trained without this listing and its duplicates.",
    "low": "The lower bound of the 90% prediction interval.",
    "high": "The upper bound of the 90% prediction interval.",
    "value_currency": "The currency of `value`, `low` and `high`: the market's current one.",
    "value_kind": "The kind of price that `value` estimates: asking, sold or auction.",
    "reason": "Why the car has no value.",
    "deal": "great, good, fair, high or overpriced; suspect for a price too good or too odd to be true.",
    "discount": "The fraction by which `converted_price` is below `value`: 0.1 is 10% below. Null without a `deal`.",
    "comparables": "The number of similar cars that support the value.",
    "as_of": "The date whose price level the value reflects.",
    "model_id": "The row of `models` that produced the value.",
    "valued_at": "When the value was computed.",
}
CONVERSION_COMMENTS = {
    "converted_price": "`price` in `value_currency`, which `deal` rates. NULL if no rate is known for the price's day.",
    "exchange_rate": "The units of `value_currency` per unit of `currency`. NULL if the price was not converted.",
    "rate_date": "The day of `exchange_rate`: that of the price, or the last one with a quotation before it.",
}
NOTE_COMMENT = "Why a car with a value has no `deal`: an exclusion, no exchange rate, no comparables, or an old price."
LISTING_ID_COMMENT = "The row of `listings`."
MARKET_COMMENT = "The ISO code of the market's country."

models = Table(
    "models",
    metadata,
    define_column(
        "model_id", Integer, "The model's ID, as `carprice rollback` takes it.", Identity(), primary_key=True
    ),
    define_column("market", Text, MARKET_COMMENT, nullable=False),
    define_column("run_id", Integer, "The retrain that produced it.", nullable=False),
    define_column("trained_at", TIMESTAMPTZ, "When it was trained.", nullable=False, server_default=func.now()),
    define_column("as_of", Date, "The latest date in its training data.", nullable=False),
    define_column("currency", Text, "The currency of its values.", nullable=False),
    define_column(
        "status", Text, "current, replaced, or rejected for being worse than the current one.", nullable=False
    ),
    define_column("reason", Text, "Why it was rejected."),
    define_column("trained_on", Integer, "The number of training listings.", nullable=False),
    define_column(
        "error",
        Double,
        "The mean of abs(ln(value / price)) on the cars that it last valued, each held out: 0.10 is about 10%.",
    ),
    define_column("coverage", Double, "The share of held-out prices inside their 90% interval."),
    define_column("scores", JSONB, "All its metrics, and the columns and sources that it excluded.", nullable=False),
    define_column("parts", ARRAY(Text), "The names of the attributions in `valuation_parts`.", nullable=False),
    define_column("price_levels", JSONB, "Its price index, by month.", nullable=False),
    define_column("price_level_notes", JSONB, "The caveats of its price index, by month."),
    Index(None, "market", unique=True, postgresql_where="status = 'current'"),
    comment="One row per trained model.",
)

model_files = Table(
    "model_files",
    metadata,
    define_column(
        "model_id", Integer, "The row of `models`.", ForeignKey(models.c.model_id, ondelete="CASCADE"), primary_key=True
    ),
    define_column("piece", Integer, "The chunk's index in the file.", primary_key=True),
    define_column("bytes", LargeBinary, "LightGBM text and plain arrays.", nullable=False),
    comment="The serialized files of the newest models, in chunks.",
)
# Compressing megabytes of floats is slow and saves little.
repeatable_statements.append("ALTER TABLE model_files ALTER bytes SET STORAGE EXTERNAL")

valued_markets = Table(
    "valued_markets",
    metadata,
    define_column("market", Text, MARKET_COMMENT, primary_key=True),
    define_column(
        "revision", BigInteger, "Its `market_revisions.revision` then. Nightly runs skip it until that changes."
    ),
    define_column("model_id", Integer, VALUE_COMMENTS["model_id"]),
    define_column("valued_at", TIMESTAMPTZ, VALUE_COMMENTS["valued_at"], nullable=False),
    define_column("listings", Integer, "Its listing count then.", nullable=False),
    define_column("note", Text, "Why it has no model, or not the newest one."),
    define_column("rates_digest", Text, "A hash of the sources of exchange rates then. NULL if it needed no rate."),
    define_column(
        "level",
        Double,
        "The value of a typical listing, relative to the last full fit.",
        nullable=False,
        server_default="1",
    ),
    define_column("deals_cached_at", TIMESTAMPTZ, "When its rows of `cached_deals` were written. NULL: not since."),
    define_column("deals_revision", BigInteger, "Its `market_revisions.revision` at `deals_cached_at`."),
    comment="When, and by which model, each market was last valued.",
)

listing_values = Table(
    "listing_values",
    metadata,
    define_column("listing_id", BigInteger, LISTING_ID_COMMENT, primary_key=True, autoincrement=False),
    define_column("market", Text, MARKET_COMMENT, primary_key=True),
    define_column("value", Double, "The value at `level`."),
    define_column("low", Double, "The interval's lower bound at `level`."),
    define_column("high", Double, "The interval's upper bound at `level`."),
    define_column("value_kind", Text, VALUE_COMMENTS["value_kind"]),
    define_column("reason", Text, VALUE_COMMENTS["reason"]),
    define_column("deal", Text, "The rating of the listing's price when the row was written."),
    define_column("deal_bounds", ARRAY(Double), "The six prices at which the rating changes at `level`, ascending."),
    define_column("comparables", Integer, VALUE_COMMENTS["comparables"]),
    define_column("comparable_ids", ARRAY(BigInteger), "The nearest comparable listings, nearest first."),
    define_column("parts", ARRAY(BigInteger), "The attributions at `level`, in the order of `models.parts`."),
    define_column("recorded_value", Double, "The value in the listing's last row of `valuation_history`."),
    define_column("level", Double, "`valued_markets.level` when it was written.", nullable=False, server_default="1"),
    define_column(
        "is_interim", Boolean, "Whether it was written between two retrains.", nullable=False, server_default="false"
    ),
    comment="The output of the retrains. Query it as `valuations`.",
)

valuation_history = Table(
    "valuation_history",
    metadata,
    define_column("listing_id", BigInteger, LISTING_ID_COMMENT, nullable=False),
    define_column("value", Numeric, VALUE_COMMENTS["value"], nullable=False),
    define_column("low", Numeric, VALUE_COMMENTS["low"], nullable=False),
    define_column("high", Numeric, VALUE_COMMENTS["high"], nullable=False),
    define_column("as_of", Date, VALUE_COMMENTS["as_of"], nullable=False),
    define_column("model_id", Integer, VALUE_COMMENTS["model_id"], nullable=False),
    define_column("valued_at", TIMESTAMPTZ, VALUE_COMMENTS["valued_at"], nullable=False, server_default=func.now()),
    define_column("value_currency", Text, "The currency of `value`, `low` and `high`, which can change over time."),
    Index(None, "listing_id"),
    comment="A listing's first value in each currency, and each one that moved over 2% from its last row here.",
)

VALUES_WITH_MODEL_SQL = """
    listing_values v
    JOIN valued_markets vm ON vm.market = v.market
    LEFT JOIN models m ON m.model_id = vm.model_id
"""


LEVEL_FACTOR_SQL = "(vm.level / v.level)"


def build_amount_sql(stored_amount_sql: str) -> str:
    """Return an amount of the row `v` of VALUES_WITH_MODEL_SQL at the market's current level, as a bigint."""
    return f"({stored_amount_sql} * {LEVEL_FACTOR_SQL})::bigint"


VALUE_COLUMNS_SQL = ", ".join(
    f"{build_amount_sql(f'v.{name}')}::numeric AS {name}" for name in ("value", "low", "high")
)


def _build_price_too_old_sql(alias: str) -> str:
    return f"{build_price_day_sql(alias)} < m.as_of - {MAX_RATED_PRICE_AGE_DAYS}"


def _build_price_sql(alias: str) -> str:
    return build_converted_price_sql(alias, "m.currency")


def _build_conversion_columns_sql(alias: str) -> str:
    """Return the select list of CONVERSION_COMMENTS."""
    is_foreign = f"{alias}.price IS NOT NULL AND {alias}.currency <> m.currency"
    rate = f"find_exchange_rate({alias}.currency, m.currency, {build_price_day_sql(alias)})"
    return f"""{_build_price_sql(alias)} AS converted_price,
           CASE WHEN {is_foreign} THEN ({rate}).rate END AS exchange_rate,
           CASE WHEN {is_foreign} THEN ({rate}).rate_date END AS rate_date"""


def _build_is_ratable_sql(alias: str) -> str:
    """Return the SQL condition under which the current price of the relation `alias` is comparable with the value.

    That price can differ from the one rated by the retrain: it may have changed since, or be that of another ad.
    """
    # Release 0.1.0 stored the bounds of the price's day, which need not enclose the value.
    return f"""
        {_build_price_sql(alias)} > 0 AND {alias}.vat_included IS NOT FALSE
        AND {alias}.price_kind = v.value_kind AND v.comparables > 0 AND NOT {_build_price_too_old_sql(alias)}
        AND NOT {alias}.excluded AND v.value BETWEEN v.deal_bounds[3] AND v.deal_bounds[4]"""


def _build_deal_sql(alias: str) -> str:
    return f"""
        CASE WHEN {_build_is_ratable_sql(alias)}
             THEN (ARRAY['suspect', 'great', 'good', 'fair', 'high', 'overpriced', 'suspect'])
                  [width_bucket({_build_price_sql(alias)}::float8 / {LEVEL_FACTOR_SQL}, v.deal_bounds) + 1]
        END"""


def _build_discount_sql(alias: str) -> str:
    discount = f"round(1 - {_build_price_sql(alias)} / {build_amount_sql('v.value')}, 4)::real"
    return f"CASE WHEN {_build_is_ratable_sql(alias)} THEN {discount} END"


def _build_note_sql(alias: str) -> str:
    return f"""
        CASE WHEN v.value IS NULL THEN NULL
             WHEN {alias}.excluded THEN '{NOTE_EXCLUDED}'
             WHEN {alias}.price > 0 AND {alias}.currency <> m.currency AND {_build_price_sql(alias)} IS NULL
             THEN format('{NOTE_NO_RATE_TEMPLATE}', {alias}.currency, m.currency,
                         to_char({build_price_day_sql(alias)}, 'YYYY-MM-DD'))
             WHEN v.comparables = 0 THEN '{NOTE_NO_COMPARABLES}'
             WHEN {_build_price_too_old_sql(alias)} THEN '{NOTE_PRICE_TOO_OLD}'
        END"""


VALUED_LISTING_COLUMNS = select_columns(
    LISTING_COLUMNS, "listing_id", "market", "make", "model", "trim", "year", "odometer_km", "price", "currency"
)
VALUED_LISTING_COLUMNS |= select_columns(LISTING_COLUMNS, "price_kind", "url", "active", "own", "last_seen")
valuations = define_view(
    "valuations",
    "One row per listing, with its value from the last retrain.",
    get_comments(VALUED_LISTING_COLUMNS)
    | VALUE_COMMENTS
    | get_comments(select_columns(LISTING_COLUMNS, "status"))
    | {"value_note": NOTE_COMMENT}
    | CONVERSION_COMMENTS,
    f"""
    SELECT {", ".join(f"l.{name}" for name in VALUED_LISTING_COLUMNS)},
           {VALUE_COLUMNS_SQL}, m.currency AS value_currency, v.value_kind, v.reason, {_build_deal_sql("l")} AS deal,
           {_build_discount_sql("l")} AS discount, v.comparables, m.as_of, vm.model_id, vm.valued_at, l.status,
           {_build_note_sql("l")} AS value_note, {_build_conversion_columns_sql("l")}
    FROM {VALUES_WITH_MODEL_SQL}
    JOIN listings l ON l.listing_id = v.listing_id AND l.market = v.market
    """,
)

# Without the model and comparables conditions, the largest discounts are on cars with no similar training data.
IS_DEAL_SQL = "deal IN ('great', 'good') AND model IS NOT NULL AND comparables >= 3 AND status IS NULL"

VALUED_AD_COLUMNS = AD_ID_COLUMNS | select_columns(
    LISTING_COLUMNS, "make", "model", "year", "odometer_km", "url", "own", "price", "currency"
)
define_view(
    "ad_valuations",
    "One row per ad, with its listing's value: a dealer's repricing list.",
    get_comments(VALUED_AD_COLUMNS)
    | {"active": "Whether the car is still offered in this ad."}
    | {name: VALUE_COMMENTS[name] for name in ("value", "low", "high", "value_currency", "reason", "as_of")}
    | {
        "deal": "The rating of this ad's own price.",
        "days_on_market": "Days from the ad's `first_seen` to its `last_seen`.",
        "comparables": VALUE_COMMENTS["comparables"],
        "value_note": NOTE_COMMENT,
    }
    | CONVERSION_COMMENTS,
    f"""
    SELECT {", ".join(f"a.{name}" for name in VALUED_AD_COLUMNS)}, a.active,
           {VALUE_COLUMNS_SQL}, m.currency AS value_currency, v.reason, m.as_of, {_build_deal_sql("a")} AS deal,
           (a.last_seen AT TIME ZONE 'UTC')::date - (a.first_seen AT TIME ZONE 'UTC')::date AS days_on_market,
           v.comparables, {_build_note_sql("a")} AS value_note, {_build_conversion_columns_sql("a")}
    FROM ads a
    LEFT JOIN ({VALUES_WITH_MODEL_SQL}) ON v.listing_id = a.listing_id AND v.market = a.market
    """,
)

define_view(
    "valuation_comparables",
    "The most similar listings of each valued listing.",
    {
        "listing_id": LISTING_ID_COMMENT,
        "comparable_id": "The comparable's row of `listings`.",
        "rank": "1 is the nearest.",
    },
    """
    SELECT v.listing_id, coalesce(alias.listing_id, c.id) AS comparable_id, c.rank::integer AS rank
    FROM listing_values v
    CROSS JOIN unnest(v.comparable_ids) WITH ORDINALITY AS c (id, rank)
    LEFT JOIN listing_aliases alias ON alias.old_id = c.id
    """,
)

define_view(
    "valuation_parts",
    "The attributions of each value, which add up to it.",
    {
        "listing_id": LISTING_ID_COMMENT,
        "part": "base (the typical car of its model), or the feature group that adjusts it, such as age or distance.",
        "amount": "The attribution, in the value's currency.",
    },
    f"""
    SELECT v.listing_id, p.part,
           ({build_amount_sql("p.total")} - {build_amount_sql("(p.total - p.amount)")})::numeric AS amount
    FROM {VALUES_WITH_MODEL_SQL}
    CROSS JOIN LATERAL (
        -- The running totals are rounded, so that the amounts add up to the rounded value.
        SELECT part, amount, sum(amount::float8) OVER (ORDER BY position) AS total
        FROM unnest(m.parts, v.parts) WITH ORDINALITY AS stored (part, amount, position)
    ) AS p
    WHERE v.value IS NOT NULL
    """,
)

define_view(
    "price_index",
    "The quality-adjusted price level, by market and month.",
    {
        "market": MARKET_COMMENT,
        "month": "The month's first day.",
        "level": "The price of an identical car; the first month is 100.",
        "note": "Why the level is uncertain: the month has no prices, or time and source cannot be told apart.",
    },
    """
    SELECT m.market, levels.key::date AS month, levels.value::double precision AS level,
           m.price_level_notes ->> levels.key AS note
    FROM models m CROSS JOIN jsonb_each_text(m.price_levels) AS levels
    WHERE m.status = 'current'
    """,
)
