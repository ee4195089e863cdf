"""Runs each step in its own process, so that a step that hangs or crashes does not affect the others."""

import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from carprice.config.settings import Settings
from carprice.core.child_process import ChildProcess, ChildProcessDiedError
from carprice.core.errors import CarpriceError
from carprice.db.engine import open_database
from carprice.db.errors import format_error
from carprice.db.run_log import record_run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult:
    """The result of one step, or of one search or file within it. `kind` and `subject` are as in `runs`."""

    kind: str
    subject: str
    lines: list[str]
    failed: bool = False
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def message(self) -> str:
        """The lines as one message that names the subject."""
        message = " ".join(self.lines)
        return message if Path(self.subject).name in message else f"{self.kind} {self.subject}: {message}"


@dataclass(frozen=True)
class Step:
    """A unit of the nightly run. `function` must be picklable."""

    kind: str
    subject: str
    function: Callable[[Settings], list[StepResult]] = field(repr=False)


_running_children: set[ChildProcess[Step]] = set()


def run_step(step: Step, settings: Settings) -> list[StepResult]:
    """Run `step` in a child process. A timeout or a crash is recorded in `runs` and returned as a failure."""
    logger.debug("Starting step %s %s", step.kind, step.subject)
    with closing(ChildProcess(step)) as child:
        _running_children.add(child)
        try:
            return child.call(_execute_step, settings, timeout_seconds=settings.step_timeout_minutes * 60)
        except TimeoutError:
            message = f"The step was stopped after {settings.step_timeout_minutes:g} minutes (step_timeout_minutes)."
        except ChildProcessDiedError as error:
            message = f"The step's process died with status {error.exit_status}."
        finally:
            _running_children.discard(child)
    return [record_failure(step, settings, message)]


def kill_running_steps() -> None:
    """Kill every step's process group, which Ctrl-C does not reach."""
    for child in list(_running_children):
        child.kill()


def record_failure(step: Step, settings: Settings, message: str) -> StepResult:
    """Write the `runs` row of a step that could not write its own, and return its failed result."""
    with suppress(CarpriceError):
        engine = open_database(settings)
        with record_run(engine, step.kind, step.subject) as run:
            run.status = "failed"
            run.message = message
        engine.dispose()
    return StepResult(step.kind, step.subject, [message], failed=True)


def _execute_step(step: Step, settings: Settings) -> list[StepResult]:
    try:
        return step.function(settings)
    except Exception as error:
        if os.environ.get("CARPRICE_DEBUG"):
            raise
        return [StepResult(step.kind, step.subject, [format_error(error)], failed=True)]
