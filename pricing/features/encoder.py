"""Encodes raw features with one market's vocabulary, and standardizes the numeric ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from carprice.pricing.features.bag_of_words import BagOfWords
from carprice.pricing.features.extraction import COLLECTOR_PREMIUM_FIELD, NEW_PRICE_PRIOR_FIELD, RawFeatures
from carprice.pricing.input_frame import DAMAGED, DAYS_PER_YEAR, factorize_strings
from carprice.pricing.sparse_entries import build_csr, find_entry_rows, select_entries, take_rows

# The first two columns of every numeric matrix.
AGE_COLUMN = 0
ODOMETER_COLUMN = 1
AGE_OFFSET_YEARS = 1.5  # added to every age, since next year's models are on sale this year
AGE_ODOMETER_CORRELATION = 0.7
MAX_TOKENS_PER_FIELD = 50_000
MAX_ROWS_WITH_SINGLETON_TOKENS = 20_000  # in a larger market, they would multiply the vocabulary for little gain
YEAR_BAND_LENGTH = 4  # a power of 2
NAME_FIELDS = ("make", "model")
MIN_DAY_FEATURE_SPAN_DAYS = 120
# Values refer to the newest day. If it has few prices, an unclipped day would put it far from every comparable.
DAY_CLIP_QUANTILES = (0.02, 0.98)
EXTRAPOLATION_FIELDS = ("age", "odometer_km", "power_kw", "engine_cc", NEW_PRICE_PRIOR_FIELD)
PRIOR_CLIP_MARGIN = 1.0  # log units beyond the training range of the new-price prior at which it is clipped
MIN_PRIOR_SCALE = 0.35  # otherwise a market of a few similar models would abstain on every other model
MIN_PREMIUM_SCALE = 0.25  # otherwise a market's few collectors' cars would be far from every comparable


@dataclass(frozen=True)
class EncodedFeatures:
    """Features in a market's vocabulary, before imputation and scaling. Every field has one row per car."""

    categorical: sparse.csr_array
    numeric: np.ndarray  # unscaled, NaN where missing; age is derived from the next two fields
    registration_day: np.ndarray
    day: np.ndarray
    model_index: np.ndarray  # index in `Encoder.model_keys`; for an unseen model, that of the next key in sort order
    is_known_model: np.ndarray  # whether the make and model occur in the training data
    make_index: np.ndarray  # index among the make tokens, or -1

    def __len__(self) -> int:
        return len(self.day)

    def take(self, rows: np.ndarray | slice) -> "EncodedFeatures":
        dense_fields = {field: column[rows] for field, column in vars(self).items() if field != "categorical"}
        return EncodedFeatures(take_rows(self.categorical, rows), **dense_fields)

    def drop_tokens(self, column_mask: np.ndarray) -> "EncodedFeatures":
        """Return these rows without the token columns in `column_mask` (n_columns,)."""
        is_dropped = column_mask[self.categorical.indices]
        return replace(self, categorical=select_entries(self.categorical, ~is_dropped)) if is_dropped.any() else self

    def with_day(self, day: float) -> "EncodedFeatures":
        return replace(self, day=np.full(len(self), day))


@dataclass(frozen=True)
class DesignMatrix:
    """The estimators' input: sparse token columns and dense numeric columns."""

    categorical: sparse.csr_array
    numeric: np.ndarray  # standardized and imputed, followed by the missing-value indicators

    def __len__(self) -> int:
        return len(self.numeric)

    def take(self, rows: np.ndarray | slice) -> "DesignMatrix":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return DesignMatrix(take_rows(self.categorical, rows), self.numeric[rows])


