"""Measuring predictions against a result that was saved as JPEG.

The file gives each DCT coefficient of the luma to within half a quantisation step. So the error is
only what a prediction differs by beyond that, which the saving cannot account for.
"""

from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Raster
from resamp.formats.io.memory_files import open_file
from resamp.identification.scoring import ErrorStats, Postprocess

BLOCK_SIDE = 8
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# In levels: one between implementations, and a half for the luma's rounding in the codec.
TOLERANCE = 1.5
# With fewer blocks than this, anything may fit.
MIN_BLOCKS = 4
# At most this many blocks are judged, spread evenly over a larger picture.
MAX_BLOCKS = 4096


@dataclass(frozen=True, eq=False)
class SavedJpeg:
    """The luma of some 8 × 8 blocks of a JPEG file, and how coarsely it was quantised."""

    block_positions: tuple[Array, Array]  # the row and column of each block that is judged
    luma: Array  # [blocks, 64]
    half_steps: Array  # [64]: half of each coefficient's quantisation step

    def measure(self, prediction: Array, postprocess: Postprocess) -> ErrorStats:
        """Measure the errors of a [height, width, channels] prediction, beyond the saving's."""
        blocks = _split_into_blocks(prediction)[self.block_positions]
        colours = blocks[..., postprocess.channels].astype(np.float32)
        luma = colours @ LUMA_WEIGHTS if colours.shape[-1] == 3 else colours
        basis = _dct_basis()
        differences = (luma.reshape(self.luma.shape) - self.luma) @ basis.T
        excess = np.abs((differences - differences.clip(-self.half_steps, self.half_steps)) @ basis)
        return ErrorStats(float(excess.max()), float(np.sqrt(np.mean(excess**2))), TOLERANCE)


def read_saved_jpeg(path: str, image: Raster) -> SavedJpeg | None:
    """Read the luma and quantisation table of the file that ``image`` was decoded from.

    Return None unless it is an upright 8-bit JPEG with a luma, and with enough blocks to judge.
    """
    is_plain = image.dtype == np.uint8 and image.metadata.get("oriented", 1) == 1
    if image.metadata.format != "JPEG" or not is_plain or image.length("S") == 4:
        return None
    from PIL.JpegImagePlugin import JpegImageFile

    with open_file(path) as stream, JpegImageFile(stream) as file:
        component_id, _, _, table = file.layer[0]
        is_rgb = file.mode == "RGB" and (
            file.info.get("adobe_transform") == 0 or component_id == ord("R")
        )
        if is_rgb or table not in file.quantization:
            return None
        steps = np.array(file.quantization[table], np.float32)
        file.draft("L", None)  # The stored luma itself; the one in RGB has been saturated.
        blocks = _split_into_blocks(np.asarray(file))
    # A block that reaches black or white may have been saturated, which changes its coefficients.
    rows, columns = np.nonzero(((blocks > 0) & (blocks < 255)).all(axis=(2, 3)))
    if len(rows) < MIN_BLOCKS:
        return None
    stride = len(rows) // MAX_BLOCKS + 1
    positions = rows[::stride], columns[::stride]
    return SavedJpeg(
        positions, blocks[positions].reshape(-1, BLOCK_SIDE**2).astype(np.float32), steps / 2
    )


def _split_into_blocks(picture: Array) -> Array:
    """Cut a picture into whole blocks, as [rows, columns, 8, 8, ...]."""
    rows, columns = (length // BLOCK_SIDE for length in picture.shape[:2])
    whole = picture[: rows * BLOCK_SIDE, : columns * BLOCK_SIDE]
    return whole.reshape(rows, BLOCK_SIDE, columns, BLOCK_SIDE, *picture.shape[2:]).swapaxes(1, 2)


def _dct_basis() -> Array:
    """JPEG's orthonormal DCT, as a 64 × 64 matrix that acts on a flattened block."""
    frequency, position = np.ogrid[:BLOCK_SIDE, :BLOCK_SIDE]
    line = np.cos((position + 0.5) * frequency * np.pi / BLOCK_SIDE)
    line /= np.linalg.norm(line, axis=1, keepdims=True)
    return np.kron(line, line).astype(np.float32)
