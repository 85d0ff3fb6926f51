"""Opens HDF5 files, and checks that their values can be read, and lie where they may."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.extras import import_optional
from resamp.core.text import decode_text
from resamp.formats.io.folders import check_named_file

if TYPE_CHECKING:
    import h5py

MAGIC = b"\x89HDF\r\n\x1a\n"


def open_file(path: str, format_name: str = "HDF5") -> h5py.File:
    """Open a file for reading. ``format_name`` is for the message if h5py is not installed."""
    return import_optional("h5py", "microscopy", f"reading {format_name}").File(path, "r")


def attribute_text(node: h5py.HLObject, attribute: str) -> str:
    """Read an attribute that is a string or an array of characters. An absent one gives ""."""
    parts = np.ravel(node.attrs.get(attribute, ""))
    return decode_text(b"".join(p if isinstance(p, bytes) else str(p).encode() for p in parts))


def check_external_files(path: str, file: h5py.File, trust_paths: bool) -> None:
    """Refuse a file whose links, external storage or virtual datasets lead out of its folder.

    The files that they lead to are checked too. No link is followed unchecked.
    """
    if trust_paths:
        return
    pending, seen = _external_files(path, file), {os.path.realpath(path)}
    while pending:
        name, is_hdf5 = pending.pop()
        check_named_file(path, name, trust_paths)
        if is_hdf5 and os.path.realpath(name) not in seen and os.path.isfile(name):
            seen.add(os.path.realpath(name))
            with open_file(name) as other:
                pending += _external_files(name, other)


def _external_files(path: str, file: h5py.File) -> list[tuple[str, bool]]:
    """List each file that HDF5 would open for this one, and whether that is HDF5 too."""
    import h5py

    named: list[tuple[str, bool]] = []

    def visit(name: bytes, link: Any) -> None:
        if link.type == h5py.h5l.TYPE_EXTERNAL:
            named.append((_resolve_link(path, os.fsdecode(file.id.links.get_val(name)[0])), True))
        elif link.type == h5py.h5l.TYPE_HARD and isinstance(node := file[name], h5py.Dataset):
            # HDF5 looks for raw storage from the working folder.
            named.extend((os.path.abspath(each[0]), False) for each in node.external or ())
            sources = {each.file_name for each in node.virtual_sources()} if node.is_virtual else ()
            named.extend((_resolve_link(path, each), True) for each in sources if each != ".")

    file.id.links.visit(visit, info=True)
    return named


def _resolve_link(path: str, name: str) -> str:
    """Find a linked file as HDF5 does: as named, beside the link, or in the working folder."""
    folder, tail = os.path.dirname(path), os.path.basename(name) if os.path.isabs(name) else name
    candidates = [os.path.join(folder, tail), tail]
    if os.path.isabs(name):
        candidates.insert(0, name)
    return os.path.abspath(next(filter(os.path.exists, candidates), candidates[0]))


def require_readable(dataset: h5py.Dataset) -> h5py.Dataset:
    """Return the dataset, after checking that its codecs and its source files are there.

    HDF5 itself would report an unknown codec as damage, and read a missing file as zeros.
    """
    import h5py

    path, properties = dataset.file.filename, dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401
        if not h5py.h5z.filter_avail(code):
            raise ResampError(
                f"{path} is compressed with HDF5's filter {code}, which h5py lacks: "
                "for LZ4, Blosc or Zstandard, run `pip install hdf5plugin`"
            )
    for name in (
        {each.file_name for each in dataset.virtual_sources()} if dataset.is_virtual else ()
    ):
        candidates = (
            os.path.join(os.path.dirname(path), n) for n in (name, os.path.basename(name))
        )
        if not any(map(os.path.exists, candidates)):
            raise ResampError(f"{path} takes its values from {name}: put that file beside it")
    return dataset
