"""An input and a result, brought into one arrangement: [*spatial, channels]."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError
from resamp.core.framing import overlap
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.options.operations import ResizeOptions
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.stream import load
from resamp.steps.assembly import assemble_steps
from resamp.steps.axes import spatial_axes

_FEWEST_TO_TELL_GRAY = 64


class Unrelated(ResampError):
    """No resize gives the result's axes and channels."""


@dataclass(frozen=True, eq=False)
class Pair:
    image: Raster  # the input as the filter sees it
    axes: tuple[int, ...]  # its spatial axes
    source: Array
    result: Array
    # The input's channel behind each of the result's.
    channels: tuple[int, ...]
    notes: tuple[str, ...] = ()
    # A result stored in 12 bits was saturated here, below its type's limit.
    ceiling: float | None = None
    # The settings that led to ``image``, and those that arrange an output as the result is.
    before: Mapping[str, str] = field(default_factory=dict)
    after: Mapping[str, str] = field(default_factory=dict)
    # With an extent: the lengths of the resize, and its index at which the result starts.
    resized: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.source.shape[:-1]

    @property
    def out_lengths(self) -> tuple[int, ...]:
        return self.resized or self.result.shape[:-1]

    @property
    def letters(self) -> list[str]:
        return [self.image.axes[axis] for axis in self.axes]

    @property
    def window(self) -> Region:
        """The part of the result that is no padding."""
        starts = self.starts or [0] * len(self.axes)
        sides = zip(starts, self.result.shape, self.out_lengths, strict=False)
        return tuple(overlap(*side)[1] for side in sides)

    @property
    def is_framed(self) -> bool:
        return bool(self.resized) or bool(self.before.keys() - {"color"})

    @property
    def is_padded(self) -> bool:
        return self.result[self.window].size < self.result.size

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and the greatest input of each channel."""
        # NumPy reduces one channel at a time many times faster than all of them together.
        channels = [each.ravel() for each in np.moveaxis(self.source, -1, 0)]
        least = np.array([np.fmin.reduce(channel) for channel in channels])
        return least, np.array([np.fmax.reduce(channel) for channel in channels])

    def extended(self, lengths: tuple[int, ...], starts: tuple[int, ...]) -> Pair:
        return replace(self, resized=lengths, starts=starts)

    def cropped(self, lengths: tuple[int, ...], starts: tuple[int, ...]) -> Pair:
        """The flags crop before they flip, so they count a mirrored axis from its other end."""
        spans, flag = [], []
        for letter, start, n, whole in sorted(
            zip(self.letters, starts, lengths, self.lengths, strict=True)
        ):
            axis = letter.lower()
            first = whole - start - n if axis in self.before.get("flip", "") else start
            spans.append(f"{axis}={start}:{start + n}")
            flag.append(f"{axis}={first}:{first + n}")
        return self._after({"crop": ",".join(spans)}, {"crop": ",".join(flag)})

    def cropped_to_foreground(self, margin: int) -> Pair:
        steps = {"crop_to": "nonzero"} | ({"margin": str(margin)} if margin else {})
        return self._after(steps, steps)

    def flipped(self, letters: str) -> Pair:
        return self._after({"flip": letters}, {"flip": letters}) if letters else self

    def _after(self, steps: Mapping[str, str], settings: Mapping[str, str]) -> Pair:
        image = _converted(self.image, **steps)
        source = self.arranged(np.asarray(image.data))
        return replace(self, image=image, source=source, before={**self.before, **settings})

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
        result = result.with_real_values(np.asarray(result.data, np.float32) * slope + intercept)
    pair = _paired(source, result)
    is_coloured = source.length("S") in (3, 4) and source.metadata.color in (None, "rgb")
    if is_coloured and (pair is None or (_is_gray(pair.result) and not _is_gray(pair.source))):
        gray = _paired(_converted(source, color="gray"), result)
        pair = replace(gray, before={"color": "gray"}) if gray else pair
    if pair:
        return pair
    own, other = (f"{shape_text(each.shape)} {each.axes}" for each in (source, result))
    raise Unrelated(
        f"No resize makes {other} from {own}: their channels or spatial axes differ. "
        "If the axes are wrong, name them with `layout` and `result_layout`."
    )


def _paired(source: Raster, result: Raster) -> Pair | None:
    axes = spatial_axes(source.axes)
    values = _arranged(np.asarray(source.data), axes)
    count = values.shape[-1]
    options: dict[tuple[int, ...], tuple[str, ...]] = {tuple(range(count)): ()}
    if source.alpha_index == count - 1:
        options[tuple(range(count - 1))] = ("The result has no alpha.",)
    if count == 1:
        options[0, 0, 0] = ("The result repeats the gray in three channels.",)
    ceiling = result.full_scale if "bits" in result.metadata else None
    for channels, notes in options.items():
        places = _places(result, "".join(source.axes[axis] for axis in axes), len(channels))
        if places is not None:
            found = np.ascontiguousarray(_arranged(np.asarray(result.data), places))
            after = _layout(source, axes, result, places, len(channels))
            return Pair(source, axes, values, found, channels, notes, ceiling, after=after)
    return None


def _converted(image: Raster, **steps: Any) -> Raster:
    result = apply_steps(assemble_steps(ResizeOptions(steps | {"nodata": "none"})).steps, image)
    return replace(result, data=load(result.data))


def _is_gray(values: Array) -> bool:
    """Whether three channels are one, but for a scale and an offset of their own."""
    if values.shape[-1] < 3:
        return False
    pixels = values.reshape(-1, values.shape[-1])[:: values.size // 2**16 + 1, :3].astype(float)
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if len(pixels) < _FEWEST_TO_TELL_GRAY:
        return False
    strengths = np.linalg.svd(pixels - pixels.mean(axis=0), compute_uv=False)
    return bool(strengths[1] < 1e-3 * strengths[0])


def _layout(
    source: Raster, axes: tuple[int, ...], result: Raster, places: tuple[int, ...], channels: int
) -> dict[str, str]:
    """How a tensor differs from the input in its axes. A file format arranges its own."""
    others = [letter for k, letter in enumerate(source.axes) if k not in axes]
    is_tensor = result.metadata.format in (None, "npy")
    is_alike = (places, len(result.shape)) == (axes, len(source.shape))
    if not is_tensor or is_alike or others not in ([], ["C"], ["S"]):
        return {}
    letters = ["Q"] * len(result.shape)
    spare = [k for k, n in enumerate(result.shape) if k not in places and n == channels]
    for place, letter in zip(
        (*places, *spare[-1:]), (*(source.axes[k] for k in axes), "C"), strict=False
    ):
        letters[place] = letter
    return {"to_layout": "".join(letters)}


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


def _places(result: Raster, letters: str, channels: int) -> tuple[int, ...] | None:
    """Its spatial axes: by their names, or else as a tensor's with the channels first or last."""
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
            return axes
    return None
