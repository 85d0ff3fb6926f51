"""Resize an image: its spatial axes change, and its geometry follows the pixels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from resamp.core.arguments import choice, flag_text, one_of
from resamp.core.arrays import Array, LazyArray
from resamp.core.choices import FITS, ROUNDINGS
from resamp.core.coordinates import axis_maps
from resamp.core.dtypes import DType, native
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS, MODES
from resamp.core.framing import RoundedLength
from resamp.core.plan import Planned
from resamp.core.raster import Raster
from resamp.core.regions import whole
from resamp.core.spec import AxisMap, Convention, ResizeSpec
from resamp.pipeline.tiler import Chain
from resamp.plans.resize import ResizePlan
from resamp.presets.resolve import preset, resolve_spec
from resamp.steps import codes, nodata, numbers
from resamp.steps.clamping import clamped, is_clamped
from resamp.steps.cropping import cropped
from resamp.steps.job import Job, Operation, Resizing, spatial_axes, without_single_slice
from resamp.steps.pixel_encoding import PixelEncoding, pixel_encoding
from resamp.steps.preparation import MOVING_STEPS, STEPS, Preparation
from resamp.steps.sides import by_letter
from resamp.steps.sizes import Resolved, parse_bin, parse_target, refuse_empty_axis, whole_blocks

CROP = "tf_crop_and_resize"
WAYS = ("size", "shape", "scale", "spacing", "bin")
# Files of one size share their tables, which take longer to make than to use.
_plan = functools.lru_cache(8)(ResizePlan)


@dataclass(kw_only=True)
class Resize(Preparation):
    size: Any = None
    shape: Any = None
    scale: Any = None
    spacing: Any = None
    bin: Any = None
    fit: str | None = None
    round: str | None = None
    roi: Any = None
    mode: Any = None
    antialias: bool | None = None
    coord: str | None = None
    nearest_mode: str | None = None
    cubic_a: float | None = None
    exclude_outside: bool | None = None
    linear_light: bool = False
    draft: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tidy(("fit", "round", "coord", "nearest_mode"), ("cubic_a",))
        self._mode, self._axis_modes = parse_mode(self.mode)
        self._target = self._chosen_target()
        if self.bin is not None:
            parse_bin(self.bin)
        elif self._target:
            parse_target(*self._target)
        if self.round is not None:
            choice("`round`", self.round, ROUNDINGS)
        self.roi = None if self.roi is None else flag_text("`roi`", self.roi, ",")
        self._roi = self.roi and [numbers.fraction("roi", part) for part in self.roi.split(",")]
        self._policy = FITS[choice("`fit`", self.fit or "stretch", FITS)]
        self._refuse_what_does_not_apply()
        modes = dict(enumerate([self._default_mode(), *self._axis_modes.values()]))
        if self._target and is_clamped(self._spec(modes[0], modes, sizes=[1])):
            self.reads_values = True

    def for_labels(self) -> Operation | None:
        if self._target:
            return super().for_labels()
        steps = {name: getattr(self, name) for name in ("like", *MOVING_STEPS)}
        return Convert(**steps)

    @property
    def _filters(self) -> bool:
        return self._target is not None

    def _chosen_target(self) -> tuple[str, Any] | None:
        ways = {name: getattr(self, name) for name in WAYS}
        if all(way is None for way in ways.values()) and any(
            getattr(self, name) is not None for name in STEPS
        ):
            return None
        return (way := one_of(ways, "how large")), ways[way]

    def _resized(self, image: Raster, dtype: Any, threads: int | None, sketch: bool) -> list[Job]:
        if self._target is None:
            # What is normalised is converted as it is stored, unless it is padded first.
            dtype = None if self.normalises and not self._extent else dtype
            if dtype is None and self.nodata in (None, nodata.NONE):
                return []
            spatial_axes(image)
            spec = resolve_spec(scales=[1], axes=[0])
            return [self._filtered(image, Resizing(spec, filters=False), dtype, threads, sketch)]
        jobs = []
        if self.bin is None:
            target = parse_target(*self._target, self.like)(image)
        else:
            spans, target = whole_blocks(image, parse_bin(self.bin)(image))
            jobs = [cropped(image, spans)]
            image = jobs[0].result
        if self._policy != "stretch" and not target.adapts:
            raise ResampError(f"`fit` needs a box, but `size={self.size!r}` has an empty side")
        mode = self._default_mode(image)
        named = by_letter("mode", self._axis_modes, image)
        modes = {
            k: named.get(image.axes[k], mode) for k in {*target.numbers, *self._roi_spans(image)}
        }
        spec = self._spec(mode, modes, **self._inputs(image, target))
        if self.roi and spec.antialias and self.antialias is None and self.like is None:
            spec = replace(spec, antialias=_region_shrinks(axis_maps(spec, image.shape)))
        operation = Resizing(spec, self.like, target.adapts, target.aspect_axis)
        return [*jobs, self._filtered(image, operation, dtype, threads, sketch, target.steps)]

    def _filtered(
        self,
        image: Raster,
        operation: Resizing,
        dtype: Any,
        threads: int | None,
        sketch: bool,
        exact_steps: Mapping[int, float] | None = None,
    ) -> Job:
        spec, mode = operation.spec, operation.spec.mode
        maps = axis_maps(spec, image.shape)
        for axis, axis_map in enumerate(maps):
            refuse_empty_axis(image, axis, axis_map.out_length)
        moved = {name for name, line in zip(image.axes, maps, strict=True) if not line.untouched}
        if "Z" in moved and image.metadata.get("slices") == "pictures":
            raise ResampError(
                "the folder's colour pictures need not be slices: to resample along z, say so "
                "with `layout='ZYX'`, or keep them apart with `recursive` and `out_dir`"
            )
        may_take_codes = operation.filters and "S" not in moved and not self.color
        source = codes.filtered(image, mode, self.nodata, may_take_codes)
        values = pixel_encoding(
            source.image,
            mode,
            dtype=dtype,
            linear_light=self.linear_light,
            # A copy mixes no pixels, so colour hidden under alpha can stay.
            like=self.like if moved else "onnx",
            missing=source.missing,
            is_padding=source.is_padding,
            has_outside=spec.crops,
            fill=source.clear if self.fill is None or not spec.crops else self.fill,
            keeps_pixels="S" not in moved,
            rounds_in_passes=spec.for_type(image.dtype).convention.rounds_between_passes
            and len(moved) > 1,
        )
        coded_spec = _for_shape(spec, image.shape, values.kernel_shape)
        data, names, draft = source.image.data, values.names, None
        if self.draft and FILTERS[mode].mixes:  # A stored level may have blended the labels.
            from resamp.steps.draft import drafted

            draft = drafted(data, coded_spec, values)
        if draft:
            data = _resized(draft.data, draft.spec, draft.values, threads, draft.maps)
            names = (draft.name, *names)
        else:
            data = _resized(data, coded_spec, values, threads)
        made = source.image.resampled(data, index_map(image.axes, maps, exact_steps))
        made = values.labelled(made)
        if is_clamped(spec):
            names += ("clamping to the input's range",)
            made = made if sketch else clamped(made, source.image, spec, source.missing, threads)
        result, steps = source.result(made, prefers_colours=self._mode != "label")
        return Job(image, result, operation, names + steps)

    def _default_mode(self, image: Raster | None = None) -> str:
        """The one that is given; else label mode for a declared label map, or the library's."""
        own = preset(self.like).mode if self.like else None
        is_open = not (self._mode or self.linear_light) and (own or not self.like)
        if is_open and image is not None and codes.default_mode(image) == "label":
            return "label"
        return self._mode or own or ("linear" if self.bin is None else "area")

    def _spec(self, mode: str, modes: Mapping[int, str], **inputs: Any) -> ResizeSpec:
        """``modes`` has one for each axis that may change, and counts if any was named."""
        antialias, modes = self.antialias, modes if self._axis_modes else {}
        if antialias is None and self.like is None:
            antialias = bool({*(modes.values() or [mode])} - {"nearest", "area"})
        spec = resolve_spec(
            self.like,
            mode=mode,
            axis_modes=modes,
            antialias=antialias,
            coordinate_transformation_mode=self._coordinates,
            nearest_mode=self.nearest_mode,
            cubic_coeff_a=self.cubic_a,
            exclude_outside=self.exclude_outside,
            extrapolation_value=self.fill if self._coordinates == CROP else None,
            keep_aspect_ratio_policy=self._policy,
            **inputs,
        )
        return replace(
            spec,
            convention=_rounding(spec.convention, self.round),
            keeps_a_pixel=self._policy != "stretch",
            votes_by_area=self.bin is not None and spec.mode == "label",
        )

    @property
    def _coordinates(self) -> str | None:
        keeps_centre = self.spacing is not None and not preset(self.like).spaced_length
        return self.coord or (
            CROP if self.roi else "half_pixel_symmetric" if keeps_centre else None
        )

    def _inputs(self, image: Raster, target: Resolved) -> dict[str, Any]:
        """Resize's axes, roi, and sizes or scales."""
        by_axis = dict(target.numbers)
        spans = self._roi_spans(image)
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

    def _roi_spans(self, image: Raster) -> dict[int, tuple[Fraction, Fraction]]:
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
        modes, coordinates = {self._default_mode(), *self._axis_modes.values()}, self._coordinates
        if self.roi == "":
            raise ResampError("`roi` is empty: give starts, then ends, such as 0.1,0.2,0.9,0.8")
        way, library = self._target and self._target[0], preset(self.like)
        sets_step = coordinates not in (CROP, "align_corners")
        keeps_step = self.like in (None, "onnx", "onnxruntime") or library.spaced_length
        own_step = "its own step, which `roi`, `coord='align_corners'` and that `like` would change"
        is_scaled = way == "scale" or (way == "spacing" and not library.spaced_length)
        fills = coordinates == CROP or self._extent or self.color in ("rgb", "gray")
        a_size = "`size`, `shape`, `scale` or `spacing`"
        of_filters = ("antialias", "exclude_outside", "coord", "roi", "nearest_mode", "cubic_a")
        rules = [
            *((name, getattr(self, name), way not in (None, "bin"), a_size) for name in of_filters),
            ("mode", self.mode, way, a_size),
            (
                "mode",
                self.mode,
                way != "bin" or modes <= {"area", "label"},
                "area or label to `bin`",
            ),
            (
                "like",
                self.like,
                way != "bin" and (way or self._extent or self.color),
                f"`extent`, `color`, {a_size}",
            ),
            ("linear_light", self.linear_light or None, way, a_size),
            ("draft", self.draft or None, way not in (None, "bin"), a_size),
            ("draft", self.draft or None, not modes & {"nearest", "label"}, "a mode that blends"),
            ("cubic_a", self.cubic_a, "cubic" in modes, "`mode='cubic'`"),
            ("nearest_mode", self.nearest_mode, "nearest" in modes, "`mode='nearest'`"),
            (
                "antialias",
                self.antialias or None,
                modes - {"nearest", "area"},
                "a mode other than nearest and area",
            ),
            (
                "exclude_outside",
                self.exclude_outside or None,
                modes - {"nearest"},
                "a mode other than nearest",
            ),
            ("fill", self.fill, fills, "`extent`, `color` or `roi`"),
            ("roi", self.roi, coordinates == CROP, f"`coord={CROP!r}`, which it implies"),
            (
                "fit",
                self.fit,
                way in ("size", "shape") or self._policy == "stretch",
                "`size` or `shape`",
            ),
            ("round", self.round, is_scaled, "`scale`, or `spacing` with lengths of its own"),
            ("spacing", self.spacing, sets_step and keeps_step, own_step),
        ]
        for name, given, applies, need in rules:
            if given is not None and not applies:
                raise ResampError(f"`{name}` does not apply here: it needs {need}")


