"""`carprice retrain` and `carprice rollback`."""

from typing import Annotated

import typer

from carprice.cli.console import print_result, show_progress
from carprice.cli.options import Market
from carprice.config.import_options import parse_market_code
from carprice.core.import_optimizations import import_lightgbm_without_scikit_learn

commands = typer.Typer()


@commands.command(epilog="Example: carprice retrain")
def retrain(
    market: Market = None,
    force: Annotated[
        bool, typer.Option("--force", help="Publish a model even if it is worse than the current.")
    ] = False,
) -> None:
    """Train each market's model and write `valuations`."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs.market_loop import (
        lower_process_priority,
        retrain_market_models,
        run_for_each_market,
        select_training_tasks,
    )
    from carprice.jobs.training_plan import TrainingTask

    engine = open_database(load_settings())
    lower_process_priority()  # after the embedded server has started, which would inherit it
    import_lightgbm_without_scikit_learn()

    def retrain_and_print(task: TrainingTask) -> None:
        with show_progress(f"Training {task.code}"):
            lines = retrain_market_models(engine, task, force=force)
        print_result(*lines)

    run_for_each_market(select_training_tasks(engine, parse_market_code(market)), retrain_and_print)


@commands.command(epilog="Example: carprice rollback --market DE")
def rollback(
    model_id: Annotated[int | None, typer.Argument(help="From `models`. Default: the one before the current.")] = None,
    market: Market = None,
) -> None:
    """Go back to an earlier model, and value the listings with it."""
    from carprice.config.settings import load_settings
    from carprice.db.engine import open_database
    from carprice.jobs.refresh_stock import refresh_stock
    from carprice.jobs.retrain import roll_back_model

    engine = open_database(load_settings())
    with show_progress("Rolling back"):
        summary = roll_back_model(engine, parse_market_code(market), model_id)
        refresh_stock(engine)
    print(summary)
