"""NRRD, attached or detached. pynrrd parses the fields; the voxels are streamed here.

Arrays are in the C order of their storage, so per-axis lists run the other way than in the file.
"""

from resamp.formats.nrrd.reader import open_image
from resamp.formats.nrrd.writer import fit, save

__all__ = ["fit", "open_image", "save"]
