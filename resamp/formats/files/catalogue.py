"""The list of formats. A format's module is imported only when a file may be of that format."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from resamp.core.raster import Raster
from resamp.formats.contract import Format, lazy_function


class Listing(NamedTuple):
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
DICOM = Listing("medical.dicom", (".dcm",), (".dcm.gz", ".dicom", ".ima"))
# The fallback for an input folder that no other format recognises, and for an output folder whose
# name has no format's suffix.
SLICES = Listing("slices", ())
# A file is offered first to the formats that its suffix names, and then to all, in this order.
# Those with a short or a missing signature come after the others. But DICOM comes before TIFF,
# since its preamble may be a TIFF header.
CATALOGUE = (
    Listing("pictures.jpeg", (".jpg", ".jpeg", ".jpe", ".jfif")),
    Listing("pictures.png", (".png", ".apng")),
    Listing("pictures.webp", (".webp",)),
    Listing("pictures.gif", (".gif",)),
    Listing("pictures.avif", (".avif",)),
    Listing("pictures.heic", (".heic", ".heif", ".hif")),
    Listing("pictures.jpeg2000", (".jp2", ".jpf", ".jpx", ".j2k", ".j2c", ".jpc")),
    Listing("npy", (".npy",)),
    Listing("medical.analyze", (".hdr",), _IMG_SUFFIXES),
    DICOM,
    Listing("tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf"), (
        ".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".lsm", ".stk", ".tf8",
    )),
    Listing("medical.nifti", (".nii.gz", ".nii"), (".hdr", *_IMG_SUFFIXES)),
    Listing("medical.nrrd", (".nrrd", ".seg.nrrd", ".nhdr")),
    Listing("medical.metaimage", (".mha", ".mhd")),
    Listing("microscopy.czi", (".czi",)),
    Listing("microscopy.hdf5", (".h5", ".hdf5")),
    Listing("microscopy.imaris", (".ims",)),
    Listing("microscopy.lif", (".lif",)),
    Listing("microscopy.nd2", (".nd2",)),
    Listing("pictures.jxl", (".jxl",)),
    Listing("pictures.bmp", (".bmp",)),
    Listing("pictures.pfm", (".pfm",)),
    Listing("pictures.pnm", (".pnm", ".pbm", ".pgm", ".ppm", ".pam")),
    Listing("medical.mgh", (".mgz", ".mgh", ".mgh.gz")),
    Listing("microscopy.mrc", (
        ".mrc", ".map", ".mrcs", ".ccp4", ".st", ".ali", ".rec", ".mrc.gz", ".map.gz", ".mrcs.gz",
    )),
    Listing("zarr", (".ome.zarr", ".zarr")),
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


def _index_by_suffix() -> dict[str, list[Listing]]:
    by_suffix: dict[str, list[Listing]] = {}
    for entry in CATALOGUE:
        for suffix in entry.all_suffixes:
            by_suffix.setdefault(suffix, []).append(entry)
    return by_suffix


_BY_SUFFIX = _index_by_suffix()


def match_suffix(name: str) -> tuple[str, list[Listing]]:
    """Return a name's longest known suffix, in lower case, and the formats that have it.

    "a.ome.tif" matches ".ome.tif", not ".tif". An unknown suffix gives ("", []).
    """
    _, dot, rest = name.lower().partition(".")
    while dot:
        if entries := _BY_SUFFIX.get(dot + rest):
            return dot + rest, entries
        _, dot, rest = rest.partition(".")
    return "", []
