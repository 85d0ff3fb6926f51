"""Lower a ModelProto to a Graph: resolve, check and sort its nodes, and collect every problem."""

import graphlib
import heapq
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading import resampling, signatures
from resamp.graph.loading.settings import LIFT_HINT, Limits
from resamp.graph.loading.structure import (
    CONTROL_FLOW_OPS,
    RESAMPLING_OPS,
    SAMPLING_LAYER_OPS,
    Graph,
    Node,
)
from resamp.graph.loading.tensors import dtype_of, read_only, read_sparse_tensor, read_tensor
from resamp.graph.loading.walking import FunctionKey, function_key

# The names of the values that a node may read: its own graph's, then each enclosing graph's.
Scope = ChainMap[str, None]
_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


class _FatalProblem(ResampError):
    """A problem that ends loading at once, since looking for more would take too long."""


class LoweredModel:
    """A model as our own ``Graph``, with everything that is wrong with it.

    ``problems`` are the errors that keep it from running; the caller raises them. ``warnings`` are
    the faults that were tolerated. ``properties`` is the model's metadata.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path | None, limits: Limits) -> None:
        self._folder = folder
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.properties = {entry.key: entry.value for entry in model.metadata_props}
        self._limits = limits
        self._functions = {function_key(each): each for each in model.functions}
        # The functions that are being lowered, to detect recursion.
        self._call_stack: list[FunctionKey] = []
        # Each function body and its node count, by function, depth and attribute values.
        self._lowered_bodies: dict[Hashable, tuple[Graph, int]] = {}
        self._node_count = 0
        self.opsets = self._read_opsets(model.opset_import)
        try:
            _check_utf8(model)
            self.graph = self._lower_graph(model.graph, self.opsets, ChainMap(), "", 0)
        except _FatalProblem as error:
            raise ResampError(str(error)) from None
        except RecursionError:
            raise ResampError("the model nests graphs and functions too deep to load") from None

    def _read_opsets(self, imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
        """Return the opset of each domain, and record a problem if the default's is unknown."""
        opsets = {signatures.standard_domain(entry.domain): entry.version for entry in imports}
        self.problems += signatures.opset_problems(opsets)
        return opsets

    @contextmanager
    def _collect_problems(self, label: str) -> Iterator[None]:
        """Record a ResampError from the block as a problem with this label, and carry on."""
        try:
            yield
        except _FatalProblem:
            raise
        except ResampError as error:
            self.problems.append(f"{label}: {error}")

    def _count_nodes(self, nodes: int, depth: int) -> None:
        """Add to the model's node count, and enforce the limits on nodes and on nesting."""
        self._node_count += nodes
        if depth > self._limits.nesting:
            raise _FatalProblem(
                f"graphs and functions nest past the limit of {self._limits.nesting} deep: "
                f"{LIFT_HINT}"
            )
        if self._node_count > self._limits.nodes:
            raise _FatalProblem(
                f"with each function call written out, the model passes the limit of "
                f"{self._limits.nodes:,} nodes: {LIFT_HINT}"
            )

    def _lower_graph(
        self,
        proto: onnx.GraphProto,
        opsets: dict[str, int],
        outer: Scope,
        location: str,
        depth: int,
    ) -> Graph:
        """Lower a graph, a subgraph or a function's body.

        ``outer`` holds the names that enclosing graphs define. ``location`` ends the labels in
        messages, as in " in function 'f'", and is empty for the main graph.
        """
        self._count_nodes(len(proto.node), depth)
        graph = Graph(tuple(v.name for v in proto.input), tuple(v.name for v in proto.output), [])
        for value in (*proto.output, *proto.input):
            with self._collect_problems(f"value {value.name!r}{location}"):
                if value.type.tensor_type.elem_type:
                    dtype_of(value.type.tensor_type.elem_type)
                graph.declared_types[value.name] = value.type
        stored = [(t.name, t, read_tensor) for t in proto.initializer]
        stored += [(t.values.name, t, read_sparse_tensor) for t in proto.sparse_initializer]  # type: ignore[misc]
        for name, tensor, read in stored:
            with self._collect_problems(f"initializer {name!r}{location}"):
                graph.constants[name] = read(tensor, self._folder, self._limits)
        given = dict.fromkeys([*graph.inputs, *(name for name, _, _ in stored)])
        local = given | dict.fromkeys(name for node in proto.node for name in node.output if name)
        scope = outer.new_child(local)
        nodes = [self._lower_node(node, opsets, scope, location, depth) for node in proto.node]
        graph.nodes = self._sort_nodes(nodes, given)
        for name in graph.outputs:
            if name not in scope:
                self.problems.append(
                    f"output {name!r}{location}: no node or input gives this value"
                )
        read_names = [*(name for node in nodes for name in node.reads), *graph.outputs]
        graph.captures = tuple(dict.fromkeys(n for n in read_names if n and n not in local))
        return graph

    def _lower_node(
        self, proto: onnx.NodeProto, opsets: dict[str, int], scope: Scope, location: str, depth: int
    ) -> Node:
        """Check a node against its operator's schema or its function, and lower it."""
        domain = signatures.standard_domain(proto.domain)
        op = f"{domain}.{proto.op_type}" if domain else proto.op_type
        node = Node(
            "", op, proto, opsets, _strip_empty_names(proto.input), _strip_empty_names(proto.output)
        )
        named = "node" if proto.name else "the node that makes"
        node.label = f"{named} {node.name!r} ({proto.op_type}){location}"
        problem_count = len(self.problems)
        for name in node.inputs:
            if name and name not in scope:
                self.problems.append(
                    f"{node.label}: its input {name!r} is missing: no node, initializer or graph "
                    "input gives it"
                )
        with self._collect_problems(node.label):
            if (key := function_key(proto)) in self._functions:
                node.op = "call"
                node.graphs["body"] = self._lower_function(key, node, depth)
            else:
                node.schema = signatures.find_schema(proto.op_type, domain, opsets)
                problems = [f"{node.label}: {text}" for text in signatures.signature_problems(node)]
                self.problems += problems
                if not problems:
                    self._read_attributes(node, scope, location, depth)
        node.has_problems = len(self.problems) > problem_count
        return node

    def _read_attributes(self, node: Node, scope: Scope, location: str, depth: int) -> None:
        """Fill in the node's attributes as Python values, and lower its subgraphs."""
        for attribute in node.proto.attribute:
            if attribute.ref_attr_name:
                raise ResampError(f"its attribute {attribute.name} refers to no function's")
            if attribute.type == AttributeProto.GRAPH and node.op in CONTROL_FLOW_OPS:
                inner_location = f" in {attribute.name} of {node.name!r}{location}"
                node.graphs[attribute.name] = self._lower_graph(
                    attribute.g, node.opsets, scope, inner_location, depth + 1
                )
            elif attribute.type == AttributeProto.TENSOR:
                node.attributes[attribute.name] = read_tensor(
                    attribute.t, self._folder, self._limits
                )
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                node.attributes[attribute.name] = read_sparse_tensor(
                    attribute.sparse_tensor, self._folder, self._limits
                )
            else:
                node.attributes[attribute.name] = helper.get_attribute_value(attribute)
        node.captures = tuple(dict.fromkeys(n for g in node.graphs.values() for n in g.captures))
        if node.op == "Constant":
            node.attributes = {"value": _constant_value(node.attributes)}
        elif node.op in RESAMPLING_OPS + SAMPLING_LAYER_OPS:
            node.attributes, warnings = resampling.read_attributes(node)
            self.warnings += [f"{node.label}: {warning}" for warning in warnings]
        elif node.op in CONTROL_FLOW_OPS:
            _check_bodies(node)

    def _lower_function(self, key: FunctionKey, call: Node, depth: int) -> Graph:
        """Lower a function's body with this call's attributes, or else its defaults."""
        function = self._functions[key]
        if key in self._call_stack:
            raise _FatalProblem(f"{call.label}: function {function.name!r} calls itself, a cycle")
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ResampError(
                f"function {function.name!r} has only {len(function.input)} inputs and "
                f"{len(function.output)} outputs"
            )
        values = {a.name: a for a in (*function.attribute_proto, *call.proto.attribute)}
        cache_key = (key, depth, *(value.SerializeToString() for value in values.values()))
        if cache_key in self._lowered_bodies:
            self._count_nodes(self._lowered_bodies[cache_key][1], depth)
            return self._lowered_bodies[cache_key][0]
        body = onnx.GraphProto(
            node=function.node,
            input=[onnx.ValueInfoProto(name=name) for name in function.input],
            output=[onnx.ValueInfoProto(name=name) for name in function.output],
        )
        _substitute_attributes(body, values)
        opsets = self.opsets | self._read_opsets(function.opset_import)
        count_before = self._node_count
        self._call_stack.append(key)
        graph = self._lower_graph(
            body, opsets, ChainMap(), f" in function {function.name!r}", depth + 1
        )
        self._call_stack.pop()
        self._lowered_bodies[cache_key] = graph, self._node_count - count_before
        return graph

    def _sort_nodes(self, nodes: list[Node], given: dict[str, None]) -> list[Node]:
        """Sort the nodes topologically, keeping the file's order where there is a choice."""
        producer_of: dict[str, int] = {}
        for index, node in enumerate(nodes):
            for name in filter(None, node.outputs):
                if name in producer_of or name in given:
                    self.problems.append(f"{node.label}: {name!r} already has a value: rename one")
                else:
                    producer_of[name] = index
        predecessors = (
            {producer_of[name] for name in node.reads if name in producer_of} for node in nodes
        )
        sorter = graphlib.TopologicalSorter(dict(enumerate(predecessors)))
        try:
            sorter.prepare()
        except graphlib.CycleError as error:  # the nodes outside the cycle can still be sorted
            cycle = [nodes[index] for index in error.args[1]]
            path = " -> ".join(repr(node.name) for node in cycle)
            self.problems.append(f"{cycle[0].label}: it feeds itself, in the cycle {path}")
        ready: list[int] = []
        order = []
        while sorter.is_active():
            for index in sorter.get_ready():
                heapq.heappush(ready, index)
            order.append(nodes[ready[0]])
            sorter.done(heapq.heappop(ready))
        return order


