"""Estimates each dealer's markup over the market, which is removed from its prices before training.

A source is a marketplace if it is large enough to be a market of its own or names many sellers, and its price level
then counts. Any other source is a dealer, as is each seller that a column of `extras` names within a source.
"""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from carprice.pricing.features.encoder import NAME_FIELDS, DesignMatrix, Encoder
from carprice.pricing.features.extra_columns import parse_columns
from carprice.pricing.features.extraction import RawFeatures
from carprice.pricing.input_frame import DEFAULT_PRICE_KIND
from carprice.pricing.models.ridge import Ridge, compute_robust_weights, solve_weighted_ridge

# (row count, share of its segment): a source that reaches both numbers of any pair is a marketplace.
MARKETPLACE_THRESHOLDS = ((1_000, 0.0), (300, 0.15), (0, 0.5))
MIN_MARKETPLACE_SELLER_COUNT = 20  # more than the branches of most dealers
MAX_PERIOD_GAP_DAYS = 90
MAX_SAMPLE_SIZE = 60_000
MIN_SELLER_COUNT = 8  # a column with fewer values holds types of seller
# The first pass uses these alone, so that the fields that a dealer omits cannot absorb its markup.
BASIC_FIELDS = ("make", "model", "price_kind", "condition", "odometer_km", "power_kw")
SELLER_FIELDS = ("source", "city", "trim|length", "trim|year")
MAX_DEALER_TOKEN_SHARE = 0.6
TOKEN_WEIGHT = 0.7
# Ridge penalties, in rows.
CELL_PENALTY = 0.02
MARKUP_PENALTY = 1
LARGE_SOURCE_PENALTY_PER_ROW = 0.05  # centers the source effects on the largest sources

_SELLER_NAME_PATTERN = re.compile(
    r"[\W_]*(seller|dealer(ship)?|vendor|advertiser|showroom|garage|h(ä|ae)ndler|anbieter|verk(ä|ae)ufer|vendeur"
    r"|vendedor|venditore|concession\w*|concesionario|verkoper|sprzedawca)[\W_]*(name|id|nom|nombre|nome)?",
    re.IGNORECASE,
)


