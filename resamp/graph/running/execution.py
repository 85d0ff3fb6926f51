"""The loop that runs a graph's nodes in order and lets go of each value after its last use."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.graph.loading.settings import ALWAYS_FITS, Settings
from resamp.graph.loading.structure import (
    CONTROL,
    RESAMPLING,
    SAMPLING_LAYERS,
    Graph,
    Node,
    one_line,
)
from resamp.graph.operators.reference import Operator, reference_operator
from resamp.graph.running.control import Control
from resamp.graph.running.native import native_operator
from resamp.graph.shapes.inference import predicted_outputs
from resamp.graph.shapes.values import SMALL

# No output of these has more elements than the product of the inputs' counts, each plus one.
_BOUNDED = frozenset(
    """Abs Add And Cast CastLike Ceil Concat Constant Cos Div Equal Exp Flatten Floor Gather Greater
    GreaterOrEqual Identity Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu
    Reshape Round SequenceAt SequenceInsert SequenceLength Shape Sigmoid Sin Size Slice Split Sqrt
    Squeeze Sub Tanh Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
_WIDEST_ELEMENT = 16
Watcher = Callable[[Node, Sequence[Any], Sequence[Any]], None]


class NodeError(ResampError):
    """A refusal that already names its node."""


@dataclass
class Timing:
    """A node's calls and time in one run. A node that runs graphs includes their time."""

    node: Node
    calls: int = 0
    seconds: float = 0.0

    @property
    def engine(self) -> str:
        if self.node.op in RESAMPLING + SAMPLING_LAYERS:
            return "resamp"
        return "control" if self.node.op in CONTROL else "reference"


@dataclass
class Run:
    """What belongs to one call, so that threads can share a loaded model."""

    settings: Settings
    timings: dict[Node, Timing] | None = None
    # Is called with each node, its inputs and its results.
    watch: Watcher | None = None
    trips: int = 0

    def count_trip(self) -> None:
        self.trips += 1
        self.settings.limits.check_trips(self.trips)


@dataclass(frozen=True)
class _Step:
    node: Node
    reads: tuple[str, ...]
    compute: Callable[[Run, list[Any]], Sequence[Any]]
    last_uses: tuple[str, ...]


class Program:
    """A graph with an operator for each node. Nodes that have none are added to ``problems``."""

    def __init__(self, graph: Graph, settings: Settings, problems: list[str]) -> None:
        self.graph = graph
        self._steps: list[_Step] = []
        last_user = {name: node for node in graph.nodes for name in (*node.reads, *node.outputs)}
        for name in ("", *graph.outputs):
            last_user.pop(name, None)
        for node in graph.nodes:
            if node.broken:
                continue
            done = {name for name in (*node.reads, *node.outputs) if last_user.get(name) is node}
            try:
                compute = _computation(node, graph, settings, problems)
                self._steps.append(_Step(node, node.reads, compute, tuple(done)))
            except ResampError as error:
                problems.append(f"{node.label}: {error}")

    def run(self, run: Run, given: dict[str, Any]) -> list[Any]:
        values: dict[str, Any] = {**self.graph.constants, **given, "": None}
        for step in self._steps:
            self._run_step(step, run, values)
            for name in step.last_uses:
                del values[name]
        return [values[name] for name in self.graph.outputs]

    @staticmethod
    def _run_step(step: _Step, run: Run, values: dict[str, Any]) -> None:
        node = step.node
        inputs = [values[name] for name in step.reads]
        try:
            if run.timings is None:
                results = step.compute(run, inputs)
            else:
                timing = run.timings.setdefault(node, Timing(node))
                started = time.perf_counter()
                results = step.compute(run, inputs)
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
                f"{node.label}: it failed on inputs of shapes {shapes}: {one_line(error)}"
            ) from error
        if len(results) < len(node.outputs):
            raise NodeError(f"{node.label}: onnx's reference gives only {len(results)} outputs")
        if run.watch is not None:
            run.watch(node, inputs, results)
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                values[name] = result


def _computation(
    node: Node, graph: Graph, settings: Settings, problems: list[str]
) -> Callable[[Run, list[Any]], Sequence[Any]]:
    if node.op not in CONTROL:
        if node.op in RESAMPLING:
            operator = native_operator(node, graph, settings)
        else:
            operator = _size_checked(reference_operator(node), node, settings)
        return lambda run, inputs: operator(*inputs)
    programs = {name: Program(body, settings, problems) for name, body in node.graphs.items()}
    names = {name: b.inputs if node.op == "call" else b.required for name, b in node.graphs.items()}

    def compute(run: Run, reads: list[Any]) -> Sequence[Any]:
        captured = dict(zip(node.captures, reads[len(node.inputs) :], strict=True))

        def run_body(name: str, inputs: Sequence[Any]) -> list[Any]:
            program = programs[name]
            given = {outer: captured[outer] for outer in program.graph.captures}
            given.update(zip(names[name], inputs, strict=True))
            return program.run(run, given)

        return Control(node, reads, run_body, run.count_trip, settings).outputs()

    return compute


def _size_checked(operator: Operator, node: Node, settings: Settings) -> Operator:
    """Refuse an output over the limit before it is allocated, by inferring its shape."""
    harmless = min(ALWAYS_FITS, settings.limits.tensor_bytes) // _WIDEST_ELEMENT
    last_passed = None

    def checked(*inputs: Any) -> Sequence[Any]:
        nonlocal last_passed
        arrays = [value for value in inputs if isinstance(value, np.ndarray)]
        if node.op not in _BOUNDED or math.prod([a.size + 1 for a in arrays]) > harmless:
            key = [(a.shape, a.size <= SMALL and a.tobytes()) for a in arrays]
            if key != last_passed:
                for known in predicted_outputs(node, inputs, settings):
                    if known.lengths is not None and known.dtype is not None:
                        settings.limits.check_tensor(known.lengths, known.dtype)
                last_passed = key
        return operator(*inputs)

    return checked
