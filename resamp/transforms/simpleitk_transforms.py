"""Reads SimpleITK's transform objects, by way of the records that an ITK file would hold."""

from typing import Any

import numpy as np

from resamp.transforms import itk
from resamp.transforms.kinds import AffineTransform, Transform


def transforms_from_simpleitk(transform: Any) -> list[Transform]:
    """Return the transform's parts, in the order in which they act on a point of the reference."""
    import SimpleITK

    transform, rank = transform.Downcast(), transform.GetDimension()
    kind = transform.GetName()
    name = f"the SimpleITK {kind}"
    if kind == "CompositeTransform":  # Its last part acts first.
        parts = map(transform.GetNthTransform, reversed(range(transform.GetNumberOfTransforms())))
        transforms = [each for part in parts for each in transforms_from_simpleitk(part)]
        return transforms or [AffineTransform(name, np.eye(rank + 1))]
    if transform.GetTransformEnum() == SimpleITK.sitkIdentity:
        return [AffineTransform(name, np.eye(rank + 1))]
    if kind == "DisplacementFieldTransform":  # GetParameters would make a tuple of every number.
        parameters = SimpleITK.GetArrayFromImage(transform.GetDisplacementField()).ravel()
    else:
        parameters = np.array(transform.GetParameters())
    order = f"_{transform.GetOrder()}" if kind == "BSplineTransform" else ""
    record = itk.ItkRecord(f"{kind}_double_{rank}_{rank}{order}")
    record.numbers["parameters"] = parameters
    record.numbers["fixedparameters"] = np.array(transform.GetFixedParameters())
    return itk.transforms_from_records([record], name)
