"""A model that is checked and prepared once, and run many times."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from resamp.core.errors import ResampError, warn
from resamp.core.raster import HasRaster, Raster
from resamp.core.settings import override
from resamp.formats.files.sources import as_raster, is_path
from resamp.graph.loading.lowering import LoweredModel
from resamp.graph.loading.settings import settings_for
from resamp.graph.loading.structure import raise_problems
from resamp.graph.loading.tensors import read_only, type_name
from resamp.graph.running import encoded, fitting
from resamp.graph.running.execution import NodeHook, NodeTiming, Program, RunState
from resamp.graph.shapes import report
from resamp.graph.shapes.inference import Findings, make_symbol_factory
from resamp.graph.shapes.report import ValueType, shape_fits, shape_text, value_type
from resamp.graph.shapes.values import ValueInfo, info_from_type, info_from_value


class Model:
    """``inputs`` and ``outputs`` give each one's ``dtype`` and ``shape`` by name.

    ``run`` may be called from several threads at once.
    """

    def __init__(
        self,
        proto: onnx.ModelProto,
        folder: Path | None,
        like: str | None,
        threads: int | None,
        unlimited: bool,
        checks_shapes: bool = True,
    ) -> None:
        """Check the model, infer its shapes, and choose an implementation for each node.

        Without ``checks_shapes``, shapes that do not fit are left for the run to find.
        """
        # A copy, since the caller may go on to change a ModelProto.
        self.source = copy.deepcopy(proto), folder
        self._arguments = *self.source, like, threads, unlimited, checks_shapes
        self.settings = settings_for(like, unlimited, threads)
        self.limits = self.settings.limits
        lowered = LoweredModel(proto, folder, self.limits)
        self.graph = graph = lowered.graph
        self._stored_axes = lowered.properties.get("resamp.stored_axes")
        self._declared, self._new_symbol = report.declared_inputs(graph)
        # A caller may override an input's default, so nothing is refused yet for a default's
        # values.
        findings = report.analyse(graph, self._declared, self.settings, self._new_symbol)
        problems = list(lowered.problems)
        if checks_shapes:
            problems += findings.problems + findings.refusals
        self._program = Program(graph, self.settings, problems)
        raise_problems(problems)
        for warning in lowered.warnings:
            warn(warning)
        self.decoded_inputs = {
            name for name in graph.inputs if encoded.feeds_image_decoder(graph, name)
        }
        self.inputs = {name: value_type(self._declared[name]) for name in graph.required_inputs}
        self.outputs = {name: value_type(findings.values[name]) for name in graph.outputs}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._arguments

    def run(self, inputs: Any) -> dict[str, Any]:
        """The outputs by name. ``inputs`` maps names to values, or is the only input's value.

        An array must have the declared type and shape. Numbers and lists are converted, and an
        Image is fitted as ``resamp run`` fits a file. An ImageDecoder takes a path or bytes too.
        """
        return self._run(inputs, RunState(self.settings))

    # The methods below serve the package and are not part of the public surface.

    def run_profiled(self, inputs: Any) -> tuple[dict[str, Any], list[NodeTiming]]:
        """Run the model, and return its outputs with the timing of each node."""
        state = RunState(self.settings, timings={})
        return self._run(inputs, state), list((state.timings or {}).values())

    def run_with_hook(self, inputs: Any, hook: NodeHook) -> dict[str, Any]:
        """Run the model, calling ``hook`` after each node."""
        return self._run(inputs, RunState(self.settings, hook=hook))

    @property
    def value_names(self) -> list[str]:
        """The names of the main graph's values, without those in subgraphs or functions."""
        produced = (name for node in self.graph.nodes for name in node.outputs if name)
        return [*self.graph.inputs, *self.graph.constants, *produced]

    def with_extra_outputs(self, names: Sequence[str]) -> "Model":
        """Return the same model, but with these intermediate values after its outputs."""
        other = copy.copy(self)
        other.graph = replace(self.graph, outputs=tuple(dict.fromkeys([*self.outputs, *names])))
        other._program = Program(other.graph, self.settings, [])
        return other

    def name_inputs(self, values: Sequence[Any]) -> dict[str, Any]:
        """Name inputs that are given by position.

        They are the inputs without a default, or all the inputs if there are more values than
        those.
        """
        graph = self.graph
        names = graph.required_inputs if len(values) <= len(graph.required_inputs) else graph.inputs
        if len(values) > len(names):
            raise ResampError(f"{len(values)} inputs are given, but the model has {len(names)}")
        return dict(zip(names, values, strict=False))

    def resolve_input(self, name: str) -> tuple[str, ValueType]:
        """Return an input's name and declared type. The empty name means the only input."""
        name = report.resolve_input_name(self.graph, name)
        return name, value_type(self._declared[name])

    def fit_image(
        self, name: str, image: Raster, channels: str | None = None, rescale: bool = False
    ) -> fitting.FittedInput:
        """Fit an image to an input: as it is stored if the model asks so, else by its axes."""
        name, wanted = self.resolve_input(name)
        if name in self.decoded_inputs:
            raise ResampError(f"the model decodes input {name!r} itself: give a path, or bytes")
        stored_axes = None if channels or rescale else self._stored_axes
        return fitting.fit_as_stored(name, image, wanted, stored_axes) or fitting.fit_image(
            name, image, wanted, channels, rescale
        )

    def check_inputs(self, inputs: Any) -> dict[str, Any]:
        """Return the inputs as arrays, after refusing what their shapes and values rule out."""
        feeds = self._prepare_feeds(inputs)
        self.analyse_run(feeds)
        return feeds

    def analyse_run(self, inputs: Any) -> Findings:
        """Infer every value's shape for these inputs without a run, and raise any problem."""
        known = {
            name: self._declared[name] if self._declared[name].container else info_from_value(value)
            for name, value in self._prepare_feeds(inputs).items()
        }
        findings = report.analyse(self.graph, known, self.settings, self._new_symbol)
        raise_problems(findings.problems + findings.refusals)
        return findings

    def _run(self, inputs: Any, state: RunState) -> dict[str, Any]:
        """Run the graph. The outputs share memory with no input, constant or other output."""
        feeds = self._prepare_feeds(inputs)
        with np.errstate(all="ignore"), override(threads=self.settings.threads):
            results = self._program.run(state, feeds)
        outputs: dict[str, Any] = {}
        for name, result in zip(self.graph.outputs, results, strict=True):
            shared = isinstance(result, np.ndarray) and any(
                isinstance(other, np.ndarray) and np.may_share_memory(result, other)
                for other in outputs.values()
            )
            outputs[name] = result.copy() if shared else _ensure_owned(result)
        return outputs

    def _prepare_feeds(self, inputs: Any) -> dict[str, Any]:
        """Convert and check the caller's inputs, and raise one error for all that are wrong."""
        feeds: dict[str, Any] = {}
        problems = []
        named = inputs if isinstance(inputs, Mapping) else {"": inputs}
        for name, value in named.items():
            try:
                name = report.resolve_input_name(self.graph, name)
                feeds[name] = None  # given, even if it turns out to be wrong
                if isinstance(value, Raster | HasRaster):
                    value = self.fit_image(name, as_raster(value)).array
                elif name in self.decoded_inputs and (isinstance(value, bytes) or is_path(value)):
                    value = encoded.read_encoded_image(value, self.resolve_input(name)[1])
                feeds[name] = _coerce_input(name, value, self._declared[name])
            except ResampError as error:
                problems.append(str(error))
        for name, wanted in self.inputs.items():
            if name not in feeds and not _is_optional(self._declared[name]):
                problems.append(
                    f"input {name!r} is missing: give it as {wanted.type_name} "
                    f"{shape_text(wanted.shape)}"
                )
            feeds.setdefault(name, None)
        if problems:
            raise ResampError("\n".join(problems))
        return feeds


