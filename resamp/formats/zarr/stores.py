"""Read-only wrappers of zarr's stores, local and remote, that track missing chunks and retry."""

from __future__ import annotations

import asyncio
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from resamp.core.errors import Interrupted, ResampError, summarise_error
from resamp.core.extras import import_optional, install_hint
from resamp.formats.io.folders import ZARR_MARKERS, is_url

# The classes below derive from zarr's. Without it, importing this module says how to install it.
import_optional("zarr", "zarr", "Zarr")

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest  # noqa: E402
from zarr.storage import FsspecStore, LocalStore, WrapperStore  # noqa: E402

if TYPE_CHECKING:
    from zarr.abc.store import ByteRequest
    from zarr.core.buffer import Buffer, BufferPrototype

METADATA_FILES = (*ZARR_MARKERS, ".zattrs", ".zmetadata")
# The HTTP statuses of faults that may go away by themselves (RFC 9110 and 6585).
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# The seconds before each further try, and the most that a server's Retry-After can ask for.
PAUSES = (0.25, 0.5, 1, 2, 4)
MAX_RETRY_AFTER = 30
# Each pause is multiplied by a random factor in this range.
PAUSE_JITTER = (0.75, 1.25)
# How long a server may take to connect, or to send more data.
TIMEOUT_SECONDS = 60


def _split_web_address(location: str) -> tuple[str, str] | None:
    """Split an HTTP address into the part up to its path's end, and its query.

    The query has to follow every key. Return None for any other location.
    """
    found = re.match(r"(?i)(https?)(://[^?#]*)(\?[^#]*)?", location)
    return found and (found[1].lower() + found[2].rstrip("/"), found[3] or "")


def join_location(location: str, name: str) -> str:
    """Return the location of a name inside a folder or a URL."""
    web = _split_web_address(location)
    return f"{web[0]}/{quote(name)}{web[1]}" if web else f"{location}/{name}"


def split_location(location: str) -> tuple[str, str]:
    """Split a location into its parent's location and its own name."""
    path, query = (web := _split_web_address(location)) or (location, "")
    parent, _, name = path.rpartition("/")
    return parent + query, unquote(name) if web else name


class TrackingStore(WrapperStore[Store]):
    """A store that remembers the first chunk that was missing, and the first that was forbidden.

    zarr reads on a thread of its own, which could not warn, so the array warns afterwards.
    """

    absent: str | None = None
    forbidden: str | None = None

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._get_value(key, prototype, byte_range)
        if not key.endswith(METADATA_FILES):
            if value is None:
                self.absent = self.absent or key
            elif not len(value):  # zarr would take an empty shard for an absent one
                raise ValueError(f"the chunk file {key} is cut short")
        return value

    async def _get_value(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None
    ) -> Buffer | None:
        return await self._store.get(key, prototype, byte_range)


