"""``infer_shapes``: every value's type and shape, and the notes about a model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from resamp.core.errors import ResampError
from resamp.graph.loading.lowering import LoweredModel
from resamp.graph.loading.settings import ModelSettings, settings_for
from resamp.graph.loading.source import ModelSource, read_model
from resamp.graph.loading.structure import Graph, raise_problems
from resamp.graph.loading.tensors import dtype_of, type_name
from resamp.graph.shapes import portability, torch_calls
from resamp.graph.shapes.inference import Findings, ShapeInference, make_symbol_factory
from resamp.graph.shapes.values import Length, SymbolFactory, ValueInfo, info_from_type


class ValueType(NamedTuple):
    """``shape`` is None when even the rank is unknown.

    ``dtype`` is NumPy's for a tensor, a text such as "sequence of float32" for a container, and
    None when it is unknown.
    """

    dtype: np.dtype[Any] | str | None
    shape: tuple[Length, ...] | None

    @property
    def type_name(self) -> str:
        return self.dtype if isinstance(self.dtype, str) else type_name(self.dtype)


class Shapes(dict[str, ValueType]):
    """Every value by name. One inside an If, a Loop or a function is named node/graph/value."""

    inputs: dict[str, ValueType]
    outputs: dict[str, ValueType]
    notes: list[str]
    opsets: dict[str, int]


def value_type(known: ValueInfo) -> ValueType:
    """Reduce what inference knows about a value to its public dtype and shape."""
    if known.container is not None:
        return ValueType(_container_name(known.container), None)
    return ValueType(known.dtype, known.shape)


def _container_name(proto: onnx.TypeProto) -> str:
    """Describe a type in words, such as "sequence of float32"."""
    kind = proto.WhichOneof("value") or "unknown"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')} of {_container_name(getattr(proto, kind).elem_type)}"
    if kind == "tensor_type" and proto.tensor_type.elem_type:
        return type_name(dtype_of(proto.tensor_type.elem_type))
    return kind.removesuffix("_type")


def shape_text(shape: Sequence[Length] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


def shape_fits(shape: Sequence[Length], declared: Sequence[Length] | None) -> bool:
    """Whether a shape agrees with a declared one. A symbol on either side matches any length."""
    if declared is None:
        return True
    return len(shape) == len(declared) and all(
        length == wanted or isinstance(length, str) or isinstance(wanted, str)
        for length, wanted in zip(shape, declared, strict=True)
    )


def declared_inputs(
    graph: Graph, reserved: Sequence[Length | None] = ()
) -> tuple[dict[str, ValueInfo], SymbolFactory]:
    """Return the inputs as the model declares them, and a factory of unused symbols.

    The factory also avoids the symbols in ``reserved``.
    """
    used = {
        axis.dim_param for t in graph.declared_types.values() for axis in t.tensor_type.shape.dim
    }
    new_symbol = make_symbol_factory(used.union(reserved))
    return {
        name: info_from_type(graph.declared_types.get(name), new_symbol) for name in graph.inputs
    }, new_symbol


def analyse(
    graph: Graph,
    inputs: Mapping[str, ValueInfo],
    settings: ModelSettings,
    new_symbol: SymbolFactory,
) -> Findings:
    """Run shape inference on a graph, given what is known about its inputs."""
    inference = ShapeInference(settings, new_symbol)
    inference.infer_graph(graph, inputs)
    return inference.findings


def analyse_shapes(
    graph: Graph,
    input_shapes: Mapping[str, Sequence[Length | None]],
    settings: ModelSettings,
    with_defaults: bool = True,
) -> Findings:
    """Run shape inference with the input shapes that the user gave.

    A shape under the empty name belongs to the model's only input. With ``with_defaults``, an input
    that has an initializer and no given shape is taken to hold that value.
    """
    if not isinstance(input_shapes, Mapping):
        raise ResampError("input_shapes must map each input's name to its shape")
    given = {
        resolve_input_name(graph, name): _check_shape(name, shape)
        for name, shape in input_shapes.items()
    }
    declared, new_symbol = declared_inputs(graph, [n for shape in given.values() for n in shape])
    names = (*graph.required_inputs, *given) if with_defaults else graph.inputs
    return analyse(
        graph, _apply_input_shapes({n: declared[n] for n in names}, given), settings, new_symbol
    )


def infer(
    source: ModelSource,
    input_shapes: Mapping[str, Sequence[Length | None]],
    *,
    like: str | None,
    unlimited: bool,
) -> Shapes:
    """Read and check a model, and return its shapes and notes, for ``infer_shapes``."""
    settings = settings_for(like, unlimited)
    model, folder = read_model(source)
    lowered = LoweredModel(model, folder, settings.limits)
    graph, compares_torch = lowered.graph, model.producer_name == torch_calls.PRODUCER
    findings = analyse_shapes(graph, input_shapes, settings)
    raise_problems(lowered.problems + findings.problems)

    shapes = Shapes({name: value_type(known) for name, known in findings.values.items()})
    shapes.inputs = {name: shapes[name] for name in graph.required_inputs}
    shapes.outputs = {name: shapes[name] for name in graph.outputs}
    shapes.opsets = {domain or "ai.onnx": version for domain, version in lowered.opsets.items()}
    notes = [
        *(f"{text} (a run is refused)" for text in findings.refusals),
        *(f"{text} (a run that gets there fails)" for text in findings.warnings),
        *lowered.warnings,
        *(
            note
            for each in findings.node_infos
            for note in portability.find_notes(each, compares_torch)
        ),
        *_declaration_notes(graph, findings),
    ]
    shapes.notes = list(dict.fromkeys(notes))
    return shapes


def resolve_input_name(graph: Graph, name: str) -> str:
    """Return the input that the user means. The empty name is the only required input."""
    if name in graph.inputs:
        return name
    if not name and len(graph.required_inputs) == 1:
        return graph.required_inputs[0]
    if not graph.inputs:
        raise ResampError("the model takes no input: give none")
    names = ", ".join(map(repr, graph.required_inputs or graph.inputs))
    if name:
        raise ResampError(f"the model has no input {name!r}; its inputs are {names}")
    raise ResampError(f"name the input that each value is for; the model's inputs are {names}")


def _check_shape(name: str, shape: Any) -> list[Length | None]:
    """Return the user's shape as a list, after checking that it holds only lengths or None."""
    lengths = list(shape) if isinstance(shape, Sequence | np.ndarray) else [-1]
    lengths = [int(n) if isinstance(n, np.integer) else n for n in lengths]
    valid = (
        n is None or isinstance(n, str) or (type(n) is int and 0 <= n < 2**63) for n in lengths
    )
    if isinstance(shape, str) or not all(valid):
        raise ResampError(
            f"the shape given for {name or 'the input'} is {shape!r}: list its lengths, each a "
            "whole number from 0 up or a symbol"
        )
    return lengths


