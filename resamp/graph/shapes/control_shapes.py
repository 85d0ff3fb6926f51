"""Output types of If, Loop, Scan, SequenceMap and function calls, from those of their graphs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.values import Known, Length, merged, of_type, of_value, to_type

# A short loop is followed trip by trip, so lengths that it changes stay exact.
UNROLLED_TRIPS = 32
# Each level of loops multiplies the passes over the innermost body.
REFINED_LOOP_DEPTH = 3

_TRUE = of_value(np.array(True))
_ANY_TRIP = Known(np.dtype(np.int64), ())


class ControlShapes:
    def __init__(self, inference: Any, node: Node, reads: Sequence[Known | None]) -> None:
        """``inference`` is the ``Inference`` that has come to this node, and walks its graphs."""
        self.inference, self.node, self.fresh = inference, node, inference.fresh
        self.inputs = list(reads[: len(node.inputs)])
        self.captured = dict(zip(node.captures, reads[len(node.inputs) :], strict=True))

    def outputs(self) -> list[Known]:
        methods = {
            "If": self._branch,
            "Loop": self._loop,
            "Scan": self._scan,
            "SequenceMap": self._map,
            "call": self._call,
        }
        return methods[self.node.op]()

    def _walk(
        self,
        part: str,
        inputs: Sequence[Known | None],
        *,
        certain: bool = True,
        trial: bool = False,
    ) -> list[Known]:
        inference = self.inference.inside(self.node, part, certain=certain)
        graph = self.node.graphs[part]
        given = {name: self.captured[name] for name in graph.captures}
        names = graph.inputs if self.node.op == "call" else graph.required
        given.update(itertools.zip_longest(names, inputs))
        return (inference.on_trial() if trial else inference).graph(graph, given)

    def _call(self) -> list[Known]:
        return self._walk("body", self.inputs)

    def _branch(self) -> list[Known]:
        condition = self.inputs[0] or Known()
        _check_scalar("its condition", condition, "bool")
        if condition.only is not None:
            return self._walk("then_branch" if condition.only else "else_branch", [])
        branches = [self._walk(part, [], certain=False) for part in self.node.graphs]
        pairs = list(zip(*branches, strict=True))
        for a, b in pairs:
            if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
                raise ResampError(f"one branch gives {a.dtype} and the other {b.dtype}")
        return [merged(a, b, self.fresh) for a, b in pairs]

    def _settled(
        self, initial: list[Known], after_trip: Callable[[list[Known]], list[Known]]
    ) -> list[Known]:
        """What holds for the carried values at every trip: forget lengths until none changes."""
        carried = [known.type_only() for known in initial]
        changed: set[str] = set()

        def varying() -> str:
            changed.add(name := self.fresh())
            return name

        def outline(known: Known) -> object:
            lengths = known.shape and [None if n in changed else n for n in known.shape]
            return lengths, known.container

        if self.inference.loop_depth >= REFINED_LOOP_DEPTH:
            return [merged(known, Known(), self.fresh) for known in carried]
        while True:
            results = after_trip(carried)
            wider = [merged(a, b, varying) for a, b in zip(carried, results, strict=False)]
            if list(map(outline, wider)) == list(map(outline, carried)):
                return wider
            carried = wider

    def _at_the_end(self, initial: list[Known], results: list[Known], runs: bool) -> list[Known]:
        """The carried values are the last trip's, or the initial ones if there may be no trip."""
        pairs = zip(initial, results, strict=False)
        return [b.type_only() if runs else merged(a, b, self.fresh) for a, b in pairs]

    def _loop(self) -> list[Known]:
        most, going, *rest = self.inputs + [None] * (2 - len(self.inputs))
        initial = [known or Known() for known in rest]
        count = len(initial)
        _check_scalar("its trip count", most, "int64")
        _check_scalar("its condition", going, "bool")
        trips = None if most is None else most.only
        starts = True if going is None else going.only
        runs = starts is True and (most is None or (trips or 0) > 0)
        carried = self._settled(
            initial, lambda state: self._walk("body", [_ANY_TRIP, _TRUE, *state], trial=True)[1:]
        )
        goes_on, *results = self._walk("body", [_ANY_TRIP, _TRUE, *carried], certain=runs)
        length: Length = self.fresh()
        carried = self._at_the_end(initial, results, runs)
        if starts is False or (trips is not None and trips <= 0):
            length, carried = 0, initial
        elif starts and goes_on.only is True and most is None:
            self.inference.refuse(self.node, "it never ends: give a trip count or a condition")
        elif starts and goes_on.only is True and trips is not None:
            length = trips
            try:
                self.inference.settings.limits.check_trips(trips)
            except ResampError as error:
                self.inference.refuse(self.node, str(error))
            if trips <= UNROLLED_TRIPS and self.inference.loop_depth == 0:
                carried = initial
                for trip in range(trips):
                    state = [of_value(np.array(trip, np.int64)), _TRUE, *carried]
                    carried = self._walk("body", state, trial=True)[1 : 1 + count]
        return carried + [_stacked(known, length, 0) for known in results[count:]]

    def _scan(self) -> list[Known]:
        attributes = self.node.attributes
        inputs = [known or Known() for known in self.inputs]
        count = len(inputs) - attributes["num_scan_inputs"]
        length: Length | None = None
        rows = []
        for known, axis in zip(
            inputs[count:], attributes.get("scan_input_axes") or itertools.repeat(0), strict=False
        ):
            shape = None if known.shape is None else list(known.shape)
            if shape is not None:
                length = shape.pop(axis)
            rows.append(Known(known.dtype, None if shape is None else tuple(shape)))
        carried = self._settled(
            inputs[:count], lambda state: self._walk("body", state + rows, trial=True)
        )
        results = self._walk("body", carried + rows)
        carried, results = self._at_the_end(inputs[:count], results, False), results[count:]
        axes = attributes.get("scan_output_axes") or itertools.repeat(0)
        length = self.fresh() if length is None else length
        return carried + [_stacked(k, length, axis) for k, axis in zip(results, axes, strict=False)]

    def _map(self) -> list[Known]:
        items = [
            of_type(known.container.sequence_type.elem_type, self.fresh)
            if known and known.container
            else known
            for known in self.inputs
        ]
        # Items may differ in shape, so no symbol of theirs holds for the whole sequence.
        types = [to_type(Known(k.dtype)) for k in self._walk("body", items, certain=False)]
        return [Known(container=t and helper.make_sequence_type_proto(t)) for t in types]


def _check_scalar(what: str, known: Known | None, dtype: str) -> None:
    if known is not None and known.dtype is not None and known.dtype != dtype:
        raise ResampError(f"{what} is {known.dtype}, but must be {dtype}: add a Cast")


def _stacked(row: Known, length: Length, axis: int) -> Known:
    if row.shape is None:
        return Known(row.dtype)
    position = axis % (len(row.shape) + 1)
    return Known(row.dtype, (*row.shape[:position], length, *row.shape[position:]))
