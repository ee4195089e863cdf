"""Maps the former names of renamed sources to their current ones, which the ad keys hash."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, select

from carprice.db.schema.corrections import source_aliases


def read_source_aliases(connection: Connection) -> dict[str, str]:
    """Return the current name of each renamed source, by its former name."""
    return {row.former_name: row.source for row in connection.execute(select(source_aliases))}


def replace_source_names(cars: pa.Table, aliases: Mapping[str, str]) -> pa.Table:
    """Return the cleaned rows `cars` with each `source` that is a key of `aliases` replaced by its value."""
    if not aliases:
        return cars
    indices = pc.index_in(cars["source"], pa.array(list(aliases)))
    sources = pc.coalesce(pa.array(list(aliases.values())).take(indices), cars["source"])
    return cars.set_column(cars.column_names.index("source"), "source", sources)
