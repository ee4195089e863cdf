"""`carprice serve`."""

import os
from typing import Annotated

import typer

from carprice.cli.console import print_diagnostic
from carprice.core.import_optimizations import import_lightgbm_without_scikit_learn

commands = typer.Typer()


@commands.command(epilog="Example: carprice serve --port 8000")
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs a secret in CARPRICE_TOKEN.")
    ] = "127.0.0.1",
) -> None:
    """Serve the web page and the JSON API. It only reads the database, and picks up each new model by itself."""
    from carprice.web.security import validate_token

    token = os.environ.get("CARPRICE_TOKEN", "").strip() or None
    validate_token(host, token)

    import_lightgbm_without_scikit_learn()  # the first appraisal would otherwise import both
    from carprice.config.settings import load_settings
    from carprice.web.server import run_server

    def print_url(url: str) -> None:
        print(url, flush=True)
        login = " In a browser, give the token as the password, with any user name." if token else ""
        print_diagnostic(f"Serving until Ctrl-C. The API is described at {url}docs.{login}")

    run_server(load_settings, host, port, token, print_url)
