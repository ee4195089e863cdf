"""The data types that pass between the readers, the cleaner and the loader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Self

import numpy as np
import pyarrow as pa

TIMESTAMP_TYPE = pa.timestamp("us", "UTC")

# A missing value is null throughout: never 0, NaN or ''.
CARS_SCHEMA = pa.schema(
    [
        ("line", pa.int64()),
        ("source", pa.string()),
        ("source_id", pa.string()),
        ("url", pa.string()),
        # A hash of the raw cells, except row counters, scrape dates and status. It identifies an ad that has no ID.
        ("cells_hash", pa.int64()),
        ("seen_at", TIMESTAMP_TYPE),  # when this price was seen
        ("first_seen", TIMESTAMP_TYPE),  # at or before seen_at
        ("last_seen", TIMESTAMP_TYPE),  # at or after seen_at
        ("market", pa.string()),
        ("make", pa.string()),
        ("model", pa.string()),
        ("trim", pa.string()),
        ("title", pa.string()),
        ("year", pa.int16()),
        ("registration_month", pa.int16()),
        ("odometer_km", pa.int32()),
        ("price", pa.float64()),
        ("currency", pa.string()),
        ("price_kind", pa.string()),
        ("vat_included", pa.bool_()),
        ("own", pa.bool_()),
        ("status", pa.string()),  # "sold", "removed" or "reserved" if the source says so
        ("fuel", pa.string()),
        ("transmission", pa.string()),
        ("body", pa.string()),
        ("engine_cc", pa.int32()),
        ("power_kw", pa.float32()),
        ("torque_nm", pa.float32()),
        ("torque_rpm", pa.int32()),
        ("consumption_l_per_100km", pa.float32()),
        ("seats", pa.int16()),
        ("owners", pa.int16()),
        ("seller_type", pa.string()),
        ("region", pa.string()),
        ("city", pa.string()),
        ("vin", pa.string()),
        ("condition", pa.string()),
        ("drivetrain", pa.string()),
        ("equipment", pa.string()),  # a PostgreSQL array literal of terms that need no quotes
        ("latitude", pa.float32()),
        ("longitude", pa.float32()),
        ("extras", pa.string()),  # JSON: the unmapped columns
        ("dropped_values", pa.string()),  # JSON: each impossible value, and the reason that it is null
    ]
)


NO_CARS = pa.Table.from_batches([], CARS_SCHEMA)


class RejectCode(StrEnum):
    """Why a record was rejected. Code branches on this, never on `Reject.reason`."""

    TRUNCATED = "truncated"  # the input ends inside this record, so later records may be missing
    MALFORMED = "malformed"  # its cells cannot be assigned to columns
    INVALID = "invalid"  # it may describe a car, but cannot be stored
    NOT_A_CAR = "not_a_car"  # a blank row, a repeated header, a total, or another type of item


@dataclass(frozen=True)
class Reject:
    line: int
    reason: str
    record: dict[str, str]  # without contact details
    code: RejectCode = RejectCode.INVALID


@dataclass(frozen=True)
class Records:
    """A batch of raw rows as text, exactly as a reader or a spider extracted them."""

    cells: pa.Table
    lines: np.ndarray  # shape (n_rows,); line numbers in the input
    unreadable: list[Reject] = field(default_factory=list)
    # Spiders and the classifieds reader name their columns after fields, so no column has to be classified.
    has_canonical_fields: bool = False
    table_name: str | None = None  # the sheet or archive member, where a file holds several tables
    stated_at: datetime | None = None  # the timestamp in a JSON envelope or a feed header, in UTC

    @classmethod
    def from_fields(cls, rows: Sequence[Mapping[str, str | None]], lines: Sequence[int] | None = None) -> Self:
        """Build a batch from `rows` whose keys are field names. `lines` defaults to 1, 2, 3 and so on."""
        names = dict.fromkeys(name for row in rows for name in row)
        cells = pa.table({name: pa.array([row.get(name) for row in rows], pa.string()) for name in names})
        line_numbers = np.arange(1, len(rows) + 1) if lines is None else np.array(lines)
        return cls(cells, line_numbers, has_canonical_fields=True)


@dataclass(frozen=True)
class CleanedBatch:
    """The result of cleaning a `Records`. Each input row is in either `cars` or `rejects`, in input order."""

    cars: pa.Table
    rejects: list[Reject]
    # Copies of rows of `cars` with a price and day from their past. They are history, and not counted as rows.
    earlier_prices: pa.Table = field(default_factory=CARS_SCHEMA.empty_table)
    # Of an export: the `listing_id` or `ad_id` of each row of `cars`, and the `last_seen` that the row states.
    exported_ids: pa.Table | None = None
