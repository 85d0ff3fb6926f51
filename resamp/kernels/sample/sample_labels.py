"""Sampling labels: a blend kernel in which a window's taps, called its corners, vote."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import add_bytes, cast_pointer, gather, load, store
from resamp.kernels.compiler.records import Votes
from resamp.kernels.compiler.vector import all_lanes, at_least, splat, where
from resamp.kernels.resize.votes import MAX_NODATA_WEIGHT, OUTVOTED_WEIGHT, TIE_TOLERANCE
from resamp.kernels.sample.locate import COVERAGE_AT, WEIGHTS_AT
from resamp.kernels.sample.pixel_runs import make_corner_reader, narrow_integers
from resamp.kernels.sample.sample import prefetch_offset_word, prefetch_windows
from resamp.kernels.sample.sample_records import BLOCK_POINTS, RESULT_BYTES, SampleJob

_MIN_UNIFORM_COVERAGE = 0.75  # with which a window of one label beats the padding without a vote
_WEIGHT_MARGIN = 1e-9  # by which the leader must beat the uncounted weight, to allow for rounding


def by_vote(
    target: Target, rank: int, taps: int, raw_type: str, offset_type: str, in_words: bool
) -> Entry:
    """Build the kernel that takes the label with the most linear weight, the smallest on a tie.

    The padding has a vote too. Most windows hold one label. Elsewhere each round counts one more
    label for every point, until the weight that is left can change nothing. ``in_words`` says that
    a window's rows can be read eight bytes at a time.
    """
    lanes, corners, size = target.lanes("float32"), taps**rank, storage_size(raw_type)
    word = "uint64" if size == 8 else "uint32"
    zero: Vector = Zeros(word, lanes)
    real: Vector = Zeros("float64", lanes)
    no_offset, element = Zeros(offset_type, 1), Zeros(raw_type, 1)

    @inline_function
    def gather_corners(
        labels: Pointer, source: Pointer, offsets: Pointer, tap_offsets: Pointer
    ) -> None:
        for corner in range(corners):
            window, rest = source, corner
            for axis in range(rank):
                window, rest = (
                    add_bytes(window, tap_offsets[taps * axis + rest % taps]),
                    rest // taps,
                )
            store(labels + corner * lanes, gather(window, offsets, zero))

    read_corners = make_corner_reader(lanes, rank, taps) if in_words else gather_corners

    def make_nearest_label(axis: int) -> Any:
        """Make the step that picks the label nearest to each point, along the axes up to this."""
        inner = make_nearest_label(axis - 1) if axis >= 0 else None
        middle, tap_stride = taps // 2, lanes * taps ** max(axis, 0)

        @inline_function
        def load_label(labels: Pointer, weights: Pointer) -> Vector:
            return load(labels, zero)

        @inline_function
        def pick_nearer(labels: Pointer, weights: Pointer) -> Vector:
            upper_weights = weights + (taps * axis + middle) * BLOCK_POINTS
            is_upper = load(upper_weights, real) > load(upper_weights + -BLOCK_POINTS, real)
            upper = inner(labels + middle * tap_stride, weights)  # type: ignore[misc]
            lower = inner(labels + (middle - 1) * tap_stride, weights)  # type: ignore[misc]
            return where(is_upper, upper, lower)

        return pick_nearer if axis >= 0 else load_label

    nearest_label = make_nearest_label(rank - 1)  # it mostly has a majority, so it is counted first

    @inline_function
    def canonicalise(votes: Votes, label: Vector) -> Vector:
        """Give equal float labels equal bits: −0.0 is 0.0, and NaN is any no-data value."""
        if votes.has_missing:
            is_nan = (label & (votes.sign_bit - 1)) > votes.infinity
            label = where(is_nan, splat(votes.missing_label, zero), label)
        return where(label == votes.sign_bit, zero, label)

    @inline_function
    def elect(votes: Votes, candidate: Vector, labels: Pointer, shares: Pointer) -> Vector:
        """Count the corners' and the padding's votes, ``candidate`` first. Return the winner."""
        sign = splat(votes.sign_bit, zero)
        flip = sign
        if votes.is_float:  # the bits of negative floats sort in reverse
            flip, candidate = sign | (sign - 1), canonicalise(votes, candidate)
            for at in range(0, (corners + 1) * lanes, lanes):
                store(labels + at, canonicalise(votes, load(labels + at, zero)))
        best, best_order, best_weight, uncounted = zero, zero, real - 1, real + 1
        for _ in range(corners + 1):
            total, next_candidate = real, candidate
            for at in range(0, (corners + 1) * lanes, lanes):
                label, share = load(labels + at, zero), load(shares + at, real)
                total = total + where(label == candidate, share, 0)
                share = where(label == candidate, real, share)
                store(shares + at, share)
                next_candidate = where(share > 0, label, next_candidate)
            uncounted = uncounted - total
            if votes.has_missing:
                is_outvoted = (candidate == votes.missing_label) & (total <= MAX_NODATA_WEIGHT)
                total = where(is_outvoted, real + OUTVOTED_WEIGHT, total)
            order = candidate ^ where((candidate & sign) != 0, flip, sign)
            wins = (total > best_weight + TIE_TOLERANCE) | (
                (total >= best_weight - TIE_TOLERANCE) & (order < best_order)
            )
            best, best_order = where(wins, candidate, best), where(wins, order, best_order)
            best_weight, candidate = where(wins, total, best_weight), next_candidate
            if all_lanes(best_weight > uncounted + _WEIGHT_MARGIN):
                break
        return best

    @entry(SampleJob, "uint8", raw_type, raw_type, int, int, unrolled=True)
    def blend(
        job: SampleJob, scratch: Pointer, source: Pointer, out: Pointer, start: int, last: int
    ) -> None:
        offsets, coverages = (
            cast_pointer(scratch, no_offset),
            cast_pointer(scratch + COVERAGE_AT, real),
        )
        weights, tap_offsets = cast_pointer(scratch + WEIGHTS_AT, real), job.tap_offsets
        shares = cast_pointer(scratch + (job.results_at + RESULT_BYTES), real)
        labels, fills = (
            cast_pointer(shares + (corners + 1) * lanes, zero),
            cast_pointer(job.fills, element),
        )
        source_ahead = add_bytes(source, prefetch_offset_word(job, scratch)[0])
        while start < last:
            prefetch_windows(job, source_ahead, offsets + start, lanes, size)
            coverage, best = load(coverages + start, real), splat(fills[0], zero)
            if not all_lanes(coverage == 0):
                store(labels + corners * lanes, best)
                read_corners(labels, source, offsets + start, tap_offsets)
                best, differences = load(labels, zero), zero
                for corner in range(1, corners):
                    differences = differences | (load(labels + corner * lanes, zero) ^ best)
                is_uniform = (differences == 0) & (coverage >= _MIN_UNIFORM_COVERAGE)
                if not all_lanes(is_uniform):
                    for corner in range(corners):
                        share, rest = real + 1, corner
                        for axis in range(rank):
                            row = (taps * axis + rest % taps) * BLOCK_POINTS
                            share, rest = share * load(weights + (row + start), real), rest // taps
                        store(shares + corner * lanes, where(coverage > 0, share, 0))
                    store(shares + corners * lanes, at_least(real + 1 - at_least(coverage, 0), 0))
                    favourite = nearest_label(labels, weights + start)
                    best = where(is_uniform, best, elect(job.votes, favourite, labels, shares))
                    best = where(coverage == coverage, best, fills[1])
            store(out + start, narrow_integers(best, element))
            start += lanes

    return blend
