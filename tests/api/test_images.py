"""Lazy images: their sources, their keywords, and their life as arrays."""

import gc
import inspect
import io
import multiprocessing
import os
import pickle
import typing
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import onnx
import onnxruntime
import pytest
import zarr

import resamp
from resamp import Geometry, Image, ResampError

SAMPLES = ["photo.jpg", "photo.png", "cells.ome.tif", "brain.nii.gz"]


def assert_same(found, expected):
    assert (found.axes, repr(found)) == (expected.axes, repr(expected))
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
    np.testing.assert_equal(*(each.geometry and each.geometry.affine for each in (found, expected)))


def volume(shape=(9, 14, 11)):
    values = np.random.default_rng(0).integers(0, 4000, shape).astype(np.uint16)
    return Image(values, "ZYX", Geometry(np.diag([1.0, 1, 2, 1]), "mm"))


@pytest.mark.parametrize(
    ("method", "plain", "text"),
    [
        ("resize", {"size": (8, 6)}, {"size": "8x6"}),
        ("resize", {"size": [None, np.int64(6)]}, {"size": "x6"}),
        ("resize", {"size": {"z": 4}}, {"size": "z=4"}),
        ("resize", {"shape": np.array([3, 4, 5])}, {"shape": "3,4,5"}),
        ("resize", {"scale": 1 / 3}, {"scale": "1/3"}),
        ("resize", {"scale": 0.7654321}, {"scale": "0.7654321"}),
        ("resize", {"scale": (2, 0.5), "mode": "cubic"}, {"scale": "2x50%", "mode": " Cubic"}),
        ("resize", {"spacing": {"z": 1}}, {"spacing": "z=1"}),
        ("resize", {"spacing": (0.5, 0.5, 3)}, {"spacing": "500x500x3000um"}),
        (
            "resize",
            {"size": (5, 5), "roi": (0, 0.1, -0.5, 1, 0.9, 0.8), "fill": 7},
            {"size": "5x5", "roi": "0,0.1,-0.5,1,0.9,0.8", "fill": "7"},
        ),
        ("clip", {"window": (40.5, 400)}, {"window": "40.5,400"}),
        ("clip", {"min": 100, "dtype": np.float32}, {"min": "100", "dtype": "float32"}),
        ("clip", {"percentile": np.array([1, 99])}, {"percentile": "1%,99%"}),
    ],
)
def test_plain_values_mean_what_the_flags_text_means(method, plain, text):
    assert_same(*(getattr(volume(), method)(**keywords) for keywords in (plain, text)))


def test_sizes_are_x_first_and_longer_lists_are_in_array_order():
    assert volume().resize((8, 6)).shape == (9, 6, 8)
    assert Image(np.ones((1, 2, 4, 4)), "QCYX").resize(scale=(1, 1, 2, 3)).shape == (1, 2, 8, 12)


def test_a_method_has_its_commands_defaults():
    image = volume()
    expected = resamp.resize(image.data, scales=[0.5] * 3, mode="linear", antialias=True)
    np.testing.assert_array_equal(image.resize(scale=0.5, threads=1), expected)


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda x: x.resize(), "size"),
        (lambda x: x.resize(size=(0, 3)), "size"),
        (lambda x: x.resize(size=(2.5, 3)), "size"),
        (lambda x: x.resize(size=object()), "size"),
        (lambda x: x.resize(scale=float("nan")), "scale"),
        (lambda x: x.resize(scale=2, cubic_a=-0.5), "cubic_a"),
        (lambda x: x.resize(scale=2, dtype="complex64"), "dtype"),
        (lambda x: x.resize(scale=2, dtype="nonsense"), "dtype"),
        (lambda x: x.resize(scale=2, threads=0), "threads"),
        (lambda x: x.clip(window=40), "window"),
        (lambda x: x.clip(min=[1, 2]), "min"),
        (lambda x: x.warp(transforms=["affine.mat"]), "transforms"),
        (lambda x: x.write("o.nii", chunks=4), "chunks"),
        (lambda x: x.write("o.nii", max_memory="lots"), "max_memory"),
        (lambda x: x.write("ct.nii.gz", overwrite=False), "overwrite"),
    ],
)
def test_a_refusal_names_its_parameter_and_no_flag(call, parameter):
    with pytest.raises(ResampError) as refusal:
        call(volume())
    assert refusal.value.parameter == parameter
    assert "--" not in str(refusal.value)


def test_an_image_or_an_array_serves_where_a_flag_names_a_file():
    moving, names = resamp.open("brain.nii.gz"), ["warp.nii.gz", "affine.mat"]
    by_name = moving.warp(reference="reference.nii.gz", transforms=names)
    field = resamp.read("warp.nii.gz")
    for given in (
        field,
        Image(field.data, field.axes, field.geometry),
        Path(names[0]).read_bytes(),
    ):
        reference = resamp.open("reference.nii.gz")
        assert_same(moving.warp(reference=reference, transforms=[given, names[1]]), by_name)
    flirt = np.eye(4)
    flirt[:3, 3] = 3, -2, 1
    np.savetxt("flirt.mat", flirt)
    assert_same(*(moving.warp(reference=moving, transforms=t) for t in (flirt, "flirt.mat")))
    photo, theta = resamp.open("photo.png"), np.loadtxt("rotate.txt")
    assert_same(photo.warp(theta=theta.tolist()), photo.warp(theta="rotate.txt"))
    np.save("grid.npy", grid := np.random.default_rng(1).uniform(-1, 1, (5, 6, 2)))
    assert_same(photo.warp(grid=grid), photo.warp(grid="grid.npy"))


