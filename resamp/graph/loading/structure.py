"""A model as the runner and shape inference see it: checked, sorted and free of protobuf quirks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from resamp.core.arrays import Array
from resamp.core.errors import ResampError

# These run on our kernels, and we infer their shapes.
RESAMPLING_OPS = ("Resize", "Upsample", "GridSample", "AffineGrid", "Clip")
# These run on our kernels too, but onnx infers their shapes.
SAMPLING_LAYER_OPS = ("RoiAlign", "DeformConv")
# These run other graphs. "call" stands for any call of one of the model's own functions.
CONTROL_FLOW_OPS = ("If", "Loop", "Scan", "SequenceMap", "call")
MAX_PROBLEMS_SHOWN = 50
# Another library's error message is cut to this many characters.
_MAX_ERROR_LENGTH = 300


@dataclass(eq=False)
class Node:
    """One node of a lowered graph. Nodes are compared and hashed by identity."""

    # How messages refer to the node, as in "node 'up' (Resize)".
    label: str
    # The operator's name, prefixed with any domain but the default, or "call" for a local function.
    op: str
    proto: onnx.NodeProto
    opsets: dict[str, int]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The operator's definition. None for a call of a function, or for an unknown operator.
    schema: Any = None
    attributes: dict[str, Any] = field(default_factory=dict)
    # The subgraphs by attribute name. A function's body is under "body".
    graphs: dict[str, Graph] = field(default_factory=dict)
    # The values of enclosing graphs that this node's own graphs read.
    captures: tuple[str, ...] = ()
    # Whether loading found it faulty. Shape inference and execution skip such a node.
    has_problems: bool = False

    @property
    def version(self) -> int:
        """The opset in which this form of the operator appeared."""
        return int(self.schema.since_version)

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of all the values that the node needs: its inputs, then its captures."""
        return self.inputs + self.captures

    @property
    def name(self) -> str:
        """The node's own name, or else that of its first output, or else its operator's."""
        return self.proto.name or next(filter(None, self.outputs), self.proto.op_type)


@dataclass(eq=False)
class Graph:
    """A main graph, a subgraph or a function's body, with its nodes in topological order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[Node]
    # The initializers. One that is also an input is that input's default.
    constants: dict[str, Array] = field(default_factory=dict)
    # The types that the model states for the inputs and outputs.
    declared_types: dict[str, onnx.TypeProto] = field(default_factory=dict)
    # The values of enclosing graphs that this graph reads.
    captures: tuple[str, ...] = ()

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The inputs that have no initializer to fall back on."""
        return tuple(name for name in self.inputs if name not in self.constants)


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one error that lists all of a model's distinct problems, if it has any."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) == 1:
        raise ResampError(distinct[0])
    if distinct:
        lines = distinct[:MAX_PROBLEMS_SHOWN]
        if len(distinct) > len(lines):
            lines.append(f"and {len(distinct) - len(lines)} more")
        raise ResampError("\n  ".join([f"the model has {len(distinct)} problems:", *lines]))


def summarise_error(error: BaseException) -> str:
    """Return the root cause of another library's exception, as one line fit for a message."""
    while error.__cause__ is not None and not isinstance(error, ResampError):
        error = error.__cause__
    message = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    text = " ".join(message.split()) or type(error).__name__
    if len(text) <= _MAX_ERROR_LENGTH or isinstance(error, ResampError):
        return text
    return f"{text[:_MAX_ERROR_LENGTH]}..."
