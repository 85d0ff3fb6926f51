"""Infer the dtype, the shape and any small contents of every value in a graph."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.spec import ResizeSpec
from resamp.graph.loading.settings import ModelSettings
from resamp.graph.loading.signatures import check_types
from resamp.graph.loading.structure import (
    CONTROL_FLOW_OPS,
    RESAMPLING_OPS,
    Graph,
    Node,
    summarise_error,
)
from resamp.graph.shapes import shape_rules
from resamp.graph.shapes.control_shapes import ControlFlowShapes
from resamp.graph.shapes.folding import fold_constants
from resamp.graph.shapes.standard_shapes import infer_standard_outputs
from resamp.graph.shapes.values import SymbolFactory, ValueInfo, info_from_type, info_from_value


@dataclass(frozen=True)
class NodeInfo:
    """What was inferred about one Resize, Upsample, GridSample, AffineGrid or Clip node.

    A node in a function has one of these for each call.
    """

    node: Node
    inputs: Sequence[ValueInfo | None]
    output: ValueInfo
    # As in ``shape_rules.InferredResize``.
    spec: ResizeSpec | None
    spec_template: ResizeSpec | None
    # The If, Loop and function nodes in which it lies, the outermost first.
    callers: tuple[Node, ...]


@dataclass
class Findings:
    """All that a pass of shape inference found."""

    # Every value by name. One in a subgraph or a function is named node/graph/value.
    values: dict[str, ValueInfo] = field(default_factory=dict)
    node_infos: list[NodeInfo] = field(default_factory=list)
    # Errors in the model.
    problems: list[str] = field(default_factory=list)
    # What a run would refuse, though inference can go on.
    refusals: list[str] = field(default_factory=list)
    # What would fail if a branch were taken that may never be.
    warnings: list[str] = field(default_factory=list)


def make_symbol_factory(taken: Container[object] = ()) -> SymbolFactory:
    """Return a function that gives unknown_1, unknown_2..., skipping the names in ``taken``."""
    names = (name for n in itertools.count(1) if (name := f"unknown_{n}") not in taken)
    return lambda: next(names)


@dataclass(frozen=True)
class ShapeInference:
    """A pass over one graph, which records what it learns in ``findings``."""

    settings: ModelSettings
    new_symbol: SymbolFactory
    findings: Findings = field(default_factory=Findings)
    # Put before the names of an inner graph's values.
    prefix: str = ""
    # False inside a branch or a loop that may never run.
    always_runs: bool = True
    # How many loops enclose the graph.
    loop_depth: int = 0
    # The control-flow nodes that enclose the graph, the outermost first.
    callers: tuple[Node, ...] = ()

    def enter_subgraph(self, node: Node, attribute: str, *, always_runs: bool) -> ShapeInference:
        """Return the pass for one of a node's subgraphs, which shares these findings."""
        prefix = f"{self.prefix}{node.name}/{attribute}/"
        depth = self.loop_depth if node.op in ("If", "call") else self.loop_depth + 1
        always_runs, callers = self.always_runs and always_runs, (*self.callers, node)
        return replace(
            self, prefix=prefix, always_runs=always_runs, loop_depth=depth, callers=callers
        )

    def with_scratch_findings(self) -> ShapeInference:
        """Return the same pass for a trial, whose findings are thrown away."""
        return replace(self, findings=Findings())

    def infer_graph(self, graph: Graph, given: Mapping[str, ValueInfo | None]) -> list[ValueInfo]:
        """Infer and record every value, given the inputs and captures. Return the outputs."""
        values: dict[str, ValueInfo | None] = {
            n: info_from_value(a) for n, a in graph.constants.items()
        }
        values.update(given)
        for node in graph.nodes:
            reads = [values.get(name, ValueInfo()) if name else None for name in node.reads]
            results = itertools.chain(self.infer_node(node, reads), itertools.repeat(ValueInfo()))
            values.update(zip(node.outputs, results, strict=False))
        for name, known in values.items():
            if name and known is not None and name not in graph.captures:
                self.findings.values[self.prefix + name] = known
        return [
            values.get(name) or info_from_type(graph.declared_types.get(name), self.new_symbol)
            for name in graph.outputs
        ]

    def infer_node(self, node: Node, reads: Sequence[ValueInfo | None]) -> list[ValueInfo]:
        """Infer a node's outputs. On a failure, record it and return an empty list."""
        if node.has_problems:
            return []
        try:
            if node.op in CONTROL_FLOW_OPS:
                return ControlFlowShapes(self, node, reads).infer()
            if node.op in RESAMPLING_OPS:
                outputs = [self._infer_resampling(node, reads)]
            else:
                outputs = fold_constants(
                    node, reads, infer_standard_outputs(node, reads, self.new_symbol)
                )
        except Exception as error:  # folding runs reference operators, which raise anything
            # Exporters guard a Squeeze or a Reshape with an If exactly because it may not fit.
            may_be_guarded = not self.always_runs and node.op not in RESAMPLING_OPS
            messages = self.findings.warnings if may_be_guarded else self.findings.problems
            messages.append(f"{node.label}: {summarise_error(error)}")
            return []
        for known in outputs:
            if known.static_shape is not None and known.dtype is not None:
                try:
                    self.settings.limits.check_tensor(known.static_shape, known.dtype)
                except ResampError as error:
                    self.record_refusal(node, str(error))
        return outputs

    def record_refusal(self, node: Node, reason: str) -> None:
        """Record that a run would refuse this node: as a warning, if it may not be reached."""
        messages = self.findings.refusals if self.always_runs else self.findings.warnings
        messages.append(f"{node.label}: {reason}")

    def _infer_resampling(self, node: Node, inputs: Sequence[ValueInfo | None]) -> ValueInfo:
        """Infer the output of one of the resampling operators, and record its NodeInfo."""
        required = 2 if node.op in ("GridSample", "AffineGrid") else 1
        if None in inputs[:required]:
            raise ResampError("an input that it needs was left out of the call of its function")
        first, second = inputs[0] or ValueInfo(), inputs[-1] or ValueInfo()
        # An empty tensor is an absent input, whatever its type.
        other_dtypes = [None if k is None or k.is_empty else k.dtype for k in inputs[1:]]
        check_types(node, [first.dtype, *other_dtypes])
        spec = spec_template = None
        if node.op == "Clip":
            output = shape_rules.infer_clip(node, inputs)
        elif node.op == "GridSample":
            output = ValueInfo(
                first.dtype, shape_rules.infer_grid_sample(node, first, second, self.new_symbol)
            )
        elif node.op == "AffineGrid":
            output = ValueInfo(
                first.dtype, shape_rules.infer_affine_grid(first, second, self.new_symbol)
            )
        else:
            resized = shape_rules.infer_resize(
                node, inputs, self.settings.convention, self.new_symbol
            )
            output = ValueInfo(first.dtype, resized.shape)
            spec, spec_template = resized.spec, resized.spec_template
            if resized.refusal:
                self.record_refusal(node, resized.refusal)
        self.findings.node_infos.append(
            NodeInfo(node, inputs, output, spec, spec_template, self.callers)
        )
        return output


def predict_outputs(node: Node, reads: Sequence[Any], settings: ModelSettings) -> list[ValueInfo]:
    """Infer a node's outputs from its actual input values. Return [] if that fails."""
    known = [None if value is None else info_from_value(value) for value in reads]
    if node.op in CONTROL_FLOW_OPS:
        return ShapeInference(settings, make_symbol_factory()).infer_node(node, known)
    if not all(value is None or isinstance(value, np.ndarray | list) for value in reads):
        return []
    try:
        return infer_standard_outputs(node, known, make_symbol_factory())
    except ResampError:
        return []  # the operator itself will say what is wrong, or prove onnx's rule too strict
