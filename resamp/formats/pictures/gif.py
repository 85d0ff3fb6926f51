"""GIF, through Pillow. Frames are read as they are shown, and written as what has changed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.core.text import decode_text
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.io.memory_files import open_file
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.pictures import picture
from resamp.pipeline import palettes

if TYPE_CHECKING:
    import PIL.Image
    from PIL.GifImagePlugin import GifImageFile

_CAPABILITIES = picture.Capabilities("GIF", max_side=65535, alpha=True, frames=True)
# The bytes that introduce each kind of block.
_FRAME, _EXTENSION, _TRAILER = b",", b"!", b";"
# The labels of extension blocks.
_CONTROL, _COMMENT, _APPLICATION = b"\xf9", b"\xfe", b"\xff"
_LOOP_APPLICATION = b"NETSCAPE2.0"
# The most pixels that one byte of LZW data can expand to.
_MAX_LZW_RATIO = 4096
# Disposal methods: after a frame is shown, its rectangle stays, or becomes transparent.
_DISPOSE_KEEP, _DISPOSE_CLEAR = 1, 2
# Delays are counted in ticks. Browsers show a frame with a delay under two ticks for ten ticks.
_TICK_MS, _MIN_TICKS = 10, 2
# A canvas of up to this many pixels is believed, however few bytes its first frame has.
_MAX_UNCHECKED_PIXELS = 1 << 24
# A pixel is written as opaque from this alpha on, and otherwise as transparent.
_ALPHA_THRESHOLD = 128


def _read_sub_blocks(file: BinaryIO) -> bytes:
    """Read and join the length-prefixed sub-blocks that make up one block's data."""
    parts = []
    while (length := file.read(1)) != b"\0":
        if not length:
            raise EOFError("it ends within a block")
        parts.append(file.read(length[0]))
    return b"".join(parts)


def _skip_palette(file: BinaryIO, flags: int) -> None:
    """Seek past the colour table that a header's flags declare, if they declare one."""
    file.seek(3 << ((flags & 7) + 1) if flags & 0x80 else 0, 1)


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open a GIF. A still picture gives palette indices, and an animation gives RGB or RGBA.

    The blocks are parsed here, since Pillow takes a file cut between two frames for a shorter one.
    """
    metadata: dict[str, Any] = {"durations": [], "loop": 1}
    control, transparent_index, previous = bytes(4), None, b""
    with open_file(path) as file:
        width, height, flags, ratio = struct.unpack("<6xHHBxB", file.read(13))
        metadata["aspect"] = picture.valid_aspect((64, ratio + 15) if ratio else None)
        _skip_palette(file, flags)
        while (kind := file.read(1)) != _TRAILER:
            if not kind:
                # Some programs leave the mark off a still, which is whole all the same.
                if metadata["durations"] == [0] and metadata["loop"] == 1 and previous == _FRAME:
                    break
                raise DamagedFile(path, "it has no end mark")
            previous = kind
            if kind == _FRAME:
                left, top, columns, rows, flags = struct.unpack("<HHHHB", file.read(9))
                _skip_palette(file, flags)
                file.seek(1, 1)
                compressed_bytes = len(_read_sub_blocks(file))
                require_bytes(path, columns * rows, compressed_bytes * _MAX_LZW_RATIO)
                if not metadata["durations"]:
                    # Pillow shows transparency only where the first frame declares it.
                    transparent_index = control[3] if control[0] & 1 else None
                    require_bytes(
                        path,
                        width * height,
                        max(compressed_bytes * _MAX_LZW_RATIO, _MAX_UNCHECKED_PIXELS),
                    )
                width, height = max(width, left + columns), max(height, top + rows)
                metadata["durations"].append(_TICK_MS * int.from_bytes(control[1:3], "little"))
                control = bytes(4)
            elif kind == _EXTENSION:
                label, content = file.read(1), _read_sub_blocks(file)
                if label == _CONTROL:
                    control = content.ljust(4, b"\0")
                elif label == _COMMENT and content:
                    metadata["description"] = decode_text(content)
                elif label == _APPLICATION and content.startswith(_LOOP_APPLICATION):
                    repeats = int.from_bytes(content[12:14], "little")
                    metadata["loop"] = repeats and repeats + 1  # GIF leaves out the first play.
    mode = "RGB" if transparent_index is None else "RGBA"
    if len(metadata["durations"]) == 1:  # In an animation each frame has its own palette.
        mode, metadata["palette"] = "P", _read_palette(path, transparent_index)
    return picture.make_raster(
        path, partial(_decode, mode), (width, height), mode, metadata, options
    )


def _open_with_pillow(file: BinaryIO) -> GifImageFile:
    from PIL.GifImagePlugin import GifImageFile

    return GifImageFile(file)


def _read_palette(path: str, transparent_index: int | None) -> Array:
    """Read a still picture's palette, with an alpha column if it has a transparent index."""
    with open_file(path) as file:
        palette = picture.read_palette(_open_with_pillow(file))
    if transparent_index is None:
        return palette
    palette = palettes.pad_palette(palette, transparent_index + 1)
    return np.column_stack(
        [palette, (np.arange(len(palette)) != transparent_index) * np.uint8(255)]
    )


