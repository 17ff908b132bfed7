"""Long work, kept off the thread that answers clicks so that it can be watched and cancelled."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from tensorlab._compute.progress import watching
from tensorlab._core.errors import ArgumentError, collecting_warnings
from tensorlab._widgets.events import Events, Message, explain

R = TypeVar("R")

_REPORT_EVERY = 0.1  # seconds


@dataclass
class BackgroundJob:
    title: str
    step: str = ""
    done: int = 0
    total: int | None = None
    is_cancelled: bool = False
    reported_at: float = 0.0


class Jobs:
    """Runs one job at a time: on a thread in a kernel, and in place anywhere else."""

    def __init__(self, events: Events) -> None:
        self.current: BackgroundJob | None = None
        self.in_background = "ipykernel" in sys.modules or "marimo" in sys.modules
        self.events = events

    def start(
        self,
        title: str,
        work: Callable[[], R],
        finish: Callable[[R], None],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        """Compute `work`, which must leave the state alone, then hand its result to `finish`.

        `otherwise` follows a failure or a cancel.
        """
        self.require_idle()
        self.current = job = BackgroundJob(title)
        self.events.forget_failure()
        self.events.changed("status")
        run = partial(self._run, job, work, finish, otherwise)
        if self.in_background:
            threading.Thread(target=run, daemon=True).start()
        else:
            run()

    def require_idle(self) -> None:
        if self.current:
            raise ArgumentError(f"{self.current.title} is still running: wait, or press Cancel")

    def cancel(self) -> None:
        """Stop the job at its next step."""
        if self.current:
            self.current.is_cancelled = True
            self.events.changed("status")

    def _run(
        self,
        job: BackgroundJob,
        work: Callable[[], R],
        finish: Callable[[R], None],
        otherwise: Callable[[], None],
    ) -> None:
        failure = None
        try:
            with watching(lambda *at: self._report(job, *at)), collecting_warnings() as warnings:
                result = work()
        except KeyboardInterrupt:
            failure = Message("note", f"{job.title} was cancelled. Nothing has changed.")
        except Exception as error:
            failure = Message("error", explain(error))
        with self.events.attempt(() if failure else warnings):
            self.current = None
            self.events.changed("status")
            if failure:
                self.events.say(failure)
                otherwise()
            else:
                finish(result)

    def _report(self, job: BackgroundJob, step: str, done: int, total: int | None) -> None:
        if job.is_cancelled:
            raise KeyboardInterrupt
        job.step, job.done, job.total = step, done, total
        if time.monotonic() - job.reported_at > _REPORT_EVERY:
            job.reported_at = time.monotonic()
            self.events.changed("status")


class Measurement(Generic[R]):
    """A job whose result is kept for as long as what it is `about` stays the same."""

    def __init__(self, jobs: Jobs, title: str, about: Callable[[], object]) -> None:
        self._jobs, self._title, self._about = jobs, title, about
        self._kept: tuple[object, R] | None = None

    @property
    def result(self) -> R | None:
        """None if it has not been measured, or is out of date."""
        return self._kept[1] if self._kept and self._kept[0] == self._about() else None

    def start(
        self,
        work: Callable[[], R],
        then: Callable[[], None] = lambda: None,
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        about = self._about()

        def finish(result: R) -> None:
            self._kept = about, result
            self._jobs.events.changed("measurements", "subject", "selection")
            then()

        self._jobs.start(self._title, work, finish, otherwise)
