"""Makes DICOM files."""

import os

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

PATIENT = {
    "PatientName": "Quennell^Zebedee",
    "PatientID": "MRN77031",
    "PatientBirthDate": "19310704",
}
COS, SIN = np.cos(0.4), np.sin(0.4)
# The directions of x and y, and the normal.
X, Y = np.array([COS, SIN, 0]), np.array([-SIN * 0.8, COS * 0.8, 0.6])
NORMAL = np.cross(X, Y)
ORIGIN = np.array([-110.5, 20.25, 300])


def dataset(**fields):
    result = Dataset()
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            value = [round(each, 7) for each in value.tolist()]
        if value is not None:
            setattr(result, name, value)
    return result


def save(path, values, syntax=uid.ExplicitVRLittleEndian, codes=None, **fields):
    """``values`` are YX, or frames of that. ``codes`` are the compressed frames."""
    bits, is_colour = 8 * values.itemsize, fields.get("SamplesPerPixel") == 3
    rows, columns = values.shape[-2 - is_colour :][:2]
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[str(path)]),
        "SeriesInstanceUID": "1.2.3.4",
        "SeriesNumber": 4,
        "Modality": "CT",
        "Rows": rows,
        "Columns": columns,
        "NumberOfFrames": len(values) if values.ndim == 3 + is_colour else None,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": fields.get("BitsStored", bits) - 1,
        "PixelRepresentation": int(values.dtype.kind == "i"),
        "PixelSpacing": [0.75, 0.5],
        "ImageOrientationPatient": np.r_[X, Y],
        "ImagePositionPatient": ORIGIN,
    }
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    content = (
        encapsulate(codes) if codes else values.astype(values.dtype.newbyteorder(order)).tobytes()
    )
    image = dataset(**PATIENT | defaults | {"PixelData": content} | fields)
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pydicom.dcmwrite(path, image, enforce_file_format=True)


def save_series(folder, values, heights=None, step=2.5 * NORMAL, each=None, prefix="", **fields):
    """Neither the names nor the instance numbers follow the positions. Gives the paths."""
    names = np.random.default_rng(1).permutation(len(values))
    paths = [f"{folder}/{prefix}{name}" for name in names]
    for k, plane in enumerate(values):
        place = ORIGIN + step * (heights[k] if heights else k)
        own = {"ImagePositionPatient": place, "InstanceNumber": int(names[k])}
        save(paths[k], plane, **own | fields | (each(k) if each else {}))
    return paths


def groups(**sequences):
    """An item of functional groups."""
    return dataset(**{f"{name}Sequence": [dataset(**f)] for name, f in sequences.items()})


def ras(step=2.5 * NORMAL, origin=ORIGIN):
    """The affine, by the standard's equation C.7.6.2.1-1."""
    columns = np.column_stack([0.5 * X, 0.75 * Y, step, origin])
    return np.diag([-1, -1, 1, 1]) @ np.vstack([columns, [0, 0, 0, 1]])
