"""``Recipe``: one preparation for any number of pictures."""

import copy
import os
import sys
from typing import Any

import numpy as np

from resamp.api.image import FilePath, Image, Numbers
from resamp.api.opening import open
from resamp.core import framing
from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import DType, full_range, native
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.files.sources import as_raster, is_source
from resamp.formats.io.atomic import atomic_file
from resamp.pipeline import palettes
from resamp.runtime.threads import checked_threads, default_threads
from resamp.steps import normalise
from resamp.steps.array_arguments import as_array
from resamp.steps.cropping import parse_crop
from resamp.steps.label_maps import is_named_like_labels, with_label_guess
from resamp.steps.resize import Resize
from resamp.steps.shortcut import Shortcut
from resamp.steps.sizes import parse_target

_MOST_SAMPLES = 4
# What the samples of Pillow's modes mean, where an array of them does not say it.
_MEANINGS: dict[str, dict[str, Any]] = {
    "LA": {"color": "gray", "alpha": "straight"},
    "La": {"color": "gray", "alpha": "premultiplied"},
    "RGBA": {"color": "rgb", "alpha": "straight"},
    "RGBa": {"color": "rgb", "alpha": "premultiplied"},
    "CMYK": {"color": "cmyk"},
}
_TYPICAL = (487, 641)


class Recipe:
    """The keywords of ``Image.resize``, checked once. Call it with a picture to get an array.

    It pickles, threads may share it, and it is safe in a forked child.
    """

    def __init__(self, size: Numbers | None = None, *, threads: int | None = None, **steps: Any):
        self._keywords = copy.deepcopy({"size": size, **steps})
        self._threads = checked_threads(threads)
        self._operation = operation = Resize(**self._keywords)
        self._spans = {} if operation.crop is None else parse_crop(operation.crop)
        self._shortcuts: dict[Any, Shortcut | None] = {}
        if size is not None:  # a lone number would be a size for a line, but for no picture
            parse_target("size", size)(Raster(np.empty((2,) * 6), "TCZYXS"))
        mean, std = (
            () if n == normalise.AUTO else n or () for n in (operation.mean, operation.std)
        )
        channels = {"rgb": 3, "gray": 1}.get(operation.color or "")
        normalise.for_channels(mean, std, channels or max(len(mean), len(std), 1))

    def __call__(self, picture: Any, crop: Numbers | None = None) -> Array:
        """``picture`` is an H×W or H×W×C array or tensor, a Pillow image, an ``Image``, or whatever
        ``open`` takes. ``crop`` takes the place of the recipe's own. The result is a new array.
        """
        if type(picture) is not np.ndarray:
            picture = _opened(picture)
        if not isinstance(picture, Image):
            _check_shape(picture.shape)
            if (made := self._by_shortcut(picture, crop)) is not None:
                return made
            picture = Image(picture, "YXS"[: picture.ndim])
        operation = self._operation if crop is None else self._with_crop(crop)
        return picture._then(operation, self._threads).to_numpy()

    def to_onnx(self, path: FilePath) -> None:
        """Write a model whose ``input`` is an H×W×3 uint8 picture of any height and width."""
        from resamp.graph.export.model import model_of

        example = self._example(np.dtype(np.uint8), (3,))
        model = model_of([self._operation(example, sketch=True)], any_size=True)
        with atomic_file(path) as file:
            file.write(model.SerializeToString())

    def __repr__(self) -> str:
        keywords = self._keywords | {"threads": self._threads}
        given = (f"{name}={value!r}" for name, value in keywords.items() if value is not None)
        return f"resamp.Recipe({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        return self._keywords | {"threads": self._threads}

    def __setstate__(self, keywords: dict[str, Any]) -> None:
        Recipe.__init__(self, **keywords)

    def _with_crop(self, crop: Any) -> Resize:
        return Resize(**self._keywords | {"crop": crop})

    def _example(self, dtype: DType, samples: tuple[int, ...]) -> Raster:
        """A picture with nothing special about its size, and room for the recipe's crop."""
        spans = (self._spans.get(axis, ()) for axis in "YX")
        sides = [
            n + sum(abs(end or 0) for end in span) for n, span in zip(_TYPICAL, spans, strict=True)
        ]
        data = np.broadcast_to(np.zeros((), dtype), (*sides, *samples))
        return Raster(data, "YXS"[: data.ndim])

    def _by_shortcut(self, x: Array, crop: Numbers | None) -> Array | None:
        spans = self._spans if crop is None else parse_crop(crop)
        if spans.keys() - {"Y", "X"} or not x.dtype.isnative or self._operation.reads_values:
            return None
        if spans:
            sides = zip("YX", x.shape, strict=False)
            x = x[tuple([framing.cut(axis, spans.get(axis, (0, n)), n) for axis, n in sides])]
        if (kind := (x.dtype, x.shape[2:])) not in self._shortcuts:
            try:
                job = self._with_crop("y=0:")(self._example(*kind), sketch=True)
                self._shortcuts[kind] = Shortcut.of(job)
            except ResampError:  # if this picture is at fault too, its own job will say so
                self._shortcuts[kind] = None
        shortcut = self._shortcuts[kind]
        return shortcut(x, self._threads or default_threads()) if shortcut else None


