"""A folder of numbered pictures as one volume."""

from resamp.formats.slices.reader import open_image
from resamp.formats.slices.writer import check_target, fit, names_slices, save_folder

__all__ = ["check_target", "fit", "names_slices", "open_image", "save_folder"]
