"""Polling for a state that another thread or process produces."""

import time

POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout_seconds=120):
    """Call `condition` until it returns a truthy value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} seconds."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result
