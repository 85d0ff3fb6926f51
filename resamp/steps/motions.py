"""Turns a matrix, a rotation or a deskew into pixel matrices and an output grid.

Matrices here are 4×4 and x first, whatever the image's rank and the order of its axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.plans.matrices import check_invertible
from resamp.transforms.kinds import invert_affine

# In pixels. A length that exceeds a whole number by less than this is not rounded up.
_LENGTH_TOLERANCE = 1e-4
# An output axis of this many pixels or more is refused.
_MAX_LENGTH = 2**31
# Matrices whose mean scale is within this of 1 count as keeping the voxel size.
_SCALE_TOLERANCE = 0.05
# Slices count as tilted if each is offset within its plane by more than this share of their gap.
_TILT_TOLERANCE = 1e-5
# An entry of a rotation matrix that is this close to a whole number is snapped to it.
_SNAP_TOLERANCE = 1e-12


class Motion(NamedTuple):
    """A warp by matrices, with the size and the position of its output grid."""

    # The axes that are warped, in array order.
    letters: str
    # From an output pixel to an input pixel: one for all items, or one for each.
    matrices: Array
    # The output's lengths along x, y and z.
    size: tuple[int, ...]
    # From an output index to the input index that has the same position in the world.
    grid: Array
    # Whether the content moves in the world. If not, ``grid`` is the only matrix of ``matrices``.
    moves_content: bool = True
    # False if the output's voxels differ in size, as under a perspective.
    has_voxel_size: bool = True

    def then(self, later: Motion, axes: str) -> Motion:
        """Compose this motion with a later one on its result. ``axes`` are the image's."""
        return Motion(
            "".join(letter for letter in axes if letter in self.letters + later.letters),
            self.matrices @ later.matrices,
            later.size,
            self.grid @ later.grid,
            self.moves_content or later.moves_content,
            self.has_voxel_size,
        )


def identity_motion(image: Raster) -> Motion:
    """Return the motion that leaves the image as it is."""
    letters = require_axes(image, "XY", "a warp needs them")
    return Motion(
        letters,
        np.eye(4)[None],
        tuple(_xyz_lengths(image).tolist()),
        np.eye(4),
        moves_content=False,
    )


def motion_from_matrices(
    image: Raster, squares: Array, lengths: Mapping[str, int], expand: bool
) -> Motion:
    """Build the motion of a stack of square matrices.

    ``lengths`` has the output's lengths where they differ from the input's. With ``expand``, the
    output is instead just large enough to hold the whole input.
    """
    rank = squares.shape[-1] - 1
    letters = require_axes(image, "XYZ"[:rank], f"`matrix` is {rank}-D")
    if not lengths.keys() <= set(letters):
        raise ResampError(f"`size`: this `matrix` changes only {', '.join('xyz'[:rank])}")
    matrices = np.tile(np.eye(4), (len(squares), 1, 1))
    indices = [*range(rank), 3]
    matrices[np.ix_(range(len(squares)), indices, indices)] = squares
    size = np.array([lengths.get(axis, image.length(axis)) for axis in "XYZ"])
    grid = np.eye(4)
    if expand:
        low, high = _output_bounds(_corners(image), matrices)
        # The origin moves by whole pixels, so that a shift by whole pixels stays one.
        first = np.floor(low + 0.5 + _LENGTH_TOLERANCE)
        size, grid = _round_up(high + 0.5 - first), _translation(first)
        size[rank:], grid[rank:3, 3] = _xyz_lengths(image)[rank:], 0
        matrices = matrices @ grid
    is_affine = not matrices[:, 3, :3].any()
    if is_affine:
        matrices = matrices / matrices[:, 3:, 3:]
    for square in squares:
        check_invertible(square, size[:rank].tolist())
    lengths_out = tuple(size.tolist())
    if is_affine and len(matrices) == 1:
        return Motion(
            letters, matrices, lengths_out, _complete_basis(matrices[0], size), moves_content=False
        )
    mean_scale = np.abs(np.linalg.det(matrices[:, :3, :3])) ** (1 / rank)
    keeps_size = bool(is_affine and np.allclose(mean_scale, 1, rtol=0, atol=_SCALE_TOLERANCE))
    return Motion(letters, matrices, lengths_out, grid, has_voxel_size=keeps_size)


