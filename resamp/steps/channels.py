"""Options that have a value for each channel: a mean, a std and a fill."""

from dataclasses import dataclass

from resamp.core.errors import ResampError
from resamp.core.framing import check_fill_count
from resamp.core.raster import UNSCALED
from resamp.options.values import AUTO, PerChannel
from resamp.pipeline.pixels import PixelFormat
from resamp.presets.resolve import preset
from resamp.presets.rules import Preset

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class MeanFill:
    """The fill that normalising turns into 0."""

    mean: PerChannel
    like: str | None


# In real units. None leaves it to the image.
Fill = float | Numbers | MeanFill | None


def fill_for(fill: Fill, pixels: PixelFormat) -> float | Numbers | None:
    """One number, or one for each channel. Colours alone are opaque in an image with alpha."""
    if fill is None or isinstance(fill, int | float):
        return fill
    count = pixels.channels * pixels.samples
    if isinstance(fill, MeanFill):
        if fill.mean == AUTO:
            raise ResampError(
                "`fill='mean'` is needed here before `mean='auto'` is known: give either as numbers"
            )
        white = white_of(pixels.original or pixels, fill.like)
        fill = tuple(mean * white for mean in for_channels(fill.mean, None, count)[0])
    elif pixels.alpha is not None and len(fill) == count - 1:
        opaque = (pixels.original or pixels).full_scale
        fill = (*fill[: pixels.alpha], opaque, *fill[pixels.alpha :])
    channel_axis(pixels, "fill")
    check_fill_count(len(fill), count)
    return fill if count > 1 else fill[0]


def library_fill(library: Preset, pixels: PixelFormat) -> float | None:
    """It scales with an unsigned input's white. Among labels it would be a new one."""
    if library.fill is None or pixels.labels or pixels.has_codes:
        return None
    original = pixels.original or pixels
    top = original.full_scale if original.dtype.kind == "u" else 255
    return library.fill * (min(top, pixels.full_scale) if pixels.dtype.kind == "u" else top) / 255


def for_channels(
    mean: PerChannel | None, std: PerChannel | None, count: int
) -> tuple[Numbers, Numbers]:
    """A mean and a std for each channel. One that is not given, or not yet found, is neutral."""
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


def white_of(pixels: PixelFormat, like: str | None = None) -> float:
    """What is 1 to a mean and a std: the top of 8 and 16 unsigned bits, and else a real 1.

    The 16 bits of a gray volume or of DICOM are measurements, except to a library of pictures.
    """
    if pixels.dtype not in ("u1", "u2") or pixels.scaling != UNSCALED:
        return 1.0
    is_gray = pixels.samples < 3 and pixels.color in (None, "gray")
    is_measured = pixels.dtype == "u2" and pixels.is_scan and is_gray
    return 1.0 if is_measured and not preset(like).loads_alpha else pixels.full_scale


def channel_axis(pixels: PixelFormat, option: str) -> int | None:
    """Samples count as channels."""
    if pixels.channels > 1 and pixels.samples > 1:
        raise ResampError(
            f"`{option}` needs one axis of channels, but the input has both C and S "
            f"({pixels.axes}): pick one, as with `crop='c=0'`"
        )
    if pixels.channels * pixels.samples <= 1:
        return None
    return pixels.axes.index("C" if pixels.channels > 1 else "S")
