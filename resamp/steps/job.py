"""What a job is: its source, its lazy result, and the ONNX operation at its heart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arguments import choice
from resamp.core.arrays import Array, LazyArray
from resamp.core.choices import TYPES
from resamp.core.coordinates import named_axes
from resamp.core.errors import ResampError
from resamp.core.framing import Span
from resamp.core.raster import Raster
from resamp.core.spec import ResizeSpec, SampleSpec
from resamp.steps import nodata
from resamp.steps.numbers import pixel_value


class Resizing(NamedTuple):
    spec: ResizeSpec
    like: str | None = None
    # False when the spec's numbers were worked out from this image's shape or spacing.
    adapts: bool = True
    # The axis whose size follows from the aspect ratio, as the height does in 640x.
    aspect_axis: int | None = None
    # False when nobody asked for a size, and it only converts the type.
    filters: bool = True

    def attributes(self, rank: int) -> dict[str, Any]:
        if not self.filters:
            return {}
        spec = self.spec
        return {
            "axes": list(named_axes(spec.axes, rank)),
            "sizes": spec.sizes and list(spec.sizes),
            "scales": spec.scales and [float(scale) for scale in spec.scales],
            "roi": spec.roi and [float(end) for end in spec.roi],
            "mode": spec.mode,
            "coordinate_transformation_mode": spec.coordinate_transformation_mode,
            "nearest_mode": spec.nearest_mode if spec.mode == "nearest" else None,
            "cubic_coeff_a": spec.cubic_coeff_a if spec.mode == "cubic" else None,
            "antialias": int(spec.antialias),
            "exclude_outside": int(spec.exclude_outside),
            "extrapolation_value": spec.extrapolation_value if spec.crops else None,
            "keep_aspect_ratio_policy": spec.keep_aspect_ratio_policy,
            "like": self.like,
        }


class Sampling(NamedTuple):
    spec: SampleSpec
    axes: tuple[int, ...]
    # Each with a batch axis only when it holds more than one item.
    grid: Array | LazyArray | None = None
    theta: Array | None = None
    size_is_given: bool = False
    # The transforms of a physical-space warp, as they were understood.
    transforms: tuple[str, ...] = ()
    # From an output pixel to an input pixel, or a stack of them.
    matrix: Array | None = None
    antialias: bool = False

    def attributes(self, rank: int) -> dict[str, Any]:
        spec, is_physical = self.spec, self.spec.padding_mode == "itk"
        is_onnx = not is_physical and self.matrix is None
        return {
            "axes": list(self.axes),
            "mode": spec.mode,
            "padding_mode": spec.padding_mode,
            "align_corners": int(spec.align_corners) if is_onnx else None,
            "antialias": int(self.antialias) or None,
            "fill": spec.fill if spec.padding_mode in ("itk", "fill") else None,
            "matrix": None if self.matrix is None else self.matrix.tolist(),
            "theta": None if self.theta is None else self.theta.tolist(),
            "transforms": list(self.transforms) if is_physical else None,
        }


class Clipping(NamedTuple):
    """Bounds in real units, and the range that they are mapped onto, if any."""

    min: float | None
    max: float | None
    rescale_to: tuple[float, float] | None = None

    def attributes(self, rank: int) -> dict[str, Any]:
        return self._asdict() | {"rescale_to": self.rescale_to and list(self.rescale_to)}


class ClippingChannels(NamedTuple):
    """A clip for each step along the axis."""

    axis: int
    each: tuple[Clipping, ...]

    def attributes(self, rank: int) -> dict[str, Any]:
        bounds = {end: [getattr(own, end) for own in self.each] for end in ("min", "max")}
        return self.each[0].attributes(rank) | bounds


class Orienting(NamedTuple):
    """The array's axes are put in ``order``, and then those in ``flips`` are reversed."""

    code: str
    order: tuple[int, ...]
    flips: tuple[int, ...]

    def attributes(self, rank: int) -> dict[str, Any]:
        return {"orient": self.code}


class Cropping(NamedTuple):
    """By axis letter: what was asked for, and what that comes to in this input."""

    spans: Mapping[str, Span]
    taken: Mapping[str, slice]

    def attributes(self, rank: int) -> dict[str, Any]:
        return {"crop": {axis.lower(): [s.start, s.stop] for axis, s in self.taken.items()}}


class Colouring(NamedTuple):
    color: str
    # The function of pixels, from ``operations.colour``; None for a palette's codes.
    converter: Any = None

    def attributes(self, rank: int) -> dict[str, Any]:
        return {"color": self.color}


