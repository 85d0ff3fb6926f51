"""Opening HDF5 files, and checking that a dataset's values can be had."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.extras import optional
from resamp.core.text import decoded_text

MAGIC = b"\x89HDF\r\n\x1a\n"


def opened(path: str, name: str = "HDF5") -> Any:
    return optional("h5py", "microscopy", f"reading {name}").File(path, "r")


def text(node: Any, attribute: str) -> str:
    """An attribute that is a string, or an array of characters; empty if there is none."""
    parts = np.ravel(node.attrs.get(attribute, ""))
    return decoded_text(b"".join(p if isinstance(p, bytes) else str(p).encode() for p in parts))


def readable(dataset: Any) -> Any:
    """The dataset. HDF5 would call an unknown codec damage, and read a lost file as zeros."""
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
        places = (os.path.join(os.path.dirname(path), n) for n in (name, os.path.basename(name)))
        if not any(map(os.path.exists, places)):
            raise ResampError(f"{path} takes its values from {name}: put that file beside it")
    return dataset
