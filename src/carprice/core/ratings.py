"""When a price gets no deal rating. The price model and the SQL views apply the same rules."""

# Beyond this, the car's aging and the market's drift would move a price by about one rating.
MAX_RATED_PRICE_AGE_DAYS = 60
NOTE_NO_COMPARABLES = (
    "this market has no comparable car of this model and age, or the age is unknown, "
    "so the value rests on other models or years and no price is rated"
)
NOTE_EXCLUDED = "a correction excludes this car, so its price is not rated"
# A template for both Python's % operator and SQL's format(): two currencies, then a day.
NO_RATE_TEMPLATE = "no exchange rate from %s to %s is known for %s"
NOTE_NO_RATE_TEMPLATE = f"{NO_RATE_TEMPLATE}, so the price is not rated"
NOTE_PRICE_TOO_OLD = f"the price is over {MAX_RATED_PRICE_AGE_DAYS} days older than the value, so it is not rated"
