"""A function applied to many items on a few threads, for work that releases the GIL."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from resamp.runtime.threads import default_threads

Item = TypeVar("Item")


def for_each(
    function: Callable[[Item], None],
    items: Iterable[Item],
    threads: int | None = None,
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    """After an exception, Ctrl-C too, no further item starts; it is raised once all have ended."""
    waiting = deque(items)
    failures: list[BaseException] = []

    def stop(error: BaseException) -> None:
        waiting.clear()
        failures.append(error)
        on_stop()

    def work() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                function(item)
            except BaseException as error:
                stop(error)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # out of threads: the others do the work
            for _ in range(min(threads or default_threads(), len(waiting)) - 1):
                helper = threading.Thread(target=work, daemon=True)
                helper.start()
                helpers.append(helper)
        work()
        for helper in helpers:
            helper.join()
    except BaseException as error:
        stop(error)
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]
