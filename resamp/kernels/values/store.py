"""The kernel that normalises each channel, and stores the values in the output's layout.

A vector holds ``group`` channels of a run of pixels, as they lie in the source. It is stored as it
is, or else it is deinterleaved into a plane for each channel::

    r g b r g b r g b ...  ->  r r r ...   g g g ...   b b b ...
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import add_bytes, load, store
from resamp.kernels.compiler.vector import deinterleave, multiply_add, split_vector
from resamp.kernels.values.store_records import StoreJob


def rows(
    target: Target,
    element: str,
    out_element: str,
    real: str,
    group: int,
    deinterleaves: bool,
    uses_reciprocal: bool,
) -> Entry:
    """Make the kernel that computes (value / white − mean) / std in the type ``real``.

    If ``real`` is empty, the values are only moved. Otherwise the extra argument has five tables:
    white, its reciprocal, the mean, the std and its reciprocal. Each table has, for each group of
    channels, that group's numbers once for every lane.

    The kernel divides, as torch and ONNX models do, so as to give the same bits.
    ``uses_reciprocal`` gets the same quotients by multiplying, but needs fused multiply-add and
    finite quotients.
    """
    working_type = real or element
    lanes = target.lanes(real or "float32")
    pixels = Zeros(working_type, group * lanes)
    plane, single = Zeros(working_type, lanes), Zeros(working_type, 1)

    @inline_function
    def divide_plainly(values: Vector, numbers: Pointer, table_size: int) -> Vector:
        return values / load(numbers, values)

    @inline_function
    def divide_by_reciprocal(values: Vector, numbers: Pointer, table_size: int) -> Vector:
        """Multiply by the reciprocal and correct by the remainder, to get the rounded quotient."""
        reciprocal = load(numbers + table_size, values)
        estimate = values * reciprocal
        remainder = multiply_add(estimate * -1, load(numbers, values), values)
        return multiply_add(remainder, reciprocal, estimate)

    divide = divide_by_reciprocal if uses_reciprocal else divide_plainly

    @inline_function
    def load_normalised(source: Pointer, numbers: Pointer, table_size: int, like: Vector) -> Vector:
        scaled = divide(load(source, like), numbers, table_size)
        centred = scaled - load(numbers + 2 * table_size, like)
        return divide(centred, numbers + 3 * table_size, table_size)

    @inline_function
    def load_unchanged(source: Pointer, numbers: Pointer, table_size: int, like: Vector) -> Vector:
        return load(source, like)

    @inline_function
    def store_planes(destination: Pointer, stride: int, values: Vector) -> None:
        planes = split_vector(deinterleave(values, plane), plane)
        for channel in range(group):
            store(add_bytes(destination, channel * stride), planes[channel])

    @inline_function
    def store_in_order(destination: Pointer, stride: int, values: Vector) -> None:
        store(destination, values)

    read = load_normalised if real else load_unchanged
    write = store_planes if deinterleaves else store_in_order

    @entry(StoreJob, element, out_element, working_type, "uint8", int, int, unrolled=deinterleaves)
    def run(
        job: StoreJob,
        source: Pointer,
        out: Pointer,
        numbers: Pointer,
        _: Pointer,
        first: int,
        last: int,
    ) -> None:
        width, table_size, stride = job.width, job.channels * lanes, job.out_channel_stride
        source_pixel_stride, out_pixel_stride = job.source_pixel_stride, job.out_pixel_stride
        for row in range(first, last):
            for channel in range(job.channels):
                line = add_bytes(
                    source, row * job.source_row_stride + channel * job.source_channel_stride
                )
                destination = add_bytes(out, row * job.out_row_stride + channel * stride)
                channel_numbers = numbers + (channel // group * group * lanes + channel % group)
                if not job.in_vectors:
                    for x in range(width):
                        pixel = add_bytes(line, x * source_pixel_stride)
                        one = read(pixel, channel_numbers, table_size, single)
                        store(add_bytes(destination, x * out_pixel_stride), one)
                elif channel % group == 0:
                    for start in range(0, width, lanes):
                        at = min(start, width - lanes)  # the last vector overlaps the one before
                        pixel = add_bytes(line, at * source_pixel_stride)
                        values = read(pixel, channel_numbers, table_size, pixels)
                        write(add_bytes(destination, at * out_pixel_stride), stride, values)

    return run
