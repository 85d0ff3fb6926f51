"""The zarr library's stores. This is imported only once zarr is known to be there."""

from __future__ import annotations

from typing import Any

from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from resamp.errors import ResampError
from resamp.formats.folders import is_url
from resamp.formats.zarr.staging import MARKERS
from resamp.tiles.extras import install_hint


def read_only(location: str) -> Store:
    if not is_url(location):
        return LocalStore(location, read_only=True)
    try:
        return FsspecStore.from_url(location, read_only=True)
    except ImportError as error:
        if error.name == "fsspec" or location.startswith("http"):
            raise ResampError(f"a URL needs fsspec and aiohttp: {install_hint('zarr')}") from error
        raise ResampError(f"cannot open {location}: {error}") from error


class EveryChunk(WrapperStore[Store]):
    """For an array that is known to have all its chunks: a missing one is damage, not zeros."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if not key.endswith((*MARKERS, ".zattrs")) and not (value is not None and len(value)):
            raise ValueError(f"the chunk file {key} is missing or cut short")
        return value
