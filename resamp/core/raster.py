"""``Raster``, the library's internal image: an array with its axes, geometry and metadata."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import full_range
from resamp.core.metadata import (
    Metadata,
    ValueChange,
    drop_mismatched_lists,
    regrid_metadata,
    revalue_metadata,
)
from resamp.core.regrid import Regrid

# The slope and intercept of an image whose stored values are its real ones.
UNSCALED = (1.0, 0.0)
_MM_PER_INCH = 25.4
# The relative and the absolute tolerance within which two affines count as the same.
_AFFINE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the centres of an image's pixels lie in the world.

    Parameters
    ----------
    affine : ndarray
        The 4×4 matrix from an index (x, y, z, 1) to the world. In a picture, z is 0.
    unit : str, optional
        The world's unit, such as ``"mm"`` or ``"um"``.
    space : str, optional
        ``"RAS"`` if the world is a patient's, whatever frame the file used.

    Examples
    --------
    >>> resamp.Geometry(np.diag([0.5, 0.5, 2, 1]), "um").spacing
    (0.5, 0.5, 2.0)
    """

    affine: Array
    unit: str | None = None
    space: str | None = None

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a voxel along x, y and z."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def origin(self) -> tuple[float, ...]:
        """The centre of the first voxel."""
        return tuple(self.affine[:3, 3].tolist())


def world_unit(geometry: Geometry) -> str | None:
    """Return a geometry's unit. A patient's world that states none is in millimetres."""
    return geometry.unit or ("mm" if geometry.space else None)


@dataclass(eq=False, init=False, repr=False, slots=True)
class Raster:
    """An array with its axes, its geometry and its metadata. Methods return changed copies.

    ``axes`` has a letter for each axis of the data: X, Y and Z in space, T for time, C for
    channels, S for the samples of one pixel, and Q for anything else.
    """

    data: Array | LazyArray
    axes: str
    geometry: Geometry | None
    metadata: Metadata

    def __init__(
        self,
        data: Any,
        axes: str,
        geometry: Geometry | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.data, self.axes, self.geometry = data, axes, geometry
        self.metadata = Metadata(metadata or ())

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, in array order."""
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values."""
        return self.data.dtype

    def length(self, axis: str) -> int:
        """The length of the axis with this letter; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def scaling(self) -> tuple[float, float]:
        """The slope and intercept that take stored values to real ones."""
        slope, intercept = self.metadata.scaling or UNSCALED
        return slope, intercept

    def resampled(self, data: Array | LazyArray, index_map: Array) -> Raster:
        """Return this image with data on another grid, and its geometry and metadata updated.

        The 4×4 ``index_map`` takes a new index (x, y, z, 1) to an old one.
        """
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return self._with_grid(data, geometry, np.asarray(index_map), None)

    def with_window(self, data: Array | LazyArray, starts: Mapping[str, int]) -> Raster:
        """Return this image with data that are a crop of it, or a padded version.

        ``starts`` gives the old index of the first new pixel, by axis letter.
        """
        index_map = np.eye(4)
        index_map[:3, 3] = [starts.get(axis, 0) for axis in "XYZ"]
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return self._with_grid(data, geometry, index_map, None, starts)

    def with_grid_of(self, data: Array | LazyArray, reference: Raster) -> Raster:
        """Return this image with data that were resampled onto the grid of ``reference``."""
        return self._with_grid(data, reference.geometry, None, reference.metadata)

    def _with_grid(
        self,
        data: Array | LazyArray,
        geometry: Geometry | None,
        index_map: Array | None,
        reference: Metadata | None,
        starts: Mapping[str, int] | None = None,
    ) -> Raster:
        result = self.with_data(data)
        grid = Regrid(self.lengths, result.lengths, index_map, starts=starts)
        result.geometry = geometry
        result.metadata = regrid_metadata(
            drop_mismatched_lists(result.metadata, grid.before), grid, reference
        )
        return result

    def with_data(self, data: Array | LazyArray) -> Raster:
        """Return this image with other data, on the same grid and in the same units."""
        result = Raster(data, self.axes, self.geometry, self.metadata)
        if data.dtype != self.data.dtype:
            result.metadata.pop("bits", None)
            result.metadata.pop("has_white", None)
        return result

    def with_real_values(
        self, data: Array | LazyArray, gain: ArrayLike = 1.0, offset: ArrayLike = 0.0
    ) -> Raster:
        """Return this image with converted values on the same grid, and its metadata updated.

        ``data`` must be ``gain`` × this image's real values + ``offset``. Each of those is one
        number, or has one for each channel.
        """
        change = ValueChange(self.scaling, np.ravel(gain), np.ravel(offset), data.dtype)
        return replace(self, data=data, metadata=revalue_metadata(self.metadata, change))

    def with_metadata(self, **fields: Any) -> Raster:
        """Return a copy with these metadata fields added or replaced."""
        return Raster(self.data, self.axes, self.geometry, {**self.metadata, **fields})

    @property
    def lengths(self) -> dict[str, int]:
        """The length of each axis, by its letter."""
        return dict(zip(self.axes, self.shape, strict=False))

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        """The positions of X, Y and Z among the array's axes."""
        return tuple(axis for axis, letter in enumerate(self.axes) if letter in "XYZ")

    @property
    def alpha_index(self) -> int | None:
        """The index along S of the sample that the file declares to be alpha, if any."""
        if "alpha" not in self.metadata or self.length("S") < 2:
            return None
        return int(self.metadata.get("alpha_index", self.length("S") - 1))

    @property
    def full_scale(self) -> float:
        """The value of full white, and of full opacity."""
        bits = self.metadata.get("bits")
        return 2**bits - 1 if bits and self.dtype == np.uint16 else full_range(self.dtype)[1]

    @property
    def nifti_forms(self) -> dict[str, tuple[int, Array]]:
        """NIfTI's sform and qform, or nothing if the geometry no longer matches the first."""
        forms = self.metadata.forms or {}
        if not forms or not self.geometry:
            return {}
        _, affine = next(iter(forms.values()))
        is_current = np.allclose(affine, self.geometry.affine, _AFFINE_TOLERANCE, _AFFINE_TOLERANCE)
        return forms if is_current else {}

    @property
    def is_label_map(self) -> bool:
        return bool(self.metadata.labels or self.metadata.looks_like_labels)

    @property
    def calibrated_axes(self) -> str:
        """Those of X, Y and Z whose spacing was measured, and is not a placeholder of 1."""
        if (geometry := self.measured_geometry()) is None:
            return ""
        unknown = self.metadata.unknown_spacing or ""
        is_print_resolution = "resolution" in self.metadata and geometry.unit == "mm"
        if geometry.spacing[2] == 1 and ("Z" not in self.axes or is_print_resolution):
            unknown += "Z"
        return "".join(axis for axis in "XYZ" if axis not in unknown)

    def measured_geometry(self) -> Geometry | None:
        """Return the geometry or, failing that, the one that the print resolution implies."""
        if self.geometry or not self.metadata.resolution:
            return self.geometry
        x, y = (_MM_PER_INCH / dots for dots in self.metadata.resolution)
        return Geometry(np.diag([x, y, 1.0, 1.0]), "mm")


class HasRaster:
    """An object that wraps a raster, as ``resamp.Image`` does."""

    __slots__ = ()

    @abstractmethod
    def __raster__(self) -> Raster:
        """Return the raster, with its values ready to be read."""
