"""Choosing the sampling kernels for a kind of job, and listing those that ``cache warm`` makes."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached
from resamp.core.dtypes import DType
from resamp.core.spec import SampleSpec
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import PackedRecord
from resamp.kernels.sample.sample_records import Padding, SampleSetup, may_spread_nan
from resamp.plans.label import bits_type_name, make_votes
from resamp.plans.stages import FilterStages
from resamp.runtime import cache
from resamp.runtime.cache import Variant
from resamp.runtime.planning import BoundPlanner, KernelTable

# The (rank, taps along each axis) of the windows in which labels vote.
_VOTING_WINDOWS = (2, 2), (2, 4), (2, 6), (3, 2)


class SampleKind(NamedTuple):
    """All that decides a sampling job's kernels. Arrays of many shapes are of one kind."""

    spec: SampleSpec
    stages: FilterStages | None
    # The type of the sums between the stages; empty if there are none.
    staged_sum_type: str
    dtype: DType
    out_dtype: DType
    # The points' ``KernelPoints.form``, and the type that they are given in.
    form: str
    points_dtype: DType
    rank: int
    # How many channels lie side by side, and are computed together.
    channels: int
    # A window's taps along each axis; and whether ``kernels.sample.widened`` has to go beyond them.
    taps: int
    is_widened: bool
    # Whether offsets need 64 bits, whether indices need float64, and whether they fit fixed point.
    needs_int64: bool
    needs_float64: bool
    fits_fixed_point: bool
    # Whether x is contiguous, and whether a window's rows can be read eight bytes at a time.
    is_x_contiguous: bool
    can_read_words: bool

    @property
    def sum_type(self) -> str:
        """The type of the weights and the sums."""
        if self.spec.mode == "label":
            return "float64"
        return self.staged_sum_type or dtypes.accumulator_type(self.dtype, self.out_dtype)

    @property
    def offset_type(self) -> str:
        """The integer type of byte offsets into the source."""
        return "int64" if self.needs_int64 else "int32"


@cached
def bind_sample_planner(*fields: Any) -> BoundPlanner:
    """Bind the compiled planner to the kernels for a ``SampleKind``, given as its fields."""
    kind = SampleKind(*fields)
    spec, blends = kind.spec, _choose_blends(kind)
    is_label = spec.mode == "label"
    setup = SampleSetup(
        main_loop=cache.kernel("sample.main_loop"),
        locate=cache.kernel(*_choose_locate(kind)),
        blend=cache.kernel(*blends[0]),
        nan_safe_blend=cache.kernel(*blends[-1]),
        rank=kind.rank,
        taps=kind.taps,
        lanes=cpu.target().lanes("float32"),
        padding=Padding[spec.padding_mode.upper()],
        mirror_gap=spec.padding_mode == "reflection" and not spec.align_corners,
        fills=_fills_as_sums(kind) if spec.filter.is_blending else _fill_pixels(kind),
        has_stages=kind.stages is not None,
        has_out_coords=kind.form != "listed",
        has_matrix=kind.form not in ("listed", "flow"),
        is_widened=kind.is_widened,
        point_size=kind.rank * kind.points_dtype.itemsize,
        channels=kind.channels,
        element_size=kind.out_dtype.itemsize * kind.channels,
        blends_vectors=blends[0][0] not in ("widened.labels", "sample.nearest_any_size"),
        label_size=kind.dtype.itemsize if is_label else 0,
        votes=make_votes(kind.dtype if is_label else np.dtype(np.uint8), spec.missing_label),
    )
    return cache.kernel("plan_sample.plan"), PackedRecord(setup), KernelTable([])


