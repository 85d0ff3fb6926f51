"""Runs work on many files in parallel, on threads or in forked processes."""

import pickle
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from resamp.core import settings
from resamp.core.errors import ResampError, ResampWarning, warn
from resamp.runtime.threads import for_each, start_thread

# Takes an input's name, and gives its result or its error.
Work = Callable[[str], Any]
OnFinished = Callable[[str, Any], None]


class _Stopped(BaseException):
    """Unwinds a thread's file, and so removes what it has written, after Ctrl-C."""


def run_on_threads(
    work: Work, names: Sequence[str], done: OnFinished, workers: int, threads: int
) -> None:
    """Work on the inputs with so many ``workers``, each of which may use so many ``threads``."""
    stopping = threading.Event()

    def heed_stop(done: int = 0, total: int = 0) -> None:
        if stopping.is_set():
            raise _Stopped

    def run(name: str) -> None:
        heed_stop()
        done(name, work(name))

    with settings.override(threads=threads, progress=heed_stop):
        _run_off_main_thread(lambda: for_each(run, names, workers), stopping)


def run_in_processes(
    work: Work, groups: Sequence[Sequence[str]], done: OnFinished, workers: int
) -> None:
    """Work on the inputs in forked processes. The files of a group go to the same one.

    Their warnings and notes are collected, and given in this process.
    """
    from resamp.runtime.processes import map_unordered

    def run(group: Sequence[str]) -> tuple[list[tuple[str, Any]], list[str], list[str]]:
        notes: list[str] = []
        with warnings.catch_warnings(record=True) as caught, settings.override(notes=notes.append):
            outcomes = [(name, _make_picklable(work(name))) for name in group]
        own = [str(each.message) for each in caught if each.category is ResampWarning]
        return outcomes, own, notes

    with (
        settings.override(threads=1, progress=lambda done, total: None),
        closing(map_unordered(run, groups, workers)) as answers,
    ):
        for outcomes, messages, notes in answers:
            for text in notes:
                settings.report_note(text)
            for message in messages:
                warn(message)
            for name, outcome in outcomes:
                done(name, outcome)


def _make_picklable(outcome: Any) -> Any:
    """Make an outcome fit to send between processes, since not every error survives pickling."""
    try:
        return pickle.loads(pickle.dumps(outcome)) if isinstance(outcome, Exception) else outcome
    except Exception:
        return ResampError(str(outcome))


def _run_off_main_thread(work: Callable[[], None], stopping: threading.Event) -> None:
    """Run the work on another thread, and wait for it.

    On the main thread, Ctrl-C could interrupt it while it holds a lock that others need.
    """
    finished = threading.Event()
    may_begin = threading.Event()  # so an interruption while the thread starts finds nothing begun
    failures: list[BaseException] = []

    def run() -> None:
        try:
            may_begin.wait()
            work()
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    start_thread(run)
    try:
        may_begin.set()
        while not finished.wait(0.5):  # on Windows an endless wait is deaf to Ctrl-C
            pass
    finally:
        stopping.set()
        may_begin.set()
        finished.wait()
    if failures:
        raise failures[0]
