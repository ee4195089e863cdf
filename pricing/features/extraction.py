"""Extracts token and numeric features from an input frame. Nothing here depends on prices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from carprice.pricing.features import extra_columns
from carprice.pricing.features.bag_of_words import BagOfWords, tokenize_category, tokenize_list, tokenize_words
from carprice.pricing.features.collector_priors import compute_classic_premiums, get_badge_premium
from carprice.pricing.features.model_priors import get_model_prior
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.input_frame import (
    CATEGORICAL_COLUMNS,
    DAYS_PER_YEAR,
    SPECIFICATION_COLUMNS,
    factorize_tuples,
    fill_missing,
    get_epoch_days,
    get_joined_lists,
    get_numbers,
    get_strings,
)

# The first eight characters of a VIN encode the manufacturer, line, body, engine and often the trim.
VIN_PREFIX_LENGTHS = (3, 5, 8)
MAX_PAIRED_WORDS = 6
NEW_PRICE_PRIOR_FIELD = "model|standing"
COLLECTOR_PREMIUM_FIELD = "model|premium"
EMPTY_MODEL_KEY = "\t"  # the model key of a car with neither make nor model


@dataclass(frozen=True)
class RawFeatures:
    """Features by field name, before encoding. Every array and matrix has one row per car."""

    categorical: dict[str, BagOfWords]
    numeric: dict[str, np.ndarray]
    model_key: np.ndarray  # case-folded make and model, separated by a tab
    registration_day: np.ndarray  # in days since 1970, as is `day`
    day: np.ndarray

    @property
    def age_years(self) -> np.ndarray:
        return (self.day - self.registration_day) / DAYS_PER_YEAR

    def take(self, rows: np.ndarray) -> "RawFeatures":
        return RawFeatures(
            {field: bag.take(rows) for field, bag in self.categorical.items()},
            {field: column[rows] for field, column in self.numeric.items()},
            self.model_key[rows],
            self.registration_day[rows],
            self.day[rows],
        )

    def select_fields(self, *fields: str) -> "RawFeatures":
        return self.drop_fields(*(self.categorical.keys() | self.numeric.keys()) - set(fields))

    def drop_fields(self, *fields: str) -> "RawFeatures":
        bags = {field: bag for field, bag in self.categorical.items() if field not in fields}
        return replace(
            self,
            categorical=bags,
            numeric={name: column for name, column in self.numeric.items() if name not in fields},
        )

    def add_extra_columns(self, columns: Mapping[str, np.ndarray], column_types: Mapping[str, str]) -> "RawFeatures":
        bags = dict(self.categorical)
        numeric = dict(self.numeric)
        for name, column_type in column_types.items():
            column_bags, column_numeric = extra_columns.extract_column_features(name, column_type, columns[name])
            bags |= column_bags
            numeric |= column_numeric
        return replace(self, categorical=bags, numeric=numeric)


def extract_features(cars: pd.DataFrame, default_day: float, trim_vocabulary: TrimVocabulary) -> RawFeatures:
    """Return the features of `cars`. `default_day` replaces a null `seen_at`."""
    make = get_strings(cars, "make")
    model = get_strings(cars, "model")
    codes, names = factorize_tuples(make, model)
    distinct_keys = ["\t".join(name).casefold() for name in names]
    model_key = np.array(distinct_keys, object)[codes]
    bags = {
        field: BagOfWords.from_strings(get_strings(cars, field), tokenize_category) for field in CATEGORICAL_COLUMNS
    }
    model_tokens = ([key] if name[1] else [] for key, name in zip(distinct_keys, names, strict=True))
    bags["model"] = BagOfWords.from_token_lists(model_tokens, codes)
    bags["model|words"] = BagOfWords.from_token_lists((tokenize_words(name[1]) for name in names), codes)
    trim_codes, trim_word_lists = trim_vocabulary.transform(cars)
    bags |= _extract_trim_tokens(model_key, trim_codes, trim_word_lists)
    bags["equipment"] = BagOfWords.from_strings(get_joined_lists(cars, "equipment"), tokenize_list)
    prefix_length = max(VIN_PREFIX_LENGTHS)
    prefixes = np.array([vin[:prefix_length] if len(vin) == 17 else "" for vin in get_strings(cars, "vin")], object)
    bags["vin"] = BagOfWords.from_strings(prefixes, lambda vin: [vin[:end] for end in VIN_PREFIX_LENGTHS if vin])
    numeric = {field: get_numbers(cars, field) for field in ("odometer_km", *SPECIFICATION_COLUMNS)}
    bags |= _extract_engine_tokens(names, codes, numeric["power_kw"])
    priors = [get_model_prior(key) for key in distinct_keys]
    bags["model|shape"] = BagOfWords.from_token_lists((tokenize_category(prior.shape) for prior in priors), codes)
    trim_word_count = bags["trim|words"].count_by_row()
    # A longer trim usually lists more equipment.
    numeric["trim|length"] = np.where(trim_word_count > 0, trim_word_count, np.nan)
    month = fill_missing(get_numbers(cars, "registration_month"), 6.5)
    year = get_numbers(cars, "year")
    registration_day = (year - 1970 + (month - 0.5) / 12) * DAYS_PER_YEAR
    day = fill_missing(get_epoch_days(cars, "seen_at"), default_day)
    features = RawFeatures(bags, numeric, model_key, registration_day, day)
    log_priors = np.array([prior.log_price for prior in priors])[codes]
    premiums = compute_classic_premiums(model_key, year, features.age_years, log_priors)
    premiums += np.array([get_badge_premium(words) for words in trim_word_lists])[trim_codes]
    numeric[NEW_PRICE_PRIOR_FIELD] = log_priors + premiums
    numeric[COLLECTOR_PREMIUM_FIELD] = premiums
    return features


def _extract_engine_tokens(names: list[tuple], name_codes: np.ndarray, power: np.ndarray) -> dict[str, BagOfWords]:
    """Return tokens that pair the exact power with the make and the model, which often identifies a generation."""
    codes, engines = factorize_tuples(name_codes, power.round())
    return {
        f"power_kw|of {scope}": BagOfWords.from_token_lists(
            (
                [] if math.isnan(power_kw) else tokenize_category("\t".join(names[code][:length]) + f" {power_kw:.0f}")
                for code, power_kw in engines
            ),
            codes,
        )
        for scope, length in (("make", 1), ("model", 2))
    }


def _extract_trim_tokens(
    model_key: np.ndarray, codes: np.ndarray, word_lists: list[list[str]]
) -> dict[str, BagOfWords]:
    """Return the words `word_lists[codes]` as one token, singly, in pairs, and paired with the model."""
    model_keys = np.empty(len(word_lists), object)
    model_keys[codes] = model_key
    trims = list(zip(model_keys, word_lists, strict=True))
    token_lists = {
        "trim": ([" ".join([key, *words])] if words else [] for key, words in trims),
        "trim|words": word_lists,
        "trim|pairs": (map(" ".join, combinations(words[:MAX_PAIRED_WORDS], 2)) for words in word_lists),
        "trim|of model": ([f"{key} {word}" for word in words] for key, words in trims),
    }
    return {field: BagOfWords.from_token_lists(tokens, codes) for field, tokens in token_lists.items()}
