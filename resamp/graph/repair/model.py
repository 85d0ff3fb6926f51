"""Rewrite each node of a model that has a portability note, in subgraphs and functions too."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from resamp.core.arguments import check_choice
from resamp.core.choices import RUNTIMES
from resamp.core.errors import ResampError
from resamp.core.spec import ResizeSpec
from resamp.graph.loading.lowering import LoweredModel
from resamp.graph.loading.settings import NO_LIMITS, Limits, ModelSettings, convention_of
from resamp.graph.loading.structure import (
    RESAMPLING_OPS,
    SAMPLING_LAYER_OPS,
    Graph,
    Node,
    raise_problems,
)
from resamp.graph.loading.walking import FunctionKey, all_nodes, function_key, names_in
from resamp.graph.repair.fragment import Fragment
from resamp.graph.repair.resize import rewrite_resize
from resamp.graph.repair.sample import rewrite_clip, rewrite_grid_sample
from resamp.graph.shapes import portability, report, torch_calls
from resamp.graph.shapes.inference import Findings, NodeInfo, make_symbol_factory
from resamp.graph.shapes.values import Length, ValueInfo, info_from_type, to_type_proto

# The nodes that lead to a graph: each an If, a Loop or a call of a function.
Callers = tuple[Node, ...]


class Repair:
    """A copy of a model in which the nodes that have portability notes are rewritten.

    ``model`` is the copy. ``changed`` has a record for each node that was rewritten, and ``left``
    one for each that could not be. ``should_rewrite`` restricts the repair to some of the nodes.
    """

    def __init__(
        self,
        source: onnx.ModelProto,
        folder: Path | None,
        like: str | None,
        input_shapes: Mapping[str, Sequence[Length | None]],
        unlimited: bool = False,
        should_rewrite: Callable[[NodeInfo], bool] = lambda node_info: True,
    ) -> None:
        self._should_rewrite = should_rewrite
        self._like = check_choice("`like`", like or "onnx", (*RUNTIMES, "torch"))
        convention = (
            torch_calls.LENGTH_CONVENTION if self._like == "torch" else convention_of(self._like)
        )
        self._settings = ModelSettings(convention, NO_LIMITS if unlimited else Limits())
        lowered = LoweredModel(source, folder, self._settings.limits)
        raise_problems(lowered.problems)
        self._compares_torch = self._like == "torch" or source.producer_name == torch_calls.PRODUCER
        self._findings = self._analyse(lowered.graph, input_shapes, with_defaults=True)
        # Notes are found with the inputs' defaults, but a rewrite must hold for any input.
        self._infos_with_defaults = self._infos_for_any_input = _index_node_infos(self._findings)
        # From IR version 4 on, a caller may override an input's default.
        if source.ir_version >= 4 and lowered.graph.required_inputs != lowered.graph.inputs:
            findings = self._analyse(lowered.graph, input_shapes, with_defaults=False)
            self._infos_for_any_input = _index_node_infos(findings)
        self._names = names_in(source)
        self._functions = {function_key(each): each for each in source.functions}
        self._function_versions: dict[FunctionKey, list[onnx.FunctionProto]] = {}
        self._replaced_inputs: set[str] = set()
        self.changed: list[dict[str, Any]] = []
        self.left: list[dict[str, Any]] = []

        self.model = onnx.ModelProto()
        self.model.CopyFrom(source)
        self._rewrite_graph(self.model.graph, lowered.graph, ())
        self._install_functions()
        self._drop_unused_initializers()
        if input_shapes:
            for value in self.model.graph.input:
                if value.name in lowered.graph.required_inputs:
                    self._declare(value, self._findings.values[value.name])

    def _analyse(
        self, graph: Graph, input_shapes: Mapping[str, Sequence[Length | None]], with_defaults: bool
    ) -> Findings:
        """Infer the shapes and raise any problem, saying if onnxruntime's lengths avoid it."""
        findings = report.analyse_shapes(graph, input_shapes, self._settings, with_defaults)
        if findings.problems and self._like != "onnxruntime":
            theirs = ModelSettings(convention_of("onnxruntime"), self._settings.limits)
            if not report.analyse_shapes(graph, input_shapes, theirs, with_defaults).problems:
                raise ResampError(
                    f"the model's shapes fit only with onnxruntime's output lengths: add "
                    f"`like='onnxruntime'`. Otherwise, {findings.problems[0]}"
                )
        raise_problems(findings.problems)
        return findings

    def _rewrite_graph(self, proto: onnx.GraphProto, graph: Graph, callers: Callers) -> bool:
        """Rewrite a graph's nodes in ``proto``, and return whether anything changed."""
        nodes = self._rewrite_nodes(graph, callers)
        if nodes is None:
            return False
        del proto.node[:]
        proto.node.extend(nodes)
        self._correct_shapes(proto, callers)
        return True

    def _rewrite_nodes(self, graph: Graph, callers: Callers) -> list[onnx.NodeProto] | None:
        """Return all of a graph's nodes after rewriting, or None if none of them changes."""
        replacements = [self._rewrite_node(node, callers) for node in graph.nodes]
        if not any(replacements):
            return None
        pairs = zip(graph.nodes, replacements, strict=True)
        return [proto for node, protos in pairs for proto in protos or [node.proto]]

    def _rewrite_node(self, node: Node, callers: Callers) -> list[onnx.NodeProto] | None:
        """Return the nodes that replace this one, or None if it stays as it is."""
        if not node.graphs and node.op not in RESAMPLING_OPS + SAMPLING_LAYER_OPS:
            return None
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        if node.op == "call":
            if (body := self._rewrite_nodes(node.graphs["body"], (*callers, node))) is None:
                return None
            proto.op_type = self._add_function_version(function_key(node.proto), body).name
            return [proto]
        if node.graphs:
            inner = [each for each in proto.attribute if each.name in node.graphs]
            changes = [
                self._rewrite_graph(each.g, node.graphs[each.name], (*callers, node))
                for each in inner
            ]
            return [proto] if any(changes) else None
        return self._rewrite_if_noted(node, callers) or self._lower_case_attributes(node, proto)

    def _rewrite_if_noted(self, node: Node, callers: Callers) -> list[onnx.NodeProto] | None:
        """Return the replacement for a node that has notes, else None. Record the outcome."""
        default_info = self._infos_with_defaults.get((callers, node))
        if default_info is None or not self._should_rewrite(default_info):
            return None
        if not (notes := list(portability.find_notes(default_info, self._compares_torch))):
            return None
        try:
            node_info = self._infos_for_any_input[callers, node]
            graph = Fragment(node, node_info.inputs, self._reserve_name(node.outputs[0]) + "/")
            if node.op == "Clip":
                nodes = graph.finish(rewrite_clip(graph, node_info))
            elif node.op == "GridSample":
                nodes = graph.finish(rewrite_grid_sample(graph, node_info))
            else:
                nodes = graph.finish(rewrite_resize(graph, node_info, self._spec_for(node_info)))
        except ResampError as error:
            self.left.append(_make_record(node, notes, reason=str(error)))
            return None
        self.changed.append(_make_record(node, notes, now=_summarise_nodes(nodes)))
        self._replaced_inputs.update(node.inputs[1:])
        return nodes

    def _lower_case_attributes(
        self, node: Node, proto: onnx.NodeProto
    ) -> list[onnx.NodeProto] | None:
        """Put a node's string attributes in lower case. Return None if they are already."""
        if not (capitalised := [each for each in proto.attribute if each.s != each.s.lower()]):
            return None
        for attribute in capitalised:
            attribute.s = attribute.s.lower()
        note = f"{node.label}: onnxruntime refuses capitals in its {capitalised[0].name}."
        self.changed.append(_make_record(node, [note], now="the same node, in lower case"))
        return [proto]

    def _spec_for(self, node_info: NodeInfo) -> ResizeSpec | None:
        """Return a resize's spec in the convention to follow, or None if it is not known."""
        spec = node_info.spec or node_info.spec_template
        if spec is None:
            return None
        if self._like == "torch":
            if (theirs := torch_calls.torch_spec(node_info.node, spec)) is None:
                raise ResampError("torch has no such resize: drop `like`")
            return theirs
        return spec._replace(convention=self._settings.convention)

    def _reserve_name(self, wanted: str) -> str:
        """Reserve a name, made from ``wanted``, with which no name in the model starts."""
        candidates = (f"{wanted}_portable{k or ''}" for k in itertools.count())
        name = next(c for c in candidates if not any(n.startswith(c) for n in self._names))
        self._names.add(name)
        return name

    def _add_function_version(
        self, key: FunctionKey, body: list[onnx.NodeProto]
    ) -> onnx.FunctionProto:
        """Register a copy of a function with this body, under a new name, and return it.

        Each call has its own shapes and attributes, and so needs its own version.
        """
        version = onnx.FunctionProto()
        version.CopyFrom(self._functions[key])
        del version.node[:], version.value_info[:]
        version.node.extend(body)
        version.name = self._reserve_name(version.name)
        self._function_versions.setdefault(key, []).append(version)
        return version

    def _install_functions(self) -> None:
        """Add the rewritten versions of the functions to the model.

        An original that is no longer called is removed, and its first version takes its name.
        """
        functions = self.model.functions
        functions.extend(each for versions in self._function_versions.values() for each in versions)
        calls = list(self._calls_from(self.model.graph.node))
        for key, (first, *_) in self._function_versions.items():
            if key not in map(function_key, calls):
                _, original_name, _ = key
                del functions[[function_key(each) for each in functions].index(key)]
                for call in calls:
                    if function_key(call) == function_key(first):
                        call.op_type = original_name
                installed = next(f for f in functions if function_key(f) == function_key(first))
                installed.name = original_name

    def _calls_from(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        """Yield every call of a function that can be reached from these nodes."""
        functions = {function_key(each): each for each in self.model.functions}
        for node in all_nodes(nodes):
            if function_key(node) in functions:
                yield node
                yield from self._calls_from(functions[function_key(node)].node)

    def _drop_unused_initializers(self) -> None:
        """Remove the initializers that only the replaced nodes read, such as the old scales.

        onnxruntime warns of each initializer that nothing reads.
        """
        graph = self.model.graph
        used = {name for node in all_nodes(graph.node) for name in node.input}
        used |= {value.name for value in (*graph.input, *graph.output)}
        unused = self._replaced_inputs - used
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in unused:
                del graph.initializer[index]

    def _correct_shapes(self, proto: onnx.GraphProto, callers: Callers) -> None:
        """Correct a rewritten graph's declared shapes, or remove them if it is a subgraph.

        An exporter declares its own lengths, which need not be those that the nodes now give.
        """
        for value in (*proto.output, *proto.value_info):
            stated = info_from_type(value.type, make_symbol_factory()).shape
            found = self._findings.values.get(value.name, ValueInfo())
            if callers and stated:
                value.type.tensor_type.ClearField("shape")
            elif not callers and found.shape and not report.shape_fits(found.shape, stated):
                self._declare(value, found)

    @staticmethod
    def _declare(value: onnx.ValueInfoProto, known: ValueInfo) -> None:
        if (declared := to_type_proto(known)) is not None:
            value.type.CopyFrom(declared)


def _index_node_infos(findings: Findings) -> dict[tuple[Callers, Node], NodeInfo]:
    """Index the node infos by callers and node, since a function's node has one for each call."""
    return {(each.callers, each.node): each for each in findings.node_infos}


def _make_record(node: Node, notes: list[str], **outcome: str) -> dict[str, Any]:
    """Make an entry for ``changed`` or ``left``."""
    return {"node": node.name, "operator": node.op, "notes": notes, **outcome}


def _summarise_nodes(nodes: Sequence[onnx.NodeProto]) -> str:
    """Describe a replacement in a few words, such as "2 nodes around Gather"."""
    operators = [node.op_type for node in nodes if node.op_type != "Constant"]
    main = next((op for op in ("GridSample", "GatherND", "Gather", "Where") if op in operators), "")
    if len(operators) == 1:
        return f"one {operators[0]}"
    return f"{len(operators)} nodes around {main or operators[-1]}"