def _is_optional(declared: ValueInfo) -> bool:
    return declared.container is not None and declared.container.HasField("optional_type")


def _coerce_container(name: str, value: Any, declared: onnx.TypeProto) -> Any:
    """Convert and check each tensor that a sequence or an optional input holds."""
    kind = declared.WhichOneof("value")
    if kind not in ("sequence_type", "optional_type"):
        return value
    element = info_from_type(getattr(declared, kind).elem_type, make_symbol_factory())
    if kind == "optional_type":
        return None if value is None else _coerce_input(name, value, element)
    if not isinstance(value, list | tuple):
        raise ResampError(f"input {name!r} is a sequence: give a list of arrays")
    # Exporters declare one item's shape for items that differ, and runtimes do not hold them to it.
    element = replace(element, shape=None)
    return [_coerce_input(f"{name}[{index}]", item, element) for index, item in enumerate(value)]


def _coerce_input(name: str, value: Any, declared: ValueInfo) -> Any:
    """Return an input as a read-only array, after checking its dtype and shape.

    Numbers and lists are converted to the declared dtype, but an array must have it already.
    """
    if declared.container is not None:
        return _coerce_container(name, value, declared.container)
    if not hasattr(value, "__array__"):
        value = fitting.fit_numbers(name, value, value_type(declared))
    if isinstance(value, np.ma.MaskedArray):
        raise ResampError(f"input {name!r} is a masked array: fill it first, with .filled()")
    array = np.asarray(value)
    if array.dtype.kind == "U":
        array = array.astype(object)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if declared.dtype is not None and array.dtype != declared.dtype:
        raise ResampError(
            f"input {name!r} is {type_name(array.dtype)}, but the model takes "
            f"{type_name(declared.dtype)}: convert it with astype"
        )
    # An empty roi, scales, sizes or bound is how a caller leaves that input out.
    left_out = array.shape == (0,) and len(declared.shape or ()) <= 1
    if (
        array.shape != declared.shape
        and not left_out
        and not shape_fits(array.shape, declared.shape)
    ):
        raise ResampError(
            f"input {name!r} has shape {list(array.shape)}, but the model takes "
            f"{shape_text(declared.shape)}"
        )
    return read_only(array)


def _ensure_owned(value: Any) -> Any:
    """Return a result as a writeable array in C order, copying it if it is not one.

    Inputs and constants are read-only, so any view of one gets copied here.
    """
    if isinstance(value, list):
        return [_ensure_owned(item) for item in value]
    if isinstance(value, np.ndarray) and not (value.flags.writeable and value.flags.c_contiguous):
        return value.copy()
    return value