class Convert(Resize):
    """The steps without a size, or none at all."""

    def _chosen_target(self) -> None:
        if given := [name for name in WAYS if getattr(self, name) is not None]:
            raise ResampError(f"`{given[0]}` does not apply to convert, which never filters")


def parse_mode(given: Any) -> tuple[str | None, dict[str, str]]:
    """``bspline,z=nearest``: the mode of all axes, if there is one, and those of single axes."""
    if given is None:
        return None, {}
    if isinstance(given, Mapping):
        given = ",".join(f"{axis}={mode}" for axis, mode in given.items())
    modes: dict[str, str] = {}
    for item in str(given).split(","):
        axis, _, mode = (part.strip() for part in item.rpartition("="))
        if len(axis) > 1 or axis.upper() in modes:
            raise ResampError(
                f"`mode={given!r}`: give one for all axes, then any for one: bspline,z=nearest"
            )
        modes[axis.upper()] = choice("`mode`", mode.lower(), MODES)
    return modes.pop("", None), modes


def _rounding(convention: Convention, how: str | None) -> Convention:
    """With this rounding of lengths, if any, in place of its own."""
    if how is None:
        return convention
    rule = RoundedLength(how, getattr(convention.scaled_length, "keeps_scale", True))
    by_type = tuple((name, _rounding(each, how)) for name, each in convention.by_type)
    return replace(convention, scaled_length=rule, by_type=by_type)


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
    data: Array | LazyArray,
    spec: ResizeSpec,
    values: PixelEncoding,
    threads: int | None,
    maps: tuple[AxisMap, ...] | None = None,
) -> Planned:
    def planner(mode: str, kernel_in: DType, kernel_out: DType, fill: float) -> ResizePlan:
        own = replace(spec, mode=mode, extrapolation_value=fill if spec.crops else 0.0)
        return _plan(values.kernel_shape, kernel_in, own, kernel_out, maps)

    return values.fused(data, planner, threads)


def _region_shrinks(maps: Sequence[AxisMap]) -> bool:
    """Whether a roi needs antialiasing. ONNX sizes that by the whole input, which is too wide."""
    # Typed fractions miss a region's ends by a little, so a pixel more is not yet a shrink.
    if all((abs(line.step) - 1) * max(line.out_length - 1, 1) <= 1 for line in maps):
        return False
    if any(1 / line.scale > 1.1 * max(abs(float(line.step)), 1) for line in maps):
        warn(
            "ONNX sizes the antialiasing of `roi` by the whole input, which blurs the region "
            "more than it needs: use `antialias=False`, or cut the region out with `crop`"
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
