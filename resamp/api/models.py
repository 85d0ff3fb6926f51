"""Run ONNX models, and infer their shapes without running them.

onnx is slow to import, so it is imported by the first call and not with this module.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError
from resamp.core.settings import using

if TYPE_CHECKING:
    from resamp.graph.loading.source import Source
    from resamp.graph.running.model import Model
    from resamp.graph.shapes.report import Shapes

Keywords = dict[str, Any]
_FOR_MANY = ("out_dir", "recursive", "format", "skip_existing")


def load_model(
    model: Source, *, like: str | None = None, threads: int | None = None, unlimited: bool = False
) -> Model:
    """Check and prepare a model, given as a path or a ModelProto, for many calls of ``run``.

    ``like="onnxruntime"`` takes that runtime's output lengths and nearest indices.
    ``unlimited=True`` lifts the limits on tensor size, nesting, node count and loop trips.
    """
    from resamp.graph.loading.source import read_model
    from resamp.graph.running.model import Model

    return Model(*read_model(model), like, threads, unlimited)


def run(
    model: Source,
    inputs: Any,
    *,
    like: str | None = None,
    threads: int | None = None,
    unlimited: bool = False,
) -> dict[str, Any]:
    """Run a model once, and give its outputs by name.

    ``inputs`` maps names to arrays or Images; a model with one input also takes the value alone.
    """
    loaded = load_model(model, like=like, threads=threads, unlimited=unlimited)
    return loaded.run(loaded.checked(inputs))


def infer_shapes(
    model: Source,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    *,
    like: str | None = None,
    unlimited: bool = False,
) -> Shapes:
    """The ``dtype`` and ``shape`` of every value by name, without running the model.

    An unknown length is a string. The result also has ``inputs``, ``outputs`` and ``notes``.
    """
    from resamp.graph.shapes.report import infer

    return infer(model, input_shapes or {}, like=like, unlimited=unlimited)


def run_files(
    model: Source,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    *,
    test_data: str | os.PathLike[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    like: str | None = None,
    unlimited: bool = False,
    threads: int | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """As ``resamp run``, giving what its ``--json`` prints. A file is "FILE" or "NAME=FILE".

    The further keywords are the command's other flags. As there, ``overwrite`` is off. With
    ``out_dir``, it gives the fields of ``batch``'s result.
    """
    from resamp.graph.files.data_sets import verdicts

    for_files = {"inputs": inputs or None, "outputs": outputs or None, **keywords}
    if test_data is None and (rtol is not None or atol is not None):
        raise ResampError("`rtol` and `atol` apply only to `test_data`")
    for name, value in for_files.items():
        if test_data is not None and (value or (name, value) == ("auto_orient", False)):
            raise ResampError(f"`{name}` does not apply to `test_data`, which has its own files")
    loaded = load_model(model, like=like, threads=threads, unlimited=unlimited)
    if test_data is not None:
        return verdicts(loaded, Path(test_data), rtol, atol)
    many = {name: keywords.pop(name) for name in _FOR_MANY if name in keywords}
    if many.get("out_dir") is not None:
        return _run_each(loaded, model, inputs, outputs, threads, keywords, **many)
    if stray := [name for name, value in many.items() if value]:
        raise ResampError(f"`{stray[0]}` does not apply to one run: it needs `out_dir`")
    from resamp.graph.files.inputs import split_output

    named = [split_output(os.fspath(each), loaded.outputs) for each in outputs]
    with using(threads=threads):
        return _run_once(loaded, model, inputs, named, keywords)


def _run_once(
    loaded: Model,
    model: Source,
    inputs: Sequence[str],
    outputs: Sequence[tuple[str, str]],
    keywords: Keywords,
) -> dict[str, Any]:
    from resamp.formats.files.sources import is_path, name_of
    from resamp.formats.io.atomic import check_name
    from resamp.formats.io.folders import refuse_replacing
    from resamp.graph.files.running import run_on_files

    for _, path in outputs:
        check_name(path, path)
        refuse_replacing(path, [name_of(model)] if is_path(model) else [])
    return run_on_files(loaded, inputs, outputs, **keywords)


def _run_each(
    loaded: Model,
    model: Source,
    inputs: Sequence[str],
    outputs: Sequence[str],
    threads: int | None,
    keywords: Keywords,
    *,
    format: str | None = None,
    **many: Any,
) -> dict[str, Any]:
    """One run for each input without a name. Those with a name serve all runs."""
    from resamp.api.many_files import for_files
    from resamp.api.report import Written
    from resamp.formats.files.registry import suffix_for
    from resamp.formats.files.trees import Entry
    from resamp.graph.files.inputs import split_name

    if outputs or keywords.get("profile"):
        flag = "outputs" if outputs else "profile"
        raise ResampError(f"`{flag}` is for one run: it excludes `out_dir`")
    shared = [each for each in map(os.fspath, inputs) if split_name(each, loaded.graph.inputs)[0]]
    if not (sources := [each for each in map(os.fspath, inputs) if each not in shared]):
        raise ResampError("`out_dir` runs the model on each input that has no NAME=: give some")
    suffix = "." + (format or ("npy" if len(loaded.outputs) == 1 else "npz")).lstrip(".").lower()

    def work(entry: Entry, out: str, is_alone: bool) -> Written:
        own = keywords | dict(entry.reading)
        report = _run_once(loaded, model, [entry.path, *shared], [("", out)], own)
        return Written({"input": entry.path, "output": out, **report}, f"{entry.name} → {out}", {})

    many["suffix"] = suffix if suffix in (".npz", ".pb") else suffix_for(suffix)
    overwrite = keywords.get("overwrite", False)
    # A model's tensors may be large, and its nodes use the threads.
    with using(notes=lambda text: None):
        return for_files(
            work, sources, **many, overwrite=overwrite, threads=threads, is_serial=True
        )._asdict()
