"""Converts a palette picture between its two forms: codes and colours.

The codes are indices into the metadata field "palette". The colours are the RGB or RGBA values that
those look up. A palette picture opens as colours, whose lazy array remembers its codes, so that the
steps and formats that can keep the codes do.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.plans import views
from resamp.plans.pixelwise import NumpyPixelFunction, PixelwisePlan

# The metadata keys that hold for only one of the two forms.
_FORM_KEYS = ("palette", "nodata", "color", "alpha", "alpha_index")


class PaletteColours(PlannedArray):
    """A lazy array of the colours that a palette's codes look up, which remembers those codes.

    ``code_metadata`` has the fields that hold only for the codes: the palette, and any no-data
    code.
    """

    def __init__(self, codes: views.Data, code_metadata: dict[str, Any]) -> None:
        self.codes, self.code_metadata = codes, code_metadata
        table = pad_palette(code_metadata["palette"], 256**codes.dtype.itemsize)
        # No colour can stand for the no-data code, but transparency can.
        if code_metadata.get("nodata") in range(len(table)):
            table = np.pad(table, ((0, 0), (0, 4 - table.shape[1])), constant_values=255)
            table[int(code_metadata["nodata"]), 3] = 0
        source = views.reshape(codes, (*codes.shape, 1))
        change = NumpyPixelFunction(
            partial(_look_up, table), table.dtype, codes.ndim, table.shape[1]
        )
        super().__init__(source, PixelwisePlan(source.shape, change))

    def __reduce__(self) -> tuple[Any, ...]:
        return PaletteColours, (self.codes, self.code_metadata), {"levels": self.levels}


class _PaletteCodes(PlannedArray):
    """The codes behind a palette's colours. It keeps those alive, as they may own the file."""

    def __init__(self, colour_data: views.Data) -> None:
        colours = find_palette_colours(colour_data)
        assert colours
        super().__init__(colours.codes, views.ReshapePlan(colours.codes, colours.codes.shape))
        self.colour_data = colour_data

    def __reduce__(self) -> tuple[Any, ...]:
        return _PaletteCodes, (self.colour_data,)


def _look_up(table: Array, codes: Array) -> Array:
    return table.take(codes[..., 0], axis=0)


def find_palette_colours(data: views.Data) -> PaletteColours | None:
    """Return the palette colours that these data are, looking through reshapes that do nothing.

    Return None if the data are not a palette's colours, or no longer know their codes.
    """
    while isinstance(data, PlannedArray) and data.source.shape == data.shape:
        if not isinstance(data.plan, views.ReshapePlan):
            break
        data = data.source
    return data if isinstance(data, PaletteColours) else None


def pad_palette(palette: Array, count: int) -> Array:
    """Return a copy of the palette with at least this many entries, padded with opaque black."""
    black = np.array([0, 0, 0, 255][: palette.shape[1]], np.uint8)
    return np.vstack([palette, np.tile(black, (max(count - len(palette), 0), 1))]).astype(np.uint8)


def has_codes(image: Raster) -> bool:
    """Whether it is a palette picture in the form of its codes."""
    return "palette" in image.metadata and "S" not in image.axes and image.dtype in ("u1", "u2")


def has_colours(image: Raster) -> bool:
    """Whether it is a palette picture in the form of its colours."""
    return as_codes(image) is not image


def _with_form(image: Raster, data: views.Data, axes: str, form_metadata: dict[str, Any]) -> Raster:
    """Return the image with one form's data and metadata in place of the other's."""
    shared = {key: value for key, value in image.metadata.items() if key not in _FORM_KEYS}
    return Raster(data, axes, image.geometry, shared | form_metadata)


def as_colours(image: Raster) -> Raster:
    """Convert a palette picture from codes to colours. Any other image is returned as it is."""
    if not has_codes(image):
        return image
    code_metadata = {
        key: image.metadata[key] for key in ("palette", "nodata") if key in image.metadata
    }
    data = PaletteColours(image.data, code_metadata)
    colour_metadata = {"color": "rgb"} | ({"alpha": "straight"} if data.shape[-1] == 4 else {})
    return _with_form(image, data, image.axes + "S", colour_metadata)


def as_codes(image: Raster) -> Raster:
    """Convert a palette picture from colours to codes. Any other image is returned as it is."""
    colours = find_palette_colours(image.data)
    if colours is None or image.axes[-1] != "S":
        return image
    return _with_form(image, palette_codes_of(image.data), image.axes[:-1], colours.code_metadata)


def palette_codes_of(data: views.Data) -> views.Data:
    """Return the codes of data that are a palette's colours."""
    return data.codes if isinstance(data, PaletteColours) else _PaletteCodes(data)


def move_codes(data: views.Data, move: Callable[[views.Data], views.Data]) -> PaletteColours:
    """Apply a crop or a turn to the codes behind these colours, and return the new colours."""
    colours = find_palette_colours(data)
    assert colours
    return PaletteColours(move(palette_codes_of(data)), colours.code_metadata)


def as_codes_if_supported(image: Raster, types: Collection[str] = ("uint8",)) -> Raster:
    """Return the image as codes if a format's palette supports their dtype, or else unchanged."""
    coded = as_codes(image)
    return coded if coded.dtype.name in types else image


def has_palette_alpha(image: Raster) -> bool:
    """Whether the image's palette has alpha, which not every format's palette can hold."""
    return np.shape(as_codes(image).metadata.get("palette", ()))[1:] == (4,)


def palette_to_write(image: Raster, types: Collection[str] = ("uint8",)) -> Array | None:
    """Return the palette to write with the image, or None unless it is codes of these dtypes."""
    if not has_codes(image) or image.dtype.name not in types:
        return None
    return image.metadata["palette"][: 256**image.dtype.itemsize]


def kept_keys(image: Raster) -> set[str]:
    """Return the metadata keys that a format with an 8-bit palette keeps: "palette", or none."""
    return set() if palette_to_write(image) is None else {"palette"}


def load_codes(image: Raster, load: Callable[[views.Data], Array]) -> Raster | None:
    """Load a palette picture's codes, and return its colours over them. None for other images."""
    coded = as_codes(image)
    return None if coded is image else as_colours(replace(coded, data=load(coded.data)))
