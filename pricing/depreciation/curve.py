"""Depreciation curves: log price as the sum of non-increasing piecewise-linear functions of age and odometer."""

import datetime as dt
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from carprice.pricing.depreciation.basis import (
    PiecewiseLinearBasis,
    encode_dummies,
    normalize_trims,
    select_frequent_categories,
)
from carprice.pricing.depreciation.regression import Regression
from carprice.pricing.errors import InsufficientDataError
from carprice.pricing.input_frame import (
    DAYS_PER_YEAR,
    get_epoch_days,
    get_numbers,
    infer_market_currency,
    is_comparable,
    is_own_stock,
    to_day,
)

MIN_ROW_COUNT = 25
MID_YEAR_MONTH = 6.5
MAX_TRIMS = 40
MAX_MODELS = 120
MAX_EQUIPMENT_LEVELS = 6
EQUIPMENT_COLUMNS = ("fuel", "transmission", "body")
MIN_SEGMENT_YEARS = 0.9
MIN_SEGMENT_KM = 15_000
MAX_ODOMETER_SEGMENTS = 16
TRIMMED_TAIL_SHARE = 0.005  # the highest ages and odometer readings are classics or typos
DEFAULT_YEARLY_KM = 15_000
SAMPLE_COLUMNS = ("log_price", "age", "km", "power_kw", "group", *EQUIPMENT_COLUMNS)

