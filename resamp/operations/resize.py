"""Resize an image: its spatial axes change, and its geometry follows the pixels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.arguments import choice, flag_text, one_of
from resamp.core.arrays import Array, LazyArray
from resamp.core.choices import FITS
from resamp.core.coordinates import axis_maps
from resamp.core.dtypes import DType, native
from resamp.core.errors import ResampError, warn
from resamp.core.plan import Planned
from resamp.core.raster import Raster
from resamp.core.regions import whole
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.operations import codes, nodata, numbers
from resamp.operations.job import Job, Operation, Resizing, spatial_axes, without_single_slice
from resamp.operations.pixel_encoding import PixelEncoding, pixel_encoding
from resamp.operations.sizes import Resolved, parse_target, refuse_empty_axis
from resamp.plans.resize import ResizePlan
from resamp.presets.resolve import resolve_spec
from resamp.streaming.chain import Chain

CROP = "tf_crop_and_resize"
# Files of one size share their tables, which take longer to make than to use.
_plan = functools.lru_cache(8)(ResizePlan)


@dataclass
class Resize(Operation):
    size: Any = None
    shape: Any = None
    scale: Any = None
    spacing: Any = None
    fit: str | None = None
    roi: Any = None
    mode: str | None = None
    antialias: bool | None = None
    coord: str | None = None
    nearest_mode: str | None = None
    cubic_a: float | None = None
    exclude_outside: bool | None = None
    fill: float | None = None
    like: str | None = None
    dtype: Any = None
    linear_light: bool = False
    nodata: Any = None

    def __post_init__(self) -> None:
        self._tidy(("fit", "mode", "coord", "nearest_mode", "like"), ("cubic_a", "fill"))
        ways = {name: getattr(self, name) for name in ("size", "shape", "scale", "spacing")}
        self._target = (way := one_of(ways, "how large")), ways[way]
        parse_target(*self._target)
        self.roi = None if self.roi is None else flag_text("`roi`", self.roi, ",")
        self._roi = self.roi and [numbers.fraction("roi", part) for part in self.roi.split(",")]
        self._policy = FITS[choice("`fit`", self.fit or "stretch", FITS)]
        self._refuse_what_does_not_apply()
        self._spec(self.mode or "linear", sizes=[1])

    def __call__(self, image: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        target = parse_target(*self._target)(image)
        if self._policy != "stretch" and not target.adapts:
            raise ResampError(f"`fit` needs a box, but `size={self.size!r}` has an empty side")
        is_plain = self.like is None and not self.linear_light
        mode = self.mode or (codes.default_mode(image) if is_plain else "linear")
        spec = self._spec(mode, **self._inputs(image, target))
        maps = axis_maps(spec, image.shape)
        for axis, axis_map in enumerate(maps):
            refuse_empty_axis(image, axis, axis_map.out_length)
        if self.roi and spec.antialias and self.antialias is None and self.like is None:
            spec = replace(spec, antialias=_region_shrinks(maps))

        moved = {name for name, line in zip(image.axes, maps, strict=True) if not line.untouched}
        if "Z" in moved and image.metadata.get("slices") == "pictures":
            warn(
                "the folder's colour pictures are taken as slices, and resampled along z: say so "
                "with `layout='ZYX'`, or name the files and use `out_dir` to keep them apart"
            )
        source = codes.filtered(image, mode, self.dtype, self.nodata, "S" not in moved)
        values = pixel_encoding(
            source.image,
            mode,
            dtype=self.dtype,
            linear_light=self.linear_light,
            # A copy mixes no pixels, so colour hidden under alpha can stay.
            like=self.like if moved else "onnx",
            missing=source.missing,
            has_outside=spec.crops,
            fill=source.clear if self.fill is None else self.fill,
            keeps_pixels="S" not in moved,
            rounds_in_passes=spec.for_type(image.dtype).convention.rounds_between_passes
            and len(moved) > 1,
        )
        coded_spec = _for_shape(spec, image.shape, values.kernel_shape)
        data = _resized(source.image.data, coded_spec, values, threads)
        made = source.image.resampled(data, index_map(image.axes, maps, target.steps))
        result, steps = source.result(values.labelled(made), mode)
        operation = Resizing(spec, self.like, target.adapts, target.aspect_axis)
        return Job(image, result, operation, values.names + steps)

    def _spec(self, mode: str, **inputs: Any) -> ResizeSpec:
        antialias = self.antialias
        if antialias is None and self.like is None:
            antialias = mode != "nearest"
        return resolve_spec(
            self.like,
            mode=mode,
            antialias=antialias,
            coordinate_transformation_mode=self._coordinates,
            nearest_mode=self.nearest_mode,
            cubic_coeff_a=self.cubic_a,
            exclude_outside=self.exclude_outside,
            extrapolation_value=self.fill,
            keep_aspect_ratio_policy=self._policy,
            **inputs,
        )

    @property
    def _coordinates(self) -> str | None:
        implied = (
            CROP if self.roi else "half_pixel_symmetric" if self._target[0] == "spacing" else None
        )
        return self.coord or implied

    def _inputs(self, image: Raster, target: Resolved) -> dict[str, Any]:
        """Resize's axes, roi, and sizes or scales."""
        by_axis = dict(target.numbers)
        spans = self._spans(image)
        for axis in spans.keys() - by_axis.keys():
            if self._policy != "stretch":
                raise ResampError(
                    f"`roi` crops {image.axes[axis].lower()}, which `fit` would then scale too: "
                    "give it a side in `size`, or the range 0 to 1"
                )
            by_axis[axis] = image.shape[axis] if target.keyword == "sizes" else 1
        axes = sorted(by_axis)
        ends = [spans.get(axis, (0, 1))[end] for end in (0, 1) for axis in axes]
        return {
            target.keyword: [by_axis[axis] for axis in axes],
            "axes": None if len(axes) == len(image.axes) else axes,
            "roi": ends if self.roi else None,
        }

    def _spans(self, image: Raster) -> dict[int, tuple[Fraction, Fraction]]:
        """The part of each axis that --roi crops."""
        if not self._roi:
            return {}
        axes = spatial_axes(image)
        if len(self._roi) == 2 * len(planar := without_single_slice(image, axes)):
            axes = planar
        if len(self._roi) != 2 * len(axes):
            names = ",".join(image.axes[axis].lower() + end for end in "01" for axis in axes)
            raise ResampError(
                f"`roi` has {len(self._roi)} numbers, but this input needs {2 * len(axes)}: {names}"
            )
        spans = zip(self._roi, self._roi[len(axes) :], strict=False)
        return {axis: span for axis, span in zip(axes, spans, strict=True) if span != (0, 1)}

    def _refuse_what_does_not_apply(self) -> None:
        mode, coordinates = self.mode or "linear", self._coordinates
        if self.roi == "":
            raise ResampError("`roi` is empty: give starts, then ends, such as 0.1,0.2,0.9,0.8")
        sets_step = coordinates not in (CROP, "align_corners")
        fits = self._target[0] in ("size", "shape") or self._policy == "stretch"
        blends, keeps_step = mode != "nearest", self.like in (None, "onnx", "onnxruntime")
        own_step = "its own step, which `roi`, `coord='align_corners'` and that `like` would change"
        rules = [
            ("cubic_a", self.cubic_a, mode == "cubic", "`mode='cubic'`"),
            ("nearest_mode", self.nearest_mode, not blends, "`mode='nearest'`"),
            ("antialias", self.antialias or None, blends, "a mode other than nearest"),
            ("exclude_outside", self.exclude_outside or None, blends, "a mode other than nearest"),
            ("fill", self.fill, coordinates == CROP, "`roi`"),
            ("roi", self.roi, coordinates == CROP, f"`coord={CROP!r}`, which it implies"),
            ("fit", self.fit, fits, "`size` or `shape`"),
            ("spacing", self.spacing, sets_step and keeps_step, own_step),
        ]
        for name, given, applies, need in rules:
            if given is not None and not applies:
                raise ResampError(f"`{name}` does not apply here: it needs {need}")