@dataclass(frozen=True)
class Vocabulary:
    """One column per token of the training rows, and one out-of-vocabulary column per field."""

    tokens: dict[str, list[str]]
    counts: np.ndarray  # training rows per column

    @classmethod
    def fit(cls, bags: dict[str, BagOfWords]) -> Self:
        tokens = {}
        counts = []
        for field, bag in bags.items():
            token_counts = bag.count_by_token()
            if token_counts.any() or field in NAME_FIELDS:
                keeps_singletons = field in NAME_FIELDS or len(bag.codes) <= MAX_ROWS_WITH_SINGLETON_TOKENS
                frequent = np.flatnonzero(token_counts >= (1 if keeps_singletons else 2))
                ranked = sorted(frequent, key=lambda column: (-token_counts[column], bag.tokens[column]))
                selected = ranked[:MAX_TOKENS_PER_FIELD]
                tokens[field] = [bag.tokens[column] for column in selected]
                counts += [*token_counts[selected], 0]
        return cls(tokens, np.array(counts, np.int32))

    @cached_property
    def fields(self) -> list[str]:
        return list(self.tokens)

    @cached_property
    def first_columns(self) -> dict[str, int]:
        sizes = [len(tokens) + 1 for tokens in self.tokens.values()]
        return dict(zip(self.tokens, accumulate(sizes, initial=0), strict=False))

    @cached_property
    def damage_mask(self) -> np.ndarray:
        return self.make_token_mask("condition", DAMAGED)

    @cached_property
    def damaged_count(self) -> int:
        """The number of damaged cars in the training data."""
        return int(self.counts[self.damage_mask].sum())

    @cached_property
    def field_of_column(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.tokens)), [len(tokens) + 1 for tokens in self.tokens.values()])

    @cached_property
    def columns_by_frequency(self) -> np.ndarray:
        """The column indices, most frequent first."""
        return np.argsort(-self.counts, kind="stable")

    @cached_property
    def _columns(self) -> dict[str, dict[str, int]]:
        return {field: dict(zip(tokens, count(), strict=False)) for field, tokens in self.tokens.items()}

    def make_field_mask(self, *fields: str) -> np.ndarray:
        """Return a mask (n_columns,) of the columns that belong to `fields`."""
        return np.array([field in fields for field in self.fields])[self.field_of_column]

    def make_token_mask(self, field: str, token: str) -> np.ndarray:
        """Return a mask (n_columns,) of the column of `token`. It is all False if the token is out of vocabulary."""
        mask = np.zeros(len(self.counts), bool)
        if token in self._columns.get(field, ()):
            mask[self.first_columns[field] + self._columns[field][token]] = True
        return mask

    def find_damaged_rows(self, categorical: sparse.csr_array) -> np.ndarray:
        is_damaged = np.zeros(categorical.shape[0], bool)
        is_damaged[find_entry_rows(categorical, self.damage_mask[categorical.indices])] = True
        return is_damaged

    def find_rows_without_model(self, categorical: sparse.csr_array) -> np.ndarray:
        """Return a mask (n_rows,) of the rows that name no model, in or out of vocabulary."""
        lacks_model = np.ones(categorical.shape[0], bool)
        offsets = categorical.indices - self.first_columns["model"]
        lacks_model[find_entry_rows(categorical, (offsets >= 0) & (offsets <= len(self.tokens["model"])))] = False
        return lacks_model

    @cached_property
    def named_model_count(self) -> int:
        """The number of training rows that name a model."""
        return int(self.counts[self.make_field_mask("model")].sum())

    def get_category_codes(self, categorical: sparse.csr_array, field: str) -> np.ndarray:
        """Return each row's token index within `field`, or -1 if it is missing or out of vocabulary."""
        codes = np.full(categorical.shape[0], -1, np.int32)
        if field in self.tokens:
            start = self.first_columns[field]
            columns = categorical.indices
            in_field = (columns >= start) & (columns < start + len(self.tokens[field]))
            codes[find_entry_rows(categorical, in_field)] = columns[in_field] - start
        return codes

    def transform(self, bags: dict[str, BagOfWords], row_count: int) -> sparse.csr_array:
        """Return the weighted token matrix, of shape (row_count, n_columns)."""
        columns = []
        for field, token_columns in self._columns.items():
            start = self.first_columns[field]
            bag_columns = [start + token_columns.get(token, len(token_columns)) for token in bags[field].tokens]
            columns.append(np.array(bag_columns, np.int32)[bags[field].distinct_rows.indices])
        offsets = [bags[field].distinct_rows.indptr for field in self.tokens]
        token_counts = np.concatenate([offset[1:] - offset[:-1] for offset in offsets])
        # Downweight the tokens of rows that have many.
        weights = (np.maximum(token_counts, 1).astype(np.float32) ** np.float32(-0.5)).repeat(token_counts)
        if row_count == 1 and len(token_counts) == len(offsets):  # every field has only that row's tokens
            categorical = build_csr(weights, np.concatenate(columns), np.array([len(weights)]), len(self.counts))
        else:
            # Each row sums one distinct row of every field.
            first_codes = accumulate((len(offset) - 1 for offset in offsets), initial=0)
            codes = np.column_stack([bags[field].codes + next(first_codes) for field in self.tokens]).ravel()
            field_counts = np.full(row_count, len(offsets))
            selection = build_csr(np.ones(len(codes), np.float32), codes, field_counts, len(token_counts))
            categorical = selection @ build_csr(weights, np.concatenate(columns), token_counts, len(self.counts))
        categorical.sum_duplicates()
        np.sqrt(categorical.data, out=categorical.data)
        return categorical


