"""`carprice status`."""

import typer

from carprice.cli.console import print_result
from carprice.core.errors import CarpriceError
from carprice.reports.table_writers import write_rows

commands = typer.Typer()

MAX_DISPLAYED_SOURCES = 20
STEP_COLUMNS = ("kind", "subject", "state", "last_success", "overdue", "last_message")


@commands.command(epilog="Example: carprice status || echo 'carprice needs attention'")
def status() -> None:
    """Show the database's markets, sources and last runs, and what needs attention.

    It exits non-zero when a step has not succeeded for two schedule periods.
    """
    from carprice.config.settings import load_settings
    from carprice.db.engine import describe_database, open_database
    from carprice.services.status import read_sources, read_status

    settings = load_settings()
    with open_database(settings).connect() as connection:
        report = read_status(connection, settings, read_sources(connection))
    print(f"Store: {describe_database(settings)}")
    if not report.sources:
        print("It has no listings yet. Try carprice run FILE --market CC.")
    sources_title = (
        "Sources" if len(report.sources) <= MAX_DISPLAYED_SOURCES else f"The largest of {len(report.sources):,} sources"
    )
    tables = {
        "Markets": report.markets,
        sources_title: report.sources[:MAX_DISPLAYED_SOURCES],
        "Steps": [{name: step[name] for name in STEP_COLUMNS} for step in report.steps],
        "Last runs": report.runs,
    }
    for title, rows in tables.items():
        if rows:
            print(f"\n{title}")
            write_rows(list(rows[0]), [list(row.values()) for row in rows])
    if report.problems:
        print("\nNeeds attention")
    for problem in report.problems:
        heading = " ".join(filter(None, [problem["kind"], problem["subject"]]))
        print_result(f"{heading}: {problem['state']}. {problem['message'] or ''}", f"  {problem['next_step']}")
    if report.overdue:
        raise CarpriceError(f"No success for two schedule periods: {', '.join(report.overdue)}.")