def _choose_locate(kind: SampleKind) -> Variant:
    """Choose the kernel that turns points into the offsets and weights of their windows."""
    spec, points_type, rank = kind.spec, dtypes.name(kind.points_dtype), kind.rank
    form = "listed" if kind.form == "fields" else kind.form
    if kind.form == "flow":
        form, points_type = f"flow of {points_type}", "float64"
    if spec.mode == "nearest":
        is_plain = spec.in_voxels and (points_type, spec.padding_mode) == ("float64", "fill")
        exact = "float64" if kind.needs_float64 else points_type
        return "locate.nearest", form, points_type, kind.offset_type, rank, exact, is_plain
    sum_type, taps = kind.sum_type, kind.taps
    if kind.is_widened:
        coordinate = "float64" if kind.needs_float64 else sum_type
        return "widened.locate", form, coordinate, sum_type, kind.offset_type, rank, taps
    coordinate = "float64" if kind.needs_float64 or sum_type == "float64" else points_type
    has_precise_indices = spec.in_voxels and points_type == "float64"
    if has_precise_indices and sum_type == "float32" and kind.fits_fixed_point:
        coordinate = "fixed"
    is_tent = taps != spec.filter.sampling_taps
    types = points_type, coordinate, sum_type, kind.offset_type
    return "locate.windows", form, *types, rank, taps, is_tent


def _choose_blends(kind: SampleKind) -> list[Variant]:
    """Choose the kernel that reads the windows and computes the outputs.

    A second kernel, if there is one, computes the outputs that came out as NaN again, with more
    care.
    """
    mode, rank, taps, stages = kind.spec.mode, kind.rank, kind.taps, kind.stages
    if mode == "nearest":
        size = kind.dtype.itemsize * kind.channels
        if size in (1, 2, 4, 8):
            return [("sample.nearest", f"uint{8 * size}", kind.offset_type)]
        return [("sample.nearest_any_size", kind.offset_type, min(1 << size.bit_length() - 1, 16))]
    in_words = kind.is_x_contiguous and kind.can_read_words and kind.dtype.itemsize <= 4
    if mode == "label":
        bits = bits_type_name(kind.dtype)
        if kind.is_widened:
            return [("widened.labels", rank, bits, kind.offset_type)]
        return [("sample_labels.by_vote", rank, taps, bits, kind.offset_type, in_words)]

    element, out_element = dtypes.name(kind.dtype), dtypes.name(kind.out_dtype)
    # The fields of ``kernels.sample.window_stages.PointValues``.
    values = (
        (kind.channels, *stages.codes, stages.samples, stages.planes)
        if stages
        else (kind.channels,)
    )
    options = values, element, out_element, kind.sum_type, kind.offset_type
    if kind.is_widened:
        return [("widened.blend", rank, *options)]
    general = "sample.general", rank, taps, kind.is_x_contiguous, *options
    if stages and stages.load:
        return [general]
    if kind.channels == 1 and taps > 2 and kind.is_x_contiguous:
        needs_care = may_spread_nan(element, out_element, stages.codes[1] if stages else ())
        quads = "sample.quads", rank, taps, *options
        return [quads, general] if needs_care else [quads]
    is_unrolled = taps == 2 or (rank, taps) == (2, 4)
    if in_words and is_unrolled and kind.sum_type == "float32" and not element.endswith("float16"):
        return [("sample.pixels", rank, taps, *options)]
    return [general]


def _fill_pixels(kind: SampleKind) -> Array:
    """Make two output pixels: the padding, and the result of a point that has no location."""
    spec, dtype = kind.spec, kind.out_dtype
    fills = np.zeros((2, kind.channels), dtype)
    if isinstance(spec.fill, tuple):
        fills[:] = [dtypes.convert_number(each, dtype) for each in spec.fill]
    elif spec.fill or dtype.kind == "f":
        fills[:] = dtypes.convert_number(spec.fill, dtype)
    if spec.padding_mode not in ("itk", "fill"):
        if dtype.kind in "fc" or dtypes.name(dtype) == "bfloat16":
            fills[1] = math.nan
        elif dtype.kind in "mM":
            fills[1] = "NaT"
    return fills


