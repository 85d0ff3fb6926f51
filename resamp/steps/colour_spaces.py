"""Builds the kernel operations that convert gray, RGB, Lab or CMYK pixels to RGB, BGR or gray."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType
from resamp.plans.pixelwise import NumpyPixelFunction, PixelFunction
from resamp.plans.stages import Converter, ValueStage, kernel_input_dtype, make_operation
from resamp.steps import profiles
from resamp.steps.nodata import NoData

# The number of samples in a pixel of each colour space, without alpha.
SAMPLE_COUNTS = {"gray": 1, "rgb": 3, "bgr": 3, "lab": 3, "cmyk": 4}


@dataclass(frozen=True)
class ColourConversion:
    """A conversion from the colour space ``source`` to ``color``, which keeps the dtype."""

    color: str
    source: str
    alpha: int | None = None
    is_premultiplied: bool = False
    white: float = 255
    # What shows through alpha: one value for all colours, or one each for red, green and blue.
    background: tuple[float, ...] = (0,)
    missing: NoData | None = None
    # Whether alpha is simply dropped, instead of compositing the colour over the background.
    drops_alpha: bool = False
    # The ICC profile of CMYK, if the conversion is to follow one.
    profile: bytes | None = None

    @property
    def _colour_count(self) -> int:
        """The number of colour samples when alpha is applied.

        Gray becomes three samples over a coloured background.
        """
        return len(self.background) if self.source == "gray" else 3

    def pixel_changes(self, dtype: DType, axis: int, samples: int) -> list[PixelFunction]:
        """Build the functions that convert pixels with ``samples`` samples along ``axis``."""
        dtype, count = kernel_input_dtype(dtype), SAMPLE_COUNTS[self.source]
        changes: list[PixelFunction] = []
        colours = tuple(range(count)) if self.source != "gray" else (0,) * self._colour_count
        if self.profile:
            changes.append(
                NumpyPixelFunction(partial(_append_srgb, self.profile), dtype, axis, samples + 3)
            )
            colours = (samples, samples + 1, samples + 2)
        alpha = () if self.alpha is None else (self.alpha,)
        stage = self._conversion_stage(dtype)
        is_changed = bool(stage or self.profile)
        stage = (make_operation("select_samples", samples=colours + alpha), *stage)
        if self.missing and is_changed:
            detection = self.missing.detection_stage(dtype, count, any_colour=True)
            stage = detection + stage + self.missing.marking_stage(dtype, "above")
        out_samples = (0,) * SAMPLE_COUNTS[self.color]
        if self.color != "gray" and self._colour_count == 3:
            out_samples = (0, 1, 2) if self.color == "rgb" else (2, 1, 0)
        stage += (make_operation("select_samples", samples=out_samples),)
        return [*changes, Converter(stage, dtype, axis, len(out_samples))]

    def _conversion_stage(self, dtype: DType) -> ValueStage:
        """Build the operations for a pixel that holds its colours and then any alpha.

        Each conversion is rounded to the stored dtype.
        """
        to_real = make_operation("cast", element=np.result_type(dtype, np.float32).name)
        to_stored = make_operation("cast", element=dtype.name)
        stage: ValueStage = ()
        if self.source == "cmyk" and not self.profile:
            stage += to_real, make_operation("convert_cmyk", self.white), to_stored
        elif self.source == "lab":
            to_float64 = make_operation("cast", element="float64")
            stage += to_float64, make_operation("convert_lab", self.white), to_stored
        alpha = self._colour_count
        if self.alpha is not None and not self.drops_alpha:
            numbers = self.white, *self.background * (alpha // len(self.background))
            flatten = make_operation("flatten", *numbers, is_premultiplied=self.is_premultiplied)
            stage += to_real, flatten, to_stored
        elif self.alpha is not None and self.is_premultiplied:
            stage += (
                to_real,
                make_operation("unpremultiply_stored", self.white, alpha=alpha),
                to_stored,
            )
        if self.color == "gray" and self.source != "gray":
            stage += (make_operation("convert_to_gray"),)
        return stage


def _append_srgb(profile: bytes, pixels: Array) -> Array:
    """Append three sRGB samples to each CMYK pixel."""
    return np.concatenate([pixels, profiles.cmyk_to_srgb(pixels[..., :4], profile)], axis=-1)
