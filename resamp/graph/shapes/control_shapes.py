"""Output types of If, Loop, Scan, SequenceMap and function calls, from those of their graphs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.values import (
    Length,
    ValueInfo,
    info_from_type,
    info_from_value,
    merge_infos,
    to_type_proto,
)

# A loop of up to this many trips is inferred trip by trip, so lengths that it changes stay exact.
MAX_UNROLLED_TRIPS = 32
# A loop inside this many others forgets the shapes of its carried values, since each level of loops
# multiplies the passes over the innermost body.
MAX_FIXED_POINT_DEPTH = 3

_TRUE = info_from_value(np.array(True))
_UNKNOWN_TRIP = ValueInfo(np.dtype(np.int64), ())


class ControlFlowShapes:
    """Shape inference for one control-flow node."""

    def __init__(self, inference: Any, node: Node, reads: Sequence[ValueInfo | None]) -> None:
        """``inference`` is the ``ShapeInference`` that has reached this node."""
        self.inference, self.node, self.new_symbol = inference, node, inference.new_symbol
        self.inputs = list(reads[: len(node.inputs)])
        self.captured = dict(zip(node.captures, reads[len(node.inputs) :], strict=True))

    def infer(self) -> list[ValueInfo]:
        """Return what is known about each of the node's outputs."""
        methods = {
            "If": self._infer_if,
            "Loop": self._infer_loop,
            "Scan": self._infer_scan,
            "SequenceMap": self._infer_sequence_map,
            "call": self._infer_call,
        }
        return methods[self.node.op]()

    def _infer_body(
        self,
        attribute: str,
        inputs: Sequence[ValueInfo | None],
        *,
        always_runs: bool = True,
        is_trial: bool = False,
    ) -> list[ValueInfo]:
        """Infer the outputs of the subgraph in this attribute. A trial records nothing."""
        inference = self.inference.enter_subgraph(self.node, attribute, always_runs=always_runs)
        graph = self.node.graphs[attribute]
        given = {name: self.captured[name] for name in graph.captures}
        names = graph.inputs if self.node.op == "call" else graph.required_inputs
        given.update(itertools.zip_longest(names, inputs))
        return (inference.with_scratch_findings() if is_trial else inference).infer_graph(
            graph, given
        )

    def _infer_call(self) -> list[ValueInfo]:
        return self._infer_body("body", self.inputs)

    def _infer_if(self) -> list[ValueInfo]:
        """Infer the branch that is taken, or merge both if the condition is unknown."""
        condition = self.inputs[0] or ValueInfo()
        _check_dtype("its condition", condition, "bool")
        if condition.scalar is not None:
            return self._infer_body("then_branch" if condition.scalar else "else_branch", [])
        branches = [
            self._infer_body(attribute, [], always_runs=False) for attribute in self.node.graphs
        ]
        pairs = list(zip(*branches, strict=True))
        for a, b in pairs:
            if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
                raise ResampError(f"one branch gives {a.dtype} and the other {b.dtype}")
        return [merge_infos(a, b, self.new_symbol) for a, b in pairs]

    def _find_fixed_point(
        self, initial: list[ValueInfo], after_trip: Callable[[list[ValueInfo]], list[ValueInfo]]
    ) -> list[ValueInfo]:
        """Find what holds for the loop-carried values at every trip.

        Each length that a trip changes is replaced by a symbol, until no more change.
        """
        carried = [known.without_data() for known in initial]
        varying: set[str] = set()

        def new_varying_symbol() -> str:
            varying.add(name := self.new_symbol())
            return name

        def signature(known: ValueInfo) -> object:
            lengths = known.shape and [None if n in varying else n for n in known.shape]
            return lengths, known.container

        if self.inference.loop_depth >= MAX_FIXED_POINT_DEPTH:
            return [merge_infos(known, ValueInfo(), self.new_symbol) for known in carried]
        while True:
            results = after_trip(carried)
            wider = [
                merge_infos(a, b, new_varying_symbol)
                for a, b in zip(carried, results, strict=False)
            ]
            if list(map(signature, wider)) == list(map(signature, carried)):
                return wider
            carried = wider

    def _final_carried(
        self, initial: list[ValueInfo], results: list[ValueInfo], runs_once: bool
    ) -> list[ValueInfo]:
        """Return the carried values after a loop.

        They are the last trip's, merged with the initial ones unless the loop is sure to run at
        least once.
        """
        pairs = zip(initial, results, strict=False)
        return [
            b.without_data() if runs_once else merge_infos(a, b, self.new_symbol) for a, b in pairs
        ]

    def _infer_loop(self) -> list[ValueInfo]:
        """Infer a Loop's outputs, and record a refusal if it is endless or over the limit."""
        max_trips, condition, *rest = self.inputs + [None] * (2 - len(self.inputs))
        initial = [known or ValueInfo() for known in rest]
        carried_count = len(initial)
        _check_dtype("its trip count", max_trips, "int64")
        _check_dtype("its condition", condition, "bool")
        trips = None if max_trips is None else max_trips.scalar
        starts = True if condition is None else condition.scalar
        runs_once = starts is True and (max_trips is None or (trips or 0) > 0)
        carried = self._find_fixed_point(
            initial,
            lambda state: self._infer_body("body", [_UNKNOWN_TRIP, _TRUE, *state], is_trial=True)[
                1:
            ],
        )
        next_condition, *results = self._infer_body(
            "body", [_UNKNOWN_TRIP, _TRUE, *carried], always_runs=runs_once
        )
        length: Length = self.new_symbol()
        carried = self._final_carried(initial, results, runs_once)
        if starts is False or (trips is not None and trips <= 0):
            length, carried = 0, initial
        elif starts and next_condition.scalar is True and max_trips is None:
            self.inference.record_refusal(
                self.node, "it never ends: give a trip count or a condition"
            )
        elif starts and next_condition.scalar is True and trips is not None:
            length = trips
            try:
                self.inference.settings.limits.check_trips(trips)
            except ResampError as error:
                self.inference.record_refusal(self.node, str(error))
            if trips <= MAX_UNROLLED_TRIPS and self.inference.loop_depth == 0:
                carried = initial
                for trip in range(trips):
                    state = [info_from_value(np.array(trip, np.int64)), _TRUE, *carried]
                    carried = self._infer_body("body", state, is_trial=True)[1 : 1 + carried_count]
        return carried + [_stack_trips(known, length, 0) for known in results[carried_count:]]

    def _infer_scan(self) -> list[ValueInfo]:
        attributes = self.node.attributes
        inputs = [known or ValueInfo() for known in self.inputs]
        carried_count = len(inputs) - attributes["num_scan_inputs"]
        length: Length | None = None
        slices = []
        for known, axis in zip(
            inputs[carried_count:],
            attributes.get("scan_input_axes") or itertools.repeat(0),
            strict=False,
        ):
            shape = None if known.shape is None else list(known.shape)
            if shape is not None:
                length = shape.pop(axis)
            slices.append(ValueInfo(known.dtype, None if shape is None else tuple(shape)))
        carried = self._find_fixed_point(
            inputs[:carried_count],
            lambda state: self._infer_body("body", state + slices, is_trial=True),
        )
        results = self._infer_body("body", carried + slices)
        carried, results = (
            self._final_carried(inputs[:carried_count], results, False),
            results[carried_count:],
        )
        axes = attributes.get("scan_output_axes") or itertools.repeat(0)
        length = self.new_symbol() if length is None else length
        return carried + [
            _stack_trips(k, length, axis) for k, axis in zip(results, axes, strict=False)
        ]

    def _infer_sequence_map(self) -> list[ValueInfo]:
        items = [
            info_from_type(known.container.sequence_type.elem_type, self.new_symbol)
            if known and known.container
            else known
            for known in self.inputs
        ]
        # Items may differ in shape, so no symbol of theirs holds for the whole sequence.
        types = [
            to_type_proto(ValueInfo(k.dtype))
            for k in self._infer_body("body", items, always_runs=False)
        ]
        return [ValueInfo(container=t and helper.make_sequence_type_proto(t)) for t in types]


def _check_dtype(what: str, known: ValueInfo | None, dtype: str) -> None:
    if known is not None and known.dtype is not None and known.dtype != dtype:
        raise ResampError(f"{what} is {known.dtype}, but must be {dtype}: add a Cast")


def _stack_trips(item: ValueInfo, length: Length, axis: int) -> ValueInfo:
    """Describe a scan output: ``length`` such items, stacked along a new axis."""
    if item.shape is None:
        return ValueInfo(item.dtype)
    position = axis % (len(item.shape) + 1)
    return ValueInfo(item.dtype, (*item.shape[:position], length, *item.shape[position:]))
