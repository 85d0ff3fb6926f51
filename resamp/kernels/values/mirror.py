"""The kernel that reverses the pixels of each row, whatever their type."""

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, VectorType, Zeros
from resamp.kernels.compiler.memory import add_bytes, load, prefetch, store
from resamp.kernels.compiler.vector import TypedEmitter, primitive
from resamp.kernels.values.store_records import MirrorJob


def rows(target: Target, word: str, words: int) -> Entry:
    """Make the kernel for pixels that consist of ``words`` integers of the type ``word``.

    A unit of work is a row.
    """
    vector_pixels = max(target.vector_bytes * 8 // int(word.removeprefix("uint")) // words, 1)
    whole_vector, single = Zeros(word, vector_pixels * words), Zeros(word, words)

    @primitive
    def reverse_pixels(vector: VectorType) -> TypedEmitter:
        firsts = reversed(range(0, vector.lanes, words))
        indices = [first + k for first in firsts for k in range(words)]
        return vector, lambda builder, value: emit.shuffle(builder, value, value, indices)

    @inline_function
    def mirror(job: MirrorJob, source: Pointer, out: Pointer, like: Vector, count: int) -> None:
        """Reverse a row, ``count`` pixels at a time. The last vector may overlap another."""
        start = 0
        while start < job.width:
            start = min(start, job.width - count)
            destination = out + (job.width - count - start) * words
            prefetch(add_bytes(destination, job.out_stride))  # CPUs do not prefetch backwards.
            store(destination, reverse_pixels(load(source + start * words, like)))
            start += count

    @entry(MirrorJob, word, word, "uint8", "uint8", int, int)
    def run(
        job: MirrorJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        __: Pointer,
        first: int,
        last: int,
    ) -> None:
        for unit in range(first, last):
            plane, row = divmod(unit, job.rows)
            source_row = add_bytes(source, plane * job.plane_stride + row * job.stride)
            out_row = add_bytes(out, plane * job.out_plane_stride + row * job.out_stride)
            if job.width >= vector_pixels:
                mirror(job, source_row, out_row, whole_vector, vector_pixels)
            else:
                mirror(job, source_row, out_row, single, 1)

    return run
