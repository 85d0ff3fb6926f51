"""Build an ONNX graph by tracing NumPy expressions.

``np.floor(index.astype(np.float32) * step)`` on a ``GraphValue`` adds Cast, Mul and Floor nodes. On
plain numbers it is just NumPy, so a length that is known costs no node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from resamp.core.version import VERSION
from resamp.presets.rules import Numbers

# The IR version that the opsets written here need. onnxruntime refuses one newer than itself.
IR_VERSION = 9

_ARITHMETIC: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.true_divide: "Div",
    np.floor_divide: "Div",  # only for integers that are not negative: Div truncates
    np.remainder: "Mod",
    np.power: "Pow",
    np.reciprocal: "Reciprocal",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.ceil: "Ceil",
    np.rint: "Round",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
}
_PREDICATES: dict[np.ufunc, str] = {
    np.equal: "Equal",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.isnan: "IsNaN",
}


def tensor_type(dtype: DTypeLike) -> int:
    """Return ONNX's element type code for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _common_type(operands: Sequence[Numbers]) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, GraphValue) else x for x in operands))


class GraphValue(NDArrayOperatorsMixin):
    """A tensor in a graph under construction. NumPy operations on it add nodes to the graph."""

    def __init__(self, graph: GraphBuilder, name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def astype(self, dtype: DTypeLike) -> GraphValue:
        if self.dtype == dtype:
            return self
        return self.graph.add_node("Cast", self, dtype=dtype, to=tensor_type(dtype))

    def apply(self, operator: str, *inputs: Numbers, **attributes: Any) -> GraphValue:
        """Add a node that takes this value as its first input, and whose result has its dtype."""
        return self.graph.add_node(operator, self, *inputs, dtype=self.dtype, **attributes)

    def __bool__(self) -> bool:
        raise TypeError("a graph's value is not known yet: use np.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Numbers) -> GraphValue:
        dtype = _common_type(operands)
        inputs = [self.graph.as_value(operand, dtype) for operand in operands]
        if ufunc in _PREDICATES:
            return self.graph.add_node(_PREDICATES[ufunc], *inputs, dtype=bool)
        return self.graph.add_node(_ARITHMETIC[ufunc], *inputs, dtype=dtype)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, operands: Sequence[Numbers], options: Any
    ) -> GraphValue:
        if function is np.cumsum:
            return self.apply("CumSum", np.int64(0))
        if function is np.where:
            dtype = _common_type(operands[1:])
            branches = [self.graph.as_value(operand, dtype) for operand in operands[1:]]
            return self.graph.add_node("Where", operands[0], *branches, dtype=dtype)
        raise TypeError(f"{function.__name__} has no ONNX form here")


class GraphBuilder:
    """A graph under construction, with one input and one output.

    The names of the nodes and constants that it adds start with ``prefix``.
    """

    def __init__(self, dtype: DTypeLike, input_name: str = "input", prefix: str = "") -> None:
        self.input, self._prefix = GraphValue(self, input_name, dtype), prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        # Each distinct constant and node is made once.
        self._cache: dict[object, GraphValue] = {}

    def as_value(self, number: Numbers, dtype: DTypeLike | None = None) -> GraphValue:
        """Return a number or an array as a constant of the graph. A GraphValue is only cast."""
        if isinstance(number, GraphValue):
            return number if dtype is None else number.astype(dtype)
        array = np.asarray(number, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._cache:
            name = f"{self._prefix}constant_{len(self._constants)}"
            self._cache[key] = GraphValue(self, name, array.dtype)
            self._constants.append(numpy_helper.from_array(array, name))
        return self._cache[key]

    def add_node(
        self, operator: str, *inputs: Numbers, dtype: DTypeLike, **attributes: Any
    ) -> GraphValue:
        """Add a node whose one output has this dtype. An input that is None is omitted."""
        names = ["" if x is None else self.as_value(x).name for x in inputs]
        while not names[-1]:
            names.pop()
        key = (operator, *names, repr(attributes))
        if key not in self._cache:
            name = f"{self._prefix}{operator.lower()}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
            self._cache[key] = GraphValue(self, name, dtype)
        return self._cache[key]

    def length(self, axis: int) -> GraphValue:
        """Return the input's length along an axis, as it will be at run time."""
        return self.add_node("Shape", self.input, dtype=np.int64).apply("Gather", np.int64(axis))

    def arange(self, stop: Numbers) -> GraphValue:
        return self.add_node(
            "Range", np.int64(0), self.as_value(stop, np.int64), np.int64(1), dtype="i8"
        )

    def vector(self, numbers: Sequence[Numbers], dtype: DTypeLike = np.int64) -> GraphValue:
        """Pack numbers and scalar GraphValues into one 1-D tensor."""
        if not any(isinstance(number, GraphValue) for number in numbers):
            return self.as_value(numbers, dtype)
        parts = [
            number.astype(dtype).apply("Unsqueeze", self.vector([0]))
            if isinstance(number, GraphValue)
            else self.vector([number], dtype)
            for number in numbers
        ]
        return parts[0].apply("Concat", *parts[1:], axis=0) if len(parts) > 1 else parts[0]

    def extract_nodes(
        self, output: GraphValue, name: str
    ) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Return the nodes and the constants that ``output`` needs, and give it this name."""
        if output is self.input:
            output = output.apply("Identity")
        needed, nodes = {output.name}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        nodes[0].output[0] = name
        return nodes[::-1], [constant for constant in self._constants if constant.name in needed]

    def build_model(
        self,
        output: GraphValue,
        name: str,
        opset: int,
        input_shape: Sequence[int | str],
        output_shape: Sequence[int | str],
    ) -> onnx.ModelProto:
        """Build the model that computes ``output``, without the nodes that it does not need."""
        nodes, constants = self.extract_nodes(output, "output")
        graph = helper.make_graph(
            nodes,
            name,
            [helper.make_tensor_value_info("input", tensor_type(self.input.dtype), input_shape)],
            [helper.make_tensor_value_info("output", tensor_type(output.dtype), output_shape)],
            constants,
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", opset)],
            ir_version=IR_VERSION,
            producer_name="resamp",
            producer_version=VERSION,
        )
