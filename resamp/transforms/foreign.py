"""Recognises the transforms of unsupported tools, and refuses them with advice.

Each uses a coordinate frame of its own, so reading it as a supported kind would misplace the image.
"""

import re

from resamp.core.errors import ResampError
from resamp.core.raster import Raster

# NIfTI intent codes: all of FSL's own, and those of FNIRT's fields and coefficients among them.
_FSL_INTENTS = range(2005, 2019)
_FNIRT_FIELD_INTENT, _FNIRT_COEFFICIENT_INTENTS = 2006, (2007, 2008, 2009)

_LONE_NUMBER = r"[ \t]*[-+.\de]+[ \t]*\n"
_REGISTER, _LTA = "a FreeSurfer register.dat", "a FreeSurfer transform"
_FNIRT_FIELD, _COEFFICIENTS = "a FNIRT field", "a file of FNIRT coefficients"
_NIFTYREG = "NiftyReg's control points or its kind of field"
# A pattern for the text of each kind of matrix file. The numbers alone look like FLIRT's.
_MATRIX_PATTERNS = {
    _REGISTER: rf"^(?:{_LONE_NUMBER}){{3}}[ \t]*(?:[-+.\de]+[ \t]+){{3}}[-+.\d]",
    "a MINC transform": r"mni transform",
    _LTA: r"freesurfer|volume info|^nxforms",
    "an AFNI matrix": r"3dallineate|3dvolreg|dicom-to-dicom",
    "an MRtrix matrix": r"mrtrix|command_history:",
    "an elastix transform": r'^\(Transform(Parameters)? ["\d-]',
    "a BrainVoyager transform": r"^FileVersion:",
    "another tool's matrix, in RAS": r"\bras\b",
}
# How to convert each kind to a supported one.
_REMEDIES = {
    _REGISTER: "run lta_convert --inreg FILE --src MOVING --trg TARGET --outlta OUT.lta",
    "a MINC transform": "run lta_convert --inmni FILE --src MOVING --trg TARGET --outlta OUT.lta",
    _LTA: "save it as an LTA",
    "an AFNI matrix": "convert it to ITK's format with nitransforms",
    "an AFNI warp": "convert it to an ITK field with nitransforms",
    "an elastix transform": "make its field with transformix -def all -tp FILE -out FOLDER",
    _COEFFICIENTS: "make its field with fnirtfileutils --in=FILE --ref=REF --out=FIELD --withaff",
    _FNIRT_FIELD: "keep it as it is",
}


def unsupported_error(name: str, kind: str) -> ResampError:
    """Build the error for a transform of this kind, which says how to convert it."""
    remedy = _REMEDIES.get(kind, "convert it to an ITK transform")
    return ResampError(
        f"{name} is {kind}, with a frame of its own: {remedy}, and give that with `transforms`"
    )


def refuse_matrix(text: str, name: str) -> None:
    """Refuse the text of a matrix file if it bears the marks of another tool."""
    for kind, pattern in _MATRIX_PATTERNS.items():
        if re.search(pattern, text, re.I | re.M):
            raise unsupported_error(name, kind)


def refuse_field(image: Raster, name: str) -> None:
    """Refuse an image whose NIfTI intent marks it as NiftyReg's, FSL's or SPM's."""
    nifti = image.metadata.nifti or {"intent_code": 0, "intent_name": ""}
    kinds = {
        _NIFTYREG: nifti["intent_name"].startswith("NREG"),
        _FNIRT_FIELD: nifti["intent_code"] == _FNIRT_FIELD_INTENT,
        _COEFFICIENTS: nifti["intent_code"] in _FNIRT_COEFFICIENT_INTENTS,
        "an FSL topup field or its coefficients": nifti["intent_code"] in _FSL_INTENTS,
        "an SPM deformation, of positions": nifti["intent_name"] == "Mapping",
    }
    for kind, matches in kinds.items():
        if matches:
            raise unsupported_error(name, kind)
