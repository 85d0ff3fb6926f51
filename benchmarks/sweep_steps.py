"""Random jobs for ``sweep.py`` from every step, filter, meaning of values, type and entry point.

Few have a peer in another library. A step that changes each pixel on its own runs beside NumPy.
A filter of values with a meaning runs beside its plain twin, the same job on plain numbers.
A filter of plain numbers runs beside the array function in float32. The tests check these results.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage as ndi

import resamp
from peers import Array
from racing import frozen
from timing import THREADS, Thunk

TYPES = [*resamp.CHOICES["dtype"], *["uint8"] * 5, *["uint16", "int16", "float32"] * 2]
MIXING = ["linear", "linear", "cubic", "lanczos", "bspline"]
WRITE = "Image.write"
_FOLDER = tempfile.TemporaryDirectory()
SCRATCH = Path(_FOLDER.name)


class StepJob(NamedTuple):
    title: str
    ours: Thunk
    other_name: str
    other: Thunk


class Source(NamedTuple):
    x: Array
    axes: str
    meaning: str
    metadata: dict[str, Any]
    # What a filter is told, so that it heeds the meaning.
    options: dict[str, Any]

    @property
    def spatial(self) -> list[int]:
        return [k for k, letter in enumerate(self.axes) if letter in "ZYX"]

    def image(self) -> resamp.Image:
        return resamp.Image(self.x, self.axes, None, self.metadata)

    def plain(self, dtype: Any) -> Source:
        return Source(frozen(self.x.astype(dtype)), self.axes.replace("S", "C"), "plain", {}, {})


def pick(rng: np.random.Generator, options: Sequence[Any]) -> Any:
    return options[rng.integers(len(options))]


def between(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_source(rng: np.random.Generator) -> Source:
    """Regions of a few values, as labels have, with some noise unless they are labels."""
    axes = pick(rng, ["YX", "YXS", "YXS", "YXS", "SYX", "ZYX", "ZYX", "CYX"])
    meanings = ["plain", "plain", "no-data", "slope", "labels", "another type"]
    meaning = pick(rng, meanings + ["alpha", "light"] * ("S" in axes) + ["1 bit"] * (axes == "YX"))
    dtype = pick(rng, [name for name in TYPES if meaning != "light" or name[0] in "uf"])
    channels = pick(rng, [2, 4, 4]) if meaning == "alpha" else pick(rng, [1, 2, 3, 3, 3, 4, 5])
    low, high = (24, 160) if "Z" in axes else (48, 1600)
    side = between(rng, low, high)
    shape = [channels if a in "SC" else int(side * between(rng, 0.7, 1.4)) for a in axes]
    coarse = rng.integers(
        1, 100, [1 if a in "SC" else n // 12 + 2 for a, n in zip(axes, shape, strict=True)]
    )
    x = ndi.zoom(coarse, np.divide(shape, coarse.shape), order=0)
    x = x if meaning == "labels" else x + rng.integers(0, 20, shape)
    x = x / 120 if meaning in ("alpha", "light") and dtype[0] == "f" else x
    metadata, options = {
        "no-data": ({"nodata": 50}, {}),
        "slope": ({"scaling": (0.5, -20)}, {"dtype": "float32"}),
        "labels": ({"labels": True}, {"mode": "label"}),
        "another type": ({}, {"dtype": pick(rng, TYPES)}),
        "alpha": ({"alpha": "straight"}, {}),
        "light": ({}, {"linear_light": True}),
    }.get(meaning, ({}, {}))
    x = x > 60 if meaning == "1 bit" else x.astype(dtype)
    return Source(frozen(x), axes, meaning, metadata, options)


def saved(call: Thunk) -> Thunk:
    """The call, with its result put in a file as safely as ours are."""

    def save() -> None:
        np.save(SCRATCH / "staged.npy", call())
        (SCRATCH / "staged.npy").replace(SCRATCH / "other.npy")

    return save


def through_entry(
    rng: np.random.Generator, method: str, options: dict[str, Any]
) -> tuple[str, Callable[[Source, dict[str, Any]], Thunk]]:
    """A random entry point's name, and what makes a call of it."""

    def by_image(own: Source, given: dict[str, Any]) -> Thunk:
        return lambda: getattr(own.image(), method)(**given, threads=THREADS).to_numpy()

    def by_recipe(own: Source, given: dict[str, Any]) -> Thunk:
        recipe, image = resamp.Recipe(**given, threads=THREADS), own.image()
        return lambda: np.asarray(recipe(image))

    def to_file(own: Source, given: dict[str, Any]) -> Thunk:
        path = SCRATCH / "ours.npy"
        return lambda: getattr(own.image(), method)(**given, threads=THREADS).write(path)

    entries = {"Image": by_image, WRITE: to_file}
    if method in ("resize", "convert") and options.keys() != {"dtype"}:
        entries["Recipe"] = by_recipe
    name = pick(rng, ["Image", *entries])
    return name, entries[name]


