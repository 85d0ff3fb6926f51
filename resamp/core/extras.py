"""Packages that are installed only on request."""

import importlib
from typing import Any

from resamp.core.errors import ResampError


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in your clone of resamp'


def optional(module: str, extra: str, purpose: str) -> Any:
    """The module, or a refusal that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing = (error.name or module).partition(".")[0]
        raise ResampError(
            f"{purpose} needs the package {missing}: {install_hint(extra)}"
        ) from error
