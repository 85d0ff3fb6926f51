"""Opens the .npz and .pb files that ``run`` writes, as images to describe and compare."""

import os
import zipfile
from pathlib import Path
from typing import Any

from resamp.core.raster import Raster
from resamp.formats.files.registry import detect_format
from resamp.formats.files.sources import as_raster, is_path, name_of


def is_tensor_file(source: Any) -> bool:
    """Whether this is a .npz file, or a .pb file of tensors, which no format can read."""
    if not (is_path(source) and os.path.isfile(source)):
        return False
    if (suffix := Path(source).suffix.lower()) != ".pb":
        return suffix == ".npz" and zipfile.is_zipfile(source)
    from resamp.graph.files import tensor_files

    return detect_format(name_of(source)) is None and bool(
        tensor_files.read_pb_tensors(Path(source))
    )


def open_tensor_file(
    source: Any, series: int | str | None = None, layout: str | None = None, **others: Any
) -> Raster:
    """Open one array of a .npz or .pb file as an image.

    The other keywords of ``open`` are ignored.
    """
    from resamp.graph.files import tensor_files

    is_archive = Path(source).suffix.lower() == ".npz"
    read = tensor_files.npz_as_image if is_archive else tensor_files.pb_as_image
    return as_raster(read(Path(source), series), layout=layout)
