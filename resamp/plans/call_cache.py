"""Prepared calls are remembered, because checking arguments costs more than a small job itself."""

from typing import Any, TypeVar

Prepared = TypeVar("Prepared")

_MOST = 256
calls: dict[Any, Any] = {}


def remember(key: Any, prepared: Prepared) -> Prepared:
    if len(calls) >= _MOST:
        calls.clear()  # atomic, so threads need no lock
    calls[key] = prepared
    return prepared
