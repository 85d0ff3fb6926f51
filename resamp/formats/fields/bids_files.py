"""The side files of a medical volume: FSL's .bval and .bvec tables, and the .json of BIDS.

The module implements ``side_files.SideFiles``.
"""

import json
import os
import re
from typing import Any

import numpy as np

from resamp.core import bids
from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.core.text import decode_text_file
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.fields.private_fields import clean_json

# The formats that keep the directions of the axes, which all three files refer to.
FORMATS = ("NIfTI", "Analyze", "NRRD", "MetaImage", "MGH")
# No more of a side file is read than this.
_MAX_FILE_BYTES = 1 << 24


def _stem(path: str) -> str:
    """Return the path without its suffix, which may be a double one: .nii.gz or .seg.nrrd."""
    return re.sub(r"(?i)(\.seg(?=\.nrrd$))?\.[^./\\]+(\.gz)?$", "", path)


def _table_path(stem: str, suffix: str) -> str:
    """Return the path of a table: .bval or .bvec, unless only .bvals or .bvecs exists."""
    is_plural = not os.path.isfile(stem + suffix) and os.path.isfile(f"{stem}{suffix}s")
    return f"{stem}{suffix}s" if is_plural else stem + suffix


def find_existing(path: str) -> list[str]:
    """List the side files that lie beside this volume."""
    stem = _stem(path)
    paths = list(filter(os.path.isfile, (_table_path(stem, ".bval"), _table_path(stem, ".bvec"))))
    if _read_fields(stem + ".json") is not None:
        paths.append(stem + ".json")
    return paths


def attach_metadata(image: Raster, path: str) -> Raster:
    """Add the b-values, gradients and BIDS fields from the side files to the image's metadata."""
    stem, volumes, found = _stem(path), image.length("T"), dict[str, Any]()
    if (fields := _read_fields(stem + ".json")) is not None:
        found["bids"] = fields
    elif _is_broken_bids(name := stem + ".json"):
        image = with_unread_note(image, f"{os.path.basename(name)}, which is not valid JSON")
    if (table := _read_table(name := _table_path(stem, ".bval"))) is not None:
        if table.size == volumes:
            found["b_values"] = table.ravel().tolist()
        else:
            image = _with_mismatch_note(image, name)
    if (table := _read_table(name := _table_path(stem, ".bvec"))) is not None:
        table = table.T if table.shape == (3, volumes) else table
        if table.shape == (volumes, 3):
            found["gradients"] = list(map(tuple, (table * _fsl_signs(image)).tolist()))
        else:
            image = _with_mismatch_note(image, name)
    return image.with_metadata(**found) if found else image


def _with_mismatch_note(image: Raster, name: str) -> Raster:
    """Record that a table was not read, since it does not match the number of volumes."""
    title = f"{os.path.basename(name)}, which has no entry for each of the input's volumes"
    return with_unread_note(image, title)


def _is_broken_bids(path: str) -> bool:
    """Return whether the file names a BIDS field but does not parse, as after a slip in editing."""
    content = _read_content(path) or b"null"
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return any(f'"{key}"'.encode() in content for key in bids.KEYS)
    return False


def build_contents(image: Raster, path: str) -> dict[str, bytes]:
    """Build the side files for an image that is written to this path: their content, by path."""
    stem, metadata, files = _stem(path), image.metadata, {}
    if metadata.b_values:
        files[_table_path(stem, ".bval")] = _format_table(np.array([metadata.b_values]))
    if metadata.gradients:
        files[_table_path(stem, ".bvec")] = _format_table(
            (_fsl_signs(image) * metadata.gradients).T
        )
    if metadata.bids:
        files[stem + ".json"] = (json.dumps(metadata.bids, indent=2) + "\n").encode()
    return files


def kept_keys(image: Raster) -> set[str]:
    """Return the metadata keys that the side files carry."""
    return {"b_values", "gradients", "bids"}


def is_equivalent(path: str, content: bytes) -> bool:
    """Return whether the file matches this content, apart from formatting and private fields."""
    if path.endswith(".json"):
        return clean_json(_read_fields(path)) == clean_json(json.loads(content))
    old, new = _read_table(path), _parse_table(content)
    return old is not None and any(
        each.shape == new.shape and np.allclose(each, new, 1e-9, 1e-9, equal_nan=True)
        for each in (old, old.T)
    )


def _fsl_signs(image: Raster) -> Array:
    """Return the signs that convert a gradient between FSL's axes and the image's.

    FSL reverses x in an image whose axes are right-handed in the patient.
    """
    geometry = image.geometry
    is_reversed = geometry and geometry.space and np.linalg.det(geometry.affine[:3, :3]) > 0
    return np.array([-1.0 if is_reversed else 1.0, 1.0, 1.0])


def _read_content(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read(_MAX_FILE_BYTES)


def _read_fields(path: str) -> dict[str, Any] | None:
    """Read a BIDS .json file. Return None if it is absent, invalid, or has no BIDS field.

    A file of the same name may be some other JSON, such as annotations or a report.
    """
    try:
        fields = json.loads(_read_content(path) or b"null")
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and fields.keys() & bids.KEYS else None


def _read_table(path: str) -> Array | None:
    """Read a table of numbers. Return None if the file is absent, and an empty array if invalid."""
    content = _read_content(path)
    return None if content is None else _parse_table(content)


def _parse_table(content: bytes) -> Array:
    """Parse rows of numbers with spaces, commas or semicolons between them, and # comments."""
    lines = (
        line.partition("#")[0].strip(" \t,;") for line in decode_text_file(content).splitlines()
    )
    try:
        return np.array([re.split(r"[\s,;]+", line) for line in lines if line], float)
    except ValueError:
        return np.empty(0)


def _format_table(table: Array) -> bytes:
    return "".join(" ".join(f"{n + 0.0:.10g}" for n in row) + "\n" for row in table).encode()
