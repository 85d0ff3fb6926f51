"""The steps of `color`, which convert a picture to RGB, BGR, gray or its palette indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Data
from resamp.core.bindings import cached
from resamp.core.errors import ResampError
from resamp.core.metadata import drop_fields
from resamp.core.raster import Raster
from resamp.formats.common.conversions import with_black_at_zero
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import ImageStep, PixelStep, Stage, Step
from resamp.plans import views
from resamp.plans.pixelwise import PixelFunction
from resamp.presets.resolve import preset
from resamp.steps import nodata, profiles
from resamp.steps.channels import Fill, resolve_fill
from resamp.steps.colour_spaces import SAMPLE_COUNTS, ColourConversion
from resamp.steps.filtering import PALETTE_CODES_NOTE
from resamp.steps.value_stages import EXPAND_BITS

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False)
class TakeCodes(ImageStep):
    """Replaces the colours of a palette picture by their indices, for ``color="index"``."""

    def for_labels(self) -> None:
        return None

    def apply(self, image: Raster, threads: int | None) -> Raster:
        if not palettes.has_codes(coded := palettes.as_codes(image)):
            raise ResampError("`color='index'` gives a palette's codes, but the input has none")
        return coded

    def notes(self, source: PixelFormat) -> tuple[str, ...]:
        return (PALETTE_CODES_NOTE,) if source.codes else ()

    def attributes(self) -> dict[str, Any]:
        return {"color": "index"}


@dataclass(frozen=True, eq=False)
class ToDisplayValues(ImageStep):
    """Looks palette indices up in their palette, and inverts white-is-zero values."""

    def applies_to(self, pixels: PixelFormat) -> bool:
        return pixels.has_codes or pixels.is_inverted

    def apply(self, image: Raster, threads: int | None) -> Raster:
        return with_black_at_zero(palettes.as_colours(image), threads)


class BoundColour(NamedTuple):
    """A ``Colour`` step bound to one pixel format."""

    # The input's axes, with the samples named S, or added as the last axis.
    axes: str
    conversion: ColourConversion
    # The functions to apply to the pixels, in order. Empty if the values stay as they are.
    changes: list[PixelFunction]
    result: PixelFormat


@dataclass(frozen=True, eq=False)
class Colour(PixelStep):
    """Converts to RGB, BGR or gray, and removes alpha.

    Transparent pixels are composited over ``fill``, in real units, unless the library in ``like``
    has its own rule. A gray result has no S axis. No file format knows BGR, so a BGR result has no
    colour space in its metadata.
    """

    color: str
    fill: Fill = None
    nodata: float | str | None = None
    like: str | None = None
    # The ICC profile of a CMYK input. None until it is looked for, and empty if there is none.
    profile: bytes | None = None

    def for_labels(self) -> None:
        return None

    def needs_image(self, pixels: PixelFormat) -> bool:
        return (
            pixels.color == "cmyk" and self.profile is None and not preset(self.like).alpha_on_load
        )

    def resolve(self, image: Raster) -> Sequence[Step]:
        return [replace(self, profile=profiles.cmyk_profile(image) or b"")]

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        bound = _bind(self, pixels)
        if len(bound.axes) > data.ndim:
            data = views.reshape(data, (*data.shape, 1))
        for change in bound.changes:
            data = change.apply_lazily(data, threads)
        if self.color == "gray":
            axis = bound.axes.index("S")
            data = views.reshape(data, data.shape[:axis] + data.shape[axis + 1 :])
        return Stage(self, bound.result, data, bound)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        conversion, metadata = stage.details.conversion, image.with_data(stage.data).metadata
        if conversion.source != self.color:
            metadata = drop_fields(metadata, [] if conversion.profile else ["icc"])
            for key in (
                "icc",
                "channel_names",
                "channel_colors",
                "luts",
                "viewer_settings",
                "planes",
            ):
                metadata.pop(key, None)
        for key in ("alpha", "alpha_index", "prefers_colours"):
            metadata.pop(key, None)
        metadata.pop("color", None)
        if stage.pixels.color:
            metadata["color"] = stage.pixels.color
        return Raster(stage.data, stage.pixels.axes, image.geometry, metadata)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"color": self.color}


def colour_steps(
    color: str,
    fill: Fill = None,
    nodata: float | str | None = None,
    like: str | None = None,
) -> list[Step]:
    """Build the steps for a value of `color`."""
    return (
        [TakeCodes()]
        if color == "index"
        else [ToDisplayValues(), Colour(color, fill, nodata, like)]
    )


@cached
def _bind(step: Colour, pixels: PixelFormat) -> BoundColour:
    source = _with_samples(pixels.with_dtype(_BYTE) if pixels.dtype.kind == "b" else pixels)
    conversion, count = _choose_conversion(step, source), SAMPLE_COUNTS[step.color]
    changes: list[PixelFunction] = [EXPAND_BITS] if pixels.dtype.kind == "b" else []
    if conversion.source != step.color or source.samples != count:
        changes += conversion.pixel_changes(source.dtype, source.axes.index("S"), source.samples)
    result = source._replace(
        axes=source.axes.replace("S", "") if step.color == "gray" else source.axes,
        samples=count,
        color=None if step.color == "bgr" else step.color,
        alpha=None,
        codes=None,
        original=pixels.with_dtype(source.dtype),
    )
    return BoundColour(source.axes, conversion, changes, result)


def _choose_conversion(step: Colour, pixels: PixelFormat) -> ColourConversion:
    """Work out the input's colour space and alpha, and the conversion from them.

    If the metadata do not say, three samples are RGB and four are RGBA.
    """
    alpha = 3 if (pixels.samples, pixels.alpha, pixels.color) == (4, None, None) else pixels.alpha
    count = pixels.samples - (alpha is not None)
    space = pixels.color if pixels.color in ("rgb", "lab", "cmyk") else None
    space = space or {1: "gray", 3: "rgb"}.get(count)
    if space is None or count < SAMPLE_COUNTS[space]:
        raise _not_colours_error(count)
    if pixels.dtype.kind not in ("u" if space == "lab" else "iuf"):
        raise ResampError(f"`color` cannot convert {space} of type {pixels.dtype}: drop it")
    missing, alpha_on_load = (
        nodata.find_nodata(pixels, step.nodata),
        preset(step.like).alpha_on_load,
    )
    background = _background(step, pixels, uses_fill=alpha is not None and not alpha_on_load)
    return ColourConversion(
        step.color,
        space,
        alpha,
        pixels.is_premultiplied,
        white=pixels.full_scale,
        background=background,
        missing=missing,
        drops_alpha=alpha_on_load == "drop",
        profile=step.profile or None,
    )


def _background(step: Colour, pixels: PixelFormat, uses_fill: bool) -> tuple[float, ...]:
    """Return the stored values that transparent pixels are composited over, red first.

    If the fill is not used, that is white. A fill is given in the channel order of the result.
    """
    result = pixels._replace(channels=1, samples=SAMPLE_COUNTS[step.color], alpha=None)
    fill = resolve_fill(step.fill, result) if uses_fill or isinstance(step.fill, tuple) else None
    if not uses_fill:
        return (pixels.full_scale,)
    reals, (slope, intercept) = fill if isinstance(fill, tuple) else (fill or 0,), pixels.scaling
    red_first = reals[::-1] if step.color == "bgr" else reals
    return tuple((real - intercept) / slope for real in red_first)


def _with_samples(pixels: PixelFormat) -> PixelFormat:
    """Return the pixel format with an S axis, which is added if there is only one channel.

    Three channels count as colour samples, as they do for the picture formats. So do four, if the
    axes were guessed.
    """
    if "S" in pixels.axes:
        return pixels
    if pixels.channels == 3 or (pixels.channels == 4 and pixels.axes_guessed):
        axes = pixels.axes.replace("C", "S")
        return pixels._replace(axes=axes, channels=1, samples=pixels.channels)
    if pixels.channels > 1:
        raise _not_colours_error(pixels.channels)
    return pixels._replace(axes=pixels.axes + "S")


def _not_colours_error(count: int) -> ResampError:
    return ResampError(
        f"`color` needs gray or colours, but the input has {count} channels of data: "
        "pick one or three, as with `crop='c=0'`"
    )
