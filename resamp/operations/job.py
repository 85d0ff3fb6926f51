"""What a job is: its source, its lazy result, and the ONNX operation at its heart."""

from __future__ import annotations

from typing import NamedTuple

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.spec import ResizeSpec, SampleSpec


class Resizing(NamedTuple):
    spec: ResizeSpec
    like: str | None = None
    # False when the spec's numbers were worked out from this image's shape or spacing.
    adapts: bool = True
    # The axis whose size follows from the aspect ratio, as the height does in 640x.
    aspect_axis: int | None = None


class Sampling(NamedTuple):
    spec: SampleSpec
    axes: tuple[int, ...]
    # Each with a batch axis only when it holds more than one item.
    grid: Array | LazyArray | None = None
    theta: Array | None = None
    size_is_given: bool = False
    # The transforms of a physical-space warp, as they were understood.
    transforms: tuple[str, ...] = ()


class Clipping(NamedTuple):
    """Bounds in real units, and the range that they are mapped onto, if any."""

    min: float | None
    max: float | None
    rescale_to: tuple[float, float] | None = None


class Job(NamedTuple):
    source: Raster
    result: Raster
    operation: Resizing | Sampling | Clipping
    # What is done beyond the operation, such as "linear light".
    extra_steps: tuple[str, ...] = ()


def spatial_axes(image: Raster) -> tuple[int, ...]:
    """Where X, Y and Z are among the image's axes, in array order."""
    axes = tuple(axis for axis, letter in enumerate(image.axes) if letter in "XYZ")
    if not image.axes:
        raise ResampError("the input is a single number: give an array with at least one axis")
    if not axes:
        raise ResampError(f"the axes {image.axes} have no X, Y or Z: name them with --layout")
    return axes


def without_single_slice(image: Raster, axes: tuple[int, ...]) -> tuple[int, ...]:
    """A single slice is a picture, whatever the format calls it."""
    kept = tuple(k for k in axes if (image.axes[k], image.data.shape[k]) != ("Z", 1))
    return kept or axes


def shape_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "scalar"
