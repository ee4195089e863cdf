"""`carprice stock`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from carprice.cli.console import print_diagnostic
from carprice.cli.options import Market, OutputFormat
from carprice.config.import_options import parse_market_code
from carprice.reports.table_writers import Format, write_rows

StockRow = Mapping[Any, Any]

commands = typer.Typer()

TABLE_COLUMNS = (
    "stock", "car", "price", "value", "to market", "rank", "in stock", "days", "suggested", "then", "margin", "note",
)  # fmt: skip
TABLE_LEGEND = "days: the expected further days to sell at this price. then: the same at the suggested price."


@commands.command(epilog="Example: carprice stock --target-days 30 --format csv")
def stock(
    target_days: Annotated[
        int | None, typer.Option(metavar="N", help="Suggest prices that sell within N more days. Default: 45.")
    ] = None,
    near: Annotated[
        str | None,
        typer.Option(metavar="TOWN", help='Count only competitors around this town or "latitude, longitude".'),
    ] = None,
    radius: Annotated[float | None, typer.Option(help="The radius around --near, in the market's unit.")] = None,
    market: Market = None,
    output_format: OutputFormat = Format.table,
) -> None:
    """Print the repricing list of your --own stock, the most urgent car first."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.db.schema.stock import DEFAULT_TARGET_DAYS, stock_valuations
    from carprice.services.queries.stock import list_stock

    with open_database(load_settings()).connect() as connection:
        rows: Sequence[StockRow] = list_stock(
            connection, parse_market_code(market), DEFAULT_TARGET_DAYS if target_days is None else target_days
        )
        if near is not None or radius is not None:
            from carprice.services.competitors import rank_stock_within_radius

            rows = rank_stock_within_radius(connection, rows, near, radius)
    if output_format != Format.table:
        write_rows(list(stock_valuations.column_comments), (list(row.values()) for row in rows), output_format)
    elif rows:
        _print_table(rows)
    if not rows:
        print_diagnostic("There is no active own stock. Add it with: carprice import FILE --own --snapshot")


def _print_table(rows: Sequence[StockRow]) -> None:
    """Print the main columns. Each reason is a numbered note, because many cars share it."""
    reasons = dict.fromkeys(row["reason"] for row in rows if row["reason"])
    note_numbers = {reason: number for number, reason in enumerate(reasons, start=1)}
    has_several_currencies = len({row["currency"] for row in rows} - {None}) > 1
    currency_columns = ["currency"] if has_several_currencies else []
    if any(row["price"] and row["value"] and row["currency"] != row["value_currency"] for row in rows):
        currency_columns = ["currency", "converted_price", "value_currency", "rate_date"]
    write_rows(
        [*TABLE_COLUMNS, *currency_columns],
        (
            [*_build_table_row(row), note_numbers.get(row["reason"]), *(row[name] for name in currency_columns)]
            for row in rows
        ),
    )
    print_diagnostic(TABLE_LEGEND)
    for reason, number in note_numbers.items():
        print_diagnostic(f"Note {number}: {reason}.")


def _build_table_row(row: StockRow) -> list[object]:
    return [
        row["source_id"],
        " ".join(str(row[name]) for name in ("year", "make", "model") if row[name]),
        row["price"],
        row["value"],
        row["price_to_market"] and f"{row['price_to_market']:4.0%}",
        row["price_rank"] and f"{row['price_rank']} of {row['competitor_count'] + 1}",
        row["days_on_market"],
        row["expected_days_to_sell"],
        row["suggested_price"],
        row["suggested_days_to_sell"],
        row["margin"],
    ]