def _fills_as_sums(kind: SampleKind) -> Array:
    """Make the two fill pixels for a filter that blends, in the type of the sums.

    Each plane's value is repeated to fill a vector, and the planes are padded to a power of two.
    """
    if kind.stages is None:
        planes = _fill_pixels(kind)
    else:
        padding = kind.stages.padding * (kind.channels // kind.stages.samples)
        fills_missing_points = kind.spec.padding_mode in ("itk", "fill")
        planes = np.array([padding, padding if fills_missing_points else [math.nan] * len(padding)])
    padded = np.zeros((2, 1 << (planes.shape[1] - 1).bit_length()), kind.sum_type)
    with np.errstate(over="ignore"):
        padded[:, : planes.shape[1]] = planes
    return padded.repeat(cpu.target().lanes("float32"), axis=1)


def sample_variants(dtype: np.dtype[Any], sum_type: str) -> list[Variant]:
    """List the sampling kernels that ``cache warm`` compiles for this dtype."""
    return [*_blend_variants(dtype, sum_type), *_locate_variants(sum_type)]


def _blend_variants(dtype: np.dtype[Any], sum_type: str) -> list[Variant]:
    """List the kernels that read windows of this dtype, and those that every job needs."""
    types, bits = (dtype.name, dtype.name, sum_type, "int32"), bits_type_name(dtype)
    variants: list[Variant] = [
        ("pool.member",),
        ("plan_sample.plan",),
        ("sample.main_loop",),
        ("prefilter.strips", sum_type),
    ]
    variants += [("sample.nearest", f"uint{8 << k}", "int32") for k in range(4)]
    variants += [("sample.nearest_any_size", "int32", size) for size in (2, 4, 8, 16)]
    is_in_words = sum_type == "float32" and not dtype.name.endswith("float16")
    for channels in ((2,), (3,), (4,)):
        variants += [("sample.pixels", 2, taps, channels, *types) for taps in (2, 4) if is_in_words]
        variants += [("sample.general", 2, 6, True, channels, *types)]
        variants += [("widened.blend", 2, channels, *types)]
    for (rank, taps), in_words in itertools.product(_VOTING_WINDOWS, (False, dtype.itemsize <= 4)):
        variants.append(("sample_labels.by_vote", rank, taps, bits, "int32", in_words))
    for rank in (2, 3):
        for taps, is_x_contiguous in itertools.product((2, 4, 6), (False, True)):
            variants.append(("sample.general", rank, taps, is_x_contiguous, (1,), *types))
        spline = (sum_type, dtype.name, sum_type, "int32")
        if is_in_words:
            variants.append(("sample.pixels", rank, 2, (1,), *types))
        variants += [
            *(("sample.quads", rank, taps, (1,), *types) for taps in (4, 6)),
            ("sample.quads", rank, 4, (1,), *spline),
            *(
                ("sample.general", rank, 4, is_x_contiguous, (1,), *spline)
                for is_x_contiguous in (False, True)
            ),
            ("widened.blend", rank, (1,), *types),
            ("widened.labels", rank, bits, "int32"),
        ]
    return variants


def _locate_variants(sum_type: str) -> list[Variant]:
    """List the kernels that locate points, for sums of this type."""
    variants: list[Variant] = []
    filters = (sum_type, 2), (sum_type, 4), (sum_type, 6), ("float64", 2)

    def add_windows(form: str, sums: str, rank: int, taps: int, is_tent: bool = False) -> None:
        """Add the kernel that locates windows for points that are float64 indices."""
        coordinate = sums if sums == "float64" else "fixed"
        types = "float64", coordinate, sums, "int32"
        variants.append(("locate.windows", form, *types, rank, taps, is_tent))

    for rank, form in itertools.product((2, 3), ("listed", "mapped")):
        for sums, taps in filters:
            variants.append(("widened.locate", form, sums, sums, "int32", rank, taps))
            add_windows(form, sums, rank, taps)
        for points_type in ("float32", "float64"):
            for sums, taps in filters:
                types = points_type, sums if sums == "float64" else points_type, sums, "int32"
                variants.append(("locate.windows", form, *types, rank, taps, False))
            variants += [
                ("locate.nearest", form, points_type, "int32", rank, points_type, is_plain)
                for is_plain in (False, points_type == "float64")
            ]
    for rank, form in itertools.product((2, 3), ("flow of float32", "flow of float64")):
        variants.append(("locate.nearest", form, "float64", "int32", rank, "float64", False))
        for sums, taps in filters:
            add_windows(form, sums, rank, taps)
    for sums, taps in itertools.product((sum_type, "float64"), (4, 6)):
        add_windows("mapped", sums, 2, taps, is_tent=True)
    add_windows("mapped", sum_type, 3, 4, is_tent=True)
    return variants
