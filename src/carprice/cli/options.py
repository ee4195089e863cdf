"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from typer import Option

from carprice.config.import_options import ImportOptions, parse_import_options
from carprice.core.errors import CarpriceError
from carprice.reports.table_writers import Format

Command = Callable[..., None]

Market = Annotated[str | None, Option("--market", metavar="CC", help="The country of the market, such as GB.")]
AsOf = Annotated[str | None, Option("--as-of", metavar="DATE", help="The day of the prices, such as 2025-03-31.")]
Source = Annotated[str | None, Option("--source", metavar="NAME", help="Whose ads these are.")]
Currency = Annotated[str | None, Option("--currency", metavar="CODE", help="For prices that state none, such as USD.")]
ColumnMap = Annotated[
    list[str] | None, Option("--map", metavar="COLUMN=FIELD", help="The field that a column holds. May be repeated.")
]
PriceKind = Annotated[str | None, Option("--price-kind", metavar="KIND", help="asking (the default), sold or auction.")]
Snapshot = Annotated[bool, Option("--snapshot", help="The file is the whole stock: retire the ads that it lacks.")]
Own = Annotated[bool, Option("--own", help="Your own stock: valued, but never trained on.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show how it would be read, and store nothing.")]
AsJson = Annotated[bool, Option("--json", help="Print the counts as one JSON object.")]
OutputFormat = Annotated[Format, Option("--format", case_sensitive=False, help="How to print the rows.")]
Months = Annotated[int | None, Option("--months", metavar="N", help="Add the residual value this many months ahead.")]
YearlyDistance = Annotated[
    str | None,
    Option(
        "--yearly-distance", metavar="DISTANCE", help="Such as 20000 or 10k miles. Default: 15,000 km or 12,000 mi."
    ),
]
Drift = Annotated[
    float, Option("--drift", metavar="PERCENT", help="The yearly change of the market that residual values assume.")
]


def _build_import_options(
    market: Market = None,
    as_of: AsOf = None,
    source: Source = None,
    currency: Currency = None,
    column_map: ColumnMap = None,
    price_kind: PriceKind = None,
    snapshot: Snapshot = False,
    own: Own = False,
) -> ImportOptions:
    pairs = [pair.rpartition("=") for pair in column_map or []]
    if not all(equals and field for _, equals, field in pairs):
        raise CarpriceError('Invalid --map: expected COLUMN=FIELD, such as --map "Asking=price".')
    fields_by_column = {column: field for column, _, field in pairs}
    return parse_import_options(market, as_of, source, currency, fields_by_column, price_kind, snapshot, own)


def with_import_options(*, ignored: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Add the import options to a command, which receives them as its parameter `options`.

    The `ignored` flags are accepted but hidden, so that the command line of an import can be reused unchanged.
    """
    shared_parameters = dict(signature(_build_import_options).parameters)
    for name in ignored:
        shared_parameters[name] = shared_parameters[name].replace(
            annotation=Annotated[bool, Option(f"--{name}", hidden=True)]
        )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_with_options(**arguments: Any) -> None:
            option_values = {name: arguments.pop(name) for name in shared_parameters}
            command(
                options=_build_import_options(
                    **{name: option_values[name] for name in option_values if name not in ignored}
                ),
                **arguments,
            )

        command_signature = signature(command)
        parameters = [
            expanded.replace(kind=expanded.KEYWORD_ONLY)
            for name, parameter in command_signature.parameters.items()
            for expanded in (shared_parameters.values() if name == "options" else [parameter])
        ]
        run_with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run_with_options.__dict__["__signature__"] = command_signature.replace(parameters=parameters)
        return run_with_options

    return decorate
