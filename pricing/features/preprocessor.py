"""Converts an input frame to raw features, with the settings that one model learned in training."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from carprice.pricing.features.bag_of_words import BagOfWords, tokenize_category
from carprice.pricing.features.extra_columns import parse_columns
from carprice.pricing.features.extraction import RawFeatures, extract_features
from carprice.pricing.features.plausibility import MAX_IMPLAUSIBLE_YEAR_SHARE, PlausibilityLimits, has_implausible_year
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.features.version_years import VersionYears
from carprice.pricing.input_frame import DEFAULT_PRICE_KIND, get_strings

MIN_ROWS_PER_PRICE_KIND = 10
DEALERS_SOURCE = "(dealers)"  # the source token that all dealers share
MAX_SAMPLE_SIZE = 200_000


def select_price_kinds(input_kinds: np.ndarray) -> list[str]:
    """Return the price kinds that have enough rows. The first is the default for cars of any other kind."""
    counts = pd.Series(np.where(input_kinds == "", DEFAULT_PRICE_KIND, input_kinds)).value_counts()
    ranked = sorted(counts.index, key=lambda kind: (-counts[kind], kind))
    kinds = [kind for kind in ranked if counts[kind] >= MIN_ROWS_PER_PRICE_KIND] or ranked[:1]
    return sorted(kinds, key=lambda kind: kind != DEFAULT_PRICE_KIND)


@dataclass(frozen=True)
class Preprocessor:
    default_day: float  # used where `seen_at` is null
    price_kinds: list[str]
    extra_column_types: dict[str, str]  # extra column -> type
    drops_implausible_years: bool
    trim_vocabulary: TrimVocabulary
    dealer_sources: list[str]
    limits: PlausibilityLimits | None = None  # both are None before `fit_transform`, and in format 1
    version_years: VersionYears | None = None

    def fit_transform(self, cars: pd.DataFrame, rows: np.ndarray) -> tuple[Self, RawFeatures]:
        """Learn which values are plausible from the training `rows` of `cars`, and return the features of `cars`."""
        features = self.transform(cars)
        sample_rows = rows[:: math.ceil(len(rows) / MAX_SAMPLE_SIZE)]
        sample = features.take(sample_rows)
        drops_implausible_years = bool(has_implausible_year(sample).mean() > MAX_IMPLAUSIBLE_YEAR_SHARE)
        fitted = replace(self, drops_implausible_years=drops_implausible_years, limits=PlausibilityLimits.fit(sample))
        fitted._drop_implausible_values(features, cars)
        version_years = VersionYears.fit(features.take(sample_rows))
        features.numeric.update(version_years.transform(features))
        return replace(fitted, version_years=version_years), features

    def resolve_price_kinds(self, cars: pd.DataFrame) -> np.ndarray:
        """Return the price kind to predict for each car: its own if the model has it, else the default."""
        input_kinds = get_strings(cars, "price_kind")
        return np.where(
            (input_kinds[:, None] == np.array(self.price_kinds, object)).any(axis=1), input_kinds, self.price_kinds[0]
        )

    def encode_sources(self, cars: pd.DataFrame) -> BagOfWords:
        """Return each car's source token. A marketplace has its own, so that only its price level counts."""
        return BagOfWords.from_strings(
            get_strings(cars, "source"),
            lambda source: tokenize_category(DEALERS_SOURCE if source in self._dealer_source_set else source),
        )

    def transform(self, cars: pd.DataFrame) -> RawFeatures:
        features = extract_features(cars, self.default_day, self.trim_vocabulary)
        features.categorical["source"] = self.encode_sources(cars)
        self._drop_implausible_values(features, cars)
        if self.version_years:
            features.numeric.update(self.version_years.transform(features))
        features.categorical["price_kind"] = BagOfWords.from_strings(self.resolve_price_kinds(cars), tokenize_category)
        columns = parse_columns(get_strings(cars, "extras"), self.extra_column_types)
        return features.add_extra_columns(columns, self.extra_column_types)

    def _drop_implausible_values(self, features: RawFeatures, cars: pd.DataFrame) -> None:
        is_ad = get_strings(cars, "source") != ""  # a typed car is taken as typed
        if self.drops_implausible_years:
            features.registration_day[has_implausible_year(features) & is_ad] = np.nan
        if self.limits:
            self.limits.drop_values(features, is_ad)

    @cached_property
    def _dealer_source_set(self) -> frozenset[str]:
        return frozenset(self.dealer_sources)
