"""Opens an MRC file as a raster with the axes ZYX, in whatever order the file stores them."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.extras import import_optional
from resamp.core.raster import Geometry, Raster
from resamp.core.text import decode_text
from resamp.formats.contract import ReadOptions
from resamp.formats.io import byte_reading
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.io.stored_arrays import open_stored_array
from resamp.formats.microscopy.mrc import STACK_SUFFIXES, VOLUME_SUFFIXES, detect_byte_order
from resamp.plans import views

# IMOD's stamp, and the byte at which it lies. Its flags follow it.
_IMOD_STAMP, _IMOD_OFFSET = 1146047817, 152
# IMOD's flags for signed bytes, and for an origin that has the standard's sign.
_SIGNED_BYTES, _STANDARD_ORIGIN = 1, 4
# The types of extended header that microscopes' programs write.
_ACQUISITION_HEADERS = (b"SERI", b"FEI1", b"FEI2", b"AGAR")
# Space groups 2 to 230 are a crystal's. A stack of volumes adds 400 to the number.
_LAST_SPACE_GROUP, _VOLUME_STACK_OFFSET = 230, 400
# The first ``nversion`` of the 2014 standard.
_MRC2014_VERSION = 20140


def open_image(path: str, options: ReadOptions) -> Raster:
    mrcfile = import_optional("mrcfile", "microscopy", "reading MRC")
    encoding = byte_reading.encoding_of(path)
    layout = mrcfile.dtypes.HEADER_DTYPE
    with byte_reading.open_stream(path, encoding) as stream:
        raw = stream.read(layout.itemsize)
    require_bytes(path, layout.itemsize, len(raw))
    order: Any = detect_byte_order(raw)
    header = np.frombuffer(raw, layout.newbyteorder(order))[0]
    stamp, imod_flags = np.frombuffer(raw, order + "i4", 2, _IMOD_OFFSET)
    imod_flags = imod_flags if stamp == _IMOD_STAMP else None
    axis_order = _read_integers(header, "mapc mapr maps")
    axis_order = axis_order if any(axis_order) else [1, 2, 3]
    if sorted(axis_order) != [1, 2, 3] or header["nsymbt"] < 0:
        raise DamagedFile(path, "its order of axes, or the length of its header, is impossible")
    shape, axes = _shape_and_axes(path, header)
    dtype = _read_dtype(mrcfile, header, imod_flags).newbyteorder(order)
    skip = len(raw) + int(header["nsymbt"])
    data: views.Data = open_stored_array(path, shape, dtype, encoding, skip=skip)
    if "Z" in axes:
        last = len(axes) - 1
        data = views.transpose(
            data, [*range(last - 2), *(last - axis_order.index(k) for k in (3, 2, 1))]
        )
    labels = (decode_text(each).strip("\0 ") for each in header["label"][: max(header["nlabl"], 0)])
    unread = []
    if 1 < header["ispg"] % _VOLUME_STACK_OFFSET <= _LAST_SPACE_GROUP:
        unread.append("the crystal's cell and space group")
    if header["nsymbt"]:
        unread.append("MRC's extended header")
    fields = {
        "description": "\n".join(filter(None, labels)),
        "needs_layout": _ambiguity_message(path, header, shape, axes),
        "unread": unread,
    }
    geometry = _read_geometry(path, header, axis_order, imod_flags, axes, fields)
    return Raster(data, axes, geometry, {key: value for key, value in fields.items() if value})


def _read_integers(header: np.void, names: str) -> list[int]:
    """Read the header fields with these names, which are separated by spaces."""
    return [int(header[name]) for name in names.split()]


def _shape_and_axes(path: str, header: np.void) -> tuple[tuple[int, ...], str]:
    """Decide whether the file is a picture, a stack of pictures, a volume or a stack of volumes."""
    sections, rows, columns, depth, space_group = _read_integers(header, "nz ny nx mz ispg")
    if space_group > _VOLUME_STACK_OFFSET and 0 < depth < sections and sections % depth == 0:
        return (sections // depth, depth, rows, columns), "QZYX"
    # A microscope's program adds a record for each picture that it takes.
    is_acquired = header["nsymbt"] > 0 and bytes(header["exttyp"]) in _ACQUISITION_HEADERS
    is_marked = space_group == 0 and sections > 1 and (depth == 1 or is_acquired)
    if path.lower().endswith(STACK_SUFFIXES) or is_marked:
        return (sections, rows, columns), "QYX"
    if space_group == 0 and sections == 1:
        return (rows, columns), "YX"
    return (sections, rows, columns), "ZYX"


def _ambiguity_message(path: str, header: np.void, shape: tuple[int, ...], axes: str) -> str:
    """Return the error for a file that may be either a stack or a volume, or "" for any other.

    Its space group says "pictures" and its cell says "volume". Tilt series and RELION's maps are
    both written so. A cubic shape, or a volume's suffix, settles it.
    """
    if (
        axes != "ZYX"
        or header["ispg"]
        or len(set(shape)) == 1
        or path.lower().endswith(VOLUME_SUFFIXES)
    ):
        return ""
    return (
        f"{path} is marked both as a stack of pictures and as a volume: "
        "add `layout='QYX'` for a tilt series, or `layout='ZYX'` for a volume"
    )


def _read_dtype(mrcfile: ModuleType, header: np.void, imod_flags: int | None) -> np.dtype[Any]:
    """Return the pixels' dtype.

    Bytes are signed by the standard, but unsigned in IMOD's and many older files.
    """
    if header["mode"] == 0:
        exceeds_int8 = header["dmin"] >= 0 and header["dmax"] > 127
        is_unsigned = exceeds_int8 if imod_flags is None else not imod_flags & _SIGNED_BYTES
        return np.dtype("u1" if is_unsigned else "i1")
    try:
        return np.dtype(mrcfile.utils.dtype_from_mode(header["mode"]))
    except ValueError:
        raise NotImplementedError(f"pixels of mode {header['mode']}") from None


def _read_geometry(
    path: str,
    header: np.void,
    axis_order: list[int],
    imod_flags: int | None,
    axes: str,
    fields: dict[str, Any],
) -> Geometry | None:
    """Read the geometry in ångströms, and add the metadata that go with it to ``fields``.

    Return None if the cell gives no spacing along x or y.
    """
    lengths, angles, origin = (
        _shortest_decimals(header[name]) for name in ("cella", "cellb", "origin")
    )
    counts = np.array(_read_integers(header, "mx my mz"))
    known = np.isfinite(lengths) & (lengths > 0) & (counts > 0) & [True, True, "Z" in axes]
    if not known[:2].all():
        return None
    spacing = [float(f"{side:.8g}") for side in np.where(known, lengths / counts.clip(1), 1)]
    affine = np.eye(4)
    affine[:3, :3] = _cell_directions(path, angles) * spacing
    if (
        imod_flags is not None
        and not imod_flags & _STANDARD_ORIGIN
        and header["nversion"] < _MRC2014_VERSION
    ):
        origin = -origin
    # Files without "MAP" are older than the origin field. As in ChimeraX, an origin overrules the
    # start offsets.
    if header["map"].startswith(b"MAP") and origin.any() and np.isfinite(origin).all():
        affine[:3, 3] = origin
    elif any(starts := _read_integers(header, "nxstart nystart nzstart")):
        affine[:3, 3] = affine[:3, :3] @ [starts[axis_order.index(k)] for k in (1, 2, 3)]
        fields["mrc"] = {"has_starts": True}
    fields["unknown_spacing"] = "" if known[2] else "Z"
    return Geometry(affine + 0.0, "angstrom")


def _shortest_decimals(numbers: Iterable[np.float32]) -> Array:
    """Widen float32 numbers by their shortest decimals, so that 1.1 is not 1.10000002."""
    return np.array([float(str(number)) for number in numbers])


def _cell_directions(path: str, degrees: Array) -> Array:
    """Return the cell's edges as unit columns: the first along x, the second in the xy plane."""
    if not degrees.any() or (degrees == 90).all():
        return np.eye(3)
    a, b, c = np.cos(np.radians(np.nan_to_num(degrees, posinf=0, neginf=0))).round(15)
    products = np.array([[1, c, b], [c, 1, a], [b, a, 1]])
    if np.linalg.det(products) < 1e-9:
        raise DamagedFile(path, "no cell has the angles that it gives")
    return np.linalg.cholesky(products).T