class Extending(NamedTuple):
    """By axis letter: the new length, and the input's index at which it starts."""

    sizes: Mapping[str, int]
    starts: Mapping[str, int]
    # The stored value of each sample of what is added.
    pixel: tuple[float, ...]
    like: str | None

    def attributes(self, rank: int) -> dict[str, Any]:
        ends = {axis.lower(): [low, low + self.sizes[axis]] for axis, low in self.starts.items()}
        return {"extent": ends}


class Normalising(NamedTuple):
    """(real values ÷ white − mean) ÷ std, with a mean and a std for each step along the axis."""

    axis: int | None
    white: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Which of "mean" and "std" are this input's own.
    finds: tuple[str, ...] = ()

    def attributes(self, rank: int) -> dict[str, Any]:
        return {"mean": list(self.mean), "std": list(self.std)}


class Arranging(NamedTuple):
    """The array's axes are put in ``order``; then some of length 1 go or come."""

    axes: str
    order: tuple[int, ...]

    def attributes(self, rank: int) -> dict[str, Any]:
        return {"to_layout": self.axes}


class Steps(NamedTuple):
    """Several jobs that run as one pass. Each takes the result of the one before it."""

    parts: tuple[Job, ...]

    def attributes(self, rank: int) -> dict[str, Any]:
        each = (part.operation.attributes(len(part.source.shape)) for part in self.parts)
        return {key: value for attributes in each for key, value in attributes.items()}


OPERATORS = {Resizing: "Resize", Sampling: "GridSample", Clipping: "Clip", ClippingChannels: "Clip"}
Preparing = Orienting | Cropping | Colouring | Extending | Normalising | Arranging


class Job(NamedTuple):
    source: Raster
    result: Raster
    operation: Resizing | Sampling | Clipping | ClippingChannels | Preparing | Steps
    # What is done beyond the operation, such as "linear light".
    extra_steps: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[Job, ...]:
        """The jobs of one operation each that make up this one. A plain copy has none."""
        return self.operation.parts if isinstance(self.operation, Steps) else (self,)

    @property
    def operator(self) -> str | None:
        """The ONNX operator at its heart, if it has one."""
        own = (p.operation for p in self.parts if getattr(p.operation, "filters", True))
        return next(filter(None, (OPERATORS.get(type(operation)) for operation in own)), None)

    @property
    def mode(self) -> str | None:
        """Its filter, if it resamples."""
        for operation in (part.operation for part in self.parts):
            if isinstance(operation, Sampling):
                return operation.spec.mode
            if isinstance(operation, Resizing) and operation.filters:
                return operation.spec.mode
        return None


_OF_VALUES = (
    *("dtype", "fill", "nodata", "linear_light", "color", "mean", "std"),
    *("cubic_a", "nearest_mode", "draft"),
)


class Operation(ABC):
    """The keywords of an image's method, checked. Call it with an image to get the job."""

    dtype: Any
    nodata: Any
    # True when making the job means a pass over values, which should wait for the memory budget.
    reads_values = False
    # True when those values are statistics, which the images of a plate must share.
    finds_statistics = False
    # What it reads beside the image.
    files: Sequence[str] = ()

    @abstractmethod
    def __call__(self, image: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        """A ``sketch`` reads no values. Its shape, type and geometry are right, but no more."""

    def pooled(self, images: Sequence[Raster], threads: int | None) -> Operation:
        """The same operation, with the statistics of all these images together."""
        return self

    def for_labels(self) -> Operation | None:
        """What takes an image's labels to the same grid; None if this moves nothing."""
        own: Any = self
        return replace(
            own, mode="label", **{name: None for name in _OF_VALUES if name in vars(own)}
        )

    def _tidy(self, words: Sequence[str] = (), numbers: Sequence[str] = ()) -> None:
        """Flags' texts as values, in any letter case."""
        for name, value in list(vars(self).items()):
            if isinstance(value, str) and name in (*words, "dtype"):
                setattr(self, name, value.strip().lower())
            elif value is not None and name in numbers:
                setattr(self, name, pixel_value(name, value))
        self.nodata = nodata.parsed(self.nodata)
        if self.dtype is not None:
            with suppress(TypeError, ValueError, SyntaxError):
                self.dtype = np.dtype(self.dtype).name
            choice("`dtype`", self.dtype, TYPES)


def spatial_axes(image: Raster) -> tuple[int, ...]:
    """Where X, Y and Z are among the image's axes, in array order."""
    if not image.axes:
        raise ResampError("the input is a single number: give an array with at least one axis")
    if not (axes := image._spatial_axes):
        raise ResampError(f"the axes {image.axes} have no X, Y or Z: name them with `layout`")
    return axes


def without_single_slice(image: Raster, axes: tuple[int, ...]) -> tuple[int, ...]:
    """A single slice is a picture, whatever the format calls it."""
    kept = tuple(k for k in axes if (image.axes[k], image.shape[k]) != ("Z", 1))
    return kept or axes
