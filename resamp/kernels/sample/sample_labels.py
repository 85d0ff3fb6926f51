"""Label mode for ``kernels.sample.sample``: a vote among a window's taps, or corners."""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import gather, holding, load, shifted, store
from resamp.kernels.compiler.vector import all_lanes, at_least, splat, where
from resamp.kernels.resize.votes import MOST_MISSING_WEIGHT, OUTVOTED, TIE
from resamp.kernels.sample.locate import INSIDES, WEIGHTS
from resamp.kernels.sample.pixel_runs import corner_reader, narrowed
from resamp.kernels.sample.sample import ahead_in, foresee
from resamp.kernels.sample.sample_records import BLOCK_POINTS, SPARE_BYTES, SampleJob


def voted(target: Target, rank: int, taps: int, bits: str, offset: str, in_words: bool) -> Entry:
    """The label with the most linear weight, the smallest on a tie. The padding has a vote too.

    Most windows hold one label. Elsewhere each round counts one more label for every point, until
    the weight that is left can change nothing.
    """
    lanes, corners, size = target.lanes("float32"), taps**rank, storage_size(bits)
    word = "uint64" if size == 8 else "uint32"
    zero: Vector = Zeros(word, lanes)
    real: Vector = Zeros("float64", lanes)
    no_offset, element = Zeros(offset, 1), Zeros(bits, 1)

    @step
    def gather_corners(found: Pointer, source: Pointer, offsets: Pointer, steps: Pointer) -> None:
        for corner in range(corners):
            window, rest = source, corner
            for axis in range(rank):
                window, rest = shifted(window, steps[taps * axis + rest % taps]), rest // taps
            store(found + corner * lanes, gather(window, offsets, zero))

    read_corners = corner_reader(lanes, rank, taps) if in_words else gather_corners

    def nearest_along(axis: int) -> Any:
        inner = nearest_along(axis - 1) if axis >= 0 else None
        middle, apart = taps // 2, lanes * taps ** max(axis, 0)

        @step
        def only(found: Pointer, weights: Pointer) -> Vector:
            return load(found, zero)

        @step
        def nearer(found: Pointer, weights: Pointer) -> Vector:
            own = weights + (taps * axis + middle) * BLOCK_POINTS
            is_upper = load(own, real) > load(own + -BLOCK_POINTS, real)
            upper = inner(found + middle * apart, weights)  # type: ignore[misc]
            lower = inner(found + (middle - 1) * apart, weights)  # type: ignore[misc]
            return where(is_upper, upper, lower)

        return nearer if axis >= 0 else only

    nearest_of = nearest_along(rank - 1)  # it mostly has a majority, so it is counted first

    @step
    def canonical(votes: Any, label: Vector) -> Vector:
        """Of floats, −0.0 is the label 0.0. Where there is a no-data value, NaN is that."""
        if votes.has_missing:
            is_nan = (label & (votes.sign_bit - 1)) > votes.infinity
            label = where(is_nan, splat(votes.missing_label, zero), label)
        return where(label == votes.sign_bit, zero, label)

    @step
    def elected(votes: Any, candidate: Vector, found: Pointer, shares: Pointer) -> Vector:
        sign = splat(votes.sign_bit, zero)
        flip = sign
        if votes.is_float:  # a negative float's bits count down
            flip, candidate = sign | (sign - 1), canonical(votes, candidate)
            for at in range(0, (corners + 1) * lanes, lanes):
                store(found + at, canonical(votes, load(found + at, zero)))
        best, best_order, most, left = zero, zero, real - 1, real + 1
        for _ in range(corners + 1):
            total, following = real, candidate
            for at in range(0, (corners + 1) * lanes, lanes):
                label, share = load(found + at, zero), load(shares + at, real)
                total = total + where(label == candidate, share, 0)
                share = where(label == candidate, real, share)
                store(shares + at, share)
                following = where(share > 0, label, following)
            left = left - total
            if votes.has_missing:
                is_outvoted = (candidate == votes.missing_label) & (total <= MOST_MISSING_WEIGHT)
                total = where(is_outvoted, real + OUTVOTED, total)
            order = candidate ^ where((candidate & sign) != 0, flip, sign)
            wins = (total > most + TIE) | ((total >= most - TIE) & (order < best_order))
            best, best_order = where(wins, candidate, best), where(wins, order, best_order)
            most, candidate = where(wins, total, most), following
            if all_lanes(most > left + 1e-9):
                break
        return best

    @entry(SampleJob, "uint8", bits, bits, int, int, unrolled=True)
    def blend(
        job: Any, scratch: Pointer, source: Pointer, out: Pointer, start: int, last: int
    ) -> None:
        offsets, insides = holding(scratch, no_offset), holding(scratch + INSIDES, real)
        weights, steps = holding(scratch + WEIGHTS, real), job.steps
        shares = holding(scratch + (job.spare_at + SPARE_BYTES), real)
        found, fills = holding(shares + (corners + 1) * lanes, zero), holding(job.fills, element)
        ahead = shifted(source, ahead_in(job, scratch)[0])
        while start < last:
            foresee(job, ahead, offsets + start, lanes, size)
            inside, best = load(insides + start, real), splat(fills[0], zero)
            if not all_lanes(inside == 0):
                store(found + corners * lanes, best)
                read_corners(found, source, offsets + start, steps)
                best, differences = load(found, zero), zero
                for corner in range(1, corners):
                    differences = differences | (load(found + corner * lanes, zero) ^ best)
                is_plain = (differences == 0) & (inside >= 0.75)
                if not all_lanes(is_plain):
                    for corner in range(corners):
                        share, rest = real + 1, corner
                        for axis in range(rank):
                            row = (taps * axis + rest % taps) * BLOCK_POINTS
                            share, rest = share * load(weights + (row + start), real), rest // taps
                        store(shares + corner * lanes, where(inside > 0, share, 0))
                    store(shares + corners * lanes, at_least(real + 1 - at_least(inside, 0), 0))
                    favourite = nearest_of(found, weights + start)
                    best = where(is_plain, best, elected(job.votes, favourite, found, shares))
                    best = where(inside == inside, best, fills[1])
            store(out + start, narrowed(best, element))
            start += lanes

    return blend
