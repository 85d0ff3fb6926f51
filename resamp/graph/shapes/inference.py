"""Walk a graph with what is known about its inputs, and find what is known about every value."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.spec import ResizeSpec
from resamp.graph.loading.settings import Settings
from resamp.graph.loading.signatures import check_types
from resamp.graph.loading.structure import CONTROL, RESAMPLING, Graph, Node, one_line
from resamp.graph.shapes import shape_rules
from resamp.graph.shapes.control_shapes import ControlShapes
from resamp.graph.shapes.folding import folded
from resamp.graph.shapes.standard_shapes import standard_outputs
from resamp.graph.shapes.values import Fresh, Known, of_type, of_value


@dataclass(frozen=True)
class Sighting:
    """One of the five resampling nodes with what it is known to receive."""

    node: Node
    inputs: Sequence[Known | None]
    output: Known
    # As in ``shape_rules.Resized``.
    spec: ResizeSpec | None
    template: ResizeSpec | None
    # The If, Loop and function nodes in which it lies, the outermost first.
    callers: tuple[Node, ...]


@dataclass
class Findings:
    values: dict[str, Known] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    # Errors in the model.
    problems: list[str] = field(default_factory=list)
    # What a run would refuse, though inference can go on.
    refusals: list[str] = field(default_factory=list)
    # What would fail if a branch were taken that may never be.
    doubts: list[str] = field(default_factory=list)


def symbols(taken: Any = ()) -> Fresh:
    """A source of names for unknown lengths."""
    names = (name for n in itertools.count(1) if (name := f"unknown_{n}") not in taken)
    return lambda: next(names)


@dataclass(frozen=True)
class Inference:
    settings: Settings
    fresh: Fresh
    findings: Findings = field(default_factory=Findings)
    # Put before the names of an inner graph's values.
    prefix: str = ""
    # False inside a branch or a loop that may never run.
    certain: bool = True
    loop_depth: int = 0
    callers: tuple[Node, ...] = ()

    def inside(self, node: Node, part: str, *, certain: bool) -> Inference:
        prefix = f"{self.prefix}{node.name}/{part}/"
        depth = self.loop_depth + (node.op not in ("If", "call"))
        certain, callers = self.certain and certain, (*self.callers, node)
        return replace(self, prefix=prefix, certain=certain, loop_depth=depth, callers=callers)

    def on_trial(self) -> Inference:
        """For a pass whose findings do not count."""
        return replace(self, findings=Findings())

    def graph(self, graph: Graph, given: Mapping[str, Known | None]) -> list[Known]:
        values: dict[str, Known | None] = {n: of_value(a) for n, a in graph.constants.items()}
        values.update(given)
        for node in graph.nodes:
            reads = [values.get(name, Known()) if name else None for name in node.reads]
            results = itertools.chain(self.node(node, reads), itertools.repeat(Known()))
            values.update(zip(node.outputs, results, strict=False))
        for name, known in values.items():
            if name and known is not None and name not in graph.captures:
                self.findings.values[self.prefix + name] = known
        return [
            values.get(name) or of_type(graph.declared.get(name), self.fresh)
            for name in graph.outputs
        ]

    def node(self, node: Node, reads: Sequence[Known | None]) -> list[Known]:
        if node.broken:
            return []
        try:
            if node.op in CONTROL:
                return ControlShapes(self, node, reads).outputs()
            if node.op in RESAMPLING:
                outputs = [self._resampled(node, reads)]
            else:
                outputs = folded(node, reads, standard_outputs(node, reads, self.fresh))
        except Exception as error:  # folding runs reference operators, which raise anything
            # Exporters guard a Squeeze or a Reshape with an If exactly because it may not fit.
            excused = not self.certain and node.op not in RESAMPLING
            found = self.findings.doubts if excused else self.findings.problems
            found.append(f"{node.label}: {one_line(error)}")
            return []
        for known in outputs:
            if known.lengths is not None and known.dtype is not None:
                try:
                    self.settings.limits.check_tensor(known.lengths, known.dtype)
                except ResampError as error:
                    self.refuse(node, str(error))
        return outputs

    def refuse(self, node: Node, reason: str) -> None:
        found = self.findings.refusals if self.certain else self.findings.doubts
        found.append(f"{node.label}: {reason}")

    def _resampled(self, node: Node, inputs: Sequence[Known | None]) -> Known:
        required = 2 if node.op in ("GridSample", "AffineGrid") else 1
        if None in inputs[:required]:
            raise ResampError("an input that it needs was left out of the call of its function")
        first, second = inputs[0] or Known(), inputs[-1] or Known()
        # An empty tensor is an absent input, whatever its type.
        others = [None if k is None or k.is_empty else k.dtype for k in inputs[1:]]
        check_types(node, [first.dtype, *others])
        spec = template = None
        if node.op == "Clip":
            output = shape_rules.clipped(node, inputs)
        elif node.op == "GridSample":
            output = Known(first.dtype, shape_rules.sampled(node, first, second, self.fresh))
        elif node.op == "AffineGrid":
            output = Known(first.dtype, shape_rules.affine_grid(first, second, self.fresh))
        else:
            resized = shape_rules.resized(node, inputs, self.settings.convention, self.fresh)
            output = Known(first.dtype, resized.shape)
            spec, template = resized.spec, resized.template
            if resized.refusal:
                self.refuse(node, resized.refusal)
        self.findings.sightings.append(Sighting(node, inputs, output, spec, template, self.callers))
        return output


def predicted_outputs(node: Node, reads: Sequence[Any], settings: Settings) -> list[Known]:
    """The types of what a node will make of these very values, as far as they can be told."""
    known = [None if value is None else of_value(value) for value in reads]
    if node.op in CONTROL:
        return Inference(settings, symbols()).node(node, known)
    if not all(value is None or isinstance(value, np.ndarray | list) for value in reads):
        return []
    try:
        return standard_outputs(node, known, symbols())
    except ResampError:
        return []  # the operator itself will say what is wrong, or prove onnx's rule too strict
