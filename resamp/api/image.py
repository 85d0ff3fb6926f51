"""The class ``Image``, whose methods are the commands and whose keywords are their flags."""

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
from resamp.api.report import WriteReport
from resamp.core import description
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError, suppress_warnings
from resamp.core.extras import import_optional
from resamp.core.metadata import Metadata
from resamp.core.plan import source_of
from resamp.core.raster import Geometry, HasRaster, Raster
from resamp.formats.common.reductions import find_reduced_levels
from resamp.formats.files.sources import Source, as_raster
from resamp.options.files import OutputOptions
from resamp.options.operations import ClipOptions, ResizeOptions, WarpOptions
from resamp.options.values import parse_threads
from resamp.options.viewing import ViewOptions
from resamp.pipeline.indexing import index_array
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
    """A picture or a volume: an array with named axes, a geometry and metadata.

    The methods return new images, and compute nothing until one is written, indexed or made an
    array. Indexing with numbers and slices computes only what it picks. An image pickles, holds no
    file open, and is refused once its file has changed. A step copies an array that is writable, so
    a later change to that array does not reach the result.

    Parameters
    ----------
    data : array
        The stored values, as a NumPy, Zarr or Dask array.
    axes : str
        A letter for each axis: X, Y and Z for space, T for time or frames, C for channels, S for
        the samples of one pixel (RGB), and Q for anything else.
    geometry : Geometry, optional
        Where the pixels lie.
    metadata : dict, optional
        Further fields, such as ``channel_names``, or ``labels`` to declare a label map.

    Examples
    --------
    >>> image = resamp.Image(np.zeros((4, 60, 80), np.uint16), "ZYX")
    >>> image.resize(scale=0.5)[0].shape
    (30, 40)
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
        """The stored values: the array that was given or read, or else a lazy array."""
        self._history.measure()
        return self._history.data

    @property
    def axes(self) -> str:
        """A letter for each axis, in array order, such as "ZYX"."""
        return self._history.axes

    @property
    def geometry(self) -> Geometry | None:
        """Where the pixels lie in the world; None if the image does not say."""
        return self._outline().geometry

    @property
    def metadata(self) -> Metadata:
        """A dictionary of further fields, such as ``icc``, ``exif`` and ``channel_names``."""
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
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def scaling(self) -> tuple[float, float]:
        """The slope and the intercept: real value = slope × stored value + intercept."""
        return self._outline().scaling

    @property
    def mapping(self) -> mappings.Mapping:
        """The ``Mapping`` from the grid that the image was opened on to its present one. An image
        that went through a grid, a field or a stack of matrices has none.
        """
        return mappings.Mapping(self._history.grid_chain())

    def length(self, axis: str) -> int:
        """Return the length of an axis.

        Parameters
        ----------
        axis : str
            The axis's letter.

        Returns
        -------
        int
            Its length, or 1 if the image has no such axis.

        Examples
        --------
        >>> photo = resamp.open("examples/photo.png")
        >>> photo.length("X"), photo.length("Z")
        (768, 1)
        """
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def resampled(self, data: Any, index_map: Array) -> Image:
        """Wrap values that you have resampled yourself, so that geometry and metadata follow.

        Parameters
        ----------
        data : array
            The new values, with this image's axes.
        index_map : array
            The 4×4 matrix that takes a new index (x, y, z, 1) to the old one.

        Returns
        -------
        Image
            The new values on the new grid.

        Examples
        --------
        >>> brain = resamp.read("examples/brain.nii.gz")
        >>> coarse = brain.resampled(brain.data[::2, ::2, ::2], np.diag([2, 2, 2, 1]))
        >>> coarse.geometry.spacing[0] / brain.geometry.spacing[0]
        2.0
        """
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
        """Resize the image, as ``resamp resize`` does: linear and antialiased by default.

        Give one of ``size``, ``shape``, ``scale``, ``spacing`` and ``bin``. Each takes its flag's
        text, or the same numbers as a tuple, or a dictionary by axis, such as ``{"z": 1}``.

        Parameters
        ----------
        size : str or tuple, optional
            The lengths in pixels, x first: ``"640x480"``, ``(640, None)``.
        shape : tuple, optional
            The length of every axis, in array order.
        scale : float or tuple, optional
            A factor for all spatial axes, or up to three with x first. A longer tuple, or text with
            commas, has one for every axis in array order.
        spacing : float, str or tuple, optional
            The voxel size, x first: ``1``, ``"0.2um"``, or ``"iso"`` for the finest side.
        bin : int or tuple, optional
            The block, x first, whose mean becomes one pixel.
        fit : str, optional
            ``"inside"`` or ``"outside"`` keeps the aspect ratio, within ``size`` or covering it.
        shrink_only : bool
            Never enlarge to reach ``size``.
        max_side : int, optional
            With ``fit="outside"``, the most that the longer side may be.
        upright : bool
            Resample an oblique or tilted volume so that its axes are parallel to the world's.
        round : str, optional
            How ``scale`` and ``spacing`` come to a length: floor (the default), nearest or ceil.
        mode : str, optional
            The filter: nearest, linear, cubic, area, lanczos, bspline or label. One axis may have
            its own, as in ``"bspline,z=nearest"``. The default for a label map is label.
        antialias : bool, optional
            Widen the filter when shrinking. It is on, except with nearest or ``like``.
        like : str, optional
            The library whose convention to follow, such as ``"pillow"`` or ``"torchvision"``.
        coord, nearest_mode, cubic_a, exclude_outside : optional
            ONNX's coordinate_transformation_mode, nearest_mode, cubic_coeff_a and exclude_outside.
        roi : tuple, optional
            ONNX's crop: the starts and then the ends, as fractions of the axes in array order.
        linear_light : bool
            Take the values as sRGB, and filter them as light.
        argmax : bool
            Take the channels as class scores, and return the label of the largest.
        draft : bool
            Read a JPEG or a pyramid at the smallest size that is large enough.
        set_spacing, orient, crop, crop_to, margin, flip, color : optional
            The steps of ``convert`` that come before the resize.
        extent, multiple, anchor, mean, std, to_layout : optional
            The steps of ``convert`` that come after it.
        fill, nodata, dtype, threads : optional
            As in ``convert``.

        Returns
        -------
        Image
            The lazy result.

        Examples
        --------
        >>> resamp.open("examples/photo.png").resize("300x", mode="cubic").shape
        (200, 300, 3)
        """
        return self._with_call(
            assemble_resize(ResizeOptions(given_keywords(locals(), "threads"))), threads
        )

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
        """Crop, pad, reorient or normalise the image without a filter, as ``resamp convert`` does.

        The steps run in the order of their parameters.

        Parameters
        ----------
        set_spacing : str or tuple, optional
            The voxel size to state, x first, such as ``"0.1x0.1x0.5um"``.
        orient : str, optional
            Where x, y and z are to point to, such as ``"RAS"``.
        crop : str or dict, optional
            ``"100x80+10+20"``, which is the width, height, left and top; or ranges and indices by
            axis, as in ``"x=10:110,c=0"`` or ``{"x": (10, 110), "c": 0}``.
        crop_to : str, path, Image or array, optional
            ``"nonzero"``, or a mask: crop to the box around it. Its values are read at once.
        margin : int or str, optional
            Pixels, or a length such as ``"10mm"``, by which to widen that box.
        flip : str, optional
            The axes to mirror, such as ``"x"`` or ``"x,y"``.
        color : str, optional
            rgb, bgr or gray; or index for a palette's codes.
        extent : str or tuple, optional
            The size to crop or pad to, x first.
        multiple : int or tuple, optional
            Pad each spatial axis up to a multiple of this.
        anchor : str, optional
            Where the image sits in the extent, such as ``"top-left"``. By default it is centred.
        mean, std : float, tuple or str, optional
            Return (value − mean) / std as float32. Each is one number, a number for each channel,
            or ``"auto"``. An unsigned picture's values count as 0 to 1.
        to_layout : str, optional
            The result's axes, such as ``"CYX"`` or ``"NCHW"``.
        fill : float, tuple or str, optional
            The value of padding and of what lies under alpha: one, one for each channel, or
            ``"mean"``.
        like : str, optional
            The library whose way of loading colours and placing the extent to follow.
        nodata : float or str, optional
            The stored value that marks missing samples. By default it is the file's own, and with
            ``"none"`` there is none.
        dtype : dtype, optional
            The result's type. Values are rounded and saturated, never rescaled.
        threads : int, optional
            The number of threads. By default it is that of the CPUs available.

        Returns
        -------
        Image
            The lazy result.

        Examples
        --------
        >>> resamp.open("examples/photo.png").convert(crop="100x80+10+20", to_layout="CYX").shape
        (3, 80, 100)
        """
        return self._with_call(
            assemble_steps(ResizeOptions(given_keywords(locals(), "threads"))), threads
        )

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
        """Warp the image, as ``resamp gridsample`` does.

        Give one of ``grid``, ``flow``, ``theta`` and ``reference``; or any of ``matrix``,
        ``deskew`` and ``rotate``, which act in that order. Where the command takes a file, an image
        or an array serves too.

        Parameters
        ----------
        grid : path or array, optional
            An ONNX grid of points from −1 to 1, x first.
        flow : path or array, optional
            Displacements in voxels, x first: output p samples p + flow[p].
        theta : path or array, optional
            An AffineGrid matrix.
        size, spacing, upright : optional
            Another grid over the result's field of view, as in ``resize``. With ``theta``, or with
            ``matrix`` alone, ``size`` is that of the output that the map counts in.
        reference : path or Image, optional
            The image whose grid the result gets, in physical space.
        transforms : list
            Registration transforms, in the order of antsApplyTransforms. Each is a file, an image
            of displacements, a SimpleITK transform, or a 4×4 array, which is a FLIRT matrix.
        matrix : path, array or dict, optional
            The map from an output pixel to an input pixel, x first. Stacks of matrices for the
            channels and the time points are ``{"c": stack, "t": stack}``.
        rotate : float or dict, optional
            Degrees counter-clockwise about the centre, or by axis, as in ``{"x": 10}``.
        deskew : float or dict, optional
            The angle of a stage-scanned light sheet, in degrees.
        expand : bool
            Grow the output to hold all of the input.
        antialias : bool
            Widen the filter where the map shrinks.
        set_spacing : str or tuple, optional
            The input's voxel size, where the file has none or a wrong one.
        trust_paths : bool
            As in ``open``, for the files that these keywords name.
        mode : str, optional
            The filter: nearest, linear, cubic, lanczos, bspline or label.
        padding : str, optional
            What lies outside the input: zeros (the default), border or reflection.
        align_corners : bool, optional
            Whether −1 and 1 are the centres of the corner pixels, and not their outer edges.
        fill : float or tuple, optional
            The value outside the input, or one for each channel.
        argmax, linear_light, nodata, dtype, threads : optional
            As in ``resize``.

        Returns
        -------
        Image
            The lazy result.

        Examples
        --------
        >>> brain = resamp.open("examples/brain.nii.gz")
        >>> steps = ["examples/warp.nii.gz", "examples/affine.mat"]
        >>> brain.warp(reference="examples/reference.nii.gz", transforms=steps).shape
        (64, 96, 80)
        """
        options = WarpOptions(given_keywords(locals(), "threads"))
        from resamp.steps.warp_assembly import assemble_warp

        return self._with_call(assemble_warp(options), threads)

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
        """Clip the values, as ``resamp clip`` does. The bounds are in real units.

        Parameters
        ----------
        min, max : float, optional
            The lower and the upper bound.
        percentile : tuple, optional
            Two percentiles to take as the bounds. They are found when the values or the metadata
            are first needed.
        per_channel : bool
            Find the percentiles of each channel alone.
        window : tuple, optional
            A CT window's level and width: ``(40, 400)`` is −160 to 240.
        rescale : bool
            Map the bounds onto the type's range, or onto 0 to 1 for floats.
        nodata, dtype, threads : optional
            As in ``convert``.

        Returns
        -------
        Image
            The lazy result.

        Examples
        --------
        >>> resamp.Image(np.int16([[-900, 40, 900]]), "YX").clip(window=(40, 400)).to_numpy()
        array([[-160,   40,  240]], dtype=int16)
        """
        return self._with_call(
            assemble_clip(ClipOptions(given_keywords(locals(), "threads"))), threads
        )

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
        """Draw a picture to look at, as ``resamp view`` does. A notebook shows an image this way.

        Parameters
        ----------
        at : str or dict, optional
            The voxel that the planes pass through, and the time point or the one channel to show,
            such as ``{"z": 12, "t": 3}``. By default the planes pass through the centre.
        project : str, optional
            ``"max"`` or ``"mean"``, for projections in place of planes.
        overlay : path or Image, optional
            A label map to outline.
        against : path or Image, optional
            Another image, to show in a checkerboard with this one.
        window : tuple, optional
            The level and the width of the values from black to white.
        size : str or tuple, optional
            The picture's width or height or both, such as ``"800x"``.
        threads : int, optional
            The number of threads. By default it is that of the CPUs available.

        Returns
        -------
        Image
            A lazy 8-bit RGB picture.

        Examples
        --------
        >>> resamp.open("examples/ct.nii.gz").view(window=(40, 400), size="900x300").shape
        (300, 900, 3)
        """
        options = ViewOptions(given_keywords(locals(), "threads"))
        from resamp.viewing.step import assemble_view

        return self._with_call(assemble_view(options), threads)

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
    ) -> WriteReport:
        """Compute the image in tiles, and save it in the format that the path's suffix names.

        The file appears whole or not at all. What the format cannot hold is refused before the
        work, and one ``ResampWarning`` names any metadata that it cannot carry.

        Parameters
        ----------
        path : path or binary file
            Where to write.
        format : str, optional
            The suffix, such as ``"png"``, where ``path`` is an open file.
        overwrite : bool
            Replace an output that exists.
        keep_private : bool
            Also carry GPS positions, owners, serial numbers and patient fields.
        quality : int, optional
            The quality of a lossy format, from 1 to 100.
        compression : str or int, optional
            The compression, such as ``"zstd"``.
        levels : int or str, optional
            The number of pyramid levels, the full size included, or ``"auto"``.
        pyramid : str, optional
            The axes that the levels halve: all, xy or iso.
        chunks : str or tuple, optional
            The size of Zarr chunks or TIFF tiles. A tuple has every axis, in array order.
        zarr_version : str, optional
            The version of OME-Zarr: ``"0.5"`` (the default) or ``"0.4"``.
        resume : bool
            Finish an interrupted Zarr output of the same job.
        max_memory : int or str, optional
            A bound on the process's peak memory, such as ``"400M"``.
        scheduler : str or Client, optional
            The Dask cluster that computes a Zarr output.
        emit_onnx : path, optional
            Also write the steps as an ONNX model.
        dry_run : bool
            Check and describe the job, but write nothing.
        threads : int, optional
            The number of threads. By default it is that of the CPUs available.

        Returns
        -------
        dict
            What the commands print with ``--json``.

        Examples
        --------
        >>> report = resamp.open("examples/photo.png").resize("300x").write("small.jpg", quality=85)
        >>> report["output"]["shape"]
        [200, 300, 3]
        """
        options = OutputOptions(given_keywords(locals(), "path"))
        from resamp.api import writing

        return writing.write(self._history, path, options)

    def to_numpy(self) -> Array:
        """Compute the stored values. The real ones are ``scaling``'s slope × these + its intercept.

        Returns
        -------
        ndarray
            The values, which ``np.asarray(image)`` gives too.

        Examples
        --------
        >>> resamp.open("examples/photo.png").to_numpy().dtype
        dtype('uint8')
        """
        data = self._values()
        return ensure_writable(load(data)) if isinstance(data, LazyArray) else data

    def to_dask(self) -> Any:
        """Wrap the stored values in a lazy Dask array.

        Returns
        -------
        dask.array.Array
            An array whose chunks are computed on demand.

        Examples
        --------
        >>> resamp.open("examples/cells.ome.tif").to_dask().max(axis=0).compute().shape
        (2, 128, 160)
        """
        import_optional("dask.array", "dask", "to_dask")
        from resamp.pipeline.dask_arrays import from_lazy

        return self.data if hasattr(self.data, "dask") else from_lazy(self._values())

    def to_xarray(self, lazy: bool = False) -> Any:
        """Convert the image to a ``DataArray``, with the geometry as its coordinates.

        An oblique image's coordinates are distances along its axes, and the attributes ``origin``
        and ``direction`` take them to the world. Slicing in xarray keeps the geometry true.

        Parameters
        ----------
        lazy : bool
            Wrap a Dask array, and compute nothing now.

        Returns
        -------
        xarray.DataArray
            The real values.

        Examples
        --------
        >>> resamp.open("examples/cells.ome.tif").to_xarray().sel(c="nuclei").dims
        ('z', 'y', 'x')
        """
        from resamp.formats.libraries import xarray_images

        def values_of(raster: Raster) -> Any:
            image = image_of(History(raster))
            return image.to_dask() if lazy else image.to_numpy()

        return xarray_images.from_raster(self.__raster__(), values_of)

    def to_nibabel(self) -> Any:
        """Convert the image to nibabel's, with the header that a NIfTI file of it would get.

        Returns
        -------
        nibabel.Nifti1Image
            The real values, with x as the first axis.

        Examples
        --------
        >>> resamp.open("examples/brain.nii.gz").to_nibabel().shape
        (72, 80, 40)
        """
        from resamp.formats.libraries import nibabel_images

        return nibabel_images.from_raster(self.__raster__())

    def to_sitk(self) -> Any:
        """Convert the image to a SimpleITK image, placed in LPS and in millimetres.

        Returns
        -------
        SimpleITK.Image
            The real values. Channels become the components of a pixel.

        Examples
        --------
        >>> resamp.open("examples/brain.nii.gz").resize(spacing=4).to_sitk().GetSize()
        (45, 50, 35)
        """
        from resamp.formats.libraries import simpleitk_images

        return simpleitk_images.from_raster(self.__raster__())

    def to_onnx(self, path: FilePath) -> None:
        """Write the steps that lead to this image as one ONNX model, as ``--emit-onnx`` does.

        Parameters
        ----------
        path : path
            The model's file.

        Examples
        --------
        >>> photo = resamp.read("examples/photo.png")
        >>> photo.resize("300x200").to_onnx("resize.onnx")
        >>> resamp.run("resize.onnx", photo.data)["output"].shape
        (200, 300, 3)
        """
        from resamp.api import writing
        from resamp.formats.io.atomic import atomic_file

        self._history.refuse_changed_inputs()
        writing.check_model_path(os.fspath(path), self._history.inputs, overwrite=True)
        with atomic_file(path) as file:
            file.write(writing.serialise_model(self._history))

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
        """Index the image as NumPy would. Numbers and slices compute only what they pick."""
        return index_array(self._values(), index)

    def __repr__(self) -> str:
        return f"<resamp.Image {description.summary_text(self._outline())}>"

    def _repr_png_(self) -> bytes | None:
        """Draw the picture that a notebook shows. With None, it shows the text of ``repr``."""
        import PIL.Image

        file = io.BytesIO()
        try:
            data = self.__raster__().data
            if source_of(data).nbytes > _MOST_READ_FOR_NOTEBOOK and not find_reduced_levels(data):
                return None
            with suppress_warnings():
                picture = PIL.Image.fromarray(self.view().to_numpy())
        except ResampError:
            return None
        picture.save(file, "PNG", compress_level=1)
        return file.getvalue()

    def __raster__(self) -> Raster:
        """Return the image as a raster whose values are ready to be read."""
        self._history.refuse_changed_inputs()
        self._history.measure()
        return as_raster(self._outline())

    def _outline(self) -> Raster:
        """Describe the image without a pass over its values."""
        return self._history.outline() if self._history.calls else self._history.source

    def _values(self) -> Array | LazyArray:
        """Return the stored values, lazy or not, after checking that their files are unchanged."""
        history = self._history
        history.refuse_changed_inputs()
        history.measure()
        return history.data if history.calls else as_raster(history.source).data

    def _with_call(self, operation: Operation, threads: int | None) -> Image:
        return image_of(self._history.with_call(operation, parse_threads("threads", threads)))


def image_of(history: History) -> Image:
    """Wrap a history in an ``Image``, without the copy of metadata that the constructor makes."""
    image = Image.__new__(Image)
    image._history = history
    return image


def history_of(image: Image) -> History:
    return image._history


def ensure_writable(values: Array) -> Array:
    """Return the array itself if it is writable and in C order, and otherwise such a copy."""
    flags = values.flags
    return values if flags.c_contiguous and flags.writeable else np.array(values, order="C")


def given_keywords(arguments: dict[str, Any], *without: str) -> dict[str, Any]:
    """Collect the arguments that are not None from a function's ``locals()``, but for those
    named.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in ("self", *without):
        given.pop(name, None)
    return given