def _complete_basis(matrix: Array, size: Array) -> Array:
    """Make a singular matrix invertible, so that it can define a grid.

    The matrix of a plane or a line may be singular. Its axes of length 1 are then set at right
    angles to the others.
    """
    if np.linalg.matrix_rank(matrix[:3, :3]) == 3:
        return matrix
    completed, is_long = matrix.copy(), size > 1
    basis = np.linalg.qr(matrix[:3, :3][:, is_long], mode="complete").Q
    completed[:3, :3][:, ~is_long] = basis[:, is_long.sum() :]
    return completed


def motion_from_angles(
    image: Raster,
    deskew: tuple[str, float] | None,
    rotations: Sequence[tuple[str, float]],
    expand: bool,
) -> Motion:
    """Build the motion of a deskew, followed by rotations about the centre of its result.

    Each is given as an axis letter and an angle in degrees.
    """
    leaves_plane = any(axis != "Z" and angle % 360 for axis, angle in rotations)
    rotate = "`rotate` about x or y" if leaves_plane else "`rotate`"
    option = "`deskew`" if deskew else rotate
    letters = require_axes(image, "XYZ" if deskew or leaves_plane else "XY", option + " needs them")
    edges = _voxel_edges(image, letters, option, needs_scale=bool(deskew))
    matrix, grid, size, corners = np.eye(4), np.eye(4), _xyz_lengths(image), _corners(image)
    if deskew:
        along, (cos, sin) = "XYZ".index(deskew[0]), _cos_sin(deskew[1])
        step, side = np.linalg.norm(edges[:, [2, along]], axis=0)
        shear = step * cos / side
        growth = int(_round_up(np.array(abs(shear) * (size[2] - 1)), minimum=0))
        size[along] += growth
        grid[2, 2], grid[along, 3] = sin, -growth if shear < 0 else 0
        matrix[along, 2:] = -shear, grid[along, 3]
        # Each plane moves as a whole, so its two faces move alike.
        corners[:, along] += shear * np.clip(corners[:, 2], 0, size[2] - 1) - grid[along, 3]
    if rotations:
        # The same voxel edges, in a frame whose x and y lie in the plane of the slices.
        edges = np.linalg.qr(edges @ grid[:3, :3]).R
        edges *= np.sign(edges.diagonal())[:, None]
        if abs(edges[:2, 2]).max() > _TILT_TOLERANCE * edges[2, 2] and "Z" in image.axes:
            # Under a gantry tilt, even a rotation about z is a 3-D warp.
            letters = require_axes(image, "XYZ", "")
        rotation = np.eye(4)
        for axis, angle in rotations:
            rotation[:3, :3] = rotation[:3, :3] @ _axis_rotation("XYZ".index(axis), angle)
        rotation[:3, :3] = np.linalg.solve(edges, rotation[:3, :3] @ edges)
        rotation = np.where(
            np.abs(rotation - np.round(rotation)) < _SNAP_TOLERANCE, np.round(rotation), rotation
        )
        centre = (size - 1) / 2
        rotation = _translation(centre) @ rotation @ _translation(-centre)
        matrix = matrix @ rotation
        if expand:
            low, high = _output_bounds(corners, rotation[None])
            size = _round_up(high - low)
            offset = _translation(np.round(low + high - (size - 1), 9) / 2)
            matrix, grid = matrix @ offset, grid @ offset
    return Motion(letters, matrix[None], tuple(size.tolist()), grid)


