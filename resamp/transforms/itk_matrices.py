"""Builds the matrices of ITK's linear transforms from their parameters.

Each takes a point p of the reference to M (p − centre) + centre + translation, in LPS.
"""

from collections.abc import Callable

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.transforms.text import require_finite

# A function from the parameters, the fixed parameters and the rank to M and the translation.
Builder = Callable[[Array, Array, int], tuple[Array, Array]]


def is_matrix(kind: str, rank: int) -> bool:
    """Whether this ITK class is a supported linear transform at this rank."""
    entry = KINDS.get(kind.removeprefix("Centered"))
    return entry is not None and rank in entry[0]


def build_matrix(kind: str, rank: int, parameters: Array, fixed: Array, name: str) -> Array:
    """Build the square homogeneous matrix of a linear transform, checking its parameter counts."""
    counts, build = KINDS[kind.removeprefix("Centered")]
    is_centred = kind.startswith("Centered")
    count = counts[rank] + rank if is_centred else counts[rank]
    if len(parameters) != count:
        raise ResampError(f"{name} has {len(parameters)} parameters, but {kind} needs {count}")
    if is_centred:  # The centre is among the parameters, before the translation.
        centre_slice = np.s_[-2 * rank : -rank]
        fixed = np.append(parameters[centre_slice], fixed[rank:])
        parameters = np.delete(parameters, centre_slice)
    has_centre = build not in (_translation, _identity)
    if has_centre and len(fixed) != rank and (build, len(fixed)) != (_euler, 4):
        raise ResampError(
            f"{name} has {len(fixed)} fixed parameters, but its centre needs {rank}: is it cut?"
        )
    centre = fixed[:rank] if has_centre else np.zeros(rank)
    matrix = np.eye(rank + 1)
    with np.errstate(all="ignore"):
        linear, translation = build(parameters, fixed, rank)
        matrix[:rank, :rank] = linear
        matrix[:rank, rank] = translation + centre - linear @ centre
    return require_finite(matrix, name)


def _identity(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.eye(rank), np.zeros(rank)


def _translation(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.eye(rank), parameters


def _scale(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return np.diag(parameters), np.zeros(rank)


def _affine(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return parameters[:-rank].reshape(rank, rank), parameters[-rank:]


def _euler(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    """Rotate by Euler angles. In 3-D, a nonzero fourth fixed parameter selects ZYX, not ZXY."""
    if rank == 2:
        return _plane_rotation(parameters[0], 0, 1, 2), parameters[1:]
    x, y, z = (_plane_rotation(parameters[k], (k + 1) % 3, (k + 2) % 3, 3) for k in range(3))
    in_zyx_order = len(fixed) == 4 and fixed[3] != 0
    return (z @ y @ x if in_zyx_order else z @ x @ y), parameters[3:]


def _versor(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    """Rotate by a unit quaternion, of which the parameters give only the vector part."""
    axis = parameters[:3] / max(float(np.linalg.norm(parameters[:3])), 1.0)
    quaternion = np.append(axis, np.sqrt(max(1 - float(axis @ axis), 0.0)))
    return _quaternion_matrix(quaternion), parameters[3:6] if len(parameters) > 3 else np.zeros(3)


def _quaternion(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return _quaternion_matrix(parameters[:4]), parameters[4:]


def _similarity(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    if rank == 2:
        return parameters[0] * _plane_rotation(parameters[1], 0, 1, 2), parameters[2:]
    rotation, translation = _versor(parameters, fixed, rank)
    return parameters[6] * rotation, translation


def _log_scale(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    return _scale(np.exp(parameters), fixed, rank)


def _scale_skew(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    """Add the scales and the skews to the rotation. ITK does not multiply by them here."""
    matrix, translation = _versor(parameters, fixed, rank)
    if len(parameters) > 9:
        matrix[~np.eye(3, dtype=bool)] += parameters[9:]
    return matrix + np.diag(parameters[6:9] - 1), translation


def _composed_scale_skew(parameters: Array, fixed: Array, rank: int) -> tuple[Array, Array]:
    rotation, translation = _versor(parameters, fixed, rank)
    skew = np.eye(3)
    skew[np.triu_indices(3, 1)] = parameters[9:]
    return rotation @ np.diag(parameters[6:9]) @ skew, translation


def _plane_rotation(angle: float, first: int, second: int, rank: int) -> Array:
    """Return the matrix that rotates axis ``first`` towards axis ``second``, in radians."""
    matrix = np.eye(rank)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[second, first], matrix[first, second] = np.sin(angle), -np.sin(angle)
    return matrix


def _quaternion_matrix(quaternion: Array) -> Array:
    """Return the rotation matrix of a quaternion (x, y, z, w)."""
    x, y, z, w = quaternion
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    vector = quaternion[:3]
    return (w * w - vector @ vector) * np.eye(3) + 2 * np.outer(vector, vector) + 2 * w * cross


# For each ITK class: its number of parameters at each rank, and its builder.
KINDS: dict[str, tuple[dict[int, int], Builder]] = {
    "AffineTransform": ({2: 6, 3: 12}, _affine),
    "MatrixOffsetTransformBase": ({2: 6, 3: 12}, _affine),
    "FixedCenterOfRotationAffineTransform": ({2: 6, 3: 12}, _affine),
    "ScalableAffineTransform": ({2: 6, 3: 12}, _affine),
    "Rigid3DTransform": ({3: 12}, _affine),
    "Rigid2DTransform": ({2: 3}, _euler),
    "Euler2DTransform": ({2: 3}, _euler),
    "Euler3DTransform": ({3: 6}, _euler),
    "VersorTransform": ({3: 3}, _versor),
    "VersorRigid3DTransform": ({3: 6}, _versor),
    "QuaternionRigidTransform": ({3: 7}, _quaternion),
    "Similarity2DTransform": ({2: 4}, _similarity),
    "Similarity3DTransform": ({3: 7}, _similarity),
    "ScaleVersor3DTransform": ({3: 9}, _scale_skew),
    "ScaleSkewVersor3DTransform": ({3: 15}, _scale_skew),
    "ComposeScaleSkewVersor3DTransform": ({3: 12}, _composed_scale_skew),
    "ScaleLogarithmicTransform": ({2: 2, 3: 3}, _log_scale),
    "ScaleTransform": ({2: 2, 3: 3}, _scale),
    "TranslationTransform": ({2: 2, 3: 3}, _translation),
    "IdentityTransform": ({2: 0, 3: 0}, _identity),
}
