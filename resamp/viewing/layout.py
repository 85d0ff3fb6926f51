"""Which planes a view shows, which way up, and where each lies on the picture."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster, world_unit
from resamp.core.units import METRES_PER_UNIT
from resamp.options.geometry import DIRECTIONS
from resamp.options.viewing import LARGEST_SIDE
from resamp.steps.orient import nearest_axes

DEFAULT_SIDE = 1200
# By default one plane keeps its own size, but is enlarged to at least this.
_LEAST_DEFAULT_SIDE = 600
# A picture with a shorter side than this has no room for text.
_LEAST_SIDE_WITH_TEXT = 300
_SIDE_PER_FONT_PIXEL, _SMALLEST_FONT = 75, 12
# The directions to the right and downwards in the sagittal, coronal and axial planes. As in
# radiology, the patient's right is on the picture's left.
_PATIENT_PLANES = ("PI", "LI", "LP")
# An oblique direction gets a second letter if it leans by more than this.
_NOTABLE_LEAN = math.sin(math.radians(20))
# Headers hold float32, so axes at right angles may seem to lean by this many radians.
_NO_SHEAR = 1e-4
# Dots per inch. No printer has so many, so a finer resolution is a microscope's.
_FINEST_PRINT = 5000


class Marks(NamedTuple):
    """The letters beside a panel's edges."""

    left: str = ""
    right: str = ""
    top: str = ""
    bottom: str = ""


class Panel(NamedTuple):
    """One plane's place on the picture, in pixels."""

    left: int
    top: int
    width: int
    height: int
    # The 4×4 map from a pixel (column, row, 0, 1) of the panel to an index (x, y, z, 1).
    to_index: Array
    # The letter of the axis that the plane cuts.
    normal: str
    marks: Marks


class PictureLayout(NamedTuple):
    """The size of the whole picture, and the places of its panels and its text."""

    width: int
    height: int
    panels: list[Panel]
    # In pixels; 0 for a picture without text.
    font_size: int
    # The row at which the lines of text under the panels start.
    footer_top: int
    # The size of a pixel, if the image's voxels have one.
    metres_per_pixel: float | None


class _Plane(NamedTuple):
    """A plane before its scale is known. Its row and column are its cell in the grid of panels."""

    row: int
    column: int
    # The 3×2 map from a step to the right and a step down, in the world's unit, to index steps.
    to_index_steps: Array
    # The width and the height in the world's unit.
    extent: tuple[float, float]
    normal: str
    marks: Marks


def line_height(font_size: int) -> int:
    """The height of a line of text, and the room for the marks beside a panel."""
    return 2 * font_size


def is_volume(image: Raster) -> bool:
    return all(image.length(axis) > 1 for axis in "XYZ")


def metres_per_unit(image: Raster) -> float | None:
    """Return the size of the world's unit, or None unless the spacing along x and y is a real
    measure.
    """
    geometry = image.measured_geometry()
    is_printed = image.geometry is None and min(image.metadata.resolution or [0]) < _FINEST_PRINT
    if geometry is None or is_printed or not {"X", "Y"} <= set(image.calibrated_axes):
        return None
    return METRES_PER_UNIT.get(world_unit(geometry) or "")


