"""Names the axes of an array, and puts them in the order that a format needs."""

from dataclasses import replace

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.metadata import Metadata, SourceGrid, regrid_metadata
from resamp.core.raster import Raster
from resamp.core.regrid import Regrid
from resamp.options.geometry import check_axis_letters, parse_layout
from resamp.plans import views

# An axis of at most this length may be guessed to hold channels.
_MAX_CHANNELS = 4

# For each EXIF orientation: whether x and y swap, and the axes that are then reversed.
_ORIENTATIONS = {
    2: (False, "X"),
    3: (False, "YX"),
    4: (False, "Y"),
    5: (True, ""),
    6: (True, "X"),
    7: (True, "YX"),
    8: (True, "Y"),
}


def guess_axes(shape: tuple[int, ...]) -> str:
    """Guess the axis letters of a bare array: a short last or first axis holds channels."""
    rank = len(shape)
    if rank == 3 and shape[-1] <= _MAX_CHANNELS:
        return "YXS"
    # A batch axis (Q) is left alone, so mistaking a colour volume for a batch mixes no slices.
    if rank in (4, 5) and shape[-1] <= _MAX_CHANNELS < shape[1]:
        return "QYXS" if rank == 4 else "QZYXS"
    if rank == 3:
        return "CYX" if shape[0] <= _MAX_CHANNELS else "ZYX"
    return {0: "", 1: "X", 2: "YX", 4: "QCYX"}.get(rank, "CZYX".rjust(rank, "Q"))


def check_axes(axes: str, shape: tuple[int, ...], source: str) -> None:
    """Raise unless the letters are valid and match the rank. ``source`` names them in the error."""
    if len(axes) != len(shape):
        lengths = "×".join(map(str, shape))
        raise ResampError(f"{source} names {len(axes)} axes, but there are {len(shape)}: {lengths}")
    check_axis_letters(axes, source)


def with_layout(image: Raster, layout: str) -> Raster:
    """Relabel the image's axes as the user's `layout` says. The array is not transposed."""
    axes = parse_layout("layout", layout)
    check_axes(axes, image.shape, f"`layout={layout!r}`")
    metadata = Metadata(image.metadata)
    metadata.pop("axes_guessed", None)
    old_letters = dict(zip(axes, image.axes, strict=True))
    if any(old_letters.get(axis, axis) != axis for axis in "TCZ"):
        metadata.pop("planes", None)
    if "C" in image.axes and old_letters.get("C") != "C":  # The channels are no longer vectors.
        metadata.pop("intent", None)
    result = replace(image, axes=axes, metadata=metadata)
    # A spacing belongs to an axis of the array, whatever it is called.
    old_xyz = [old_letters.get(axis, axis) for axis in "XYZ"]
    if image.geometry and sorted(old_xyz) == list("XYZ") and old_xyz != list("XYZ"):
        permutation = np.eye(4)[:, [*map("XYZ".index, old_xyz), 3]]
        geometry = replace(image.geometry, affine=image.geometry.affine @ permutation)
        before = result.lengths | {axis: image.length(axis) for axis in "XYZ" if axis in axes}
        metadata = regrid_metadata(metadata, Regrid(before, result.lengths, permutation))
        result = replace(result, geometry=geometry, metadata=metadata)
    return result


def squeeze_axes(image: Raster, keep: str = "YX") -> Raster:
    """Remove the axes of length 1, except those whose letters are in ``keep``."""
    if 1 not in image.shape:
        return image.with_metadata()
    pairs = [
        (axis, length)
        for axis, length in zip(image.axes, image.shape, strict=True)
        if length != 1 or axis in keep
    ]
    data = views.reshape(image.data, [length for _, length in pairs])
    return replace(image, data=data, axes="".join(axis for axis, _ in pairs))


def arrange_axes(image: Raster, order: str, squeeze: bool = False) -> Raster:
    """Transpose the image so that its axes are in this order, such as "ZYX".

    Axes that the image lacks are added with length 1, unless ``squeeze`` is set. An axis that is
    not in ``order`` is removed if its length is 1, and refused otherwise.
    """
    image = squeeze_axes(image, keep=order.replace("Q", ""))
    if image.axes == order:
        return image
    if any(image.axes.count(axis) > order.count(axis) for axis in image.axes):
        raise ResampError(
            f"the output has room for the axes {order}, not {image.axes}; "
            "rename them with `layout`, or write .npy or .tif"
        )
    present = "".join(axis for axis in order if axis in image.axes)
    data = views.transpose(image.data, [image.axes.index(axis) for axis in present])
    if squeeze:
        return replace(image, data=data, axes=present)
    data = views.reshape(data, [image.length(axis) for axis in order])
    return replace(image, data=data, axes=order)


def orient_image(image: Raster, orientation: int | None, apply: bool) -> Raster:
    """Turn and mirror the pixels as an EXIF or TIFF orientation says.

    Without ``apply``, only record the orientation in the metadata.
    """
    if orientation not in _ORIENTATIONS:
        return image
    metadata = dict(image.metadata)
    if not apply:
        return image.with_metadata(orientation=orientation)
    swaps_xy, flipped_axes = _ORIENTATIONS[orientation]
    source_axes = image.axes.translate(str.maketrans("XY", "YX")) if swaps_xy else image.axes
    order = [image.axes.index(a) if a in "XY" else i for i, a in enumerate(source_axes)]
    data = views.transpose(image.data, order, [image.axes.index(axis) for axis in flipped_axes])
    geometry = image.geometry
    if swaps_xy:
        for key in metadata.keys() & {"resolution", "aspect"}:
            metadata[key] = metadata[key][::-1]
    # The map from a new index to the stored one, which EXIF, XMP and world files refer to.
    to_stored = np.eye(4)
    for k in map("XY".index, flipped_axes):
        to_stored[k, [k, 3]] = -1, data.shape[image.axes.index("XY"[k])] - 1
    size = image.length("X"), image.length("Y")
    metadata["source_grid"] = SourceGrid(size, to_stored[[1, 0, 2, 3]] if swaps_xy else to_stored)
    if swaps_xy and geometry:
        geometry = replace(geometry, affine=geometry.affine[[1, 0, 2, 3]][:, [1, 0, 2, 3]])
    return Raster(data, image.axes, geometry, {**metadata, "oriented": orientation})
