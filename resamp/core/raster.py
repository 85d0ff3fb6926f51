"""An array with what it means: its axes, its place in the world, and its metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.metadata import Metadata, Revalue, counted, regridded, revalued
from resamp.core.regrid import Regrid

UNSCALED = (1.0, 0.0)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the pixel centres lie.

    ``affine`` is 4×4 and takes an index (x, y, z, 1) to the world; z is 0 in a picture. ``space``
    is "RAS" when the world is a patient's, whatever frame the file used, and else None.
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


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Raster:
    """What the layers below ``resamp.Image`` know of an image.

    Members with a leading underscore serve the whole package, but are not promised to its users.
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
        vars(self).update(
            data=data, axes=axes, geometry=geometry, metadata=Metadata(metadata or {})
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, in array order."""
        return tuple(self._sketch.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values."""
        return self._sketch.data.dtype

    def length(self, axis: str) -> int:
        """The length of the axis with this letter; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def scaling(self) -> tuple[float, float]:
        """The slope and intercept that take stored values to real ones."""
        slope, intercept = self.metadata.scaling or UNSCALED
        return slope, intercept

    def resampled(self, data: Array | LazyArray, index_map: Array) -> Self:
        """This image on another grid. The 4×4 map takes a new index (x, y, z, 1) to an old one."""
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return self._regridded(data, geometry, np.asarray(index_map), None)

    def _cut(self, data: Array | LazyArray, starts: Mapping[str, int]) -> Self:
        """A window on this image, which starts at these indices of the axes with these letters."""
        index_map = np.eye(4)
        index_map[:3, 3] = [starts.get(axis, 0) for axis in "XYZ"]
        geometry = self.geometry and replace(self.geometry, affine=self.geometry.affine @ index_map)
        return self._regridded(data, geometry, index_map, None, starts)

    def _placed(self, data: Array | LazyArray, reference: Raster) -> Self:
        """This image, resampled onto the grid of ``reference``."""
        return self._regridded(data, reference.geometry, None, reference.metadata)

    def _regridded(
        self,
        data: Any,
        geometry: Geometry | None,
        index_map: Any,
        reference: Metadata | None,
        starts: Mapping[str, int] | None = None,
    ) -> Self:
        result = self._with_data(data)
        grid = Regrid(self._lengths, result._lengths, index_map, starts=starts)
        metadata = regridded(counted(result.metadata, grid.before), grid, reference)
        return replace(result, geometry=geometry, metadata=metadata)

    def _with_data(self, data: Array | LazyArray) -> Self:
        """Other values on the same grid and in the same units."""
        result = replace(self, data=data)
        if data.dtype != self.dtype:
            result.metadata.pop("bits", None)
            result.metadata.pop("has_white", None)
        return result

    def _rescaled(self, data: Array | LazyArray, gain: Any = 1.0, offset: Any = 0.0) -> Self:
        """On the same grid, ``data`` = ``gain`` × this image's real values + ``offset``.

        Each is a number, or has one for each channel.
        """
        change = Revalue(self.scaling, np.ravel(gain), np.ravel(offset), data.dtype)
        return replace(self, data=data, metadata=revalued(self.metadata, change))

    def _noting(self, **fields: Any) -> Self:
        return replace(self, metadata=Metadata(self.metadata, **fields))

    @property
    def _sketch(self) -> Raster:
        """An image like this one whose data cost nothing to ask about."""
        return self

    @property
    def _lengths(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=False))

    @property
    def _spatial_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, letter in enumerate(self.axes) if letter in "XYZ")

    @property
    def _alpha_index(self) -> int | None:
        """Which sample, along S, the file declares to be alpha."""
        if "alpha" not in self.metadata or self.length("S") < 2:
            return None
        return int(self.metadata.get("alpha_index", self.length("S") - 1))

    @property
    def _full_scale(self) -> float:
        """The value of full white, and of full opacity."""
        if self.dtype == np.uint16:
            return 2 ** (self.metadata.bits or 16) - 1
        return np.iinfo(self.dtype).max if self.dtype.kind in "iu" else 1.0

    @property
    def _forms(self) -> dict[str, tuple[int, Array]]:
        """NIfTI's sform and qform, unless the geometry has been replaced since."""
        forms = self.metadata.forms or {}
        for _, ruling in forms.values():
            is_true = self.geometry and np.allclose(ruling, self.geometry.affine, 1e-9, 1e-9)
            return forms if is_true else {}
        return {}

    @property
    def _is_label_map(self) -> bool:
        return bool(self.metadata.labels or self.metadata.looks_like_labels)

    @property
    def _calibrated(self) -> str:
        """Those of X, Y and Z whose spacing is a measure, not the 1 that stands in for none."""
        if (geometry := self._measured()) is None:
            return ""
        unknown = self.metadata.unknown_spacing or ""
        is_printed = "resolution" in self.metadata and geometry.unit == "mm"
        if geometry.spacing[2] == 1 and ("Z" not in self.axes or is_printed):
            unknown += "Z"
        return "".join(axis for axis in "XYZ" if axis not in unknown)

    def _measured(self) -> Geometry | None:
        """The geometry or, failing that, the one that the print resolution implies."""
        if self.geometry or not self.metadata.resolution:
            return self.geometry
        x, y = (25.4 / dots for dots in self.metadata.resolution)
        return Geometry(np.diag([x, y, 1.0, 1.0]), "mm")