def _decode(mode: str, path: str) -> Array:
    with open_file(path) as file:
        gif = _open_with_pillow(file)
        return np.asarray(gif) if mode == "P" else picture.frames_to_array(gif, mode)


def _transparent_indices(image: Raster) -> list[int]:
    """List the indices of the image's palette whose alpha is under one half."""
    palette = palettes.as_codes(image).metadata.get("palette", np.empty((0, 3)))
    return np.flatnonzero(palette[:, 3:] < _ALPHA_THRESHOLD).tolist()


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    is_still = image.length("T") == 1  # In an animation each frame gets its own palette.
    image = image if is_still else palettes.as_colours(image)
    transparent, has_palette_alpha = _transparent_indices(image), palettes.has_palette_alpha(image)
    capabilities = _CAPABILITIES._replace(palette=is_still and len(transparent) < 2)
    image, notes = picture.fit_picture(image, capabilities), []
    if (count := len(_schedule_frames(image))) < image.length("T"):
        notes.append(
            f"it plays at most 50 frames a second, so it has {count} of the {image.length('T')}"
        )
    if (has_palette_alpha or image.length("S") in (2, 4)) and image.metadata.format != "GIF":
        notes.append("it has no partial transparency, so alpha is cut at one half")
    if len(transparent) > 1 and palettes.kept_keys(image):
        notes.append(f"only one code can be transparent, which is {transparent[0]}")
    return FittedImage(
        image, {"alpha", "durations", "description", *palettes.kept_keys(image)}, notes
    )


def _schedule_frames(image: Raster) -> list[tuple[int, int]]:
    """Return the number of each frame that is to be written, and its delay in ticks.

    A frame that is too short to play stays on for the time of the next, which is left out. A GIF's
    own short delays stay, since they play the same in the output.
    """
    ticks = picture.frame_ticks(image, _TICK_MS)
    if image.metadata.format == "GIF" or sum(ticks) < _MIN_TICKS:
        return list(enumerate(ticks))
    schedule: list[tuple[int, int]] = []
    for number, count in enumerate(ticks):
        if schedule and schedule[-1][1] < _MIN_TICKS:
            schedule[-1] = schedule[-1][0], schedule[-1][1] + count
        else:
            schedule.append((number, count))
    schedule[-1] = schedule[-1][0], max(schedule[-1][1], _MIN_TICKS)
    return schedule


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the frames one by one, since Pillow's own writer would merge those that are equal."""
    from PIL import GifImagePlugin

    frames = picture.load_frames(image)
    file.write(struct.pack("<6sHHB2x", b"GIF89a", image.length("X"), image.length("Y"), 0x70))
    plays = image.metadata.get("loop", 0)
    if len(frames) > 1 and plays != 1:
        repeats = min(max(plays - 1, 0), 65535).to_bytes(2, "little")
        file.write(
            _EXTENSION + _APPLICATION + b"\x0b" + _LOOP_APPLICATION + b"\3\1" + repeats + b"\0"
        )
    if comment := image.metadata.get("description", "").encode(errors="replace"):
        parts = (comment[start : start + 255] for start in range(0, len(comment), 255))
        file.write(_EXTENSION + _COMMENT + b"".join(bytes([len(p)]) + p for p in parts) + b"\0")
    if (palette := palettes.palette_to_write(image)) is not None:
        indexed = picture.to_pillow(np.ascontiguousarray(frames[0]), image)
        indexed.putpalette(palettes.pad_palette(palette, 256)[:, :3].tobytes())
        transparent = _transparent_indices(image)
        transparency: dict[str, Any] = {"transparency": transparent[0]} if transparent else {}
        file.writelines(GifImagePlugin.getdata(indexed, include_color_table=True, **transparency))
    else:
        for indexed, settings in _iter_frame_updates(frames, _schedule_frames(image)):
            file.writelines(GifImagePlugin.getdata(indexed, include_color_table=True, **settings))
    file.write(_TRAILER)


