"""Assembles the FastAPI application, and serves it."""

import gc
import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.db.errors import EXPECTED_ERRORS, format_error
from carprice.services.market_registry import ValuedMarket, read_market_registry
from carprice.web.dependencies import AppState
from carprice.web.errors import ErrorResponse, handle_error
from carprice.web.responses import EscapedJSONResponse
from carprice.web.routes import appraisal, depreciation, listings, market, reference, status, stock, valuation
from carprice.web.security import SecurityMiddleware

logger = logging.getLogger(__name__)

RETRAIN_POLL_INTERVAL_SECONDS = 5
# A valuation releases the GIL hundreds of times, and waits this long each time if another thread is computing.
THREAD_SWITCH_INTERVAL_SECONDS = 0.0005


def create_app(state: AppState) -> FastAPI:
    app = FastAPI(
        title="carprice",
        summary="Used-car values, deals, stock, supply and depreciation from this store.",
        docs_url=None,  # these two load their scripts from a CDN
        redoc_url=None,
        default_response_class=EscapedJSONResponse,
        responses={"4XX": {"model": ErrorResponse}, "5XX": {"model": ErrorResponse}},
    )
    for error_type in (*EXPECTED_ERRORS, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_type, handle_error)
    app.state.carprice = state
    for resource in (valuation, stock, listings, market, depreciation, status):
        app.include_router(resource.api)
        app.include_router(resource.pages)
    app.include_router(appraisal.router)
    app.include_router(reference.pages)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


def run_server(
    read_settings: Callable[[], Settings], host: str, port: int, token: str | None, on_listening: Callable[[str], None]
) -> None:
    """Serve until interrupted. The caller must have checked `host` and `token` with `validate_token`."""
    sys.setswitchinterval(THREAD_SWITCH_INTERVAL_SECONDS)
    settings = read_settings()
    state = AppState(open_database(settings), settings, read_settings)
    with _open_listener(host, port) as listener:
        on_listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        Thread(target=_warm_caches, args=[state], daemon=True).start()
        secured_app = SecurityMiddleware(create_app(state), token)
        config = uvicorn.Config(secured_app, log_level="warning", lifespan="off", ws="none", server_header=False)
        gc.freeze()  # a full collection would scan every imported module, and stall requests meanwhile
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise CarpriceError(f"Cannot listen on {host}, port {port}: {reason}. Try another --port.") from None
    # asyncio sets this only on its own sockets. Without it, each response body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warm_caches(state: AppState) -> None:
    """Load the models and the largest market's page caches, now and after each retrain."""
    warmed_market: ValuedMarket | None = None
    while True:
        try:
            with state.connect() as connection:
                markets = read_market_registry(connection)
                state.valuation_service.cache.retain_markets(markets, state.handover.preload_markets(markets))
                largest_market = next(iter(markets.with_model.values()), None)
                # These hold the GIL for long, so under load they are left to the first page that needs them.
                if largest_market and largest_market != warmed_market and not state.handover.is_busy:
                    state.warm_page_caches(connection, largest_market)
                    warmed_market = largest_market
        except (*EXPECTED_ERRORS, HTTPException) as error:
            logger.debug("The caches were not warmed: %s", format_error(error))
        time.sleep(RETRAIN_POLL_INTERVAL_SECONDS)
