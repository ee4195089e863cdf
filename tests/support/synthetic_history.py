"""A synthetic market whose ads end at known hazards."""

from datetime import timedelta

import numpy as np
import pandas as pd

from tests.support.dealer_imports import DAY, generate_ads, import_ads

BASE_HAZARDS = {"Fast": 0.04, "Slow": 0.01}  # per day, at a price equal to the value
PRICE_ELASTICITY = -5
START = pd.Timestamp(DAY, tz="UTC")


def to_timestamps(days):
    return START + pd.to_timedelta(np.asarray(days, float), unit="D")


def simulate_cars(count, last_day):
    """Return cars that are posted at a constant rate from long before day 0, with the time at which each ends."""
    random = np.random.default_rng(0)
    model = random.choice(list(BASE_HAZARDS), count)
    ratio = np.exp(random.normal(0, 0.08, count))
    posted = random.uniform(-400, last_day, count)
    hazard = pd.Series(model).map(BASE_HAZARDS).to_numpy() * ratio**PRICE_ELASTICITY
    columns = {"listing_id": np.arange(count), "make": "Acme", "model": model, "trim": None, "fuel": None}
    columns |= {"year": 2020, "odometer_km": 50_000, "value": 10_000.0, "price": 10_000 * ratio}
    return pd.DataFrame(columns | {"posted": posted, "ended": posted + random.exponential(1 / hazard)})


def observe_cars(cars, days, *, has_posting_dates=False):
    """Return the ads that complete crawls on `days` would store for `cars`."""
    days = np.asarray(days)
    first = np.searchsorted(days, cars["posted"])
    last = np.searchsorted(days, cars["ended"]) - 1
    is_seen = first <= last
    first_sighted = to_timestamps(days[first[is_seen]])
    last_sighted = to_timestamps(days[last[is_seen]])
    is_active = last[is_seen] == len(days) - 1
    return cars[is_seen].assign(
        source="site",
        first_seen=to_timestamps(cars.loc[is_seen, "posted"]) if has_posting_dates else first_sighted,
        first_sighted=first_sighted,
        observed_at=first_sighted,
        last_seen=last_sighted,
        last_sighted=last_sighted,
        retired_at=pd.NaT,
        active=is_active,
        is_missing=~is_active,
        is_marked_ended=False,
        crawled=True,
        versioned=False,
    )


def import_snapshots(engine, directory, count=900, days=(-30, -15, 0), mean_days_on_offer=40):
    """Import snapshots of `count` ads, taken `days` after DAY. Return the ads, with the day on which each `ended`."""
    ads = generate_ads(count)
    log_price = np.log(ads["price"].to_numpy(float))
    random = np.random.default_rng(0)
    markup = random.normal(0, 0.08, count)
    ended = days[0] + random.exponential(mean_days_on_offer * np.exp(-PRICE_ELASTICITY * markup))
    ads = ads.assign(price=np.exp(log_price + markup).round().astype(int))
    for day in days:
        import_ads(engine, directory, ads[ended > day], as_of=DAY + timedelta(days=day), snapshot=True)
    return ads.assign(ended=ended)
