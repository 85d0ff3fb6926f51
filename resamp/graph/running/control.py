"""The operators that run other graphs: If, Loop, Scan, SequenceMap and calls of functions."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.settings import Settings
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.inference import predicted_outputs

# Runs one of the node's graphs, by its attribute's name, on these inputs.
RunBody = Callable[[str, Sequence[Any]], list[Any]]


class Control:
    """One execution of one such node."""

    def __init__(
        self,
        node: Node,
        reads: Sequence[Any],
        run_body: RunBody,
        count_trip: Callable[[], None],
        settings: Settings,
    ) -> None:
        self.node, self.reads, self.inputs = node, reads, list(reads[: len(node.inputs)])
        self.run_body, self.count_trip, self.settings = run_body, count_trip, settings

    def outputs(self) -> list[Any]:
        methods: Mapping[str, Callable[[], list[Any]]] = {
            "If": self._branch,
            "Loop": self._loop,
            "Scan": self._scan,
            "SequenceMap": self._map,
            "call": self._call,
        }
        return methods[self.node.op]()

    def _branch(self) -> list[Any]:
        taken = _only("its condition", self.inputs[0])
        return self.run_body("then_branch" if taken else "else_branch", [])

    def _call(self) -> list[Any]:
        omitted = len(self.node.graphs["body"].inputs) - len(self.inputs)
        return self.run_body("body", self.inputs + [None] * omitted)

    def _loop(self) -> list[Any]:
        most, going, *carried = self.inputs + [None] * (2 - len(self.inputs))
        trips = itertools.count() if most is None else range(_only("its trip count", most))
        going = np.array(True) if going is None else going
        rows = self._empty_columns(len(carried))
        for trip in trips:
            if not _only("its condition", going):
                break
            self.count_trip()
            going, *results = self.run_body("body", [np.array(trip, np.int64), going, *carried])
            carried = results[: len(carried)]
            self._gather(rows, results[len(carried) :])
        return carried + self._stacked(rows, len(carried))

    def _scan(self) -> list[Any]:
        count = len(self.inputs) - self.node.attributes["num_scan_inputs"]
        carried, scanned = self.inputs[:count], self.inputs[count:]
        scanned = [
            np.moveaxis(value, axis, 0)[::step]
            for value, (axis, step) in zip(scanned, self._walks("input"), strict=False)
        ]
        if len({len(value) for value in scanned}) > 1:
            raise ResampError(f"its scanned inputs differ in length: {list(map(len, scanned))}")
        rows = self._empty_columns(count)
        for trip in range(len(scanned[0])):
            self.count_trip()
            results = self.run_body("body", carried + [value[trip, ...] for value in scanned])
            carried = results[:count]
            self._gather(rows, results[count:])
        if not len(scanned[0]):
            return carried + self._stacked(rows, count)
        return carried + [
            np.stack(column[::step], axis)
            for column, (axis, step) in zip(rows, self._walks("output"), strict=False)
        ]

    def _walks(self, side: str) -> Any:
        """The axis and the step, 1 or -1, of each of Scan's inputs or outputs."""
        axes = self.node.attributes.get(f"scan_{side}_axes") or itertools.repeat(0)
        reverse = self.node.attributes.get(f"scan_{side}_directions") or itertools.repeat(0)
        return ((axis, -1 if back else 1) for axis, back in zip(axes, reverse, strict=False))

    def _map(self) -> list[Any]:
        rows = self._empty_columns(0)
        for index in range(len(self.inputs[0])):
            self.count_trip()
            items = [value[index] if isinstance(value, list) else value for value in self.inputs]
            for column, result in zip(rows, self.run_body("body", items), strict=True):
                column.append(result)
        return list(rows)

    def _empty_columns(self, carried: int) -> list[list[Array]]:
        return [[] for _ in self.node.proto.output[carried:]]

    def _gather(self, columns: list[list[Array]], results: Sequence[Array]) -> None:
        for column, result in zip(columns, results, strict=True):
            if column and result.shape != column[0].shape:
                raise ResampError(
                    f"a scan output changes shape, from {list(column[0].shape)} to "
                    f"{list(result.shape)}: gather such values in a sequence"
                )
            column.append(result)
            self.settings.limits.check_tensor((len(column), *result.shape), result.dtype)

    def _stacked(self, columns: list[list[Array]], carried: int) -> list[Array]:
        if all(columns):
            return [np.stack(column) for column in columns]
        # With no trip there is nothing to take the type and shape from.
        return [
            np.empty([n if isinstance(n, int) else 0 for n in known.shape or [0]], known.dtype)
            for known in predicted_outputs(self.node, self.reads, self.settings)[carried:]
        ]


def _only(what: str, value: Array) -> Any:
    if value.size != 1:
        raise ResampError(f"{what} must be one value, but has shape {list(value.shape)}")
    return value.item()
