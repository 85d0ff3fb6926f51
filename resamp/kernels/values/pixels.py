"""A vector of pixels on its way through a stage, and how it is loaded and stored.

A sample is one channel of a pixel. In registers each channel has a vector of its own, whatever the
layout in memory::

    r g b r g b r g b ...  <->  r r r ...   g g g ...   b b b ...
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import I64, storage_size
from resamp.kernels.compiler.lanes import Lanes, join, read_lanes, select_lanes


@dataclass
class Pixels:
    """The state that a stage's operations change: a vector for each channel, and side data."""

    samples: list[Lanes]
    # The address of the job's numbers; see ``values.stage_records``.
    table: emit.Value
    # A bit for each lane that is a result and that no earlier vector made, so that it counts once.
    new_lanes: emit.Value
    # Which pixels are no-data, once an operation has found that.
    missing: Lanes | None = None
    # The samples as they were before they were rounded to the output's type.
    unrounded: list[Lanes] | None = None

    def map_samples(self, function: Callable[[Lanes], Lanes], alpha: int | None = None) -> None:
        """Apply a function to every sample, or to every one but alpha."""
        self.samples = [
            sample if k == alpha else function(sample) for k, sample in enumerate(self.samples)
        ]


def _packed_pixel_type(element: str, samples: int) -> str | None:
    """The integer type that holds a whole pixel, if it has several small integer samples.

    Shifts take such a pixel apart quickly. For any other pixel, return None.
    """
    size = storage_size(element)
    if "float" in element or samples == 1 or size * samples > 4:
        return None
    return "uint16" if size * samples == 2 else "uint32"


def read_pixels(
    builder: emit.Builder, pointer: emit.Value, element: str, samples: int, lanes: int
) -> list[Lanes]:
    """Load ``lanes`` pixels whose samples are interleaved, as a vector for each channel."""
    size, word = storage_size(element), _packed_pixel_type(element, samples)
    if word is None or lanes == 1:
        starts = [builder.gep(pointer, [I64(k * lanes)]) for k in range(samples)]
        runs = [read_lanes(builder, start, element, lanes) for start in starts]
        if samples == 1 or lanes == 1:
            return runs
        joined = join(runs)
        return [select_lanes(joined, range(k, samples * lanes, samples)) for k in range(samples)]
    if samples == 3:
        packed = read_lanes(builder, pointer, element, 3 * lanes)
        spaced = select_lanes(packed, [3 * n + min(k, 2) for n in range(lanes) for k in range(4)])
        words = Lanes(builder, builder.bitcast(spaced.value, emit.vector_of(word, lanes)), word)
    else:
        words = read_lanes(builder, pointer, word, lanes)
    return [(words >> (8 * size * k)).cast_unchecked(element) for k in range(samples)]


def write_pixels(builder: emit.Builder, pointer: emit.Value, samples: Sequence[Lanes]) -> None:
    """Store a vector for each channel as pixels whose samples are interleaved."""
    element, lanes, count = samples[0].element, samples[0].count, len(samples)
    size, word = storage_size(element), _packed_pixel_type(element, count)
    if word is None or lanes == 1:
        runs = list(samples)
        if count > 1 and lanes > 1:
            joined = join(samples)
            order = [k * lanes + n for n in range(lanes) for k in range(count)]
            runs = [select_lanes(joined, order[k * lanes : (k + 1) * lanes]) for k in range(count)]
        for k, run in enumerate(runs):
            emit.write(builder, builder.gep(pointer, [I64(k * lanes)]), run.value)
        return
    fields = [sample.view(f"uint{8 * size}").cast_unchecked(word) for sample in samples]
    words = fields[0]
    for k, field in enumerate(fields[1:], 1):
        words = words | (field << (8 * size * k))
    value = words.value
    if count == 3:
        spaced = builder.bitcast(value, emit.vector_of(element, 4 * lanes))
        indices = [4 * n + k for n in range(lanes) for k in range(3)]
        value = emit.shuffle(builder, spaced, spaced, indices)
    emit.write(builder, pointer, value)
