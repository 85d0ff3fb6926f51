"""Other tools' transforms. Each has a frame of its own, so it is refused by name."""

import re

from resamp.core.errors import ResampError
from resamp.core.raster import Raster

_LONE_NUMBER = r"[ \t]*[-+.\de]+[ \t]*\n"
# Nothing but their labels tells these from a FLIRT matrix.
_MATRICES = {
    "a FreeSurfer register.dat": rf"^(?:{_LONE_NUMBER}){{3}}[ \t]*(?:[-+.\de]+[ \t]+){{3}}[-+.\d]",
    "a FreeSurfer transform": r"freesurfer|volume info|^nxforms",
    "an AFNI matrix": r"3dallineate|3dvolreg|dicom-to-dicom",
    "an MRtrix matrix": r"mrtrix|command_history:",
    "a MINC transform": r"mni transform",
    "an elastix transform": r'^\(Transform(Parameters)? ["\d-]',
    "a BrainVoyager transform": r"^FileVersion:",
    "another tool's matrix, in RAS": r"\bras\b",
}
_FSL_INTENTS = range(2005, 2019)


def refuse_matrix(text: str, path: str, way_out: str) -> None:
    for kind, pattern in _MATRICES.items():
        if re.search(pattern, text, re.I | re.M):
            raise ResampError(f"{path} is {kind}, with a frame of its own: {way_out}")


def refuse_field(image: Raster, path: str, way_out: str) -> None:
    nifti = image.metadata.nifti or {"intent_code": 0, "intent_name": ""}
    kinds = {
        "NiftyReg control points or its kind of field": nifti["intent_name"].startswith("NREG"),
        "an FSL (FNIRT or topup) warp or its coefficients": nifti["intent_code"] in _FSL_INTENTS,
        "an SPM deformation, of positions": nifti["intent_name"] == "Mapping",
    }
    for kind in filter(kinds.__getitem__, kinds):
        raise ResampError(f"{path} holds {kind}, with a frame of its own: {way_out}")
