"""Reads Zeiss CZI through Zeiss' own pylibCZIrw, which also lays out a mosaic's tiles.

Each scene is a series, as is each view, illumination, phase and type of pixel within it.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.extras import import_optional
from resamp.core.raster import Raster
from resamp.core.regions import Region, region_shape
from resamp.formats.common.layout import squeeze_axes
from resamp.formats.common.series import SeriesInfo, choose_series_index, parse_cached
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.microscopy import instruments

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

    from pylibCZIrw.czi import CziReader

_TYPES = {
    **{"Gray8": "uint8", "Gray16": "uint16", "Gray32Float": "float32"},
    **{"Bgr24": "uint8", "Bgr48": "uint16", "Bgr96Float": "float32"},
}
# The XML path of the nodes that describe each dimension.
_DIMENSIONS_PATH = "Metadata/Information/Image/Dimensions/"


@dataclass
class _Subblocks:
    """The full-size subblocks of one series: their (t, c, z), and their (x, y, width, height)."""

    planes: set[tuple[int, ...]] = field(default_factory=set)
    boxes: set[tuple[int, ...]] = field(default_factory=set)


class _Scene(instruments.PlaneArray):
    """One series as a lazy array with the axes TCZYX, and S for colour.

    ``coordinates`` has its index along CZI's other dimensions, such as the scene and the view.
    """

    def __init__(
        self, path: str, pixel_type: str, coordinates: dict[str, int], blocks: _Subblocks
    ) -> None:
        self.pixel_type = pixel_type
        self.coordinates = coordinates
        self.stored_planes = blocks.planes
        self.is_mosaic = len(blocks.boxes) > 1
        times, channels, depths = map(sorted, map(set, zip(*blocks.planes, strict=True)))
        # A missing channel is left out, but a gap in time or depth stays a gap.
        self.indices = range(times[0], times[-1] + 1), channels, range(depths[0], depths[-1] + 1)
        boxes = np.array(list(blocks.boxes))
        self.corner = boxes[:, :2].min(0).tolist()
        width, height = ((boxes[:, :2] + boxes[:, 2:]).max(0) - self.corner).tolist()
        samples = [3] if pixel_type.startswith("Bgr") else []
        shape = *map(len, self.indices), height, width, *samples
        super().__init__(path, shape, _TYPES.get(pixel_type, "uint8"), 3)
        tile_width, tile_height = boxes[:, 2:].max(0).tolist()
        self.chunks = (1, 1, 1, tile_height, tile_width, *samples)
        self.axes = "TCZYXS"[: len(shape)]

    def footprint(self, region: Region) -> int:
        """Add two copies of a plane's part: the library composes it, and then copies it."""
        pixels = math.prod(region_shape(region)[3:5]) * math.prod(self.shape[5:])
        return super().footprint(region) + 2 * pixels * self.dtype.itemsize

    def read_planes(self, targets: instruments.PlaneTargets, part: Region) -> None:
        rows, columns, *samples = part
        left, top = self.corner
        box = left + columns.start, top + rows.start, *region_shape((columns, rows))
        with _open_czi(self.path) as file:
            for index, out in targets:
                plane = {
                    a: known[k] for a, known, k in zip("TCZ", self.indices, index, strict=True)
                }
                values = file.read(
                    box,
                    self.coordinates | plane,
                    self.coordinates.get("S"),
                    pixel_type=self.pixel_type,
                )
                out[...] = values[..., ::-1][..., samples[0] if samples else 0]


def _open_czi(path: str) -> AbstractContextManager[CziReader]:
    purpose = "on Python 3.13 or earlier, reading Zeiss CZI"
    return import_optional("pylibCZIrw.czi", "microscopy", purpose).open_czi(path)


def _read_header(path: str) -> tuple[list[_Scene], list[SeriesInfo], Element]:
    """Return the series as arrays, their summaries for a user, and the root of the XML."""
    from xml.etree import ElementTree

    with _open_czi(path) as file:
        scenes, root = _find_scenes(path, file), ElementTree.fromstring(file.raw_metadata)
    if not scenes:
        raise ResampError(f"{path} holds no pixels at their full size; export it as OME-TIFF")
    return scenes, [_summarise(scene, scenes, root) for scene in scenes], root


def open_image(path: str, options: ReadOptions) -> Raster:
    scenes, summaries, root = parse_cached(_read_header, path)
    scene = scenes[number := choose_series_index(path, summaries, options.series)]
    if scene.pixel_type not in _TYPES:
        raise NotImplementedError("pixels that are complex, or integers of 32 bits")
    total = math.prod(scene.shape[:3])
    absent = (each for each in itertools.product(*scene.indices) if each not in scene.stored_planes)
    names = ("t={},c={},z={}".format(*each) for each in absent)
    instruments.warn_of_missing(path, "planes", names, total - len(scene.stored_planes), total)
    distances = (root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "XYZ")
    steps = [float(metres or 0) * 1e6 for metres in distances]
    fields = _channel_metadata(root, scene.indices[1]) | instruments.time_metadata(
        _frame_times(root, scene.indices[0])
    )
    image = instruments.build_raster(
        scene,
        scene.axes,
        dict(zip("XYZ", steps, strict=True)),
        _origin(root, scene, steps),
        name=summaries[number].name,
        series=number if len(scenes) > 1 else None,
        **fields | ({"color": "rgb", "channel_colors": None} if "S" in scene.axes else {}),
    )
    return squeeze_axes(image)


