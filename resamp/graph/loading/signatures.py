"""Check a node against its operator's definition at the model's opset.

onnx's checker will not do: it stops at the first fault, passes opsets that do not exist, and
rejects models that every runtime runs.
"""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from resamp.core.errors import ResampError
from resamp.graph.loading.structure import RESAMPLING_OPS, Node
from resamp.graph.loading.tensors import dtype_of, type_name

# The newest opset of each domain that the installed onnx defines.
NEWEST_OPSETS = {domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()}
_REQUIRED = defs.OpSchema.FormalParameterOption.Single
# How alike, from 0 to 1, an operator's name must be to be suggested for an unknown one.
_SUGGESTION_CUTOFF = 0.8


def standard_domain(domain: str) -> str:
    """Normalise a domain's name: "ai.onnx" is another spelling of the default domain, ""."""
    return "" if domain == "ai.onnx" else domain


def opset_problems(opsets: dict[str, int]) -> Iterator[str]:
    """Yield a problem if the installed onnx does not define the default domain's opset."""
    version = opsets.get("", 1)
    if not 1 <= version <= NEWEST_OPSETS[""]:
        yield (
            f"opset {version} is unknown: onnx {onnx.__version__} defines 1 to "
            f"{NEWEST_OPSETS['']}; export at one of those, or upgrade onnx"
        )


def find_schema(op_type: str, domain: str, opsets: dict[str, int]) -> defs.OpSchema:
    """Find an operator's definition at the model's opset, or raise why there is none."""
    if domain not in NEWEST_OPSETS:
        raise ResampError(
            f"the domain {domain!r} is unknown, and the model has no such function: "
            "only ONNX's standard operators run"
        )
    if domain not in opsets:
        raise ResampError(f"the model imports no opset for the domain {domain or 'ai.onnx'!r}")
    version = opsets[domain]
    if domain and not 1 <= version <= NEWEST_OPSETS[domain]:
        raise ResampError(
            f"opset {version} of {domain} is unknown: use 1 to {NEWEST_OPSETS[domain]}"
        )
    # An unknown default opset is reported once for the model, and not again for each node.
    usable = version if 1 <= version <= NEWEST_OPSETS[domain] else NEWEST_OPSETS[domain]
    if defs.has(op_type, usable, domain):
        return defs.get_schema(op_type, usable, domain)
    known = [s for s in defs.get_all_schemas_with_history() if s.domain == domain]
    if since := [s.since_version for s in known if s.name == op_type]:
        raise ResampError(f"{op_type} needs opset {min(since)}, but the model's is {version}")
    close = difflib.get_close_matches(
        op_type.title(), {s.name for s in known}, n=1, cutoff=_SUGGESTION_CUTOFF
    )
    hint = f"did you mean {close[0]}?" if close else "only ONNX's standard operators run"
    raise ResampError(f"the operator {op_type!r} is unknown: {hint}")


def signature_problems(node: Node) -> Iterator[str]:
    """Yield each way in which a node's inputs, outputs and attributes break its schema."""
    schema = node.schema
    at_opset = f"{schema.name} at opset {node.opsets[schema.domain]}"
    for kind, names, formals, max_count in (
        ("input", node.inputs, schema.inputs, schema.max_input),
        ("output", node.outputs, schema.outputs, schema.max_output),
    ):
        if len(names) > max_count:
            yield f"it has {len(names)} {kind}s, but {at_opset} has at most {max_count}"
        for index, formal in enumerate(formals):
            # Resize 11 calls roi and scales required, but exporters leave them out.
            may_be_omitted = node.op == "Resize" and node.version > 10 and index > 0
            if (
                formal.option == _REQUIRED
                and not any(names[index : index + 1])
                and not may_be_omitted
            ):
                yield f"its {kind} {formal.name} is missing"
    if node.op not in RESAMPLING_OPS and len(node.inputs) < schema.min_input:
        yield f"it has {len(node.inputs)} inputs, but {at_opset} needs {schema.min_input}"
    definitions = schema.attributes
    for attribute in node.proto.attribute:
        definition = definitions.get(attribute.name)
        if definition is None:
            others = ", ".join(sorted(definitions)) or "none"
            yield f"{at_opset} has no attribute {attribute.name!r}; it has {others}"
        elif attribute.type != int(definition.type):
            found = onnx.AttributeProto.AttributeType.Name(attribute.type)
            yield f"its attribute {attribute.name} is {found}, not {definition.type.name}"
    given = {attribute.name for attribute in node.proto.attribute}
    for name, definition in definitions.items():
        if definition.required and name not in given:
            yield f"its attribute {name} is missing"


def check_types(node: Node, dtypes: Sequence[np.dtype[Any] | None]) -> None:
    """Refuse an input whose dtype the operator does not take. None is not checked.

    Inputs that share a type parameter, such as T, must also have the same dtype.
    """
    first_of_type: dict[str, tuple[str, np.dtype[Any]]] = {}
    for formal, dtype in zip(node.schema.inputs, dtypes, strict=False):
        if dtype is None:
            continue
        element = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype))
        if f"tensor({element.lower()})" not in formal.types:
            elements = (t.removeprefix("tensor(").removesuffix(")") for t in formal.types)
            codes = sorted(onnx.TensorProto.DataType.Value(each.upper()) for each in elements)
            raise ResampError(
                f"its input {formal.name} is {type_name(dtype)}, but at opset {node.opsets['']} "
                f"it must be {', '.join(type_name(dtype_of(code)) for code in codes)}: add a Cast"
            )
        first, expected = first_of_type.setdefault(formal.type_str, (formal.name, dtype))
        if dtype != expected:
            raise ResampError(
                f"its input {formal.name} is {type_name(dtype)}, but {first} is "
                f"{type_name(expected)}: Cast one to the other's type"
            )
