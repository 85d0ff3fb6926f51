"""Prepared calls are remembered, because checking arguments costs more than a small job itself."""

from typing import Any, TypeVar

Prepared = TypeVar("Prepared")

_MOST = 64
calls: dict[Any, Any] = {}  # for one shape
kinds: dict[Any, Any] = {}  # for any shape


def remember(key: Any, prepared: Prepared, among: dict[Any, Any] = calls) -> Prepared:
    if len(among) >= _MOST:
        among.clear()  # atomic, so threads need no lock
    among[key] = prepared
    return prepared
