"""Selects the training rows (the donors) from which a partly described car is imputed."""

from dataclasses import dataclass
from threading import Lock

import numpy as np
from cachetools import LRUCache
from scipy import sparse

from carprice.pricing.cross_fitting import NO_GROUP, stable_hash
from carprice.pricing.features.encoder import AGE_COLUMN, ODOMETER_COLUMN, DesignMatrix, Encoder
from carprice.pricing.models.training_index import TrainingIndex
from carprice.pricing.sparse_entries import build_csr, compact_indices, find_sorted, get_entry_rows

DONOR_COUNT = 16
POOL_SIZE = 200
MAX_CACHED_CANDIDATES = 200_000
# Donor scores, relative to a difference of one standard deviation in a numeric feature.
YEAR_PENALTY = 0.4
TOKEN_MATCH_SCORE = 2
PRICE_KIND_MATCH_SCORE = 50
DAMAGE_MISMATCH_PENALTY = 30
EXCLUDED_DONOR_PENALTY = 1_000
MAX_SCORE_DEFICIT = 20  # behind the best donor
MIN_SCORE = -50_000  # of the padding of a small pool
SCORE_RESOLUTION = 0.01  # closer scores are tied


@dataclass(frozen=True)
class DonorQuery:
    """Partly described cars. Each field has one row per car."""

    design: DesignMatrix
    is_present: np.ndarray  # with the shape of `design.numeric`
    model_index: np.ndarray  # -1 for an unseen model
    make_index: np.ndarray
    groups: np.ndarray  # the held-out group, whose rows are donors only if there is no other


@dataclass(frozen=True)
class _Candidates:
    """The training rows of one model or make that are in the pool of any year."""

    rows: np.ndarray
    token_columns: np.ndarray  # ascending
    token_scores: sparse.csr_array  # (n_candidates, n_token_columns)
    numeric: np.ndarray  # (n_numeric, n_candidates)
    is_damaged: np.ndarray
    price_kinds: np.ndarray
    groups: np.ndarray
    pool_years: np.ndarray  # 0 for a car without a year, then consecutive years
    pools: np.ndarray  # (n_pool_years, pool size): candidate indices, nearest in year first, then by hash
    year_penalties: np.ndarray  # with the shape of `pools`


