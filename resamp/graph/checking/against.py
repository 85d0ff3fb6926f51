"""Find the first node on which onnxruntime and resamp disagree.

Each node runs alone in onnxruntime, on exactly the inputs that it had here. So rounding that has
built up in earlier nodes is not blamed on any node.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.checking.tolerances import Verdict, compare_values, peak_magnitude, peak_tolerance
from resamp.graph.loading.settings import ModelSettings
from resamp.graph.loading.structure import (
    CONTROL_FLOW_OPS,
    RESAMPLING_OPS,
    SAMPLING_LAYER_OPS,
    Node,
    summarise_error,
)
from resamp.graph.loading.tensors import is_numpy_dtype
from resamp.graph.operators.reference import make_standalone_node
from resamp.graph.running.execution import NodeError
from resamp.graph.running.model import Model
from resamp.graph.running.native import LazyAffineGrid
from resamp.graph.shapes import portability
from resamp.graph.shapes.inference import ShapeInference, make_symbol_factory
from resamp.graph.shapes.values import ValueInfo, info_from_value, to_type_proto

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# Prefixes of operators that are not compared, since no two runtimes draw the same numbers.
_RANDOM_OPS = ("Bernoulli", "Dropout", "Multinomial", "Random")
# Prefixes of operators whose result can be far smaller than the terms whose rounding it carries.
_CANCELLING_OPS = (
    "Reduce",
    "AveragePool",
    "GlobalAveragePool",
    "CumSum",
    "Einsum",
    "Gemm",
    "MatMul",
)
_INTERPOLATING_OPS = (*(op for op in RESAMPLING_OPS if op != "Clip"), *SAMPLING_LAYER_OPS)
# Runtimes locate a sample in float32, so it is off by about this fraction of its axis's length.
_POSITION_ERROR = 2**-22
# onnxruntime's log level for fatal errors only.
_LOG_FATAL = 4


class NodeDifference(NamedTuple):
    """The first disagreement with onnxruntime. Its fields are the report's keys.

    ``node`` and ``operator`` are None if onnxruntime runs each node, but not the whole model.
    """

    node: str | None
    operator: str | None
    max_error: float | None
    detail: str
    note: str | None = None


class _DifferenceFound(NodeError):
    """Ends a run at its first difference, since later nodes may not fit what that node makes."""

    def __init__(self, difference: NodeDifference) -> None:
        super().__init__(difference.detail)
        self.difference = difference


class RuntimeComparison:
    """A node-by-node comparison of a model's run with onnxruntime's CPU provider.

    A tolerance that is given replaces the default for the dtype.
    """

    def __init__(self, rtol: float | None, atol: float | None) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise ResampError(
                "`against='onnxruntime'` needs that runtime: pip install onnxruntime"
            ) from None
        self._runtime, self._rtol, self._atol = onnxruntime, rtol, atol
        self._sessions: dict[bytes, InferenceSession] = {}
        self._compared: set[Node] = set()
        self._skipped: set[Node] = set()

    def run(self, model: Model, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Run the model, and return a report and the model's results.

        The report's ``differs`` is the first difference. A node that differs ends the run, and
        leaves the results empty. With no difference, ``errors`` has each output's largest error.
        """
        difference, results, errors = None, {}, {}
        try:
            results = model.run_with_hook(
                feeds, functools.partial(self._check_node, model.settings)
            )
            errors = self._output_errors(model, feeds, results)
        except _DifferenceFound as found:
            difference = found.difference
        report = {
            "passed": difference is None,
            "differs": difference and difference._asdict(),
            "compared": len(self._compared),
            "skipped": sorted(node.name for node in self._skipped),
            "errors": errors,
        }
        return report, results

    def _check_node(
        self, settings: ModelSettings, node: Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> None:
        """Run one node in onnxruntime, and raise ``_DifferenceFound`` if its results differ.

        Control-flow nodes are passed over, since the nodes inside them are checked one by one.
        """
        if node.op in (*CONTROL_FLOW_OPS, "Constant"):
            return
        inputs, results = list(map(_as_array, inputs)), list(map(_as_array, results))
        given = {f"i{k}": value for k, value in enumerate(inputs) if value is not None}
        has_supported_types = all(map(_can_be_passed, (*given.values(), *results)))
        if not has_supported_types or "Optional" in node.op or node.op.startswith(_RANDOM_OPS):
            self._skipped.add(node)
            return
        self._compared.add(node)
        try:
            theirs = self._get_session(_single_node_model(node, given), optimises=False).run(
                None, given
            )
        except Exception as error:  # its errors have no base class
            verdicts = [Verdict(False, f"onnxruntime refuses it: {summarise_error(error)}")]
        else:
            ours = [result for name, result in zip(node.outputs, results, strict=False) if name]
            verdicts = [
                self._compare_result(node, inputs, *pair) for pair in zip(ours, theirs, strict=True)
            ]
        if failed := next((verdict for verdict in verdicts if not verdict.passed), None):
            note = _explain_difference(node, inputs, settings)
            raise _DifferenceFound(
                NodeDifference(node.name, node.op, failed.max_error, failed.detail, note)
            )

    def _compare_result(self, node: Node, inputs: Sequence[Any], ours: Any, theirs: Any) -> Verdict:
        """Compare one output of a node, allowing for the rounding of its operator."""
        atol = self._atol
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
            if ours.shape != theirs.shape:
                shapes = list(ours.shape), list(theirs.shape)
                return Verdict(False, "its shape is {} here and {} in onnxruntime".format(*shapes))
            if atol is None and ours.dtype.kind == "f":
                atol = _rounding_tolerance(node, inputs, ours)
        return compare_values(theirs, ours, self._rtol, atol)

    def _output_errors(
        self, model: Model, feeds: Mapping[str, Any], results: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Run the whole model in onnxruntime, as if deployed, and return each output's error."""
        ours = {name: results[name] for name in model.outputs}
        given = {name: value for name, value in feeds.items() if value is not None}
        if not all(map(_can_be_passed, (*given.values(), *ours.values()))):
            return {}
        (proto, folder), names = model.source, list(ours)
        try:
            theirs = self._get_session(proto, optimises=True, folder=folder).run(names, given)
        except Exception as error:  # its errors have no base class
            detail = f"onnxruntime runs each node, but refuses the model: {summarise_error(error)}"
            raise _DifferenceFound(NodeDifference(None, None, None, detail)) from None
        pairs = zip(names, theirs, strict=True)
        return {name: compare_values(value, ours[name]).max_error for name, value in pairs}

    def _get_session(
        self, model: onnx.ModelProto, optimises: bool, folder: Path | None = None
    ) -> "InferenceSession":
        """Return a single-threaded onnxruntime session for a model, reusing an earlier one."""
        content = model.SerializeToString()
        if content not in self._sessions:
            options = self._runtime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = _LOG_FATAL, 1
            options.enable_cpu_mem_arena = False  # or each session would keep its node's memory
            if not optimises:
                levels = self._runtime.GraphOptimizationLevel
                options.graph_optimization_level = levels.ORT_DISABLE_ALL
            if folder is not None:
                key = "session.model_external_initializers_file_folder_path"
                options.add_session_config_entry(key, str(folder))
            self._sessions[content] = self._runtime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"]
            )
        return self._sessions[content]


def _explain_difference(node: Node, inputs: Sequence[Any], settings: ModelSettings) -> str | None:
    """Return the node's portability notes for these actual inputs, or None if it has none."""
    inference = ShapeInference(settings, make_symbol_factory())
    inference.infer_node(
        node, [None if value is None else info_from_value(value) for value in inputs]
    )
    notes = [
        note for each in inference.findings.node_infos for note in portability.find_notes(each)
    ]
    return " ".join(notes) or None


def _as_array(value: Any) -> Any:
    """Turn a lazy grid or a NumPy scalar into an array, and leave any other value alone."""
    if isinstance(value, LazyAffineGrid):
        return value.materialise()
    return np.asarray(value) if isinstance(value, np.generic) else value


def _can_be_passed(value: Any) -> bool:
    """Whether onnxruntime's Python interface can take or give this value.

    It has only NumPy's own dtypes, and an empty list has no type.
    """
    if isinstance(value, list):
        return bool(value) and all(map(_can_be_passed, value))
    return isinstance(value, np.ndarray) and is_numpy_dtype(value.dtype)


def _single_node_model(node: Node, given: Mapping[str, Any]) -> onnx.ModelProto:
    """Build a model of just this node.

    Its inputs have types but no shapes, so that similar nodes share a session.
    """
    proto = make_standalone_node(node)
    proto.input[:] = [name if name in given else "" for name in proto.input]
    inputs = []
    for name, value in given.items():
        is_list = isinstance(value, list)
        declared = to_type_proto(ValueInfo((value[0] if is_list else value).dtype))
        assert declared is not None
        declared = helper.make_sequence_type_proto(declared) if is_list else declared
        inputs.append(helper.make_value_info(name, declared))
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    opsets = [helper.make_opsetid(proto.domain, node.opsets[proto.domain])]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    return helper.make_model_gen_version(graph, opset_imports=opsets)


def _rounding_tolerance(node: Node, inputs: Sequence[Any], result: Array) -> float:
    """Return how far rounding alone can move any value of a node's float result."""
    fraction, magnitude = peak_tolerance(result.dtype), peak_magnitude(result)
    if node.op.startswith(_CANCELLING_OPS) or node.op in _INTERPOLATING_OPS:
        magnitude = max(magnitude, peak_magnitude(inputs[0]))
    if node.op in _INTERPOLATING_OPS:
        fraction += _POSITION_ERROR * max(inputs[0].shape, default=0)
    return fraction * magnitude
