"""Resolves the options that have a value for each channel: `mean`, `std` and `fill`."""

from dataclasses import dataclass

from resamp.core.errors import ResampError
from resamp.core.framing import check_fill_count
from resamp.core.raster import UNSCALED
from resamp.options.values import AUTO, PerChannel
from resamp.pipeline.pixels import PixelFormat
from resamp.presets.resolve import preset
from resamp.presets.rules import Preset

ChannelValues = tuple[float, ...]


@dataclass(frozen=True)
class MeanFill:
    """Stands for ``fill='mean'``: the colour that normalising turns into 0."""

    mean: PerChannel
    like: str | None


# A fill, in real units. With None, the image decides: no-data, transparent or 0.
Fill = float | ChannelValues | MeanFill | None


def resolve_fill(fill: Fill, pixels: PixelFormat) -> float | ChannelValues | None:
    """Resolve a fill for this pixel format, to one number or to one for each channel.

    If the image has alpha and the fill gives only the colours, it is opaque.
    """
    if fill is None or isinstance(fill, int | float):
        return fill
    count = pixels.channels * pixels.samples
    if isinstance(fill, MeanFill):
        if fill.mean == AUTO:
            raise ResampError(
                "`fill='mean'` is needed here before `mean='auto'` is known: give either as numbers"
            )
        white = white_level(pixels.original or pixels, fill.like)
        fill = tuple(mean * white for mean in expand_mean_and_std(fill.mean, None, count)[0])
    elif pixels.alpha is not None and len(fill) == count - 1:
        opaque = (pixels.original or pixels).full_scale
        fill = (*fill[: pixels.alpha], opaque, *fill[pixels.alpha :])
    channel_axis(pixels, "fill")
    check_fill_count(len(fill), count)
    return fill if count > 1 else fill[0]


def library_fill(library: Preset, pixels: PixelFormat) -> float | None:
    """Return the value that the library pads with, or None if it has none.

    The library's value is out of 255, and is scaled to the white of an unsigned input. It is not
    used for a label map, where it would be a new label.
    """
    if library.fill is None or pixels.labels or pixels.has_codes:
        return None
    original = pixels.original or pixels
    white = original.full_scale if original.dtype.kind == "u" else 255
    return (
        library.fill * (min(white, pixels.full_scale) if pixels.dtype.kind == "u" else white) / 255
    )


def expand_mean_and_std(
    mean: PerChannel | None, std: PerChannel | None, count: int
) -> tuple[ChannelValues, ChannelValues]:
    """Expand a mean and a std to one value for each of ``count`` channels.

    A mean that is not given, or is still to be measured, becomes 0, and such a std becomes 1.
    """
    means = mean if isinstance(mean, tuple) else (0.0,)
    stds = std if isinstance(std, tuple) else (1.0,)
    for name, values in (("mean", means), ("std", stds)):
        if len(values) not in (1, count):
            hint = ", or convert it with `color='rgb'`" if len(values) == 3 and count < 5 else ""
            noun = "channel" if count == 1 else "channels"
            raise ResampError(
                f"`{name}` has {len(values)} numbers, but the image has {count} "
                f"{noun}: give one for each, or one for all{hint}"
            )
    return means * (count // len(means)), stds * (count // len(stds))


def white_level(pixels: PixelFormat, like: str | None = None) -> float:
    """Return the value that counts as 1 for `mean` and `std`.

    That is full scale for unscaled uint8 and uint16, and otherwise 1. A 16-bit gray volume or DICOM
    image holds measurements and not shades, so it also has 1, unless ``like`` names a picture
    library.
    """
    if pixels.dtype not in ("u1", "u2") or pixels.scaling != UNSCALED:
        return 1.0
    is_gray = pixels.samples < 3 and pixels.color in (None, "gray")
    is_measured = pixels.dtype == "u2" and pixels.is_scan and is_gray
    return 1.0 if is_measured and not preset(like).alpha_on_load else pixels.full_scale


def channel_axis(pixels: PixelFormat, option: str) -> int | None:
    """Return the position of the C or S axis that is longer than 1, or None if neither is."""
    if pixels.channels > 1 and pixels.samples > 1:
        raise ResampError(
            f"`{option}` needs one axis of channels, but the input has both C and S "
            f"({pixels.axes}): pick one, as with `crop='c=0'`"
        )
    if pixels.channels * pixels.samples <= 1:
        return None
    return pixels.axes.index("C" if pixels.channels > 1 else "S")
