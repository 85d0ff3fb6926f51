"""Mapping a function over many items in forked processes, which do not share the GIL."""

import os
import pickle
import select
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn, TypeVar

from resamp.core.errors import ResampError
from resamp.runtime.threads import THREAD_NAME_PREFIX

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker's batches grow until one takes about this many seconds.
_BATCH_SECONDS = 0.02


def can_fork() -> bool:
    """Whether it is safe to fork: on Linux, in the main thread, with no other threads but ours.

    A child has only the thread that forked, so no thread of the host program may be at work.
    """
    others = set(threading.enumerate()) - {threading.main_thread()}
    is_main = threading.current_thread() is threading.main_thread()
    are_ours = all(thread.name.startswith(THREAD_NAME_PREFIX) for thread in others)
    return sys.platform == "linux" and is_main and are_ours


def map_unordered(
    function: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Generator[Result, None, None]:
    """Call a function on each item in forked processes, and yield the results as they come.

    The results must be picklable. Closing the iterator early unwinds the calls that are under way.
    """
    waiting, workers = deque(range(len(items))), list[_Worker]()
    try:
        for _ in range(processes):
            workers.append(_Worker(lambda number: function(items[number]), workers))
        poller, busy = select.poll(), dict[int, _Worker]()
        idle = list(workers)
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                count = min(worker.batch_size, -(-len(waiting) // (2 * processes)))
                worker.send_batch([waiting.popleft() for _ in range(count)])
                busy[worker.result_pipe.fileno()] = worker
                poller.register(worker.result_pipe, select.POLLIN)
            results = []
            for descriptor, _ in poller.poll():
                poller.unregister(descriptor)
                idle.append(worker := busy.pop(descriptor))
                results += worker.receive_results()
            yield from results
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.wait()


class _Worker:
    """A child process that answers each batch of item indices with the list of their results."""

    def __init__(self, function: Callable[[int], Any], siblings: Sequence["_Worker"]) -> None:
        self.batch_size, self._sent_at = 1, 0.0
        (child_tasks, self._task_pipe), (self.result_pipe, child_results) = (
            _open_pipe(),
            _open_pipe(),
        )
        # Block signals until the child has its own handlers, or it would run its parent's.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about our threads and BLAS's
                self._pid = os.fork()
            if not self._pid:
                _serve(function, child_tasks, child_results, [self, *siblings], signal_mask)
        finally:
            child_tasks.close()
            child_results.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)

    def send_batch(self, numbers: list[int]) -> None:
        self._sent_at = time.monotonic()
        with suppress(BrokenPipeError):  # ``receive_results`` reports a worker that died.
            _send(self._task_pipe, numbers)

    def receive_results(self) -> list[Any]:
        """Read the last batch's results. Double the next batch if it was quick, else halve it."""
        try:
            results = pickle.load(self.result_pipe)
        except (EOFError, pickle.UnpicklingError):
            raise ResampError(
                "a worker process was killed, as happens when memory runs out: go on with "
                "`skip_existing` and fewer `threads`"
            ) from None
        is_quick = time.monotonic() - self._sent_at < _BATCH_SECONDS
        self.batch_size = 2 * len(results) if is_quick else -(-len(results) // 2)
        return results

    def close(self) -> None:
        for pipe in (self._task_pipe, self.result_pipe):
            with suppress(BrokenPipeError):
                pipe.close()

    def stop(self) -> None:
        self.close()
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)

    def wait(self) -> None:
        with suppress(ChildProcessError):  # The host may reap its children itself.
            os.waitpid(self._pid, 0)


def _serve(
    function: Callable[[int], Any],
    task_pipe: BinaryIO,
    result_pipe: BinaryIO,
    workers: Sequence[_Worker],
    signal_mask: Iterable[int],
) -> NoReturn:
    """Answer batches in the child, until the parent closes the pipes, dies or sends SIGTERM.

    The child first closes its copies of the parent's pipes to all the ``workers``.
    """
    try:
        for worker in workers:
            worker.close()
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):  # The parent decides what a signal means.
                signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _exit_on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        while True:
            _send(result_pipe, [function(number) for number in pickle.load(task_pipe)])
    finally:
        os._exit(0)


def _exit_on_signal(number: int, frame: object) -> None:
    """Raise SystemExit, once, so that the call under way cleans up after itself."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _open_pipe() -> tuple[BinaryIO, BinaryIO]:
    """Open a pipe, and return its reading and its writing end."""
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


def _send(pipe: BinaryIO, value: object) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()
