"""Build the nodes that replace one node, at the model's own opset.

The exporter's formulas use operators in their newest forms. A fragment turns each into the form
that an earlier opset has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from resamp.core.errors import ResampError
from resamp.graph.export.values import GraphBuilder, GraphValue
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.values import ValueInfo
from resamp.presets.rules import Numbers

OLDEST_OPSET = 9  # the first with Where, and with constants that are integers
_OPPOSITES = {"GreaterOrEqual": "Less", "LessOrEqual": "Greater"}


class Fragment(GraphBuilder):
    """A graph builder for the nodes that replace one node. Its input is that node's first.

    The names of its values start with ``prefix``.
    """

    def __init__(self, replaced: Node, inputs: Sequence[ValueInfo | None], prefix: str) -> None:
        self.replaced, self.input_infos, self.opset = replaced, inputs, replaced.opsets[""]
        if self.opset < OLDEST_OPSET:
            raise ResampError(
                f"opset {self.opset} lacks the operators for it: export at opset 13 or later"
            )
        if inputs[0] is None or inputs[0].dtype is None:
            raise ResampError("the type of its input is unknown: declare the model's input types")
        super().__init__(inputs[0].dtype, replaced.inputs[0], prefix)

    def operand(self, index: int) -> GraphValue | None:
        """Return one of the replaced node's inputs, or None if it is omitted or empty."""
        known = self.input_infos[index] if index < len(self.input_infos) else None
        if known is None or known.is_empty:
            return None
        return GraphValue(self, self.replaced.inputs[index], known.dtype or self.input.dtype)

    def lengths(self, rank: int) -> list[Numbers]:
        """Return the input's lengths: numbers where they are known, else values of the graph."""
        shape = (self.input_infos[0] or ValueInfo()).shape or [None] * rank
        return [np.int64(n) if isinstance(n, int) else self.length(k) for k, n in enumerate(shape)]

    def finish(self, output: GraphValue) -> list[onnx.NodeProto]:
        """Return the nodes that compute ``output``, the last with the replaced node's names.

        Constants become nodes too, since a function can have no initializers.
        """
        nodes, constants = self.extract_nodes(output, self.replaced.outputs[0])
        nodes[-1].name = self.replaced.proto.name
        return [*(helper.make_node("Constant", [], [c.name], value=c) for c in constants), *nodes]

    def add_node(
        self, operator: str, *inputs: Numbers, dtype: DTypeLike, **attributes: Any
    ) -> GraphValue:
        """Add a node, or the nodes that do the same at the model's older opset."""
        emulated = None
        if operator in ("ReduceSum", "Squeeze", "Unsqueeze") and self.opset < 13:
            attributes["axes"], inputs = self._constant_values(inputs[1]), inputs[:1]
        elif self.opset < 12:
            emulated = self._emulate_before_12(operator, [self.as_value(x) for x in inputs])
        if emulated is not None:
            return emulated
        return super().add_node(operator, *inputs, dtype=dtype, **attributes)

    def _constant_values(self, constant: GraphValue) -> list[int]:
        """Return the elements of one of this graph's 1-D constants."""
        [tensor] = (each for each in self._constants if each.name == constant.name)
        return list(numpy_helper.to_array(tensor).tolist())

    def _emulate_before_12(self, operator: str, inputs: Sequence[Numbers]) -> Numbers:
        """Build an operator from others, or return None if this opset has it in that form."""
        first, last = inputs[0], inputs[-1]
        if operator in _OPPOSITES:
            return self.add_node(_OPPOSITES[operator], first, last, dtype=bool).apply("Not")
        if operator in ("Max", "Min"):
            return np.where(first < last if operator == "Max" else first > last, last, first)
        if operator == "Clip":
            return np.minimum(np.maximum(first, inputs[1]), last)
        if self.opset == 11:
            return None
        if operator == "Equal" and first.dtype.kind == "f":
            return ((first < last) | (first > last)).apply("Not")
        # It always runs from 0 in steps of 1, so it is the indices of a vector of ones.
        if operator == "Range":
            one = numpy_helper.from_array(np.ones(1, np.int64))
            ones = self.vector([inputs[1]]).apply("ConstantOfShape", value=one)
            return ones.apply("NonZero").apply("Squeeze", self.vector([0]))
        if operator == "Round":  # a half goes to the even neighbour
            below = np.floor(first)
            excess, is_odd = first - below, below > 2 * np.floor(below / 2)
            return below + ((excess > 0.5) | ((excess >= 0.5) & is_odd)).astype(first.dtype)
        return None
