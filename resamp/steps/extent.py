"""The step of `extent` and `multiple`, which crops or pads the image to a given size."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.bindings import cached
from resamp.core.dtypes import convert
from resamp.core.grid_changes import AxisLine, GridChange
from resamp.core.raster import UNSCALED, Raster
from resamp.options.sides import AxisValues
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.presets import rules
from resamp.presets.resolve import preset
from resamp.steps import nodata
from resamp.steps.axes import is_single_slice, values_by_axis
from resamp.steps.channels import ChannelValues, channel_axis, library_fill, resolve_fill
from resamp.steps.value_stages import check_fill

# For each anchor: the axes on which the image is aligned with the start of the window, and those on
# which it is aligned with the end. On any other axis it is centred.
ANCHORED_AXES = {
    "center": ("", ""),
    "top": ("Y", ""),
    "bottom": ("", "Y"),
    "left": ("X", ""),
    "right": ("", "X"),
    "top-left": ("XYZ", ""),
    "top-right": ("Y", "X"),
    "bottom-left": ("X", "Y"),
    "bottom-right": ("", "XYZ"),
}


def anchored_start(
    anchor: str, library: rules.Preset, letter: str, length: rules.Numbers, size: rules.Numbers
) -> rules.Numbers:
    """Return the input index at which a window of this size starts. A negative one is padding."""
    at_start, at_end = ANCHORED_AXES[anchor]
    if letter in at_start:
        return 0
    return length - size if letter in at_end else library.centred_start(length, size)


class BoundExtent(NamedTuple):
    """An ``Extent`` bound to one pixel format."""

    library: rules.Preset
    # The size, or the multiple, by the position of each axis that has one.
    sizes: dict[int, int]
    # The stored values of a padding pixel, in a shape that broadcasts against the image.
    pixel: Array
    # The fill in real units, or empty if it is the no-data value. It is checked against the dtype
    # only for an image that is padded.
    fills: ChannelValues


class ExtentDetails(NamedTuple):
    """The details of an ``Extent``'s stage, for its metadata, its report and the ONNX export."""

    binding: BoundExtent
    # The input index at which the window starts, by axis letter. A negative one is padding.
    starts: dict[str, int]


@dataclass(frozen=True, eq=False)
class Extent(PixelStep):
    """Crops or pads each named axis to its size, with the image placed by ``anchor``.

    ``fill`` is in real units. By default the padding is no-data, or transparent, or 0.
    """

    sizes: AxisValues[int]
    like: str | None
    fill: float | ChannelValues | None
    ignores_nodata: bool
    anchor: str = "center"
    # Whether the lengths grow to multiples of the sizes.
    is_multiple: bool = False
    # False for a step that only crops, because a later one pads.
    pads: bool = True

    def for_labels(self) -> Step:
        return replace(self, fill=None, ignores_nodata=False)

    def window_along(
        self, library: rules.Preset, letter: str, length: rules.Numbers, size: rules.Numbers
    ) -> tuple[rules.Numbers, rules.Numbers]:
        """Return the start and the length of the window along one axis.

        Like a preset's formulas, it never branches on a length, so that the ONNX export can trace
        it.
        """
        if self.is_multiple:
            size = (length + size - 1) // size * size
        if not self.pads:  # min(length, size)
            size = length - ((length - size) + abs(length - size)) // 2
        return anchored_start(self.anchor, library, letter, length, size), size

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        axes, shape = pixels.axes, data.shape
        bound = _bind(self, pixels, self.is_multiple and is_single_slice(axes, shape))
        region, starts, pads = [slice(0, length) for length in shape], {}, False
        for axis, size in bound.sizes.items():
            start, size = self.window_along(bound.library, axes[axis], shape[axis], size)
            region[axis], starts[axes[axis]] = slice(start, start + size), start
            pads |= size > shape[axis]
        for each in bound.fills if pads else ():
            check_fill(each, pixels.dtype, pixels.scaling)
        fill = bound.pixel if pads else None
        code = _find_palette_index(data, bound.pixel) if pixels.codes and pads else None
        if pixels.codes and (code is not None or not pads):
            window = partial(views.crop_or_pad, region=tuple(region[:-1]), fill=code)
            result: Data = palettes.move_codes(data, window)
        else:
            result = views.crop_or_pad(data, tuple(region), fill)
        return Stage(self, pixels, result, ExtentDetails(bound, starts))

    def describe(self, stage: Stage, image: Raster) -> Raster:
        return image.with_window(stage.data, stage.details.starts)

    def grid_change(self, stage: Stage) -> GridChange:
        lines = {letter: AxisLine(letter, start) for letter, start in stage.details.starts.items()}
        return GridChange(lines, may_pad=True)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        lengths = dict(zip(stage.pixels.axes, stage.data.shape, strict=True))
        starts = stage.details.starts.items()
        return {"extent": {a.lower(): [low, low + lengths[a]] for a, low in starts}}


@cached
def _bind(step: Extent, pixels: PixelFormat, is_slice: bool) -> BoundExtent:
    library, axes, dtype = preset(step.like), pixels.axes, pixels.dtype
    option = "multiple" if step.is_multiple else "extent"
    sizes = values_by_axis(option, step.sizes, axes, is_slice, no_op_values=[1])
    preset_fill = library_fill(library, pixels) if step.fill is None else None
    fill = resolve_fill(step.fill, pixels) if preset_fill is None else preset_fill
    if isinstance(fill, tuple):
        values = [_to_stored(each, pixels) for each in fill]
        fill_axis = channel_axis(pixels, "fill")
        pixel = np.array(values).reshape([-1 if k == fill_axis else 1 for k in range(len(axes))])
        return BoundExtent(library, sizes, pixel, fill)
    missing = None if step.ignores_nodata else nodata.missing_value(pixels, None)
    slope, intercept = pixels.scaling
    if missing is not None and fill in (None, missing * slope + intercept):
        fills: ChannelValues = ()
        pixel = np.full(pixels.samples, missing, dtype)
    else:
        pixel, fills = np.full(pixels.samples, _to_stored(fill or 0, pixels)), (fill or 0,)
    if pixels.alpha is not None and preset_fill is None:  # A library fills alpha like any sample.
        pixel[pixels.alpha] = pixels.full_scale if any(fills) else 0
    pixel = pixel.reshape([len(pixel) if letter == "S" else 1 for letter in axes])
    return BoundExtent(library, sizes, pixel, fills)


def _to_stored(real: float, pixels: PixelFormat) -> Array:
    """Convert a value from real units to the stored dtype."""
    slope, intercept = pixels.scaling
    stored = real if pixels.scaling == UNSCALED else (real - intercept) / slope
    exact = np.array(stored, pixels.dtype) if nodata.can_hold(pixels.dtype, stored) else stored
    return convert(exact, pixels.dtype)


def _find_palette_index(data: Data, pixel: Array) -> Array | None:
    """Find a palette index whose colour is this pixel, or return None.

    Any transparent entry matches a transparent pixel.
    """
    colours = palettes.find_palette_colours(data)
    assert colours
    codes = np.arange(len(colours.code_metadata["palette"]), dtype=colours.codes.dtype)
    entries, wanted = (
        np.asarray(palettes.PaletteColours(codes, colours.code_metadata)),
        pixel.ravel(),
    )
    matches = entries[:, 3] == 0 if wanted[3:].tolist() == [0] else (entries == wanted).all(axis=1)
    return codes[matches][:1] if matches.any() else None