def lay_out(
    image: Raster, centre: Mapping[str, int], size: tuple[int | None, int | None] | None, lines: int
) -> PictureLayout:
    """Place the planes through the voxel ``centre`` at one scale, above so many lines of text."""
    planes = _planes_of(image)
    limits = size or (_default_side(image),) * 2
    given = [side for side in limits if side]
    has_text = min(given) >= _LEAST_SIDE_WITH_TEXT
    font_size = max(round(max(given) / _SIDE_PER_FONT_PIXEL), _SMALLEST_FONT) if has_text else 0
    line = line_height(font_size)
    margin = 0
    if len(planes) > 1 or any(planes[0].marks):
        # Between two panels there is room for a gap, so that it is plain whose mark is whose.
        margin = max(line + font_size // 2 * (len(planes) > 1), 1)

    # Each list has the width of each column, or the height of each row, in the world's unit.
    columns = _cell_sizes([(plane.column, plane.extent[0]) for plane in planes])
    rows = _cell_sizes([(plane.row, plane.extent[1]) for plane in planes])
    fixed = 2 * margin * len(columns), 2 * margin * len(rows) + lines * line
    scale = min(
        max((limit or LARGEST_SIDE) - taken, 1) / sum(cells)
        for limit, taken, cells in zip(limits, fixed, (columns, rows), strict=True)
    )
    widths, heights = (_in_pixels(cells, scale, margin) for cells in (columns, rows))
    needed = sum(widths), sum(heights) + lines * line
    width, height = (max(side or 0, n) for side, n in zip(size or (0, 0), needed, strict=True))

    panels = []
    for plane in planes:
        room = widths[plane.column] - 2 * margin, heights[plane.row] - 2 * margin
        w, h = (
            min(max(round(side * scale), 1), n) for side, n in zip(plane.extent, room, strict=True)
        )
        left = (
            (width - needed[0]) // 2 + sum(widths[: plane.column]) + (widths[plane.column] - w) // 2
        )
        top = (height - needed[1]) // 2 + sum(heights[: plane.row]) + (heights[plane.row] - h) // 2
        to_index = _pixel_to_index(image, plane, (w, h), centre[plane.normal])
        panels.append(Panel(left, top, w, h, to_index, plane.normal, plane.marks))
    unit = metres_per_unit(image)
    return PictureLayout(
        width, height, panels, font_size, height - lines * line, unit and unit / scale
    )


def _default_side(image: Raster) -> int:
    if is_volume(image):
        return DEFAULT_SIDE
    return min(max(*map(image.length, "XYZ"), _LEAST_DEFAULT_SIDE), DEFAULT_SIDE)


def _cell_sizes(sides: Sequence[tuple[int, float]]) -> list[float]:
    """Find the largest side in each row, or in each column, from pairs of its number and a side."""
    count = max(number for number, _ in sides) + 1
    return [max(side for number, side in sides if number == k) for k in range(count)]


def _in_pixels(cells: Sequence[float], scale: float, margin: int) -> list[int]:
    """Convert the cells' sizes to pixels with their margins, rounded so that errors do not
    add up.
    """
    edges = np.rint(np.cumsum([0, *cells]) * scale)
    return [max(int(size), 1) + 2 * margin for size in np.diff(edges)]


def _pixel_to_index(image: Raster, plane: _Plane, size: tuple[int, int], position: int) -> Array:
    """Make the map from a panel's pixels to indices, so that the plane fills the panel exactly."""
    matrix = np.zeros((4, 4))
    matrix[:3, :2] = plane.to_index_steps * np.divide(plane.extent, size)
    middle = np.array([position if a == plane.normal else (image.length(a) - 1) / 2 for a in "XYZ"])
    matrix[:, 3] = *(middle - matrix[:3, :2] @ np.subtract(size, 1) / 2), 1
    return matrix


def _planes_of(image: Raster) -> list[_Plane]:
    """List the three planes of a volume, or the one plane that any other image lies in."""
    edges = _voxel_edges(image)
    # Which image axis runs to the right and which runs down, each with its sign.
    directions: list[list[tuple[str, int]]]
    if is_placed := image.geometry is not None and image.geometry.space is not None:
        nearest = nearest_axes(image, "view")
        directions = [[_along(letter, nearest) for letter in pair] for pair in _PATIENT_PLANES]
        cells = [(0, 0), (0, 1), (0, 2)]
    else:
        directions = [[(axis, 1) for axis in pair] for pair in ("XY", "ZY", "XZ")]
        cells = [(0, 0), (0, 1), (1, 0)]
    if not is_volume(image):
        flat = next(axis for axis in "ZYX" if image.length(axis) == 1)
        directions = [pair for pair in directions if flat not in dict(pair)]
        cells = [(0, 0)]
    planes = []
    for (right, down), cell in zip(directions, cells, strict=True):
        plane = _plane(image, edges, right, down, cell)
        if is_placed:
            plane = plane._replace(marks=_patient_marks(edges @ plane.to_index_steps))
        elif is_volume(image):
            plane = plane._replace(marks=Marks(left=down[0].lower(), bottom=right[0].lower()))
        planes.append(plane)
    return planes


def _along(direction: str, nearest: Mapping[int, tuple[str, int]]) -> tuple[str, int]:
    """Find the image axis, and the sign along it, that is nearest to a direction such as "L"."""
    world_axis, world_sign = DIRECTIONS[direction]
    axis, sign = nearest[world_axis]
    return axis, sign * world_sign


def _voxel_edges(image: Raster) -> Array:
    """Return a voxel's edges along x, y and z as columns. One of unknown length is made as long as
    x's.
    """
    geometry = image.measured_geometry()
    if geometry is None:
        dots_x, dots_y = image.metadata.aspect or (1, 1)
        return np.diag([1, dots_x / dots_y, 1])
    edges, spacing = np.array(geometry.affine[:3, :3], float), geometry.spacing
    if not (
        np.isfinite(edges).all() and all(spacing[k] for k in range(3) if image.length("XYZ"[k]) > 1)
    ):
        raise ResampError(
            "the input's voxel size is 0, or no number: correct it with `set_spacing`"
        )
    known = [side for side, a in zip(spacing, "XYZ", strict=True) if a in image.calibrated_axes]
    for k, axis in enumerate("XYZ"):
        if known and axis not in image.calibrated_axes and spacing[k]:
            edges[:, k] *= known[0] / spacing[k]
    return edges


def _plane(
    image: Raster,
    edges: Array,
    right: tuple[str, int],
    down: tuple[str, int],
    cell: tuple[int, int],
) -> _Plane:
    """Work out a plane's true shape, with the axis ``down`` drawn upright.

    A sheared plane, as of a tilted CT, is drawn as a parallelogram.
    """
    signed_axes = np.zeros((3, 2))
    for column, (axis, sign) in enumerate((right, down)):
        signed_axes["XYZ".index(axis), column] = sign
    across, downwards = (edges @ signed_axes).T
    height = float(np.linalg.norm(downwards)) or 1.0
    drop = float(across @ downwards) / height
    drop = 0.0 if abs(drop) < _NO_SHEAR * np.linalg.norm(across) else drop
    width = math.sqrt(max(across @ across - drop**2, 0)) or height
    to_picture = np.array([[width, 0], [drop, height]])
    extent = np.abs(to_picture) @ [image.length(right[0]), image.length(down[0])]
    [normal] = set("XYZ") - {right[0], down[0]}
    steps = signed_axes @ np.linalg.inv(to_picture)
    return _Plane(*cell, steps, (float(extent[0]), float(extent[1])), normal, Marks())


def _patient_marks(world_steps: Array) -> Marks:
    """Name a panel's edges, from the two RAS column vectors that point right and down."""
    right, down = world_steps.T
    return Marks(*map(_direction_letters, (-right, right, -down, down)))


def _direction_letters(vector: Array) -> str:
    """Name the patient's direction that a vector points to, such as "R", or "RA" if it is
    oblique.
    """
    parts = {letter: sign * vector[axis] for letter, (axis, sign) in DIRECTIONS.items()}
    first, second, *_ = sorted(parts, key=parts.__getitem__, reverse=True)
    return first + second if parts[second] > _NOTABLE_LEAN * np.linalg.norm(vector) else first
