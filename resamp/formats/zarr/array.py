"""A lazy array that reads one Zarr array by region."""

import hashlib
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import Interrupted, ResampError, summarise_error, warn
from resamp.core.extras import import_optional
from resamp.core.forks import cached_property
from resamp.core.regions import Region, region_shape, relative_to, slab_shape
from resamp.formats.io.folders import UNFINISHED_SUFFIX, is_url
from resamp.formats.zarr.direct import DirectReader
from resamp.pipeline.budget import MIB
from resamp.pipeline.fingerprint import file_stamp
from resamp.runtime.threads import default_threads

# The attributes that mark an array as written by us. We store every chunk, even one of zeros, so a
# missing one is a loss. But the mark outlives other programs' edits, so it is no proof.
ALL_CHUNKS_STORED = {"resamp": {"every_chunk_stored": True}}

# zarr holds all of a request's chunks at once, stored and decoded, so requests are kept small.
MAX_REQUEST_BYTES = 8 * MIB
MAX_REQUEST_CHUNKS = 1024
# How many copies of a chunk each thread of the direct reader holds: as it is stored, decoded, and
# a third that the heap may keep.
_DIRECT_CHUNK_COPIES = 3
# How many times its own size a request to zarr holds.
_REQUEST_COPIES = 4


def import_zarr() -> Any:
    """Import zarr, or raise an error that says how to install it."""
    return import_optional("zarr", "zarr", "Zarr")


def read_error(location: str, error: Exception, is_damage: bool = True) -> ResampError:
    """Turn an exception from reading a store into our own error.

    A fault of the disk may pass, so it is an interruption. A feature or a codec that zarr lacks is
    not called damage, and neither is anything else unless ``is_damage``.
    """
    if isinstance(error, OSError) and error.errno is not None:
        return Interrupted(f"cannot read {location} ({summarise_error(error)})")
    lacks_code = isinstance(error, ImportError | NotImplementedError)
    if is_damage and not lacks_code and type(error).__name__ != "UnknownCodecError":
        return ResampError(f"{location} is damaged ({summarise_error(error)}): get a sound copy")
    return ResampError(
        f"{location} has something that the zarr package cannot read here "
        f"({summarise_error(error)}): "
        "install a newer zarr or the codec's package, or save the image in a plainer form"
    )