def _check_utf8(message: Any) -> None:
    """Refuse a protobuf message that has a name, at any depth, that is not valid UTF-8.

    Protobuf returns such a name as bytes, which nothing after this check expects.
    """
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        if field.type == field.TYPE_MESSAGE:
            for item in values:
                if not isinstance(item, onnx.TensorProto) or item.external_data:
                    _check_utf8(item)
                elif isinstance(item.name, bytes):  # listing its fields would copy its data
                    raise _FatalProblem(f"the model is damaged: {item.name[:40]!r} is not UTF-8")
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            damaged = next((item for item in values if isinstance(item, bytes)), None)
            if damaged is not None:
                raise _FatalProblem(f"the model is damaged: {damaged[:40]!r} is not UTF-8")


def _strip_empty_names(names: Sequence[str]) -> tuple[str, ...]:
    """Drop trailing empty names, which ONNX treats as omitted inputs or outputs."""
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _substitute_attributes(graph: onnx.GraphProto, values: dict[str, AttributeProto]) -> None:
    """Replace references to a function's attributes with their values, in place.

    A reference that has no value is removed, so that the operator's default applies.
    """
    for node in graph.node:
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if attribute.ref_attr_name in values:
                name = attribute.name
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
            elif attribute.type == AttributeProto.GRAPH:
                _substitute_attributes(attribute.g, values)


