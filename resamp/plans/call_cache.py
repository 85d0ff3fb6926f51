"""Prepared calls are remembered, because building tables costs more than a small job itself."""

from typing import Any, TypeVar

Prepared = TypeVar("Prepared")

_MOST = 32
calls: dict[Any, Any] = {}


def remember(key: Any, prepared: Prepared) -> Prepared:
    for stale in list(calls)[: 1 - _MOST]:  # each step is atomic, so threads need no lock
        calls.pop(stale, None)
    calls[key] = prepared
    return prepared