class ZarrArray(LazyArray):
    """The array at ``key`` in a store. The store is opened anew wherever this is unpickled."""

    chunks: tuple[int, ...]
    supports_out = True
    _has_warned = False

    def __init__(self, location: str, key: str, opened: Any) -> None:
        self.path, self.key = location, key
        self.shape, self.chunks = tuple(opened.shape), tuple(opened.chunks)
        self.dtype = opened.dtype.newbyteorder("=")
        self._chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        self.zarr_format = opened.metadata.zarr_format
        self.has_all_chunks = opened.attrs.get("resamp") == ALL_CHUNKS_STORED["resamp"]
        # The opened array, by process id. A forked child opens its own, since a remote store holds
        # connections.
        self._arrays = {} if self.has_all_chunks else {os.getpid(): opened}

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = self.__dict__ | {"_arrays": {}}
        state.pop("_direct_reader", None)
        return state

    def footprint(self, region: Region) -> int:
        if self._direct_reader:
            working_bytes = _DIRECT_CHUNK_COPIES * self._chunk_bytes * self._threads()
        else:
            working_bytes = _REQUEST_COPIES * max(
                self._chunk_bytes, min(MAX_REQUEST_BYTES, self.nbytes)
            )
        return math.prod(region_shape(region)) * self.dtype.itemsize + working_bytes

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(region_shape(region), self.dtype) if out is None else out
        if not out.size:
            return out
        try:
            if self._direct_reader:
                self._direct_reader.read(region, out, self._threads())
            else:
                wrap = import_zarr().core.buffer.default_buffer_prototype().nd_buffer
                for request in self._split_into_requests(region):
                    target = wrap.from_numpy_array(out[relative_to(request, region)])
                    self._open_array().get_basic_selection(request, out=target)
        except (MemoryError, ResampError):
            raise
        except Exception as error:
            raise read_error(self.path, error) from error
        self._report_missing_chunks()
        return out

    def _report_missing_chunks(self) -> None:
        """Warn once of missing chunks, where they may be a loss.

        Zarr defines a missing chunk as the fill value. That is suspect if the server answered 403,
        or if we wrote every chunk. In an output that is still being built, it is an error.
        """
        reader = self._direct_reader or self._open_array().store
        if reader.absent and self.has_all_chunks and self.path.endswith(UNFINISHED_SUFFIX):
            raise Interrupted(f"the chunk file {reader.absent} has gone from {self.path}")
        if self._has_warned or not reader.absent:
            return
        if getattr(reader, "forbidden", None):
            self._has_warned = True
            warn(
                f"{self.path} answers 403 for some chunks, as it does for absent files, so they "
                "are read as the fill value: if they should be there, check your access"
            )
        elif self.has_all_chunks:
            self._has_warned = True
            warn(
                f"{self.path} lacks chunks that resamp wrote, so they are read as the fill value: "
                "unless it was edited since, get a whole copy"
            )

    def stamp(self) -> bytes:
        """Return a digest that changes when the array does.

        A web server lists no files, so there only the metadata file counts.
        """
        digest = hashlib.sha256(repr((self.path, self.key, self.shape, self.dtype)).encode())
        for entry in self._file_stamps():
            digest.update(repr(entry).encode())
        return digest.digest()

    @cached_property
    def _direct_reader(self) -> DirectReader | None:
        """Our own faster reader, for a local array with common codecs. Otherwise None."""
        if is_url(self.path) or not self.shape:
            return None
        return DirectReader.for_array(f"{self.path}/{self.key}", self._open_array())

    def _threads(self) -> int:
        """Count the direct reader's threads. Large chunks bring that down to as few as two."""
        return min(default_threads(), max(2 * MAX_REQUEST_BYTES // self._chunk_bytes, 2))

    def _open_array(self) -> Any:
        """Return zarr's own array, which is opened once in each process."""
        if os.getpid() not in self._arrays:
            from resamp.formats.zarr import stores

            self._arrays[os.getpid()] = import_zarr().open_array(
                stores.open_read_only(self.path),
                path=self.key,
                mode="r",
                zarr_format=self.zarr_format,
            )
        return self._arrays[os.getpid()]

    def _split_into_requests(self, region: Region) -> Iterator[Region]:
        """Split a region, only between chunks, into requests that are small enough for zarr."""
        spans = list(zip(region, self.chunks, strict=True))
        touched = [-(-part.stop // n) - part.start // n for part, n in spans]
        max_chunks = min(MAX_REQUEST_BYTES // self._chunk_bytes, MAX_REQUEST_CHUNKS)
        cuts = [
            [
                slice(max(low, part.start), min(low + count * n, part.stop))
                for low in range(part.start // n * n, part.stop, count * n)
            ]
            for (part, n), count in zip(spans, slab_shape(touched, max_chunks), strict=True)
        ]
        return itertools.product(*cuts)

    def _file_stamps(self) -> Iterator[Any]:
        """Yield the name of each of the array's files, with facts that change when it does."""
        root = f"{self.path}/{self.key}".rstrip("/")
        if not is_url(root):
            for folder, subfolders, names in os.walk(root):
                subfolders.sort()
                yield folder, [(name, file_stamp(f"{folder}/{name}")) for name in sorted(names)]
            return
        name = "zarr.json" if self.zarr_format == 3 else ".zarray"
        found = import_zarr().core.sync.sync(self._open_array().store.file_details(self.key, name))
        facts = ("size", "ETag", "etag", "mtime", "created", "LastModified", "Last-Modified")
        for name in sorted(found):
            yield name, [found[name].get(fact) for fact in facts]
