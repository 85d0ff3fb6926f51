"""How a result is stored for a model: (v − mean) ÷ std, and its axes in a given order."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import DType, is_number
from resamp.core.errors import ResampError, warn
from resamp.core.metadata import without
from resamp.core.plan import Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import Region, slab_shape, split, whole
from resamp.pipeline.summaries import held, summaries
from resamp.plans import views
from resamp.plans.pixelwise import PIECE, Pixelwise
from resamp.plans.store import Store, StorePlan
from resamp.presets.resolve import preset
from resamp.steps import numbers
from resamp.steps.encodings import HolesAsNan
from resamp.steps.job import Arranging, Job, Normalising
from resamp.steps.nodata import Holes

AUTO = "auto"
# A number for each channel, or one for all; AUTO; or None, which changes nothing.
PerChannel = tuple[float, ...] | str | None


def parse_per_channel(name: str, given: Any) -> PerChannel:
    if given is None or (isinstance(given, str) and given.strip().lower() == AUTO):
        return given and AUTO
    items = given.strip().strip("()[]").split(",") if isinstance(given, str) else np.ravel(given)
    values = tuple(float(numbers.pixel_value(name, item)) for item in items)
    if not values or not all(map(math.isfinite, values)):
        raise ResampError(f"`{name}` takes finite numbers, one for each channel, not {given!r}")
    if name == "std" and np.float32(min(*values, 1)) <= 0:
        raise ResampError(f"`std` divides, so each number must be above 0, not {min(values):g}")
    return values


def for_channels(mean: Any, std: Any, count: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Parsed numbers, with one of each for each channel."""
    for name, values in (("mean", mean), ("std", std)):
        if values and len(values) not in (1, count):
            hint = ", or convert it with `color='rgb'`" if len(values) == 3 and count < 5 else ""
            raise ResampError(
                f"`{name}` has {len(values)} numbers, but the image has {count} "
                f"channel{'s' * (count != 1)}: give one for each, or one for all{hint}"
            )
    mean, std = mean or (0.0,), std or (1.0,)
    return mean * (count // len(mean)), std * (count // len(std))


def white_of(image: Raster, like: str | None = None) -> float:
    """What is 1 to a mean and a std: the top of 8 and 16 unsigned bits, and else a real 1.

    The 16 bits of a gray volume or of DICOM are measurements, except to a library of pictures.
    """
    if image.dtype not in ("u1", "u2") or image.scaling != UNSCALED:
        return 1.0
    is_scan = "Z" in image.axes or image.metadata.format == "DICOM"
    is_gray = image.length("S") < 3 and image.metadata.color in (None, "gray")
    is_measured = image.dtype == "u2" and is_scan and is_gray and not preset(like).loads_alpha
    return 1.0 if is_measured else image._full_scale


def channel_axis(image: Raster, keyword: str) -> int | None:
    """Samples count as channels."""
    axes = [k for k, axis in enumerate(image.axes) if axis in "CS" and image.shape[k] > 1]
    if len(axes) > 1:
        raise ResampError(
            f"`{keyword}` needs one axis of channels, but the input has both C and S "
            f"({shape_text(image.shape)} {image.axes}): pick one, as with `crop='c=0'`"
        )
    return axes[0] if axes else None


def normalised(
    source: Raster,
    mean: PerChannel,
    std: PerChannel,
    white: float,
    dtype: DType,
    missing: float | None,
    threads: int | None,
    sketch: bool,
) -> Job:
    """What is missing becomes NaN, since any number could be a valid result."""
    if not is_number(source.dtype) and source.dtype.kind != "b":
        raise ResampError(f"`mean` and `std` need real numbers, not {source.dtype}: drop them")
    image, steps, axis = source, [], channel_axis(source, "mean")
    count, (slope, intercept) = 1 if axis is None else image.shape[axis], image.scaling
    if missing is not None:
        marking = HolesAsNan(np.result_type(image.dtype, np.float32), Holes(missing, math.nan))
        image = replace(
            image, data=Pixelwise(marking.encode, marking.dtype).of(image.data, threads)
        )
        steps.append("keeping no-data apart")
    finds = tuple(name for name, given in (("mean", mean), ("std", std)) if given == AUTO)
    means, stds = for_channels(mean != AUTO and mean, std != AUTO and std, count)
    if finds and not sketch:
        image = replace(image, data=held(image.data))
        found = statistics([image], white)
        means = found[0] if mean == AUTO else means
        stds = divisors(found[1]) if std == AUTO else stds
    stored = [(m - intercept) / slope for m in means], [s / slope for s in stds]
    store = Store(image.dtype, dtype, white, *stored)
    data = Planned(image.data, StorePlan(image.shape, store, axis, range(len(image.axes))), threads)
    result = image._rescaled(data, 1 / (white * np.array(stds)), -np.divide(means, stds))
    for key in ("alpha", "alpha_index", "nodata"):
        result.metadata.pop(key, None)
    if missing is not None:
        result = result._noting(nodata=math.nan)
    return Job(source, result, Normalising(axis, white, means, stds, finds), tuple(steps))


def statistics(
    images: Sequence[Raster], white: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and standard deviation over all these images, in units of white."""
    axes = [channel_axis(image, "mean") for image in images]
    counts = {1 if a is None else image.shape[a] for image, a in zip(images, axes, strict=True)}
    if len(counts) > 1:
        raise ResampError(
            "the images differ in their number of channels, so they share no `mean` and `std`: "
            "give numbers, or pick one image with `series`"
        )
    [count] = counts
    totals = np.zeros((3, count))
    for image, axis in zip(images, axes, strict=True):
        for part in summaries(image.data, partial(_block_moments, axis, count)):
            totals = _merged(totals, part)
    seen, centres, squares = totals
    if not seen.all():
        raise ResampError("a channel has only NaN or no-data, so `mean` and `std` cannot be auto")
    slope, intercept = images[0].scaling
    spreads = np.sqrt(squares / seen) * abs(slope)
    return _steady((centres * slope + intercept) / white), _steady(spreads / white)


def divisors(stds: Sequence[float]) -> tuple[float, ...]:
    """The standard deviations that were found, with 1 for a channel that has none."""
    if not all(stds):
        warn("a channel is constant, so `std='auto'` leaves it undivided")
    return tuple(std or 1.0 for std in stds)


def _steady(values: Array) -> tuple[float, ...]:
    """Without the last digits, which depend on how the sums were cut into blocks."""
    return tuple(float(f"{value:.10g}") for value in values)


def _block_moments(axis: int | None, count: int, region: Region, block: Array) -> Array:
    """For each channel: how many values, their mean, and their squared distances from it."""
    totals = np.zeros((3, count))
    channels = block[None] if axis is None else np.moveaxis(block, axis, 0)
    for k, channel in enumerate(channels, 0 if axis is None else region[axis].start):
        for piece in split(whole(channel.shape), slab_shape(channel.shape, PIECE)):
            values = np.array(channel[piece], np.float64).reshape(-1)
            if block.dtype.kind not in "biu" and not (finite := np.isfinite(values)).all():
                values = values[finite]
            if values.size:
                first = values[0]  # about which a constant has no rounding error
                values -= first
                values -= (offset := values.mean())
                part = np.array([values.size, first + offset, np.square(values, out=values).sum()])
                totals[:, k] = _merged(totals[:, k], part)
    return totals


def _merged(first: Array, second: Array) -> Array:
    """Chan's rule for the moments of two sets."""
    seen, step = first[0] + second[0], second[1] - first[1]
    share = second[0] / np.maximum(seen, 1)
    return np.array(
        [seen, first[1] + step * share, first[2] + second[2] + step**2 * first[0] * share]
    )


def layout_order(axes: str, shape: Sequence[int], layout: str) -> list[int | None]:
    """The input's axis for each letter of the layout, or None where it has none."""
    free = [k for k, length in enumerate(shape) if length != 1]
    order: list[int | None] = []
    for letter in layout:
        alike = "CS" if letter in "CS" and not ("C" in layout and "S" in layout) else letter
        order.append(found := next((k for k in free if axes[k] in alike), None))
        free = [k for k in free if k != found]
    if free:
        axis = axes[free[0]]
        raise ResampError(
            f"`to_layout={layout!r}` has no place for {axis} ({shape_text(shape)} {axes}): "
            f"add the letter, or pick one with `crop='{axis.lower()}=0'`"
        )
    return order


def arranged(image: Raster, layout: str, threads: int | None) -> Job:
    order, data = layout_order(image.axes, image.shape, layout), image.data
    kept = [k for k in order if k is not None]
    shape = [1 if k is None else image.shape[k] for k in order]
    if isinstance(data, Planned) and isinstance(plan := data.plan, StorePlan) and plan.keeps_order:
        data = Planned(data.source, StorePlan(plan.in_shape, plan.store, plan.axis, order), threads)
    elif kept == sorted(kept):
        data = views.reshaped(data, shape)
    else:
        axis = next((k for k in reversed(kept) if image.axes[k] in "CS"), None)
        store = Store(image.dtype, image.dtype)
        data = Planned(data, StorePlan(image.shape, store, axis, order), threads)
    metadata = without(image.metadata, [])
    if image.length("S") > 1 and "S" not in layout:  # as channels, the samples are plain data
        metadata = without(metadata, ["alpha", "alpha_index", "icc"])
        if metadata.color in ("rgb", "gray"):
            del metadata["color"]
    elif image.length("C") > 1 and "C" not in layout:
        metadata = without(metadata, ["color", "planes"])
    result = replace(image, data=data, axes=layout, metadata=metadata)
    gone = [k for k in range(len(image.axes)) if k not in kept]
    return Job(image, result, Arranging(layout, (*gone, *kept)))
