"""Recognises a label map that does not declare itself, by its name and then by its values."""

import math
import os
import re
from collections.abc import Iterator

import numpy as np

from resamp.core.arrays import Array, read_region
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import block_region, grid_shape
from resamp.pipeline import palettes
from resamp.pipeline.stream import block_shape
from resamp.pipeline.tiler import Tiler

# The words in a file's or a folder's name that suggest a label map.
_LABEL_WORD = re.compile(
    r"(seg|dseg|aseg|segmentation|label|labelmap|mask)s?|labelst[rs]|atlas(es)?"
)
# The values are judged from at most this many blocks, of about this many samples each, spread
# evenly over the image.
_MAX_BLOCKS, _BLOCK_SAMPLES = 64, 1 << 18
# How far a real value may be from a whole number when it is stored as a scaled integer: half a
# step of the slope, but no more than the first, plus the second for rounding error.
_MAX_QUANTISATION_ERROR, _ROUNDING_ERROR = 0.1, 1e-6


def with_label_guess(image: Raster, path: str | None) -> Raster:
    """Return the image, marked as a likely label map if both its name and its values suggest so."""
    if path is None or image.is_label_map or not is_named_like_labels(path):
        return image
    return image.with_metadata(looks_like_labels=True) if _looks_like_labels(image) else image


def is_named_like_labels(path: str) -> bool:
    """Whether the name of the file or of its folder has a whole word such as "seg" or "mask"."""
    folder, name = os.path.split(path.rstrip("/" + os.sep))
    names = re.sub("(?<=[a-z])(?=[A-Z])", " ", f"{os.path.basename(folder)} {name}")
    return any(map(_LABEL_WORD.fullmatch, re.findall("[a-z]+", names.lower())))


def _looks_like_labels(image: Raster) -> bool:
    """Whether the values look like labels: one channel of whole numbers, in flat regions.

    Along some axis, most nonzero samples must equal their neighbour. All zeros also count.
    """
    image = palettes.as_codes(image)
    has_channels = image.length("C") * image.length("S") > 1
    if has_channels or image.dtype.kind not in "biuf" or not math.prod(image.shape):
        return False
    axes = [k for k in image.spatial_axes if image.shape[k] > 1]
    counts = np.zeros((len(axes), 2))
    for block in _sample_blocks(image):
        if not _is_whole(block, image.scaling):
            return False
        is_nonzero = block != np.rint(-image.scaling[1] / image.scaling[0])
        for count, axis in zip(counts, axes, strict=True):
            values, is_judged = np.moveaxis(block, axis, 0), np.moveaxis(is_nonzero, axis, 0)[1:]
            count += (
                np.count_nonzero(is_judged & (values[1:] == values[:-1])),
                np.count_nonzero(is_judged),
            )
    equal, judged = counts.T
    return bool((2 * equal > judged).any() or not judged.any())


def _sample_blocks(image: Raster) -> Iterator[Array]:
    """Read blocks that are spread evenly over the image.

    They come in C order, so that a compressed stream is decoded only once.
    """
    tiler = Tiler(image.data)
    chunks = tiler.chunks if tiler.source.shape == image.shape else None
    block = block_shape(image.shape, chunks or (1,) * len(image.shape), _BLOCK_SAMPLES)
    count = math.prod(grid_shape(image.shape, block))
    # Stepping by the golden ratio avoids landing in the same column of every row of blocks.
    spread = np.arange(_MAX_BLOCKS) * (math.sqrt(5) - 1) / 2 % 1 * count
    numbers = range(count) if count <= _MAX_BLOCKS else np.unique(spread.astype(np.int64))
    return (read_region(image.data, block_region(image.shape, block, n)) for n in numbers)


def _is_whole(stored: Array, scaling: tuple[float, float]) -> bool:
    """Whether all the values are whole numbers in real units."""
    if stored.dtype.kind != "f" and scaling == UNSCALED:
        return True
    real = stored * np.float64(scaling[0]) + scaling[1]
    # Whole numbers that were stored with a slope have been rounded to multiples of it.
    half_step = min(abs(scaling[0]) / 2, _MAX_QUANTISATION_ERROR)
    tolerance = 0 if stored.dtype.kind == "f" else half_step + _ROUNDING_ERROR
    with np.errstate(invalid="ignore"):
        return not (np.abs(real - np.rint(real)) > tolerance).any()
