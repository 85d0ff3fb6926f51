"""Bringing an input and a result into one layout, [*spatial, channels], to compare them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError
from resamp.core.framing import extent_overlap
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.options.operations import ResizeOptions
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.stream import load
from resamp.steps.assembly import assemble_steps
from resamp.steps.axes import spatial_axes

# The test for gray needs this many finite pixels, and thins an image to about this many values.
_MIN_PIXELS_FOR_GRAY_TEST = 64
_VALUES_FOR_GRAY_TEST = 2**16
# Colours are gray if their second singular value is below this fraction of the first.
_MAX_GRAY_CHROMA = 1e-3


class UnrelatedImagesError(ResampError):
    """No resize of the input can give the result's axes and channels."""


@dataclass(frozen=True, eq=False)
class Pair:
    """An input and a result as [*spatial, channels] arrays, with a guess at any framing.

    A crop, a flip or a conversion to gray has already been applied to ``image`` and ``source``. An
    extent, which crops or pads after the resize, is only described.
    """

    image: Raster  # the input as the filter sees it
    axes: tuple[int, ...]  # its spatial axes
    source: Array  # its values
    result: Array
    # The input's channel behind each of the result's.
    channels: tuple[int, ...]
    notes: tuple[str, ...] = ()  # for the report
    # Where the result saturates if it has fewer bits than its type, such as 4095 for 12 bits.
    ceiling: float | None = None
    # The settings that led to ``image``, and those that arrange an output as the result is.
    input_settings: Mapping[str, str] = field(default_factory=dict)
    layout_settings: Mapping[str, str] = field(default_factory=dict)
    # With an extent: the lengths of the resized image, and the index in it at which the result
    # starts. A negative start is padding.
    resized_lengths: tuple[int, ...] = ()
    extent_starts: tuple[int, ...] = ()

    @property
    def lengths(self) -> tuple[int, ...]:
        """The spatial lengths of the input."""
        return self.source.shape[:-1]

    @property
    def out_lengths(self) -> tuple[int, ...]:
        """The spatial lengths that the resize gave, before any extent."""
        return self.resized_lengths or self.result.shape[:-1]

    @property
    def letters(self) -> list[str]:
        """The names of the spatial axes, such as ["Y", "X"]."""
        return [self.image.axes[axis] for axis in self.axes]

    @property
    def content_region(self) -> Region:
        """The part of the result that is not padding."""
        starts = self.extent_starts or [0] * len(self.axes)
        sides = zip(starts, self.result.shape, self.out_lengths, strict=False)
        return tuple(extent_overlap(*side)[1] for side in sides)

    @property
    def is_framed(self) -> bool:
        """Whether there is a crop, a flip or an extent besides the resize."""
        return bool(self.resized_lengths) or bool(self.input_settings.keys() - {"color"})

    @property
    def is_padded(self) -> bool:
        return self.result[self.content_region].size < self.result.size

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and the greatest value of each of the input's channels, ignoring NaN."""
        # NumPy reduces one channel at a time many times faster than all of them together.
        channels = [each.ravel() for each in np.moveaxis(self.source, -1, 0)]
        least = np.array([np.fmin.reduce(channel) for channel in channels])
        return least, np.array([np.fmax.reduce(channel) for channel in channels])

    def with_extent(self, lengths: tuple[int, ...], starts: tuple[int, ...]) -> Pair:
        """This pair with a resize to ``lengths``, in which the result begins at ``starts``."""
        return replace(self, resized_lengths=lengths, extent_starts=starts)

    def with_crop(self, lengths: tuple[int, ...], starts: tuple[int, ...]) -> Pair:
        """This pair with its input cropped to ``lengths`` from ``starts``.

        The flags crop before they flip, so in the settings a flipped axis counts from its other
        end.
        """
        spans, flag_spans = [], []
        for letter, start, n, full_length in sorted(
            zip(self.letters, starts, lengths, self.lengths, strict=True)
        ):
            axis = letter.lower()
            is_flipped = axis in self.input_settings.get("flip", "")
            first = full_length - start - n if is_flipped else start
            spans.append(f"{axis}={start}:{start + n}")
            flag_spans.append(f"{axis}={first}:{first + n}")
        return self._with_steps({"crop": ",".join(spans)}, {"crop": ",".join(flag_spans)})

    def with_foreground_crop(self, margin: int) -> Pair:
        """This pair with its input cropped to its nonzero pixels, plus a margin."""
        steps = {"crop_to": "nonzero"} | ({"margin": str(margin)} if margin else {})
        return self._with_steps(steps, steps)

    def with_flip(self, letters: str) -> Pair:
        """This pair with its input flipped along the named axes, such as "x,y"."""
        return self._with_steps({"flip": letters}, {"flip": letters}) if letters else self

    def _with_steps(self, steps: Mapping[str, str], settings: Mapping[str, str]) -> Pair:
        """Apply the options ``steps`` to the input, and record them as ``settings``."""
        image = _apply_options(self.image, **steps)
        source = self.arrange(np.asarray(image.data))
        return replace(
            self, image=image, source=source, input_settings={**self.input_settings, **settings}
        )

    def arrange(self, data: Array) -> Array:
        """Rearrange an array that has the input's axes as [*spatial, channels]."""
        return _arrange(data, self.axes)

    def swapped_channels(self) -> tuple[int, ...] | None:
        """``channels`` with red and blue exchanged, or None if they cannot be colours."""
        if len(self.channels) not in (3, 4) or self.channels[0] == self.channels[2]:
            return None
        return (*self.channels[2::-1], *self.channels[3:])


