"""Locks and cached attributes that are safe in a forked child.

A child inherits each lock as it was at the fork, but not the thread that would release it.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ProcessLock:
    """A lock for the threads of one process. A forked or unpickled copy starts unlocked."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[type["ProcessLock"], tuple[()]]:
        return ProcessLock, ()

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()


class cached_property(Generic[T]):
    """``functools.cached_property`` without the lock that it takes in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(f"{self._compute.__name__} is an attribute of each instance")
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
