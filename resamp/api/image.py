"""``Image``: a command is a method, and a flag is a keyword."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resamp.api import streams, writing
from resamp.core import description
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.extras import optional
from resamp.core.raster import Raster
from resamp.formats.files.sources import Source, as_raster, kept_for_later
from resamp.formats.io.atomic import atomic_file
from resamp.pipeline import palettes
from resamp.pipeline.indexing import indexed
from resamp.pipeline.stream import load
from resamp.pipeline.tiler import Chain
from resamp.runtime.threads import checked_threads
from resamp.steps.codes import as_label_codes
from resamp.steps.job import Operation
from resamp.steps.label_maps import with_label_guess
from resamp.steps.resize import Convert, Resize
from resamp.steps.step import Step

FilePath = str | os.PathLike[str]
# A flag's text, or its plain values in the flag's order.
Numbers = str | float | Sequence[float | str | None] | Mapping[str, float | str] | Array
# Where a flag names a file, an image or an array serves too.
Data = Source | Raster | ArrayLike


class Image(Raster):
    """A picture or volume: ``Image(data, axes, geometry=None, metadata=None)``.

    ``data`` is a NumPy, Zarr or Dask array of stored values. ``axes`` has a letter for each of its
    axes: X, Y and Z in space, T for time or frames, C for channels, S for the samples of one pixel
    (RGB), and Q for anything else. The methods give new images, and compute nothing until one is
    written, indexed or made an array.
    """

    # The name that it was opened by, and the absolute path of that file.
    _name: str | None = None
    _path: str | None = None
    # The files that are read lazily, as they were when they were opened.
    _inputs: Mapping[str, tuple[int, int] | None] = {}
    _step: Step | None = None
    # For a palette picture that was loaded: its colours, which still know their codes.
    _colours: Array | LazyArray | None = None

    def resize(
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
    ) -> Image:
        """As ``resamp resize``: linear and antialiased, unless you say otherwise.

        Give one of ``size``, ``scale``, ``spacing`` and ``bin``, which are x first
        (``(640, None)``, ``"640x"``) or by name (``{"z": 1}``), or ``shape``, which has every axis
        in array order. ``mode`` may name a filter for one axis: ``"bspline,z=nearest"``.
        A declared label map takes label mode. ``nodata`` is the stored value that gets no weight:
        by default the file's own, and with ``"none"`` there is none.

        The other keywords are ``convert``'s steps; the resize comes after ``color``.
        """
        return self._then(Resize(**keywords_of(locals(), "threads")), threads)

    def convert(
        self,
        *,
        set_spacing: Numbers | None = None,
        orient: str | None = None,
        crop: Numbers | Mapping[str, Any] | None = None,
        color: str | None = None,
        extent: Numbers | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        to_layout: str | None = None,
        fill: float | str | None = None,
        like: str | None = None,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp convert``: the steps in the order of their keywords, and no filter.

        ``crop`` is ``"100x80+10+20"``, which has the width, height, left
        and top; or by name, ``"x=10:110,c=0"`` or ``{"x": (10, 110), "c": 0}``. ``extent`` crops
        or pads about the centre. ``mean`` and ``std`` have a number for each channel, or one for
        all, or are ``"auto"``; they take 8 and 16 unsigned bits as 0..1.
        """
        return self._then(Convert(**keywords_of(locals(), "threads")), threads)

    def warp(
        self,
        *,
        grid: Data | None = None,
        flow: Data | None = None,
        theta: Data | None = None,
        size: Numbers | None = None,
        reference: Data | None = None,
        transforms: Data | Sequence[Data] = (),
        matrix: Data | None = None,
        rotate: Numbers | None = None,
        deskew: Numbers | None = None,
        expand: bool = False,
        antialias: bool = False,
        set_spacing: Numbers | None = None,
        trust_paths: bool = False,
        mode: str | None = None,
        padding: str | None = None,
        align_corners: bool | None = None,
        fill: float | str | None = None,
        linear_light: bool = False,
        nodata: float | str | None = None,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> Image:
        """As ``resamp gridsample``.

        Give ``grid``, ``flow``, ``theta``, ``reference``, ``matrix``, ``rotate`` or ``deskew``.
        ``transforms`` are in antsApplyTransforms' order. Among them an image is a displacement
        field, and a 4×4 array is a FLIRT matrix, as the same numbers in a file are.
        ``trust_paths`` is ``open``'s, for the files that these keywords name.
        """
        keywords = keywords_of(locals(), "threads")
        from resamp.steps.warp import Warp

        return self._then(Warp(**keywords), threads)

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
        keywords = keywords_of(locals(), "threads")
        from resamp.steps.clip import Clip

        return self._then(Clip(**keywords), threads)

    def write(
        self,
        path: streams.Target,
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
    ) -> writing.Written:
        """Compute the image in tiles, and save it in the format that the path's suffix names.

        The file appears whole or not at all. What the format cannot hold is refused before the
        work, and one ``ResampWarning`` names any metadata that it cannot carry. The result has
        the keys of the commands' ``--json``. ``path`` may be a binary file, with ``format``.

        GPS positions, owners, serial numbers and patient fields are left out of a new file, unless
        ``keep_private`` is set.
        """
        return self._write(**keywords_of(locals()))

    def to_numpy(self) -> Array:
        """The stored values. Real ones are ``scaling``'s slope × these + its intercept."""
        data = self._raster().data
        return (
            np.require(load(data), requirements=["C", "W"]) if isinstance(data, LazyArray) else data
        )

    def to_dask(self) -> Any:
        """The stored values as a lazy Dask array."""
        optional("dask.array", "dask", "to_dask")
        from resamp.pipeline.dask_arrays import from_lazy

        return self.data if hasattr(self.data, "dask") else from_lazy(self._raster().data)

    def to_onnx(self, path: FilePath) -> None:
        """Write the steps that lead to this image as one ONNX model, as ``--emit-onnx`` does."""
        self._raster()
        writing.check_model_path(os.fspath(path), self._inputs, overwrite=True)
        with atomic_file(path) as file:
            file.write(writing.model_bytes(self._step))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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
        return indexed(self._raster().data, index)

    def __repr__(self) -> str:
        return f"<resamp.Image {description.summary(self._sketch)}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A step's image has no data and metadata of its own, since they may have to wait."""
            if name in ("data", "metadata") and self._step:
                return getattr(self._step.job.result, name)
            raise AttributeError(f"'Image' object has no attribute {name!r}")

    @property
    def _sketch(self) -> Raster:
        return self._step.sketch.result if self._step else self

    def _raster(self) -> Raster:
        self._refuse_changed_inputs()
        return as_raster(self)

    def _refuse_changed_inputs(self) -> None:
        for path, then in self._inputs.items():
            if then != _stamp(path):
                raise ResampError(f"{path} has changed or gone since it was opened: open it again")

    def _last(self) -> Step | Raster:
        if self._colours is not None and np.array_equal(self._colours, self.data):  # not edited
            return replace(as_raster(self), data=self._colours)
        return self._step or as_raster(self)

    def _with_label_guess(self) -> Raster:
        """For an image that has no steps."""
        image = self._last()
        assert isinstance(image, Raster)
        # The images of a plate are judged each on its own, when they are written.
        return image if "several_images" in image.metadata else with_label_guess(image, self._path)

    def _then(self, operation: Operation, threads: int | None) -> Image:
        before = self._step or kept_for_later(self._with_label_guess())
        step = Step(operation, before, checked_threads(threads))
        image, result = Image.__new__(Image), step.sketch.result
        inputs = stamps([Chain(step.sketch.source.data).path, *operation.files])
        vars(image).update(
            axes=result.axes, geometry=result.geometry, _name=self._name, _path=self._path
        )
        vars(image).update(_step=step, _inputs=inputs | dict(self._inputs))
        return image

    def _write(self, **keywords: Any) -> writing.Written:
        self._refuse_changed_inputs()
        last = self._last()
        if isinstance(last, Raster) and (keywords.get("levels") or palettes.has_colours(last)):
            last = as_label_codes(self._with_label_guess())
        save = partial(writing.write, last, self._name, self._path, self._inputs)
        return streams.write(save, **({"format": None} | keywords))


def keywords_of(arguments: dict[str, Any], *without: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("self", *without)}


def _stamp(path: str) -> tuple[int, int] | None:
    status = os.stat(path) if os.path.isfile(path) else None
    return status and (status.st_size, status.st_mtime_ns)


def stamps(paths: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    return {os.path.abspath(path): _stamp(path) for path in paths if os.path.exists(path)}
