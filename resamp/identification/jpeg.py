"""A result that was saved as JPEG: how far is a prediction from a picture that would save as it?

The file gives each cosine coefficient of the luma to within half a quantisation step. Whatever a
prediction differs by beyond that, the saving cannot account for.
"""

from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.io.memory_files import open_file
from resamp.identification.errors import Errors, Reading

SIDE = 8
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# A level between implementations, and half a level for the luma's rounding in the codec.
TOLERANCE = 1.5
# With fewer blocks than this, anything may fit.
FEWEST_BLOCKS = 4
# The blocks that are judged, spread evenly over a larger picture.
MOST_BLOCKS = 4096


@dataclass(frozen=True, eq=False)
class SavedJpeg:
    places: tuple[Array, Array]  # the row and column of each block that is judged
    luma: Array  # [blocks, 64]
    half_steps: Array  # [64]

    def errors(self, prediction: Array, reading: Reading) -> Errors:
        """``prediction`` is [height, width, channels]."""
        colours = _blocks(prediction)[self.places][..., reading.channels].astype(np.float32)
        luma = colours @ LUMA if colours.shape[-1] == 3 else colours
        basis = _cosine_basis()
        gaps = (luma.reshape(self.luma.shape) - self.luma) @ basis.T
        excess = np.abs((gaps - gaps.clip(-self.half_steps, self.half_steps)) @ basis)
        return Errors(float(excess.max()), float(np.sqrt(np.mean(excess**2))), TOLERANCE)


def saved_jpeg(path: str, image: Raster) -> SavedJpeg | None:
    """None unless the file is an upright 8-bit JPEG with a luma and enough blocks to judge."""
    is_plain = image.dtype == np.uint8 and image.metadata.get("oriented", 1) == 1
    if image.metadata.format != "JPEG" or not is_plain or image.length("S") == 4:
        return None
    from PIL.JpegImagePlugin import JpegImageFile

    with open_file(path) as stream, JpegImageFile(stream) as file:
        name, _, _, table = file.layer[0]
        is_rgb = file.mode == "RGB" and (file.info.get("adobe_transform") == 0 or name == ord("R"))
        if is_rgb or table not in file.quantization:
            return None
        steps = np.array(file.quantization[table], np.float32)
        file.draft("L", None)  # The stored luma itself; the one in RGB has been saturated.
        blocks = _blocks(np.asarray(file))
    # A block that reaches black or white may have been saturated, which changes its coefficients.
    rows, columns = np.nonzero(((blocks > 0) & (blocks < 255)).all(axis=(2, 3)))
    if len(rows) < FEWEST_BLOCKS:
        return None
    stride = len(rows) // MOST_BLOCKS + 1
    places = rows[::stride], columns[::stride]
    return SavedJpeg(places, blocks[places].reshape(-1, SIDE**2).astype(np.float32), steps / 2)


def _blocks(picture: Array) -> Array:
    """The whole blocks, as [rows, columns, 8, 8, ...]."""
    rows, columns = (length // SIDE for length in picture.shape[:2])
    whole = picture[: rows * SIDE, : columns * SIDE]
    return whole.reshape(rows, SIDE, columns, SIDE, *picture.shape[2:]).swapaxes(1, 2)


def _cosine_basis() -> Array:
    """JPEG's orthonormal transform of a flattened block."""
    frequency, place = np.ogrid[:SIDE, :SIDE]
    line = np.cos((place + 0.5) * frequency * np.pi / SIDE)
    line /= np.linalg.norm(line, axis=1, keepdims=True)
    return np.kron(line, line).astype(np.float32)
