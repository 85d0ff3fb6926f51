"""The zarr library's stores. This is imported only once zarr is known to be there."""

from typing import Any

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from resamp.core.errors import ResampError
from resamp.core.extras import install_hint
from resamp.formats.common.folders import ZARR_MARKERS, is_url


def read_only(location: str) -> Store:
    if not is_url(location):
        return LocalStore(location, read_only=True)
    try:
        return JustTheRange(FsspecStore.from_url(location, read_only=True))
    except ImportError as error:
        if error.name == "fsspec" or location.startswith("http"):
            raise ResampError(f"a URL needs fsspec and aiohttp: {install_hint('zarr')}") from error
        raise ResampError(f"cannot open {location}: {error}") from error


class JustTheRange(WrapperStore[Store]):
    """A simple web server answers a request for part of a shard with all of it."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        match byte_range:
            case RangeByteRequest(start, end) if value is not None and len(value) > end - start:
                return prototype.buffer.from_bytes(value[start:end].to_bytes())
            case SuffixByteRequest(length) if value is not None and len(value) > length:
                return value[-length:]
        return value


class EveryChunk(WrapperStore[Store]):
    """For an array that is known to have all its chunks: a missing one is damage, not zeros."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if not key.endswith((*ZARR_MARKERS, ".zattrs")) and not (value is not None and len(value)):
            raise ValueError(f"the chunk file {key} is missing or cut short")
        return value
