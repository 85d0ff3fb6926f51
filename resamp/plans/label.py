"""Planning label resizing for ``kernels.label``."""

from collections.abc import Sequence

from resamp.core.dtypes import DType
from resamp.core.spec import AxisMap
from resamp.kernels.records import LabelJob, Votes
from resamp.plans.tables import Tile, assign_roles, sparse
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch


def raw_bits(dtype: DType) -> str:
    """The integer type that kernels read this type's bits as."""
    return f"uint{8 * dtype.itemsize}"


def votes_for(dtype: DType, taps: int) -> Votes:
    bits = 8 * dtype.itemsize
    slots = 2 << min(bits, taps.bit_length())
    sign_bit = 0 if dtype.kind in "ub" else (1 << bits - 1 if bits < 64 else -(1 << 63))
    return Votes(slots, sign_bit, dtype.kind not in "iub")


class Label:
    def __init__(self, maps: Sequence[AxisMap], dtype: DType) -> None:
        self.roles, self.out_dtype = assign_roles(maps), dtype

    def launch(self, tile: Tile) -> Launch:
        planes, out_planes = tile.planes()
        rows, columns = sparse(tile.taps(self.roles.row)), sparse(tile.taps(self.roles.column))
        lines = planes.indices.shape[1] * rows.indices.shape[1]
        taps = lines * columns.indices.shape[1]
        job = LabelJob(
            planes=planes.record("float64", planes.indices),
            out_planes=out_planes,
            row_taps=rows.record("float64", rows.indices * tile.row_stride),
            rows=len(rows.counts),
            out_stride=tile.out_row_stride,
            column_taps=columns.record("float64", columns.indices * tile.channels),
            columns=len(columns.counts),
            channels=tile.channels,
            source_length=tile.source_columns * tile.channels,
            votes=votes_for(self.out_dtype, taps),
        )
        units, size = len(out_planes) * job.rows, self.out_dtype.itemsize
        return Launch(
            kernel("label.rows", raw_bits(self.out_dtype)),
            job,
            units,
            cost=units * job.columns * job.channels * (10 + 5 * taps),
            scratch=8 * (3 * job.votes.slots + 2 * lines) + job.source_length * size * (lines > 1),
            moved=tile.moved(size, size),
        )
