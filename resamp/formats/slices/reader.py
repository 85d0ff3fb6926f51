"""Opens a folder of slices as a lazy array, which reads only the slices that a region needs."""

import itertools
import math
import os
import zlib
from dataclasses import replace

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.errors import ResampError
from resamp.core.metadata import FIELDS
from resamp.core.plan import paths_of
from resamp.core.raster import Geometry, Raster
from resamp.core.regions import Region, region_shape, whole
from resamp.formats.common.layout import squeeze_axes
from resamp.formats.contract import ReadOptions
from resamp.formats.files import registry
from resamp.formats.io.folders import refuse_unfinished
from resamp.formats.slices.numbering import Numbering, find_numbering
from resamp.pipeline import palettes
from resamp.pipeline.tiler import Tiler
from resamp.runtime.threads import default_threads, for_each

MAX_THREADS = 4


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open a folder as a stack, with the metadata of its first slice.

    Only the first and the last slice are opened now.
    """
    refuse_unfinished(path)
    folder = os.path.abspath(path)
    files = find_numbering(path)
    paths = [os.path.join(folder, name) for name in files.names]
    opened = registry.open_image(paths[0], options)
    # Any file of a multi-file OME set opens all of them, with the set's own axes.
    set_paths = paths_of(opened.data)
    if len(paths) > 1 and set(map(os.path.realpath, paths)) <= set(
        map(os.path.realpath, set_paths)
    ):
        return opened
    first = squeeze_axes(opened)
    if clash := set(files.axes) & set(first.axes):
        raise ResampError(
            f"{files.names[0]} in {path} is no slice: it has a {clash.pop()} axis of its own; "
            "to treat files one by one, use `recursive` and `out_dir`"
        )
    last = SliceStack(folder, files, first, options).open_slice(len(files.names) - 1)
    # Palette indices are kept, in place of colours, if the last slice has the same palette.
    if _signature(as_indices := palettes.as_codes(first)) == _signature(palettes.as_codes(last)):
        first = as_indices
    stack = SliceStack(folder, files, first, options)
    per_file_keys = {rule.key for rule in FIELDS.values() if rule.describes_file}
    metadata = {key: value for key, value in first.metadata.items() if key not in per_file_keys}
    is_photo = first.metadata.format == "JPEG" or first.metadata.lossy
    if not files.is_marked and is_photo:
        metadata["needs_layout"] = (
            f"{path} holds photos, which need not be slices: keep them apart with "
            "`recursive` and `out_dir`, or stack them with `layout='ZYX'`"
        )
    elif files.gap:
        metadata["needs_layout"] = (
            f"the numbers in {path} jump from {files.gap[0]} to {files.gap[1]}: add the missing "
            "slices, or stack these without a gap with `layout='ZYX'`"
        )
    elif not files.is_marked and first.metadata.color == "rgb":
        metadata["slices"] = "pictures"
    return Raster(stack, files.axes + first.axes, _geometry(first, last, files), metadata)


def _geometry(first: Raster, last: Raster, files: Numbering) -> Geometry | None:
    """Return the first slice's geometry, with the step along z from the slices' positions.

    If those give no step, the first slice's own stays.
    """
    if not (first.geometry and last.geometry and files.axes == "Z" and len(files.names) > 1):
        return first.geometry
    affine = first.geometry.affine.copy()
    step = (last.geometry.affine - affine)[:3, 3] / (len(files.names) - 1)
    if abs(np.linalg.det(np.column_stack([affine[:3, :2], step]))) > 0:
        affine[:3, 2] = step
    return replace(first.geometry, affine=affine)


def _signature(image: Raster) -> str:
    """Describe what all slices of a stack must share: shape, type, scaling, palette and no-data."""
    details = "" if image.scaling == (1, 0) else " scaled by {} plus {}".format(*image.scaling)
    palette = image.metadata.palette
    if palette is not None:
        details += (
            f" with the palette {zlib.crc32(palettes.pad_palette(palette, 256).tobytes()):08x}"
        )
    if image.metadata.nodata is not None:
        details += f" with no-data {image.metadata.nodata:g}"
    return f"{'×'.join(map(str, image.shape))} {image.dtype}{details}"


class SliceStack(LazyArray):
    """A lazy array of one file for each slice. A file is opened anew for each read."""

    def __init__(self, folder: str, files: Numbering, first: Raster, options: ReadOptions) -> None:
        self.path, self.options, self.grid = folder, options, files.shape
        self.paths = [os.path.join(folder, name) for name in files.names]
        self.shape, self.dtype = (*files.shape, *first.shape), first.dtype
        self.signature, self.has_palette_indices = _signature(first), palettes.has_codes(first)
        tiler = Tiler(first.data)
        one = (1,) * len(files.shape)
        if tiler.chunks and tiler.source.shape == first.shape:
            self.chunks = one + tiler.chunks
        elif tiler.chunks or tiler.overhead:
            self.chunks = one + first.shape
        # Reading a slice holds a fixed number of bytes, and some copies of the part that is asked
        # for.
        element = whole((1,) * first.data.ndim)
        self._fixed_bytes = tiler.overhead + tiler.peak_bytes(tiler.trace(element))
        self._copies = 1 + 2 * len(tiler.links)

    def open_slice(self, number: int) -> Raster:
        """Open one slice, and check that it is like the first."""
        image = squeeze_axes(registry.open_image(self.paths[number], self.options))
        image = palettes.as_codes(image) if self.has_palette_indices else image
        if _signature(image) != self.signature:
            raise ResampError(
                f"{self.paths[number]} is {_signature(image)}, but "
                f"{os.path.basename(self.paths[0])} is {self.signature}: "
                "the slices of a stack must be alike"
            )
        return image

    def footprint(self, region: Region) -> int:
        lengths, itemsize = region_shape(region), self.dtype.itemsize
        one_slice = (
            self._fixed_bytes + self._copies * math.prod(lengths[len(self.grid) :]) * itemsize
        )
        return math.prod(lengths) * itemsize + self._threads(region) * one_slice

    def read(self, region: Region) -> Array:
        out = np.empty(region_shape(region), self.dtype)
        outer, inner = region[: len(self.grid)], region[len(self.grid) :]

        def read_slice(position: tuple[int, ...]) -> None:
            index = [part.start + k for part, k in zip(outer, position, strict=True)]
            number = int(np.ravel_multi_index(index, self.grid))
            out[position] = read_region(self.open_slice(number).data, inner)

        positions = itertools.product(*map(range, region_shape(outer))) if out.size else ()
        for_each(read_slice, positions, self._threads(region))
        return out

    def _threads(self, region: Region) -> int:
        count = math.prod(region_shape(region)[: len(self.grid)])
        return max(1, min(count, default_threads(), MAX_THREADS))
