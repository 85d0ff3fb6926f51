"""Writing from Python follows the commands' rules."""

import os
import threading
import warnings

import numpy as np
import pytest
import tifffile

import resamp
from resamp import Image, ResampError, ResampWarning

LABELS = np.random.default_rng(0).choice(np.uint8([0, 100, 200]), (32, 32))


def second_level(path):
    if path.endswith(".zarr"):
        return resamp.read(f"{path}/1").data
    return tifffile.imread(path, level=1)


@pytest.mark.parametrize("path", ["x.ome.tif", "x.ome.zarr"])
@pytest.mark.parametrize(
    "image",
    [
        Image(LABELS, "YX", metadata={"labels": True}),
        Image(LABELS, "YX").resize(scale=2, mode="label").clip(max=200),
    ],
)
def test_a_pyramid_of_labels_invents_none(path, image):
    resamp.write(path, image, levels=2)
    assert np.unique(second_level(path)).tolist() == [0, 100, 200]


@pytest.mark.parametrize("option", [{"chunks": (8, 8)}, {"zarr_version": "0.5"}, {"levels": 1}])
def test_an_option_of_another_format_is_refused(option):
    with pytest.raises(resamp.ResampError, match=f"`{next(iter(option))}` does not apply to PNG"):
        resamp.write("o.png", LABELS, **option)
    resamp.write("o.png", LABELS, overwrite=False)
    np.testing.assert_array_equal(resamp.open("o.png"), LABELS)


@pytest.mark.parametrize("path", ["x.ome.tif", "x.ome.zarr", "x.tif"])
@pytest.mark.parametrize("pick", [slice(1, 2), 1, slice(1, 3)])
def test_names_of_other_channels_are_dropped_with_a_warning(path, pick):
    values = np.stack([LABELS] * 3)[pick]
    metadata = {"channel_names": ["a", "b", "c"], "channel_colors": [(255, 0, 0)] * 3}
    with pytest.warns(ResampWarning, match="dropped.*channel names and channel colours"):
        Image(values, "CYX"[-values.ndim :], metadata=metadata).write(path)
    assert not {"channel_names", "channel_colors"} & resamp.open(path).metadata.keys()


def test_each_thread_has_its_own_limits():
    """They overlap: the first to enter is the first to leave."""
    np.save("in.npy", LABELS)
    turns, refused = [threading.Event() for _ in range(3)], {}

    def is_refused():
        try:
            resamp.read("in.npy")
        except ResampError as error:
            return error.parameter == "max_memory"
        return False

    def first():
        with resamp.limits("1000G"):
            turns[0].set()
            turns[1].wait()
            refused["first"] = is_refused()
        turns[2].set()

    def second():
        turns[0].wait()
        with resamp.limits("1M"):
            turns[1].set()
            turns[2].wait()
            refused["second"] = is_refused()

    threads = [threading.Thread(target=work) for work in (first, second)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert refused | {"after": is_refused()} == {"first": False, "second": True, "after": False}


def test_the_budget_of_a_write_covers_the_percentiles_before_it():
    image = resamp.open("cells.ome.tif").clip(percentile=(1, 99))
    seen = []
    with resamp.limits(progress=lambda *done: seen.append(done)):
        with pytest.raises(ResampError, match="too small"):
            image.write("out.ome.tif", max_memory="1M")
        assert seen == []
        image.write("out.ome.tif", max_memory="8G")
    assert [done == total for done, total in seen].count(True) == 2  # that pass, and the write


def test_real_values_are_rounded_once_and_edited_metadata_are_kept():
    image = Image(np.int16([[0, 1]]), "YX", metadata={"scaling": (0.5, 10)}).resize((4, 1))
    image.metadata["description"] = "mine"
    with pytest.warns(ResampWarning, match="real values"):
        image.write("out.nrrd")
    stored = resamp.read("out.nrrd")
    assert stored.data.tolist() == [[10, 10.125, 10.375, 10.5]]
    assert stored.metadata["description"] == "mine"


def test_a_lazy_store_is_not_its_own_output_but_a_loaded_one_may_be():
    resamp.write("a.zarr", LABELS)
    with pytest.raises(ResampError, match="overlap"):
        resamp.open("a.zarr").resize(scale=2).write("a.zarr")
    resamp.read("a.zarr").resize(scale=2).write("a.zarr")
    assert resamp.open("a.zarr").shape == (64, 64)


def test_a_dry_run_gives_the_plan_and_writes_nothing():
    before = os.listdir()
    plan = resamp.open("ct.nii.gz").resize((8, 8, 8)).write("o.zarr", levels=2, dry_run=True)
    assert (plan["output"]["levels"], plan["operator"]) == ([[8] * 3, [4] * 3], "Resize")
    assert os.listdir() == before


def test_a_batch_names_each_files_warning_and_goes_on_after_a_bad_one():
    with warnings.catch_warnings(record=True, action="always") as caught:
        done = resamp.batch(["nope.png", "ct.nii.gz"], "out", resize={"scale": 0.5}, format="npy")
    assert [each["output"]["path"] for each in done.results] == [os.path.join("out", "ct.npy")]
    assert list(done.failed) == ["nope.png"]
    assert caught and all(str(each.message).startswith("ct.nii.gz: ") for each in caught)


def test_a_layout_that_the_format_overrules_is_named():
    picture = resamp.Image(np.zeros((4, 5, 3), "uint8"), "YXS")
    with pytest.warns(resamp.ResampWarning, match="axes as YXS.*to_layout"):
        picture.convert(to_layout="XYC").write("a.png")
    with warnings.catch_warnings(action="error"):
        picture.convert(to_layout="QYXC").write("a.png")
        picture.convert(to_layout="XYC").write("a.npy")
