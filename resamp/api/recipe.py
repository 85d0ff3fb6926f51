"""The class ``Recipe``: one preparation for any number of pictures."""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resamp.api import mappings
from resamp.api.array_arguments import as_array, call_cached, whole_numbers
from resamp.api.image import (
    Data,
    FilePath,
    Image,
    Numbers,
    ensure_writable,
    given_keywords,
    history_of,
)
from resamp.api.opening import open_history
from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import native_dtype
from resamp.core.errors import ResampError
from resamp.core.framing import check_fill_count
from resamp.core.raster import Raster
from resamp.formats.files.catalogue import converter_for
from resamp.formats.files.sources import as_raster, is_source
from resamp.options.geometry import NONZERO, Spans, parse_crop, parse_flip, parse_rotation
from resamp.options.operations import ResizeOptions
from resamp.options.values import AUTO, parse_threads
from resamp.pipeline.planning import Pipeline
from resamp.pipeline.step import Step
from resamp.pipeline.stream import load
from resamp.steps import sizes
from resamp.steps.assembly import Assembly, assemble, require_a_step
from resamp.steps.channels import expand_mean_and_std
from resamp.steps.interpolation import Interpolation

if TYPE_CHECKING:
    from resamp.graph.loading.source import ModelSource

_MOST_SAMPLES = 4
# The height and the width of a picture that has nothing special about its size.
_TYPICAL_LENGTHS = {"Y": 487, "X": 641}


