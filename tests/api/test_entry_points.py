"""Random steps give the same result from every entry point, and the one that NumPy gives."""

import io
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import oracle
import resamp
from accuracy import assert_accurate, noise, pick, relaid, tiles
from resamp.pipeline import passes
from steps.by_hand import centred
from warp_jobs import check_warp

LUMA = 19595, 38470, 7471  # Pillow's, in 16 bits


class Job(NamedTuple):
    x: np.ndarray
    steps: dict
    # What goes into the resize, and the attributes of that.
    before: np.ndarray
    attributes: dict


def random_job(rng):
    shape = (*rng.integers(5, 60, 2).tolist(), *pick(rng, [(), (3,), (3,), (5,)]))
    x = before = noise(rng, shape, pick(rng, ["uint8", "uint8", "uint16", "int16", "float32"]))
    steps = {"mode": pick(rng, ["nearest", "linear", "linear", "cubic"])}
    if rng.random() < 0.5:
        top, left = (int(rng.integers(n - 3)) for n in shape[:2])
        steps["crop"], before = f"y={top}:,x={left}:-1", x[top:, left:-1]
    if (x.dtype, shape[2:]) == ("uint8", (3,)) and rng.random() < 0.3:
        steps["color"], before = "gray", np.uint8((before @ np.array(LUMA) + 2**15) >> 16)
    attributes = {
        "axes": [0, 1],
        "mode": steps["mode"],
        "antialias": int(steps["mode"] != "nearest"),
    }
    if attributes["antialias"] and rng.random() < 0.3:
        steps["antialias"], attributes["antialias"] = False, 0
    if rng.random() < 0.3:
        across, down = (pick(rng, [0.5, 1, 1.25, 2]) for _ in range(2))
        steps["scale"], attributes["scales"] = f"{across}x{down}", [down, across]
    else:  # An axis that keeps its length takes another path through the kernels.
        sizes = [n if rng.random() < 0.3 else int(rng.integers(20, 70)) for n in before.shape[:2]]
        steps["size"], attributes["sizes"] = f"{sizes[1]}x{sizes[0]}", sizes
        if rng.random() < 0.3:
            steps["fit"], attributes["keep_aspect_ratio_policy"] = "outside", "not_smaller"
    if rng.random() < 0.7:
        steps |= {"extent": "{}x{}".format(*rng.integers(1, 70, 2)), "fill": 7}
    if rng.random() < 0.4:
        channels = before.shape[2] if before.ndim == 3 else 1
        steps |= {"mean": tuple(rng.random(channels).round(3).tolist()), "std": 0.25}
    if before.ndim == 3 and rng.random() < 0.5:
        steps["to_layout"] = "CYX"
    return Job(x, steps, before, attributes)


def finish(resized, steps, white):
    """The steps after the resize."""
    if "extent" in steps:
        resized = centred(resized, *map(int, steps["extent"].split("x")[::-1]), steps["fill"])
    if "mean" in steps:
        resized = (resized / white - steps["mean"]) / steps["std"]
    return resized.transpose(2, 0, 1) if "to_layout" in steps else resized


def as_flags(steps):
    for name, value in steps.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        yield f"--no-{name}" if value is False else f"--{name.replace('_', '-')}={text}"


def in_tiles(rng, image):
    result = np.zeros(image.shape, image.dtype)
    for region in tiles(image.shape, [rng.integers(n // 3 + 1, n + 2) for n in image.shape]):
        result[region] = image[region]
    return result


def by_file(shell, command, x, axes, flags):
    np.save("in.npy", x)
    shell(f"{command} in.npy out.npy -f --layout {axes}", *flags)
    return np.load("out.npy")


def by_batch(x, axes, **way):
    np.save("in.npy", x)
    assert not resamp.batch(["in.npy"], "many", layout=axes, overwrite=True, **way).failed
    return np.load("many/in.npy")


def assert_all_same(results, expected, job):
    for name, result in results.items():
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), (name, job)
        assert result.tobytes() == expected.tobytes(), (name, job)


@pytest.mark.parametrize("seed", range(12))
def test_resizes(shell, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        x, steps, before, attributes = random_job(rng)
        axes, recipe = "YXS"[: x.ndim], resamp.Recipe(**steps)
        image = resamp.Image(relaid(rng, x), axes).resize(**steps)
        expected = image.to_numpy()
        white = np.iinfo(x.dtype).max if x.dtype.kind == "u" else 1
        exact = finish(oracle.resize(np.float64(before), **attributes), steps, white)
        slack = 1e-5 * max(np.abs(np.float64(x)).max(), 7) / white / 0.25 + 1e-6
        if "mean" in steps:
            np.testing.assert_allclose(expected, exact, rtol=0, atol=slack, err_msg=str(steps))
        else:
            assert_accurate(expected, exact, x)

        results = {
            "Recipe": recipe(relaid(rng, x)),
            "pickled Recipe": pickle.loads(pickle.dumps(recipe))(resamp.Image(x, axes)),
            "pickled Image": pickle.loads(pickle.dumps(image)).to_numpy(),
            "tiles": in_tiles(rng, image),
            "command": by_file(shell, "resize", x, axes, as_flags(steps)),
            "batch": by_batch(x, axes, resize=steps),
        }
        if "mean" not in steps:
            results["array"] = finish(resamp.resize(before, **attributes), steps, white)
        with monkeypatch.context() as patch:
            patch.setattr(passes, "BAND_ELEMENTS", 300)
            patch.setattr(passes, "_BANDING_THRESHOLD_BYTES", 0)
            results["bands"] = image.to_numpy()
        assert_all_same(results, expected, steps)

        image.to_onnx("model.onnx")
        [by_model] = resamp.run("model.onnx", x).values()
        if "mean" in steps:
            np.testing.assert_allclose(by_model, exact, rtol=0, atol=slack, err_msg=str(steps))
        else:
            assert_accurate(by_model, exact, x)


@pytest.mark.parametrize("seed", range(4))
def test_a_graphs_node_is_the_array_function(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        _, _, x, attributes = random_job(rng)
        name, dtype = ("sizes", np.int64) if "sizes" in attributes else ("scales", np.float32)
        own = {key: value for key, value in attributes.items() if key != name}
        inputs = ["x", "", "n"] if name == "scales" else ["x", "", "", "n"]
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node("Resize", inputs, ["y"], **own)],
            "resize",
            [onnx.helper.make_tensor_value_info("x", kind, x.shape)],
            [onnx.helper.make_tensor_value_info("y", kind, [None] * x.ndim)],
            [onnx.numpy_helper.from_array(np.array(attributes[name], dtype), "n")],
        )
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 19)])
        assert_all_same(resamp.run(model, x), resamp.resize(x, **attributes), attributes)


