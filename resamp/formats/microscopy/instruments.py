"""What the microscope formats share: lazy arrays of planes, and their geometry and timing."""

import itertools
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import native_dtype
from resamp.core.errors import warn
from resamp.core.raster import Geometry, Raster
from resamp.core.regions import Region, region_shape
from resamp.formats.io.refusals import translate_read_errors
from resamp.plans import views

# How far a frame's time may lie from an even spacing, as a share of the step between frames.
_TIME_TOLERANCE = 0.1
# How many missing planes a warning names.
_MAX_LISTED = 5

# For each plane to read: its index along the leading axes, and the array that gets its values.
PlaneTargets = Iterable[tuple[tuple[int, ...], Array]]


class PlaneArray(LazyArray):
    """A lazy array whose first ``outer_rank`` axes index the planes, or volumes, of a file.

    The file is open only during a read, so the array pickles small and survives a fork.
    """

    supports_out = True

    def __init__(self, path: str, shape: Sequence[int], dtype: DTypeLike, outer_rank: int) -> None:
        self.path, self.shape, self.dtype = os.path.abspath(path), tuple(shape), native_dtype(dtype)
        self.outer_rank = outer_rank

    @abstractmethod
    def read_planes(self, targets: PlaneTargets, part: Region) -> None:
        """Read this part of each plane into its target array."""

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(region_shape(region), self.dtype) if out is None else out
        outer = region[: self.outer_rank]
        indices = itertools.product(*(range(each.start, each.stop) for each in outer))
        if out.size:
            targets = zip(indices, (out[k] for k in np.ndindex(region_shape(outer))), strict=True)
            with translate_read_errors(self.path):
                self.read_planes(targets, region[self.outer_rank :])
        return out


def drop_unit_axes(axes: str, shape: Sequence[int]) -> tuple[str, tuple[int, ...]]:
    """Return the axes and the shape without the axes of length 1, except y and x.

    These formats give every axis a length, which is 1 where the acquisition had no such axis.
    """
    kept = [(axis, n) for axis, n in zip(axes, shape, strict=True) if n != 1 or axis in "YX"]
    return "".join(axis for axis, _ in kept), tuple(n for _, n in kept)


def build_raster(
    data: views.Data,
    axes: str,
    steps: Mapping[str, float],
    origin: Sequence[float] = (0, 0, 0),
    unit: str | None = "um",
    **fields: Any,
) -> Raster:
    """Make a raster with an axis-aligned geometry and these metadata fields.

    ``steps`` has the spacing by axis letter, with 0 for unknown. Empty fields are left out.
    """
    known = {axis: step for axis, step in steps.items() if 0 < abs(step) < math.inf}
    affine = np.diag([*(float(f"{known.get(axis, 1):.15g}") for axis in "XYZ"), 1])
    affine[:3, 3] = np.nan_to_num(origin, posinf=0, neginf=0)
    fields["unknown_spacing"] = "".join(axis for axis in "XYZ" if known and axis not in known)
    if not any(fields.get("channel_names") or ()):
        fields["channel_names"] = None
    metadata = {key: value for key, value in fields.items() if value or value == 0}
    return Raster(data, axes, Geometry(affine, unit) if known else None, metadata)


def warn_of_missing(path: str, what: str, absent: Iterable[str], count: int, total: int) -> None:
    """Warn that a file lacks ``count`` of its planes or frames, and name the first few."""
    if count:
        named = "; ".join(itertools.islice(absent, _MAX_LISTED))
        if count > _MAX_LISTED:
            named += "; …"
        warn(f"{path} lacks {count} of its {total} {what}, which are read as zeros ({named})")


def time_metadata(seconds: Sequence[float]) -> dict[str, Any]:
    """Return the metadata for frames at these times: a time step, or a note if they are uneven."""
    if len(seconds) < 2:
        return {}
    even, step = np.linspace(seconds[0], seconds[-1], len(seconds), retstep=True)
    if np.abs(even - seconds).max() < _TIME_TOLERANCE * step:
        return {"time_step": float(f"{step:.9g}"), "time_unit": "s"}
    return {"unread": ["the times of the frames, which are uneven"]}
