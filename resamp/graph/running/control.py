"""The operators that run other graphs: If, Loop, Scan, SequenceMap and calls of functions."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.settings import ModelSettings
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.inference import predict_outputs

# Runs one of the node's subgraphs, given its attribute's name and its inputs.
RunBody = Callable[[str, Sequence[Any]], list[Any]]


class ControlFlowRunner:
    """One execution of a control-flow node.

    ``reads`` holds the node's inputs, then its captures. ``count_trip`` is called before each
    iteration, and raises once the run has had too many.
    """

    def __init__(
        self,
        node: Node,
        reads: Sequence[Any],
        run_body: RunBody,
        count_trip: Callable[[], None],
        settings: ModelSettings,
    ) -> None:
        self.node, self.reads, self.inputs = node, reads, list(reads[: len(node.inputs)])
        self.run_body, self.count_trip, self.settings = run_body, count_trip, settings

    def run(self) -> list[Any]:
        """Run the node, and return its outputs."""
        methods: Mapping[str, Callable[[], list[Any]]] = {
            "If": self._run_if,
            "Loop": self._run_loop,
            "Scan": self._run_scan,
            "SequenceMap": self._run_sequence_map,
            "call": self._run_call,
        }
        return methods[self.node.op]()

    def _run_if(self) -> list[Any]:
        taken = _single_value("its condition", self.inputs[0])
        return self.run_body("then_branch" if taken else "else_branch", [])

    def _run_call(self) -> list[Any]:
        omitted = len(self.node.graphs["body"].inputs) - len(self.inputs)
        return self.run_body("body", self.inputs + [None] * omitted)

    def _run_loop(self) -> list[Any]:
        max_trips, condition, *carried = self.inputs + [None] * (2 - len(self.inputs))
        trips = (
            itertools.count()
            if max_trips is None
            else range(_single_value("its trip count", max_trips))
        )
        condition = np.array(True) if condition is None else condition
        scan_outputs = self._new_scan_outputs(len(carried))
        for trip in trips:
            if not _single_value("its condition", condition):
                break
            self.count_trip()
            condition, *results = self.run_body(
                "body", [np.array(trip, np.int64), condition, *carried]
            )
            carried = results[: len(carried)]
            self._append_trip(scan_outputs, results[len(carried) :])
        return carried + self._stack_trips(scan_outputs, len(carried))

    def _run_scan(self) -> list[Any]:
        carried_count = len(self.inputs) - self.node.attributes["num_scan_inputs"]
        carried, scanned = self.inputs[:carried_count], self.inputs[carried_count:]
        scanned = [
            np.moveaxis(value, axis, 0)[::step]
            for value, (axis, step) in zip(
                scanned, self._scan_axes_and_steps("input"), strict=False
            )
        ]
        if len({len(value) for value in scanned}) > 1:
            raise ResampError(f"its scanned inputs differ in length: {list(map(len, scanned))}")
        scan_outputs = self._new_scan_outputs(carried_count)
        for trip in range(len(scanned[0])):
            self.count_trip()
            results = self.run_body("body", carried + [value[trip, ...] for value in scanned])
            carried = results[:carried_count]
            self._append_trip(scan_outputs, results[carried_count:])
        if not len(scanned[0]):
            return carried + self._stack_trips(scan_outputs, carried_count)
        return carried + [
            np.stack(collected[::step], axis)
            for collected, (axis, step) in zip(
                scan_outputs, self._scan_axes_and_steps("output"), strict=False
            )
        ]

    def _scan_axes_and_steps(self, side: str) -> Iterator[tuple[int, int]]:
        """Yield the axis and the step, 1 or -1, of each scan "input" or scan "output"."""
        axes = self.node.attributes.get(f"scan_{side}_axes") or itertools.repeat(0)
        directions = self.node.attributes.get(f"scan_{side}_directions") or itertools.repeat(0)
        return (
            (axis, -1 if is_reversed else 1)
            for axis, is_reversed in zip(axes, directions, strict=False)
        )

    def _run_sequence_map(self) -> list[Any]:
        scan_outputs = self._new_scan_outputs(0)
        for index in range(len(self.inputs[0])):
            self.count_trip()
            items = [value[index] if isinstance(value, list) else value for value in self.inputs]
            for collected, result in zip(scan_outputs, self.run_body("body", items), strict=True):
                collected.append(result)
        return list(scan_outputs)

    def _new_scan_outputs(self, carried_count: int) -> list[list[Array]]:
        """Return an empty list for each output that follows the loop-carried values."""
        return [[] for _ in self.node.proto.output[carried_count:]]

    def _append_trip(self, scan_outputs: list[list[Array]], results: Sequence[Array]) -> None:
        """Append one trip's results to the scan outputs, checking their shapes and sizes."""
        for collected, result in zip(scan_outputs, results, strict=True):
            if collected and result.shape != collected[0].shape:
                raise ResampError(
                    f"a scan output changes shape, from {list(collected[0].shape)} to "
                    f"{list(result.shape)}: gather such values in a sequence"
                )
            collected.append(result)
            self.settings.limits.check_tensor((len(collected), *result.shape), result.dtype)

    def _stack_trips(self, scan_outputs: list[list[Array]], carried_count: int) -> list[Array]:
        """Stack each scan output's values along a new first axis."""
        if all(scan_outputs):
            return [np.stack(collected) for collected in scan_outputs]
        # With no trip there is nothing to take the type and shape from.
        return [
            np.empty([n if isinstance(n, int) else 0 for n in known.shape or [0]], known.dtype)
            for known in predict_outputs(self.node, self.reads, self.settings)[carried_count:]
        ]


def _single_value(what: str, value: Array) -> Any:
    """Return the only element of an array, which ``what`` names in the error."""
    if value.size != 1:
        raise ResampError(f"{what} must be one value, but has shape {list(value.shape)}")
    return value.item()
