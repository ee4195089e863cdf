"""Keeps requests on the previous models while those of a retrain load."""

import logging
import math
import time
from collections.abc import Callable
from threading import Lock, Thread

from carprice.services.market_registry import MarketRegistry

logger = logging.getLogger(__name__)

MAX_BLOCKING_RELOAD_SIZE = 50_000  # in listings; a request does not wait for a larger market to reload
BUSY_SECONDS = 1  # the server is busy for this long after each request
BACKGROUND_PAUSE_SECONDS = 0.1


class MarketHandover:
    """`load_markets` fills the caches of a registry. It runs in a thread, and should call `yield_to_requests` often."""

    def __init__(self, load_markets: Callable[[MarketRegistry], None]) -> None:
        self._load_markets = load_markets
        self._lock = Lock()
        self._served: MarketRegistry | None = None
        self.loading_thread: Thread | None = None
        self._last_request_time = -math.inf

    @property
    def is_busy(self) -> bool:
        return time.monotonic() - self._last_request_time < BUSY_SECONDS

    def select_markets(self, latest: MarketRegistry) -> MarketRegistry:
        """Return the registry for a request: `latest`, unless loading it would stall a busy server or take long."""
        with self._lock:
            was_busy = self.is_busy
            self._last_request_time = time.monotonic()
            served = self._served
            # A request must neither be refused a new market, nor be served a withdrawn one.
            if served is None or served == latest or served.with_model.keys() != latest.with_model.keys():
                served = latest
            elif was_busy or any(market.listings > MAX_BLOCKING_RELOAD_SIZE for market in latest.with_model.values()):
                self._start_loading(latest)
            else:
                served = latest
            self._served = served
            return served

    def preload_markets(self, latest: MarketRegistry) -> MarketRegistry:
        """Start to load `latest` without waiting for a request, and return the registry that is in use."""
        with self._lock:
            if latest != self._served:
                self._start_loading(latest)
            return self._served or latest

    def yield_to_requests(self) -> None:
        """Pause a background thread while the server is busy, because it competes with requests for the GIL."""
        if self.is_busy:
            time.sleep(BACKGROUND_PAUSE_SECONDS)

    def _start_loading(self, markets: MarketRegistry) -> None:
        if not (self.loading_thread and self.loading_thread.is_alive()):
            self.loading_thread = Thread(target=self._load_and_serve, args=[markets, self._served], daemon=True)
            self.loading_thread.start()

    def _load_and_serve(self, markets: MarketRegistry, previous: MarketRegistry | None) -> None:
        try:
            self._load_markets(markets)
        except Exception:
            # The next request repeats the load, and so reports the error.
            logger.debug("The models were not preloaded.", exc_info=True)
        with self._lock:
            if self._served is previous:
                self._served = markets
