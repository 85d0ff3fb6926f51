"""Registration transforms, each recognised by its content, never by its name."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.formats.common.folders import is_url
from resamp.formats.common.refusals import reading
from resamp.formats.common.registry import detect, open_image
from resamp.formats.common.sources import is_path, kept_for_later, name_of
from resamp.transforms import fields, foreign, freesurfer, fsl, itk, itk_hdf5, text
from resamp.transforms.kinds import FREESURFER, FSL, Affine, Transform

EXPECTED = "one of ITK's, ANTs', FSL's or FreeSurfer's was expected"


def read_chain(arguments: Sequence[Any]) -> list[Transform]:
    """In the order in which they act on a point of the reference."""
    chain: list[Transform] = []
    follows_none = False
    for argument in arguments:
        if isinstance(argument, str) and argument == "identity" and not os.path.exists(argument):
            follows_none = not chain  # ANTs' word for no transform
            continue
        found = read_transforms(argument)
        if follows_none and isinstance(found[0], Affine) and found[0].is_series:
            # It says that the headers lead to the series' own grid, which FSL's matrices need.
            chain.append(Affine("identity", np.eye(found[0].rank + 1), "the headers", tool=""))
        chain, follows_none = chain + found, False
    return chain


def read_transforms(argument: Any) -> list[Transform]:
    """``FILE``, or ``[FILE,1]`` for its inverse, as antsApplyTransforms takes them. A composite
    has several, in the order in which they act.

    An image is a field. An array is what its numbers are in a file: FLIRT's matrices.
    """
    name = name_of(argument)
    path, is_inverse = split_inverse(name)
    found = _in_file(path) if is_path(argument) else [_in_memory(argument, name)]
    # These two tools write the matrix that goes from the moving image to the reference.
    is_backwards = isinstance(found[0], Affine) and found[0].tool in (FSL, FREESURFER)
    if is_inverse != is_backwards:
        found = [each.inverted() for each in reversed(found)]
    return [each._replace(name=name) for each in found]


def split_inverse(argument: str) -> tuple[str, bool]:
    if not argument.startswith("[") or os.path.exists(argument):
        return argument, False
    match = re.fullmatch(r"\[([^\]].*?)(?:,\s*([01])\s*)?\]", argument, re.S)
    if not match or ("," in match[1] and not match[2] and not os.path.exists(match[1].strip())):
        raise ResampError(
            f"`transforms={argument!r}`: write FILE, or '[FILE,1]' for an inverse, in quotes"
        )
    return match[1].strip(), match[2] == "1"


def _in_memory(value: Any, name: str) -> Transform:
    image = kept_for_later(value)
    if image.geometry is None and (image.data.ndim == 2 or image.shape[1:] == (4, 4)):
        return fsl.flirt(np.array(image.data, float), name)
    return fields.field_of(image, name)


def _in_file(path: str) -> list[Transform]:
    if os.path.isdir(path) or is_url(path):
        return [_in_folder(path)]
    content = text.head(path)
    decoded = text.decode(content)
    if itk.is_binary(content):
        return itk.transforms_of(itk.binary_records(text.all_of(path, content), path), path)
    if content.startswith(itk_hdf5.MAGIC) and (records := itk_hdf5.records(path)) is not None:
        return itk.transforms_of(records, path)
    if content.startswith(b"MATLAB "):
        raise foreign.refusal(path, "a MATLAB file, such as SPM's")
    if itk.is_text(text.decode(content[: text.LARGEST_FILE]) or ""):
        whole = text.plain(text.all_of(path, content))
        return itk.transforms_of(itk.text_records(whole, path), path)
    if decoded is not None and freesurfer.is_lta(decoded):
        return [freesurfer.lta(decoded, path)]
    if detect(path) is not None:
        return [fields.field_of(open_image(path), path)]
    foreign.refuse_matrix(text.decode(content[: text.LARGEST_FILE]) or "", path)
    if decoded is None:
        raise ResampError(f"{path} is not a transform that resamp knows: {EXPECTED}")
    return [fsl.flirt(text.parse_matrix(decoded, path), path)]


def _in_folder(path: str) -> Transform:
    with reading(path):
        motion = None if is_url(path) else fsl.mcflirt(path)
    if motion is not None:
        return motion
    try:
        image = open_image(path)
    except ResampError as error:
        raise ResampError(
            f"{path} is neither MCFLIRT's folder of MAT_0000, MAT_0001, … nor a field: {error}"
        ) from error
    return fields.field_of(image, path)
