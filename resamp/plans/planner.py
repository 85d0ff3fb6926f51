"""Describing a resize to the compiled planner in ``kernels.resize``, which makes its tables."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes, taps
from resamp.core.arrays import Array
from resamp.core.coordinates import line_for_size
from resamp.core.forks import cached_property
from resamp.core.regions import Region, region_size
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import PackedRecord, address, pack_words
from resamp.kernels.compiler.requests import (
    FIXED_POINT,
    FIXED_POINT_BITS,
    MAX_FLOAT32_TAPS,
    ResizeSetup,
    StretchSetup,
)
from resamp.plans.label import make_votes
from resamp.plans.roles import AxisRoles, assign_roles
from resamp.plans.stages import FilterStages
from resamp.plans.variants import (
    INLINE_FILTERS,
    MAX_HALVED_CHANNELS,
    has_halved_means,
    resize_slots,
)
from resamp.runtime import cache
from resamp.runtime.planning import BoundPlanner, KernelTable, max_inline_cost, plan_and_run

_MAX_FLOAT32_CUBIC_A = 4  # beyond it, float32 could miss the promised accuracy
_MAX_BYTE_FACTOR = 1 << 15  # caps the cubic coefficient's denominator in ``Setup.byte_factor``
_MAX_POSITION = 2**61  # radius + pitch must stay below it, or the planner's int64 could overflow
# Packs the record of one axis, as ``kernels.compiler.requests`` defines it.
_pack_axis = struct.Struct("8qd9q").pack
# The stand-in, of length 1, for a row or column axis that the array lacks.
_MISSING_AXIS = _pack_axis(1, 1, 0, 0, 0, 0, 1, 0, 0.0, 1, 0, 1, 0, 1, 0, 0, 0, 0)

# A tile's packed record, its packed axes, and the arrays that those point to, to keep them alive.
TileDescription = tuple[bytes, bytes, list[Array]]


class _TapPositions(NamedTuple):
    """The filter's places along an axis: for output i it starts at (first + i × step) / pitch."""

    first: int
    step: int
    pitch: int
    # From the filter's start to its centre, also over ``pitch``. It is 0 if an output is one input.
    radius: int
    # If not 0, the input of output i is floor(i × |real_step|); in float32 if this is negative.
    real_step: float


