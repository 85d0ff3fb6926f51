"""A palette picture has two forms: its codes, beside a "palette", and the colours that they show.

It opens as colours. These remember their codes, for the steps and formats that can keep them.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.plan import Planned
from resamp.core.raster import Raster
from resamp.plans import views
from resamp.plans.pixelwise import Pixelwise, PixelwisePlan

_FORM_KEYS = ("palette", "nodata", "color", "alpha", "alpha_index")


class Colours(Planned):
    """``own`` is the metadata that are true only of the codes."""

    def __init__(self, codes: views.Data, own: dict[str, Any]) -> None:
        self.codes, self.own = codes, own
        table = padded(own["palette"], 256**codes.dtype.itemsize)
        if own.get("nodata") in range(len(table)):  # No colour can stand for it, but alpha can.
            table = np.pad(table, ((0, 0), (0, 4 - table.shape[1])), constant_values=255)
            table[int(own["nodata"]), 3] = 0
        source = views.reshaped(codes, (*codes.shape, 1))
        change = Pixelwise(partial(_look_up, table), table.dtype, codes.ndim, table.shape[1])
        super().__init__(source, PixelwisePlan(source.shape, change))

    def __reduce__(self) -> tuple[Any, ...]:
        return Colours, (self.codes, self.own), {"levels": self.levels}


class _PaletteCodes(Planned):
    """Holds on to the colours, which may own the file that both are read from."""

    def __init__(self, colour_data: views.Data) -> None:
        colours = colours_behind(colour_data)
        assert colours
        super().__init__(colours.codes, views.ReshapePlan(colours.codes, colours.codes.shape))
        self.colour_data = colour_data

    def __reduce__(self) -> tuple[Any, ...]:
        return _PaletteCodes, (self.colour_data,)


def _look_up(table: Array, codes: Array) -> Array:
    return table.take(codes[..., 0], axis=0)


def colours_behind(data: views.Data) -> Colours | None:
    """The palette's colours that these data are, if they still know their codes."""
    while isinstance(data, Planned) and data.source.shape == data.shape:
        if not isinstance(data.plan, views.ReshapePlan):
            break
        data = data.source
    return data if isinstance(data, Colours) else None


def padded(palette: Array, count: int) -> Array:
    """A copy with at least this many entries. The further ones are opaque black."""
    black = np.array([0, 0, 0, 255][: palette.shape[1]], np.uint8)
    return np.vstack([palette, np.tile(black, (max(count - len(palette), 0), 1))]).astype(np.uint8)


def has_codes(image: Raster) -> bool:
    return "palette" in image.metadata and "S" not in image.axes and image.dtype in ("u1", "u2")


def has_colours(image: Raster) -> bool:
    """Whether it is a palette picture in the form of its colours."""
    return as_codes(image) is not image


def _with_form(image: Raster, data: views.Data, axes: str, form_metadata: dict[str, Any]) -> Raster:
    shared = {key: value for key, value in image.metadata.items() if key not in _FORM_KEYS}
    return Raster(data, axes, image.geometry, shared | form_metadata)


def as_colours(image: Raster) -> Raster:
    if not has_codes(image):
        return image
    code_metadata = {
        key: image.metadata[key] for key in ("palette", "nodata") if key in image.metadata
    }
    data = Colours(image.data, code_metadata)
    colour_metadata = {"color": "rgb"} | ({"alpha": "straight"} if data.shape[-1] == 4 else {})
    return _with_form(image, data, image.axes + "S", colour_metadata)


def as_codes(image: Raster) -> Raster:
    """Any other image stays as it is."""
    colours = colours_behind(image.data)
    if colours is None or image.axes[-1] != "S":
        return image
    return _with_form(image, codes_behind(image.data), image.axes[:-1], colours.own)


def codes_behind(data: views.Data) -> views.Data:
    """The codes of data that are a palette's colours."""
    return data.codes if isinstance(data, Colours) else _PaletteCodes(data)


def move_codes(data: views.Data, move: Callable[[views.Data], views.Data]) -> Colours:
    """Crop or turn a palette's colours by their codes, so that the result still knows them."""
    colours = colours_behind(data)
    assert colours
    return Colours(move(codes_behind(data)), colours.own)


def for_format(image: Raster, types: Collection[str] = ("uint8",)) -> Raster:
    """The codes, for a format that has a palette for these types."""
    coded = as_codes(image)
    return coded if coded.dtype.name in types else image


def is_clear(image: Raster) -> bool:
    """Whether the palette has alpha, which not every format's can hold."""
    return np.shape(as_codes(image).metadata.get("palette", ()))[1:] == (4,)


def held(image: Raster, types: Collection[str] = ("uint8",)) -> Array | None:
    """The palette that a fitted image is to be written with."""
    if not has_codes(image) or image.dtype.name not in types:
        return None
    return image.metadata["palette"][: 256**image.dtype.itemsize]


def kept(image: Raster) -> set[str]:
    return set() if held(image) is None else {"palette"}


def loaded(image: Raster, load: Callable[[views.Data], Array]) -> Raster | None:
    """The same colours over codes that are in memory, if there are codes."""
    coded = as_codes(image)
    return None if coded is image else as_colours(replace(coded, data=load(coded.data)))