@pytest.mark.parametrize("seed", range(6))
def test_warps(shell, seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        shape = (*rng.integers(9, 50, 2).tolist(), *pick(rng, [(), (3,), (5,)]))
        x, axes = noise(rng, shape, pick(rng, ["uint8", "int16", "float32"])), "YXS"[: len(shape)]
        matrix = np.eye(2, 3) + rng.normal(0, [0.2, 0.2, 3], (2, 3))
        sizes, mode = rng.integers(5, 50, 2).tolist(), pick(rng, ["nearest", "linear", "cubic"])
        given = {"mode": mode, "padding_mode": "zeros", "fill": 9, "antialias": False}
        expected = resamp.warp(relaid(rng, x), matrix, sizes, axes=[0, 1], **given)
        check_warp(x, matrix, expected, sizes, [0, 1], **given)
        np.save("matrix.npy", matrix)
        steps = {"matrix": "matrix.npy", "size": f"{sizes[1]}x{sizes[0]}", "mode": mode, "fill": 9}
        image = resamp.Image(relaid(rng, x), axes).warp(**steps | {"matrix": matrix})
        results = {
            "Image": image.to_numpy(),
            "tiles": in_tiles(rng, image),
            "command": by_file(shell, "gridsample", x, axes, as_flags(steps)),
            "batch": by_batch(x, axes, warp=steps),
        }
        assert_all_same(results, expected, steps)


@pytest.mark.parametrize("seed", range(3))
def test_clips(shell, seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        x = noise(rng, rng.integers(5, 30, 3), pick(rng, ["uint8", "int16", "float32"]))
        steps = dict(zip(("min", "max"), np.sort(rng.integers(0, 200, 2)).tolist(), strict=True))
        image = resamp.Image(relaid(rng, x), "ZYX").clip(**steps)
        image.to_onnx("model.onnx")
        results = {
            "array": resamp.clip(relaid(rng, x), **steps),
            "Image": image.to_numpy(),
            "tiles": in_tiles(rng, image),
            "command": by_file(shell, "clip", x, "ZYX", as_flags(steps)),
            "batch": by_batch(x, "ZYX", clip=steps),
            **resamp.run("model.onnx", x),
        }
        assert_all_same(results, np.clip(x, steps["min"], steps["max"]), steps)


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "webp", "gif", "bmp", "ppm", "jp2", "jxl", "avif"]
)
def test_a_pictures_bytes_need_no_temporary_file(rng, suffix):
    resamp.write(path := f"in.{suffix}", noise(rng, (30, 40, 3), "uint8") & 192)
    recipe, content = resamp.Recipe("21x17"), Path(path).read_bytes()
    with resamp.limits(scratch="no such folder"):
        results = {"bytes": recipe(content), "file": recipe(io.BytesIO(content))}
        results["pickled"] = recipe(pickle.loads(pickle.dumps(resamp.open(content))))
    assert_all_same(results, recipe(path), suffix)


def test_a_chain_of_a_thousand_steps(rng):
    x = noise(rng, (9, 11), "float32")
    image = resamp.Image(x, "YX")
    for number in range(500):
        image = image.resize(shape=(9, 12 - number % 2), mode="nearest").clip(min=number - 550)
        x = oracle.resize(x, sizes=[9, 12 - number % 2]).clip(number - 550)
    image.write("out.npy")
    results = {
        "memory": image.to_numpy(),
        "file": np.load("out.npy"),
        "tiles": in_tiles(rng, image),
    }
    results["pickled"] = pickle.loads(pickle.dumps(image)).to_numpy()
    assert_all_same(results, x, "chain")