class Recipe:
    """A model's preparation of its pictures, checked once and applied by calling it.

    A recipe pickles, threads may share it, and it is safe in a forked child.

    Parameters
    ----------
    size, shape, scale, spacing, bin, fit, shrink_only, max_side, upright, round : optional
        How large the result is, as in ``Image.resize``.
    mode, antialias, like, coord, nearest_mode, cubic_a, exclude_outside, roi : optional
        The filter and its coordinates, as in ``Image.resize``.
    linear_light, argmax, draft : bool
        As in ``Image.resize``.
    set_spacing, orient, crop, crop_to, margin, flip, color : optional
        The steps before the resize, as in ``Image.convert``.
    extent, multiple, anchor, mean, std, to_layout, fill, nodata, dtype, threads : optional
        The steps after it and the result's type, as in ``Image.convert``.

    Examples
    --------
    >>> prepare = resamp.Recipe("256x256", fit="outside", extent="224x224", std=1, to_layout="CYX")
    >>> prepare("examples/photo.jpg").shape
    (3, 224, 224)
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
        shrink_only: bool = False,
        max_side: int | str | None = None,
        upright: bool = False,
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
        argmax: bool = False,
        draft: bool = False,
        set_spacing: Numbers | None = None,
        orient: str | None = None,
        crop: Numbers | Mapping[str, Any] | None = None,
        crop_to: Data | None = None,
        margin: int | str | None = None,
        flip: str | Sequence[str] | None = None,
        color: str | None = None,
        extent: Numbers | None = None,
        multiple: Numbers | None = None,
        anchor: str | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        to_layout: str | None = None,
        fill: Numbers | None = None,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> None:
        keywords = given_keywords(locals())
        self._threads = parse_threads("threads", keywords.pop("threads", None))
        self._options = options = ResizeOptions(keywords)
        self._keywords = copy.deepcopy({name: keywords[name] for name in options.given})
        self._keywords |= {"threads": self._threads} if self._threads else {}
        require_a_step(options)
        self._assembly = assemble(options, may_warp=True)
        self._steps, self._geometry = self._assembly.steps(), self._assembly.for_geometry()
        if options.size:
            sizes.refuse_lone_size(options.size, "YX")
        counts = (len(each) for each in (options.mean, options.std) if isinstance(each, tuple))
        channels = {"rgb": 3, "bgr": 3, "gray": 1}.get(options.color or "") or max(
            counts, default=1
        )
        expand_mean_and_std(options.mean, options.std, channels)
        if isinstance(options.fill, tuple) and options.color not in (None, "index"):
            check_fill_count(len(options.fill), channels)

    def __call__(
        self,
        picture: Any,
        crop: str | Mapping[str, Any] | None = None,
        flip: str | Sequence[str] | None = None,
        rotate: Numbers | None = None,
        matrix: ArrayLike | None = None,
    ) -> Array:
        """Prepare one picture. It is interpolated once, whatever the steps.

        Parameters
        ----------
        picture : array, tensor, Pillow image, Image, path or bytes
            An array or a tensor is H×W or H×W×C. A file is turned as its EXIF orientation says.
        crop, flip : optional
            This call's crop and flip, in place of the recipe's own.
        rotate : float, optional
            Degrees counter-clockwise about the centre, applied before the crop.
        matrix : array, optional
            A matrix as ``resamp.warp`` takes it, applied before the rotation.

        Returns
        -------
        ndarray
            A new array.

        Examples
        --------
        >>> resamp.Recipe("64x64")("examples/photo.png", crop="300x300+20+50", rotate=10).shape
        (64, 64, 3)
        """
        steps = self._steps
        if not (crop is flip is rotate is matrix is None):
            assembly = _with_crop_and_flip(self._assembly, crop, flip)
            steps = assembly.steps(_make_warp_step(assembly, rotate, matrix))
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
        return ensure_writable(result)

    def mapping(
        self,
        picture: Any,
        crop: str | Mapping[str, Any] | None = None,
        flip: str | Sequence[str] | None = None,
        rotate: Numbers | None = None,
        matrix: ArrayLike | None = None,
    ) -> mappings.Mapping:
        """Return the geometry of a call, with which masks, points and boxes follow the picture.

        Parameters
        ----------
        picture : picture or tuple
            What the call takes, or just its ``(height, width)``.
        crop, flip, rotate, matrix : optional
            As in the call.

        Returns
        -------
        Mapping
            The map from the picture to the result.

        Examples
        --------
        >>> resamp.Recipe("50x50").mapping((100, 100), flip="x").boxes([[0, 0, 20, 40]])
        array([[40.,  0., 50., 20.]])
        """
        assembly = _with_crop_and_flip(self._geometry, crop, flip)
        steps = assembly.unfused_steps(_make_warp_step(assembly, rotate, matrix))
        if isinstance(picture, tuple | list) and np.ndim(picture[:1]) == 1:
            if self._options.crop_to is NONZERO and crop is None:
                raise ResampError(
                    "`crop_to='nonzero'` needs the picture, not just its shape: give it"
                )
            source = _blank_picture(picture)
        else:
            source = _source_of(picture)
        return mappings.Mapping(Pipeline(steps, source, None).grid_chain(), self._threads)

    @classmethod
    def from_config(cls, config: FilePath | Mapping[str, Any]) -> "Recipe":
        """Make the recipe that a published model's configuration describes.

        A setting that a recipe cannot follow is refused.

        Parameters
        ----------
        config : path or dict
            A Hugging Face ``preprocessor_config.json`` or a timm ``config.json``: the file, the
            model's folder, or the file's content.

        Returns
        -------
        Recipe
            One that gives RGB with the channels first.

        Examples
        --------
        >>> config = {"image_processor_type": "ViTImageProcessor", "size": 224}
        >>> resamp.Recipe.from_config(config)("examples/photo.jpg").shape
        (3, 224, 224)
        """
        from resamp.presets.configs import config_keywords

        return cls(**config_keywords(config))

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that were given, so that ``Recipe(**recipe.keywords)`` does the same."""
        return copy.deepcopy(self._keywords)

    def to_onnx(
        self, path: FilePath, model: "ModelSource | None" = None, batch: bool = False
    ) -> None:
        """Write the recipe as an ONNX model whose ``input`` is H×W×3 uint8, of any size.

        Parameters
        ----------
        path : path
            The model's file.
        model : path or ModelProto, optional
            A network that takes the prepared picture. The file then holds both, and has the
            network's outputs.
        batch : bool
            Make the input N×H×W×3.

        Examples
        --------
        >>> resamp.Recipe("32x32", std=1).to_onnx("prepare.onnx")
        >>> resamp.infer_shapes("prepare.onnx")["output"].shape
        (32, 32, 3)
        """
        from resamp.graph.export.model import export_model
        from resamp.graph.files.saving import save_preparation

        options, steps = self._options, self._steps
        if options.crop_to is not None:
            raise ResampError("`crop_to` has no one box for every picture: give `crop`")
        if batch and AUTO in (options.mean, options.std):
            raise ResampError("a `batch` would share one mean and std: give them as numbers")
        if batch and options.to_layout and "Q" not in options.to_layout:
            keywords: dict[str, Any] = self._keywords | {"to_layout": f"Q{options.to_layout}"}
            steps = Recipe(**keywords)._steps
        pipeline = Pipeline(steps, _example_input(options.crop or (), batch), None)
        save_preparation(export_model(list(pipeline.applied_stages()), any_size=True), model, path)

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._keywords.items())
        return f"resamp.Recipe({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        return self._keywords

    def __setstate__(self, keywords: dict[str, Any]) -> None:
        Recipe.__init__(self, **keywords)