# Arrays of shape (n_cars,) by name. A book of leases needs hundreds of curves, and a DataFrame costs more than a fit.
Columns = dict[str, np.ndarray]
ModelName = tuple[str, str]  # a make and a model
# An age and an odometer reading in km, each of shape (n_rows,).
Points = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class DepreciationCurve:
    """A sample with three lazily fitted regressions: pooled, controlled for trim, and controlled for equipment too."""

    sample: Columns  # log_price at the level of `as_of`, age, km, power_kw, group and EQUIPMENT_COLUMNS
    as_of: dt.date
    price_kind: str
    groups: list[str]  # trims, most frequent first; models in a market curve
    age_basis: PiecewiseLinearBasis
    odometer_basis: PiecewiseLinearBasis
    yearly_km: float  # median

    @property
    def car_count(self) -> int:
        return len(self.sample["age"])

    def compute_age(self, year: float) -> float:
        return float(_compute_ages(year, MID_YEAR_MONTH, to_day(self.as_of)))

    def match_trim(self, trim: str | None) -> str | None:
        """Return the longest of the curve's trims that is a prefix of `trim`, or None."""
        normalized = f"{trim or ''} ".casefold()
        return max(
            (name for name in self.groups if normalized.startswith(f"{name} ".casefold())), key=len, default=None
        )

    def covers(self, age: np.ndarray, km: np.ndarray) -> np.ndarray:
        """Return a mask of the points within half a segment of the sample's age and odometer ranges."""
        is_age_covered = np.abs(age - self.age_basis.clip(age)) <= MIN_SEGMENT_YEARS / 2
        return is_age_covered & (np.abs(km - self.odometer_basis.clip(km)) <= MIN_SEGMENT_KM / 2)

    def get_odometer_range(self, age: float) -> tuple[float, float]:
        """Return the 2nd and 98th percentiles of the odometer among cars of about this `age`."""
        age_differences = np.abs(self.sample["age"] - age)
        is_near = age_differences <= max(1.5, np.sort(age_differences)[MIN_ROW_COUNT - 1])
        low, high = np.quantile(self._imputed_km[is_near], [0.02, 0.98])
        return float(low), float(high)

    def predict(self, age: ArrayLike, km: ArrayLike, trim: str | None = None, level: float = 0.9) -> pd.DataFrame:
        """Return each point's value, confidence interval (`mean_low`, `mean_high`) and prediction interval.

        If both `age` and `km` are ascending, the intervals are widened so that their bounds never increase.
        """
        age, km = np.broadcast_arrays(np.atleast_1d(age).astype(float), np.atleast_1d(km).astype(float))
        trim = self.match_trim(trim)
        regression = self._trim_regression if trim else self._pooled_regression
        trim_dummies = encode_dummies([trim] * len(age), self.groups) if trim else None
        design = self.build_design(regression, age, km, trim_dummies)
        log_value, margin = regression.predict(design, level)
        scale_features = self.build_scale_features(age, km)
        lower_margin, upper_margin = regression.compute_prediction_margins(scale_features, margin, level)
        bounds = {
            "mean_low": log_value - margin,
            "mean_high": log_value + margin,
            "low": log_value - lower_margin,
            "high": log_value + upper_margin,
        }
        if (np.diff(age) >= 0).all() and (np.diff(km) >= 0).all():
            bounds = {name: _make_non_increasing(bound, upper=name.endswith("high")) for name, bound in bounds.items()}
        columns = {name: np.exp(log_amounts).round() for name, log_amounts in {"value": log_value, **bounds}.items()}
        return pd.DataFrame({"age": age, "odometer_km": km, **columns})

    def fit_regressions(self) -> list[Regression]:
        """Fit the regressions now. Each is otherwise fitted on its first use."""
        return [self.controlled_regression, self._trim_regression, self._pooled_regression]

    def estimate_losses(self, level: float = 0.9) -> pd.DataFrame:
        """Return the average marginal loss from one more year, and from doubling the odometer, with intervals."""
        age = self.sample["age"]
        km = self._imputed_km
        price = np.exp(self.sample["log_price"])
        regression = self.controlled_regression
        steps = {"year": (age + 1, km, self.age_basis), "doubling of distance": (age, 2 * km, self.odometer_basis)}
        names = []
        changes = []
        margins = []
        prices = []
        for name, (later_age, later_km, basis) in steps.items():
            is_covered = self.covers(later_age, later_km)
            if len(basis) and is_covered.any():
                step = self.build_step((age, km), (later_age, later_km))[is_covered]
                # Average in currency. In logs, the steep loss of a few high-odometer cars would dominate.
                remaining_values = price[is_covered] * np.exp(regression.compute_mean(step))
                names.append(name)
                changes.append(np.log(remaining_values.sum() / price[is_covered].sum()))
                mean_step = np.average(step, axis=0, weights=remaining_values)
                margins.append(regression.predict(mean_step[None], level)[1][0])
                prices.append(price[is_covered].mean())
        change = np.array(changes)
        margin = np.array(margins)
        shares = -np.expm1([change, change + margin, change - margin])
        return pd.DataFrame({"per": names, **_build_effect_columns(shares, np.array(prices))})

    def estimate_trim_premiums(self, level: float = 0.9) -> pd.DataFrame:
        """Return each trim's premium over the most frequent at equal age and odometer, including its usual engine."""
        regression = self._trim_regression
        trims = pd.Series(self.groups, dtype=object)
        zeros = np.zeros(len(self.groups))
        trim_design = self.build_design(regression, zeros, zeros, encode_dummies(trims, self.groups))
        premium, margin = regression.predict(trim_design - self.build_design(regression, zeros, zeros), level)
        group = pd.Series(self.sample["group"], dtype=object)
        price = pd.Series(np.exp(self.sample["log_price"]))[group.isin(self.groups[:1])].mean()
        shares = np.expm1([premium, premium - margin, premium + margin])
        effects = _build_effect_columns(shares, price)
        return pd.DataFrame({"trim": trims, "cars": trims.map(group.value_counts()), **effects})

    def build_design(
        self, regression: Regression, age: np.ndarray, km: np.ndarray, dummies: np.ndarray | None = None
    ) -> np.ndarray:
        """Return design rows for `regression`, with zeros in the remaining control columns."""
        columns = self._stack_columns(age, km, *([] if dummies is None else [dummies]))
        return np.pad(columns, [(0, 0), (0, len(regression.coefficients) - columns.shape[1])])

    def build_step(self, start: Points, end: Points) -> np.ndarray:
        """Return the change of the design's leading columns, those of age and odometer, from `start` to `end`."""
        age_step = self.age_basis.transform(end[0]) - self.age_basis.transform(start[0])
        return np.hstack([age_step, self.odometer_basis.transform(end[1]) - self.odometer_basis.transform(start[1])])

    def build_scale_features(self, age: np.ndarray, km: np.ndarray) -> np.ndarray:
        """Return the regressors (n_rows, 3) of the log residual scale: a constant, age and odometer."""
        distance = self.odometer_basis.clip(km) / 100_000 * bool(len(self.odometer_basis))
        return np.column_stack([np.ones(len(age)), self.age_basis.clip(age) / 10, distance])

    @cached_property
    def controlled_regression(self) -> Regression:
        # Control for confounders: diesels, for example, are both more expensive and driven further.
        labels = [
            encode_dummies(self.sample[name], select_frequent_categories(self.sample[name], MAX_EQUIPMENT_LEVELS))
            for name in EQUIPMENT_COLUMNS
        ]
        power = _center_by_group(np.log(self.sample["power_kw"]), self.sample["group"])
        return self._fit_regression(encode_dummies(self.sample["group"], self.groups), *labels, power[:, None])

    @cached_property
    def _trim_regression(self) -> Regression:
        return self._fit_regression(encode_dummies(self.sample["group"], self.groups))

    @cached_property
    def _pooled_regression(self) -> Regression:
        return self._fit_regression()

    @cached_property
    def _imputed_km(self) -> np.ndarray:
        imputed = self.odometer_basis.clip(self.yearly_km * self.sample["age"].clip(0))
        return np.where(np.isnan(self.sample["km"]), imputed, self.sample["km"])

    def _stack_columns(self, age: np.ndarray, km: np.ndarray, *controls: np.ndarray) -> np.ndarray:
        return np.hstack(
            [self.age_basis.transform(age), self.odometer_basis.transform(km), np.ones((len(age), 1)), *controls]
        )

    def _fit_regression(self, *controls: np.ndarray) -> Regression:
        age = self.sample["age"]
        # A missing odometer is informative, so it gets an indicator column.
        is_km_missing = np.isnan(self.sample["km"])[:, None] & bool(len(self.odometer_basis))
        design = self._stack_columns(age, self._imputed_km, *controls, is_km_missing)
        constrained_count = len(self.age_basis) + len(self.odometer_basis)
        scale_features = self.build_scale_features(age, self._imputed_km)
        return Regression.fit(design, self.sample["log_price"], constrained_count, scale_features)


