"""The argmax step, which turns class scores into a label map."""

import math
from dataclasses import dataclass
from typing import Any

from resamp.core.arrays import Data
from resamp.core.errors import ResampError
from resamp.core.metadata import FIELDS
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.pipeline.pixels import DECLARED, PixelFormat, bare_pixel_format
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.plans.argmax import ArgmaxPlan, label_for_outside
from resamp.steps import nodata
from resamp.steps.cast import Cast
from resamp.steps.channels import MeanFill, channel_axis
from resamp.steps.filtering import ValueConversion
from resamp.steps.value_stages import NODATA_NOTE

# Metadata keys that describe the scores, and would be wrong for the labels.
_PICTURE_KEYS = ("color", "alpha", "alpha_index", "icc", "gamma", "color_chunks", "white_is_zero")
_CHANNEL_KEYS = ("channel_names", "channel_colors", "luts", "viewer_settings", "planes")
_TIME_KEYS = ("time_step", "time_origin", "time_unit", "durations", "b_values", "gradients")


@dataclass(frozen=True, eq=False)
class Argmax(PixelStep):
    """Replaces the axis of classes by the index of the highest score. A missing score never wins.

    The details of its stage are the number of the class axis.
    """

    # The label where every score is missing.
    no_class: int = 0
    # The class axis. By default it is the channels, or without channels the volumes of a series.
    axis: int | None = None

    def for_labels(self) -> None:
        return None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        axis = _class_axis(pixels, data.shape) if self.axis is None else self.axis
        if nodata_to_nan := nodata.nan_converter(pixels):
            data = nodata_to_nan.apply_lazily(data, threads)
        result = PlannedArray(
            data, ArgmaxPlan(data.shape, data.dtype, axis, self.no_class), threads
        )
        labels = bare_pixel_format(result, pixels.axes[:axis] + pixels.axes[axis + 1 :])
        notes = (NODATA_NOTE,) if nodata_to_nan else ()
        return Stage(self, labels._replace(labels=DECLARED), result, axis, notes)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        """Drop the metadata that described the scores. Channel names become the labels' names."""
        axis, shape = stage.details, stage.data.shape
        one_class = views.reshape(stage.data, (*shape[:axis], 1, *shape[axis:]))
        stale = {*_PICTURE_KEYS, *_CHANNEL_KEYS, *(key for key in FIELDS if FIELDS[key].revalue)}
        stale |= set(_TIME_KEYS if image.axes[axis] == "T" else ())
        kept = {key: value for key, value in image.metadata.items() if key not in stale}
        scores = Raster(image.data, image.axes, image.geometry, kept)
        metadata = scores.with_window(one_class, {image.axes[axis]: 0}).metadata | {"labels": True}
        if image.axes[axis] == "C" and (names := image.metadata.channel_names):
            rows = [{"label-value": label, "name": name} for label, name in enumerate(names)]
            metadata["label_table"] = {"properties": rows}
        return Raster(stage.data, stage.pixels.axes, image.geometry, metadata)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"argmax": stage.details}


def split_for_argmax(conversion: ValueConversion) -> tuple[ValueConversion, list[Step]]:
    """Return the conversion for filtering scores, and the steps that then make labels of them.

    Scores are filtered as plain numbers and are not rounded. The dtype and the fill of
    ``conversion`` apply to the labels instead.
    """
    fill, dtype = conversion.fill, conversion.dtype
    assert not isinstance(fill, MeanFill)
    scores = ValueConversion(None, conversion.nodata, None, conversion.linear_light, "onnx", True)
    steps: list[Step] = [Argmax(label_for_outside(fill or 0))]
    steps += [Cast(ValueConversion(dtype))] if dtype else []
    return scores._replace(fill=math.nan) if fill else scores, steps


def _class_axis(pixels: PixelFormat, shape: tuple[int, ...]) -> int:
    """Find the axis of the classes: the channels, or else the only T or Q axis longer than 1."""
    if (axis := channel_axis(pixels, "argmax")) is not None:
        return axis
    series = [k for k, letter in enumerate(pixels.axes) if letter in "TQ" and shape[k] > 1]
    if len(series) != 1:
        raise ResampError(
            f"`argmax` needs one axis of classes, and the input's axes are {pixels.axes}: "
            "name that axis C with `layout`"
        )
    return series[0]
