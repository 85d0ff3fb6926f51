"""Run a graph's nodes in order, and free each value after its last use."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.graph.loading.settings import ALWAYS_FITS_BYTES, ModelSettings
from resamp.graph.loading.structure import (
    CONTROL_FLOW_OPS,
    RESAMPLING_OPS,
    SAMPLING_LAYER_OPS,
    Graph,
    Node,
    summarise_error,
)
from resamp.graph.operators.reference import Operator, reference_operator
from resamp.graph.running.control import ControlFlowRunner
from resamp.graph.running.native import native_operator
from resamp.graph.shapes.inference import predict_outputs
from resamp.graph.shapes.values import MAX_FOLDED_ELEMENTS

# No output of these has more elements than the product of the inputs' counts, each plus one.
_BOUNDED_OUTPUT_OPS = frozenset(
    """Abs Add And Cast CastLike Ceil Concat Constant Cos Div Equal Exp Flatten Floor Gather Greater
    GreaterOrEqual Identity Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu
    Reshape Round SequenceAt SequenceInsert SequenceLength Shape Sigmoid Sin Size Slice Split Sqrt
    Squeeze Sub Tanh Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# The size of the widest element type, complex128.
_MAX_ITEM_BYTES = 16
# Is called after each node has run, with the node, its inputs and its results.
NodeHook = Callable[[Node, Sequence[Any], Sequence[Any]], None]


class NodeError(ResampError):
    """An error whose message already names its node, so that enclosing nodes add no label."""


@dataclass
class NodeTiming:
    """A node's number of calls and total time in one run, including that of its subgraphs."""

    node: Node
    calls: int = 0
    seconds: float = 0.0

    @property
    def engine(self) -> str:
        """What ran the node, as the profile names it."""
        if self.node.op in RESAMPLING_OPS + SAMPLING_LAYER_OPS:
            return "resamp"
        return "control" if self.node.op in CONTROL_FLOW_OPS else "reference"


@dataclass
class RunState:
    """The state of one run, kept apart from the loaded model so that threads can share that."""

    settings: ModelSettings
    # None unless the run is profiled.
    timings: dict[Node, NodeTiming] | None = None
    hook: NodeHook | None = None
    # The iterations of all loops so far.
    trips: int = 0

    def count_trip(self) -> None:
        self.trips += 1
        self.settings.limits.check_trips(self.trips)


@dataclass(frozen=True)
class _Instruction:
    """A node with the function that computes it."""

    node: Node
    reads: tuple[str, ...]
    compute: Callable[[RunState, list[Any]], Sequence[Any]]
    # The values that can be freed once the node has run.
    last_uses: tuple[str, ...]


class Program:
    """A graph that is ready to run, with an implementation chosen for each node.

    For each node that has no implementation, a message is appended to ``problems``.
    """

    def __init__(self, graph: Graph, settings: ModelSettings, problems: list[str]) -> None:
        self.graph = graph
        self._instructions: list[_Instruction] = []
        last_user = {name: node for node in graph.nodes for name in (*node.reads, *node.outputs)}
        for name in ("", *graph.outputs):
            last_user.pop(name, None)
        for node in graph.nodes:
            if node.has_problems:
                continue
            last_uses = {
                name for name in (*node.reads, *node.outputs) if last_user.get(name) is node
            }
            try:
                compute = _build_compute(node, graph, settings, problems)
                self._instructions.append(_Instruction(node, node.reads, compute, tuple(last_uses)))
            except ResampError as error:
                problems.append(f"{node.label}: {error}")

    def run(self, state: RunState, given: dict[str, Any]) -> list[Any]:
        """Run the graph on its inputs and captures, by name, and return its outputs in order."""
        values: dict[str, Any] = {**self.graph.constants, **given, "": None}
        for instruction in self._instructions:
            self._execute(instruction, state, values)
            for name in instruction.last_uses:
                del values[name]
        return [values[name] for name in self.graph.outputs]

    @staticmethod
    def _execute(instruction: _Instruction, state: RunState, values: dict[str, Any]) -> None:
        """Run one node, store its results in ``values``, and label any error with the node."""
        node = instruction.node
        inputs = [values[name] for name in instruction.reads]
        try:
            if state.timings is None:
                results = instruction.compute(state, inputs)
            else:
                timing = state.timings.setdefault(node, NodeTiming(node))
                started = time.perf_counter()
                results = instruction.compute(state, inputs)
                timing.seconds += time.perf_counter() - started
                timing.calls += 1
        except (NodeError, Warning):
            raise
        except MemoryError:
            raise NodeError(f"{node.label}: its result does not fit in memory") from None
        except ResampError as error:
            raise NodeError(f"{node.label}: {error}") from None
        except Exception as error:  # the reference operators raise whatever NumPy does
            shapes = [list(value.shape) for value in inputs if isinstance(value, np.ndarray)]
            raise NodeError(
                f"{node.label}: it failed on inputs of shapes {shapes}: {summarise_error(error)}"
            ) from error
        if len(results) < len(node.outputs):
            raise NodeError(f"{node.label}: onnx's reference gives only {len(results)} outputs")
        if state.hook is not None:
            state.hook(node, inputs, results)
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                values[name] = result


def _build_compute(
    node: Node, graph: Graph, settings: ModelSettings, problems: list[str]
) -> Callable[[RunState, list[Any]], Sequence[Any]]:
    """Choose a node's implementation: our kernels, a NumPy operator, or control flow."""
    if node.op not in CONTROL_FLOW_OPS:
        if node.op in RESAMPLING_OPS:
            operator = native_operator(node, graph, settings)
        else:
            operator = _with_size_check(reference_operator(node), node, settings)
        return lambda state, inputs: operator(*inputs)
    programs = {name: Program(body, settings, problems) for name, body in node.graphs.items()}
    names = {
        name: b.inputs if node.op == "call" else b.required_inputs
        for name, b in node.graphs.items()
    }

    def compute(state: RunState, reads: list[Any]) -> Sequence[Any]:
        captured = dict(zip(node.captures, reads[len(node.inputs) :], strict=True))

        def run_body(name: str, inputs: Sequence[Any]) -> list[Any]:
            program = programs[name]
            given = {outer: captured[outer] for outer in program.graph.captures}
            given.update(zip(names[name], inputs, strict=True))
            return program.run(state, given)

        return ControlFlowRunner(node, reads, run_body, state.count_trip, settings).run()

    return compute


def _with_size_check(operator: Operator, node: Node, settings: ModelSettings) -> Operator:
    """Wrap an operator so that it refuses an oversized output before allocating it.

    The output's shape is inferred first. That is skipped where the inputs are too small for it to
    matter, or are like those that last passed.
    """
    safe_elements = min(ALWAYS_FITS_BYTES, settings.limits.tensor_bytes) // _MAX_ITEM_BYTES
    last_passed = None

    def check_and_run(*inputs: Any) -> Sequence[Any]:
        nonlocal last_passed
        arrays = [value for value in inputs if isinstance(value, np.ndarray)]
        if (
            node.op not in _BOUNDED_OUTPUT_OPS
            or math.prod([a.size + 1 for a in arrays]) > safe_elements
        ):
            key = [(a.shape, a.size <= MAX_FOLDED_ELEMENTS and a.tobytes()) for a in arrays]
            if key != last_passed:
                for known in predict_outputs(node, inputs, settings):
                    if known.static_shape is not None and known.dtype is not None:
                        settings.limits.check_tensor(known.static_shape, known.dtype)
                last_passed = key
        return operator(*inputs)

    return check_and_run
