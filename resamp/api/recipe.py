"""``Recipe``: one preparation for any number of pictures."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.api.array_arguments import as_array
from resamp.api.image import FilePath, Image, Numbers, history_of, keywords_of, writable
from resamp.api.opening import open_history
from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import native
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.files.sources import as_raster, is_source
from resamp.options.geometry import Spans, parse_crop
from resamp.options.operations import ResizeOptions
from resamp.options.values import parse_threads
from resamp.pipeline.planning import Pipeline
from resamp.pipeline.stream import load
from resamp.steps import normalise, sizes
from resamp.steps.assembly import assemble_resize, with_crop

_MOST_SAMPLES = 4
# The height and the width of a picture that has nothing special about its size.
_TYPICAL = {"Y": 487, "X": 641}


class Recipe:
    """The keywords of ``Image.resize``, checked once. Call it with a picture to get an array.

    It pickles, threads may share it, and it is safe in a forked child.
    """

    def __init__(
        self,
        size: Numbers | None = None,
        *,
        shape: Numbers | None = None,
        scale: Numbers | None = None,
        spacing: Numbers | None = None,
        bin: Numbers | None = None,
        fit: str | None = None,
        round: str | None = None,
        mode: str | None = None,
        antialias: bool | None = None,
        like: str | None = None,
        coord: str | None = None,
        nearest_mode: str | None = None,
        cubic_a: float | str | None = None,
        exclude_outside: bool | None = None,
        roi: Numbers | None = None,
        linear_light: bool = False,
        draft: bool = False,
        set_spacing: Numbers | None = None,
        orient: str | None = None,
        crop: Numbers | Mapping[str, Any] | None = None,
        color: str | None = None,
        extent: Numbers | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        to_layout: str | None = None,
        fill: float | str | None = None,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> None:
        keywords = keywords_of(locals())
        self._threads = parse_threads("threads", keywords.pop("threads", None))
        self._options = options = ResizeOptions(keywords)
        self._keywords = copy.deepcopy({name: keywords[name] for name in options.given})
        self._keywords |= {"threads": self._threads} if self._threads else {}
        self._steps = assemble_resize(options).steps
        if options.size:
            sizes.refuse_lone_size(options.size, "YX")
        counts = (len(each) for each in (options.mean, options.std) if isinstance(each, tuple))
        channels = {"rgb": 3, "gray": 1}.get(options.color or "") or max(counts, default=1)
        normalise.for_channels(options.mean, options.std, channels)

    def __call__(self, picture: Any, crop: str | Mapping[str, Any] | None = None) -> Array:
        """``picture`` is an H×W or H×W×C array or tensor, a Pillow image, an ``Image``, or whatever
        ``open`` takes. ``crop`` takes the place of the recipe's own. The result is a new array.
        """
        steps = self._steps if crop is None else with_crop(self._steps, parse_crop("crop", crop))
        source = _source_of(picture)
        pipeline = Pipeline(steps, source, self._threads)
        if pipeline.is_outline:
            pipeline.measure(source)
        result = load(pipeline.data)
        is_view = result.base is not None or result is source.data
        if (
            is_view
            and isinstance(source.data, np.ndarray)
            and np.may_share_memory(result, source.data)
        ):
            return np.array(result, order="C")
        return writable(result)

    def to_onnx(self, path: FilePath) -> None:
        """Write a model whose ``input`` is an H×W×3 uint8 picture of any height and width."""
        from resamp.formats.io.atomic import atomic_file
        from resamp.graph.export.model import model_of

        pipeline = Pipeline(self._steps, _example(self._options.crop or ()), None)
        model = model_of(list(pipeline.applied_stages()), any_size=True)
        with atomic_file(path) as file:
            file.write(model.SerializeToString())

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._keywords.items())
        return f"resamp.Recipe({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        return self._keywords

    def __setstate__(self, keywords: dict[str, Any]) -> None:
        Recipe.__init__(self, **keywords)


def _example(crop: Spans) -> Raster:
    """An RGB picture with room for the crop."""
    spans = dict(crop)
    sides = [n + sum(abs(end or 0) for end in spans.get(axis, ())) for axis, n in _TYPICAL.items()]
    return Raster(np.broadcast_to(np.uint8(0), (*sides, 3)), "YXS")


def _source_of(picture: Any) -> Raster:
    if type(picture) is not np.ndarray:
        if isinstance(picture, Image):
            history = history_of(picture)
            history.refuse_changed_inputs()
            return as_raster(history.result()) if history.calls else history.with_label_guess()
        if is_source(picture):
            return open_history(picture, {}).with_label_guess()
        if hasattr(picture, "dims"):  # xarray names the axes.
            return as_raster(picture)
        if (pillow := sys.modules.get("PIL.Image")) and isinstance(picture, pillow.Image):
            from resamp.api.pillow_images import from_pillow

            return from_pillow(picture)
        picture = as_array("the picture", picture, "resize")
    _check_shape(picture.shape)
    if not picture.dtype.isnative:
        picture = picture.astype(native(picture.dtype))
    return Raster(picture, "YXS"[: picture.ndim])


def _check_shape(shape: tuple[int, ...]) -> None:
    is_planar = len(shape) == 3 and shape[0] <= _MOST_SAMPLES < shape[2]
    if len(shape) not in (2, 3) or is_planar or 0 in shape:
        raise ResampError(
            f"a picture is H×W or H×W×C, not {shape_text(shape) or 'one value'}: "
            "put the channels last, or name the axes, as in resamp.Image(x, 'CYX')"
        )
