"""Reads FreeSurfer's LTA files, which hold a matrix and the grids of its source and destination."""

import re

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.formats.common.conversions import RAS_TO_LPS
from resamp.transforms.kinds import FREESURFER, AffineTransform, invert_affine
from resamp.transforms.text import parse_number, require_finite

# The supported values of an LTA's type.
_VOXEL_TO_VOXEL, _RAS_TO_RAS = 0, 1
_CONVERT_ADVICE = "convert it with lta_convert --inlta FILE --outlta OUT.lta"
# How far each entry of the last row may be from 0 0 0 1.
_LAST_ROW_TOLERANCE = 1e-4


def is_lta(text: str) -> bool:
    return bool(re.search(r"^\s*nxforms\s*=", text, re.M | re.I))


def parse_lta(text: str, name: str) -> AffineTransform:
    """Parse an LTA into a matrix in LPS.

    It keeps the file's direction, from the moving image to the reference.
    """
    text = re.sub("#.*", "", text.lower())
    head, *rest = re.split(r"^\s*(src|dst)\s+volume\s+info", text, flags=re.M)
    [kind], [count] = (
        _parse_numbers(head, rf"{key}\s*=", 1, name, key) for key in ("type", "nxforms")
    )
    if kind not in (_VOXEL_TO_VOXEL, _RAS_TO_RAS) or count != 1:
        raise ResampError(
            f"{name} is a FreeSurfer LTA of type {kind:g} with {count:g} matrices, but one matrix "
            f"of type 0 (voxels) or 1 (RAS) was expected: {_CONVERT_ADVICE}"
        )
    matrix = _parse_numbers(head, r"1\s+4\s+4\s", 16, name, "matrix").reshape(4, 4)
    if not np.allclose(matrix[3], [0, 0, 0, 1], rtol=0, atol=_LAST_ROW_TOLERANCE):
        raise ResampError(f"{name}: its matrix does not end in 0 0 0 1: make it again")
    matrix[3] = 0, 0, 0, 1
    infos = dict(zip(rest[::2], rest[1::2], strict=True))
    valid = [infos[k] for k in ("src", "dst") if re.search(r"valid\s*=\s*1", infos.get(k, ""))]
    grids = tuple(_parse_volume_info(info, name) for info in valid) if len(valid) == 2 else ()
    if kind == _VOXEL_TO_VOXEL:
        if not grids:
            raise ResampError(
                f"{name} is a FreeSurfer LTA in voxels that lacks its volumes' geometry: "
                f"{_CONVERT_ADVICE} --src SOURCE --trg TARGET"
            )
        matrix = grids[1] @ matrix @ invert_affine(grids[0], f"the source volume of {name}")
    return AffineTransform(
        name, RAS_TO_LPS @ matrix @ RAS_TO_LPS, "FreeSurfer LTA", FREESURFER, grids
    )


def _parse_volume_info(info: str, name: str) -> Array:
    """Parse a volume info block into the affine from an index to RAS.

    ``cras`` is the position of the index size ÷ 2.
    """
    keys = ("volume", "voxelsize", "xras", "yras", "zras", "cras")
    size, spacing, *axes, centre = (_parse_numbers(info, rf"{k}\s*=", 3, name, k) for k in keys)
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes) * spacing
    affine[:3, 3] = centre - affine[:3, :3] @ (size / 2)
    return affine


def _parse_numbers(text: str, start: str, count: int, name: str, what: str) -> Array:
    """Parse exactly ``count`` numbers that follow the pattern ``start`` at the start of a line."""
    match = re.search(rf"^\s*{start}(.*)", text, re.M | re.S)
    values = [parse_number(word) for word in match[1].split()[: count + 1]] if match else []
    leading_numbers = [*values, None].index(None)
    if leading_numbers != count:
        wanted = f"{count} numbers" if count > 1 else "a number"
        raise ResampError(
            f"{name} is a cut or damaged FreeSurfer LTA, whose {what} needs {wanted}: make it again"
        )
    return require_finite(np.array(values[:count], np.float64), name)
