"""Multiple hot-deck imputation for partly described cars.

In an ad, a missing value is informative, because sellers omit unfavorable details. In a user's query it is not. A query
row is therefore imputed several times, each time from a training row (the donor) that matches its known fields. The
estimators value the mean of the imputed rows, which is as accurate as the mean of their values and far cheaper.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from carprice.pricing.features.donor_selection import DonorQuery, DonorSelector
from carprice.pricing.features.encoder import DesignMatrix, EncodedFeatures, Encoder
from carprice.pricing.models.training_index import TrainingIndex, compute_model_years
from carprice.pricing.sparse_entries import build_csr, get_entry_rows, select_entries

NEVER_IMPUTED = ("make", "model", "price_kind", "day")
SPARSE_AD_SHARE = 0.005  # the share of ads with the most missing attributes, which are treated as queries
MISSING_YEAR_STD = 0.3  # in log price
MISSING_YEAR_PSEUDO_COUNT = 3


@dataclass(frozen=True)
class ImputedRows:
    design: DesignMatrix  # the mean of each input row's imputations
    years: np.ndarray
    samples: DesignMatrix  # the single imputations of each car at its own age; a complete car has one
    sample_cars: np.ndarray  # the car of each row of `samples`, ascending

    def average_samples(self, values: np.ndarray) -> np.ndarray:
        """Return each car's mean of `values` (n_samples, ...)."""
        counts = np.bincount(self.sample_cars)
        return (np.add.reduceat(values, counts.cumsum() - counts).T / counts).T

    def compute_predictive_variance(self, values: np.ndarray, lacks_year: np.ndarray) -> np.ndarray:
        """Return each car's variance of one more sample around its mean of `values` (n_samples,), in log price.

        For the cars of the mask `lacks_year` it is shrunk toward a prior, as a rare model's few donors say little.
        """
        counts = np.bincount(self.sample_cars)
        deviations = values - self.average_samples(values)[self.sample_cars]
        prior_counts = lacks_year * MISSING_YEAR_PSEUDO_COUNT
        sums = self.average_samples(deviations**2) * counts + prior_counts * MISSING_YEAR_STD**2
        return sums / np.maximum(counts - 1 + prior_counts, 1) * (counts + 1) / counts


