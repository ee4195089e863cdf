"""Vacuums tables after a bulk write, without waiting for autovacuum."""

from sqlalchemy import Engine, Table, text


def vacuum_tables(engine: Engine, *tables: Table) -> None:
    """Free the deleted rows of `tables` for reuse, and update the planner's statistics before the first query."""
    names = ", ".join(table.name for table in tables)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text(f"VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) {names}"))
