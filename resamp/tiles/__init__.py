"""Lazy arrays computed tile by tile, within a memory budget."""

from resamp.tiles.budget import limits, require_disk, require_memory
from resamp.tiles.rawfile import RawFile
from resamp.tiles.stream import blocks, load, summaries

__all__ = ["RawFile", "blocks", "limits", "load", "require_disk", "require_memory", "summaries"]