class RemoteStore(TrackingStore):
    """A store at a URL. It retries transient faults, and tells 403 for "absent" from "denied"."""

    _store: FsspecStore
    location = ""
    # Whether the server has answered 403 to anything.
    was_forbidden = False
    # A metadata key that the server has sent, with which our access can be tested again.
    _served: str | None = None
    # Without the right to list a bucket, S3 and its like answer 403 for a key that is absent.
    _hides_absence = False

    async def _get_value(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None
    ) -> Buffer | None:
        try:
            value = await self._fetch(key, prototype, byte_range)
        except _Forbidden:
            self.was_forbidden = True
            if key.endswith(METADATA_FILES):  # zarr asks for those of every version at once
                return None
            if not await self._may_be_absent(key, prototype):
                raise
            self.forbidden = self.forbidden or key
            return None
        if value is None:
            return None
        if key.endswith(METADATA_FILES):
            self._served = key
        match byte_range:  # A simple web server answers a request for a part with the whole.
            case RangeByteRequest(start, end) if len(value) > end - start:
                return prototype.buffer.from_bytes(value[start:end].to_bytes())
            case SuffixByteRequest(length) if len(value) > length:
                return value[-length:]
        return value

    async def _may_be_absent(self, key: str, prototype: BufferPrototype) -> bool:
        """Whether a 403 for this key may only mean that it is absent.

        That is so if a key that cannot exist gets 403 too, while one that was served still is.
        """
        if not self._hides_absence:
            try:
                await self._fetch(f"{key}.absent", prototype)
                return False
            except _Forbidden:
                self._hides_absence = True
        return bool(self._served and await self._fetch(self._served, prototype) is not None)

    async def _fetch(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Get a key's value, with retries. On a web server, the query goes after the key."""
        web = _split_web_address(self.location)
        # zarr would take a slash off the query's end.
        key = quote(key) + re.sub("/$", "%2F", web[1]) if web else key
        return await self._retry(lambda: self._store.get(key, prototype, byte_range))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async def list_names() -> list[str]:
            return [name async for name in self._store.list_dir(prefix)]

        for name in await self._retry(list_names):
            yield unquote(name) if _split_web_address(self.location) else name

    async def file_details(self, key: str, metadata: str) -> dict[str, Any]:
        """Return what the server says of each file of the array at ``key``.

        A web server cannot list files, so there it is only the file named ``metadata``.
        """
        system, folder = self._store.fs, f"{self._store.path}/{key}".rstrip("/")
        if not _split_web_address(self.location):
            return await self._retry(lambda: system._find(folder, detail=True))
        url = join_location(self.location, f"{key}/{metadata}".lstrip("/"))
        return {metadata: await self._retry(lambda: system._info(url))}

    async def _retry(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """Make a request, and repeat it after a pause while its fault is transient."""
        pauses = iter(PAUSES)
        while True:
            try:
                return await request()
            except Exception as raised:
                # fsspec calls a file that it cannot describe absent, whatever the cause.
                error = (isinstance(raised, FileNotFoundError) and raised.__cause__) or raised
                status = getattr(error, "status", None)
                cause = f"the server answers {status}" if status else summarise_error(error)
                message = f"cannot read {self.location} ({cause})"
                if status == 403 or isinstance(error, PermissionError):
                    raise _Forbidden(f"{message}: check your access") from error
                if not self._is_transient(error) or (pause := next(pauses, None)) is None:
                    raise Interrupted(message) from error
                retry_after = (getattr(error, "headers", None) or {}).get("Retry-After", "")
                minimum_pause = (
                    min(int(retry_after), MAX_RETRY_AFTER) if retry_after.isdecimal() else 0
                )
            await asyncio.sleep(max(minimum_pause, pause * random.uniform(*PAUSE_JITTER)))

    def _is_transient(self, error: BaseException) -> bool:
        if status := getattr(error, "status", None):
            return status in TRANSIENT_STATUSES
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "ClientConnectorError" in kinds:  # An address that never answered is likely mistyped.
            return self._served is not None
        return bool(kinds & _BROKEN_CONNECTIONS)


# The exceptions that mean a broken connection. They are given by name, since aiohttp is needed only
# for some URLs.
_BROKEN_CONNECTIONS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "TimeoutError",
}


class _Forbidden(Interrupted):
    """The server answered 403, or access was denied in some other way."""


def open_read_only(location: str) -> TrackingStore:
    """Open the store in a folder or at a URL for reading."""
    if not is_url(location):
        return TrackingStore(LocalStore(location, read_only=True))
    web = _split_web_address(location)
    try:
        if web:  # Not as a URL, which fsspec would cut at any "::".
            import aiohttp
            import fsspec

            timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
            system = fsspec.filesystem(
                "http", asynchronous=True, client_kwargs={"timeout": timeout}
            )
            store = RemoteStore(FsspecStore(system, read_only=True, path=web[0]))
        else:
            store = RemoteStore(FsspecStore.from_url(location, read_only=True))
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and (web or error.name == "fsspec"):
            raise ResampError(f"a URL needs fsspec and aiohttp: {install_hint('zarr')}") from error
        raise ResampError(f"cannot open {location}: {summarise_error(error)}") from error
    store.location = location
    return store
