"""Windows on an image: a crop within it, and an extent about its centre, which may pad."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from resamp.core import framing
from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.framing import Span
from resamp.core.raster import Raster
from resamp.formats.common import palettes, views
from resamp.operations import nodata
from resamp.operations.job import Cropping, Extending, Job
from resamp.operations.pixel_encoding import warn_of_unfit_fill
from resamp.operations.sizes import by_letter
from resamp.presets.resolve import preset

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
    image: Raster, sizes: Mapping[str, int], like: str | None, fill: float | None, missing: Any
) -> Job:
    """``fill`` is in real units. By default what is added is missing, or transparent, or 0."""
    sizes, library = by_letter("extent", sizes, image, idle=[1]), preset(like)
    starts = {axis: int(library.start(image.length(axis), n)) for axis, n in sizes.items()}
    windows = {axis: (starts[axis], sizes[axis]) for axis in sizes}
    pads = any(n > image.length(axis) for axis, n in sizes.items())
    pixel = _fill_pixel(image, fill, missing, pads)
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


def _fill_pixel(image: Raster, fill: float | None, missing: float | None, pads: bool) -> Array:
    """The stored values that pad, in a shape that broadcasts against the image."""
    slope, intercept = image.scaling
    if missing is not None and fill in (None, missing * slope + intercept):
        stored, fill = missing, None
    else:
        stored = ((fill or 0) - intercept) / slope if (slope, intercept) != (1, 0) else fill or 0
        if pads:
            warn_of_unfit_fill(fill or 0, image.dtype, image.scaling)
    exact = np.array(stored, image.dtype) if nodata.holds(image.dtype, stored) else stored
    pixel = np.full(image.length("S"), convert(exact, image.dtype))
    if (alpha := image._alpha_index) is not None:
        pixel[alpha] = image._full_scale if fill else 0
    return pixel.reshape([len(pixel) if axis == "S" else 1 for axis in image.axes])


def _code_of(coded: Raster, pixel: Array) -> Array | None:
    """A code that shows as this pixel; any that is transparent serves for one that is."""
    codes = np.arange(len(coded.metadata["palette"]), dtype=coded.dtype)
    shown = np.asarray(palettes.as_colours(Raster(codes, "X", metadata=coded.metadata)).data)
    wanted = pixel.ravel()
    is_alike = shown[:, 3] == 0 if wanted[3:].tolist() == [0] else (shown == wanted).all(axis=1)
    return codes[is_alike][:1] if is_alike.any() else None
