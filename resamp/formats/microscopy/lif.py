"""Reads Leica LIF. liffile finds the images, and their uncompressed pixels are read here.

Each image is a series, as is each tile of a tile scan.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.extras import import_optional
from resamp.core.raster import Raster
from resamp.core.regions import whole
from resamp.core.units import is_length, unit_factor
from resamp.formats.common.series import SeriesInfo, choose_series_index, parse_cached
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.io.refusals import require_bytes
from resamp.formats.io.stored_arrays import open_stored_array
from resamp.formats.microscopy import instruments
from resamp.plans import views

if TYPE_CHECKING:
    from liffile import LifImageABC

_DESCRIPTION_PATH = "Data/Image/ImageDescription/"
# Each axis's DimID in the XML.
_DIMENSION_IDS = {"X": 1, "Y": 2, "Z": 3, "T": 4}
# liffile's labels for the tiles of a scan, and for the emission and excitation wavelengths.
_TILE_LABEL, _WAVELENGTH_LABELS = "M", ("λ", "Λ")
# The ChannelTag of a colour camera's blue samples.
_BLUE_TAG = "3"
# By the name of a channel's LUT.
_COLOURS = {
    **{"Red": (255, 0, 0), "Green": (0, 255, 0), "Blue": (0, 0, 255), "Gray": (255, 255, 255)},
    **{"Cyan": (0, 255, 255), "Magenta": (255, 0, 255), "Yellow": (255, 255, 0)},
}
_MAX_TILES = 1 << 20


def _read_header(path: str) -> tuple[list[tuple[LifImageABC, int]], list[SeriesInfo]]:
    """Return each series as a liffile image and a tile's number, and their summaries for a user."""
    with import_optional("liffile", "microscopy", "reading Leica LIF").LifFile(path) as file:
        # Raw photon counts are in a coding that Leica does not publish.
        images = [image for image in file.images if not image.is_flim]
        if not images:
            raise ResampError(f"{path} holds no image but FLIM data; export it as OME-TIFF")
        counts = [image.sizes.get(_TILE_LABEL, 1) for image in images]
        if sum(counts) > _MAX_TILES:
            raise NotImplementedError(f"{sum(counts):,} tiles")
        found = [(image, k) for image, n in zip(images, counts, strict=True) for k in range(n)]
        return found, [_summarise(*each) for each in found]


def open_image(path: str, options: ReadOptions) -> Raster:
    found, summaries = parse_cached(_read_header, path)
    image, tile = found[number := choose_series_index(path, summaries, options.series)]
    steps, origin = _steps_and_origin(image, tile)
    return instruments.build_raster(
        _open_pixels(path, image, tile),
        summaries[number].axes,
        {axis: steps[axis] for axis in "XYZ"},
        origin,
        name=summaries[number].name,
        series=number if len(found) > 1 else None,
        **instruments.time_metadata([0, steps["T"]] if steps["T"] else []),
        **_channel_metadata(image),
    )


def _summarise(image: LifImageABC, tile: int) -> SeriesInfo:
    """Describe one tile of an image, with our letters for its axes."""
    sizes = {label: n for label, n in image.sizes.items() if label != _TILE_LABEL}
    # The steps of a spectrum serve as channels, where there are no others.
    channels = next((label for label in ("C", *_WAVELENGTH_LABELS) if label in sizes), None)
    axes = "".join("C" if a == channels else a if a in [*"XYZTS"] else "Q" for a in sizes)
    name = f"{image.path}/tile {tile}" if _TILE_LABEL in image.sizes else image.path
    return SeriesInfo(name, tuple(sizes.values()), axes, image.dtype.name, aliases=(image.name,))


def _dimension_attributes(image: LifImageABC, axis: str) -> dict[str, str]:
    """Return the XML attributes that describe an axis, or none if the image lacks it."""
    xml_path = (
        f"{_DESCRIPTION_PATH}Dimensions/DimensionDescription[@DimID='{_DIMENSION_IDS[axis]}']"
    )
    return next((node.attrib for node in image.xml_element.iterfind(xml_path)), {})


def _channel_nodes(image: LifImageABC) -> list[Any]:
    """List the XML nodes of the channels, in the order in which they are stored."""
    nodes = image.xml_element.findall(_DESCRIPTION_PATH + "Channels/ChannelDescription")
    return sorted(nodes, key=lambda node: int(node.get("BytesInc")))


