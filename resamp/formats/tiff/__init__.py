"""TIFF in its kinds: plain, ImageJ, OME and GeoTIFF.

tifffile parses and lays out the directories. Strips and tiles are read and coded here, a few at a
time, so that neither a stack nor one huge plane has to fit in memory.
"""

from resamp.formats.tiff.flavours import fit
from resamp.formats.tiff.reader import open_image
from resamp.formats.tiff.writer import save

__all__ = ["fit", "open_image", "save"]