class DonorSelector:
    """Ranks the rows of the same model, else the same make, else any. It is thread-safe."""

    def __init__(self, encoder: Encoder, training_index: TrainingIndex) -> None:
        self._vocabulary = encoder.vocabulary
        self._training_index = training_index
        # The odometer is ignored, so that changing it in a query does not change the donors.
        self._is_scored = np.arange(len(encoder.design_fields)) < encoder.design_fields.index("day")
        self._is_scored[[AGE_COLUMN, ODOMETER_COLUMN]] = False
        is_price_kind = self._vocabulary.make_field_mask("price_kind")
        self._match_scores = np.where(is_price_kind, PRICE_KIND_MATCH_SCORE, TOKEN_MATCH_SCORE).astype(np.float32)
        self._cache: LRUCache[tuple[int, int], _Candidates] = LRUCache(
            MAX_CACHED_CANDIDATES, lambda candidates: min(len(candidates.rows), MAX_CACHED_CANDIDATES)
        )
        self._lock = Lock()

    def select_donors(self, query: DonorQuery, cars: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the donors of each of `cars` (rows of `query`) in its year of `years`, and its donors for `source`.

        Both have shape (n_rows, DONOR_COUNT), and are padded with -1 alike. Source donors are in pool order, so that
        each source counts by its share of such cars. Similarity would favor the one that spells the trim as the query.
        """
        pools, scores, is_other_kind = self._score_pools(query, cars, years)
        # The index in the pool is packed into each cost, so that a plain sort is stable and returns the ranking.
        ranked_costs = np.rint(scores / -SCORE_RESOLUTION).astype(np.int32) * POOL_SIZE
        ranked_costs += np.arange(POOL_SIZE, dtype=np.int32)
        ranked_costs.sort(axis=1)
        costs, ranking = np.divmod(ranked_costs[:, :DONOR_COUNT], POOL_SIZE)
        source_ranking = is_other_kind.argsort(axis=1, kind="stable")[:, :DONOR_COUNT]
        # A small pool has too few donors of the car's price kind and condition, and the others are left out.
        is_usable = costs < costs[:, :1] + MAX_SCORE_DEFICIT / SCORE_RESOLUTION
        rows = np.arange(len(cars))[:, None]
        return np.where(is_usable, pools[rows, ranking], -1), np.where(is_usable, pools[rows, source_ranking], -1)

    def _score_pools(
        self, query: DonorQuery, cars: np.ndarray, years: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the training rows (n_rows, POOL_SIZE) of each pool, their scores, and a mask of other price kinds."""
        pools = np.full((len(cars), POOL_SIZE), -1, np.int32)
        scores = np.full(pools.shape, MIN_SCORE, np.float32)
        is_other_kind = np.ones(pools.shape, bool)
        tokens = query.design.categorical
        entry_cars = get_entry_rows(tokens)
        price_kinds = self._vocabulary.get_category_codes(tokens, "price_kind")
        is_damaged = self._vocabulary.find_damaged_rows(tokens)
        # The key is distinct for each model, and for each make of an unseen model. Other rows than `cars` have none.
        keys = np.full(len(query.design), np.iinfo(np.int32).min)
        keys[cars] = np.where(query.model_index >= 0, query.model_index, -2 - query.make_index)[cars]
        distinct_keys = np.array(sorted(set(keys[cars].tolist())))
        car_indices = np.zeros(len(keys), np.intp)
        members = (_group_indices(values, distinct_keys) for values in (keys, keys[cars], keys[entry_cars]))
        for group_cars, rows, entries in zip(*members, strict=True):
            candidates = self._get_candidates(query.model_index[group_cars[0]], query.make_index[group_cars[0]])
            car_indices[group_cars] = np.arange(len(group_cars))
            found, columns = find_sorted(candidates.token_columns, tokens.indices[entries])
            car_tokens = np.zeros((len(candidates.token_columns), len(group_cars)), np.float32)
            car_tokens[columns, car_indices[entry_cars[entries[found]]]] = tokens.data[entries[found]]
            car_scores = np.ascontiguousarray((candidates.token_scores @ car_tokens).T)
            self._subtract_penalties(car_scores, query, group_cars, is_damaged[group_cars], candidates)

            pool_indices = candidates.pool_years[:-1].searchsorted(years[rows])
            pool = candidates.pools[pool_indices]
            pool_scores = car_scores[car_indices[cars[rows], None], pool] - candidates.year_penalties[pool_indices]
            pools[rows, : pool.shape[1]] = candidates.rows[pool]
            scores[rows, : pool.shape[1]] = pool_scores
            is_other_kind[rows, : pool.shape[1]] = candidates.price_kinds[pool] != price_kinds[cars[rows], None]
        return pools, scores, is_other_kind

    def _subtract_penalties(
        self, scores: np.ndarray, query: DonorQuery, cars: np.ndarray, is_damaged: np.ndarray, candidates: _Candidates
    ) -> None:
        """Update `scores` (n_cars, n_candidates) in place for numeric differences, damage and the held-out group."""
        numeric = query.design.numeric[cars]
        is_present = query.is_present[cars] & self._is_scored
        for column in is_present.any(axis=0).nonzero()[0]:
            scores -= is_present[:, column, None] * np.abs(numeric[:, column, None] - candidates.numeric[column])
        scores -= np.float32(DAMAGE_MISMATCH_PENALTY) * (is_damaged[:, None] != candidates.is_damaged)
        groups = query.groups[cars]
        if groups.max() != NO_GROUP:
            scores -= np.float32(EXCLUDED_DONOR_PENALTY) * (groups[:, None] == candidates.groups)

    def _get_candidates(self, model_index: int, make_index: int) -> _Candidates:
        with self._lock:
            candidates = self._cache.get((model_index, make_index))
        if candidates is None:
            candidates = self._build_candidates(model_index, make_index)
            with self._lock:
                self._cache[model_index, make_index] = candidates
        return candidates

    def _build_candidates(self, model_index: int, make_index: int) -> _Candidates:
        index = self._training_index
        rows = index.find_model_rows(model_index)
        if not len(rows):
            is_same_make = index.make_indices == make_index
            rows = np.flatnonzero(is_same_make | (make_index < 0 or not is_same_make.any()))
        rows = rows[stable_hash(index.keys[rows], rows - rows[0]).argsort(kind="stable")]
        years = index.get_years(rows).astype(np.int16)
        by_year = years.argsort(kind="stable")
        ranks_in_year = np.arange(len(rows)) - years[by_year].searchsorted(years[by_year])
        selected = np.sort(by_year[ranks_in_year < POOL_SIZE])
        rows = rows[selected]
        years = years[selected]

        # A year outside the candidates' range has the pool of the nearest year within it.
        last_year = max(years.max(), 1)
        pool_years = np.arange(years.min(initial=last_year, where=years > 0) - 1, last_year + 1, dtype=np.int16)
        pool_years[0] = 0
        year_differences = np.abs(years - pool_years[:, None]) * (pool_years[:, None] > 0)
        pools = year_differences.argsort(axis=1, kind="stable")[:, :POOL_SIZE].copy()
        design = index.design.take(rows)
        tokens = design.categorical
        token_columns, entry_columns = compact_indices(tokens.indices)
        scores = tokens.data * self._match_scores[tokens.indices]
        return _Candidates(
            rows,
            token_columns,
            build_csr(scores, entry_columns, np.diff(tokens.indptr), len(token_columns)),
            design.numeric.T.copy(),
            self._vocabulary.find_damaged_rows(tokens),
            self._vocabulary.get_category_codes(tokens, "price_kind"),
            index.groups[rows],
            pool_years,
            pools,
            np.float32(YEAR_PENALTY) * np.take_along_axis(year_differences, pools, 1),
        )


def _group_indices(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices at which `values` equals each of `keys`."""
    order = values.argsort(kind="stable")
    starts, stops = values[order].searchsorted([keys, keys + 1]).tolist()
    return [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