def fit_curve(cars: pd.DataFrame, as_of: dt.date, price_index: pd.DataFrame | None = None) -> DepreciationCurve:
    """Fit a curve on the listings of one model. `price_index` (month, level) adjusts older prices to `as_of`."""
    return _fit_model_curve(_extract_columns(cars, as_of, price_index), as_of)


def fit_model_curves(
    cars: pd.DataFrame, names: Iterable[ModelName], as_of: dt.date, price_index: pd.DataFrame | None = None
) -> dict[ModelName, DepreciationCurve | InsufficientDataError]:
    """Return the result of `fit_curve` on the rows of `cars` of each make and model in `names`, or its error."""
    columns = _extract_columns(cars, as_of, price_index)
    rows_by_name = group_rows_by_name(columns["make"], columns["model"])
    curves: dict[ModelName, DepreciationCurve | InsufficientDataError] = {}
    for name in names:
        try:
            curves[name] = _fit_model_curve(_take_rows(columns, rows_by_name.get(name, np.zeros(0, int))), as_of)
        except InsufficientDataError as error:
            curves[name] = error
    return curves


def fit_market_curve(cars: pd.DataFrame, as_of: dt.date, price_index: pd.DataFrame | None = None) -> DepreciationCurve:
    """Fit one curve shared by a market's models, with a fixed effect for each model."""
    sample, price_kind = _select_sample(_extract_columns(cars, as_of, price_index))
    sample["group"] = sample["make"] + " " + sample["model"]
    models = select_frequent_categories(sample["group"], MAX_MODELS)
    is_frequent = pd.Series(sample["group"], dtype=object).isin(models).to_numpy()
    return _build_curve(_take_rows(sample, is_frequent), as_of, price_kind, models)


def group_rows_by_name(makes: np.ndarray, models: np.ndarray) -> dict[ModelName, np.ndarray]:
    """Return the row indices of each make and model. Both arrays have shape (n_rows,)."""
    rows_by_name = defaultdict(list)
    for row, name in enumerate(zip(makes.tolist(), models.tolist(), strict=True)):
        rows_by_name[name].append(row)
    return {name: np.array(rows) for name, rows in rows_by_name.items()}


def compute_ages(cars: pd.DataFrame, day: np.ndarray | float) -> np.ndarray:
    """Return each car's age in years on `day`, from its registration month or else the middle of its year."""
    month = np.nan_to_num(get_numbers(cars, "registration_month"), nan=MID_YEAR_MONTH)
    return _compute_ages(get_numbers(cars, "year"), month, day)


def _compute_ages(year: np.ndarray | float, month: np.ndarray | float, day: np.ndarray | float) -> np.ndarray:
    return np.asarray(day / DAYS_PER_YEAR - (year - 1970 + (month - 0.5) / 12))


def _extract_columns(cars: pd.DataFrame, as_of: dt.date, price_index: pd.DataFrame | None) -> Columns:
    """Return the curves' variables for each of `cars`. `log_price` is NaN for a car that no sample may have."""
    day = np.nan_to_num(get_epoch_days(cars, "seen_at"), nan=to_day(as_of))
    is_market_price = is_comparable(cars, infer_market_currency(cars)) & ~is_own_stock(cars)
    log_price = np.log(np.where(is_market_price, get_numbers(cars, "price"), np.nan))
    if price_index is not None and len(price_index):
        months = np.array([to_day(month) + 14 for month in price_index["month"]])
        levels = np.log(price_index["level"].to_numpy(float))
        log_price = log_price + np.interp(to_day(as_of), months, levels) - np.interp(day, months, levels)
    return {
        "log_price": log_price,
        "age": compute_ages(cars, day),
        "km": get_numbers(cars, "odometer_km"),
        "power_kw": get_numbers(cars, "power_kw"),
        **{name: _get_labels(cars[name]) for name in ("make", "model", "trim", "price_kind", *EQUIPMENT_COLUMNS)},
    }