def _opened(picture: Any) -> Image | Array:
    """An array if its values say all that there is to know."""
    if isinstance(picture, Image):
        return picture
    if is_source(picture):
        return open(picture)
    if hasattr(picture, "dims"):  # xarray names the axes
        return Image(**vars(as_raster(picture)))
    pillow = sys.modules.get("PIL.Image")
    if not pillow or not isinstance(picture, pillow.Image):
        return as_array("the picture", picture, "resize")
    image = _from_pillow(picture)
    if (name := getattr(picture, "filename", None)) and is_named_like_labels(os.path.abspath(name)):
        wrapped = image if isinstance(image, Image) else Image(image, "YXS"[: image.ndim])
        return Image(**vars(with_label_guess(as_raster(wrapped), os.path.abspath(name))))
    return image


def _from_pillow(picture: Any) -> Image | Array:
    if picture.mode == "P":
        # Pillow knows where a palette's alpha is kept, so it is asked to show each code.
        codes = picture.crop((0, 0, 256, 1))
        codes.putdata(range(256))
        palette = np.asarray(codes.convert("RGBA" if picture.has_transparency_data else "RGB"))[0]
        coded = Raster(np.asarray(picture), "YX", metadata={"palette": palette})
        return Image(**vars(palettes.as_colours(coded)))
    if picture.mode in ("PA", "RGBX", "YCbCr", "HSV", "LAB"):
        picture = picture.convert("RGBA" if picture.mode == "PA" else "RGB")
    meaning, values = _MEANINGS.get(picture.mode), np.asarray(picture)
    if meaning is None and (key := picture.info.get("transparency")) is not None:
        return _with_colour_key(values, key)
    if picture.mode == "CMYK" and meaning and (profile := picture.info.get("icc_profile")):
        meaning = meaning | {"icc": profile}
    return Image(values, "YXS", metadata=meaning) if meaning else values


def _with_colour_key(values: Array, key: Any) -> Image:
    """The pixels that equal the key are transparent, as they are when the file is opened."""
    pixels = np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    pixels = pixels.astype(native(pixels.dtype), copy=False)
    alpha = (pixels != key).any(axis=-1) * pixels.dtype.type(full_range(pixels.dtype)[1])
    meaning = _MEANINGS["RGBA" if pixels.shape[-1] == 3 else "LA"]
    return Image(np.dstack([pixels, alpha]), "YXS", metadata=meaning)


def _check_shape(shape: tuple[int, ...]) -> None:
    is_planar = len(shape) == 3 and shape[0] <= _MOST_SAMPLES < shape[2]
    if len(shape) not in (2, 3) or is_planar or 0 in shape:
        raise ResampError(
            f"a picture is H×W or H×W×C, not {shape_text(shape) or 'one value'}: "
            "put the channels last, or name the axes, as in resamp.Image(x, 'CYX')"
        )
