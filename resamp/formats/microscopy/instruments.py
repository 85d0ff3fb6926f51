"""What the microscopes' formats share: planes that a library reads, and what they measure."""

import itertools
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import native
from resamp.core.errors import warn
from resamp.core.raster import Geometry, Raster
from resamp.core.regions import Region, extent
from resamp.formats.io.refusals import reading
from resamp.plans import views

# Of the step between frames: how far a camera's clock may be off an even beat.
_JITTER = 0.1
_MOST_NAMED = 5

# The index of a plane along the first axes, and the array that is to get its values.
Targets = Iterable[tuple[tuple[int, ...], Array]]


class Planes(LazyArray):
    """An array whose first ``rank`` axes count the planes, or volumes, of a file.

    The file is open only during a read, so the array pickles small and outlasts a fork.
    """

    takes_out = True

    def __init__(self, path: str, shape: Sequence[int], dtype: DTypeLike, rank: int) -> None:
        self.path, self.shape, self.dtype = os.path.abspath(path), tuple(shape), native(dtype)
        self.rank = rank

    @abstractmethod
    def fill(self, targets: Targets, part: Region) -> None:
        """Put this part of each plane into its array."""

    def read(self, region: Region, out: Array | None = None) -> Array:
        out = np.empty(extent(region), self.dtype) if out is None else out
        outer = region[: self.rank]
        places = itertools.product(*(range(each.start, each.stop) for each in outer))
        if out.size:
            targets = zip(places, (out[k] for k in np.ndindex(extent(outer))), strict=True)
            with reading(self.path):
                self.fill(targets, region[self.rank :])
        return out


def without_ones(axes: str, shape: Sequence[int]) -> tuple[str, tuple[int, ...]]:
    """These formats give every axis a length, 1 where the acquisition had no such axis."""
    kept = [(axis, n) for axis, n in zip(axes, shape, strict=True) if n != 1 or axis in "YX"]
    return "".join(axis for axis, _ in kept), tuple(n for _, n in kept)


def measured(
    data: views.Data,
    axes: str,
    steps: Mapping[str, float],
    origin: Sequence[float] = (0, 0, 0),
    unit: str | None = "um",
    **fields: Any,
) -> Raster:
    """``steps`` has the spacing by axis letter, 0 for none. Empty fields are left out."""
    known = {axis: step for axis, step in steps.items() if 0 < abs(step) < math.inf}
    affine = np.diag([*(float(f"{known.get(axis, 1):.15g}") for axis in "XYZ"), 1])
    affine[:3, 3] = np.nan_to_num(origin, posinf=0, neginf=0)
    fields["unknown_spacing"] = "".join(axis for axis in "XYZ" if known and axis not in known)
    if not any(fields.get("channel_names") or ()):
        fields["channel_names"] = None
    metadata = {key: value for key, value in fields.items() if value or value == 0}
    return Raster(data, axes, Geometry(affine, unit) if known else None, metadata)


def warn_of_absent(path: str, what: str, absent: Iterable[str], count: int, total: int) -> None:
    """Name the first of the planes or frames that a file lacks."""
    if count:
        named = "; ".join(itertools.islice(absent, _MOST_NAMED))
        if count > _MOST_NAMED:
            named += "; …"
        warn(f"{path} lacks {count} of its {total} {what}, which are read as zeros ({named})")


def timing(seconds: Sequence[float]) -> dict[str, Any]:
    """The fields for frames at these times."""
    if len(seconds) < 2:
        return {}
    even, step = np.linspace(seconds[0], seconds[-1], len(seconds), retstep=True)
    if np.abs(even - seconds).max() < _JITTER * step:
        return {"time_step": float(f"{step:.9g}"), "time_unit": "s"}
    return {"unread": ["the times of the frames, which are uneven"]}
