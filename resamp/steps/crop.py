"""The crop step, which takes a window that lies within the image."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from resamp.core import framing
from resamp.core.arrays import Data
from resamp.core.grid_changes import AxisLine, GridChange
from resamp.core.raster import Raster
from resamp.options.geometry import Span, Spans
from resamp.options.sides import AxisValues
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage
from resamp.plans import views
from resamp.steps.axes import values_by_letter
from resamp.steps.sizes import block_lengths

FOREGROUND_NOTE = "finding the foreground"
_COLOUR_COUNTS = {"gray": 1, "rgb": 3, "lab": 3, "cmyk": 4}
# The spans that cover an axis of length 1, and so may be given for an axis that is absent.
_WHOLE_SPANS = [(0, 1), (None, None)]


@dataclass(frozen=True, eq=False)
class Crop(PixelStep):
    """Takes a range of each named axis, as a lazy view.

    The details of its stage are the slices that it takes, by axis letter.
    """

    spans: Spans
    # Whether the spans came from `crop_to`, and not from the user.
    is_foreground: bool = field(default=False, kw_only=True)

    def spans_for(self, axes: str, shape: tuple[int, ...]) -> dict[str, Span]:
        """Return the span of each axis by letter. Without channels, c selects a pixel's samples."""
        spans = self.spans
        if "S" in axes and "C" in dict(spans) and ("C" not in axes or shape[axes.index("C")] == 1):
            names_samples = "S" in dict(spans)
            spans = tuple(
                [("S" if a == "C" and not names_samples else a, span) for a, span in spans]
            )
        return values_by_letter("crop", spans, axes, _WHOLE_SPANS)

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage | None:
        axes, shape = pixels.axes, data.shape
        if not self.spans and type(self) is Crop:
            return None
        region, slices = [slice(0, length) for length in shape], {}
        for letter, span in self.spans_for(axes, shape).items():
            axis = axes.index(letter)
            region[axis] = slices[letter] = framing.crop_slice(letter, span, shape[axis])
        if not slices:  # It names only axes that the image lacks.
            return None
        if pixels.codes and "S" not in slices:
            result: Data = palettes.move_codes(
                data, partial(views.crop_or_pad, region=(*region[:-1],))
            )
        else:
            result = views.crop_or_pad(data, tuple(region))
        if "S" in slices or "C" in slices:
            cropped = pixels.with_shape(result.shape)
            if "S" in slices and _keeps_colours(pixels, slices["S"]):
                alpha = pixels.alpha if pixels.alpha in range(slices["S"].stop) else None
                cropped = cropped._replace(color=pixels.color, alpha=alpha)
            pixels = cropped
        notes = (FOREGROUND_NOTE,) if self.is_foreground else ()
        return Stage(self, pixels, result, slices, notes)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        slices = stage.details
        result = image.with_window(
            stage.data, {letter: part.start for letter, part in slices.items()}
        )
        metadata = image.metadata
        if "S" not in slices or (stage.pixels.color is None and stage.pixels.alpha is None):
            return result
        keys = ["color", "icc"]
        if stage.pixels.alpha is not None:
            keys += ["alpha", "alpha_index"]
        kept = {key: metadata[key] for key in keys if key in metadata}
        return result.with_metadata(**kept, dropped=metadata.dropped or [])

    def grid_change(self, stage: Stage) -> GridChange:
        slices = stage.details
        return GridChange({a: AxisLine(a, part.start) for a, part in slices.items() if a in "XYZ"})

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"crop": {a.lower(): [part.start, part.stop] for a, part in stage.details.items()}}


@dataclass(frozen=True, eq=False)
class CropToBlocks(Crop):
    """Crops the end of each axis to a whole number of `bin`'s blocks."""

    blocks: AxisValues[int]

    def spans_for(self, axes: str, shape: tuple[int, ...]) -> dict[str, Span]:
        blocks = block_lengths(self.blocks, axes, shape)
        return {axes[k]: (0, shape[k] - shape[k] % block) for k, block in blocks.items()}


def _keeps_colours(pixels: PixelFormat, samples: slice) -> bool:
    """Whether a slice of the samples holds all the colours, so that they keep their meaning."""
    return not samples.start and samples.stop >= _COLOUR_COUNTS.get(
        pixels.color or "", pixels.samples
    )
