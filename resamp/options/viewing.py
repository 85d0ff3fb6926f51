"""The options of view."""

from typing import Any

from resamp.core.errors import ResampError
from resamp.options import geometry, sides, values
from resamp.options.declaration import Option, Options, ValueType
from resamp.options.values import FILE, word_type

VIEW = "View"
PROJECTIONS = ("max", "mean")
# The limits on the width and the height of the picture, in pixels.
SMALLEST_SIDE, LARGEST_SIDE = 16, 8192


def parse_position(name: str, given: Any) -> tuple[tuple[str, int], ...]:
    """Parse an index for each named axis, as in x=40,z=12,t=3."""
    refusal = ResampError(f"`{name}={given!r}`: give one index for each named axis, as in x=40,t=3")
    try:
        spans = geometry.parse_crop(name, given)
    except ResampError:
        raise refusal from None
    indices = []
    for letter, (start, stop) in spans:
        if start is None or stop != (start + 1 or None):
            raise refusal
        indices.append((letter, start))
    return tuple(indices)


def parse_picture_size(name: str, given: Any) -> tuple[int | None, int | None]:
    """Parse the picture's width and height, of which one may be left open."""
    size = dict(sides.parse_size(name, given).named)
    if not size or not size.keys() <= {"X", "Y"}:
        raise ResampError(f"`{name}={given!r}`: give the picture's width or height, as in 1200x")
    if not SMALLEST_SIDE <= min(size.values()) <= max(size.values()) <= LARGEST_SIDE:
        raise ResampError(
            f"`{name}={given!r}`: a side has {SMALLEST_SIDE} to {LARGEST_SIDE} pixels"
        )
    return size.get("X"), size.get("Y")


class ViewOptions(Options):
    """The options of view: what to show, and how large."""

    at = Option(
        ValueType(parse_position, "x=N,..."),
        VIEW,
        "The voxel that the planes pass through, and the time point or the one channel to show: "
        "x=40,z=12,t=3,c=1.  [default: the centre, t=0, all channels]",
    )
    project = Option(
        word_type(PROJECTIONS), VIEW, "Show a projection along each axis in place of a plane."
    )
    overlay = Option(
        FILE._replace(metavar="LABELS"),
        VIEW,
        "Outline this label map, placed by its geometry, in its own colours.",
    )
    against = Option(
        FILE._replace(metavar="OTHER"),
        VIEW,
        "Show a checkerboard with this image, placed by its geometry.",
    )
    window = Option(
        ValueType(values.parse_window, "LEVEL,WIDTH"),
        VIEW,
        "The values from black to white: 40,400 is -160 to 240.  [default: the file's own, or "
        "else percentiles]",
    )
    size = Option(
        ValueType(parse_picture_size, "WxH"),
        VIEW,
        "The picture's size in pixels: 1200x, x600 or 1200x800.  [default: within 1200x1200]",
    )
