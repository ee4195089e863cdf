"""The features as one flat table, for statistics and baselines."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carprice.pricing.features import extra_columns
from carprice.pricing.input_frame import (
    CATEGORICAL_COLUMNS,
    SPECIFICATION_COLUMNS,
    get_epoch_days,
    get_numbers,
    get_strings,
)


def compute_calendar_ages(cars: pd.DataFrame) -> np.ndarray:
    """Return each car's age in calendar years on its `seen_at` day."""
    return pd.to_datetime(get_epoch_days(cars, "seen_at"), unit="D").year.to_numpy(float) - get_numbers(cars, "year")


def build_feature_table(cars: pd.DataFrame, extra_column_types: Mapping[str, str]) -> pd.DataFrame:
    """Return numeric features as floats and the others as strings, without constant columns."""
    columns = {"age": compute_calendar_ages(cars)} | {
        name: get_numbers(cars, name) for name in ("odometer_km", *SPECIFICATION_COLUMNS)
    }
    columns |= {name: get_strings(cars, name) for name in (*CATEGORICAL_COLUMNS, "trim")}
    columns |= {
        "model": get_strings(cars, "make") + " " + get_strings(cars, "model"),
        "day": get_epoch_days(cars, "seen_at"),
    }
    for name, values in extra_columns.parse_columns(get_strings(cars, "extras"), extra_column_types).items():
        columns[extra_columns.FIELD_PREFIX + name] = (
            extra_columns.parse_numbers(values) if extra_column_types[name] in extra_columns.NUMERIC_TYPES else values
        )
    table = pd.DataFrame(columns, cars.index)
    return table.loc[:, table.nunique() > 1]


def compute_correlations(table: pd.DataFrame, price: pd.Series, max_count: int = 8) -> pd.DataFrame:
    """Return the Spearman correlations among the price and the `max_count` columns most correlated with it."""
    values = table.select_dtypes("number").assign(price=price)
    values = values.sample(min(len(values), 20_000), random_state=0)
    matrix = values.corr("spearman", min_periods=max(10, len(values) // 20))
    selected = matrix["price"].dropna().abs().sort_values(ascending=False, kind="stable").index[: max_count + 1]
    return matrix.loc[selected, selected]
