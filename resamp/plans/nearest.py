"""Planning nearest resizing for ``kernels.nearest``."""

from collections.abc import Sequence

import numpy as np

from resamp.core import taps
from resamp.core.arrays import Array
from resamp.core.dtypes import DType
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.kernels import cpu
from resamp.kernels.records import NearestJob, Picks
from resamp.plans.tables import Tile, assign_roles, folded_roles, permutations
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch

_SHORT_ROW = 32


def _is_repeat(indices: Array, factor: int) -> bool:
    return len(indices) % factor == 0 and np.array_equal(
        indices - indices[0], np.arange(len(indices)) // factor
    )


class Nearest:
    def __init__(self, maps: Sequence[AxisMap], spec: ResizeSpec, dtype: DType) -> None:
        self.roles, self.out_dtype = assign_roles(maps, max(1, dtype.itemsize // 4)), dtype
        self.factor = 0
        if self.roles.column is not None:
            axis = maps[self.roles.column]
            if axis.step.numerator == 1 and 1 < axis.step.denominator <= min(axis.out_length, 4096):
                # With this step the table has period 1 / step, so its start speaks for all of it.
                period = axis.step.denominator
                start = taps.nearest_indices(axis, spec, 0, min(2 * period, axis.out_length))
                self.factor = period if _is_repeat(start, period) else 0
        folded = folded_roles(maps, self.roles)
        if folded and maps[self.roles.packed].length < (8 if self.factor else _SHORT_ROW):
            self.roles, self.factor = folded, 0

    def way(self, tile: Tile) -> tuple[tuple[str, int], Picks]:
        """The kernel that makes a row of this tile, and its table."""
        indices = tile.column_taps().indices[:, 0]
        size = tile.channels * self.out_dtype.itemsize
        picks = Picks(size, len(indices))
        target = cpu.target()
        lane_size = 4 if size % 4 == 0 and target.has("avx2") else 1
        vector_size = target.vector_bytes if lane_size == 4 else 16
        lanes, pixel_lanes = vector_size // lane_size, size // lane_size
        lane_type = np.int32 if lane_size == 4 else np.uint8
        source_size, out_size = tile.source_columns * size, len(indices) * size

        if (
            self.factor
            and size <= vector_size
            and indices[0] == 0
            and _is_repeat(indices, self.factor)
        ):
            advance = vector_size // size * size
            outputs = np.arange(self.factor)[:, None] * (advance // lane_size) + np.arange(lanes)
            patterns = outputs // (pixel_lanes * self.factor) * pixel_lanes + outputs % pixel_lanes
            return ("nearest.repeated", lane_size), picks._replace(
                factor=self.factor,
                vectors=max(0, (out_size // self.factor - vector_size) // advance + 1),
                advance=advance,
                patterns=(patterns % lanes).astype(lane_type),
            )

        if target.has("avx2") and 2 * size <= vector_size <= min(source_size, out_size):
            sources = (indices[:, None] * pixel_lanes + np.arange(pixel_lanes)).ravel()
            if groups := permutations(sources, lanes, pixel_lanes + 1):
                advance, windows, outputs = groups
                vectors = (len(sources) - lanes) // advance + 1
                windows = np.minimum(windows, source_size // lane_size - lanes)
                return ("nearest.shuffled", lane_size), picks._replace(
                    offsets=sources[vectors * advance :] * lane_size,
                    vectors=vectors,
                    advance=advance * lane_size,
                    windows=windows * lane_size,
                    patterns=(sources[outputs] - windows[:, None]).astype(lane_type),
                )

        chunk_size = min(1 << (size.bit_length() - 1), target.vector_bytes)
        return ("nearest.pixels", chunk_size), picks._replace(offsets=indices * size)

    def launch(self, tile: Tile) -> Launch:
        way, picks = self.way(tile)
        planes, out_planes = tile.planes()
        row_offsets = tile.taps(self.roles.row).start * tile.row_stride
        rows, row_size = len(row_offsets), picks.pixels * picks.pixel_size
        block_rows = tile.block_rows(rows, len(out_planes), 1, max(1, (1 << 20) // row_size))
        job = NearestJob(
            planes=planes.indices,
            out_planes=out_planes,
            row_offsets=row_offsets,
            rows=rows,
            out_stride=tile.out_row_stride,
            block_rows=block_rows,
            blocks=-(-rows // block_rows),
            picks=picks,
        )
        row_cost = 15 + row_size / 12 + (2 * picks.pixels if way[0] == "nearest.pixels" else 0)
        units = len(out_planes) * job.blocks
        return Launch(kernel(*way), job, units, len(out_planes) * rows * row_cost)