def _constant_value(attributes: dict[str, Any]) -> Array:
    """Return a Constant node's value as a read-only array, whichever attribute holds it."""
    if len(attributes) != 1:
        raise ResampError(f"it has {len(attributes)} value attributes: give exactly one")
    [(name, value)] = attributes.items()
    if isinstance(value, np.ndarray):
        return value
    kind = name.removeprefix("value_").removesuffix("s")
    if kind == "string":
        texts = [text.decode(errors="replace") for text in np.array(value, object).flat]
        value = texts if isinstance(value, list) else texts[0]
    return read_only(np.array(value, _CONSTANT_DTYPES[kind]))


def _check_bodies(node: Node) -> None:
    """Check that a control-flow node's subgraphs have as many inputs and outputs as it needs.

    They are matched to the node's own by position.
    """
    inputs, outputs = len(node.proto.input), len(node.proto.output)
    if node.op == "Scan":
        if node.version < 9:
            raise ResampError("Scan at opset 8 does not run: export at opset 9 or later")
        scanned = node.attributes["num_scan_inputs"]
        if not 1 <= scanned <= inputs or outputs < inputs - scanned:
            raise ResampError(f"num_scan_inputs {scanned} does not fit its inputs and outputs")
    if node.op == "Loop":
        inputs, outputs = max(inputs, 2), outputs + 1
        if outputs < inputs - 1:
            raise ResampError("it has fewer outputs than values carried round the loop")
    if "" in node.proto.input[2 if node.op == "Loop" else 0 :]:
        raise ResampError("one of its inputs is missing")
    for name, body in node.graphs.items():
        expected = (0 if node.op == "If" else inputs), outputs
        if (len(body.required_inputs), len(body.outputs)) != expected:
            raise ResampError(
                f"its {name} has {len(body.required_inputs)} inputs and {len(body.outputs)} "
                f"outputs, but needs {expected[0]} and {expected[1]}"
            )