class ResizePlanner:
    """The part of a resize that no shape decides: its kernels, and how it weighs its taps.

    With ``stages``, ``dtype`` and ``out_dtype`` are the types between the load and the store stage.
    ``use_float64`` asks for sums in float64. ``fixed_order`` asks for Pillow's fixed-point sums: it
    is 1 if the rows are blended first, and −1 if last.
    """

    def __init__(
        self,
        spec: ResizeSpec,
        dtype: dtypes.DType,
        out_dtype: dtypes.DType,
        stages: FilterStages | None = None,
        use_float64: bool = False,
        fixed_order: int = 0,
    ) -> None:
        self.spec, self.dtype = spec.for_type(dtype, out_dtype), dtype
        spec, self._requested_dtype = self.spec, out_dtype
        if spec.mode != "nearest":
            dtypes.require_number(dtype, spec.mode)
        is_cubic = "cubic" in (spec.mode, *dict(spec.axis_modes).values())
        has_extreme_cubic = is_cubic and abs(spec.cubic_coeff_a) > _MAX_FLOAT32_CUBIC_A
        has_adjusted_weights = bool(spec.convention.adjust_weights)
        needs_float64 = has_extreme_cubic or spec.mode == "label" or has_adjusted_weights
        sum_type = (
            "float64" if use_float64 or needs_float64 else dtypes.accumulator_type(dtype, out_dtype)
        )
        self._sum_type, self._fixed_order = FIXED_POINT if fixed_order else sum_type, fixed_order
        # The kernel writes the input's type or the unrounded sums, which the caller converts.
        self.out_dtype = (
            np.dtype(sum_type) if out_dtype != dtype and spec.filter.is_blending else dtype
        )
        self._stages, self._read_dtype = stages, dtype
        if stages:
            self._read_dtype, self.out_dtype = stages.dtype, stages.out_dtype
        self.has_kernel = bool(dtype.itemsize) and not dtype.hasobject
        self._family = "separable" if spec.filter.is_blending else spec.mode

    @cached_property
    def _tile_planner(self) -> BoundPlanner:
        """The compiled planner that takes any tile, as ``describe`` gives it."""
        slots = resize_slots(
            self._family, self._read_dtype, self.out_dtype.name, self._sum_type, self._stages
        )
        table = KernelTable(slots)
        return (
            cache.kernel(f"plan_{self._family}.plan"),
            PackedRecord(self._make_setup(table)),
            table,
        )

    @property
    def _max_halved_channels(self) -> int:
        """The most channels that ``kernels.resize.halving`` takes for these types, or 0."""
        if self._family == "label":
            return int(self.dtype.kind in "iu" and self.spec.missing_label is None)
        is_plain = self._stages is None and self.out_dtype == self.dtype
        can_halve = is_plain and has_halved_means(self.dtype, self._sum_type)
        return MAX_HALVED_CHANNELS if can_halve else 0

    def _make_setup(self, table: KernelTable) -> ResizeSetup:
        """Fill in the record of all that the compiled planner needs and no shape decides."""
        spec, dtype, stages, target = self.spec, self._read_dtype, self._stages, cpu.target()
        unit, lift = spec.convention.adjust_weights or (0, 1)
        has_weights_kernel = spec.filter.is_compiled and spec.mode not in INLINE_FILTERS
        has_byte_input = (dtype, self._sum_type) == ("u1", "float32")
        byte_factor = 0
        if has_byte_input and target.can_permute and not has_weights_kernel:
            byte_factor = min(spec.cubic_coeff_a.as_integer_ratio()[1], _MAX_BYTE_FACTOR)
        loads = bool(stages and stages.load)
        label_dtype = dtype if self._family == "label" else np.dtype(np.uint8)
        return ResizeSetup(
            kernels=table.addresses,
            vector_bytes=target.vector_bytes,
            can_permute=target.can_permute,
            source_size=dtype.itemsize,
            out_size=self.out_dtype.itemsize,
            real_size=8 if self._sum_type == "float64" else 4,
            is_float=dtype.kind not in "iub",
            source_is_real=dtype.name == self._sum_type and not loads,
            support=0 if spec.mode == "nearest" else taps.filter_support(spec.filter, spec),
            filter=cache.kernel("filters.weights", spec.mode) if has_weights_kernel else 0,
            overlaps=spec.filter.overlaps,
            is_cubic=spec.mode == "cubic",
            cubic_coeff_a=spec.cubic_coeff_a,
            byte_factor=byte_factor,
            exclude_outside=spec.exclude_outside,
            weight_unit=unit,
            weight_lift=1 if self._fixed_order else lift,
            fixed_order=self._fixed_order,
            loads=loads,
            stores=bool(stages),
            samples=stages.samples if stages else 1,
            planes=stages.planes if stages else 1,
            max_halved_channels=self._max_halved_channels,
            votes=make_votes(label_dtype, spec.missing_label),
        )

    @cached_property
    def _stretch_planner(self) -> BoundPlanner | None:
        """The compiled planner for a plain stretch, which needs only each axis's two lengths.

        None if those lengths are not enough to work out the taps.
        """
        spec, convention = self.spec, self.spec.convention
        if not self.has_kernel:
            return None
        if spec.mode == "nearest":
            has_compiled_taps = convention.nearest_product_bits or not convention.nearest_indices
        else:
            is_one_pass = self._fixed_point_planners or not convention.rounds_between_passes
            has_compiled_taps = spec.filter.is_compiled and bool(is_one_pass)
        if not has_compiled_taps:
            return None
        # A line's three numbers are each a × length + b × out_length + c, so three samples give
        # a, b and c.
        mode = spec.coordinate_transformation_mode
        base, longer_input, longer_output = (
            np.array(line_for_size(mode, *lengths)) for lengths in ((2, 2), (3, 2), (2, 3))
        )
        constant = 5 * base - 2 * longer_input - 2 * longer_output
        line = np.stack([longer_input - base, longer_output - base, constant], axis=1)
        planner, setup, table = self._tile_planner
        record = StretchSetup(
            planner=planner,
            setup=setup,  # type: ignore[arg-type]
            line=line,
            antialias=spec.antialias,
            round_up=np.array(taps.ROUND_UP_THRESHOLDS[spec.nearest_mode]),
            product_bits=convention.nearest_product_bits,
        )
        return cache.kernel("plan_stretch.plan"), PackedRecord(record), table

    @cached_property
    def _float64_planner(self) -> "ResizePlanner":
        return ResizePlanner(
            self.spec, self.dtype, self._requested_dtype, self._stages, use_float64=True
        )

    def rounds_between_passes(self, changed: Sequence[bool]) -> bool:
        """Whether the convention rounds to integers after each axis, when these axes change."""
        if not self.spec.convention.rounds_between_passes or not self.spec.filter.is_blending:
            return False
        are_integers = self.dtype.kind in "iu" and self._requested_dtype.kind in "iu"
        return are_integers and sum(changed) > 1

    def assign_axis_roles(
        self, shape: Sequence[int], changed: tuple[bool, ...]
    ) -> tuple[AxisRoles, int]:
        """Assign a role to each axis, and count the channels of a pixel."""
        return assign_roles(shape, changed, self.dtype.itemsize if self._family == "nearest" else 0)

    @cached_property
    def _fixed_point_planners(self) -> list["ResizePlanner"]:
        """The two planners with Pillow's 8-bit arithmetic: rows blended last, and rows first.

        The list is empty if that arithmetic does not apply.
        """
        spec, rounding = self.spec, self.spec.convention.adjust_weights
        is_pillows = (
            rounding and rounding.unit == 2.0**-FIXED_POINT_BITS and spec.filter.is_blending
        )
        if not (is_pillows and self.dtype == self._requested_dtype == "u1") or spec.axis_modes:
            return []
        return [ResizePlanner(spec, self.dtype, self.dtype, fixed_order=order) for order in (-1, 1)]

    def _select_fixed_point_planner(
        self, shape: Sequence[int], sizes: Sequence[int], roles: AxisRoles
    ) -> "ResizePlanner | None":
        """Choose the fixed-point planner whose passes are in Pillow's order.

        Return None if an axis other than the rows and the columns changes.
        """
        if any(shape[axis] != sizes[axis] for axis in roles.planes):
            return None
        y, x, rule = roles.row, roles.first_packed, self.spec.convention.height_first
        rows_last, rows_first = self._fixed_point_planners
        if not (rule and roles.columns) or y is None or shape[y] == sizes[y]:
            return rows_last
        return rows_first if rule(shape[y], shape[x], sizes[y], sizes[x]) else rows_last

    def select_for_maps(self, maps: Sequence[AxisMap], roles: AxisRoles) -> "ResizePlanner | None":
        """Choose this planner, or one that sums in fixed point, or in float64 for a long filter.

        Return None if the work must go axis by axis, under a convention that rounds in between.
        """
        if self._family != "separable":
            return self
        if self._fixed_point_planners and all(maps[axis].untouched for axis in roles.planes):
            lengths = [axis.length for axis in maps], [axis.out_length for axis in maps]
            return self._select_fixed_point_planner(*lengths, roles)
        if self.rounds_between_passes([not axis.untouched for axis in maps]):
            return None
        widths = [min(taps.filter_width(axis, self.spec), axis.length) for axis in maps]
        max_taps = max(math.prod([widths[axis] for axis in roles.planes]), *widths)
        return self._float64_planner if max_taps > MAX_FLOAT32_TAPS else self

    def _channels_after_load(self, channels: int) -> int:
        """How many values the filter sees for so many stored channels, after the load stage."""
        return channels // self._stages.samples * self._stages.planes if self._stages else channels

    def run_stretch(
        self,
        x: Array,
        out: Array,
        sizes: tuple[int, ...],
        starts: Sequence[int],
        threads: int,
        table_address: int,
    ) -> bool:
        """Stretch all of ``x`` to ``sizes``, and write the part from ``starts`` on into ``out``.

        ``table_address`` is that of the stages' ``StageTable``. Return False, with nothing done, if
        the stretch planner cannot take the job, as when an array does not lie in memory as a kernel
        needs.
        """
        shape, part_shape = x.shape, out.shape
        if shape == sizes or not self._stretch_planner:
            return False
        roles, channels = self.assign_axis_roles(shape, tuple(map(int.__ne__, shape, sizes)))
        # The axes after the last one that changes count as one pixel, which cannot be cut.
        first_channel_axis = roles.first_packed + 1 if roles.columns else roles.first_packed
        if part_shape != sizes and part_shape[first_channel_axis:] != sizes[first_channel_axis:]:
            return False
        planner: ResizePlanner | None = self
        if self._fixed_point_planners:
            planner = self._select_fixed_point_planner(shape, sizes, roles)
        if not (planner and planner._stretch_planner):
            return False
        channels = self._channels_after_load(channels) if self._stages else channels
        call = pack_words(
            len(roles.planes), len(roles.columns), channels, threads,
            max_inline_cost(threads), channels,
            *shape, *sizes, *x.strides, *out.strides, *starts, *part_shape,
        )  # fmt: skip
        return plan_and_run(
            planner._stretch_planner, call, roles.words, x, out, threads, table_address
        )

    def describe(
        self,
        maps: Sequence[AxisMap],
        spec: ResizeSpec,
        roles: AxisRoles,
        regions: tuple[Region, Region],
        strides: tuple[tuple[int, ...], tuple[int, ...]],
        threads: int,
    ) -> TileDescription:
        """Pack the description of one tile for the compiled planner.

        ``regions`` are the output's and then the source's. ``strides`` are the source's and then
        the output's.
        """
        (region, source_region), (source_strides, out_strides) = regions, strides
        axes, tables = b"", []
        for k in roles.order:
            if k < 0:
                axes += _MISSING_AXIS
                continue
            axis = maps[k]
            low, origin = region[k].start, source_region[k].start
            outputs, inputs = region[k].stop - low, source_region[k].stop - origin
            starts = values = 0
            if positions := _tap_positions(axis, spec):
                first, step, pitch, radius, real_step = positions
                width = -(-2 * radius // pitch) or 1
            else:
                # NumPy tabulates the taps, and the planner is given their addresses.
                direction = -1 if axis.line[1] < 0 else 0
                first, step, pitch, real_step = 0, direction, 1, 0.0
                radius, width = 0, taps.tap_count(axis, spec)
                if taps.picks_one_input(axis, spec):
                    tables.append(taps.nearest_indices(axis, spec, low, low + outputs))
                else:
                    table = taps.unnormalised_taps(axis, spec, low, low + outputs)
                    tables += np.ascontiguousarray(table.weights), table.start
                    radius, values = 1, address(tables[-2])
                starts = address(tables[-1])
            quotient, remainder = divmod(first + low * step, pitch)
            step_quotient, step_remainder = divmod(step, pitch)
            if outputs <= 1:  # the step is never taken
                step_quotient = 0
            axes += _pack_axis(
                axis.length, axis.out_length, quotient, remainder, step_quotient, step_remainder,
                pitch, radius, real_step, width, low, outputs, origin, inputs,
                source_strides[k], out_strides[k], starts, values,
            )  # fmt: skip
        first_channel_axis = roles.first_packed + len(roles.columns)
        all_channels = math.prod([axis.length for axis in maps[first_channel_axis:]])
        tile = pack_words(
            len(roles.planes),
            len(roles.columns),
            self._channels_after_load(all_channels),
            threads,
            max_inline_cost(threads),
            self._channels_after_load(region_size(region[first_channel_axis:])),
        )
        return tile, axes, tables

    def run(
        self,
        description: TileDescription,
        source: Array,
        out: Array,
        threads: int,
        table_address: int,
    ) -> None:
        """Plan the described tile in compiled code, and run its kernels."""
        tile, axes, tables = description
        # A call with tables is always planned afresh: their addresses say nothing of their values.
        plan_and_run(
            self._tile_planner, tile, axes, source, out, threads, table_address, not tables
        )


def _tap_positions(axis: AxisMap, spec: ResizeSpec) -> _TapPositions | None:
    """Work out the integers from which the compiled planner makes one axis's taps.

    Return None if it cannot make them, so that NumPy has to tabulate them.
    """
    first, step, pitch = axis.line
    radius = 0
    if axis.untouched:
        pass
    elif (axis.mode or spec.mode) != "nearest":
        p, q = taps.distance_scale(axis, spec)
        common = math.gcd(p * first, p * step, p * pitch, q * pitch)
        radius = q * pitch // common * taps.filter_support(spec.filter, spec)
        first, step, pitch = p * first // common - radius, p * step // common, p * pitch // common
        if axis.mode or not spec.filter.is_compiled:
            return None
    elif spec.convention.nearest_indices:
        real_step, bits = 1 / (axis.ratio[0] / axis.ratio[1]), spec.convention.nearest_product_bits
        return _TapPositions(0, 0, 1, 0, real_step if bits == 64 else -real_step) if bits else None
    else:
        first += pitch - taps.round_up_threshold(spec, pitch)
    if radius + pitch >= _MAX_POSITION:
        return None
    return _TapPositions(first, step, pitch, radius, 0.0)
