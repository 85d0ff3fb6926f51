"""The horizontal pass: four kernels that resize a band of rows along the last axis.

All give the same bits, and ``choose.select_horizontal_kernel`` takes the cheapest. Each is called
as ``run(columns, strip, source, row_offsets, out, scratch)``. It reads the band's rows at
``source + row_offsets[k]``, whose first element is the strip's first, and writes rows of reals
``columns.out_stride`` elements apart. It may write up to a vector past their end.
"""

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import (
    add_bytes,
    gather_pairs,
    load,
    prefetch,
    store,
    transpose,
    transpose_bytes,
)
from resamp.kernels.compiler.records import Columns, Strip
from resamp.kernels.compiler.vector import (
    make_permute,
    multiply_add,
    permute_halves,
    split_vector,
    where,
)
from resamp.kernels.resize.tables import HUGE_OFFSET

_MAX_TRANSPOSED_BYTES = 20_000  # of columns that are kept transposed, to stay in the L1 cache
_BYTE_COLUMNS = 16  # columns of uint8 that are transposed at a time


def by_permute(target: Target, real: str, window: int, fixed_taps: int, all_finite: bool) -> Entry:
    """Build the kernel that permutes taps into lanes: for enlarging and mild shrinking.

    It takes four rows at a time. The first taps of a group of outputs lie within one short window
    of the row. It loads that window, and moves each output's tap into its lane. The next tap is the
    same permute, one pixel further on.

        row       . . a b c d e f g h . .       window = load(row + windows[group])
        picks     0 0 1 1 2 3 3 4               permute(window, picks) = a a b b c d d e

    ``window`` is in elements: one vector, or two for more shrinking, or half of one, since moves
    within 128 bits are the fastest. ``fixed_taps``, unless it is 0, unrolls the loop over the taps.
    ``all_finite`` says that the input has no NaN or Inf, so that zero weights need no mask.
    """
    lanes = target.lanes(real)
    zero, half, indices = Zeros(real, lanes), Zeros(real, 4), Zeros("int32", lanes)
    permute = make_permute(target)
    windows_per_group, inputs = 2 if window < lanes else 1, Zeros(real, window)

    @inline_function
    def read_window(row: Pointer, first: int, second: int, picks: Vector) -> Vector:
        return permute(load(row + first, inputs), picks)

    @inline_function
    def read_half_windows(row: Pointer, first: int, second: int, picks: Vector) -> Vector:
        return permute_halves(load(row + first, half), load(row + second, half), picks)

    read = read_half_windows if window < lanes else read_window

    @inline_function
    def add_tap(total: Vector, values: Vector, weight: Vector) -> Vector:
        """Add the weighted values. A tap of weight zero must not spread NaN."""
        return multiply_add(values if all_finite else where(weight != 0, values, 0), weight, total)

    @entry(Columns, Strip, real, "int64", real, real, real=real, unrolled=bool(fixed_taps))
    def run(
        columns: Columns,
        strip: Strip,
        source: Pointer,
        row_offsets: Pointer,
        out: Pointer,
        _: Pointer,
    ) -> None:
        width = fixed_taps or columns.taps.width
        channels = columns.channels
        advance = columns.advance
        windows, all_picks, stride = columns.windows, columns.picks, columns.out_stride
        row_step = (row_offsets[1] - row_offsets[0]) >> 2  # in elements, which have 4 bytes
        weights = columns.taps.weights + strip.first * width * lanes
        source += -strip.source_start
        for group in range(strip.first, strip.last):
            picks = load(all_picks + group * lanes, indices)
            first = windows[group * windows_per_group]
            second = windows[(group + 1) * windows_per_group - 1]
            top = source
            a = b = c = d = zero
            tap = 0
            while tap < width:
                weight = load(weights, zero)
                a = add_tap(a, read(top, first, second, picks), weight)
                row = top + row_step
                b = add_tap(b, read(row, first, second, picks), weight)
                row += row_step
                c = add_tap(c, read(row, first, second, picks), weight)
                row += row_step
                d = add_tap(d, read(row, first, second, picks), weight)
                top += channels
                weights += lanes
                tap += 1
            store(out, a)
            store(out + stride, b)
            store(out + 2 * stride, c)
            store(out + 3 * stride, d)
            out += advance

    return run


