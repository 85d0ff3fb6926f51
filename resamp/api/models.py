"""Run ONNX models, and infer their shapes without running them.

onnx is slow to import, so it is imported by the first call and not with this module.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.settings import using
from resamp.formats.common.registry import detect
from resamp.formats.common.sources import as_raster, is_path, name_of

if TYPE_CHECKING:
    from resamp.graph.model import Model
    from resamp.graph.report import Shapes
    from resamp.graph.source import Source


def load_model(
    model: Source, *, like: str | None = None, threads: int | None = None, unlimited: bool = False
) -> Model:
    """Check and prepare a model, given as a path or a ModelProto, for many calls of ``run``.

    ``like="onnxruntime"`` takes that runtime's output lengths and nearest indices.
    ``unlimited=True`` lifts the limits on tensor size, nesting, node count and loop trips.
    """
    from resamp.graph.model import Model
    from resamp.graph.source import read_model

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
    from resamp.graph.report import infer

    return infer(model, input_shapes or {}, like=like, unlimited=unlimited)


def holds_tensors(source: Any) -> bool:
    """Whether this is a .pb file of a tensor or a sequence, which no format can read."""
    if not (is_path(source) and name_of(source).lower().endswith(".pb") and os.path.isfile(source)):
        return False
    from resamp.graph.files import tensor_files

    return detect(name_of(source)) is None and bool(tensor_files.stored_tensors(Path(source)))


def stored_tensor(
    source: Any, series: int | str | None = None, layout: str | None = None, **others: Any
) -> Raster:
    """Such a file as an image. The other keywords of ``open`` mean nothing to it."""
    from resamp.graph.files import tensor_files

    return as_raster(tensor_files.as_image(Path(source), series), layout=layout)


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

    The further keywords are the command's other flags. As there, ``overwrite`` is off.
    """
    from resamp.formats.common.atomic import check_name
    from resamp.formats.common.folders import refuse_overlap, refuse_replacing
    from resamp.graph.files.data_sets import verdicts
    from resamp.graph.files.inputs import split_name
    from resamp.graph.files.running import run_on_files

    for_files = {"inputs": inputs or None, "outputs": outputs or None, **keywords}
    if test_data is None and (rtol is not None or atol is not None):
        raise ResampError("`rtol` and `atol` apply only to `test_data`")
    for name, value in for_files.items():
        if test_data is not None and (value or (name, value) == ("auto_orient", False)):
            raise ResampError(f"`{name}` does not apply to `test_data`, which has its own files")
    loaded = load_model(model, like=like, threads=threads, unlimited=unlimited)
    if test_data is not None:
        return verdicts(loaded, Path(test_data), rtol, atol)
    read = [split_name(os.fspath(each), loaded.graph.inputs)[1] for each in inputs]
    for each in outputs:
        path = split_name(os.fspath(each), loaded.outputs)[1]
        check_name(path, path)
        refuse_overlap(path, filter(os.path.exists, read))
        refuse_replacing(path, [name_of(model)] if is_path(model) else [])
    with using(threads=threads):
        return run_on_files(loaded, inputs, outputs, **keywords)
