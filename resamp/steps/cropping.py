"""Windows on an image: a crop within it, and an extent about its centre, which may pad."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from resamp.core import framing
from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.errors import ResampError
from resamp.core.framing import Span
from resamp.core.raster import Raster
from resamp.pipeline import palettes
from resamp.plans import views
from resamp.presets.resolve import preset
from resamp.steps import nodata, numbers
from resamp.steps.job import Cropping, Extending, Job
from resamp.steps.pixel_encoding import check_fill
from resamp.steps.sides import BY, as_text, by_letter, compact, read_sides

_BOX = re.compile(r"(\d+)x(\d+)(?:x(\d+))?\+(\d+)\+(\d+)(?:\+(\d+))?", re.ASCII)
_SPAN = re.compile(r"([a-z])=(-?\d+)?(:)?(-?\d+)?", re.ASCII)

_COLOUR_COUNTS = {"gray": 1, "rgb": 3, "lab": 3, "cmyk": 4}


def cropped(image: Raster, spans: Mapping[str, Span]) -> Job:
    if "C" in spans and "S" not in spans and "S" in image.axes and image.length("C") == 1:
        spans = {axis.replace("C", "S"): span for axis, span in spans.items()}
    spans = by_letter("crop", spans, image, idle=[(0, 1), (None, None)])
    taken = {axis: framing.cut(axis, span, image.length(axis)) for axis, span in spans.items()}
    windows = {axis: (part.start, part.stop - part.start) for axis, part in taken.items()}
    if "S" in taken:
        result = _window(image, windows)._noting(**_meaning_of_samples(image, taken["S"]))
    else:
        result = on_codes(image, lambda coded: _window(coded, windows))
    return Job(image, result, Cropping(spans, taken))


def extended(
    image: Raster,
    sizes: Mapping[str, int],
    like: str | None,
    fill: float | None,
    missing: Any,
    fills_alpha: bool = False,
) -> Job:
    """``fill`` is in real units. By default what is added is missing, or transparent, or 0.

    With a fill it is opaque, unless that ``fills_alpha`` too, as a library's does.
    """
    sizes, library = by_letter("extent", sizes, image, idle=[1]), preset(like)
    starts = {axis: int(library.start(image.length(axis), n)) for axis, n in sizes.items()}
    windows = {axis: (starts[axis], sizes[axis]) for axis in sizes}
    pads = any(n > image.length(axis) for axis, n in sizes.items())
    pixel = _fill_pixel(image, fill, missing, pads, fills_alpha)
    coded = palettes.as_codes(image)
    code = _code_of(coded, pixel) if pads and coded is not image else pixel
    if code is None:
        result = _window(image, windows, pixel)
    else:
        result = on_codes(image, lambda coded: _window(coded, windows, code))
    return Job(image, result, Extending(sizes, starts, tuple(pixel.ravel().tolist()), like))


def on_codes(image: Raster, move: Callable[[Raster], Raster]) -> Raster:
    """Move a palette picture's codes, so that its colours still know them."""
    coded = palettes.as_codes(image)
    return move(image) if coded is image else palettes.as_colours(move(coded))


def _window(image: Raster, windows: Mapping[str, tuple[int, int]], fill: Any = None) -> Raster:
    """``windows`` has a start and a length, by axis letter."""
    pairs = (windows.get(axis, (0, n)) for axis, n in zip(image.axes, image.shape, strict=True))
    data = views.window(image.data, tuple(slice(low, low + n) for low, n in pairs), fill)
    return image._cut(data, {axis: start for axis, (start, _) in windows.items()})


def _meaning_of_samples(image: Raster, taken: slice) -> dict[str, Any]:
    """Colours that are all there stay colours, and alpha beside them stays alpha."""
    metadata, alpha = image.metadata, image._alpha_index
    if taken.start or taken.stop < _COLOUR_COUNTS.get(metadata.color or "", image.length("S")):
        return {}
    keys = ["color", "icc", *(["alpha", "alpha_index"] if alpha in range(taken.stop) else [])]
    kept = {key: metadata[key] for key in keys if key in metadata}
    return kept | {"dropped": metadata.dropped or []}


