"""The functions that run, inspect and fix ONNX models.

onnx is slow to import, so it is imported by the first call and not with this module.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resamp.core.errors import ResampError, warn
from resamp.core.settings import override

if TYPE_CHECKING:
    from resamp.graph.loading.source import ModelProto, ModelSource
    from resamp.graph.running.model import Model
    from resamp.graph.shapes.report import Shapes

Keywords = dict[str, Any]
_FOR_MANY = ("name", "files_from", "out_dir", "recursive", "format", "skip_existing")


def load_model(
    model: ModelSource,
    *,
    like: str | None = None,
    threads: int | None = None,
    unlimited: bool = False,
) -> Model:
    """Check and prepare an ONNX model once, for many runs.

    Parameters
    ----------
    model : path or ModelProto
        The model.
    like : str, optional
        ``"onnxruntime"`` takes that runtime's output lengths and nearest indices.
    threads : int, optional
        The number of threads. By default it is that of the CPUs available.
    unlimited : bool
        Lift the limits on tensor size, nesting, node count and loop trips.

    Returns
    -------
    object
        Its method ``run`` takes the inputs as ``resamp.run`` does. Its ``inputs`` and ``outputs``
        have each one's ``dtype`` and ``shape`` by name. Threads may share it, and it pickles.

    Examples
    --------
    >>> model = resamp.load_model("examples/head.onnx")
    >>> model.run(np.zeros((1, 1, 14, 26), np.float32))["mask"].shape
    (1, 1, 32, 64)
    """
    from resamp.graph.loading.source import read_model
    from resamp.graph.running.model import Model

    return Model(*read_model(model), like, threads, unlimited)


def run(
    model: ModelSource,
    inputs: Any,
    *,
    like: str | None = None,
    threads: int | None = None,
    unlimited: bool = False,
) -> dict[str, Any]:
    """Run an ONNX model once.

    Parameters
    ----------
    model : path or ModelProto
        The model.
    inputs : dict, array or Image
        The inputs by name, or the value of the only one. An array must have the declared type and
        shape; numbers and lists are converted, and an image is fitted as ``resamp run`` fits a
        file. A sequence's tensors must have the declared type, and may differ in shape.
    like, threads, unlimited : optional
        As in ``load_model``.

    Returns
    -------
    dict
        The outputs by name, as new arrays in C order.

    Examples
    --------
    >>> resamp.run("examples/preprocess.onnx", resamp.read("examples/photo.jpg"))["output"].shape
    (1, 3, 224, 224)
    """
    loaded = load_model(model, like=like, threads=threads, unlimited=unlimited)
    return loaded.run(loaded.check_inputs(inputs))


def infer_shapes(
    model: ModelSource,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    *,
    like: str | None = None,
    unlimited: bool = False,
) -> Shapes:
    """Infer the type and the shape of every value in an ONNX model, without running it.

    Parameters
    ----------
    model : path or ModelProto
        The model.
    input_shapes : dict, optional
        Shapes by input name, to settle the model's symbols.
    like, unlimited : optional
        As in ``load_model``.

    Returns
    -------
    dict
        Each value's ``dtype`` and ``shape`` by name, where an unknown length is a string. The
        dictionary also has the attributes ``inputs``, ``outputs`` and ``notes``.

    Examples
    --------
    >>> resamp.infer_shapes("examples/warp3d.onnx", {"volume": [1, 1, "n", 30, 40]})["grid"].shape
    (1, 'n', 30, 40, 3)
    """
    from resamp.graph.shapes.report import infer

    return infer(model, input_shapes or {}, like=like, unlimited=unlimited)


def fix(
    model: ModelSource,
    like: str | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    *,
    unlimited: bool = False,
) -> ModelProto:
    """Rewrite the nodes of an ONNX model on which runtimes disagree.

    Each node that cannot be rewritten gets a warning.

    Parameters
    ----------
    model : path or ModelProto
        The model, which is not changed.
    like : str, optional
        ``"torch"`` or ``"onnxruntime"``, for that library's result in place of ONNX's exact one.
    input_shapes : dict, optional
        Shapes by input name. The new model is smaller, and takes only those.
    unlimited : bool
        As in ``load_model``.

    Returns
    -------
    onnx.ModelProto
        A copy of the model, which holds any external data itself.

    Examples
    --------
    >>> "Resize" in [node.op_type for node in resamp.fix("examples/head.onnx").graph.node]
    False
    """
    from resamp.graph.files.saving import embed_data
    from resamp.graph.loading.source import read_model
    from resamp.graph.repair.model import Repair

    proto, folder = read_model(model)
    repair = Repair(proto, folder, like, input_shapes or {}, unlimited)
    for each in repair.left:
        warn(f"node {each['node']!r} ({each['operator']}) is left as it was: {each['reason']}")
    embed_data(repair.model, folder)
    return repair.model


def fix_file(
    model: ModelSource,
    out: str | os.PathLike[str],
    *,
    like: str | None = None,
    input_shape: str | Sequence[str] = (),
    unlimited: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Rewrite a model's nodes as ``fix`` does, and save the result, as ``resamp fix`` does.

    Parameters
    ----------
    model : path or ModelProto
        The model.
    out : path
        The new model's file. External data stays external.
    like, unlimited : optional
        As in ``fix``.
    input_shape : str or list of str
        The inputs' shapes, each as ``"[NAME=]1,3,H,W"``.
    overwrite : bool
        Replace ``out`` if it exists.

    Returns
    -------
    dict
        What ``resamp fix --json`` prints: the nodes that were ``changed``, and those ``left``.

    Examples
    --------
    >>> resamp.fix_file("examples/head.onnx", "portable.onnx")["changed"][0]["node"]
    'enlarge'
    """
    from resamp.formats.io.atomic import check_target
    from resamp.graph.files.saving import refuse_overwriting, save_model
    from resamp.graph.loading.source import read_model
    from resamp.graph.repair.model import Repair

    check_target(out := os.fspath(out), overwrite)
    proto, folder = read_model(model)
    refuse_overwriting(out, model, proto, folder)
    repair = Repair(proto, folder, like, parse_input_shapes(input_shape), unlimited)
    save_model(repair.model, folder, out, overwrite)
    return {"output": out, "changed": repair.changed, "left": repair.left}