def _find_scenes(path: str, file: CziReader) -> list[_Scene]:
    """Group the file's full-size subblocks into series, in the order of their coordinates."""
    groups: dict[tuple[Any, str], _Subblocks] = defaultdict(_Subblocks)

    def add_subblock(_: int, block: Any) -> bool:
        box, coordinates = block.logicalRect, block.coordinate.to_dict()
        if (box.w, box.h) == (block.physicalSize.w, block.physicalSize.h):
            plane = tuple(coordinates.pop(axis, 0) for axis in "TCZ")
            others = sorted(coordinates.items(), key=lambda pair: (pair[0] != "S", pair))
            blocks = groups[tuple(others), block.pixelType.name]
            blocks.planes.add(plane)
            blocks.boxes.add((box.x, box.y, box.w, box.h))
        return True

    file.enumerate_subblocks(add_subblock)
    return [
        _Scene(path, pixel_type, dict(coordinates), groups[coordinates, pixel_type])
        for coordinates, pixel_type in sorted(groups)
    ]


def _scene_node(root: Element, scene: _Scene) -> Element | None:
    return root.find(f"{_DIMENSIONS_PATH}S/Scenes/Scene[@Index='{scene.coordinates.get('S', 0)}']")


def _origin(root: Element, scene: _Scene, steps: list[float]) -> list[float]:
    """Return the position of the first voxel, in µm.

    It is on the stage, if the file says where the scene's centre lay, and otherwise relative to the
    file's other scenes.
    """
    origin = np.multiply(steps, [*scene.corner, scene.indices[2][0]])
    if (node := _scene_node(root, scene)) is None:
        return origin.tolist()
    centre = node.findtext("CenterPosition", "").split(",")
    position = node.find("Positions/Position")
    if len(centre) != 2 and position is not None and not scene.is_mosaic:
        centre = [position.get("X", "0"), position.get("Y", "0")]
    if len(centre) == 2:
        height, width = scene.shape[3:5]
        origin[:2] = np.array(centre, float) - np.multiply(steps[:2], [width - 1, height - 1]) / 2
    return origin.tolist()


def _summarise(scene: _Scene, scenes: list[_Scene], root: Element) -> SeriesInfo:
    """Describe a series for a user, by its scene's name and the coordinates that set it apart."""
    node = _scene_node(root, scene)
    name = "" if node is None else node.get("Name", "")
    ends = scenes[0].coordinates, scenes[-1].coordinates
    distinguishing = [
        f"{a}{k}" for a, k in scene.coordinates.items() if any(end.get(a) != k for end in ends)
    ]
    words = [name, *(word for word in distinguishing if not (name and word[0] == "S"))]
    axes, shape = instruments.drop_unit_axes(scene.axes, scene.shape)
    return SeriesInfo(" ".join(filter(None, words)), shape, axes, scene.dtype.name)


def _channel_metadata(root: Element, numbers: Sequence[int]) -> dict[str, Any]:
    """Return the names and colours of the channels with these numbers."""

    def channel_nodes(parent_path: str) -> list[Element]:
        nodes = root.findall(parent_path + "Channels/Channel")
        return [nodes[k] for k in numbers] if 0 <= numbers[0] <= numbers[-1] < len(nodes) else []

    display_nodes = channel_nodes("Metadata/DisplaySetting/")
    colors = [
        re.fullmatch("(?i)#(..)?([0-9a-f]{6})", n.findtext("Color", "")) for n in display_nodes
    ]
    names = (
        [node.get("Name", "") for node in nodes]
        for nodes in (channel_nodes(_DIMENSIONS_PATH), display_nodes)
    )
    rgb = [tuple(bytes.fromhex(color[2])) for color in colors if color]
    return {
        "channel_names": next(filter(any, names), []),
        "channel_colors": rgb if all(colors) else [],
    }


def _frame_times(root: Element, frames: range) -> list[float]:
    """Return these frames' times in seconds. If the file states an interval, two are enough."""
    offsets = root.findtext(_DIMENSIONS_PATH + "T/Positions/List/Offsets", "").split()
    if step := float(root.findtext(_DIMENSIONS_PATH + "T/Positions/Interval/Increment") or 0):
        return [0, step][: len(frames)]
    return list(map(float, offsets[frames.start : frames.stop]))


FORMAT = Format(
    "Zeiss CZI",
    lambda path, head: head.startswith(b"ZISRAWFILE"),
    open_image,
    has_series=True,
)