def _fill_pixel(
    image: Raster, fill: float | None, missing: float | None, pads: bool, fills_alpha: bool
) -> Array:
    """The stored values that pad, in a shape that broadcasts against the image."""
    slope, intercept = image.scaling
    if missing is not None and fill in (None, missing * slope + intercept):
        stored, fill = missing, None
    else:
        stored = ((fill or 0) - intercept) / slope if (slope, intercept) != (1, 0) else fill or 0
        if pads:
            check_fill(fill or 0, image.dtype, image.scaling)
    exact = np.array(stored, image.dtype) if nodata.holds(image.dtype, stored) else stored
    pixel = np.full(image.length("S"), convert(exact, image.dtype))
    if (alpha := image._alpha_index) is not None and not fills_alpha:
        pixel[alpha] = image._full_scale if fill else 0
    return pixel.reshape([len(pixel) if axis == "S" else 1 for axis in image.axes])


def _code_of(coded: Raster, pixel: Array) -> Array | None:
    """A code that shows as this pixel; any that is transparent serves for one that is."""
    codes = np.arange(len(coded.metadata["palette"]), dtype=coded.dtype)
    shown = np.asarray(palettes.as_colours(Raster(codes, "X", metadata=coded.metadata)).data)
    wanted = pixel.ravel()
    is_alike = shown[:, 3] == 0 if wanted[3:].tolist() == [0] else (shown == wanted).all(axis=1)
    return codes[is_alike][:1] if is_alike.any() else None


def parse_extent(value: Any) -> dict[str, int]:
    text = as_text("extent", value)
    if "=" not in text and not BY.search(text):
        raise ResampError(f"`extent={text!r}` names no side: write x first, such as 224x224")
    sides = read_sides("extent", text, lambda side: numbers.length("extent", side, ""), "XY")
    if sides.keys() - set("XYZ"):
        raise ResampError(f"`extent={text!r}`: only x, y and z have an extent; others take `crop`")
    return {axis: side for axis, side in sides.items() if side is not None}


def parse_crop(value: Any) -> dict[str, Span]:
    """``WxH+X+Y``; or by name, an index or a start and a stop."""
    if isinstance(value, Mapping):
        value = ",".join(f"{axis}={_span_text(span)}" for axis, span in value.items())
    elif not isinstance(value, str):
        raise ResampError(
            f"`crop` is {value!r}, and libraries differ on the order of such numbers: write "
            "'WxH+X+Y', or name the axes, as in {'x': (10, 110), 'y': (20, 100)}"
        )
    text = compact(as_text("crop", value))
    found = _BOX.fullmatch(text.replace("×", "x")) if len(text) < 200 else None
    if found and bool(found[3]) == bool(found[6]):
        sides = zip("XYZ", found.groups()[3:], found.groups()[:3], strict=True)
        return {axis: (int(low), int(low) + int(n)) for axis, low, n in sides if n}
    spans: dict[str, Span] = {}
    for item in text.split(","):
        found = _SPAN.fullmatch(item) if len(item) < 70 else None
        if not found or not (found[3] or found[2]) or (found[4] and not found[3]):
            raise ResampError(
                f"`crop={text!r}`: write WxH+X+Y, such as 100x80+10+20, or whole pixels by name, "
                "such as x=10:110,c=0; `extent` crops about the centre"
            )
        start, stop = (None if end is None else int(end) for end in (found[2], found[4]))
        if (axis := found[1].upper()) in spans:
            raise ResampError(f"`crop={text!r}` names {found[1]} twice: name each axis once")
        spans[axis] = (start, stop) if found[3] else (start, int(found[2]) + 1 or None)
    return spans


def _span_text(span: Any) -> str:
    if isinstance(span, slice | range) and span.step in (None, 1):
        span = span.start, span.stop
    return str(span) if isinstance(span, slice | range) else as_text("crop", span, ":")
