"""The small files that describe an image from beside it. Each format has at most one kind."""

from typing import Protocol

from resamp.core.raster import Raster
from resamp.formats.fields import bids_files, world_files


class SideFiles(Protocol):
    """What ``bids_files`` and ``world_files`` offer. A path is that of the image."""

    def existing(self, path: str) -> list[str]: ...

    def described(self, image: Raster, path: str) -> Raster: ...

    def contents(self, image: Raster, path: str) -> dict[str, bytes]: ...

    def kept_keys(self, image: Raster) -> set[str]: ...

    def agrees(self, path: str, content: bytes) -> bool: ...


def side_files_of(format_name: str) -> SideFiles | None:
    if format_name in world_files.FORMATS:
        return world_files
    return bids_files if format_name in bids_files.FORMATS else None
