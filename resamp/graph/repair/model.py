"""Rewrite each node of a model that has a portability note, wherever it lies."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from resamp.core.arguments import choice
from resamp.core.choices import RUNTIMES
from resamp.core.errors import ResampError
from resamp.core.spec import ResizeSpec
from resamp.graph.loading.lowering import Lowered
from resamp.graph.loading.settings import NO_LIMITS, Limits, Settings, convention_of
from resamp.graph.loading.structure import RESAMPLING, SAMPLING_LAYERS, Graph, Node, refuse_if_any
from resamp.graph.loading.walking import FunctionKey, all_nodes, function_key, names_in
from resamp.graph.repair.fragment import Fragment
from resamp.graph.repair.resize import rewrite_resize
from resamp.graph.repair.sample import rewrite_clip, rewrite_grid_sample
from resamp.graph.shapes import portability, report, torch_calls
from resamp.graph.shapes.inference import Findings, Sighting, symbols
from resamp.graph.shapes.values import Known, of_type, to_type

# The nodes that lead to a graph: each an If, a Loop or a call of a function.
Callers = tuple[Node, ...]


class Repair:
    """``model`` is a rewritten copy. ``changed`` and ``left`` have a record for each noted node."""

    def __init__(
        self,
        source: onnx.ModelProto,
        folder: Path | None,
        like: str | None,
        input_shapes: Mapping[str, Sequence[Any]],
        unlimited: bool = False,
        chooses: Callable[[Sighting], bool] = lambda sighting: True,
    ) -> None:
        self._chooses = chooses
        self._like = choice("`like`", like or "onnx", (*RUNTIMES, "torch"))
        convention = torch_calls.LENGTHS if self._like == "torch" else convention_of(self._like)
        self._settings = Settings(convention, NO_LIMITS if unlimited else Limits())
        lowered = Lowered(source, folder, self._settings.limits)
        refuse_if_any(lowered.problems)
        self._asks_torch = self._like == "torch" or source.producer_name == torch_calls.PRODUCER
        self._findings = self._analyse(lowered.graph, input_shapes, with_defaults=True)
        self._noted = self._certain = _by_place(self._findings)
        # From IR version 4 on, a caller may override an input's default.
        if source.ir_version >= 4 and lowered.graph.required != lowered.graph.inputs:
            findings = self._analyse(lowered.graph, input_shapes, with_defaults=False)
            self._certain = _by_place(findings)
        self._names = names_in(source)
        self._functions = {function_key(each): each for each in source.functions}
        self._versions: dict[FunctionKey, list[onnx.FunctionProto]] = {}
        self._orphans: set[str] = set()
        self.changed: list[dict[str, Any]] = []
        self.left: list[dict[str, Any]] = []

        self.model = onnx.ModelProto()
        self.model.CopyFrom(source)
        self._rewrite_graph(self.model.graph, lowered.graph, ())
        self._install_functions()
        self._drop_orphans()
        if input_shapes:
            for value in self.model.graph.input:
                if value.name in lowered.graph.required:
                    self._declare(value, self._findings.values[value.name])

    def _analyse(
        self, graph: Graph, input_shapes: Mapping[str, Sequence[Any]], with_defaults: bool
    ) -> Findings:
        findings = report.analyse_shapes(graph, input_shapes, self._settings, with_defaults)
        if findings.problems and self._like != "onnxruntime":
            theirs = Settings(convention_of("onnxruntime"), self._settings.limits)
            if not report.analyse_shapes(graph, input_shapes, theirs, with_defaults).problems:
                raise ResampError(
                    f"the model's shapes fit only with onnxruntime's output lengths: add "
                    f"`like='onnxruntime'`. Otherwise, {findings.problems[0]}"
                )
        refuse_if_any(findings.problems)
        return findings

    def _rewrite_graph(self, proto: onnx.GraphProto, graph: Graph, callers: Callers) -> bool:
        """Whether anything changed."""
        nodes = self._rewrite_nodes(graph, callers)
        if nodes is None:
            return False
        del proto.node[:]
        proto.node.extend(nodes)
        self._correct_shapes(proto, callers)
        return True

    def _rewrite_nodes(self, graph: Graph, callers: Callers) -> list[onnx.NodeProto] | None:
        """None if all of them stay as they are."""
        replacements = [self._rewrite_node(node, callers) for node in graph.nodes]
        if not any(replacements):
            return None
        pairs = zip(graph.nodes, replacements, strict=True)
        return [proto for node, protos in pairs for proto in protos or [node.proto]]

    def _rewrite_node(self, node: Node, callers: Callers) -> list[onnx.NodeProto] | None:
        if not node.graphs and node.op not in RESAMPLING + SAMPLING_LAYERS:
            return None
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        if node.op == "call":
            if (body := self._rewrite_nodes(node.graphs["body"], (*callers, node))) is None:
                return None
            proto.op_type = self._version_with(function_key(node.proto), body).name
            return [proto]
        if node.graphs:
            inner = [each for each in proto.attribute if each.name in node.graphs]
            changes = [
                self._rewrite_graph(each.g, node.graphs[each.name], (*callers, node))
                for each in inner
            ]
            return [proto] if any(changes) else None
        return self._rewrite_noted(node, callers) or self._in_lower_case(node, proto)

    def _rewrite_noted(self, node: Node, callers: Callers) -> list[onnx.NodeProto] | None:
        noted = self._noted.get((callers, node))
        if noted is None or not self._chooses(noted):
            return None
        if not (notes := list(portability.notes(noted, self._asks_torch))):
            return None
        try:
            sighting = self._certain[callers, node]
            graph = Fragment(node, sighting.inputs, self._unused_name(node.outputs[0]) + "/")
            if node.op == "Clip":
                nodes = graph.finish(rewrite_clip(graph, sighting))
            elif node.op == "GridSample":
                nodes = graph.finish(rewrite_grid_sample(graph, sighting))
            else:
                nodes = graph.finish(rewrite_resize(graph, sighting, self._spec_for(sighting)))
        except ResampError as error:
            self.left.append(_record(node, notes, reason=str(error)))
            return None
        self.changed.append(_record(node, notes, now=_summary(nodes)))
        self._orphans.update(node.inputs[1:])
        return nodes

    def _in_lower_case(self, node: Node, proto: onnx.NodeProto) -> list[onnx.NodeProto] | None:
        if not (capitalised := [each for each in proto.attribute if each.s != each.s.lower()]):
            return None
        for attribute in capitalised:
            attribute.s = attribute.s.lower()
        note = f"{node.label}: onnxruntime refuses capitals in its {capitalised[0].name}."
        self.changed.append(_record(node, [note], now="the same node, in lower case"))
        return [proto]

    def _spec_for(self, sighting: Sighting) -> ResizeSpec | None:
        spec = sighting.spec or sighting.template
        if spec is None:
            return None
        if self._like == "torch":
            if (theirs := torch_calls.torch_spec(sighting.node, spec)) is None:
                raise ResampError("torch has no such resize: drop `like`")
            return theirs
        return spec._replace(convention=self._settings.convention)

    def _unused_name(self, wanted: str) -> str:
        """No name in the model starts with it."""
        candidates = (f"{wanted}_portable{k or ''}" for k in itertools.count())
        name = next(c for c in candidates if not any(n.startswith(c) for n in self._names))
        self._names.add(name)
        return name

    def _version_with(self, key: FunctionKey, body: list[onnx.NodeProto]) -> onnx.FunctionProto:
        """Each call has its own shapes and attributes, and so needs its own version."""
        version = onnx.FunctionProto()
        version.CopyFrom(self._functions[key])
        del version.node[:], version.value_info[:]
        version.node.extend(body)
        version.name = self._unused_name(version.name)
        self._versions.setdefault(key, []).append(version)
        return version

    def _install_functions(self) -> None:
        """A function that is no longer called hands its name on to its first version."""
        functions = self.model.functions
        functions.extend(each for versions in self._versions.values() for each in versions)
        calls = list(self._calls_from(self.model.graph.node))
        for key, (first, *_) in self._versions.items():
            if key not in map(function_key, calls):
                del functions[[function_key(each) for each in functions].index(key)]
                for call in calls:
                    if function_key(call) == function_key(first):
                        call.op_type = key[1]
                next(
                    each for each in functions if function_key(each) == function_key(first)
                ).name = key[1]

    def _calls_from(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        functions = {function_key(each): each for each in self.model.functions}
        for node in all_nodes(nodes):
            if function_key(node) in functions:
                yield node
                yield from self._calls_from(functions[function_key(node)].node)

    def _drop_orphans(self) -> None:
        """onnxruntime warns of each initializer that nothing reads, such as the old scales."""
        graph = self.model.graph
        used = {name for node in all_nodes(graph.node) for name in node.input}
        used |= {value.name for value in (*graph.input, *graph.output)}
        unused = self._orphans - used
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in unused:
                del graph.initializer[index]

    def _correct_shapes(self, proto: onnx.GraphProto, callers: Callers) -> None:
        """An exporter declares its own lengths, which need not be those that the nodes now give."""
        for value in (*proto.output, *proto.value_info):
            stated = of_type(value.type, symbols()).shape
            found = self._findings.values.get(value.name, Known())
            if callers and stated:
                value.type.tensor_type.ClearField("shape")
            elif not callers and found.shape and not report.fits(found.shape, stated):
                self._declare(value, found)

    @staticmethod
    def _declare(value: onnx.ValueInfoProto, known: Known) -> None:
        if (declared := to_type(known)) is not None:
            value.type.CopyFrom(declared)


def _by_place(findings: Findings) -> dict[tuple[Callers, Node], Sighting]:
    return {(each.callers, each.node): each for each in findings.sightings}


def _record(node: Node, notes: list[str], **outcome: str) -> dict[str, Any]:
    return {"node": node.name, "operator": node.op, "notes": notes, **outcome}


def _summary(nodes: Sequence[onnx.NodeProto]) -> str:
    operators = [node.op_type for node in nodes if node.op_type != "Constant"]
    main = next((op for op in ("GridSample", "GatherND", "Gather", "Where") if op in operators), "")
    if len(operators) == 1:
        return f"one {operators[0]}"
    return f"{len(operators)} nodes around {main or operators[-1]}"
