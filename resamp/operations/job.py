"""What a job is: its source, its lazy result, and the ONNX operation at its heart."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arguments import choice
from resamp.core.arrays import Array, LazyArray
from resamp.core.choices import TYPES
from resamp.core.coordinates import named_axes
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.spec import ResizeSpec, SampleSpec
from resamp.operations import nodata
from resamp.operations.numbers import pixel_value


class Resizing(NamedTuple):
    spec: ResizeSpec
    like: str | None = None
    # False when the spec's numbers were worked out from this image's shape or spacing.
    adapts: bool = True
    # The axis whose size follows from the aspect ratio, as the height does in 640x.
    aspect_axis: int | None = None

    def attributes(self, rank: int) -> dict[str, Any]:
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

    def attributes(self, rank: int) -> dict[str, Any]:
        spec, is_physical = self.spec, self.spec.padding_mode == "itk"
        return {
            "axes": list(self.axes),
            "mode": spec.mode,
            "padding_mode": spec.padding_mode,
            "align_corners": None if is_physical else int(spec.align_corners),
            "fill": spec.fill if is_physical else None,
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


class Job(NamedTuple):
    source: Raster
    result: Raster
    operation: Resizing | Sampling | Clipping
    # What is done beyond the operation, such as "linear light".
    extra_steps: tuple[str, ...] = ()


class Operation(ABC):
    """The keywords of an image's method, checked. Call it with an image to get the job."""

    dtype: Any
    nodata: Any
    # True when making the job means a pass over values, which should wait for the memory budget.
    reads_values = False
    # What it reads beside the image.
    files: Sequence[str] = ()

    @abstractmethod
    def __call__(self, image: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        """A ``sketch`` reads no values. Its shape, type and geometry are right, but no more."""

    def _tidy(self, words: Sequence[str] = (), numbers: Sequence[str] = ()) -> None:
        """Flags' texts as values, in any letter case."""
        for name, value in list(vars(self).items()):
            if isinstance(value, str) and name in (*words, "dtype"):
                setattr(self, name, value.strip().lower())
            elif value is not None and name in numbers:
                setattr(self, name, pixel_value(name, value))
        self.nodata = nodata.parsed(self.nodata)
        if self.dtype is not None:
            with suppress(TypeError):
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
