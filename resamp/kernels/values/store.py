"""Values on their way to the output: normalised for each channel, and put in another order.

A vector holds ``group`` channels of a run of pixels, as they lie in the source. It is stored as it
is, or else it is dealt to a plane for each channel::

    r g b r g b r g b ...  ->  r r r ...   g g g ...   b b b ...
"""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import load, shifted, store
from resamp.kernels.compiler.vector import multiply_add, parts, unzipped
from resamp.kernels.values.store_records import StoreJob


def rows(
    target: Target, element: str, out: str, real: str, group: int, deals: bool, multiplies: bool
) -> Entry:
    """With no ``real`` type, the values are only moved.

    Else the extra argument has five tables: white, its reciprocal, mean, std and its reciprocal.
    Each has, for each group, its numbers once for every lane. They divide, as torch and ONNX models
    do, to give the same bits. One that ``multiplies`` needs fused arithmetic, and finite quotients.
    """
    held = real or element
    lanes = target.lanes(real or "float32")
    pixels, plane, single = Zeros(held, group * lanes), Zeros(held, lanes), Zeros(held, 1)

    @step
    def divided(values: Vector, numbers: Pointer, table: int) -> Vector:
        return values / load(numbers, values)

    @step
    def corrected(values: Vector, numbers: Pointer, table: int) -> Vector:
        """The product with the reciprocal, mended by its remainder, is the rounded quotient."""
        reciprocal = load(numbers + table, values)
        rough = values * reciprocal
        return multiply_add(
            multiply_add(rough * -1, load(numbers, values), values), reciprocal, rough
        )

    over = corrected if multiplies else divided

    @step
    def normalised(source: Pointer, numbers: Pointer, table: int, like: Vector) -> Vector:
        share = over(load(source, like), numbers, table)
        return over(share - load(numbers + 2 * table, like), numbers + 3 * table, table)

    @step
    def copied(source: Pointer, numbers: Pointer, table: int, like: Vector) -> Vector:
        return load(source, like)

    @step
    def dealt(place: Pointer, stride: int, values: Vector) -> None:
        planes = parts(unzipped(values, plane), plane)
        for channel in range(group):
            store(shifted(place, channel * stride), planes[channel])

    @step
    def in_order(place: Pointer, stride: int, values: Vector) -> None:
        store(place, values)

    value, put = normalised if real else copied, dealt if deals else in_order

    @entry(StoreJob, element, out, held, "uint8", int, int, unrolled=deals)
    def run(
        job: Any, source: Pointer, to: Pointer, numbers: Pointer, _: Pointer, first: int, last: int
    ) -> None:
        width, table, stride = job.width, job.channels * lanes, job.out_channel
        source_pixel, out_pixel = job.source_pixel, job.out_pixel
        for row in range(first, last):
            for channel in range(job.channels):
                line = shifted(source, row * job.source_row + channel * job.source_channel)
                place = shifted(to, row * job.out_row + channel * stride)
                own = numbers + (channel // group * group * lanes + channel % group)
                if not job.in_vectors:
                    for x in range(width):
                        one = value(shifted(line, x * source_pixel), own, table, single)
                        store(shifted(place, x * out_pixel), one)
                elif channel % group == 0:
                    for start in range(0, width, lanes):
                        at = min(start, width - lanes)  # the last vector goes over some again
                        values = value(shifted(line, at * source_pixel), own, table, pixels)
                        put(shifted(place, at * out_pixel), stride, values)

    return run
