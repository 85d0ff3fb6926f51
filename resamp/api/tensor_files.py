"""The .pb files that ``run`` writes, as images for ``info`` and ``compare``."""

import os
from pathlib import Path
from typing import Any

from resamp.core.raster import Raster
from resamp.formats.files.registry import detect
from resamp.formats.files.sources import as_raster, is_path, name_of


def holds_tensors(source: Any) -> bool:
    """Whether this is a .pb file of a tensor or a sequence, which no format can read."""
    if not (is_path(source) and name_of(source).lower().endswith(".pb") and os.path.isfile(source)):
        return False
    from resamp.graph.files import tensor_files

    return detect(name_of(source)) is None and bool(tensor_files.stored_tensors(Path(source)))


def stored_tensor(
    source: Any, series: int | str | None = None, layout: str | None = None, **others: Any
) -> Raster:
    """Such a file as an image. The other keywords of ``open`` mean nothing to it."""
    from resamp.graph.files import tensor_files

    return as_raster(tensor_files.as_image(Path(source), series), layout=layout)