def _get_labels(column: pd.Series) -> np.ndarray:
    """Return `column` as an object array with "" for null. Equal strings share one object, since samples are cached."""
    codes, labels = pd.factorize(column)
    return np.array([*labels.tolist(), ""], object)[codes]


def _take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _select_sample(columns: Columns) -> tuple[Columns, str]:
    """Return the rows with the most frequent kind of price, without extreme ages and odometers, and that kind."""
    keep_mask = np.isfinite(columns["log_price"]) & ~np.isnan(columns["age"])
    _require_min_rows(keep_mask.sum())
    kind_counts = Counter(columns["price_kind"][keep_mask].tolist())
    price_kind = max(sorted(kind_counts), key=kind_counts.__getitem__)
    keep_mask &= columns["price_kind"] == price_kind
    if np.isfinite(columns["km"][keep_mask]).sum() < MIN_ROW_COUNT:
        columns = columns | {"km": np.full(len(keep_mask), np.nan)}
    extreme = [columns[name] > _compute_upper_cutoff(columns[name][keep_mask]) for name in ("age", "km")]
    return _take_rows(columns, keep_mask & ~np.any(extreme, axis=0)), price_kind or "asking"


def _compute_upper_cutoff(values: np.ndarray) -> float:
    present = np.sort(values[~np.isnan(values)])
    return float(present[math.ceil((len(present) - 1) * (1 - TRIMMED_TAIL_SHARE))]) if len(present) else np.inf


def _fit_model_curve(columns: Columns, as_of: dt.date) -> DepreciationCurve:
    sample, price_kind = _select_sample(columns)
    sample["group"] = np.array(normalize_trims(sample["trim"]), object)
    return _build_curve(sample, as_of, price_kind, select_frequent_categories(sample["group"], MAX_TRIMS))


def _build_curve(sample: Columns, as_of: dt.date, price_kind: str, groups: list[str]) -> DepreciationCurve:
    age = sample["age"]
    _require_min_rows(len(age))
    has_km = ~np.isnan(sample["km"])
    km = sample["km"][has_km]
    # Fewer knots would narrow the intervals, but the added bias would lower their coverage.
    min_count = min(5 + len(age) // 15, MIN_ROW_COUNT)
    ages = PiecewiseLinearBasis.fit(age, MIN_SEGMENT_YEARS, min_count)
    distances = PiecewiseLinearBasis.fit(km, MIN_SEGMENT_KM, max(min_count * 2, len(km) // MAX_ODOMETER_SEGMENTS))
    yearly_km = float(np.median(km / age[has_km].clip(0.5))) if len(km) else DEFAULT_YEARLY_KM
    sample = {name: sample[name] for name in SAMPLE_COLUMNS}
    return DepreciationCurve(sample, as_of, price_kind, groups, ages, distances, yearly_km)


def _center_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `values` minus the mean of their group, with 0 for NaN. All arrays have shape (n_rows,)."""
    codes = pd.factorize(groups)[0] + 1
    is_present = ~np.isnan(values)
    means = np.bincount(codes, np.where(is_present, values, 0)) / np.bincount(codes, is_present).clip(1)
    return np.where(is_present, values - means[codes], 0)


def _require_min_rows(row_count: int) -> None:
    if row_count < MIN_ROW_COUNT:
        raise InsufficientDataError(
            f"a curve takes {MIN_ROW_COUNT} cars with a price and a year, got {row_count}",
            count=int(row_count),
            minimum=MIN_ROW_COUNT,
        )


def _make_non_increasing(bound: np.ndarray, *, upper: bool) -> np.ndarray:
    return np.maximum.accumulate(bound[::-1])[::-1] if upper else np.minimum.accumulate(bound)


def _build_effect_columns(shares: np.ndarray, price: np.ndarray | float) -> dict[str, np.ndarray]:
    """Return the share and amount columns of `shares` (3, n_rows): the estimate, lower bound and upper bound."""
    rows = list(zip(("", "_low", "_high"), shares + 0.0, strict=True))
    share_columns = {f"share{suffix}": share.round(4) + 0.0 for suffix, share in rows}
    return share_columns | {f"amount{suffix}": (share * price).round() + 0.0 for suffix, share in rows}
