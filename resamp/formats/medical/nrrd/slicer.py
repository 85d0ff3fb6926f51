"""The fields of a 3D Slicer segmentation that depend on the grid."""

import re
from collections.abc import Iterator

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.formats.io.byte_reading import PIECE
from resamp.formats.io.byte_writing import QUEUE_BYTES
from resamp.pipeline.stream import blocks

_EMPTY = "0 -1 0 -1 0 -1"
_REFERENCE = re.compile(r"(Reference image geometry\|)[^|&]*")


def is_stale(image: Raster) -> bool:
    pairs = image.metadata.get("pairs", ())
    return "regridded" in image.metadata and any(key.startswith("Segment") for key in pairs)


class Extents:
    """Finds each segment's bounding box as the voxels pass on their way to the file."""

    def __init__(self, image: Raster) -> None:
        self.image, self.pairs = image, image.metadata["pairs"]
        self.layers = image.length("C")
        self.labels = np.unique([0, *(self._label(name) for name in self._segments())])
        # One more slot for each layer gathers the values that no segment has.
        slots = self.layers * (len(self.labels) + 1)
        self.low, self.high = np.full((3, slots), 2**62), np.full((3, slots), -1)

    def _segments(self) -> list[str]:
        return [
            key.removesuffix("_Extent")
            for key in self.pairs
            if re.fullmatch(r"Segment\d+_Extent", key)
        ]

    def _label(self, segment: str) -> int:
        """Old files give each segment a layer, and no label: any value counts, shown as 0."""
        value = self.pairs.get(f"{segment}_LabelValue", "").strip()
        return int(value) if value.lstrip("-").isdecimal() else 0

    def byte_runs(self) -> Iterator[memoryview]:
        for region, block in blocks(self.image.data, reserve=QUEUE_BYTES + 16 * PIECE):
            for piece in split(whole(block.shape), slab_shape(block.shape, PIECE // 4)):
                self._measure(block[piece], region, piece)
            yield block.reshape(-1).view(np.uint8).data

    def _measure(self, values: Array, region: Region, piece: Region) -> None:
        found = np.nonzero(values)
        held = values[found]
        index = {
            axis: at + outer.start + inner.start
            for axis, at, outer, inner in zip(self.image.axes, found, region, piece, strict=True)
        }
        slot = np.searchsorted(self.labels, held).clip(max=len(self.labels) - 1)
        slot[self.labels[slot] != held] = len(self.labels)
        slot += index.get("C", 0) * (len(self.labels) + 1)
        for row, axis in enumerate("XYZ"):
            np.minimum.at(self.low[row], slot, index.get(axis, 0))
            np.maximum.at(self.high[row], slot, index.get(axis, 0))

    def _extent(self, segment: str) -> str:
        layer = self.pairs.get(f"{segment}_Layer", segment.removeprefix("Segment")).strip()
        layer_index = min(int(layer) if layer.isdecimal() else 0, self.layers - 1)
        first = layer_index * (len(self.labels) + 1)
        slots = slice(first, first + len(self.labels) + 1)
        if label := self._label(segment):
            slot = first + int(np.searchsorted(self.labels, label))
            slots = slice(slot, slot + 1)
        low, high = self.low[:, slots].min(axis=1), self.high[:, slots].max(axis=1)
        return " ".join(map(str, np.stack([low, high], 1).ravel())) if high[0] >= 0 else _EMPTY

    def true_pairs(self) -> dict[str, str]:
        """The key/value pairs, once all voxels have passed. The new grid is the reference."""
        pairs = dict(self.pairs)
        for segment in self._segments():
            pairs[f"{segment}_Extent"] = self._extent(segment)
        if "Segmentation_ReferenceImageExtentOffset" in pairs:
            pairs["Segmentation_ReferenceImageExtentOffset"] = "0 0 0"
        if (key := "Segmentation_ConversionParameters") in pairs:
            affine = self.image.geometry.affine if self.image.geometry else np.eye(4)
            ends = [end for axis in "XYZ" for end in (0, self.image.length(axis) - 1)]
            text = "".join(f"{value + 0.0:.17g};" for value in (*affine.ravel(), *ends))
            pairs[key] = _REFERENCE.sub(lambda match: match[1] + text, pairs[key])
        return pairs