def _iter_frame_updates(
    frames: Array, schedule: list[tuple[int, int]]
) -> Iterator[tuple[PIL.Image.Image, dict[str, Any]]]:
    """Yield each frame's changed rectangle as a palette image, and Pillow's keywords for it."""
    pixels = frames.reshape(*frames.shape[:3], -1)
    has_alpha = pixels.shape[-1] in (2, 4)
    colours = np.broadcast_to(pixels[..., :-1] if has_alpha else pixels, (*frames.shape[:3], 3))

    def opaque_mask(number: int) -> Array:
        if not has_alpha:
            return np.ones(frames.shape[1:3], bool)
        return pixels[number, ..., -1] >= _ALPHA_THRESHOLD

    previous = None  # the frame that the canvas shows, unless it is empty
    for (number, ticks), (following, _) in zip(schedule, [*schedule[1:], schedule[0]], strict=True):
        drawn = opaque_mask(number)
        # Only clearing a frame's own box makes a pixel transparent again.
        clears = bool((drawn & ~opaque_mask(following)).any())
        box = np.s_[0 : frames.shape[1], 0 : frames.shape[2]]
        if previous is not None:
            drawn &= (colours[number] != colours[previous]).any(axis=-1) | ~opaque_mask(previous)
            box = box if clears else _bounding_box(drawn)
        indexed, transparent_index = _quantise(colours[number][box], drawn[box], has_alpha)
        settings = {
            "offset": (box[1].start, box[0].start),
            "duration": _TICK_MS * min(ticks, 65535) if len(schedule) > 1 else 0,
            "disposal": _DISPOSE_CLEAR if clears else _DISPOSE_KEEP,
        }
        yield (
            indexed,
            settings | ({} if transparent_index is None else {"transparency": transparent_index}),
        )
        previous = None if clears else number


def _bounding_box(mask: Array) -> tuple[slice, slice]:
    """Return the rows and columns of a mask's bounding box: one pixel if the mask is empty."""
    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() or [0] for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _quantise(colours: Array, drawn: Array, has_alpha: bool) -> tuple[PIL.Image.Image, int | None]:
    """Quantise colours to a Pillow palette image. Return it, and its transparent index or None.

    The colours are exact if they fit. Pixels outside the mask ``drawn`` become transparent, and do
    not affect the palette.
    """
    import PIL.Image

    is_masked = has_alpha or not drawn.all()
    indices, palette = np.zeros(drawn.shape, np.uint8), []
    if drawn.any():
        visible = PIL.Image.fromarray(colours[drawn][np.newaxis])
        if is_masked and not has_alpha and len(visible.getcolors(256) or ()) == 256:
            return _quantise(colours, np.ones_like(drawn), False)  # It needs every index.
        visible = visible.quantize(255 if is_masked else 256)
        indices[drawn] = np.asarray(visible)[0]
        palette = (visible.getpalette() or [])[: 3 * (int(indices.max()) + 1)]
    transparent_index = len(palette) // 3 if is_masked else None
    if transparent_index is not None:
        indices[~drawn] = transparent_index
        palette += [0, 0, 0]
    result = PIL.Image.fromarray(indices)
    result.putpalette(palette)
    return result, transparent_index


FORMAT = Format(
    "GIF",
    lambda path, head: head[:6] in (b"GIF87a", b"GIF89a"),
    open_image,
    Writer(fit, save),
)
