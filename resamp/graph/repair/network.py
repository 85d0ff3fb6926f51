"""Join an exported preparation, and the network that takes its result, into one model."""

import onnx
import onnx.compose
import onnx.inliner
from onnx import helper, version_converter

from resamp.core.errors import ResampError
from resamp.graph.export.model import OPSET
from resamp.graph.export.values import IR_VERSION
from resamp.graph.loading.signatures import standard_domain
from resamp.graph.loading.structure import summarise_error
from resamp.graph.loading.tensors import type_name
from resamp.graph.loading.walking import all_graphs, all_nodes, function_key, model_nodes, names_in
from resamp.graph.repair.model import Repair
from resamp.graph.shapes.inference import NodeInfo, make_symbol_factory
from resamp.graph.shapes.report import shape_fits, shape_text
from resamp.graph.shapes.values import ValueInfo, info_from_type

# The name of the joined model's input for the picture.
INPUT_NAME = "input"


def join_network(preparation: onnx.ModelProto, network: onnx.ModelProto) -> onnx.ModelProto:
    """Put the preparation in front of the network's picture input, and return the result.

    The network may be changed in place. It keeps its outputs and its other inputs.
    """
    network = _upgrade_opset(network)
    graph, names = network.graph, names_in(network)
    target = _find_picture_input(graph)
    prefix = "prepare/"
    while any(name.startswith(prefix) for name in names):
        prefix = f"_{prefix}"
    if INPUT_NAME in (value.name for value in (*graph.input, *graph.output) if value != target):
        raise ResampError(
            f"the picture would be called {INPUT_NAME!r}, as the network has: rename that"
        )
    _rename_value(network, INPUT_NAME, f"{prefix}network_input")

    front = onnx.compose.add_prefix(preparation, prefix, rename_inputs=False).graph
    _connect_preparation(
        front, info_from_type(target.type, make_symbol_factory()), target.name, prefix
    )
    # The network may have symbols of these names, for the lengths after the resize.
    for side in front.input[0].type.tensor_type.shape.dim[-3:-1]:
        side.dim_param = f"picture_{side.dim_param}"
    graph.input.remove(target)
    graph.input.insert(0, front.input[0])
    graph.initializer.extend(front.initializer)
    for node in reversed(front.node):
        graph.node.insert(0, node)
    for entry in preparation.metadata_props:
        if entry.key not in (own.key for own in network.metadata_props):
            network.metadata_props.append(entry)
    return network


def _find_picture_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    """Find the network's input for the picture: the required input that has the most axes."""
    defaults = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in defaults]
    # Masks and sizes have fewer axes than the picture.
    ranks = [len(value.type.tensor_type.shape.dim) for value in inputs]
    pictures = [value for value, rank in zip(inputs, ranks, strict=True) if rank == max(ranks)]
    if len(pictures) != 1:
        listed = ", ".join(repr(value.name) for value in inputs) or "none"
        raise ResampError(
            f"no one input of the network is the picture (it has {listed}): leave `model` out, "
            "and run the two in turn"
        )
    return pictures[0]


def _connect_preparation(front: onnx.GraphProto, wanted: ValueInfo, name: str, prefix: str) -> None:
    """Add nodes to ``front`` that turn its output into the network's input ``name``.

    They add a batch axis if the network wants one, and cast to the network's type of float.
    """
    produced, value = (
        info_from_type(front.output[0].type, make_symbol_factory()),
        front.output[0].name,
    )
    shape, dtype = produced.shape or (), wanted.dtype or produced.dtype
    if wanted.shape is not None and len(wanted.shape) == len(shape) + 1:
        front.initializer.append(
            helper.make_tensor(f"{prefix}axes", onnx.TensorProto.INT64, [1], [0])
        )
        front.node.append(
            helper.make_node("Unsqueeze", [value, f"{prefix}axes"], [f"{prefix}item"])
        )
        shape, value = (1, *shape), f"{prefix}item"
    assert produced.dtype is not None and dtype is not None
    are_floats = produced.dtype.kind == "f" and "float" in dtype.name
    if not shape_fits(shape, wanted.shape) or not (are_floats or dtype == produced.dtype):
        raise ResampError(
            f"the recipe makes {type_name(produced.dtype)} {shape_text(shape)}, but the network "
            f"takes {type_name(dtype)} {shape_text(wanted.shape)}: match them with `extent`, "
            "`to_layout`, and `mean` or `dtype`"
        )
    element = helper.np_dtype_to_tensor_dtype(dtype)
    front.node.append(helper.make_node("Cast", [value], [name], to=element))
    batch = front.input[0].type.tensor_type.shape.dim[0]
    if batch.dim_param == shape[0] == "batch" and wanted.shape and isinstance(wanted.shape[0], int):
        batch.dim_value = wanted.shape[0]


def _rename_value(model: onnx.ModelProto, old: str, new: str) -> None:
    """Rename a value throughout the main graph and its subgraphs, in place."""
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = new if value.name == old else value.name
    for node in all_nodes(model.graph.node):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]


def _upgrade_opset(network: onnx.ModelProto) -> onnx.ModelProto:
    """Convert the network to the preparation's opset, if its own is older.

    A model has only one opset, and the preparation needs a recent one.
    """
    opset = _ensure_standard_opset(network)
    if network.ir_version < 4:  # Until then each initializer had to be listed as an input.
        constants = {tensor.name for tensor in network.graph.initializer}
        for value in [each for each in network.graph.input if each.name in constants]:
            network.graph.input.remove(value)
    network.ir_version = max(network.ir_version, IR_VERSION)
    if opset >= OPSET:
        return network
    if opset == 10 and any(node.op_type == "Resize" for node in model_nodes(network)):
        repair = Repair(network, None, "onnxruntime", {}, should_rewrite=_may_round_up)
        if repair.left:
            raise ResampError(
                f"node {repair.left[0]['node']!r} rounds as only opset 10 does, by scales that are "
                "not constant: export the network at opset 11 or later"
            )
        network = repair.model
    try:
        return version_converter.convert_version(_inline_functions(network), OPSET)
    except Exception as error:  # it raises a different type for each kind of gap
        raise ResampError(
            f"onnx cannot take the network from opset {opset} to {OPSET} "
            f"({summarise_error(error)}): export it at opset {OPSET} or later"
        ) from None


def _may_round_up(node_info: NodeInfo) -> bool:
    """Whether this Resize 10 is a nearest that may shrink an axis, and so round up.

    onnx's version converter would make it round down.
    """
    if node_info.node.op != "Resize" or node_info.node.attributes["mode"] != "nearest":
        return False
    return node_info.spec is None or min(node_info.spec.scales or [0]) < 1


def _ensure_standard_opset(model: onnx.ModelProto) -> int:
    """Return the model's default opset. A model that uses only other domains is given ours."""
    for entry in model.opset_import:
        if not standard_domain(entry.domain):
            return int(entry.version)
    model.opset_import.append(helper.make_opsetid("", OPSET))
    return OPSET


def _inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inline the model's functions, which onnx's version converter would leave behind.

    onnx's inliner forgets their default attributes, so these are first written into each call.
    """
    if not model.functions:
        return model
    functions = {function_key(each): each for each in model.functions}
    for node in model_nodes(model):
        if function := functions.get(function_key(node)):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    return onnx.inliner.inline_local_functions(model)
