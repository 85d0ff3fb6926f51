"""Reads the warps that are in array coordinates: ONNX grids, flows, theta and pixel matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED, Raster
from resamp.core.regions import Region
from resamp.formats.common import vectors
from resamp.formats.common.conversions import with_lps_geometry
from resamp.formats.files.registry import open_image
from resamp.formats.files.sources import as_raster, is_path, name_of, snapshot_raster
from resamp.plans.points import KernelPoints, Points, as_coordinates, is_coordinates
from resamp.transforms import foreign, itk, itk_hdf5, text
from resamp.transforms.vectors import ArrayCache, VectorArray

_NPY_MAGIC = b"\x93NUMPY"


def read_vectors(keyword: str, source: Any) -> list[VectorArray]:
    """Open a grid or a flow, and return its vectors for each batch item.

    Its shape is (*spatial, d) or (N, *spatial, d).
    """
    image, name = snapshot_raster(source), f"`{keyword}` {name_of(source)}"
    if image.scaling != UNSCALED:
        raise ResampError(f"{name} has a slope or an intercept: save it as floats")
    foreign.refuse_field(image, name)
    if _is_physical_field(image):
        raise ResampError(
            f"{name} is marked as a field in physical space: if ITK or ANTs made it, give it with "
            "`reference` and `transforms`; if not, convert it to .npy, its components last"
        )
    data = image.data
    # NIfTI's last axis is the slowest, so in array order the components come first.
    if image.metadata.nifti and image.axes[0] in "CT":
        return [_nifti_vectors(name, data, image.axes)]
    rank = data.shape[-1] if data.ndim else 0
    if rank < 1 or data.ndim - rank not in (1, 2) or 0 in data.shape:
        raise ResampError(
            f"{name} has shape {data.shape}, but (H, W, 2) or (D, H, W, 3) was expected, "
            "with or without a batch axis: the last axis holds x, y and z"
        )
    stored, first = ArrayCache(data), data.ndim - rank - 1
    spatial = tuple(range(first, data.ndim - 1))
    items = range(data.shape[0] if first else 1)
    return [VectorArray(stored, spatial, data.ndim - 1, item) for item in items]


def _is_physical_field(image: Raster) -> bool:
    """Whether the image is marked as ITK marks its fields, and is not on a grid of unit voxels.

    Its vectors are then lengths in LPS, which differ from steps in voxels.
    """
    if not (vectors.declared_kind(image) and (geometry := with_lps_geometry(image).geometry)):
        return False
    return not np.allclose(geometry.affine[:3, :3], np.eye(3))


def _nifti_vectors(name: str, data: Array | LazyArray, axes: str) -> VectorArray:
    """View a NIfTI's data, whose first array axis holds the components, as vectors."""
    rank = data.shape[0]
    if rank not in (2, 3) or any(n != 1 for n in data.shape[1:-rank]) or len(axes) <= rank:
        raise ResampError(
            f"{name} has the NIfTI shape {data.shape[::-1]}, but (X, Y, Z, 3) or "
            "(X, Y, 1, 2) was expected"
        )
    return VectorArray(ArrayCache(data), tuple(range(data.ndim - rank, data.ndim)), 0)


def read_theta(source: Any) -> Array:
    """Read AffineGrid's matrices as (N, d, d + 1). A square one must end in the row 0 … 0 1."""
    name = name_of(source)
    theta = given = _read_numbers("theta", source)
    if theta.shape in ((6,), (12,), (1, 6), (1, 12)):
        theta = theta.reshape(-1, 3 if theta.size == 6 else 4)
    if theta.ndim == 2:
        theta = theta[None]
    if theta.shape[1:] in ((3, 3), (4, 4)):
        if (theta[:, -1] != np.eye(theta.shape[-1])[-1]).any():
            raise ResampError(
                f"`theta` {name} is square but does not end in the row 0 … 0 1, so it is no "
                "affine: give a perspective map as a `matrix` or a `grid`"
            )
        theta = theta[:, :-1]
    if theta.shape[1:] not in ((2, 3), (3, 4)) or not len(theta):
        raise ResampError(
            f"`theta` {name} has shape {given.shape}, but 2 rows of 3 numbers were expected for a "
            "picture, or 3 rows of 4 for a volume"
        )
    return theta