def rotation_about_centre(image: Raster, rotations: Sequence[tuple[str, float]]) -> Array:
    """Return the 4×4 matrix of rotations about the image's centre.

    This is the matrix of ``motion_from_angles``, with a fast path for one rotation of square
    pixels.
    """
    has_scale = image.geometry or "resolution" in image.metadata or "aspect" in image.metadata
    if has_scale or len(rotations) > 1 or rotations[0][0] != "Z" or "YX" not in image.axes:
        return motion_from_angles(image, None, rotations, False).matrices[0]
    (cos, sin), row = _cos_sin(rotations[0][1]), image.axes.index("Y")
    height, width = image.shape[row : row + 2]
    x, y = (width - 1) / 2, (height - 1) / 2
    shift_x, shift_y = x - cos * x + sin * y, y - sin * x - cos * y
    rows = [cos, -sin, 0.0, shift_x], [sin, cos, 0.0, shift_y]
    return np.array([*rows, [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]])


def require_axes(image: Raster, needed: str, cause: str) -> str:
    """Return the ``needed`` axis letters in array order, refusing an image that lacks any.

    ``cause`` says in the message why they are needed.
    """
    if not set(needed) <= set(image.axes):
        raise ResampError(
            f"the input ({shape_text(image.shape)} {image.axes}) lacks some of the axes {needed}, "
            f"and {cause}; if its axes are wrong, name them with `layout`"
        )
    return "".join(letter for letter in image.axes if letter in needed)


def _voxel_edges(image: Raster, letters: str, option: str, needs_scale: bool) -> Array:
    """Return the edge vectors of a voxel, as columns. A voxel of unknown size is a cube."""
    known, geometry = image.calibrated_axes, image.measured_geometry()
    lacking = [axis.lower() for axis in "XYZ" if axis in letters and axis not in known]
    if lacking and (needs_scale or len(lacking) < len(letters)):
        raise ResampError(
            f"{option} needs the voxel size, and the input gives none in {', '.join(lacking)}: "
            "state it with `set_spacing`"
        )
    if geometry is None:
        x, y = image.metadata.aspect or (1, 1)
        return np.diag([1 / x, 1 / y, 1])
    invert_affine(geometry.affine, "the input's affine")  # only to refuse a singular one
    return geometry.affine[:3, :3]


def _axis_rotation(axis: int, degrees: float) -> Array:
    """Return the 3×3 output-to-input matrix of a rotation about one axis.

    The rotation is counter-clockwise when looking along the axis. A picture is seen along z, since
    its y runs down.
    """
    (cos, sin), first, second = _cos_sin(degrees), (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[np.ix_([first, second], [first, second])] = [[cos, -sin], [sin, cos]]
    return matrix


def _cos_sin(degrees: float) -> tuple[float, float]:
    """Return the cosine and the sine of an angle, exactly where they are 0, ±0.5 or ±1."""
    radians = math.radians(degrees % 360)
    cos, sin = math.cos(radians), math.sin(radians)
    return (round(cos, 15), round(sin, 15)) if degrees % 30 == 0 else (cos, sin)


def _corners(image: Raster) -> Array:
    """Return the eight outer corners of the image, as rows of (x, y, z, 1)."""
    return np.array(list(itertools.product(*((-0.5, n - 0.5) for n in _xyz_lengths(image)), [1])))


def _output_bounds(corners: Array, matrices: Array) -> tuple[Array, Array]:
    """Find the bounding box, in output pixels, of the input's corners under all the matrices."""
    if (np.linalg.matrix_rank(matrices) == 4).all():
        points = corners @ np.linalg.inv(matrices).transpose(0, 2, 1)
        divisors = points[..., 3:]
        if (divisors * divisors[:, :1] > 0).all():
            points = (points[..., :3] / divisors).reshape(-1, 3)
            return points.min(axis=0), points.max(axis=0)
    raise ResampError(
        "`expand` finds no end to the output, since `matrix` is singular or has its horizon "
        "within the input: give `size`"
    )


def _round_up(lengths: Array, minimum: int = 1) -> Array:
    """Round lengths up to whole pixels, refusing any that is too long."""
    if not lengths.max() < _MAX_LENGTH:
        raise ResampError(
            f"the output would be {lengths.max():.3g} pixels long: check the voxel size and the map"
        )
    return np.maximum(np.ceil(lengths - _LENGTH_TOLERANCE), minimum).astype(np.int64)


def _xyz_lengths(image: Raster) -> Array:
    return np.array([image.length(axis) for axis in "XYZ"])


def _translation(offset: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix
