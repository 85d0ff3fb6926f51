"""Exact, fast ONNX Resize, GridSample and Clip on the CPU.

The names in ``__all__`` are the public surface; every other module is private. They are imported
on first use, so that the command line starts without NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError, ResampWarning

if TYPE_CHECKING:
    from resamp import backend
    from resamp.api.arrays import affine_grid, clip, grid_sample, resize
    from resamp.core.raster import Geometry
    from resamp.core.raster import Raster as Image
    from resamp.formats import read, write
    from resamp.graph import infer_shapes, load_model, run
    from resamp.streaming.budget import limits

__version__ = "0.1.0"

__all__ = [
    "Geometry",
    "Image",
    "ResampError",
    "ResampWarning",
    "affine_grid",
    "backend",
    "clip",
    "grid_sample",
    "infer_shapes",
    "limits",
    "load_model",
    "read",
    "resize",
    "run",
    "write",
]

_HOMES = {
    "api.arrays": ("affine_grid", "clip", "grid_sample", "resize"),
    "core.raster": ("Geometry", "Image"),
    "formats": ("read", "write"),
    "streaming.budget": ("limits",),
    "graph": ("infer_shapes", "load_model", "run"),
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return importlib.import_module("resamp.backend")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"resamp.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'resamp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