def theta_in_pixels(
    theta: Array, lengths: Sequence[int], out_lengths: Sequence[int], align_corners: bool
) -> Array:
    """Convert AffineGrid's normalised matrices to ones from an output pixel to an input pixel."""
    in_size, out_size = np.array(lengths[::-1]), np.array(out_lengths[::-1])
    gaps = np.maximum(out_size - align_corners, 1)
    from_pixels = np.diag([*2 / gaps, 1])
    from_pixels[:-1, -1] = (1 - out_size) / gaps
    with np.errstate(over="ignore", invalid="ignore"):  # ONNX says what an infinite point gives.
        matrices = (theta @ from_pixels) * ((in_size - align_corners) / 2)[:, None]
    matrices[..., -1] += (in_size - 1) / 2
    return matrices


def read_matrices(source: Any) -> Array:
    """Read the matrices of `matrix` as a stack.

    A table has either one flattened matrix in each row, or square matrices below each other that
    each end in 0 … 0 1.
    """
    given = _read_numbers("matrix", source)
    width = given.shape[-1] if given.ndim else 0
    if given.ndim < 3 and width in (6, 9, 12, 16):
        side = 3 if width < 12 else 4
        given = given.reshape(-1, width // side, side)
    elif given.ndim == 2 and width in (3, 4) and len(given) > width and not len(given) % width:
        stack = given.reshape(-1, width, width)
        given = stack if (stack[:, -1] == np.eye(width)[-1]).all() else given
    stack = given[None] if given.ndim == 2 else given
    if stack.shape[1:] not in ((2, 3), (3, 3), (3, 4), (4, 4)) or not len(stack):
        raise ResampError(
            f"`matrix` {name_of(source)} has shape {given.shape}, but 2×3 or 3×3 was expected for "
            "a picture, 3×4 or 4×4 for a volume, or a stack of them with a row for each"
        )
    return stack


def _read_numbers(keyword: str, source: Any) -> Array:
    """Read a file or an array as finite float64 numbers."""
    name = name_of(source)
    given = (
        _read_matrix_file(keyword, name) if is_path(source) else np.asarray(as_raster(source).data)
    )
    if given.dtype.kind not in "iuf":
        raise ResampError(f"`{keyword}` {name} holds {given.dtype}, but real numbers were expected")
    return text.require_finite(given.astype(np.float64), name)


def _read_matrix_file(keyword: str, path: str) -> Array:
    """Read a matrix from a text or .npy file, refusing the transforms of registration tools."""
    content = text.read_head(path)
    if content.startswith(_NPY_MAGIC):
        return np.asarray(open_image(path).data)
    decoded = text.decode(content)
    if (
        itk.is_binary(content)
        or content.startswith(itk_hdf5.MAGIC)
        or (decoded and itk.is_text(decoded))
    ):
        raise ResampError(
            f"{path} is an ITK transform, in millimetres: give it with `reference` and `transforms`"
        )
    if decoded is None:
        raise ResampError(f"`{keyword}={path!r}` is no matrix as text, CSV, JSON or .npy")
    foreign.refuse_matrix(decoded, path)
    return text.parse_matrix(decoded, path)


class FlowPoints(Points):
    """The points of a flow: output p samples the input at p + flow[p], in voxels."""

    def __init__(self, flow: VectorArray) -> None:
        self.flow, self.shape = flow, flow.shape[:-1]

    def block(self, region: Region) -> Array:
        rank = len(region)
        # In float64: far along an axis, float32 would round the flow's fraction away.
        points = self.flow.read((*region, slice(0, rank))).astype(np.float64, order="C")
        for component, indices in enumerate(reversed(np.ogrid[region])):
            points[..., component] += indices
        return points

    def for_kernel(self, region: Region) -> KernelPoints:
        if len(region) not in (2, 3):
            return super().for_kernel(region)
        flow = self.flow.read((*region, slice(0, len(region))))
        if flow.dtype.kind != "f":  # Float32 would round large whole numbers.
            flow = flow.astype(np.float64)
        return KernelPoints("flow", as_coordinates(flow), self.ticks(region))

    def direct_kernel_points(self, region: Region) -> KernelPoints | None:
        stored = self.flow.stored.data
        is_in_memory = isinstance(stored, np.ndarray) and len(region) in (2, 3)
        if is_in_memory and is_coordinates(self.flow.read((*region, slice(0, len(region))))):
            return self.for_kernel(region)
        return None
