"""The sampling that RoiAlign and DeformConv share, on GridSample's kernels."""

from resamp.core.arrays import Array
from resamp.core.spec import SampleSpec
from resamp.plans.grid_sample import bind_grid_sampler

# A coordinate whose neighbours all lie outside the picture, so that its sample is 0.
OUTSIDE = -2.0
_SPEC = SampleSpec("linear", "zeros", in_voxels=True)


def sample_bilinear(picture: Array, points: Array) -> Array:
    """Sample [C, *spatial] at array indices, x first. Beyond its edges the picture is 0.

    Points of shape [*any, d] give [C, *any]. It runs on the caller's thread.
    """
    rank = picture.ndim - 1
    x, grid = picture[None], points.reshape(*[1] * rank, -1, rank)
    sampler = bind_grid_sampler(_SPEC, x.shape, x.dtype, grid.shape, grid.dtype)
    return sampler.sample_grid(x, grid, None, 1).reshape(len(picture), *points.shape[:-1])
