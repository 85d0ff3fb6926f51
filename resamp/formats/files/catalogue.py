"""The list of formats. A format's module is imported only when a file may be of that format."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from resamp.core.raster import Raster
from resamp.formats.contract import Format, lazy_function


class FormatEntry(NamedTuple):
    """A format's row in the catalogue: its module and its suffixes, known without importing it."""

    # The module that declares the format, relative to ``resamp.formats``.
    module: str
    # The suffixes that select this format for an output, the usual one first.
    suffixes: tuple[str, ...]
    # Further suffixes, which only inputs have.
    input_suffixes: tuple[str, ...] = ()

    def load(self) -> Format:
        """Import the format's module, and return the format that it declares."""
        return _import_format(self.module)

    @property
    def all_suffixes(self) -> tuple[str, ...]:
        return self.suffixes + self.input_suffixes

    @property
    def is_picture(self) -> bool:
        """Whether it is a picture format. The readers of these also take a file in memory."""
        return self.module.startswith("pictures.")


@functools.cache
def _import_format(module: str) -> Format:
    return importlib.import_module(f"resamp.formats.{module}").FORMAT


# The data file of an Analyze or NIfTI pair, whose header is in a .hdr file.
_IMG_SUFFIXES = (".img", ".img.gz")
DICOM = FormatEntry("medical.dicom", (".dcm",), (".dcm.gz", ".dicom", ".ima"))
# The fallback for an input folder that no other format recognises, and for an output folder whose
# name has no format's suffix.
SLICES = FormatEntry("slices", ())
# A file is offered first to the formats that its suffix names, and then to all, in this order.
# Those with a short or a missing signature come after the others. But DICOM comes before TIFF,
# since its preamble may be a TIFF header.
CATALOGUE = (
    FormatEntry("pictures.jpeg", (".jpg", ".jpeg", ".jpe", ".jfif")),
    FormatEntry("pictures.png", (".png", ".apng")),
    FormatEntry("pictures.webp", (".webp",)),
    FormatEntry("pictures.gif", (".gif",)),
    FormatEntry("pictures.avif", (".avif",)),
    FormatEntry("pictures.heic", (".heic", ".heif", ".hif")),
    FormatEntry("pictures.jpeg2000", (".jp2", ".jpf", ".jpx", ".j2k", ".j2c", ".jpc")),
    FormatEntry("npy", (".npy",)),
    FormatEntry("medical.analyze", (".hdr",), _IMG_SUFFIXES),
    DICOM,
    FormatEntry("tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf"), (
        ".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".lsm", ".stk", ".tf8",
    )),
    FormatEntry("medical.nifti", (".nii.gz", ".nii"), (".hdr", *_IMG_SUFFIXES)),
    FormatEntry("medical.nrrd", (".nrrd", ".seg.nrrd", ".nhdr")),
    FormatEntry("medical.metaimage", (".mha", ".mhd")),
    FormatEntry("microscopy.czi", (".czi",)),
    FormatEntry("microscopy.hdf5", (".h5", ".hdf5")),
    FormatEntry("microscopy.imaris", (".ims",)),
    FormatEntry("microscopy.lif", (".lif",)),
    FormatEntry("microscopy.nd2", (".nd2",)),
    FormatEntry("pictures.jxl", (".jxl",)),
    FormatEntry("pictures.bmp", (".bmp",)),
    FormatEntry("pictures.pfm", (".pfm",)),
    FormatEntry("pictures.pnm", (".pnm", ".pbm", ".pgm", ".ppm", ".pam")),
    FormatEntry("medical.mgh", (".mgz", ".mgh", ".mgh.gz")),
    FormatEntry("microscopy.mrc", (
        ".mrc", ".map", ".mrcs", ".ccp4", ".st", ".ali", ".rec", ".mrc.gz", ".map.gz", ".mrcs.gz",
    )),
    FormatEntry("zarr", (".ome.zarr", ".zarr")),
    SLICES,
)  # fmt: skip
# The module in ``resamp.formats.libraries`` that converts another library's images, by that
# library's package and the name of its images' base class.
_CONVERTER_MODULES = {
    ("xarray", "DataArray"): "xarray_images",
    ("xarray", "Variable"): "xarray_images",
    ("nibabel", "SpatialImage"): "nibabel_images",
    ("SimpleITK", "Image"): "simpleitk_images",
}


def converter_for(value: object) -> Callable[[Any], Raster] | None:
    """Return the function that converts another library's image to a raster, or else None."""
    for base in type(value).__mro__:
        if module := _CONVERTER_MODULES.get((base.__module__.partition(".")[0], base.__name__)):
            return lazy_function("resamp.formats.libraries", f"{module}.to_raster")
    return None


def _index_by_suffix() -> dict[str, list[FormatEntry]]:
    by_suffix: dict[str, list[FormatEntry]] = {}
    for entry in CATALOGUE:
        for suffix in entry.all_suffixes:
            by_suffix.setdefault(suffix, []).append(entry)
    return by_suffix


_BY_SUFFIX = _index_by_suffix()


def match_suffix(name: str) -> tuple[str, list[FormatEntry]]:
    """Return a name's longest known suffix, in lower case, and the formats that have it.

    "a.ome.tif" matches ".ome.tif", not ".tif". An unknown suffix gives ("", []).
    """
    _, dot, rest = name.lower().partition(".")
    while dot:
        if entries := _BY_SUFFIX.get(dot + rest):
            return dot + rest, entries
        _, dot, rest = rest.partition(".")
    return "", []
