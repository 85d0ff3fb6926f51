"""The extent: a window of a given size about the image's centre, which may pad it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.bindings import cached
from resamp.core.dtypes import convert
from resamp.core.raster import UNSCALED, Raster
from resamp.options.sides import Sides
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.presets.resolve import preset
from resamp.presets.rules import Preset
from resamp.steps import nodata
from resamp.steps.axes import by_letter
from resamp.steps.value_stages import check_fill


class BoundExtent(NamedTuple):
    library: Preset
    # The new length of each axis that is named, by the axis's number.
    sizes: dict[int, int]
    # The stored values that pad, in a shape that broadcasts against the image.
    pixel: Array
    # In real units, where that is not the no-data value. It is checked only if it is used.
    fill: float | None


class ExtentDetails(NamedTuple):
    binding: BoundExtent
    # The input's index at which each of those axes starts. A negative one is padding.
    starts: dict[int, int]


@dataclass(frozen=True, eq=False)
class Extent(PixelStep):
    """``fill`` is in real units. By default what is added is missing, or transparent, or 0."""

    sizes: Sides[int]
    like: str | None
    fill: float | None
    ignores_nodata: bool

    def for_labels(self) -> Step:
        return replace(self, fill=None, ignores_nodata=False)

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        bound, shape = _bind(self, pixels), data.shape
        region, starts, pads = [slice(0, length) for length in shape], {}, False
        for axis, size in bound.sizes.items():
            start = starts[axis] = bound.library.start(shape[axis], size)
            region[axis] = slice(start, start + size)
            pads |= size > shape[axis]
        if pads and bound.fill is not None:
            check_fill(bound.fill, pixels.dtype, pixels.scaling)
        fill = bound.pixel if pads else None
        code = _code_for(data, bound.pixel) if pixels.codes and pads else None
        if pixels.codes and (code is not None or not pads):
            window = partial(views.window, region=tuple(region[:-1]), fill=code)
            result: Data = palettes.move_codes(data, window)
        else:
            result = views.window(data, tuple(region), fill)
        return Stage(self, pixels, result, ExtentDetails(bound, starts))

    def describe(self, stage: Stage, image: Raster) -> Raster:
        starts = {image.axes[axis]: start for axis, start in stage.details.starts.items()}
        return image.windowed(stage.data, starts)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        axes, (bound, starts) = stage.pixels.axes.lower(), stage.details
        return {"extent": {axes[k]: [low, low + bound.sizes[k]] for k, low in starts.items()}}


@cached
def _bind(step: Extent, pixels: PixelFormat) -> BoundExtent:
    library, axes, dtype = preset(step.like), pixels.axes, pixels.dtype
    sizes = by_letter("extent", step.sizes.named, axes, idle=[1])
    own_fill = _library_fill(library, pixels) if step.fill is None else None
    fill = step.fill if own_fill is None else own_fill
    missing = None if step.ignores_nodata else nodata.missing_value(pixels, None)
    slope, intercept = pixels.scaling
    if missing is not None and fill in (None, missing * slope + intercept):
        stored, fill = missing, None
    else:
        fill = fill or 0
        stored = fill if pixels.scaling == UNSCALED else (fill - intercept) / slope
    exact = np.array(stored, dtype) if nodata.holds(dtype, stored) else stored
    pixel = np.full(pixels.samples, convert(exact, dtype))
    if pixels.alpha is not None and own_fill is None:  # A library fills alpha like any sample.
        pixel[pixels.alpha] = pixels.full_scale if fill else 0
    pixel = pixel.reshape([len(pixel) if letter == "S" else 1 for letter in axes])
    return BoundExtent(library, {axes.index(a): size for a, size in sizes.items()}, pixel, fill)


def _library_fill(library: Preset, pixels: PixelFormat) -> float | None:
    """It scales with an unsigned input's white. Among labels it would be a new one."""
    if library.fill is None or pixels.labels or pixels.has_codes:
        return None
    original = pixels.original or pixels
    top = original.full_scale if original.dtype.kind == "u" else 255
    return library.fill * (min(top, pixels.full_scale) if pixels.dtype.kind == "u" else top) / 255


def _code_for(data: Data, pixel: Array) -> Array | None:
    """A code that shows as this pixel; any that is transparent serves for one that is."""
    colours = palettes.colours_behind(data)
    assert colours
    codes = np.arange(len(colours.own["palette"]), dtype=colours.codes.dtype)
    shown, wanted = np.asarray(palettes.Colours(codes, colours.own)), pixel.ravel()
    is_alike = shown[:, 3] == 0 if wanted[3:].tolist() == [0] else (shown == wanted).all(axis=1)
    return codes[is_alike][:1] if is_alike.any() else None
