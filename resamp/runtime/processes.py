"""Mapping a function over many items in forked processes, which share no interpreter lock."""

import os
import pickle
import select
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn, TypeVar

from resamp.core.errors import ResampError
from resamp.runtime.threads import OWN_THREAD

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker is given more items at a time until they take about this many seconds.
_ROUND_TIME = 0.02


def can_fork() -> bool:
    """A child has only the thread that forked, so no thread of the host's may be at work."""
    others = set(threading.enumerate()) - {threading.main_thread()}
    is_main = threading.current_thread() is threading.main_thread()
    are_ours = all(thread.name.startswith(OWN_THREAD) for thread in others)
    return sys.platform == "linux" and is_main and are_ours


def map_unordered(
    function: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Generator[Result, None, None]:
    """The results must pickle. Closing the iterator early unwinds the calls that are under way."""
    waiting, workers = deque(range(len(items))), list[_Worker]()
    try:
        for _ in range(processes):
            workers.append(_Worker(lambda number: function(items[number]), workers))
        poller, busy = select.poll(), dict[int, _Worker]()
        idle = list(workers)
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                count = min(worker.appetite, -(-len(waiting) // (2 * processes)))
                worker.give([waiting.popleft() for _ in range(count)])
                busy[worker.answers.fileno()] = worker
                poller.register(worker.answers, select.POLLIN)
            results = []
            for descriptor, _ in poller.poll():
                poller.unregister(descriptor)
                idle.append(worker := busy.pop(descriptor))
                results += worker.take()
            yield from results
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.wait()


class _Worker:
    """A child that answers each list of numbers with the list of their results."""

    def __init__(self, function: Callable[[int], Any], elders: Sequence["_Worker"]) -> None:
        self.appetite, self._asked_at = 1, 0.0
        (own_orders, self._orders), (self.answers, own_answers) = _pipe(), _pipe()
        # The child must not take a signal for its parent's before it is ready to leave on its own.
        allowed = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # of our threads and BLAS's
                self._id = os.fork()
            if not self._id:
                _serve(function, own_orders, own_answers, [self, *elders], allowed)
        finally:
            own_orders.close()
            own_answers.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, allowed)

    def give(self, numbers: list[int]) -> None:
        self._asked_at = time.monotonic()
        with suppress(BrokenPipeError):  # ``take`` will tell.
            _send(self._orders, numbers)

    def take(self) -> list[Any]:
        try:
            results = pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            raise ResampError(
                "a worker process was killed, as happens when memory runs out: go on with "
                "`skip_existing` and fewer `threads`"
            ) from None
        is_quick = time.monotonic() - self._asked_at < _ROUND_TIME
        self.appetite = 2 * len(results) if is_quick else -(-len(results) // 2)
        return results

    def close(self) -> None:
        for pipe in (self._orders, self.answers):
            with suppress(BrokenPipeError):
                pipe.close()

    def stop(self) -> None:
        self.close()
        with suppress(ProcessLookupError):
            os.kill(self._id, signal.SIGTERM)

    def wait(self) -> None:
        with suppress(ChildProcessError):  # The host may reap its children itself.
            os.waitpid(self._id, 0)


def _serve(
    function: Callable[[int], Any],
    orders: BinaryIO,
    answers: BinaryIO,
    others: Sequence[_Worker],
    allowed: Any,
) -> NoReturn:
    """It ends when its parent closes the pipes or dies, or on a signal."""
    try:
        for worker in others:
            worker.close()
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):  # The parent decides what a signal means.
                signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _unwind)
        signal.pthread_sigmask(signal.SIG_SETMASK, allowed)
        while True:
            _send(answers, [function(number) for number in pickle.load(orders)])
    finally:
        os._exit(0)


def _unwind(number: int, frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


def _send(pipe: BinaryIO, value: Any) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()
