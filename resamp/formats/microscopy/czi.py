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
from resamp.core.extras import optional
from resamp.core.raster import Raster
from resamp.core.regions import Region, extent
from resamp.formats.common.layout import squeezed
from resamp.formats.common.series import Series, chosen, parse_shared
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
_IMAGE = "Metadata/Information/Image/Dimensions/"


@dataclass
class _Blocks:
    """The full-size subblocks of one series: their (t, c, z), and their (x, y, width, height)."""

    planes: set[tuple[int, ...]] = field(default_factory=set)
    boxes: set[tuple[int, ...]] = field(default_factory=set)


class _Scene(instruments.Planes):
    """One series as a lazy array with the axes TCZYX, and S for colour.

    ``coordinates`` has its index along CZI's other dimensions, such as the scene and the view.
    """

    def __init__(self, path: str, kind: str, place: dict[str, int], blocks: _Blocks) -> None:
        self.kind, self.place, self.held = kind, place, blocks.planes
        self.is_mosaic = len(blocks.boxes) > 1
        times, channels, depths = map(sorted, map(set, zip(*blocks.planes, strict=True)))
        # A missing channel is left out, but a gap in time or depth stays a gap.
        self.indices = range(times[0], times[-1] + 1), channels, range(depths[0], depths[-1] + 1)
        boxes = np.array(list(blocks.boxes))
        self.corner = boxes[:, :2].min(0).tolist()
        width, height = ((boxes[:, :2] + boxes[:, 2:]).max(0) - self.corner).tolist()
        samples = [3] if kind.startswith("Bgr") else []
        shape = *map(len, self.indices), height, width, *samples
        super().__init__(path, shape, _TYPES.get(kind, "uint8"), 3)
        tile_width, tile_height = boxes[:, 2:].max(0).tolist()
        self.chunks = (1, 1, 1, tile_height, tile_width, *samples)
        self.axes = "TCZYXS"[: len(shape)]

    def footprint(self, region: Region) -> int:
        """Add two copies of a plane's part: the library composes it, and then copies it."""
        pixels = math.prod(extent(region)[3:5]) * math.prod(self.shape[5:])
        return super().footprint(region) + 2 * pixels * self.dtype.itemsize

    def fill(self, targets: instruments.Targets, part: Region) -> None:
        rows, columns, *samples = part
        left, top = self.corner
        box = left + columns.start, top + rows.start, *extent((columns, rows))
        with _opened(self.path) as file:
            for index, out in targets:
                at = {a: known[k] for a, known, k in zip("TCZ", self.indices, index, strict=True)}
                values = file.read(box, self.place | at, self.place.get("S"), pixel_type=self.kind)
                out[...] = values[..., ::-1][..., samples[0] if samples else 0]


def _opened(path: str) -> AbstractContextManager[CziReader]:
    purpose = "on Python 3.13 or earlier, reading Zeiss CZI"
    return optional("pylibCZIrw.czi", "microscopy", purpose).open_czi(path)


def _read_header(path: str) -> tuple[list[_Scene], list[Series], Element]:
    """Return the series as arrays, their summaries for a user, and the root of the XML."""
    from xml.etree import ElementTree

    with _opened(path) as file:
        scenes, root = _scenes(path, file), ElementTree.fromstring(file.raw_metadata)
    if not scenes:
        raise ResampError(f"{path} holds no pixels at their full size; export it as OME-TIFF")
    return scenes, [_listed(scene, scenes, root) for scene in scenes], root


