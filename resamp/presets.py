"""Other libraries' conventions, as ONNX attributes."""

from __future__ import annotations

from typing import Any

from resamp.spec import ResizeSpec, choice, resize_spec

LIBRARIES = ("onnx",)


def resolve_spec(like: str | None = None, **given: Any) -> ResizeSpec:
    """The spec for Resize's ONNX-named arguments; one that is None takes the preset's value."""
    if like is not None:
        choice("like", like, LIBRARIES)
    return resize_spec(**{name: value for name, value in given.items() if value is not None})