def filter_options(rng: np.random.Generator, source: Source) -> tuple[str, dict[str, Any]]:
    lengths = [source.x.shape[axis] for axis in source.spatial]
    rank, modes = len(lengths), MIXING + ["nearest"] * (source.meaning != "light")
    if rng.integers(5) < 3:
        most = min(3, (2e7 / source.x.size) ** (1 / rank))
        scale = pick(rng, [0.5, min(2, most), *(between(rng, 0.1, most) for _ in range(3))])
        options = {"scale": round(scale, 2), "mode": pick(rng, [*modes, "area"])}
        if rng.integers(6) == 0:
            options = {"bin": int(pick(rng, [2, 2, 3, 4])), "mode": "area"}
        return "resize", options
    options = {"mode": pick(rng, modes)}
    if rng.integers(4) == 0:
        coarse = rng.normal(0, 3, (*[4] * rank, rank))
        flow = ndi.zoom(coarse, [*np.divide(lengths, 4), 1], order=1).astype("float32")
        return "warp", options | {"flow": frozen(flow)}
    linear = np.eye(rank) * between(rng, 0.8, 1.6) + rng.uniform(-0.2, 0.2, (rank, rank))
    centre = np.array(lengths[::-1]) / 2
    options["antialias"] = options["mode"] == "linear" and bool(rng.integers(3) == 0)
    return "warp", options | {"matrix": np.c_[linear, centre - linear @ centre]}


def array_call(source: Source, method: str, options: dict[str, Any], out_shape: Any) -> Thunk:
    x, axes, mode = source.x, source.spatial, options["mode"].replace("label", "linear")
    if method == "resize":
        sizes, antialias = [out_shape[axis] for axis in axes], mode not in ("nearest", "area")
        given = {"sizes": sizes, "axes": axes, "mode": mode, "antialias": antialias}
        return lambda: resamp.resize(x, **given, threads=THREADS)
    matrix = options.get("matrix", np.eye(len(axes) + 1) + 0.05 * np.eye(len(axes) + 1, k=1))
    given = {"axes": axes, "mode": mode, "antialias": options.get("antialias", False)}
    return lambda: resamp.warp(x, matrix, **given, threads=THREADS)


def filter_job(rng: np.random.Generator, source: Source) -> tuple[dict[str, Any], str, StepJob]:
    method, plain_options = filter_options(rng, source)
    options = plain_options | source.options
    entry, make = through_entry(rng, method, options)
    result = getattr(source.image(), method)(**options)
    if source.meaning == "plain":
        twin = array_call(source.plain("float32"), method, options, result.shape)
        return options, entry, StepJob(method, make(source, options), "array, float32", twin)
    if source.meaning == "labels":
        plain_options |= {"mode": "area" if "bin" in options else "linear"}
    # The twin has the wider of the two types, since it must move as many bytes.
    dtype = max(
        np.result_type(source.x.dtype, "uint8"), result.dtype, key=lambda each: each.itemsize
    )
    twin = make(source.plain(dtype), plain_options)
    return options, entry, StepJob(method, make(source, options), "plain twin", twin)


def pixel_job(rng: np.random.Generator, source: Source) -> tuple[dict[str, Any], str, StepJob]:
    x, dtype = source.x, pick(rng, TYPES)
    samples = source.axes.find("S") if "S" in source.axes else source.axes.find("C")
    over = tuple(source.spatial)
    pads = [(n // 4, n // 4) if k in over[-2:] else (0, 0) for k, n in enumerate(x.shape)]
    height, width = (x.shape[k] + sum(pads[k]) for k in over[-2:])

    def standardised() -> Array:
        values = x.astype("float32")
        return (values - values.mean(over, keepdims=True)) / values.std(over, keepdims=True)

    def windowed() -> Array:
        return np.rint((x.astype("float32").clip(20, 90) - 20) * (255 / 70)).astype("uint8")

    steps: list[tuple[str, dict[str, Any], Thunk]] = [
        ("clip", {"min": 20, "max": 90}, lambda: x.clip(20, 90)),
        ("clip", {"min": 20, "max": 90, "rescale": True, "dtype": "uint8"}, windowed),
        ("clip", {"percentile": (1, 99)}, lambda: x.clip(*np.percentile(x * 1, (1, 99)))),
        ("convert", {"dtype": dtype}, lambda: x.astype(dtype)),
        ("convert", {"mean": "auto", "std": "auto"}, standardised),
        ("convert", {"mean": 0.5, "std": 0.25}, lambda: (x.astype("float32") - 0.5) / 0.25),
        ("convert", {"extent": (width, height)}, lambda: np.pad(x, pads)),
        ("convert", {"crop": "y=3:,x=5:"}, lambda: x.copy()),
        ("convert", {"to_layout": source.axes[::-1]}, lambda: x.T.copy()),
    ]
    if "S" in source.axes and x.shape[samples] in (3, 4):
        luma = np.float32([0.299, 0.587, 0.114, 0][: x.shape[samples]])
        gray = ("convert", {"color": "gray"}, lambda: np.tensordot(x, luma, (samples, 0)))
        steps += [gray] * 3
    method, options, by_numpy = pick(rng, steps)
    entry, make = through_entry(rng, method, options)
    return options, entry, StepJob(method, make(source, options), "NumPy", by_numpy)


def step_job(rng: np.random.Generator) -> StepJob:
    source = random_source(rng)
    options, entry, job = (pixel_job if rng.integers(4) == 0 else filter_job)(rng, source)
    words = [
        key if isinstance(value, np.ndarray) or value is True else f"{key} {value}"
        for key, value in options.items()
        if np.any(value)
    ]
    if entry == WRITE and job.other_name != "plain twin":
        job = job._replace(other=saved(job.other))
    shape = "×".join(map(str, source.x.shape))
    title = f"{entry}: {job.title} {shape} {source.axes} {source.x.dtype}, {source.meaning}; "
    return job._replace(title=title + ", ".join(words))
