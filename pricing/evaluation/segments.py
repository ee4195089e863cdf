"""Market segments for error breakdowns, each as an ordered categorical."""

from itertools import pairwise

import numpy as np
import pandas as pd

from carprice.pricing.evaluation.feature_table import compute_calendar_ages
from carprice.pricing.input_frame import get_strings

MAX_MAKES = 20
MAX_PRICE_BANDS = 8
MIN_SEGMENT_SIZE = 20
AGE_EDGES = (1, 3, 6, 10, 15, 25)


def segment_by_make(cars: pd.DataFrame) -> pd.Series:
    make = pd.Series(get_strings(cars, "make"), cars.index)
    counts = make[make != ""].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    frequent_makes = list(counts[counts >= min(MIN_SEGMENT_SIZE, len(cars) / 10)].index[:MAX_MAKES])
    segments = make.where(make.isin(frequent_makes), "Other makes").mask(make == "", "Not stated")
    return segments.astype(pd.CategoricalDtype(list(dict.fromkeys([*frequent_makes, "Other makes", "Not stated"]))))


def segment_by_price_band(value: pd.Series) -> pd.Series:
    """Bin by predicted value. Binning by price would put the bargains in the lowest band and make it look biased."""
    band_count = np.clip(len(value) // (2 * MIN_SEGMENT_SIZE), 2, MAX_PRICE_BANDS)
    edges = sorted({float(f"{edge:.2g}") for edge in value.quantile(np.arange(1, band_count) / band_count)})
    inner_labels = [f"{low:,.0f} to {high:,.0f}" for low, high in pairwise(edges)]
    labels = [f"Under {edges[0]:,.0f}", *inner_labels, f"{edges[-1]:,.0f} or more"]
    return pd.cut(value, [-np.inf, *edges, np.inf], right=False, labels=labels)


def segment_by_age(cars: pd.DataFrame) -> pd.Series:
    inner_labels = [f"{low} to {high - 1} years" for low, high in pairwise(AGE_EDGES)]
    labels = ["Under 1 year", *inner_labels, f"{AGE_EDGES[-1]} years or more"]
    ages = pd.Series(compute_calendar_ages(cars), cars.index)
    segments = pd.cut(ages, [-np.inf, *AGE_EDGES, np.inf], right=False, labels=labels)
    return segments.cat.add_categories("Not stated").fillna("Not stated")