@dataclass(frozen=True)
class Encoder:
    """The vocabulary, transforms and scaling learned from one market's training rows."""

    vocabulary: Vocabulary
    model_keys: np.ndarray  # sorted
    numeric_fields: list[str]  # the columns of `EncodedFeatures.numeric`; the odometer is first
    sqrt_mask: np.ndarray  # this and the following arrays have one column each for age, `numeric_fields` and the day
    training_range: np.ndarray
    clip_bounds: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    medians: np.ndarray  # one row per model, then one for the market; used to impute missing values
    has_missing_indicator: np.ndarray  # whether missing values are frequent enough to get an indicator column
    year_band_length: int = 1  # in the sort keys of `TrainingIndex`; 1 in format 1

    @classmethod
    def fit(cls, features: RawFeatures) -> Self:
        numeric_fields = [
            name for name, column in features.numeric.items() if name == "odometer_km" or _has_variance(column)
        ]
        model_index, model_keys = pd.factorize(features.model_key, sort=True)
        numeric = np.column_stack([features.numeric[name] for name in numeric_fields])
        raw = _add_age_and_day(numeric, features.registration_day, features.day)
        has_indicator = (np.isnan(raw).mean(axis=0) > 0.005) & (np.isnan(raw).sum(axis=0) >= 5)
        raw[:, np.isnan(raw).all(axis=0)] = 0

        training_range = np.nanquantile(raw, [0.001, 0.999], axis=0)
        bounds = training_range.copy()
        bounds[:, -1] = np.quantile(raw[:, -1], DAY_CLIP_QUANTILES)
        table = pd.DataFrame(raw.clip(*bounds))
        sqrt_mask = (bounds[0] >= 0) & (table.skew().to_numpy() > 1)
        fields = np.array(["age", *numeric_fields, "day"])
        is_prior = np.isin(fields, [NEW_PRICE_PRIOR_FIELD, COLLECTOR_PREMIUM_FIELD])
        sqrt_mask[[AGE_COLUMN, ODOMETER_COLUMN]] = True
        sqrt_mask[-1] = False
        sqrt_mask[is_prior] = False
        bounds[:, is_prior] += [[-PRIOR_CLIP_MARGIN], [PRIOR_CLIP_MARGIN]]
        # Depreciation continues beyond the highest age and odometer in the training data.
        bounds[:, [AGE_COLUMN, ODOMETER_COLUMN]] = [0, 0], 2 * bounds[1, [AGE_COLUMN, ODOMETER_COLUMN]]
        table = pd.DataFrame(_apply_sqrt(raw.clip(*bounds), sqrt_mask))
        medians = pd.concat([table.groupby(model_index).median().fillna(table.median()), table.median().to_frame().T])
        scale = table.std().to_numpy(copy=True)
        scale[~(scale > 1e-9)] = np.inf
        scale = np.maximum(scale, (fields == COLLECTOR_PREMIUM_FIELD) * MIN_PREMIUM_SCALE)
        if np.ptp(bounds[:, -1]) < MIN_DAY_FEATURE_SPAN_DAYS:
            scale[-1] = np.inf
        vocabulary = Vocabulary.fit(features.categorical)
        return cls(
            vocabulary,
            model_keys,
            numeric_fields,
            sqrt_mask,
            training_range,
            bounds,
            table.mean().to_numpy(),
            scale,
            medians.to_numpy(),
            has_indicator,
            YEAR_BAND_LENGTH,
        )

    def has_same_fields(self, other: "Encoder") -> bool:
        return self.vocabulary.fields == other.vocabulary.fields and self.design_fields == other.design_fields

    def transform(self, features: RawFeatures) -> EncodedFeatures:
        codes, distinct = factorize_strings(features.model_key)
        model_indices = np.searchsorted(self.model_keys, distinct).clip(max=len(self.model_keys) - 1)
        categorical = self.vocabulary.transform(features.categorical, len(codes))
        return EncodedFeatures(
            categorical,
            np.column_stack([features.numeric[name] for name in self.numeric_fields]).astype(np.float32),
            features.registration_day,
            features.day,
            model_indices[codes].astype(np.int32),
            (self.model_keys[model_indices] == distinct)[codes],
            self.vocabulary.get_category_codes(categorical, "make"),
        )

    def build_design_matrix(self, encoded: EncodedFeatures) -> DesignMatrix:
        """Standardize the numeric features, and impute missing ones from the median of the car's model."""
        raw = _add_age_and_day(encoded.numeric, encoded.registration_day, encoded.day)
        is_missing = np.isnan(raw)
        medians = self.medians[np.where(encoded.is_known_model, encoded.model_index, -1)]
        transformed = _apply_sqrt(raw.clip(*self.clip_bounds), self.sqrt_mask)
        deviations = np.where(is_missing, 0, transformed - medians) / self.scale
        # Impute a missing age from the odometer, and a missing odometer from the age.
        deviations[:, :2] += is_missing[:, :2] * AGE_ODOMETER_CORRELATION * deviations[:, 1::-1]
        standardized = (medians - self.center) / self.scale + deviations
        numeric = np.hstack([standardized, is_missing[:, self.has_missing_indicator]], dtype=np.float32)
        return DesignMatrix(encoded.categorical, numeric)

    def get_missing_mask(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return a mask with the shape of `DesignMatrix.numeric` that is True where the input value is missing."""
        is_missing = np.isnan(_add_age_and_day(encoded.numeric, encoded.registration_day, encoded.day))
        return np.hstack([is_missing, is_missing[:, self.has_missing_indicator]])

    def compute_extrapolation_distance(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return how many standard deviations each row lies outside the training range, over EXTRAPOLATION_FIELDS."""
        columns, scale, bounds = self._extrapolation_settings
        raw = _add_age_and_day(encoded.numeric, encoded.registration_day, encoded.day)[:, columns]
        values = _apply_sqrt(np.maximum(raw, 0), self.sqrt_mask[columns])
        return np.fmax.reduce(np.abs(values - values.clip(*bounds)) / scale, axis=1, initial=0)

    @cached_property
    def _extrapolation_settings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns of EXTRAPOLATION_FIELDS, their scale and their transformed training range."""
        fields = np.array(self.design_fields[: len(self.scale)])
        scale = np.maximum(self.scale, (fields == NEW_PRICE_PRIOR_FIELD) * MIN_PRIOR_SCALE)
        columns = np.flatnonzero(np.isin(fields, EXTRAPOLATION_FIELDS))
        return columns, scale[columns], _apply_sqrt(self.training_range, self.sqrt_mask)[:, columns]

    @cached_property
    def design_fields(self) -> list[str]:
        """The field name of each column of `DesignMatrix.numeric`."""
        fields = ["age", *self.numeric_fields, "day"]
        return fields + [
            field for field, has_indicator in zip(fields, self.has_missing_indicator, strict=True) if has_indicator
        ]


def _has_variance(column: np.ndarray) -> bool:
    present = column[np.isfinite(column)]
    return len(present) >= 5 and present.min() < present.max()


def _add_age_and_day(numeric: np.ndarray, registration_day: np.ndarray, day: np.ndarray) -> np.ndarray:
    return np.column_stack([(day - registration_day) / DAYS_PER_YEAR + AGE_OFFSET_YEARS, numeric, day])


def _apply_sqrt(raw: np.ndarray, sqrt_mask: np.ndarray) -> np.ndarray:
    return np.where(sqrt_mask, np.sqrt(np.abs(raw)), raw)
