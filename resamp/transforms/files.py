"""Reads the arguments of `transforms`. A file is recognised by its content, never by its name."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.files.registry import detect_format, open_image
from resamp.formats.files.sources import explain_secondary_input, is_path, name_of, snapshot_raster
from resamp.formats.io.folders import is_url
from resamp.formats.io.refusals import translate_read_errors
from resamp.transforms import fields, foreign, freesurfer, fsl, itk, itk_hdf5, text
from resamp.transforms.kinds import FREESURFER, FSL, HEADERS, AffineTransform, Transform

EXPECTED = "one of ITK's, ANTs', FSL's or FreeSurfer's was expected"


class TransformArgument(NamedTuple):
    """One argument of `transforms`, parsed.

    It is written ``FILE``, ``[FILE,1]`` for the inverse, or ``[FILE,in=IMAGE,ref=IMAGE]``.
    """

    path: str
    is_inverse: bool = False
    # FSL's -in and -ref: the images between which the transform was made.
    moving: str | None = None
    reference: str | None = None

    @property
    def paths(self) -> list[str]:
        return list(filter(None, [self.path, self.moving, self.reference]))


def read_chain(arguments: Sequence[Any]) -> list[Transform]:
    """Read all the transforms, in the order in which they act on a point of the reference."""
    return [transform for argument in arguments for transform in read_transforms(argument)]


def read_transforms(given: Any) -> list[Transform]:
    """Read one argument of `transforms`. A composite gives several, in the order that they act.

    Text has the syntax of antsApplyTransforms. An image is a displacement field. An array holds
    FLIRT matrices, as a file of bare numbers does. A SimpleITK transform is also accepted.
    """
    if isinstance(given, str) and given == "identity" and not os.path.exists(given):
        # This is ANTs' word for no transform.
        return [AffineTransform("identity", np.eye(4), "the headers", HEADERS)]
    if hasattr(given, "TransformPoint"):
        from resamp.transforms import simpleitk_transforms

        return simpleitk_transforms.transforms_from_simpleitk(given)
    argument = parse_argument(name := name_of(given))
    with explain_secondary_input(argument.path):
        transforms = (
            _read_file(argument.path) if is_path(given) else [_read_from_memory(given, name)]
        )
    # These two tools write the matrix that goes from the moving image to the reference.
    is_backwards = isinstance(transforms[0], AffineTransform) and transforms[0].tool in (
        FSL,
        FREESURFER,
    )
    if argument.is_inverse != is_backwards:
        transforms = [each.invert() for each in reversed(transforms)]
    if (argument.moving or argument.reference) and transforms[0].tool != FSL:
        raise ResampError(f"{name}: in= and ref= apply only to FSL's transforms; drop them")
    start, end = _open_end_image(argument.reference), _open_end_image(argument.moving)
    ends = (end, start) if argument.is_inverse else (start, end)
    return [each._replace(name=name, ends=ends) for each in transforms]


def _open_end_image(path: str | None) -> Raster | None:
    """Open the image that in= or ref= names, if any."""
    with explain_secondary_input(path):
        return open_image(path) if path else None


def parse_argument(argument: str) -> TransformArgument:
    """Parse the bracket syntax. The name of an existing file is always taken literally."""
    if not argument.startswith("[") or os.path.exists(argument):
        return TransformArgument(argument)
    inner, *named = re.split(r",\s*(in|ref)\s*=", argument[1:-1])
    match = re.fullmatch(r"([^\]].*?)(?:,\s*([01])\s*)?", inner, re.S)
    images = {key: value.strip() for key, value in zip(named[::2], named[1::2], strict=True)}
    is_complete = argument.endswith("]") and all(images.values()) and 2 * len(images) == len(named)
    if not (match and is_complete) or (
        "," in match[1] and not match[2] and not os.path.exists(match[1].strip())
    ):
        raise ResampError(
            f"`transforms={argument!r}`: write FILE, '[FILE,1]' for an inverse, or "
            "'[FILE,in=IMAGE,ref=IMAGE]' for FSL's, in quotes"
        )
    return TransformArgument(match[1].strip(), match[2] == "1", images.get("in"), images.get("ref"))


def _read_from_memory(value: Any, name: str) -> Transform:
    """Interpret an array or an image as FLIRT matrices or as a displacement field."""
    image = snapshot_raster(value)
    if image.dtype.kind not in "iuf":
        raise ResampError(
            f"`transforms` has a {type(value).__name__} that is no matrix and no field: "
            "give a file, a 4×4 array, an image of vectors or a SimpleITK transform"
        )
    if image.geometry is None and (image.data.ndim == 2 or image.shape[1:] == (4, 4)):
        return fsl.flirt_transform(np.array(image.data, float), name)
    return fields.field_from_image(image, name)


def _read_file(path: str) -> list[Transform]:
    """Recognise the format at a path and read its transforms. Bare numbers are FLIRT's."""
    if os.path.isdir(path) or is_url(path):
        return [_read_folder(path)]
    content = text.read_head(path)
    decoded = text.decode(content)
    if itk.is_binary(content):
        return itk.transforms_from_records(
            itk.parse_binary(text.read_whole(path, content), path), path
        )
    if content.startswith(itk_hdf5.MAGIC) and (records := itk_hdf5.read_records(path)) is not None:
        return itk.transforms_from_records(records, path)
    if content.startswith(b"MATLAB "):
        raise foreign.unsupported_error(path, "a MATLAB file, such as SPM's")
    if itk.is_text(text.decode(content[: text.MAX_MATRIX_BYTES]) or ""):
        whole = text.normalise_text(text.read_whole(path, content))
        return itk.transforms_from_records(itk.parse_text(whole, path), path)
    if decoded is not None and freesurfer.is_lta(decoded):
        return [freesurfer.parse_lta(decoded, path)]
    if detect_format(path) is not None:
        return [fields.field_from_image(open_image(path), path)]
    foreign.refuse_matrix(text.decode(content[: text.MAX_MATRIX_BYTES]) or "", path)
    if decoded is None:
        raise ResampError(f"{path} is not a transform that resamp knows: {EXPECTED}")
    return [fsl.flirt_transform(text.parse_matrix(decoded, path), path)]


def _read_folder(path: str) -> Transform:
    """Read a folder or a URL, as MCFLIRT's matrices or else as a displacement field."""
    with translate_read_errors(path):
        motion = None if is_url(path) else fsl.read_mcflirt(path)
    if motion is not None:
        return motion
    try:
        image = open_image(path)
    except ResampError as error:
        raise ResampError(
            f"{path} is neither MCFLIRT's folder of MAT_0000, MAT_0001, … nor a field: {error}"
        ) from error
    return fields.field_from_image(image, path)
