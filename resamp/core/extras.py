"""Imports of optional dependencies, with advice on installing those that are missing."""

import importlib
from typing import Any

from resamp.core.errors import ResampError


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in your clone of resamp'


def import_optional(module: str, extra: str | None, purpose: str) -> Any:
    """Import an optional module, or refuse with the command that installs it.

    ``extra`` is the extra of ours that provides it, or None to install it by its own name.
    ``purpose`` starts the message: "… needs the package …".
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing = (error.name or module).partition(".")[0]
        remedy = install_hint(extra) if extra else f"run `pip install {module}`"
        raise ResampError(f"{purpose} needs the package {missing}: {remedy}") from error
