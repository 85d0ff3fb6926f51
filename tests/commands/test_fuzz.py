"""Our own parsers either understand their input or refuse it in one line."""

import contextlib
import warnings
from pathlib import Path

import numpy as np
import pytest

from resamp import Geometry, Image, ResampError

WORDS = [
    *"0123456789xx,,==..//%-+ eyztc×",
    *(
        "",
        "um",
        "nm",
        "iso",
        "nan",
        "inf",
        "1e99",
        "1e-99",
        "9" * 25,
        "٣",
        "²",
        "\0",
        "\n",
        "[",
        "]",
    ),
]
VOLUME = Image(np.zeros((2, 3, 4, 5), np.uint8), "CZYX", Geometry(np.diag([0.5, 2, 3, 1]), "um"))
SEEDS = [
    (Path(__file__).resolve().parents[2] / "examples" / "affine.mat").read_bytes(),
    b"#Insight Transform File V1.0\nTransform: Similarity3DTransform_double_3_3\n"
    b"Parameters: 0.1 0.2 0.3 4 5 6 1.5\nFixedParameters: 1 2 3\n",
    b"1 0 0.5 4\n0 1 0 5\n0 0 1 6\n0 0 0 1\n",
    b'{"theta": [[1, 0, 0, 4], [0, 1, 0, 5], [0, 0, 1, 6]]}',
    b"[[1, 0, 0, 4], [0, 1, 0, 5], [0, 0, 1, 6]]",
]


@contextlib.contextmanager
def understood_or_refused(outcomes):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except ResampError as error:
            assert "\n" not in str(error)
            outcomes.add("refused")
        else:
            outcomes.add("understood")


@pytest.mark.parametrize(
    ("make", "name", "seed", "others"),
    [
        (Image.resize, "size", "6x4x2", {}),
        (Image.resize, "size", "z=4,y=2", {}),
        (Image.resize, "shape", "2,3,4,5", {}),
        (Image.resize, "scale", "1/2x150%", {}),
        (Image.resize, "scale", "1,1,2,2", {}),
        (Image.resize, "spacing", "0.5x1x2um", {}),
        (Image.resize, "roi", "0,0,.1,1,1,.9", {"scale": "1"}),
        (Image.clip, "percentile", "1,99", {}),
        (Image.clip, "window", "40,400", {"rescale": True}),
    ],
)
def test_flags(rng, make, name, seed, others):
    outcomes = set()
    for _ in range(250):
        letters = list(seed)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(letters) + 1)
            letters[at : at + rng.integers(3)] = [WORDS[rng.integers(len(WORDS))]]
        with understood_or_refused(outcomes):
            assert min(make(VOLUME, **{name: "".join(letters)}, **others).data.shape) > 0
    assert outcomes == {"refused", "understood"}


@pytest.mark.parametrize("seed", SEEDS, ids=["binary", "text", "flirt", "json", "lists"])
def test_transform_files(rng, tmp_path, seed):
    path, outcomes = tmp_path / "transform", set()
    for _ in range(250):
        content = bytearray(seed)
        for _ in range(rng.integers(1, 3)):
            at, word = rng.integers(len(content) + 1), WORDS[rng.integers(len(WORDS))].encode()
            new = word if rng.random() < 0.6 else rng.bytes(rng.integers(5))
            content[at : at + rng.choice([0, len(new), len(new), 999])] = new
        path.write_bytes(content)
        for settings in (
            {"theta": path},
            {"reference": VOLUME, "transforms": [path]},
            {"reference": VOLUME, "transforms": [f"[{path},1]"]},
        ):
            with understood_or_refused(outcomes):
                assert VOLUME.warp(**settings).data.shape == VOLUME.data.shape
    assert outcomes == {"refused", "understood"}
