"""Opens a store's nodes, and finds what its groups hold."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError, summarise_error
from resamp.formats.io.folders import UNFINISHED_SUFFIX, ZARR_MARKERS, is_url
from resamp.formats.zarr import ome, stores
from resamp.formats.zarr.array import import_zarr, read_error

if TYPE_CHECKING:
    from zarr.abc.store import Store


@contextmanager
def translate_errors(path: str) -> Iterator[None]:
    """Turn whatever zarr, or faulty metadata, raise inside the block into a one-line error."""
    try:
        yield
    except (ResampError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            # A server may send its login page, for example, for every name.
            if is_url(path):
                raise ResampError(f"what {path} sends is not Zarr's JSON: check it") from error
            raise read_error(path, error) from error
        if isinstance(error, OSError) or _is_from_zarr(error):
            raise read_error(path, error, is_damage=False) from error
        raise ResampError(
            f"the OME metadata of {path} are not understood ({summarise_error(error)}): "
            "convert it to OME-Zarr 0.4 or 0.5"
        ) from error


def _is_from_zarr(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"].startswith("zarr.") for frame, _ in frames)


def open_node(store: Store) -> Any:
    """Open the array or group at a store's root, or return None if there is none.

    It is opened read-only: in any other mode, zarr makes a group out of a mistyped name.
    """
    zarr = import_zarr()
    try:
        return zarr.open(store=store, mode="r")
    except FileNotFoundError:
        return None


def attributes_at(location: str, path: str = "") -> dict[str, Any] | None:
    """Read the attributes of the node at this path in a store, or None if there is no node."""
    location = stores.join_location(location, path) if path else location
    if not (is_url(location) or os.path.isdir(location)):
        return None
    node = open_node(stores.open_read_only(location))
    return None if node is None else dict(node.attrs)


def check_inner_paths(paths: Iterable[str]) -> list[str]:
    """Return these paths without outer slashes or repeats. Refuse any that leaves the store.

    Paths from metadata also name the folders of an output.
    """
    paths = [path.strip("/") for path in paths]
    for path in paths:
        if {"", ".", ".."} & set(path.split("/")) or "\\" in path or os.path.splitdrive(path)[0]:
            raise ValueError(f"{path!r} is not a path within the store")
    return list(dict.fromkeys(paths))


def member_paths(location: str, attrs: dict[str, Any]) -> list[str]:
    """List the wells of a plate, the fields of a well, or the images of a bioformats2raw group."""
    ome_attrs = ome.ome_attributes(attrs)
    if "plate" in ome_attrs:
        return check_inner_paths(well["path"] for well in ome_attrs["plate"]["wells"])
    if "well" in ome_attrs:
        return check_inner_paths(field["path"] for field in ome_attrs["well"]["images"])
    if "bioformats2raw.layout" not in ome_attrs:
        return []
    names = series_order(location)
    if not names:
        while attributes_at(location, str(len(names))) is not None:
            names.append(str(len(names)))
    return names


def series_order(location: str) -> list[str]:
    """List the image paths in the order of bioformats2raw's OME-XML, if the store gives that."""
    return check_inner_paths(
        ome.ome_attributes(attributes_at(location, "OME") or {}).get("series", ())
    )


def label_names(location: str) -> list[str]:
    """List the names in an image's labels group: those listed, and on a disk the unlisted too."""
    names = check_inner_paths(
        ome.ome_attributes(attributes_at(location, "labels") or {}).get("labels", ())
    )
    return names + unlisted_nodes(stores.join_location(location, "labels"), names)


def unlisted_nodes(location: str, paths: Iterable[str]) -> list[str]:
    """List the nodes in a local group that none of these paths leads into."""
    known = {path.strip("/").split("/")[0] for path in paths}
    return [
        name
        for name in (sorted(os.listdir(location)) if os.path.isdir(location) else ())
        if name not in known
        and not name.endswith(UNFINISHED_SUFFIX)
        and any(os.path.exists(os.path.join(location, name, mark)) for mark in ZARR_MARKERS)
    ]