def make_pair(source: Raster, result: Raster) -> Pair:
    """Check two images and pair them. The input is made gray if the result looks gray.

    Raise UnrelatedImagesError if their spatial axes or channels cannot be matched.
    """
    for role, image in (("input", source), ("result", result)):
        if not is_number(image.dtype) and image.dtype.kind != "b":
            raise ResampError(f"the {role} holds {image.dtype}: identify needs real numbers")
        if not math.prod(image.shape):
            raise ResampError(f"the {role} is empty ({shape_text(image.shape)})")
        if image.dtype.kind == "f" and not np.isfinite(np.asarray(image.data)).any():
            raise ResampError(f"the {role} has no finite value, so there is nothing to compare")
    source = _ignore_single_slice(source)
    if result.scaling not in (source.scaling, (1, 0)):
        slope, intercept = result.scaling
        result = result.with_real_values(np.asarray(result.data, np.float32) * slope + intercept)
    pair = _match_axes(source, result)
    is_coloured = source.length("S") in (3, 4) and source.metadata.color in (None, "rgb")
    if is_coloured and (pair is None or (_is_gray(pair.result) and not _is_gray(pair.source))):
        gray = _match_axes(_apply_options(source, color="gray"), result)
        pair = replace(gray, input_settings={"color": "gray"}) if gray else pair
    if pair:
        return pair
    source_text, result_text = (
        f"{shape_text(each.shape)} {each.axes}" for each in (source, result)
    )
    raise UnrelatedImagesError(
        f"No resize makes {result_text} from {source_text}: their channels or spatial axes differ. "
        "If the axes are wrong, name them with `layout` and `result_layout`."
    )


def _match_axes(source: Raster, result: Raster) -> Pair | None:
    """Pair two images by matching their spatial axes and channels, or return None.

    The result may have the input's channels, or all but alpha, or its one gray channel three times.
    """
    axes = spatial_axes(source.axes)
    values = _arrange(np.asarray(source.data), axes)
    count = values.shape[-1]
    channel_maps: dict[tuple[int, ...], tuple[str, ...]] = {tuple(range(count)): ()}
    if source.alpha_index == count - 1:
        channel_maps[tuple(range(count - 1))] = ("The result has no alpha.",)
    if count == 1:
        channel_maps[0, 0, 0] = ("The result repeats the gray in three channels.",)
    ceiling = result.full_scale if "bits" in result.metadata else None
    letters = "".join(source.axes[axis] for axis in axes)
    for channels, notes in channel_maps.items():
        result_axes = _find_spatial_axes(result, letters, len(channels))
        if result_axes is not None:
            result_values = np.ascontiguousarray(_arrange(np.asarray(result.data), result_axes))
            layout_settings = _layout_settings(source, axes, result, result_axes, len(channels))
            return Pair(
                source,
                axes,
                values,
                result_values,
                channels,
                notes,
                ceiling,
                layout_settings=layout_settings,
            )
    return None


def _apply_options(image: Raster, **steps: str) -> Raster:
    """Apply these options of a resize to an image, ignoring no-data, and load the result."""
    result = apply_steps(assemble_steps(ResizeOptions(steps | {"nodata": "none"})).steps, image)
    return replace(result, data=load(result.data))


def _is_gray(values: Array) -> bool:
    """Whether the first three channels are equal, but for a scale and an offset of each."""
    if values.shape[-1] < 3:
        return False
    stride = values.size // _VALUES_FOR_GRAY_TEST + 1
    pixels = values.reshape(-1, values.shape[-1])[::stride, :3].astype(float)
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if len(pixels) < _MIN_PIXELS_FOR_GRAY_TEST:
        return False
    singular_values = np.linalg.svd(pixels - pixels.mean(axis=0), compute_uv=False)
    return bool(singular_values[1] < _MAX_GRAY_CHROMA * singular_values[0])


def _layout_settings(
    source: Raster,
    axes: tuple[int, ...],
    result: Raster,
    result_axes: tuple[int, ...],
    channels: int,
) -> dict[str, str]:
    """The ``to_layout`` setting that gives an output the result's axes, if one is needed.

    Only a tensor can need one, since a file format arranges its own axes.
    """
    others = [letter for k, letter in enumerate(source.axes) if k not in axes]
    is_tensor = result.metadata.format in (None, "npy")
    is_alike = (result_axes, len(result.shape)) == (axes, len(source.shape))
    if not is_tensor or is_alike or others not in ([], ["C"], ["S"]):
        return {}
    letters = ["Q"] * len(result.shape)
    channel_axes = [k for k, n in enumerate(result.shape) if k not in result_axes and n == channels]
    for result_axis, letter in zip(
        (*result_axes, *channel_axes[-1:]), (*(source.axes[k] for k in axes), "C"), strict=False
    ):
        letters[result_axis] = letter
    return {"to_layout": "".join(letters)}


def _ignore_single_slice(image: Raster) -> Raster:
    """Treat a volume of one slice as a picture, as ``resamp resize --scale`` does."""
    if "Z" in image.axes and "X" in image.axes and image.length("Z") == 1:
        return replace(image, axes=image.axes.replace("Z", "Q"))
    return image


def _arrange(data: Array, axes: tuple[int, ...]) -> Array:
    """Move the spatial ``axes`` first and merge the rest as channels. Booleans become 0 and 255."""
    if data.dtype.kind == "b":
        data = data * np.uint8(255)
    moved = np.moveaxis(data, axes, range(len(axes)))
    return moved.reshape(*moved.shape[: len(axes)], -1)


def _find_spatial_axes(result: Raster, letters: str, channels: int) -> tuple[int, ...] | None:
    """Find the result's spatial axes such that the others hold ``channels`` values, or return None.

    They are found by their names, or else as those of a tensor with its channels first or last.
    """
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
