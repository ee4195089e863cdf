"""Nothing else fails if the subprocesses of the tests stop being forked, but the suite takes minutes longer."""

import os
import sys
from contextlib import closing

import pytest

from carprice.core.child_process import ChildProcess
from tests.support.forking_popen import FRESH_INTERPRETER_VARIABLE


@pytest.mark.skipif(sys.platform != "linux", reason="the fork server needs Linux")
@pytest.mark.parametrize("is_fresh", [False, True])
def test_child_process_is_forked_unless_a_fresh_interpreter_is_requested(monkeypatch, is_fresh):
    if is_fresh:
        monkeypatch.setenv(FRESH_INTERPRETER_VARIABLE, "1")

    with closing(ChildProcess("__import__('os').getppid()")) as child:
        parent_pid = child.call(eval)

    assert (parent_pid == os.getpid()) == is_fresh
