import os
import signal

import pytest

from carprice.core.child_process import ChildProcessDiedError
from carprice.scraper.storage.writer_process import WriterProcess


def test_writer_survives_interrupts_and_reports_its_death():
    writer = WriterProcess()
    try:
        assert writer.call_method("store_observations", []) == {}
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            os.kill(writer._process.pid, signal_number)
            assert writer.call_method("store_observations", []) == {}
        writer.kill()
        with pytest.raises(ChildProcessDiedError):
            writer.call_method("store_observations", [])
    finally:
        writer.close()
