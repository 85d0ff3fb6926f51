"""The array functions on torch's tensors."""

import numpy as np
import pytest

import resamp
from accuracy import BFLOAT16

torch = pytest.importorskip("torch")

GRID = np.random.default_rng(0).uniform(-1, 1, (1, 5, 7, 2)).astype(np.float32)
CALLS = {
    "sizes": lambda x, **more: resamp.resize(x, sizes=[5, 7], axes=[2, 3], mode="linear", **more),
    "scales": lambda x, **more: resamp.resize(x, scales=[1, 1, 2, 0.5], mode="cubic", **more),
    "nodata": lambda x, **more: resamp.resize(
        x, sizes=[1, 2, 5, 7], mode="linear", nodata=0, **more
    ),
    "grid_sample": lambda x, **more: resamp.grid_sample(x, GRID, **more),
    "warp": lambda x, **more: resamp.warp(x, [[1, 0.1, 0], [0, 1, 0.5]], **more),
    "clip": lambda x, **more: resamp.clip(x, 0.25, 0.5, **more),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(("kind", "dtype"), [(torch.float32, "f4"), (torch.bfloat16, BFLOAT16)])
def test_a_tensor_is_read_and_filled_as_an_array_is(call, kind, dtype):
    x = torch.rand(1, 2, 9, 12, generator=torch.Generator().manual_seed(0)).to(kind)
    expected = call(x.float().numpy().astype(dtype))
    np.testing.assert_array_equal(call(x), expected, strict=True)
    batch = torch.zeros(2, *expected.shape, dtype=kind)
    np.testing.assert_array_equal(call(x, out=batch[1]), expected)
    np.testing.assert_array_equal(batch[1].float().numpy(), expected.astype("f4"))
    assert not batch[0].any()


def test_clip_works_in_place():
    x = torch.tensor([1.0, 5.0])
    resamp.clip(x, 2, 3, out=x)
    assert x.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (torch.zeros(4, requires_grad=True), "requires grad"),
        (torch.zeros(1).expand(4), "expanded"),
        (torch.zeros(4, dtype=torch.float64), "out is float64"),
        ([0.0] * 4, "not list"),
    ],
)
def test_an_unusable_out_is_refused(out, cause):
    with pytest.raises(resamp.ResampError, match=cause):
        resamp.resize(np.ones(2, "f4"), sizes=[4], out=out)
