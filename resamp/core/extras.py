"""Packages that are installed only on request."""

import importlib
from typing import Any

from resamp.core.errors import ResampError


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in your clone of resamp'


def optional(module: str, extra: str | None, purpose: str) -> Any:
    """Import a module, or refuse with how to get it: by one of our extras, or else by its name."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing = (error.name or module).partition(".")[0]
        remedy = install_hint(extra) if extra else f"run `pip install {module}`"
        raise ResampError(f"{purpose} needs the package {missing}: {remedy}") from error
