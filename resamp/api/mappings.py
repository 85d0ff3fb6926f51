"""The class ``Mapping``: the geometry of some steps, for masks, points and boxes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from resamp.api.array_arguments import as_array, as_fill, call_cached, class_axis, find_spatial_axes
from resamp.core.arguments import check_choice
from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.dtypes import DType, full_range, native_dtype
from resamp.core.errors import ResampError
from resamp.core.filters import MODES
from resamp.core.grid_changes import GridChain, extract_submatrix, moved_axes
from resamp.core.plan import PlannedArray
from resamp.options.values import parse_threads
from resamp.pipeline.tiler import compute_whole


class Mapping:
    """Where some steps take each pixel of their input, in two or three dimensions.

    ``Recipe.mapping`` and ``Image.mapping`` make one, and it pickles. It is the geometry alone:
    ``to_layout`` is no part of it, and neither is a preset's own filter.

    Examples
    --------
    >>> resamp.open("examples/photo.png").resize("384x").mapping
    <resamp.Mapping from 512×768 to 256×384>
    """

    __slots__ = ("_chain", "_letters", "_threads")

    def __init__(self, chain: GridChain, threads: int | None = None) -> None:
        self._chain, self._threads = chain, threads
        first, last = chain.grids[0], chain.grids[-1]
        # The spatial axes, in array order. A single slice that stays one is a picture.
        self._letters = "".join(first if len(first) >= len(last) else last)
        is_slice = "Z" in self._letters and first.get("Z", 1) == last.get("Z", 1) == 1
        if is_slice and "Z" not in moved_axes(self._chain.matrix()):
            self._letters = self._letters.replace("Z", "")

    @property
    def matrix(self) -> Array:
        """The square matrix from an output pixel to an input pixel, as ``resamp.warp`` takes it."""
        return extract_submatrix(self._chain.matrix(), self._letters)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The output's lengths, in array order."""
        return self._lengths(-1)

    @property
    def inverse(self) -> Mapping:
        """The mapping from the output back to the input's grid."""
        return Mapping(self._chain.inverse(), self._threads)

    def points(self, xy: ArrayLike) -> Array:
        """Find where points of the input lie in the output.

        Parameters
        ----------
        xy : array
            N×2 or N×3 points, x first. A pixel's centre is a whole number, as in OpenCV.

        Returns
        -------
        ndarray
            The moved points.

        Examples
        --------
        >>> resamp.Recipe(scale=2).mapping((10, 10)).points([[0, 3]])
        array([[0.5, 6.5]])
        """
        return self._move_points(self._coordinates("points", xy, len(self._letters)))

    def boxes(self, xyxy: ArrayLike) -> Array:
        """Find the boxes of the output that hold these boxes of the input.

        Parameters
        ----------
        xyxy : array
            N×4 or N×6 boxes, each its low corner and then its high one, x first. The first pixel's
            outer corner is 0, as in COCO.

        Returns
        -------
        ndarray
            The moved boxes, which are not clipped. A box that is turned gives the box around it.

        Examples
        --------
        >>> resamp.Recipe(scale=2).mapping((10, 10)).boxes([[0, 3, 4, 5]])
        array([[ 0.,  6.,  8., 10.]])
        """
        rank = len(self._letters)
        ends = self._coordinates("boxes", xyxy, 2 * rank)
        picks = list(itertools.product(*((k, rank + k) for k in range(rank))))
        corners = self._move_points(ends[..., picks] - 0.5) + 0.5
        return np.concatenate([corners.min(axis=-2), corners.max(axis=-2)], axis=-1)

    def apply(
        self,
        x: Any,
        mode: str = "linear",
        fill: float | Sequence[float] = 0,
        axes: Sequence[int] | None = None,
        argmax: int | None = None,
        *,
        threads: int | None = None,
    ) -> Array:
        """Take an array of the input's size to the output's grid, in one interpolation.

        It antialiases if the steps did. Unlike the steps, it lets its filter read beyond a crop, so
        the outermost pixels can differ from theirs.

        Parameters
        ----------
        x : array
            A mask, class scores or any other array.
        mode : str
            The filter. Use label or nearest for a mask.
        fill : float or tuple
            The value beyond the input's outer edges and where the steps pad. It is not blended in.
        axes : list, optional
            The spatial axes of ``x``, as in ``resamp.warp``.
        argmax : int, optional
            An axis of class scores, which become a label map. ``fill`` is then a label.
        threads : int, optional
            The number of threads. By default it is the recipe's.

        Returns
        -------
        ndarray
            The array on the output's grid.

        Examples
        --------
        >>> mapping = resamp.Recipe(extent="4x1").mapping((1, 2))
        >>> mapping.apply(np.uint8([[1, 2]]), mode="label", fill=255)
        array([[255,   1,   2, 255]], dtype=uint8)
        """
        from resamp.plans import following

        x, letters = as_array("x", x, "mapping.apply"), self._letters
        x = x if x.dtype.isnative else x.astype(native_dtype(x.dtype))
        argmax = class_axis(argmax, x.ndim)
        found = find_spatial_axes(axes, x.shape, len(letters), argmax)
        if tuple([x.shape[axis] for axis in found]) != self._lengths(0):
            raise ResampError(
                f"x is {shape_text(x.shape)}, but this mapping takes "
                f"{shape_text(self._lengths(0))}: give that size, or name its spatial `axes`"
            )
        mode, fill = (
            call_cached(check_choice, "mode", mode, MODES),
            as_fill(fill, x.dtype, argmax is None),
        )
        if argmax is None and x.dtype.kind in "iu":
            _refuse_saturation(fill, x.dtype)
        how = following.ChainResampling(dict(zip(letters, found, strict=True)), mode, fill, argmax)
        result = following.resample_along_chain(
            x, self._chain, how, parse_threads("threads", threads) or self._threads
        )
        assert isinstance(result, PlannedArray)
        return compute_whole(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mapping, (self._chain, self._threads)

    def __repr__(self) -> str:
        return f"<resamp.Mapping from {shape_text(self._lengths(0))} to {shape_text(self.sizes)}>"

    def _lengths(self, grid: int) -> tuple[int, ...]:
        """Return the spatial lengths of the first grid (0) or the last (−1), in array order."""
        lengths = self._chain.grids[grid]
        return tuple([lengths.get(letter, 1) for letter in self._letters])

    def _coordinates(self, name: str, given: ArrayLike, count: int) -> Array:
        """Check that each row has ``count`` numbers, and convert them to float64."""
        numbers = as_array(f"`{name}`", given, "mapping")
        if numbers.shape == (0,):
            numbers = numbers.reshape(0, count)
        if numbers.shape[-1:] != (count,) or numbers.dtype.kind not in "iuf":
            raise ResampError(
                f"the {name} are {numbers.dtype} {numbers.shape}, and this mapping is "
                f"{len(self._letters)}-D: give N×{count} numbers, x first"
            )
        return numbers.astype(np.float64)

    def _move_points(self, points: Array) -> Array:
        """Take points of the input, x first, to the output."""
        letters = "".join(sorted(self._letters, reverse=True))
        forward = extract_submatrix(self._chain.inverse().matrix(), letters)
        moved = points @ forward[:, :-1].T + forward[:, -1]
        with np.errstate(all="ignore"):
            return moved[..., :-1] / moved[..., -1:]


def _refuse_saturation(fill: float | tuple[float, ...], dtype: DType) -> None:
    """Refuse a fill that the type cannot hold: in a mask, a saturated −100 would be another
    label.
    """
    low, high = full_range(dtype)
    for each in fill if isinstance(fill, tuple) else [fill]:
        if not low <= each <= high:
            raise ResampError(f"{dtype} cannot hold `fill={each}`: convert x to a wider type")
