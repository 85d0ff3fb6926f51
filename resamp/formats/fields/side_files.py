"""Side files: small files beside an image that describe it. Each format has at most one kind."""

from typing import Protocol

from resamp.core.raster import Raster
from resamp.formats.fields import bids_files, world_files


class SideFiles(Protocol):
    """The interface of the modules ``bids_files`` and ``world_files``."""

    def find_existing(self, path: str) -> list[str]:
        """List the side files that lie beside the image at this path."""

    def attach_metadata(self, image: Raster, path: str) -> Raster:
        """Add what the side files say to the image that was read from this path."""

    def build_contents(self, image: Raster, path: str) -> dict[str, bytes]:
        """Build the side files for an image written to this path: their content, by path."""

    def kept_keys(self, image: Raster) -> set[str]:
        """Return the keys of the metadata and the geometry that the side files carry."""

    def is_equivalent(self, path: str, content: bytes) -> bool:
        """Return whether the side file at this path already says the same as this content."""


def side_files_of(format_name: str) -> SideFiles | None:
    """Return the module that handles this format's side files, or None if it has none."""
    if format_name in world_files.FORMATS:
        return world_files
    return bids_files if format_name in bids_files.FORMATS else None
