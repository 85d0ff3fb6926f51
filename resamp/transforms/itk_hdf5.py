"""Reads ITK's transforms from HDF5, such as the composites of ANTs and fMRIPrep.

The file has a numbered group for each transform.
"""

import os
from typing import TYPE_CHECKING

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import native_dtype
from resamp.core.extras import import_optional
from resamp.core.regions import Region
from resamp.formats.io.refusals import translate_read_errors
from resamp.formats.microscopy import hdf5_files
from resamp.transforms.itk import ItkRecord

if TYPE_CHECKING:
    import h5py

MAGIC = b"\x89HDF"


def read_records(path: str) -> list[ItkRecord] | None:
    """Read the file's records, with lazy parameters. Return None for another kind of HDF5 file."""
    with translate_read_errors(path), _open_file(path) as file:
        hdf5_files.check_external_files(path, file, settings.current().trust_paths)
        if (groups := file.get("TransformGroup")) is None:
            return None
        return [_read_record(groups[str(k)], path) for k in range(len(groups))]


def _open_file(path: str) -> "h5py.File":
    return import_optional("h5py", "medical", f"{path}, an HDF5 file,").File(path, "r")


def _read_record(group: "h5py.Group", path: str) -> ItkRecord:
    record = ItkRecord(group["TransformType"].asstr()[...].item())
    for name in ("Parameters", "FixedParameters"):
        for key in (f"Transform{name}", f"Tranform{name}"):  # ITK misspelt them for years
            if key in group:
                record.numbers[name.lower()] = _LazyDataset(group[key], path)
    return record


class _LazyDataset(LazyArray):
    """A 1-D dataset of floats, read lazily. The file is open only during a read."""

    def __init__(self, dataset: "h5py.Dataset", path: str) -> None:
        self.path, self.key = os.path.abspath(path), dataset.name
        self.shape, self.dtype = dataset.shape, native_dtype(dataset.dtype)
        if dataset.ndim != 1 or self.dtype.kind != "f":
            raise ValueError(f"{self.key} is no list of real numbers")

    def read(self, region: Region) -> Array:
        with translate_read_errors(self.path), _open_file(self.path) as file:
            return file[self.key][region].astype(self.dtype, copy=False)
