"""Run ONNX models, and infer their shapes without running them.

onnx is slow to import, so it is imported by the first call and not with this package.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resamp.graph.model import Model
    from resamp.graph.report import Shapes
    from resamp.graph.source import Source

__all__ = ["infer_shapes", "load_model", "run"]


def load_model(
    model: Source, *, like: str | None = None, threads: int | None = None, unlimited: bool = False
) -> Model:
    """Check and prepare a model, given as a path or a ModelProto, for many calls of ``run``.

    ``like="onnxruntime"`` takes that runtime's output lengths and nearest indices.
    ``unlimited=True`` lifts the limits on tensor size, nesting, node count and loop trips.
    """
    from resamp.graph.model import Model

    return Model(model, like=like, threads=threads, unlimited=unlimited)


def run(
    model: Source,
    inputs: Any,
    *,
    like: str | None = None,
    threads: int | None = None,
    unlimited: bool = False,
) -> dict[str, Any]:
    """Run a model once, and give its outputs by name.

    ``inputs`` maps names to arrays or Images; a model with one input also takes the value alone.
    """
    loaded = load_model(model, like=like, threads=threads, unlimited=unlimited)
    return loaded.run(loaded.checked(inputs))


def infer_shapes(
    model: Source,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    *,
    like: str | None = None,
    unlimited: bool = False,
) -> Shapes:
    """The ``dtype`` and ``shape`` of every value by name, without running the model.

    An unknown length is a string. The result also has ``inputs``, ``outputs`` and ``notes``.
    """
    from resamp.graph.report import infer

    return infer(model, input_shapes or {}, like=like, unlimited=unlimited)
