"""The Clip kernel, for contiguous elements.

Comparisons with NaN are false, so NaN passes through unchanged. So does −0.0 at a bound of 0.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import CACHE_LINE_BYTES, Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import address_of, fence, load, store, store_uncached
from resamp.kernels.compiler.records import ClipJob
from resamp.kernels.compiler.vector import convert, repeat_vector, where


def run(target: Target, element: str) -> Entry:
    """Make the kernel. Its extra argument points to the two bounds, in the array's own type."""
    compared = "float32" if element.endswith("float16") else element
    size = storage_size(element)
    lanes = CACHE_LINE_BYTES // size
    line, single = Zeros(element, lanes), Zeros(element, 1)
    line_values, single_value = Zeros(compared, lanes), Zeros(compared, 1)

    @inline_function
    def clip_vector(vector: Vector, low: Vector, high: Vector, like: Vector) -> Vector:
        """Clip a vector. It is compared in the type of ``like``, but keeps its own bits."""
        vector = where(convert(vector, like) < convert(low, like), low, vector)
        return where(convert(vector, like) > convert(high, like), high, vector)

    @entry(ClipJob, element, element, element, "uint8", int, int)
    def clip(
        job: ClipJob,
        source: Pointer,
        out: Pointer,
        bounds: Pointer,
        _: Pointer,
        first: int,
        last: int,
    ) -> None:
        low, high = load(bounds, single), load(bounds + 1, single)
        lows, highs = repeat_vector(low, line), repeat_vector(high, line)
        start, stop = first * job.unit_length, min(last * job.unit_length, job.length)
        streams = job.streams and address_of(out) % size == 0
        while start < stop:
            if stop - start < lanes or (streams and address_of(out + start) % CACHE_LINE_BYTES):
                store(
                    out + start, clip_vector(load(source + start, single), low, high, single_value)
                )
                start += 1
            elif streams:
                while stop - start >= lanes:
                    store_uncached(
                        out + start,
                        clip_vector(load(source + start, line), lows, highs, line_values),
                    )
                    start += lanes
            else:
                while stop - start >= lanes:
                    store(
                        out + start,
                        clip_vector(load(source + start, line), lows, highs, line_values),
                    )
                    start += lanes
        if streams:
            fence(out)

    return clip
