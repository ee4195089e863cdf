from threading import Event

import pytest

from carprice.core.batching import Batcher

TIMEOUT_SECONDS = 30


@pytest.fixture
def submit_while_busy():
    """Return a function that submits numbers during a batch, and returns their futures and the later batches."""
    is_started = Event()
    is_released = Event()
    batches = []

    def invert_numbers(numbers):
        is_started.set()
        is_released.wait(TIMEOUT_SECONDS)
        batches.append(list(numbers))
        return [1 / number for number in numbers]

    def submit_numbers(numbers):
        batcher = Batcher(invert_numbers)
        batcher.submit_item("key", 1)
        is_started.wait(TIMEOUT_SECONDS)
        futures = [batcher.submit_item("key", number) for number in numbers]
        is_released.set()
        futures[-1].exception(TIMEOUT_SECONDS)
        return futures, batches[1:]

    return submit_numbers


def test_waiting_items_form_one_batch(submit_while_busy):
    futures, batches = submit_while_busy([2, 4, 5])

    assert [future.result() for future in futures] == [0.5, 0.25, 0.2]
    assert batches == [[2, 4, 5]]


def test_error_reaches_only_its_own_item(submit_while_busy):
    (first, invalid, last), _ = submit_while_busy([2, 0, 5])

    assert (first.result(), last.result()) == (0.5, 0.2)
    assert isinstance(invalid.exception(), ZeroDivisionError)


def test_slow_key_does_not_block_another():
    is_released = Event()
    batcher = Batcher(lambda items: [item == "fast" or is_released.wait(TIMEOUT_SECONDS) for item in items])
    slow = batcher.submit_item("slow", "slow")

    assert batcher.submit_item("fast", "fast").result(TIMEOUT_SECONDS)
    assert not slow.done()
    is_released.set()
