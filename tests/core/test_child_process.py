import os
import time
from contextlib import closing

import pytest

from carprice.core.child_process import ChildProcess, ChildProcessDiedError


def test_child_keeps_its_state_between_calls():
    with closing(ChildProcess([1])) as child:
        child.call(list.append, 2)

        assert child.call(list.copy) == [1, 2]


def test_call_raises_with_the_exit_status_of_a_dead_child():
    with closing(ChildProcess(7)) as child, pytest.raises(ChildProcessDiedError) as raised:
        child.call(os._exit)

    assert raised.value.exit_status == 7


def test_call_times_out():
    with closing(ChildProcess(60)) as child, pytest.raises(TimeoutError):
        child.call(time.sleep, timeout_seconds=0.05)