def by_gather(target: Target, source_type: str, real: str) -> Entry:
    """Build the kernel that gathers its taps: for one channel, with outputs far apart.

    It takes four rows at a time, from the band or from the input itself. A vector holds consecutive
    outputs. ``picks`` has each one's byte offset in the window, from which its taps are loaded in
    pairs.
    """
    lanes = target.lanes(real)
    zero, pairs = Zeros(real, lanes), Zeros(real, 2 * lanes)

    @entry(Columns, Strip, source_type, "int64", real, real, real=real)
    def run(
        columns: Columns,
        strip: Strip,
        source: Pointer,
        row_offsets: Pointer,
        out: Pointer,
        _: Pointer,
    ) -> None:
        width = columns.taps.width
        for k in range(4):
            row = add_bytes(source + -strip.source_start, row_offsets[k])
            picks, last = columns.picks + strip.first * lanes, strip.out_length
            weights = columns.taps.weights + strip.first * width * lanes
            start, windows = 0, columns.windows + strip.first
            while start < last:
                total, window = zero, row + windows[start // lanes]
                tap = 0
                while tap < width:
                    left, right = split_vector(
                        gather_pairs(window + tap, picks + start, pairs), zero
                    )
                    weight = load(weights, zero)
                    total = multiply_add(where(weight != 0, left, 0), weight, total)
                    weight = load(weights + lanes, zero)
                    total = multiply_add(where(weight != 0, right, 0), weight, total)
                    weights += 2 * lanes
                    tap += 2
                store(out + start, total)
                start += lanes
            out += columns.out_stride

    return run


def by_transpose(target: Target, source_type: str, real: str, channels_at_once: int) -> Entry:
    """Build the kernel that transposes the band: for shrinking.

    It takes as many rows at a time as a vector has lanes. Once transposed, a column of the band is
    one vector and a pixel is its channels' vectors side by side. So an output pixel is a plain
    weighted sum, whatever its taps.

        band   r0: R G B R G B ...      scratch   [R r0..r7][G r0..r7][B r0..r7][R r0..r7] ...
               r1: R G B R G B ...

    Columns are transposed just before they are needed. Bytes come straight from the input.
    """
    lanes = target.lanes(real)
    column = Zeros(real, lanes)
    size, shift = storage_size(real), target.vector_bytes.bit_length() - 1

    @inline_function
    def transpose_from_band(
        columns_out: Pointer, source: Pointer, rows: Pointer, start: int, length: int
    ) -> int:
        """Transpose a square of columns from ``start``, and return the next column."""
        transpose(
            columns_out + start * lanes, lanes, source + start, (rows[1] - rows[0]) // size, column
        )
        return start + lanes

    @inline_function
    def transpose_from_bytes(
        columns_out: Pointer, source: Pointer, rows: Pointer, start: int, length: int
    ) -> int:
        """Do the same for the input's bytes. ``length`` is the number of columns in the strip."""
        if length < _BYTE_COLUMNS:
            for k in range(lanes):
                columns_out[start * lanes + k] = source[rows[k] + start]
            return start + 1
        start, quarter = min(start, length - _BYTE_COLUMNS), lanes // 4
        for k in range(quarter):  # the next band, one cache line of each row in four steps
            row = rows[(start >> 4 & 3) * quarter + k]
            prefetch(source + (start + row + lanes * (rows[1] - rows[0])))
        transpose_bytes(columns_out + start * lanes, source + start, rows, column)
        return start + _BYTE_COLUMNS

    transpose_more = transpose_from_band if source_type == real else transpose_from_bytes

    @inline_function
    def sum_pixel(
        out: Pointer, inputs: Pointer, offsets: Pointer, weights: Pointer, count: int
    ) -> None:
        """Sum the taps of up to four channels of one output pixel, for all of the rows.

        The sums past ``channels_at_once`` are never stored, so the compiler drops them.
        """
        a = b = c = d = column
        tap = 0
        while tap < count:
            pixel, weight = add_bytes(inputs, offsets[tap]), weights[tap]
            a = multiply_add(load(pixel, column), weight, a)
            b = multiply_add(load(pixel + lanes, column), weight, b)
            c = multiply_add(load(pixel + 2 * lanes, column), weight, c)
            d = multiply_add(load(pixel + 3 * lanes, column), weight, d)
            tap += 1
        store(out, a)
        if channels_at_once > 1:
            store(out + lanes, b)
        if channels_at_once > 2:
            store(out + 2 * lanes, c)
        if channels_at_once > 3:
            store(out + 3 * lanes, d)

    @entry(Columns, Strip, source_type, "int64", real, real, real=real)
    def run(
        columns: Columns,
        strip: Strip,
        source: Pointer,
        row_offsets: Pointer,
        out: Pointer,
        scratch: Pointer,
    ) -> None:
        length = strip.source_length
        sums = scratch + (length + lanes) * lanes
        width, counts, channels = columns.taps.width, columns.taps.counts, columns.channels
        offsets = columns.taps.offsets + strip.first * width
        weights = columns.taps.weights + strip.first * width
        if channels_at_once > 1:  # a constant saves a loop
            channels = channels_at_once
        # The scratch memory holds the columns from ``base`` up to ``transposed_end``.
        base = transposed_end = HUGE_OFFSET
        for first in range(strip.first, strip.last, lanes):
            count, low, high = min(lanes, strip.last - first), HUGE_OFFSET, 0
            for at in range(0, count * width, width):
                low, high = min(low, offsets[at]), max(high, offsets[at + width - 1])
            low, high = (low >> shift) - strip.source_start, (high >> shift) - strip.source_start
            if (low < base) | ((high - base << shift) > _MAX_TRANSPOSED_BYTES):
                base = transposed_end = max(min(low, length - _BYTE_COLUMNS), 0)
            while transposed_end < high + channels:
                transposed_end = transpose_more(
                    scratch + -base * lanes, source, row_offsets, transposed_end, length
                )
            origin, next_sum = scratch + -(strip.source_start + base) * lanes, sums
            for index in range(first, first + count):
                channel = 0
                while channel < channels:
                    inputs = origin + channel * lanes
                    sum_pixel(next_sum, inputs, offsets, weights, counts[index])
                    next_sum += lanes * channels_at_once
                    channel += channels_at_once
                offsets += width
                weights += width
            for start in range(0, count * channels, lanes):
                transpose(out + start, columns.out_stride, sums + start * lanes, lanes, column)
            out += lanes * channels

    return run


def pixelwise(target: Target, source_type: str, real: str, lanes: int) -> Entry:
    """Build the general kernel, which is the best for many channels or for pixels far apart.

    It takes four rows at a time, and a vector holds ``lanes`` channels of one pixel. It reads
    nothing but the taps themselves, so it can work directly on the input array.
    """
    zero = Zeros(real, lanes)

    @entry(Columns, Strip, source_type, "int64", real, real, real=real)
    def run(
        columns: Columns,
        strip: Strip,
        source: Pointer,
        row_offsets: Pointer,
        out: Pointer,
        _: Pointer,
    ) -> None:
        width, counts, stride = columns.taps.width, columns.taps.counts, columns.out_stride
        channels = lanes if lanes < 4 else columns.channels  # a constant saves a loop
        source += -strip.source_start
        row_a, row_b = add_bytes(source, row_offsets[0]), add_bytes(source, row_offsets[1])
        row_c, row_d = add_bytes(source, row_offsets[2]), add_bytes(source, row_offsets[3])
        offsets = columns.taps.offsets + strip.first * width
        weights = columns.taps.weights + strip.first * width
        for index in range(strip.first, strip.last):
            count = counts[index]
            channel = 0
            while channel < channels:
                channel = min(channel, channels - lanes)
                a = b = c = d = zero
                tap = 0
                while tap < count:
                    at, weight = offsets[tap] + channel, weights[tap]
                    a = multiply_add(load(row_a + at, zero), weight, a)
                    b = multiply_add(load(row_b + at, zero), weight, b)
                    c = multiply_add(load(row_c + at, zero), weight, c)
                    d = multiply_add(load(row_d + at, zero), weight, d)
                    tap += 1
                store(out + channel, a)
                store(out + (channel + stride), b)
                store(out + (channel + 2 * stride), c)
                store(out + (channel + 3 * stride), d)
                channel += lanes
            offsets += width
            weights += width
            out += channels

    return run
