"""An input and a result, brought into one arrangement: [*spatial, channels]."""

import math
from dataclasses import dataclass, replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.operations.job import spatial_axes


class Unrelated(ResampError):
    """No resize gives the result's axes and channels."""


@dataclass(frozen=True, eq=False)
class Pair:
    image: Raster  # the input as the resize command sees it
    axes: tuple[int, ...]  # its spatial axes
    source: Array
    result: Array
    # The input's channel behind each of the result's.
    channels: tuple[int, ...]
    notes: tuple[str, ...] = ()
    # A result stored in 12 bits was saturated here, below its type's limit.
    ceiling: float | None = None

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.source.shape[:-1]

    @property
    def out_lengths(self) -> tuple[int, ...]:
        return self.result.shape[:-1]

    def arranged(self, data: Array) -> Array:
        """An array with the input's axes, as [*spatial, channels]."""
        return _arranged(data, self.axes)

    def swapped(self) -> tuple[int, ...] | None:
        """The channels with red and blue exchanged, if they can be colours."""
        if len(self.channels) not in (3, 4) or self.channels[0] == self.channels[2]:
            return None
        return (*self.channels[2::-1], *self.channels[3:])


def make_pair(source: Raster, result: Raster) -> Pair:
    for role, image in (("input", source), ("result", result)):
        if not is_number(image.dtype) and image.dtype.kind != "b":
            raise ResampError(f"the {role} holds {image.dtype}: identify needs real numbers")
        if not math.prod(image.shape):
            raise ResampError(f"the {role} is empty ({shape_text(image.shape)})")
        if image.dtype.kind == "f" and not np.isfinite(np.asarray(image.data)).any():
            raise ResampError(f"the {role} has no finite value, so there is nothing to compare")
    source = _without_false_depth(source)
    if result.scaling not in (source.scaling, (1, 0)):
        slope, intercept = result.scaling
        result = result._rescaled(np.asarray(result.data, np.float32) * slope + intercept)
    axes = spatial_axes(source)
    values = _arranged(np.asarray(source.data), axes)
    count = values.shape[-1]
    options = [(tuple(range(count)), "")]
    if source._alpha_index == count - 1:
        options.append((tuple(range(count - 1)), "The result has no alpha."))
    if count == 1:
        options.append(((0, 0, 0), "The result repeats the gray input in three channels."))
    ceiling = result._full_scale if "bits" in result.metadata else None
    for channels, note in options:
        found = _result_values(result, "".join(source.axes[axis] for axis in axes), len(channels))
        if found is not None:
            return Pair(
                source,
                axes,
                values,
                np.ascontiguousarray(found),
                channels,
                (note,) if note else (),
                ceiling,
            )
    own, other = (f"{shape_text(each.shape)} {each.axes}" for each in (source, result))
    raise Unrelated(
        f"No resize makes {other} from {own}: their channels or spatial axes differ. "
        "If the axes are wrong, name them with `layout` and `result_layout`."
    )


def _without_false_depth(image: Raster) -> Raster:
    """A single slice is a picture, as it is to ``resamp resize --scale``."""
    if "Z" in image.axes and "X" in image.axes and image.length("Z") == 1:
        return replace(image, axes=image.axes.replace("Z", "Q"))
    return image


def _arranged(data: Array, axes: tuple[int, ...]) -> Array:
    if data.dtype.kind == "b":
        data = data * np.uint8(255)
    moved = np.moveaxis(data, axes, range(len(axes)))
    return moved.reshape(*moved.shape[: len(axes)], -1)


def _result_values(result: Raster, letters: str, channels: int) -> Array | None:
    """By the result's own axes; failing that, as a tensor with its channels first or last."""
    data, rank = np.asarray(result.data), len(letters)
    choices = []
    if all(result.axes.count(letter) == 1 for letter in letters):
        choices.append(tuple(result.axes.index(letter) for letter in letters))
    if result.metadata.axes_guessed:
        runs = [tuple(range(first, first + rank)) for first in range(data.ndim - rank + 1)]
        choices += runs[::-1]
    for axes in choices:
        others = [n for axis, n in enumerate(data.shape) if axis not in axes]
        if math.prod(others) == channels:
            return _arranged(data, axes)
    return None