def _open_pixels(path: str, image: LifImageABC, tile: int) -> views.Data:
    """Open one tile's pixels lazily, without row padding, and with colour samples as RGB."""
    labels, stored, block = list(image.sizes), dict(image.sizes), image.memory_block
    if "".join(labels).rstrip("S").endswith("YX"):  # Rows may be padded.
        pixel_bytes = image.dtype.itemsize * stored.get("S", 1)
        stored["X"] = max(
            int(_dimension_attributes(image, "Y")["BytesInc"]) // pixel_bytes, stored["X"]
        )
    shape = tuple(stored.values())
    for axis in _DIMENSION_IDS.keys() & stored:
        stride = math.prod(shape[labels.index(axis) + 1 :]) * image.dtype.itemsize
        if int(_dimension_attributes(image, axis)["BytesInc"]) != stride:
            raise NotImplementedError(f"gaps between its steps along {axis.lower()}")
    require_bytes(path, math.prod(shape) * image.dtype.itemsize, block.size)
    region = dict(zip(labels, whole(image.shape), strict=True))
    region |= {_TILE_LABEL: slice(tile, tile + 1)} if _TILE_LABEL in region else {}
    data = views.crop_or_pad(
        open_stored_array(path, shape, image.dtype, skip=block.offset), (*region.values(),)
    )
    data = views.reshape(data, _summarise(image, tile).shape)
    is_bgr = "S" in labels and _channel_nodes(image)[0].get("ChannelTag") == _BLUE_TAG
    return views.transpose(data, range(data.ndim), [data.ndim - 1] if is_bgr else [])


def _steps_and_origin(image: LifImageABC, tile: int) -> tuple[dict[str, float], list[float]]:
    """Return the step along each axis, in µm or seconds, and the origin in µm.

    LIF gives an axis's length from the first centre to the last. It is negative if the scan ran
    backwards.
    """
    steps, origin = dict.fromkeys(_DIMENSION_IDS, 0.0), np.zeros(3)
    for axis in _DIMENSION_IDS.keys() & image.sizes:
        attributes = _dimension_attributes(image, axis)
        # In a line scan, y is measured in seconds.
        has_expected_unit = (
            attributes["Unit"] == "s" if axis == "T" else is_length(attributes["Unit"])
        )
        if has_expected_unit:
            factor = unit_factor(attributes["Unit"], "um")
            steps[axis] = float(attributes["Length"]) * factor / (image.sizes[axis] - 1)
            if axis != "T":
                origin["XYZ".index(axis)] = float(attributes["Origin"]) * factor
    scan = image.tilescan
    # Where the stage's axes are not the camera's, its positions say nothing of ours.
    if scan and tile < len(scan.tiles) and not (scan.flip_x or scan.flip_y or scan.swap_xy):
        origin[:2] += [scan.tiles[f"pos_{axis}"][tile] * 1e6 for axis in "xy"]
    return steps, origin.round(9).tolist()


def _channel_metadata(image: LifImageABC) -> dict[str, Any]:
    """Return the channels' names and colours. A spectrum's are named by their wavelengths."""
    if "S" in image.sizes:
        return {"color": "rgb" if image.sizes["S"] == 3 else None}
    if "C" not in image.sizes and (
        label := next(filter(image.coords.__contains__, _WAVELENGTH_LABELS), "")
    ):
        return {"channel_names": [f"{metres * 1e9:.4g} nm" for metres in image.coords[label]]}
    nodes = _channel_nodes(image)
    colors = [_COLOURS.get(node.get("LUTName"), _COLOURS["Gray"]) for node in nodes]
    return {"channel_names": _dye_names(image, nodes), "channel_colors": colors}


def _dye_names(image: Any, nodes: list[Any]) -> list[str]:
    """Name each channel by its own dye, or else by the settings, if they list one for each."""
    own = [node.findtext("ChannelProperty[Key='DyeName']/Value", "") for node in nodes]
    settings = image.xml_element.findall("Data/Image/Attachment[@Name='HardwareSetting']/*")
    camera = [
        info.get("UserDefName") or info.get("FluoCubeName", "")
        for each in settings
        for info in each.iterfind("WideFieldChannelConfigurator/WideFieldChannelInfo")
    ]
    sequence = [s for each in settings for s in each.iterfind("LDM_Block_Sequential_List/*")]
    confocal = [
        band.get("DyeName", "")
        for each in sequence or settings
        for detector in each.iterfind("DetectorList/Detector[@IsActive='1']")
        for band in each.findall(f"Spectro/MultiBand[@Channel='{int(detector.get('Channel', 0))}']")
        or [{}]
    ]
    lists = (names for names in (own, camera, confocal) if any(names) and len(names) == len(nodes))
    return [name.removeprefix("Leica/") for name in next(lists, [])]


def _recognises(path: str, head: bytes) -> bool:
    return head[:4] == b"p\0\0\0" and head[8:9] == b"*" and head[13:15] == b"<\0"


FORMAT = Format("Leica LIF", _recognises, open_image, has_series=True)