@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_bytes_and_file_objects_open_as_the_file_does(name):
    content, expected = Path(name).read_bytes(), resamp.open(name)
    with open(name, "rb") as file:
        images = [resamp.open(each) for each in (content, io.BytesIO(content), file)]
    for image in images:
        assert_same(image.resize(scale=0.5), expected.resize(scale=0.5))
        assert image.metadata.keys() == expected.metadata.keys()


def test_the_copy_of_bytes_lives_as_long_as_it_is_needed():
    os.mkdir("scratch")
    with resamp.limits(scratch="scratch"):
        data = resamp.open(Path("ct.nii.gz").read_bytes()).clip(0, 9).data
        with pytest.raises(ResampError, match=r"^the given data is cut short or in an unknown"):
            resamp.open(b"no picture")
    gc.collect()
    np.testing.assert_array_equal(data, resamp.open("ct.nii.gz").clip(0, 9))
    del data
    gc.collect()
    assert os.listdir("scratch") == []


@pytest.mark.parametrize("source", [np.zeros((2, 2)), io.StringIO("text"), None])
def test_what_cannot_be_opened(source):
    with pytest.raises(ResampError, match="give a path, bytes, a binary file"):
        resamp.open(source)


class Watched:
    """A chunked array that counts the values read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.count = (1, *values.shape[1:]), 0

    def __getitem__(self, region):
        self.count += self.values[region].size
        return self.values[region]


def test_nothing_is_read_until_it_is_needed_and_then_only_that():
    source = Watched(volume().data)
    chain = Image(source, "ZYX").clip(percentile=(1, 99), rescale=True).resize(scale=2)
    assert (chain.shape, chain.dtype, len(chain), chain.ndim) == ((18, 28, 22), np.uint16, 18, 3)
    assert repr(chain) == "<resamp.Image 18×28×22 ZYX uint16>"
    with pytest.raises(ResampError, match="cannot hold"):
        chain.write("out.png")
    assert source.count == 0
    Image(source, "ZYX").resize(scale="2x2")[4]
    assert source.count == 14 * 11


def test_a_chain_gives_what_its_steps_give_one_by_one():
    steps = [
        lambda x: x.resize(spacing=3, mode="cubic"),
        lambda x: x.clip(percentile=(5, 95), rescale=True, dtype="uint8"),
        lambda x: x.warp(reference="reference.nii.gz", transforms=["warp.nii.gz"]),
    ]
    chain = stepwise = resamp.open("brain.nii.gz")
    for step in steps:
        chain, stepwise = step(chain), step(stepwise)
        stepwise = Image(stepwise.to_numpy(), stepwise.axes, stepwise.geometry, stepwise.metadata)
    chain.write("chain.nii.gz", max_memory="8G")
    stepwise.write("stepwise.nii.gz")
    assert Path("chain.nii.gz").read_bytes() == Path("stepwise.nii.gz").read_bytes()


def test_metadata_follow_percentiles_that_are_found_late():
    image = Image(np.float32([[0, 10, 20]]), "YX", metadata={"display_ranges": [(5, 15)]})
    late = image.clip(percentile=(0, 100), rescale=True).resize(scale=2)
    assert late.metadata["display_ranges"] == [(0.25, 0.75)]


def test_a_step_warns_once():
    labels = Image(volume().data, "ZYX", metadata={"labels": True})
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels.clip(percentile=(0, 100)).resize(scale=0.5, mode="linear").to_numpy()
    assert ["invents labels" in str(each.message) for each in caught] == [True]


def test_indexing_is_numpys():
    lazy = volume().resize(scale=1.3)
    values, rng = lazy.to_numpy(), np.random.default_rng(3)
    pieces = [0, -1, np.int64(3), None, slice(None), slice(2, 7), slice(None, None, -2)]
    pieces += [slice(8, 1, -3), slice(5, 5), slice(-4, 99, 2)]
    indices = [..., (..., 2), (1, ..., None), [0, 2], values > 99, (1, 2, 3), (), True]
    indices += [tuple(pieces[k] for k in rng.integers(10, size=1 + n % 3)) for n in range(80)]
    for index in indices:
        np.testing.assert_array_equal(lazy[index], values[index], strict=True)
    with pytest.raises(IndexError):
        lazy[99]
    assert np.mean(lazy) == values.mean()
    np.testing.assert_array_equal(np.clip(lazy, 5, 99), values.clip(5, 99))
    np.testing.assert_array_equal(list(lazy), values)


def test_changing_a_result_does_not_change_the_image():
    image = resamp.open("photo.jpg")
    expected = image.to_numpy().copy()
    image.to_numpy()[...] = image[:5][...] = np.asarray(image)[...] = 0
    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, lambda x: zarr.array(x, chunks=4)])
def test_numpy_zarr_and_dask_arrays_are_data(wrap):
    image = volume()
    wrapped = Image(wrap(image.data), image.axes, image.geometry).resize(spacing=1.5)
    assert_same(pickle.loads(pickle.dumps(wrapped)), image.resize(spacing=1.5))


@pytest.mark.parametrize("name", SAMPLES)
def test_to_dask(name):
    image = resamp.open(name).resize(scale=0.6)
    lazy = image.to_dask()
    np.testing.assert_array_equal(lazy.compute(), image, strict=True)
    np.testing.assert_array_equal(lazy[1, 2:9:3].compute(), image[1, 2:9:3], strict=True)


@pytest.mark.parametrize(
    ("call", "method"),
    [
        (lambda x: resamp.resize(x, scales=[2], axes=[0]), "resize"),
        (lambda x: resamp.clip(x, 0, 1), "clip"),
        (lambda x: resamp.grid_sample(x, np.zeros((1, 1, 1))), "warp"),
    ],
)
def test_an_array_function_names_the_method_to_use(call, method):
    with pytest.raises(ResampError, match=rf"image\.{method}\("):
        call(volume())


def test_a_file_that_changed_is_not_read_with_its_old_header():
    image = resamp.open("ct.nii.gz")
    smaller = image.resize(scale=0.5)
    smaller.write("ct.nii.gz")
    assert resamp.open("ct.nii.gz").shape == smaller.shape
    for use in (image.to_numpy, lambda: smaller[0], lambda: smaller.write("again.nii")):
        with pytest.raises(ResampError, match="changed or gone since it was opened"):
            use()


def test_images_and_models_reach_spawned_workers():
    brain = resamp.open("brain.nii.gz")
    images = [
        resamp.open(Path("photo.png").read_bytes()).resize("40x"),
        resamp.open("cells.ome.tif").clip(percentile=(1, 99)),
        brain.warp(reference="reference.nii.gz", transforms=["warp.nii.gz", "affine.mat"]),
    ]
    assert len(pickle.dumps(images[2])) < 20_000
    model, photo = resamp.load_model("preprocess.onnx"), resamp.read("photo.jpg")
    os.remove("preprocess.onnx")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for image, there in zip(images, pool.map(np.asarray, images), strict=True):
            np.testing.assert_array_equal(there, image, strict=True)
        np.testing.assert_equal(pool.apply(model.run, [photo]), model.run(photo))


@pytest.mark.parametrize(("last", "adapts"), [({"size": (9, 7)}, True), ({"spacing": 3}, False)])
def test_a_chain_is_one_model(last, adapts):
    def steps(image):
        turned = image.resize(scale=1.5, dtype="float32").warp(theta=np.eye(4)[[1, 0, 2]] * 0.9)
        return turned.clip(500, 3000, rescale=True).resize(**last)

    steps(volume()).to_onnx("chain.onnx")
    session = onnxruntime.InferenceSession("chain.onnx")
    declared = onnx.load("chain.onnx").graph.input[0].type.tensor_type.shape.dim
    assert all(axis.dim_param for axis in declared) == adapts
    for image in [volume(), volume((6, 9, 20))][: 1 + adapts]:
        [made] = session.run(None, {"input": image.data})
        np.testing.assert_allclose(made, steps(image), atol=1e-4)


def test_an_image_goes_onto_another_grid():
    image = resamp.open("ct.nii.gz").resize(scale=0.5)
    assert isinstance(image.metadata, dict) and image
    assert isinstance(image.resampled(image[::2], np.diag([1, 1, 2, 1])), Image)


def test_signatures_are_typed_and_have_real_keywords():
    assert "open" not in resamp.__all__
    assert Path(resamp.__file__).with_name("py.typed").exists()
    methods = [Image.resize, Image.warp, Image.clip, Image.write, Image.to_onnx]
    for function in (*methods, resamp.open, resamp.read, resamp.write, resamp.compare):
        parameters = inspect.signature(function).parameters
        assert function.__doc__
        assert typing.get_type_hints(function).keys() == {*parameters, "return"} - {"self"}
        assert all(each.kind != each.VAR_KEYWORD for each in parameters.values())


def test_compare_and_identify_take_images_and_arrays():
    photo = resamp.open("photo.jpg")
    small = photo.resize("99x", like="opencv", mode="cubic")
    for result in (small, small.to_numpy()):
        best = resamp.identify(photo, result)[0]
        assert (best.mode, best.max_error, "opencv" in best.like) == ("cubic", 0, True)
    changed = small.to_numpy()
    changed[3, 4, 1] ^= 1
    found = resamp.compare(small, changed)
    assert (found.equal, found.differing, found.max_error, found.max_at) == (False, 1, 1, (3, 4, 1))
    assert resamp.compare(small, changed, atol=1)
    assert not resamp.compare(small, photo)
