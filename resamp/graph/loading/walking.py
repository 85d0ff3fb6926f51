"""Visit the parts of a ModelProto, in subgraphs and functions too."""

from collections.abc import Iterable, Iterator

import onnx

FunctionKey = tuple[str, str, str]


def function_key(item: onnx.NodeProto | onnx.FunctionProto) -> FunctionKey:
    """A function has the same key as the nodes that call it."""
    name = item.op_type if isinstance(item, onnx.NodeProto) else item.name
    return item.domain, name, item.overload


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of the graphs in their attributes."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for holder in (model.graph, *model.functions):
        yield from all_nodes(holder.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in model_nodes(model):
        yield from (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def names_in(model: onnx.ModelProto) -> set[str]:
    """Those of its values, its nodes and its functions."""
    names = {name for node in model_nodes(model) for name in (node.name, *node.input, *node.output)}
    for graph in all_graphs(model):
        names.update(each.name for each in (*graph.input, *graph.initializer))
    return names | {function.name for function in model.functions}


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The tensors whose data lies in other files."""
    attributes = [each for node in model_nodes(model) for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    tensors = [attribute.t for attribute in attributes]
    sparse = [attribute.sparse_tensor for attribute in attributes]
    for graph in all_graphs(model):
        tensors += graph.initializer
        sparse += graph.sparse_initializer
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]
