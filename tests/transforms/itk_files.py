"""Random images and transforms, saved by SimpleITK."""

import numpy as np
import SimpleITK as sitk


def oblique(rng, values, name, is_vector=False):
    """Saves the values on a random grid about the origin, and gives what ITK reads back."""
    image = sitk.GetImageFromArray(values, isVector=is_vector)
    rank, size = image.GetDimension(), np.array(image.GetSize())
    direction = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
    spacing = rng.uniform(18, 26, rank) / size
    image.SetDirection(direction.ravel())
    image.SetSpacing(spacing)
    image.SetOrigin(rng.normal(size=rank) - direction @ (spacing * (size - 1) / 2))
    sitk.WriteImage(image, name)
    return sitk.ReadImage(name)


def perturbed(rng, transform, name):
    parameters = np.array(transform.GetParameters())
    transform.SetParameters(parameters + rng.normal(0, 0.15, len(parameters)))
    if fixed := list(transform.GetFixedParameters()):
        fixed[: transform.GetDimension()] = rng.normal(0, 3, transform.GetDimension())
        transform.SetFixedParameters(fixed)
    sitk.WriteTransform(transform, name)
    return transform


def random_field(rng, rank, name):
    shape = (*rng.integers(4, 8, rank), rank)
    field = oblique(rng, rng.normal(0, 1.5, shape).astype(np.float32), name, is_vector=True)
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
