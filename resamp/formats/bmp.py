"""BMP, through Pillow."""

from __future__ import annotations

import io
import os
from functools import partial
from typing import Any, BinaryIO

from PIL import BmpImagePlugin

from resamp.arrays import Array
from resamp.formats import picture
from resamp.formats.base import Fitted, ReadOptions, WriteOptions, cannot_hold, require_bytes
from resamp.image import Image

# Readers disagree about a fourth byte, so none is written.
_HOLDS = picture.Holds("BMP", longest_side=2**31 - 1, types=("bool", "uint8"))
_RUN_LENGTH_RATIO = 1 << 12  # Far above a run's 128, for the jumps over blank rows.


def open_image(path: str, options: ReadOptions) -> Image:
    with open(path, "rb") as file:
        bmp: Any = BmpImagePlugin.BmpImageFile(file)
    tile = bmp.tile[0]
    held = os.path.getsize(path) - tile.offset
    if tile.codec_name == "raw":
        require_bytes(path, tile.args[1] * bmp.height - 3, held)  # Less the last row's padding.
    else:
        require_bytes(path, bmp.width * bmp.height, held * _RUN_LENGTH_RATIO)
    mode = "RGB" if bmp.mode == "P" else bmp.mode
    dots = [picture.whole_dots(round(n * 39.3701)) for n in bmp.info.get("dpi", ())]
    metadata = {"resolution": picture.dots_per_inch(dots)}
    return picture.opened(path, partial(_decode, mode), bmp.size, mode, metadata, options)


def _decode(mode: str, path: str) -> Array:
    with open(path, "rb") as file:
        return picture.to_array(BmpImagePlugin.BmpImageFile(file), mode)


def fit(image: Image, options: WriteOptions) -> Fitted:
    image = picture.fit_picture(image, _HOLDS)
    if (image.length("X") * image.length("S") + 3) * image.length("Y") > 2**32 - 2048:
        raise cannot_hold("BMP", "more than 4 GB", "write .tif")
    return Fitted(image, {"resolution"})


def save(file: BinaryIO, image: Image, options: WriteOptions) -> None:
    content = io.BytesIO()  # Given a real file, Pillow would not notice a short write.
    dots = [min(n, 10**7) for n in image.metadata.get("resolution", (0, 0))]
    picture.to_pillow(picture.load_frames(image)[0], image).save(content, "BMP", dpi=dots)
    file.write(content.getbuffer())
