"""``Image``: a command is a method, and a flag is a keyword."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resamp.api import mappings
from resamp.api.history import History
from resamp.api.report import Written
from resamp.core import description
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError, quietly
from resamp.core.extras import optional
from resamp.core.metadata import Metadata
from resamp.core.plan import source_of
from resamp.core.raster import Geometry, HasRaster, Raster
from resamp.formats.common.reductions import reductions
from resamp.formats.files.sources import Source, as_raster
from resamp.options.files import OutputOptions
from resamp.options.operations import ClipOptions, ResizeOptions, WarpOptions
from resamp.options.values import parse_threads
from resamp.options.viewing import ViewOptions
from resamp.pipeline.indexing import indexed
from resamp.pipeline.step import Operation
from resamp.pipeline.stream import load
from resamp.steps.assembly import assemble_clip, assemble_resize, assemble_steps

FilePath = str | os.PathLike[str]
# A flag's text, or its plain values in the flag's order.
Numbers = str | float | Sequence[float | str | None] | Mapping[str, float | str] | Array
# Where a flag names a file, an image or an array serves too.
Data = Source | HasRaster | ArrayLike
# In bytes. A notebook's cell must not wait for a larger source that has no pyramid.
_MOST_READ_FOR_NOTEBOOK = 4 << 30


class Image(HasRaster):
    """A picture or volume: ``Image(data, axes, geometry=None, metadata=None)``.

    ``data`` is a NumPy, Zarr or Dask array of stored values. ``axes`` has a letter for each of its
    axes: X, Y and Z in space, T for time or frames, C for channels, S for the samples of one pixel
    (RGB), and Q for anything else. The methods give new images, and compute nothing until one is
    written, indexed or made an array.
    """

    __slots__ = ("_history",)

    def __init__(
        self,
        data: Any,
        axes: str,
        geometry: Geometry | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._history = History(Raster(data, axes, geometry, metadata))

    @property
    def data(self) -> Any:
        """The stored values: the array that was given or read, or else a lazy one."""
        self._history.measure()
        return self._history.data

    @property
    def axes(self) -> str:
        return self._history.axes

    @property
    def geometry(self) -> Geometry | None:
        return self._outline().geometry

    @property
    def metadata(self) -> Metadata:
        self._history.measure()
        return self._outline().metadata

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, in array order."""
        return tuple(self._history.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values."""
        return self._history.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scaling(self) -> tuple[float, float]:
        """The slope and intercept that take stored values to real ones."""
        return self._outline().scaling

    @property
    def mapping(self) -> mappings.Mapping:
        """From the grid that the image was opened or made on to this one's."""
        return mappings.Mapping(self._history.grid_chain())

    def length(self, axis: str) -> int:
        """The length of the axis with this letter; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def resampled(self, data: Any, index_map: Array) -> Image:
        """This image on another grid. The 4×4 map takes a new index (x, y, z, 1) to an old one."""
        self._history.measure()
        return image_of(History(self._outline().resampled(data, index_map)))

    def resize(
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
    ) -> Image:
        """As ``resamp resize``: linear and antialiased, unless you say otherwise.

        Give one of ``size``, ``scale``, ``spacing`` and ``bin``, which are x first
        (``(640, None)``, ``"640x"``) or by name (``{"z": 1}``), or ``shape``, which has every axis
        in array order. ``mode`` may name a filter for one axis: ``"bspline,z=nearest"``.
        A declared label map takes label mode. ``nodata`` is the stored value that gets no weight:
        by default the file's own, and with ``"none"`` there is none.

        The other keywords are ``convert``'s steps; the resize comes after ``color``.
        """
        return self._then(assemble_resize(ResizeOptions(keywords_of(locals(), "threads"))), threads)

    def convert(
        self,
        *,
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
        like: str | None = None,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp convert``: the steps in the order of their keywords, and no filter.

        ``crop`` is ``"100x80+10+20"``, which has the width, height, left and top; or by name,
        ``"x=10:110,c=0"`` or ``{"x": (10, 110), "c": 0}``. ``crop_to`` is ``"nonzero"`` or a mask,
        whose values are read at once. ``extent`` crops or pads about the centre, or from an
        ``anchor``. ``mean`` and ``std`` have a number for each channel, or one for all, or are
        ``"auto"``; they take 8 and 16 unsigned bits as 0..1.
        """
        return self._then(assemble_steps(ResizeOptions(keywords_of(locals(), "threads"))), threads)

    def warp(
        self,
        *,
        grid: Data | None = None,
        flow: Data | None = None,
        theta: Data | None = None,
        size: Numbers | None = None,
        spacing: Numbers | None = None,
        upright: bool = False,
        reference: Data | None = None,
        transforms: Data | Sequence[Data] = (),
        matrix: Data | Mapping[str, Data] | Sequence[FilePath] | None = None,
        rotate: Numbers | None = None,
        deskew: Numbers | None = None,
        expand: bool = False,
        antialias: bool = False,
        set_spacing: Numbers | None = None,
        trust_paths: bool = False,
        mode: str | None = None,
        padding: str | None = None,
        align_corners: bool | None = None,
        fill: Numbers | None = None,
        argmax: bool = False,
        linear_light: bool = False,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp gridsample``.

        Give ``grid``, ``flow``, ``theta`` or ``reference``; or any of ``matrix``, ``deskew`` and
        ``rotate``, which act in that order. ``matrix`` may be ``{"c": stack, "t": stack}``.
        ``spacing``, ``size`` and ``upright`` lay another grid over the result's field of view.
        ``transforms`` are in antsApplyTransforms' order. Among them an image is a displacement
        field, and a 4×4 array is a FLIRT matrix, as the same numbers in a file are.
        ``trust_paths`` is ``open``'s, for the files that these keywords name.
        """
        options = WarpOptions(keywords_of(locals(), "threads"))
        from resamp.steps.warp_assembly import assemble_warp

        return self._then(assemble_warp(options), threads)

    def clip(
        self,
        min: float | str | None = None,
        max: float | str | None = None,
        *,
        percentile: Numbers | None = None,
        per_channel: bool = False,
        window: Numbers | None = None,
        rescale: bool = False,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp clip``. Give ``min`` or ``max``, ``percentile`` or ``window``, in real units.

        Percentiles are found when the values or the metadata are first needed: with
        ``per_channel``, those of each channel alone.
        """
        return self._then(assemble_clip(ClipOptions(keywords_of(locals(), "threads"))), threads)

    def view(
        self,
        *,
        at: str | Mapping[str, int] | None = None,
        project: str | None = None,
        overlay: Data | None = None,
        against: Data | None = None,
        window: Numbers | None = None,
        size: Numbers | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp view``: an 8-bit RGB picture to look at, with three planes of a volume.

        ``overlay`` is a label map to outline, and ``against`` an image to show in a checkerboard.
        """
        options = ViewOptions(keywords_of(locals(), "threads"))
        from resamp.viewing.step import assemble_view

        return self._then(assemble_view(options), threads)

    def write(
        self,
        path: FilePath | IO[bytes],
        *,
        format: str | None = None,
        overwrite: bool = True,
        keep_private: bool = False,
        quality: int | str | None = None,
        compression: str | int | None = None,
        levels: int | str | None = None,
        pyramid: str | None = None,
        chunks: Numbers | None = None,
        zarr_version: str | None = None,
        resume: bool = False,
        max_memory: int | str | None = None,
        scheduler: Any = None,
        emit_onnx: FilePath | None = None,
        dry_run: bool = False,
        threads: int | None = None,
    ) -> Written:
        """Compute the image in tiles, and save it in the format that the path's suffix names.

        The file appears whole or not at all. What the format cannot hold is refused before the
        work, and one ``ResampWarning`` names any metadata that it cannot carry. The result has
        the keys of the commands' ``--json``. ``path`` may be a binary file, with ``format``.

        GPS positions, owners, serial numbers and patient fields are left out of a new file, unless
        ``keep_private`` is set.
        """
        options = OutputOptions(keywords_of(locals(), "path"))
        from resamp.api import writing

        return writing.write(self._history, path, options)

    def to_numpy(self) -> Array:
        """The stored values. Real ones are ``scaling``'s slope × these + its intercept."""
        data = self._values()
        return writable(load(data)) if isinstance(data, LazyArray) else data

    def to_dask(self) -> Any:
        """The stored values as a lazy Dask array."""
        optional("dask.array", "dask", "to_dask")
        from resamp.pipeline.dask_arrays import from_lazy

        return self.data if hasattr(self.data, "dask") else from_lazy(self._values())

    def to_xarray(self, lazy: bool = False) -> Any:
        """The real values as a ``DataArray``, with the geometry as its coordinates.

        With ``lazy`` it wraps a Dask array.
        """
        from resamp.formats.libraries import xarray_images

        def values_of(raster: Raster) -> Any:
            image = image_of(History(raster))
            return image.to_dask() if lazy else image.to_numpy()

        return xarray_images.from_raster(self.__raster__(), values_of)

    def to_nibabel(self) -> Any:
        """The real values as a ``Nifti1Image``, with the header that a NIfTI file would get."""
        from resamp.formats.libraries import nibabel_images

        return nibabel_images.from_raster(self.__raster__())

    def to_sitk(self) -> Any:
        """The real values as a SimpleITK image, placed in LPS and in millimetres."""
        from resamp.formats.libraries import simpleitk_images

        return simpleitk_images.from_raster(self.__raster__())

    def to_onnx(self, path: FilePath) -> None:
        """Write the steps that lead to this image as one ONNX model, as ``--emit-onnx`` does."""
        from resamp.api import writing
        from resamp.formats.io.atomic import atomic_file

        self._history.refuse_changed_inputs()
        writing.check_model_path(os.fspath(path), self._history.inputs, overwrite=True)
        with atomic_file(path) as file:
            file.write(writing.model_bytes(self._history))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an image with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        is_held = isinstance(self.data, np.ndarray)
        return np.array(self.to_numpy(), dtype, copy=copy if is_held else None)

    def __getitem__(self, index: Any) -> Any:
        """As NumPy's. Only the box that numbers and slices pick is read and computed."""
        return indexed(self._values(), index)

    def __repr__(self) -> str:
        return f"<resamp.Image {description.summary(self._outline())}>"

    def _repr_png_(self) -> bytes | None:
        """The picture that a notebook shows. With None, it shows the text of ``repr`` instead."""
        import PIL.Image

        file = io.BytesIO()
        try:
            data = self.__raster__().data
            if source_of(data).nbytes > _MOST_READ_FOR_NOTEBOOK and not reductions(data):
                return None
            with quietly():
                picture = PIL.Image.fromarray(self.view().to_numpy())
        except ResampError:
            return None
        picture.save(file, "PNG", compress_level=1)
        return file.getvalue()

    def __raster__(self) -> Raster:
        self._history.refuse_changed_inputs()
        self._history.measure()
        return as_raster(self._outline())

    def _outline(self) -> Raster:
        return self._history.outline() if self._history.calls else self._history.source

    def _values(self) -> Array | LazyArray:
        history = self._history
        history.refuse_changed_inputs()
        history.measure()
        return history.data if history.calls else as_raster(history.source).data

    def _then(self, operation: Operation, threads: int | None) -> Image:
        return image_of(self._history.then(operation, parse_threads("threads", threads)))


def image_of(history: History) -> Image:
    image = Image.__new__(Image)
    image._history = history
    return image


def history_of(image: Image) -> History:
    return image._history


def writable(values: Array) -> Array:
    """The array if it is in C order and may be changed, and else such a copy."""
    flags = values.flags
    return values if flags.c_contiguous and flags.writeable else np.array(values, order="C")


def keywords_of(arguments: dict[str, Any], *without: str) -> dict[str, Any]:
    """Those of a function's arguments that were given, from its ``locals()``."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in ("self", *without):
        given.pop(name, None)
    return given
