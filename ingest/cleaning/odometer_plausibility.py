"""Replaces the odometers that are implausible for their car with NaN."""

import numpy as np
import pyarrow as pa

from carprice.core.units import KM_PER_UNIT
from carprice.ingest.cleaning.batch import Batch
from carprice.ingest.parsing.text_column import TextColumn

_MIN_USED_AGE_YEARS = 3  # a younger car may be unsold stock
_MIN_KM_PER_SQUARED_YEAR = 25  # 625 km at five years, 2,500 km at ten
_MAX_LOWER_BOUND_KM = 5000  # collectors' cars stay under any yearly minimum
_MAX_KM_PER_YEAR = 200_000
_LOW_KM_PER_YEAR = 2500
_ROUND_READING = 100
_KEYBOARD_PATTERNS = (12_345, 123_456, 1_234_567, 654_321, 111_111, 99_999)


def drop_implausible_odometers(
    batch: Batch, odometers_km: np.ndarray, ages: np.ndarray, other_numbers: dict[str, np.ndarray]
) -> np.ndarray:
    """Return `odometers_km` with NaN for each implausible reading, and record the reason in `batch`.

    `other_numbers` has, by name, the values that sellers repeat in the odometer field. `ages` is in years, and all
    arrays have shape (n_rows,).
    """
    miles = (odometers_km / KM_PER_UNIT["mi"]).round()
    readings = miles if batch.market.distance_unit == "mi" else odometers_km
    is_used = ages >= _MIN_USED_AGE_YEARS
    min_km = np.minimum(_MIN_KM_PER_SQUARED_YEAR * ages**2, _MAX_LOWER_BOUND_KM)
    # A round reading may equal a round price by coincidence, unless it is also low for the car's age.
    is_unlikely = (readings % _ROUND_READING != 0) | (is_used & (odometers_km < _LOW_KM_PER_YEAR * ages))
    rules = {f"it repeats the {name}": (readings == values) & is_unlikely for name, values in other_numbers.items()}
    is_pattern = (readings[:, None] == _KEYBOARD_PATTERNS).any(axis=1)
    rules["a placeholder"] = is_pattern & (is_used | (readings > _KEYBOARD_PATTERNS[0]))
    rules["too low for the car's age"] = is_used & (odometers_km <= min_km)
    rules["too high for the car's age"] = odometers_km > _MAX_KM_PER_YEAR * (ages + 1)
    is_dropped = np.zeros(batch.row_count, bool)
    for reason, rows in rules.items():
        if (rows & ~is_dropped).any():
            column = batch.get_column("odometer") or TextColumn.from_raw_cells(pa.array(readings).cast(pa.string()))
            batch.record_dropped_values("odometer_km", column, rows & ~is_dropped, reason)
            is_dropped |= rows
    return np.where(is_dropped, np.nan, odometers_km)
