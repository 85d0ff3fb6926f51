"""Rotates vector channels and diffusion gradients along with the image that a matrix warps.

They follow the rotation that is nearest to the matrix, so they keep their lengths.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.metadata import drop_fields
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.formats.common import vectors
from resamp.formats.common.conversions import convert_to_real_values, with_lps_geometry
from resamp.plans.batch import BatchPlan
from resamp.plans.pixelwise import PixelwisePlan

# The key-value pairs in which a diffusion NRRD holds its gradients.
_GRADIENT_KEY = re.compile(r"DWMRI_(gradient|B-matrix|NEX)_(\d+)")
_UPPER_TRIANGLE = np.triu_indices(3)
# An entry of a rotation matrix that is this close to −1, 0 or 1 is snapped to it.
_SNAP_TOLERANCE = 1e-7


def has_directions(image: Raster) -> bool:
    """Whether anything in the values or the metadata points somewhere in space."""
    has_pairs = any(map(_GRADIENT_KEY.fullmatch, image.metadata.pairs or ()))
    return bool(has_pairs or image.metadata.gradients or vectors.declared_kind(image))


def content_rotations(
    source: Raster, result: Raster, matrices: Array, letters: str
) -> Array | None:
    """Find the 3×3 rotation of the content, in LPS, under each of a warp's matrices.

    Return None if any is a perspective. The matrices are square, and map an output index to an
    input index, the last axis first. ``letters`` names their axes in array order.
    """
    if matrices[:, -1, :-1].any():
        return None
    indices = ["XYZ".index(letter) for letter in reversed(letters)]
    linear = np.tile(np.eye(3), (len(matrices), 1, 1))
    linear[np.ix_(range(len(matrices)), indices, indices)] = (
        matrices[:, :-1, :-1] / matrices[:, -1:, -1:]
    )
    out_to_in = _voxel_edges(source) @ linear @ np.linalg.pinv(_voxel_edges(result))
    left, _, right = np.linalg.svd(out_to_in)
    rotations = (left @ right).transpose(0, 2, 1)
    return (
        np.where(
            np.abs(rotations - rotations.round()) < _SNAP_TOLERANCE, rotations.round(), rotations
        )
        + 0.0
    )


def _voxel_edges(image: Raster) -> Array:
    """Return the edge vectors of a voxel in LPS, as columns."""
    geometry = with_lps_geometry(image).geometry
    return np.eye(3) if geometry is None else geometry.affine[:3, :3]


def changes_values(image: Raster, rotations: Array | None) -> bool:
    """Whether the channels are vectors or tensors that these rotations would change."""
    return bool(vectors.declared_kind(image)) and (
        rotations is None or not (rotations == np.eye(3)).all()
    )


def rotate_vectors(
    image: Raster, rotations: Array | None, axis: int, threads: int | None
) -> Raster:
    """Rotate the image's vectors lazily, giving floats.

    Several rotations are one for each item along ``axis``. None means that the rotation varies from
    place to place, which is refused, as are tensors.
    """
    kind = vectors.declared_kind(image)
    varies_by_channel = rotations is not None and len(rotations) > 1 and image.axes[axis] == "C"
    if rotations is None or kind == vectors.TENSORS or varies_by_channel:
        cause = "are not turned" if kind == vectors.TENSORS else "turn only under one matrix"
        raise ResampError(
            f"the input's channels are declared {kind}, which {cause}: to move them as plain "
            f"numbers, add `layout={image.axes.replace('C', 'Q')!r}`"
        )
    image, frame = convert_to_real_values(image)[0], vectors.components_to_lps(image)
    changes = [
        vectors.make_vector_transform(image, np.linalg.pinv(frame) @ rotation @ frame)
        for rotation in rotations
    ]
    if len(changes) == 1:
        return image.with_data(changes[0].apply_lazily(image.data, threads))
    shape = (*image.shape[:axis], 1, *image.shape[axis + 1 :])
    plan = BatchPlan([PixelwisePlan(shape, change) for change in changes], axis)
    return image.with_data(PlannedArray(image.data, plan, threads))


def rotate_gradients(source: Raster, result: Raster, rotations: Array | None, axis: int) -> Raster:
    """Give the result the source's diffusion gradients, rotated.

    They are dropped if there is no single rotation for each volume.
    """
    is_by_volume = rotations is not None and (len(rotations) == 1 or source.axes[axis] not in "XYZ")
    metadata = drop_fields(result.metadata, [])
    if gradients := source.metadata.gradients:
        # The metadata rules for a new grid know nothing of rotations, and may have dropped them.
        titles = [title for title in metadata.dropped or () if "gradients" not in title]
        metadata.update(gradients=gradients, dropped=titles)
        if rotations is not None and is_by_volume and len(rotations) in (1, len(gradients)):
            old, new = (
                edges / np.linalg.norm(edges, axis=0)
                for edges in map(_voxel_edges, (source, result))
            )
            rotated = np.linalg.pinv(new) @ rotations @ old @ np.array(gradients)[..., None]
            metadata["gradients"] = list(map(tuple, rotated[..., 0].round(12).tolist()))
        else:
            metadata = drop_fields(metadata, ["gradients"])
    if any(map(_GRADIENT_KEY.fullmatch, pairs := metadata.pairs or {})):
        frame = vectors.components_to_lps(source)
        in_frame = (
            np.linalg.pinv(frame) @ rotations @ frame
            if rotations is not None and is_by_volume
            else ()
        )
        try:
            metadata["pairs"] = {
                key: _rotate_nrrd_value(key, text, in_frame) for key, text in pairs.items()
            }
        except (ValueError, IndexError):
            metadata["pairs"] = {k: v for k, v in pairs.items() if not _GRADIENT_KEY.fullmatch(k)}
            metadata["dropped"] = [*(metadata.dropped or ()), "the diffusion gradients"]
    return replace(result, metadata=metadata)


def _rotate_nrrd_value(key: str, text: str, rotations: Sequence[Array] | Array) -> str:
    """Rotate the text of a NRRD's gradient or B-matrix. Return that of any other key unchanged.

    Raise ValueError or IndexError if it cannot be rotated.
    """
    if not (match := _GRADIENT_KEY.fullmatch(key)):
        return text
    rotation = rotations[int(match[2]) if len(rotations) > 1 else 0]
    if match[1] == "NEX" and len(rotations) > 1:
        raise ValueError("volumes that share one gradient are turned apart")
    if match[1] == "NEX" or np.array_equal(rotation, np.eye(3)):
        return text
    numbers = np.array(text.split(), float)
    if match[1] == "gradient":
        numbers = rotation @ numbers
    else:
        matrix = np.zeros((3, 3))
        matrix[_UPPER_TRIANGLE] = matrix.T[_UPPER_TRIANGLE] = numbers
        numbers = (rotation @ matrix @ rotation.T)[_UPPER_TRIANGLE]
    return " ".join(f"{number + 0.0:.10g}" for number in numbers.round(12))
