"""Random warps, and what they should give by a plain sum over every input."""

import numpy as np
from scipy import ndimage

from accuracy import assert_accurate, noise, pick


def random_matrix(rng, lengths, sizes, shrink=1.0):
    """It takes the output's centre near to the input's, with a turn, a shear and maybe a tilt."""
    rank = len(lengths)
    matrix = np.eye(rank + 1)
    matrix[:rank, :rank] = shrink * (np.eye(rank) + rng.uniform(-0.7, 0.7, (rank, rank)))
    centre, middle = (np.array(each[::-1]) / 2 for each in (lengths, sizes))
    matrix[:rank, rank] = centre * rng.uniform(0.5, 1.5) - matrix[:rank, :rank] @ middle
    if rng.integers(3):
        return matrix[:rank]
    matrix[rank, :rank] = rng.uniform(-0.25, 0.25, rank) / max(sizes)
    return matrix * pick(rng, [1, -2])


def random_warp(rng, types, modes=("nearest", "linear", "cubic", "label", "lanczos", "bspline")):
    rank, mode = pick(rng, [2, 2, 3]), pick(rng, modes)
    lengths, sizes = rng.integers(1, [40, 12][rank - 2], (2, rank)).tolist()
    sizes[-1] = pick(rng, [sizes[-1], sizes[-1], 32, 150])
    before, after = pick(rng, [((), ()), ((2,), ()), ((), (3,)), ((2,), (4,)), ((), (2,))])
    x = noise(rng, (*before, *lengths, *after), pick(rng, types))
    if mode == "label" and rng.integers(3):
        x = rng.choice(x.ravel()[:3], x.shape, p=None if x.size < 3 else [0.9, 0.05, 0.05])
    padding = pick(rng, ["zeros", "zeros", "border", "reflection"])
    given = {
        "sizes": sizes,
        "axes": list(range(len(before), len(before) + rank)),
        "mode": mode,
        "padding_mode": padding,
        "fill": pick(rng, [0, 7]) if padding == "zeros" else 0,
        "antialias": mode != "nearest" and not rng.integers(3),
    }
    matrix = random_matrix(rng, lengths, sizes, pick(rng, [0.2, 1, 1.5]))
    given["antialias"] &= mode != "bspline" or len(matrix) == rank
    return x, matrix, given


def cardinal_spline(d):
    """The sum of B-splines that is 1 at 0, and 0 at every other whole number."""
    total = 0.0
    for k in range(-1, 3):
        knot = np.floor(d) + k
        cubes = (np.maximum(reach - np.abs(d - knot), 0) ** 3 for reach in (2, 1))
        total += (3**0.5 - 2) ** np.abs(knot) * (next(cubes) - 4 * next(cubes)) * 3**0.5 / 6
    return np.where((d % 1 == 0) & (d != 0), 0, total)


def axis_weights(position, width, length, mode, padding):
    """For each point the weight of each sample along an axis, and last of the padding."""
    reach = int(np.ceil({"lanczos": 3, "bspline": 26}.get(mode, 2) * width.max()))
    taps = np.floor(position)[:, None] + np.arange(-reach, reach + 2)
    d = np.abs(taps - position[:, None]) / width[:, None]
    if mode == "nearest":
        own = taps == np.rint(position)[:, None]
    elif mode == "cubic":
        far = np.where(d < 2, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4), 0)
        own = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, far)
    elif mode == "lanczos":
        own = np.where((d < 3) & (d % 1 != 0), np.sinc(d) * np.sinc(d / 3), d == 0)
    elif mode == "bspline":
        own = cardinal_spline(d * width[:, None])
        if width[0] > 1:  # the samples are filtered, and then interpolated
            wide = cardinal_spline(np.arange(-reach, reach + 1) / width[0])
            own = ndimage.convolve1d(own, wide, mode="constant")
    else:
        own = np.maximum(1 - d, 0)
    if padding == "reflection":
        taps = np.minimum(taps % (2 * length), 2 * length - 1 - taps % (2 * length))
    held = taps.clip(0, length - 1)
    places = np.where((held == taps) | (padding != "zeros"), held, length).astype(int)
    weights = np.zeros((len(position), length + 1))
    np.add.at(weights, (np.arange(len(position))[:, None], places), own / own.sum(1, keepdims=True))
    return weights


def summed(padded, weights):
    """(other axes, *spatial) to (other axes, points)."""
    total = padded @ weights[0].T
    for each in weights[1:]:
        total = np.einsum("...ip,pi->...p", total, each)
    return total


def check_warp(x, matrix, result, sizes, axes, mode, padding_mode, fill, antialias):
    rank, last = len(axes), range(-len(axes), 0)
    square = np.vstack([matrix, np.eye(rank + 1)[len(matrix) :]])
    *points, w = square @ np.vstack(
        [*np.indices(sizes).reshape(rank, -1)[::-1], [1] * np.prod(sizes)]
    )
    source, got = np.moveaxis(x, axes, last), np.moveaxis(result, axes, last)
    assert got.shape == (*source.shape[:-rank], *sizes)
    got = got.reshape(*got.shape[:-rank], -1)
    padded = np.pad(source, [(0, 0)] * (x.ndim - rank) + [(0, 1)] * rank, constant_values=fill)

    def weights(moved_axis=None, sign=0):
        found = []
        for k, n in enumerate(source.shape[: -rank - 1 : -1]):
            position = points[k] / w
            slopes = (square[k, :rank, None] - position * square[rank, :rank, None]) / w
            width = np.maximum(np.linalg.norm(slopes, axis=0) * antialias, 1)
            if square[rank, :rank].any():
                most = 2 * max(source.shape[-rank:]) / min(sizes)
                width = np.minimum(width, max(most, [32, 8][rank - 2]))
            position = position + (k == moved_axis) * sign * 2e-7 * n
            found.append(axis_weights(position, width, n, mode, padding_mode))
        return found

    if mode == "nearest":
        picks = tuple(each.argmax(1) for each in weights()[::-1])
        np.testing.assert_array_equal(got, padded[(..., *picks)])
    elif mode == "label":
        own, labels = weights(), np.unique(padded)
        labels = labels if len(labels) < 9 else np.unique(got)[:: max(got.size // 8, 1)]
        chosen = np.zeros(got.shape)
        for index in np.ndindex(got.shape[:-1]):  # the weight of the label that each point got
            same = padded[index][..., None] == got[index]
            for each in own:
                same = np.einsum("...ip,pi->...p", same, each)
            chosen[index] = same
        assert (chosen > 0).all()
        for label in labels:
            assert (summed((padded == label) * 1.0, own) <= chosen + 1e-9).all()
    else:
        wide = padded.astype(np.float64)
        exact, slack = summed(wide, weights()), 0.0
        for k in range(rank if x.itemsize < 4 or x.dtype == np.float32 else 0):
            slack += np.maximum(*(abs(summed(wide, weights(k, s)) - exact) for s in (1, -1)))
        assert_accurate(got, exact, padded, slack)
