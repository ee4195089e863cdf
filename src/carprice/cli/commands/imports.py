"""`carprice import`, and the commands that maintain imports."""

import json
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from carprice.cli.console import print_diagnostic, print_result, show_progress
from carprice.cli.options import AsJson, DryRun, with_import_options
from carprice.config.import_options import ImportOptions
from carprice.core.errors import format_command_line_hint
from carprice.core.import_optimizations import import_arrow_without_pandas
from carprice.reports.table_writers import write_rows

if TYPE_CHECKING:
    from carprice.jobs.import_file import ImportPreview

commands = typer.Typer()

RunId = Annotated[int, typer.Argument(help="The run's number, as its summary or `carprice status` gives it.")]
COLUMNS_HIDDEN_IN_PREVIEW = (
    "line",
    "cells_hash",
    "title",
    "url",
    "own",
    "vat_included",
    "first_seen",
    "last_seen",
    "extras",
)


@commands.command("import", epilog="Example: carprice import stock.xlsx --market CH --snapshot --own")
@with_import_options()
def import_command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tables, classified ads or saved web pages.")],
    options: ImportOptions,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Clean files of listings and store each car once."""
    import_arrow_without_pandas()
    import_files(files, options, dry_run=dry_run, as_json=as_json)


def import_files(files: list[Path], options: ImportOptions, *, dry_run: bool, as_json: bool) -> None:
    """Import each file, or with `dry_run` print how it would be read."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs.import_file import import_file, preview_file
    from carprice.services.input_files import validate_input_path

    for path in files:
        validate_input_path(path)
    settings = load_settings()
    engine = open_database(settings)
    totals: Counter[str] = Counter()
    run_ids = []
    for path in files:
        if dry_run:
            with show_progress(f"Reading {path.name}"):
                preview = preview_file(engine, path, options, settings.searches)
            totals.update(preview.get_counts())
            if not as_json:
                _print_preview(path, preview)
            continue
        with show_progress(f"Importing {path.name}"):
            result = import_file(engine, path, options, searches=settings.searches)
        totals.update(result.get_counts())
        run_ids.append(result.run_id)
        for note in result.notes:
            print_diagnostic(f"{path.name}: {note}")
        if as_json:
            print_diagnostic(result.format_summary())
        else:
            print_result(result.format_summary())
    if as_json:
        print(json.dumps({**totals, "run_id": max(run_ids, default=None), "run_ids": run_ids}))


@commands.command(epilog="Example: carprice undo 12")
def undo(run_id: RunId) -> None:
    """Revert one import, as if it had not happened."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs import import_maintenance

    with show_progress(f"Undoing run {run_id}"):
        message = import_maintenance.undo_import(open_database(load_settings()), run_id)
    print_result(message)


@commands.command(epilog="Example: carprice reclean")
def reclean(
    run_ids: Annotated[list[int] | None, typer.Argument(metavar="[RUN_ID]...", help="Default: every import.")] = None,
) -> None:
    """Clean and match the imported files again, with the current rules."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs import import_maintenance

    settings = load_settings()
    with show_progress("Cleaning again"):
        message = import_maintenance.reclean_imports(open_database(settings), run_ids or [], settings.searches)
    print_result(message)


@commands.command(epilog="Example: carprice accept 17")
def accept(run_id: RunId) -> None:
    """Retire the ads that a snapshot or a crawl left pending confirmation."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs.accept_run import accept_run

    with show_progress("Retiring"):
        retired_count = accept_run(open_database(load_settings()), run_id)
    print(f"Retired {retired_count:,} ads.")


@commands.command(epilog="Example: carprice purge --before 2025-01-01")
def purge(
    before: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Only of the files last imported before this day."),
    ] = None,
) -> None:
    """Delete the archived copies of imported files, which may hold contact details.

    The ads stay, and their imports can still be undone, but not cleaned again.
    """
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs import import_maintenance

    with show_progress("Purging"):
        message = import_maintenance.purge_raw_files(open_database(load_settings()), before and before.date())
    print_result(message)


def _print_preview(path: Path, preview: "ImportPreview") -> None:
    columns = [
        (mapping.header, mapping.field, mapping.explanation, " | ".join(mapping.samples))
        for mapping in preview.cleaner.columns
    ]
    write_rows(["column", "read as", "how", "cells"], columns)
    sample = preview.sample
    names = [
        name
        for name in sample.column_names
        if name not in COLUMNS_HIDDEN_IN_PREVIEW and sample[name].null_count < len(sample)
    ]
    print()
    write_rows(names, [[_round_cell(cell) for cell in row.values()] for row in sample.select(names).to_pylist()])
    print()
    print_result(
        *preview.cleaner.format_notes(format_command_line_hint),
        *(f"{count:,} rejected: {reason}" for reason, count in preview.reject_counts.most_common(10)),
        "{}: {rows:,} rows, {rejected:,} rejected. Nothing was stored.".format(path.name, **preview.get_counts()),
    )


def _round_cell(cell: object) -> object:
    return round(cell, 2) if isinstance(cell, float) else cell
