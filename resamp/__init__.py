"""Exact, fast ONNX Resize, GridSample and Clip on the CPU.

``open`` and the names in ``__all__`` are the public surface; every other module is private. They
are imported on first use, so that the command line starts without NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError, ResampWarning
from resamp.core.version import VERSION

if TYPE_CHECKING:
    from resamp import backend, cache
    from resamp.api.array_warps import affine_grid, grid_sample, warp
    from resamp.api.arrays import clip, resize
    from resamp.api.batches import batch
    from resamp.api.comparing import compare, identify
    from resamp.api.describing import info
    from resamp.api.image import Image
    from resamp.api.mappings import Mapping
    from resamp.api.models import fix, fix_file, infer_shapes, load_model, run, run_files
    from resamp.api.opening import open as open
    from resamp.api.opening import read, write
    from resamp.api.recipe import Recipe
    from resamp.core.choices import CHOICES
    from resamp.core.raster import Geometry
    from resamp.core.settings import limits
    from resamp.options.table import OPTIONS

__version__ = VERSION
# Without ``open``, which would hide the builtin.
__all__ = [
    "CHOICES", "OPTIONS", "Geometry", "Image", "Mapping", "Recipe", "ResampError", "ResampWarning",
    "affine_grid", "backend", "batch", "cache", "clip", "compare", "fix", "fix_file", "grid_sample",
    "identify", "infer_shapes", "info", "limits", "load_model", "read", "resize", "run",
    "run_files", "warp", "write",
]  # fmt: skip

_HOMES = {
    "api.arrays": ("clip", "resize"),
    "api.array_warps": ("affine_grid", "grid_sample", "warp"),
    "api.batches": ("batch",),
    "api.comparing": ("compare", "identify"),
    "api.describing": ("info",),
    "api.image": ("Image",),
    "api.mappings": ("Mapping",),
    "api.opening": ("open", "read", "write"),
    "api.models": ("fix", "fix_file", "infer_shapes", "load_model", "run", "run_files"),
    "api.recipe": ("Recipe",),
    "core.choices": ("CHOICES",),
    "options.table": ("OPTIONS",),
    "core.raster": ("Geometry",),
    "core.settings": ("limits",),
}


def __getattr__(name: str) -> Any:
    if name in ("backend", "cache"):
        return importlib.import_module(f"resamp.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"resamp.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'resamp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "open", "__version__"]
