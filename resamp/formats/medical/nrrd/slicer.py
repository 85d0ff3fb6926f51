"""Updates the fields of a 3D Slicer segmentation that depend on the grid."""

import re
from collections.abc import Iterator

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.formats.io.byte_reading import PIECE_BYTES
from resamp.formats.io.byte_writing import QUEUE_BYTES
from resamp.pipeline.stream import iter_blocks

# The extent of a segment with no voxels: the first and last index along x, y and z.
_EMPTY_EXTENT = "0 -1 0 -1 0 -1"
_REFERENCE_GEOMETRY = re.compile(r"(Reference image geometry\|)[^|&]*")


def has_stale_extents(image: Raster) -> bool:
    """Whether the image is a Slicer segmentation whose grid has changed since it was read."""
    pairs = image.metadata.get("pairs", ())
    return "regridded" in image.metadata and any(key.startswith("Segment") for key in pairs)


class SegmentExtents:
    """Finds each segment's bounding box while the voxels stream to the file."""

    def __init__(self, image: Raster) -> None:
        self.image, self.pairs = image, image.metadata["pairs"]
        self.layers = image.length("C")
        self.labels = np.unique([0, *(self._label(name) for name in self._segments())])
        # Each layer has a slot for each label, and one more for the values that no segment has.
        # ``low`` and ``high`` hold each slot's first and last index along x, y and z.
        slots = self.layers * (len(self.labels) + 1)
        self.low, self.high = np.full((3, slots), 2**62), np.full((3, slots), -1)

    def _segments(self) -> list[str]:
        """List the prefix of each segment's keys, such as "Segment0"."""
        return [
            key.removesuffix("_Extent")
            for key in self.pairs
            if re.fullmatch(r"Segment\d+_Extent", key)
        ]

    def _label(self, segment: str) -> int:
        """Return a segment's label value, or 0 if any value in its layer counts.

        Old files give each segment a layer of its own, and no label value.
        """
        value = self.pairs.get(f"{segment}_LabelValue", "").strip()
        return int(value) if value.lstrip("-").isdecimal() else 0

    def byte_runs(self) -> Iterator[memoryview]:
        """Yield the voxels' bytes block by block, and measure each block on the way."""
        for region, block in iter_blocks(self.image.data, reserve=QUEUE_BYTES + 16 * PIECE_BYTES):
            for piece in split(whole(block.shape), slab_shape(block.shape, PIECE_BYTES // 4)):
                self._measure(block[piece], region, piece)
            yield block.reshape(-1).view(np.uint8).data

    def _measure(self, values: Array, region: Region, piece: Region) -> None:
        """Widen the bounding boxes by one piece of the block that lies at ``region``."""
        positions = np.nonzero(values)
        nonzero_values = values[positions]
        index = {
            axis: at + outer.start + inner.start
            for axis, at, outer, inner in zip(
                self.image.axes, positions, region, piece, strict=True
            )
        }
        slot = np.searchsorted(self.labels, nonzero_values).clip(max=len(self.labels) - 1)
        slot[self.labels[slot] != nonzero_values] = len(self.labels)
        slot += index.get("C", 0) * (len(self.labels) + 1)
        for row, axis in enumerate("XYZ"):
            np.minimum.at(self.low[row], slot, index.get(axis, 0))
            np.maximum.at(self.high[row], slot, index.get(axis, 0))

    def _format_extent(self, segment: str) -> str:
        """Format a segment's bounding box as Slicer does."""
        layer = self.pairs.get(f"{segment}_Layer", segment.removeprefix("Segment")).strip()
        layer_index = min(int(layer) if layer.isdecimal() else 0, self.layers - 1)
        first = layer_index * (len(self.labels) + 1)
        slots = slice(first, first + len(self.labels) + 1)
        if label := self._label(segment):
            slot = first + int(np.searchsorted(self.labels, label))
            slots = slice(slot, slot + 1)
        low, high = self.low[:, slots].min(axis=1), self.high[:, slots].max(axis=1)
        return (
            " ".join(map(str, np.stack([low, high], 1).ravel())) if high[0] >= 0 else _EMPTY_EXTENT
        )

    def updated_pairs(self) -> dict[str, str]:
        """Return the key/value pairs for the new grid, once all voxels have been measured.

        The new grid also becomes the segmentation's reference geometry.
        """
        pairs = dict(self.pairs)
        for segment in self._segments():
            pairs[f"{segment}_Extent"] = self._format_extent(segment)
        if "Segmentation_ReferenceImageExtentOffset" in pairs:
            pairs["Segmentation_ReferenceImageExtentOffset"] = "0 0 0"
        if (key := "Segmentation_ConversionParameters") in pairs:
            affine = self.image.geometry.affine if self.image.geometry else np.eye(4)
            ends = [end for axis in "XYZ" for end in (0, self.image.length(axis) - 1)]
            text = "".join(f"{value + 0.0:.17g};" for value in (*affine.ravel(), *ends))
            pairs[key] = _REFERENCE_GEOMETRY.sub(lambda match: match[1] + text, pairs[key])
        return pairs