def run_files(
    model: ModelSource,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    *,
    test_data: str | os.PathLike[str] | None = None,
    against: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    like: str | None = None,
    unlimited: bool = False,
    threads: int | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Run an ONNX model from files to files, as ``resamp run`` does.

    Parameters
    ----------
    model : path or ModelProto
        The model.
    inputs, outputs : list of str
        The files, each as ``"FILE"`` or ``"NAME=FILE"``.
    test_data : path, optional
        A folder of ONNX's test data sets, to run and compare.
    against : str, optional
        ``"onnxruntime"``, to find the first node whose result differs there.
    rtol, atol : float, optional
        The tolerances of those two comparisons.
    like, unlimited, threads : optional
        As in ``load_model``.
    keywords : optional
        The command's other flags, such as ``out_dir`` and ``overwrite``, which is off.

    Returns
    -------
    dict
        What ``resamp run --json`` prints. With ``out_dir``, it has ``batch``'s fields.

    Examples
    --------
    >>> report = resamp.run_files("examples/preprocess.onnx", ["examples/photo.jpg"], ["x.npy"])
    >>> report["outputs"][0]["shape"]
    [1, 3, 224, 224]
    """
    from resamp.core.arguments import check_choice
    from resamp.graph.checking.against import RuntimeComparison
    from resamp.graph.files.data_sets import run_data_sets
    from resamp.graph.files.inputs import split_output_argument
    from resamp.graph.loading.source import read_model
    from resamp.graph.running.model import Model

    run_on_each_file = {"inputs": inputs or None, "outputs": outputs or None, "against": against}
    run_on_each_file |= keywords
    if test_data is None and against is None and (rtol is not None or atol is not None):
        raise ResampError("`rtol` and `atol` apply only to `test_data` and `against`")
    for name, value in run_on_each_file.items():
        if test_data is not None and (value or (name, value) == ("auto_orient", False)):
            raise ResampError(f"`{name}` does not apply to `test_data`, which has its own files")
    # A model whose shapes fit only with another runtime's lengths has a node that differs.
    loaded = Model(*read_model(model), like, threads, unlimited, checks_shapes=against is None)
    if against is not None:
        check_choice("`against`", against, ["onnxruntime"])
        keywords["comparison"] = RuntimeComparison(rtol, atol)
    if test_data is not None:
        return run_data_sets(loaded, Path(test_data), rtol, atol)
    many = {name: keywords.pop(name) for name in _FOR_MANY if name in keywords}
    if many.get("out_dir") is not None:
        return _run_each(loaded, model, inputs, outputs, threads, keywords, **many)
    if stray := [name for name, value in many.items() if value]:
        raise ResampError(f"`{stray[0]}` does not apply to one run: it needs `out_dir`")
    named = [split_output_argument(os.fspath(each), loaded.value_names) for each in outputs]
    with override(threads=threads):
        return _run_once(loaded, model, inputs, named, keywords)


def parse_input_shapes(texts: str | Sequence[str]) -> dict[str, list[int | str | None]]:
    """Parse texts of the form "[NAME=]1,3,H,W" into shapes by input name."""
    texts = [texts] if isinstance(texts, str) else texts
    shapes = dict(map(_named_shape, texts))
    if len(shapes) < len(texts):
        raise ResampError("`input_shape` is given twice for one input: write NAME=1,3,224,224")
    return shapes


def _named_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, written = text.rpartition("=")
    written = written.strip().strip("[]()").strip().removesuffix(",")
    separator = "[x×]" if re.fullmatch(r"\d+(\s*[x×]\s*\d+)+", written) else r",|(?<=\w)\s+(?=\w)"
    lengths: list[int | str | None] = []
    for word in map(str.strip, re.split(separator, written) if written else ()):
        if word in ("?", "-1", "None"):
            lengths.append(None)
        elif word.isascii() and word.isdigit() and len(word) < 19:
            lengths.append(int(word))
        elif word.isidentifier():
            lengths.append(word)
        else:
            raise ResampError(
                f"`input_shape={text!r}`: {word!r} is no length; write NAME=1,3,224,224, with a "
                "word for a length that stays unknown"
            )
    return name, lengths


def _run_once(
    loaded: Model,
    model: ModelSource,
    inputs: Sequence[str],
    outputs: Sequence[tuple[str, str]],
    keywords: Keywords,
) -> dict[str, Any]:
    """Run a model on one set of files, after checking that no output would replace the model."""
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
    model: ModelSource,
    inputs: Sequence[str],
    outputs: Sequence[str],
    threads: int | None,
    keywords: Keywords,
    *,
    format: str | None = None,
    **many: Any,
) -> dict[str, Any]:
    """Run a model once for each input that has no name. Those with a name serve every run."""
    from resamp.api.many_files import run_on_each_file
    from resamp.api.report import WriteReport
    from resamp.formats.files.naming import fill_placeholders
    from resamp.formats.files.registry import suffix_for
    from resamp.formats.files.trees import BatchEntry
    from resamp.graph.files.inputs import split_input_argument
    from resamp.options.files import InputOptions

    for_one = {"outputs": outputs, "profile": keywords.get("profile")}
    for flag, value in (for_one | {"against": keywords.get("comparison")}).items():
        if value:
            raise ResampError(f"`{flag}` is for one run: it excludes `out_dir`")
    shared = [
        each
        for each in map(os.fspath, inputs)
        if split_input_argument(each, loaded.graph.inputs)[0]
    ]
    sources = [each for each in map(os.fspath, inputs) if each not in shared]
    if not sources and many.get("files_from") is None:
        raise ResampError("`out_dir` runs the model on each input that has no NAME=: give some")
    suffix = "." + (format or ("npy" if len(loaded.outputs) == 1 else "npz")).lstrip(".").lower()

    reading = InputOptions({key: keywords.pop(key, None) for key in InputOptions.declared}).given

    def named_for(entry: BatchEntry) -> list[str]:
        return [fill_placeholders(each, entry) for each in shared]

    def further_inputs(entry: BatchEntry) -> list[str]:
        return [split_input_argument(each, loaded.graph.inputs)[1] for each in named_for(entry)]

    def work(entry: BatchEntry, out: str, is_alone: bool) -> WriteReport:
        own = keywords | dict(entry.read_options)
        report = _run_once(loaded, model, [entry.path, *named_for(entry)], [("", out)], own)
        return WriteReport(
            {"input": entry.path, "output": out, **report}, f"{entry.name} → {out}", {}
        )

    many["suffix"] = suffix if suffix in (".npz", ".pb") else suffix_for(suffix)
    overwrite = keywords.get("overwrite", False)
    # A model's tensors may be large, and its nodes use the threads.
    with override(notes=lambda text: None):
        many |= {"overwrite": overwrite, "reading": reading, "further_inputs": further_inputs}
        return run_on_each_file(work, sources, **many, threads=threads, is_serial=True)._asdict()
