"""A model as the runner and shape inference see it: checked, sorted and free of protobuf quirks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from resamp.core.arrays import Array
from resamp.core.errors import ResampError

RESAMPLING_OPS = ("Resize", "Upsample", "GridSample", "AffineGrid", "Clip")
# These run on our kernels too, but onnx infers their shapes.
SAMPLING_LAYER_OPS = ("RoiAlign", "DeformConv")
CONTROL_FLOW_OPS = ("If", "Loop", "Scan", "SequenceMap", "call")
MAX_PROBLEMS_SHOWN = 50


@dataclass(eq=False)
class Node:
    """``op`` is the operator's name in the default domain, or "call" for a local function."""

    label: str
    op: str
    proto: onnx.NodeProto
    opsets: dict[str, int]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    schema: Any = None
    attributes: dict[str, Any] = field(default_factory=dict)
    graphs: dict[str, Graph] = field(default_factory=dict)
    # The values of enclosing graphs that this node's own graphs read.
    captures: tuple[str, ...] = ()
    has_problems: bool = False

    @property
    def version(self) -> int:
        """The opset in which this form of the operator appeared."""
        return int(self.schema.since_version)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs + self.captures

    @property
    def name(self) -> str:
        return self.proto.name or next(filter(None, self.outputs), self.proto.op_type)


@dataclass(eq=False)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[Node]
    constants: dict[str, Array] = field(default_factory=dict)
    declared_types: dict[str, onnx.TypeProto] = field(default_factory=dict)
    captures: tuple[str, ...] = ()

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The inputs that have no initializer to fall back on."""
        return tuple(name for name in self.inputs if name not in self.constants)


def raise_problems(problems: Sequence[str]) -> None:
    """One refusal for everything that is wrong with a model."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) == 1:
        raise ResampError(distinct[0])
    if distinct:
        lines = distinct[:MAX_PROBLEMS_SHOWN]
        if len(distinct) > len(lines):
            lines.append(f"and {len(distinct) - len(lines)} more")
        raise ResampError("\n  ".join([f"the model has {len(distinct)} problems:", *lines]))


def summarise_error(error: BaseException) -> str:
    """The root cause of another library's exception, short enough for a message."""
    while error.__cause__ is not None and not isinstance(error, ResampError):
        error = error.__cause__
    message = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    text = " ".join(message.split()) or type(error).__name__
    return text if len(text) <= 300 or isinstance(error, ResampError) else f"{text[:300]}..."