@dataclass(frozen=True)
class HotDeckImputer:
    encoder: Encoder
    training_index: TrainingIndex
    max_missing_count: int  # a row with more missing attributes is a query
    is_usually_present: np.ndarray  # (n_attributes,)

    @classmethod
    def fit(cls, encoder: Encoder, training_index: TrainingIndex, encoded: EncodedFeatures) -> Self:
        is_missing = cls(encoder, training_index, 0, np.zeros(0, bool))._find_missing_attributes(encoded)
        max_missing_count = int(np.quantile(is_missing.sum(axis=1), 1 - SPARSE_AD_SHARE))
        return cls(encoder, training_index, max_missing_count, is_missing.mean(axis=0) <= SPARSE_AD_SHARE)

    def impute(self, encoded: EncodedFeatures, car_rows: np.ndarray, groups: np.ndarray) -> ImputedRows:
        """Impute each row of `encoded`: the cars, followed by copies of the cars `car_rows` at other ages.

        `car_rows` has shape (n_rows,). `groups` (n_cars,) holds each car's held-out group.
        """
        vocabulary = self.encoder.vocabulary
        car_count = len(groups)
        # An unseen source is imputed. As an out-of-vocabulary token, it would lose the effect that all sources share.
        encoded = encoded.drop_tokens(self._unseen_source_mask)
        design = self.encoder.build_design_matrix(encoded)
        years = compute_model_years(encoded.registration_day)
        is_missing = self._find_missing_attributes(encoded)
        source_codes = vocabulary.get_category_codes(encoded.categorical, "source")
        has_unseen_source = ("source" in vocabulary.tokens) & (source_codes < 0)
        is_query = has_unseen_source | (is_missing.sum(axis=1) > self.max_missing_count)
        is_missing &= is_query[:, None] | self.is_usually_present
        rows = np.flatnonzero(is_missing.any(axis=1))
        if not len(rows):
            return ImputedRows(design, years, design.take(slice(car_count)), np.arange(car_count))

        model_index = np.where(encoded.is_known_model, encoded.model_index, -1)
        is_present = ~is_missing[:, self._attributes[2]]
        query = DonorQuery(design, is_present, model_index, encoded.make_index, groups[car_rows])
        selected = self._donor_selector.select_donors(query, car_rows[rows], years[rows])
        donors = np.full((2, len(design), selected[0].shape[1]), -1)
        donors[:, rows] = selected
        has_donor = donors[0] >= 0
        if not years.all():
            years[years == 0] = self._average_years(donors[0, years == 0])

        # Each result row has a run of donors: all those of an input row, then one for each sample.
        is_sample = has_donor[:car_count].copy()
        is_sample[:, 0] = True
        sample_cars = is_sample.nonzero()[0]
        sample_donors = donors[:, :car_count][:, is_sample]
        is_imputed_sample = sample_donors[0] >= 0
        input_rows = np.concatenate([np.arange(len(design)), sample_cars])
        filled = self._fill_with_means(
            design.take(input_rows),
            is_missing[input_rows],
            np.hstack([donors[:, has_donor], sample_donors[:, is_imputed_sample]]),
            np.concatenate([has_donor.sum(axis=1), is_imputed_sample]),
        )
        return ImputedRows(filled.take(slice(len(design))), years, filled.take(slice(len(design), None)), sample_cars)

    def _average_years(self, donors: np.ndarray) -> np.ndarray:
        """Return the rounded mean of the known years of each row of `donors`, or 0 if there is none."""
        years = self.training_index.get_years(donors) * (donors >= 0)
        return np.rint(years.sum(axis=1) / np.maximum((years > 0).sum(axis=1), 1))

    def _find_missing_attributes(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return a mask (n_rows, n_attributes) of the missing attributes that may be imputed."""
        attributes, token_attributes, numeric_attributes = self._attributes
        present = np.zeros((len(encoded), len(attributes)), bool)
        present[get_entry_rows(encoded.categorical), token_attributes[encoded.categorical.indices]] = True
        present[:, numeric_attributes] |= ~self.encoder.get_missing_mask(encoded)
        return ~present & [attribute not in NEVER_IMPUTED for attribute in attributes]

    def _fill_with_means(
        self, design: DesignMatrix, is_missing: np.ndarray, donors: np.ndarray, donor_counts: np.ndarray
    ) -> DesignMatrix:
        """Return `design` with the attributes `is_missing` set to the mean of each row's next `donor_counts` donors.

        `donors` has shape (2, n_donors): the training rows for all attributes but `source`, and those for `source`.
        """
        _, token_attributes, numeric_attributes = self._attributes
        # A training row that has both roles is taken twice, each time with the tokens of one role.
        keys, columns = np.unique((2 * donors.T + [0, 1]).ravel(), return_inverse=True)
        donor_rows, is_source_donor = np.divmod(keys, 2)
        donor_design = self.training_index.design.take(donor_rows)
        tokens = donor_design.categorical
        tokens = select_entries(tokens, self._token_roles[tokens.indices] == is_source_donor[get_entry_rows(tokens)])
        weights = (1 / np.maximum(donor_counts, 1).astype(np.float32)).repeat(2 * donor_counts)
        averaging = build_csr(weights, columns.astype(np.int32), 2 * donor_counts, len(keys))

        mean_tokens = averaging @ tokens
        mean_tokens.data *= is_missing[get_entry_rows(mean_tokens), token_attributes[mean_tokens.indices]]
        mean_numeric = averaging @ (donor_design.numeric * (is_source_donor == 0)[:, None])
        numeric = np.where(is_missing[:, numeric_attributes], mean_numeric, design.numeric)
        return DesignMatrix(design.categorical + mean_tokens, numeric)

    @cached_property
    def _donor_selector(self) -> DonorSelector:
        return DonorSelector(self.encoder, self.training_index)

    @cached_property
    def _token_roles(self) -> np.ndarray:
        """For each token column: 1 if a source donor supplies it, 0 if another donor does, and -1 for damage."""
        vocabulary = self.encoder.vocabulary
        return vocabulary.make_field_mask("source").astype(np.int8) - vocabulary.damage_mask

    @cached_property
    def _unseen_source_mask(self) -> np.ndarray:
        return self.encoder.vocabulary.make_field_mask("source") & (self.encoder.vocabulary.counts == 0)

    @cached_property
    def _attributes(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The attribute names, such as "trim", and the attribute index of each token column and each numeric column."""
        vocabulary = self.encoder.vocabulary
        field_attributes = [field.partition("|")[0] for field in vocabulary.fields] + self.encoder.design_fields
        attributes = list(dict.fromkeys(field_attributes))
        indices = np.array([attributes.index(attribute) for attribute in field_attributes])
        return attributes, indices[vocabulary.field_of_column], indices[len(vocabulary.fields) :]