def select_seller_columns(extras: np.ndarray, names: list[str], price_kind: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of `extras` that identify who asks each price. A price that a buyer paid has no markup."""
    columns = parse_columns(extras, [name for name in names if _SELLER_NAME_PATTERN.fullmatch(name)])
    return {
        name: values
        for name, values in columns.items()
        if len(set(values)) >= MIN_SELLER_COUNT and np.mean(price_kind[values != ""] == DEFAULT_PRICE_KIND) > 0.5
    }


def estimate_markups(
    features: RawFeatures,
    target: np.ndarray,
    price_kind: np.ndarray,
    source: np.ndarray,
    seller_columns: Mapping[str, np.ndarray],
) -> tuple[list[str], np.ndarray]:
    """Return the sources that are dealers, and the markup in each log price of `target`. Arrays are (n_rows,)."""
    segment = _assign_segments(features.day, price_kind)
    seller = sum(seller_columns.values(), np.full(len(target), "", object))
    dealer_sources = _find_dealer_sources(source, segment, seller)
    if not dealer_sources and not seller_columns:
        return [], np.zeros(len(target))
    is_dealer_source = pd.Series(source).isin(dealer_sources).to_numpy()
    source_effects, seller_effects = _fit_effects(features, target, segment, source, seller, is_dealer_source)
    source_markups = _center_by_group(source_effects, segment) * is_dealer_source
    return dealer_sources, source_markups + _center_by_group(seller_effects, source)


def _assign_segments(day: np.ndarray, price_kind: np.ndarray) -> np.ndarray:
    """Return a code per price kind and period without a long gap. Only prices of one segment are comparable."""
    days, inverse = np.unique(day, return_inverse=True)
    period = np.r_[0, np.cumsum(np.diff(days) > MAX_PERIOD_GAP_DAYS)][inverse]
    return _combine_codes(period, price_kind)


def _find_dealer_sources(source: np.ndarray, segment: np.ndarray, seller: np.ndarray) -> list[str]:
    table = pd.DataFrame({"source": source, "share": _compute_segment_shares(source, segment)})
    sizes = table[table["source"] != ""].groupby("source")["share"].agg(["size", "mean"])
    is_marketplace = np.any(
        [(sizes["size"] >= count) & (sizes["mean"] > share) for count, share in MARKETPLACE_THRESHOLDS], axis=0
    )
    is_named = seller != ""
    seller_counts = pd.Series(seller[is_named]).groupby(source[is_named]).nunique()
    is_marketplace |= sizes.index.isin(seller_counts.index[seller_counts >= MIN_MARKETPLACE_SELLER_COUNT])
    return sizes.index[~is_marketplace].tolist()


def _fit_effects(
    features: RawFeatures,
    target: np.ndarray,
    segment: np.ndarray,
    source: np.ndarray,
    seller: np.ndarray,
    is_dealer_source: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the effect of each row's source, and of its seller within that source. `seller` may hold "".

    These and a hedonic regression are fitted by backfitting. Each model has a fixed effect per segment, so a dealer has
    a markup only as far as others offer the same models.
    """
    source_codes = pd.factorize(source)[0]
    cell_indicators = _build_indicators(_combine_codes(segment, features.model_key))
    source_indicators = _build_indicators(source_codes)
    pair_indicators = _build_indicators(_combine_codes(source, seller))
    seller_indicators = sparse.diags_array(1.0 * (seller != "")) @ pair_indicators
    dealer_indicators = sparse.diags_array(1.0 * (is_dealer_source | (seller != ""))) @ pair_indicators
    indicators = sparse.hstack([cell_indicators, source_indicators, seller_indicators], format="csr")
    source_sizes = np.bincount(source_codes, _compute_segment_shares(source, segment))
    penalty = np.r_[
        np.full(cell_indicators.shape[1], CELL_PENALTY),
        MARKUP_PENALTY + LARGE_SOURCE_PENALTY_PER_ROW * source_sizes,
        np.full(seller_indicators.shape[1], MARKUP_PENALTY),
    ]
    boundaries = np.cumsum([cell_indicators.shape[1], source_indicators.shape[1]])
    sample = slice(None, None, math.ceil(len(target) / MAX_SAMPLE_SIZE))
    total_effects = np.zeros(len(target))
    for pass_features, iteration_count in (
        (features.select_fields(*BASIC_FIELDS), 1),
        (features.drop_fields(*SELLER_FIELDS), 3),
    ):
        encoder = Encoder.fit(pass_features)
        design = encoder.build_design_matrix(encoder.transform(pass_features))
        design = _drop_dealer_tokens(design, dealer_indicators, encoder.vocabulary.make_field_mask(*NAME_FIELDS))
        sample_design = design.take(sample)
        for _ in range(iteration_count):
            train_mask = np.ones((len(sample_design), 1), bool)
            ridge = Ridge.fit(sample_design, (target - total_effects)[sample], train_mask, iterations=2)
            partial_residuals = target - ridge.predict(design)[:, 0]
            residuals = (partial_residuals - total_effects)[:, None]
            weights = compute_robust_weights(residuals, np.ones(residuals.shape, bool))[:, 0]
            coefficients = solve_weighted_ridge(indicators, partial_residuals, weights, penalty)
            _, source_coefficients, seller_coefficients = np.split(coefficients, boundaries)
            source_effects = source_coefficients[source_codes]
            seller_effects = seller_indicators @ seller_coefficients
            total_effects = source_effects + seller_effects
    return source_effects, seller_effects


def _drop_dealer_tokens(design: DesignMatrix, dealer_indicators: sparse.csr_array, is_kept: np.ndarray) -> DesignMatrix:
    """Return `design` without the tokens that mostly one dealer uses, except the columns in `is_kept`.

    The other tokens get equal weights, since a lower weight would reveal the dropped token.
    """
    tokens = (design.categorical > 0).astype(np.float32)
    max_dealer_counts = (dealer_indicators.T @ tokens).max(axis=0).toarray().ravel()
    is_shared = max_dealer_counts <= MAX_DEALER_TOKEN_SHARE * tokens.sum(axis=0)
    column_weights = sparse.diags_array((is_kept | is_shared) * np.float32(TOKEN_WEIGHT))
    return DesignMatrix(sparse.csr_array(tokens @ column_weights), design.numeric)


def _combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return consecutive integer codes for the distinct pairs of `first` and `second`."""
    return pd.factorize(pd.factorize(first)[0] * len(second) + pd.factorize(second)[0])[0]


def _compute_segment_shares(source: np.ndarray, segment: np.ndarray) -> np.ndarray:
    """Return, for each row, the share of its segment's rows that its source has."""
    codes = _combine_codes(source, segment)
    return np.bincount(codes)[codes] / np.bincount(segment)[segment]


def _build_indicators(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _center_by_group(effects: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `effects` minus the interquartile mean of their group, which a few expensive sellers do not move."""

    def compute_interquartile_mean(values: pd.Series) -> float:
        quarter = len(values) // 4
        return float(np.sort(values)[quarter : len(values) - quarter].mean())

    return effects - pd.Series(effects).groupby(groups).transform(compute_interquartile_mean).to_numpy()
