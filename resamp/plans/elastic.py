"""The points of an elastic warp: a flow field of displacements, followed by a matrix."""

from collections.abc import Sequence

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.kernels.compiler.records import address
from resamp.kernels.sample.sample_records import FLOW_ADDRESS, FLOW_NODES, FLOW_SCALES, FLOW_WORDS
from resamp.plans.points import KernelPoints, Points, as_coordinates


class ElasticPoints(Points):
    """The points of a warp in which output p samples matrix(p + flow(p)).

    A flow that is coarser than the output has its corner nodes on the output's corner voxels, and
    is interpolated linearly.
    """

    def __init__(self, matrix: Array, shape: Sequence[int], flow: Array) -> None:
        self.matrix, self.shape = matrix, tuple(shape)
        _check_flow(flow, self.shape)
        self._is_coarse = flow.shape[:-1] != self.shape
        is_double = self._is_coarse or flow.dtype.kind in "iu"
        self.flow = as_coordinates(flow.astype(np.float64, copy=False) if is_double else flow)
        pairs = zip(flow.shape, self.shape, strict=False)
        self._scales = [(nodes - 1) / max(length - 1, 1) for nodes, length in pairs]

    def direct_kernel_points(self, region: Region) -> KernelPoints:
        """Pack the matrix and the flow's address, node counts and scales for the kernel."""
        rank, words = len(self.shape), np.ones(FLOW_WORDS, np.int64)
        floats = words.view(np.float64)
        floats[: self.matrix.size] = self.matrix.ravel()
        words[FLOW_ADDRESS] = address(self.flow)
        words[FLOW_NODES : FLOW_NODES + rank] = self.flow.shape[-2::-1]
        floats[FLOW_SCALES:] = [*self._scales[::-1], 0.0][:3]
        flow_kind = "coarse" if self._is_coarse else self.flow.dtype.name
        return KernelPoints(f"elastic of {flow_kind}", floats, self.ticks(region))

    def block(self, region: Region) -> Array:
        rank = len(region)
        with np.errstate(all="ignore"):
            vectors = self._interpolate_flow(region) if self._is_coarse else self.flow[region]
            moved = [
                vectors[..., k].astype(np.float64) + indices
                for k, indices in enumerate(reversed(np.ogrid[region]))
            ]
            sums = [sum(map(np.multiply, moved, row)) + row[rank] for row in self.matrix]
            points = np.stack(sums[:rank], axis=-1)
            is_affine = self.matrix[rank].tolist() == [0] * rank + [1]
            return points if is_affine else points / np.expand_dims(sums[rank], -1)

    def _interpolate_flow(self, region: Region) -> Array:
        """Interpolate a coarse flow over the region, in the kernel's order: y, z, then x."""
        rank, cells, fractions = len(region), [], []
        for part, scale, nodes in zip(region, self._scales, self.flow.shape, strict=False):
            positions = np.arange(part.start, part.stop) * scale
            cells.append(np.minimum(positions.astype(np.int64), max(nodes - 2, 0)))
            fractions.append(positions - cells[-1])
        vectors = self.flow[tuple(slice(axis_cells[0], axis_cells[-1] + 2) for axis_cells in cells)]
        for axis in (*reversed(range(rank - 1)), rank - 1):
            first = cells[axis] - cells[axis][0]
            low, high = (vectors.take(first + k, axis, mode="clip") for k in (0, 1))
            vectors = low + (high - low) * fractions[axis].reshape(-1, *[1] * (rank - axis))
        return vectors


def _check_flow(flow: Array, shape: tuple[int, ...]) -> None:
    """Refuse a flow whose dtype or shape does not suit an output of this shape."""
    rank = len(shape)
    if not dtypes.is_number(flow.dtype):
        raise ResampError(f"`flow` is {flow.dtype}: give displacements in voxels")
    if flow.ndim != rank + 1 or flow.shape[-1] != rank:
        raise ResampError(
            f"`flow` has shape {flow.shape}: give {rank} spatial axes, and then a last one of "
            f"{rank} for the displacements, x first"
        )
    if not all(min(length, 2) <= n <= length for n, length in zip(flow.shape, shape, strict=False)):
        raise ResampError(
            f"`flow` has shape {flow.shape}, and the output's sizes are {list(shape)}: give it "
            "those lengths, or fewer down to 2"
        )
