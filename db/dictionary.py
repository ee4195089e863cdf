"""Renders the data dictionary from the schema's comments: python -m carprice.db.dictionary > docs/data-dictionary.md"""

from sqlalchemy import Connection, text

from carprice.config.settings import load_settings
from carprice.db.engine import open_database
from carprice.db.schema.base import SCHEMA

PUBLIC_RELATIONS = (
    "listings",
    "ads",
    "price_history",
    "listing_aliases",
    "ad_matches",
    "corrections",
    "rejects",
    "valuations",
    "deals",
    "ad_valuations",
    "valuation_history",
    "valuation_comparables",
    "valuation_parts",
    "price_index",
    "exchange_rates",
    "stock_valuations",
    "market_supply",
    "models",
    "runs",
)
INTRODUCTION = """\
# Data dictionary

The public tables and views of the schema `carprice`. An unknown value is NULL, never 0 or ''. The schema's other
tables are internal, and may change between releases. `python -m carprice.db.dictionary` generates this page from the
`COMMENT ON` text.
"""
TABLE_HEADER = "| column | type | meaning |\n|---|---|---|\n"
SELECT_COLUMNS_SQL = """
    SELECT attname, format_type(atttypid, atttypmod), col_description(attrelid, attnum) FROM pg_attribute
    WHERE attrelid = CAST(:name AS regclass) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
SELECT_COMMENT_SQL = "SELECT obj_description(CAST(:name AS regclass), 'pg_class')"


def render_data_dictionary(connection: Connection) -> str:
    """Return the Markdown page. A relation with the same columns as an earlier one refers to it."""
    sections = [INTRODUCTION]
    first_relation_by_table: dict[str, str] = {}
    for relation in PUBLIC_RELATIONS:
        parameters = {"name": f"{SCHEMA}.{relation}"}
        columns = connection.execute(text(SELECT_COLUMNS_SQL), parameters)
        rows = [f"| `{name}` | {sql_type} | {comment} |\n" for name, sql_type, comment in columns]
        table = TABLE_HEADER + "".join(rows)
        first_relation = first_relation_by_table.setdefault(table, relation)
        if first_relation != relation:
            table = f"It has the columns of `{first_relation}`.\n"
        relation_comment = connection.scalar(text(SELECT_COMMENT_SQL), parameters)
        sections.append(f"## {relation}\n\n{relation_comment}\n\n{table}")
    return "\n".join(sections)


def main() -> None:
    with open_database(load_settings()).connect() as connection:
        print(render_data_dictionary(connection), end="")


if __name__ == "__main__":
    main()