def open_image(path: str, options: ReadOptions) -> Raster:
    scenes, listed, root = parse_shared(_read_header, path)
    scene = scenes[number := chosen(path, listed, options.series)]
    if scene.kind not in _TYPES:
        raise NotImplementedError("pixels that are complex, or integers of 32 bits")
    total = math.prod(scene.shape[:3])
    absent = (each for each in itertools.product(*scene.indices) if each not in scene.held)
    names = ("t={},c={},z={}".format(*each) for each in absent)
    instruments.warn_of_absent(path, "planes", names, total - len(scene.held), total)
    distances = (root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "XYZ")
    steps = [float(metres or 0) * 1e6 for metres in distances]
    fields = _channels(root, scene.indices[1]) | instruments.timing(_times(root, scene.indices[0]))
    image = instruments.measured(
        scene,
        scene.axes,
        dict(zip("XYZ", steps, strict=True)),
        _origin(root, scene, steps),
        name=listed[number].name,
        series=number if len(scenes) > 1 else None,
        **fields | ({"color": "rgb", "channel_colors": None} if "S" in scene.axes else {}),
    )
    return squeezed(image)


def _scenes(path: str, file: CziReader) -> list[_Scene]:
    """Group the file's full-size subblocks into series, in the order of their coordinates."""
    groups: dict[tuple[Any, str], _Blocks] = defaultdict(_Blocks)

    def note(_: int, block: Any) -> bool:
        box, place = block.logicalRect, block.coordinate.to_dict()
        if (box.w, box.h) == (block.physicalSize.w, block.physicalSize.h):
            plane = tuple(place.pop(axis, 0) for axis in "TCZ")
            others = sorted(place.items(), key=lambda pair: (pair[0] != "S", pair))
            blocks = groups[tuple(others), block.pixelType.name]
            blocks.planes.add(plane)
            blocks.boxes.add((box.x, box.y, box.w, box.h))
        return True

    file.enumerate_subblocks(note)
    return [_Scene(path, kind, dict(place), groups[place, kind]) for place, kind in sorted(groups)]


def _scene_node(root: Element, scene: _Scene) -> Element | None:
    return root.find(f"{_IMAGE}S/Scenes/Scene[@Index='{scene.place.get('S', 0)}']")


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


def _listed(scene: _Scene, scenes: list[_Scene], root: Element) -> Series:
    """Describe a series for a user, by its scene's name and the coordinates that set it apart."""
    node = _scene_node(root, scene)
    name = "" if node is None else node.get("Name", "")
    ends = scenes[0].place, scenes[-1].place
    own = [f"{a}{k}" for a, k in scene.place.items() if any(end.get(a) != k for end in ends)]
    words = [name, *(word for word in own if not (name and word[0] == "S"))]
    axes, shape = instruments.without_ones(scene.axes, scene.shape)
    return Series(" ".join(filter(None, words)), shape, axes, scene.dtype.name)


def _channels(root: Element, numbers: Sequence[int]) -> dict[str, Any]:
    """Return the names and colours of the channels with these numbers."""

    def listed(place: str) -> list[Element]:
        nodes = root.findall(place + "Channels/Channel")
        return [nodes[k] for k in numbers] if 0 <= numbers[0] <= numbers[-1] < len(nodes) else []

    shown = listed("Metadata/DisplaySetting/")
    colors = [re.fullmatch("(?i)#(..)?([0-9a-f]{6})", n.findtext("Color", "")) for n in shown]
    names = ([node.get("Name", "") for node in nodes] for nodes in (listed(_IMAGE), shown))
    rgb = [tuple(bytes.fromhex(color[2])) for color in colors if color]
    return {
        "channel_names": next(filter(any, names), []),
        "channel_colors": rgb if all(colors) else [],
    }


def _times(root: Element, frames: range) -> list[float]:
    """Return these frames' times in seconds. If the file states an interval, two are enough."""
    offsets = root.findtext(_IMAGE + "T/Positions/List/Offsets", "").split()
    if step := float(root.findtext(_IMAGE + "T/Positions/Interval/Increment") or 0):
        return [0, step][: len(frames)]
    return list(map(float, offsets[frames.start : frames.stop]))


FORMAT = Format(
    "Zeiss CZI",
    lambda path, head: head.startswith(b"ZISRAWFILE"),
    open_image,
    has_series=True,
)