def _apply_input_shapes(
    declared: dict[str, ValueInfo], given: dict[str, list[Length | None]]
) -> dict[str, ValueInfo]:
    """Return the declared inputs with the given shapes in place of their own.

    A symbol that gets a length in one input gets it in the other inputs too.
    """
    substitutions: dict[Length, Length] = {}
    shapes = {}
    for name, lengths in given.items():
        declared_shape = declared[name].shape
        if (
            not shape_fits(["" if n is None else n for n in lengths], declared_shape)
            or declared[name].container
        ):
            raise ResampError(
                f"input {name!r} is {shape_text(declared_shape)}, so it cannot be {lengths}"
            )
        declared_shape = declared_shape or tuple(f"{name}_{axis}" for axis in range(len(lengths)))
        shapes[name] = tuple(
            declared_length if length is None or isinstance(declared_length, int) else length
            for declared_length, length in zip(declared_shape, lengths, strict=True)
        )
        substitutions.update(
            (a, b) for a, b in zip(declared_shape, shapes[name], strict=True) if a != b
        )
    return {
        name: ValueInfo(
            known.dtype,
            shapes.get(name, known.shape and tuple(substitutions.get(n, n) for n in known.shape)),
            container=known.container,
        )
        for name, known in declared.items()
    }


def _declaration_notes(graph: Graph, findings: Findings) -> list[str]:
    """Return notes on outputs that are declared wrongly, and on defaults that decide shapes."""
    notes = []
    for name in graph.outputs:
        stated, found = (
            info_from_type(graph.declared_types.get(name), make_symbol_factory()),
            findings.values[name],
        )
        both_typed = stated.dtype is not None and found.dtype is not None
        if (both_typed and stated.dtype != found.dtype) or (
            found.shape is not None and not shape_fits(found.shape, stated.shape)
        ):
            notes.append(
                f"output {name!r} is declared as {type_name(stated.dtype)} "
                f"{shape_text(stated.shape)}, but its nodes make {type_name(found.dtype)} "
                f"{shape_text(found.shape)}"
            )
    for name in graph.inputs:
        if name in graph.constants and graph.constants[name].ndim <= 1:
            used = any(name in node_info.node.inputs[1:] for node_info in findings.node_infos)
            if used:
                notes.append(f"input {name!r} has a default, and the shapes are those it gives")
    return notes
