"""Finds the values of an ad that its market shows to be typing errors or a form's defaults. They count as missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.features.collector_priors import CLASSIC_YEARS
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.features.token_table import TokenTable
from carprice.pricing.input_frame import DAYS_PER_YEAR, factorize_strings

# Where a form requires a year, some sellers of old cars enter the current one. Few real cars exceed these limits.
ODOMETER_ALLOWANCE_KM = 50_000
MAX_KM_PER_YEAR = 50_000
MAX_IMPLAUSIBLE_YEAR_SHARE = 0.01
FUTURE_TOLERANCE_DAYS = 31
# Where a form offers a list of readings, some sellers keep the first. Others type thousands of km as km.
MIN_USED_YEARS = 5
RARE_KM_PER_YEAR = 700
MAX_RARE_ODOMETER_SHARE = 0.007  # twice that of markets with real collectors' cars
MIN_RARE_ODOMETER_COUNT = 20
MIN_KM_PER_YEAR = 1_500
ENGINE_FIELDS = ("power_kw", "engine_cc")
MIN_MODEL_COUNT = 5
ENGINE_QUANTILE = 0.1  # from either end
ENGINE_MARGIN = 3  # the factor beyond those quantiles; a model's fastest version is within it


@dataclass(frozen=True)
class PlausibilityLimits:
    drops_future_years: bool  # not where most such cars are next year's models
    drops_low_odometers: bool
    engine_limits: TokenTable  # by model: the lower limits of ENGINE_FIELDS, then the upper ones

    @classmethod
    def fit(cls, features: RawFeatures) -> Self:
        age_years = features.age_years
        is_implausible = has_implausible_year(features)
        is_future = _has_future_year(features)
        drops_future_years = (
            is_implausible.mean() > MAX_IMPLAUSIBLE_YEAR_SHARE
            and (is_future & is_implausible).sum() > is_future.sum() / 2
        )
        is_used = (age_years >= MIN_USED_YEARS) & (age_years < CLASSIC_YEARS)
        rare_count = (is_used & _has_low_odometer(features, RARE_KM_PER_YEAR)).sum()
        drops_low_odometers = rare_count >= max(MAX_RARE_ODOMETER_SHARE * is_used.sum(), MIN_RARE_ODOMETER_COUNT)
        return cls(bool(drops_future_years), bool(drops_low_odometers), _fit_engine_limits(features))

    def drop_values(self, features: RawFeatures, is_ad: np.ndarray) -> None:
        """Set the implausible values in the rows of `is_ad` (n_rows,) to missing, in place."""
        if self.drops_future_years:
            features.registration_day[_has_future_year(features) & is_ad] = np.nan
        numeric = features.numeric
        if self.drops_low_odometers:
            is_low = _has_low_odometer(features, MIN_KM_PER_YEAR) & is_ad
            numeric["odometer_km"] = np.where(is_low, np.nan, numeric["odometer_km"])
        codes, model_keys = factorize_strings(features.model_key)
        limits = self.engine_limits.get_values(model_keys, np.nan)
        for field, lower, upper in zip(ENGINE_FIELDS, *np.split(limits.T, 2), strict=True):
            is_outside = ((numeric[field] < lower[codes]) | (numeric[field] > upper[codes])) & is_ad
            if is_outside.any():
                numeric[field] = np.where(is_outside, np.nan, numeric[field])
                for name in [name for name in features.categorical if name.startswith(f"{field}|")]:
                    features.categorical[name] = features.categorical[name].clear_rows(is_outside)


def has_implausible_year(features: RawFeatures) -> np.ndarray:
    """Return a mask of the cars whose odometer is too high for their age."""
    return features.numeric["odometer_km"] > ODOMETER_ALLOWANCE_KM + MAX_KM_PER_YEAR * features.age_years.clip(0)


def _has_future_year(features: RawFeatures) -> np.ndarray:
    return features.age_years < -FUTURE_TOLERANCE_DAYS / DAYS_PER_YEAR


def _has_low_odometer(features: RawFeatures, km_per_year: float) -> np.ndarray:
    age_years = features.age_years
    return (age_years >= MIN_USED_YEARS) & (features.numeric["odometer_km"] < km_per_year * age_years)


def _fit_engine_limits(features: RawFeatures) -> TokenTable:
    has_model = features.categorical["model"].count_by_row() > 0
    table = pd.DataFrame({field: features.numeric[field][has_model] for field in ENGINE_FIELDS})
    groups = table.groupby(features.model_key[has_model])
    is_frequent = groups.count() >= MIN_MODEL_COUNT
    # Rounding inward keeps a small group's own outlier from setting its limit.
    lower = groups.quantile(ENGINE_QUANTILE, interpolation="higher").where(is_frequent) / ENGINE_MARGIN
    upper = groups.quantile(1 - ENGINE_QUANTILE, interpolation="lower").where(is_frequent) * ENGINE_MARGIN
    return TokenTable.build(lower.index, np.hstack([lower, upper]))
