"""Decides which cars get no value, and which prices get no rating."""

import numpy as np
import pandas as pd

from carprice.core.ratings import MAX_RATED_PRICE_AGE_DAYS, NOTE_NO_COMPARABLES, NOTE_PRICE_TOO_OLD
from carprice.pricing.features.collector_priors import FULL_PREMIUM_YEARS, is_collector_car
from carprice.pricing.features.encoder import EncodedFeatures
from carprice.pricing.features.extraction import NEW_PRICE_PRIOR_FIELD
from carprice.pricing.input_frame import DAMAGED, DAYS_PER_YEAR, get_strings, to_date
from carprice.pricing.models.ensemble import Ensemble, EnsemblePrediction
from carprice.pricing.models.training_index import compute_model_years
from carprice.pricing.price_index import FORECAST_MONTHS, PriceIndex

MAX_EXTRAPOLATION = 6
MAX_EXTRAPOLATION_UNSEEN_MAKE = 2
MIN_DAMAGED_COUNT = 20
MIN_CLASSIC_COUNT = 20
MAX_INTERVAL_FACTOR = 5
REASON_FEW_DAMAGED = "it is damaged, and this market has too few prices of damaged cars"
REASON_FEW_CLASSICS = "it is a collector's car, and this market has too few prices of classics"
REASON_NO_MAKE_OR_MODEL = "it names no make or model that this market has"
REASON_UNSEEN_MAKE = "this market has no car of this make, and nothing else to judge it by"
REASON_OUT_OF_RANGE = "its age, distance, engine or class is far outside all that this market has"
REASON_WIDE_INTERVAL = f"its value is uncertain by a factor of over {MAX_INTERVAL_FACTOR}"


def find_car_reasons(
    ensemble: Ensemble, cars: pd.DataFrame, encoded: EncodedFeatures, prediction: EnsemblePrediction
) -> np.ndarray:
    """Return, for each car, why it is too unlike the training data to be valued, or None."""
    is_unseen_make = prediction.make_count + prediction.model_count == 0
    fields = ensemble.encoder.numeric_fields
    informative_columns = [
        index for index, field in enumerate(fields) if field in ("power_kw", "engine_cc", NEW_PRICE_PRIOR_FIELD)
    ]
    is_uninformative = is_unseen_make & np.isnan(encoded.numeric[:, informative_columns]).all(axis=1)
    reasons = np.full(len(cars), None, object)
    if ensemble.damaged_count < MIN_DAMAGED_COUNT:
        reasons[get_strings(cars, "condition") == DAMAGED] = REASON_FEW_DAMAGED
    max_distance = np.where(is_unseen_make, MAX_EXTRAPOLATION_UNSEEN_MAKE, MAX_EXTRAPOLATION)
    reasons[prediction.extrapolation_distance > max_distance] = REASON_OUT_OF_RANGE
    reasons[_find_lone_classics(ensemble, cars, encoded, prediction)] = REASON_FEW_CLASSICS
    has_no_make = get_strings(cars, "make")[is_uninformative] == ""
    reasons[is_uninformative] = np.where(has_no_make, REASON_NO_MAKE_OR_MODEL, REASON_UNSEEN_MAKE)
    return reasons


def _find_lone_classics(
    ensemble: Ensemble, cars: pd.DataFrame, encoded: EncodedFeatures, prediction: EnsemblePrediction
) -> list[int]:
    """Return the rows of the collectors' cars that the market could only value as ordinary old cars."""
    newest_classic_day = encoded.day - FULL_PREMIUM_YEARS * DAYS_PER_YEAR
    rows = np.flatnonzero((encoded.registration_day <= newest_classic_day) & (prediction.similar_count == 0))
    if not len(rows):
        return []
    training_index = ensemble.gaussian_process.training_index
    classic_counts = training_index.count_up_to_year(compute_model_years(newest_classic_day[rows]))
    rows = rows[classic_counts < MIN_CLASSIC_COUNT]
    names = get_strings(cars, "make")[rows] + "\t" + get_strings(cars, "model")[rows]
    years = compute_model_years(encoded.registration_day[rows])
    candidates = zip(rows.tolist(), names, years, strict=True)
    return [row for row, name, year in candidates if is_collector_car(name.casefold(), year)]


def add_interval_reasons(reasons: np.ndarray, value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return `reasons` with one for each other car whose interval is too wide. All have shape (n_rows,)."""
    is_bounded = (high <= MAX_INTERVAL_FACTOR * value) & (value <= MAX_INTERVAL_FACTOR * low)
    return np.where(pd.isna(reasons) & ~is_bounded, REASON_WIDE_INTERVAL, reasons)


def add_day_reasons(reasons: np.ndarray, day: np.ndarray, price_index: PriceIndex) -> np.ndarray:
    """Return `reasons` with one for each epoch `day` (n_rows,) that is far from every price of the market."""
    reasons = reasons.copy()
    data_range = f"{to_date(price_index.first_day)} to {to_date(price_index.last_day)}"
    for uncovered_day in np.unique(day[~price_index.covers(day)]):
        reasons[day == uncovered_day] = (
            f"this market has no price within {FORECAST_MONTHS} months of {to_date(uncovered_day)}; "
            f"its prices date from {data_range}"
        )
    return reasons


def find_rating_notes(comparable_count: np.ndarray, price_age_days: np.ndarray) -> np.ndarray:
    """Return why each price gets no rating, or None. Both arguments have shape (n_rows,)."""
    notes = np.full(len(comparable_count), None, object)
    notes[price_age_days > MAX_RATED_PRICE_AGE_DAYS] = NOTE_PRICE_TOO_OLD
    notes[comparable_count == 0] = NOTE_NO_COMPARABLES
    return notes