def _with_crop_and_flip(assembly: Assembly, crop: Any, flip: Any) -> Assembly:
    """Put a call's crop and flip in place of the recipe's own."""
    if crop is None and flip is None:
        return assembly
    first, spans, letters = assembly[:3]
    if crop is not None:
        first = tuple([step for step in first if not step.reads_values]) if first else first
        spans = parse_crop("crop", crop)
    if flip is not None:
        letters = parse_flip("flip", flip)
    return Assembly(first, spans, letters, *assembly[3:])


def _make_warp_step(assembly: Assembly, rotate: Any, matrix: Any) -> Step | None:
    """Make the step for a call's matrix and rotation. Return None if they move nothing."""
    if rotate is None and matrix is None:
        return None
    from resamp.plans.matrices import to_square_matrix
    from resamp.steps.single_pass import MatrixAndRotation

    option, how = "matrix" if rotate is None else "rotate", assembly.interpolation
    antialias = call_cached(_check_for_warp, how, option)
    if any(step.reads_values for step in assembly.first):
        raise ResampError(f"`{option}` acts before the crop, so `crop_to` has no box: give `crop`")
    angles = () if rotate is None else parse_rotation("rotate", rotate)
    square = None if matrix is None else to_square_matrix(as_array("`matrix`", matrix, "warp"))
    if square is None and not any(degrees % 360 for _, degrees in angles):
        return None
    return MatrixAndRotation(square, angles, antialias)


def _check_for_warp(how: Interpolation, option: str) -> bool:
    """Refuse a filter that a warp lacks, and return whether the warp antialiases."""
    how.refuse_for_warp(option)
    return how.antialiases(how.mode_for(is_labels=False, is_linear_light=False))


def _blank_picture(given: Sequence[Any]) -> Raster:
    """Make a picture of this shape that takes no memory, for a mapping to be planned on."""
    shape = whole_numbers("picture", given) or ()
    _check_shape(shape)
    shape = (*shape, _MOST_SAMPLES)[:3]
    return Raster(np.ndarray(shape, np.uint8, b"\0", strides=(0, 0, 0)), "YXS")


def _example_input(crop: Spans, is_batch: bool) -> Raster:
    """Make a blank RGB picture with room for the crop, or a batch of two, to export a model
    from.
    """
    spans = dict(crop)
    sides = [
        n + sum(abs(end or 0) for end in spans.get(axis, ()))
        for axis, n in _TYPICAL_LENGTHS.items()
    ]
    shape, axes = ((2, *sides, 3), "QYXS") if is_batch else ((*sides, 3), "YXS")
    return Raster(np.broadcast_to(np.uint8(0), shape), axes)


def _source_of(picture: Any) -> Raster:
    """Convert whatever a recipe is called with to a raster."""
    if type(picture) is not np.ndarray:
        if isinstance(picture, Image):
            history = history_of(picture)
            history.refuse_changed_inputs()
            return as_raster(history.result()) if history.calls else history.with_label_guess()
        if is_source(picture) or converter_for(picture):
            return open_history(picture, {}).with_label_guess()
        if (pillow := sys.modules.get("PIL.Image")) and isinstance(picture, pillow.Image):
            from resamp.api.pillow_images import from_pillow

            return from_pillow(picture)
        picture = as_array("the picture", picture, "resize")
    _check_shape(picture.shape)
    if not picture.dtype.isnative:
        picture = picture.astype(native_dtype(picture.dtype))
    return Raster(picture, "YXS"[: picture.ndim])


def _check_shape(shape: tuple[int, ...]) -> None:
    is_planar = len(shape) == 3 and shape[0] <= _MOST_SAMPLES < shape[2]
    if len(shape) not in (2, 3) or is_planar or min(shape) < 1:
        raise ResampError(
            f"a picture is H×W or H×W×C, not {shape_text(shape) or 'one value'}: "
            "put the channels last, or name the axes, as in resamp.Image(x, 'CYX')"
        )