def resize_with_nodata(
    x: Array,
    spec: ResizeSpec,
    missing: Any,
    fill: float | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """An array's resize, in which ``missing`` gets no weight.

    What a crop leaves outside is missing too, unless there is a ``fill``.
    """
    image = Raster(x.astype(native(x.dtype), copy=False), "Q" * x.ndim)
    value = nodata.missing_value(image, nodata.parsed(missing))
    values = pixel_encoding(image, spec.mode, missing=value, has_outside=spec.crops, fill=fill)
    steps = Chain(_resized(image.data, spec, values, threads))
    return steps.compute(steps.trace(whole(steps.shape)), out)


def _resized(
    data: Array | LazyArray, spec: ResizeSpec, values: PixelEncoding, threads: int | None
) -> Planned:
    def planner(mode: str, kernel_in: DType, kernel_out: DType, fill: float) -> ResizePlan:
        own = replace(spec, mode=mode, extrapolation_value=fill if spec.crops else 0.0)
        return _plan(values.kernel_shape, kernel_in, own, kernel_out)

    return values.fused(data, planner, threads)


def _region_shrinks(maps: Sequence[AxisMap]) -> bool:
    """Whether a roi needs antialiasing. ONNX sizes that by the whole input, which is too wide."""
    # Typed fractions miss a region's ends by a little, so a pixel more is not yet a shrink.
    if all((abs(line.step) - 1) * max(line.out_length - 1, 1) <= 1 for line in maps):
        return False
    if any(1 / line.scale > 1.1 * max(abs(float(line.step)), 1) for line in maps):
        warn(
            "ONNX sizes the antialiasing of `roi` by the whole input, which blurs the region "
            "more than it needs: use `antialias=False`, or cut the region out first"
        )
    return True


def index_map(
    axes: str, maps: Sequence[AxisMap], steps: Mapping[int, float] | None = None
) -> Array:
    """The 4×4 map from an output index (x, y, z, 1) to an input index.

    ``steps`` replace those of the maps, about the output's centre. They differ by a header's
    rounding at most, and make an asked-for spacing come out exactly.
    """
    matrix = np.eye(4)
    for axis, (name, line) in enumerate(zip(axes, maps, strict=True)):
        if name in "XYZ":
            row, step = "XYZ".index(name), (steps or {}).get(axis, float(line.step))
            drift = (float(line.step) - step) * (line.out_length - 1) / 2
            # A roi of no width has no step, but a header needs one.
            matrix[row, row], matrix[row, 3] = step or 1.0, float(line.first) + drift
    return matrix


def _for_shape(spec: ResizeSpec, shape: tuple[int, ...], coded: tuple[int, ...]) -> ResizeSpec:
    """The spec for the coded array, in which a pixel's samples may have become one."""
    if coded == shape or not spec.sizes:
        return spec
    axes = spec.axes or range(len(shape))
    sizes = [m if shape[a] == coded[a] else coded[a] for a, m in zip(axes, spec.sizes, strict=True)]
    return replace(spec, sizes=tuple(sizes))
