"""Visit the parts of a ModelProto, in subgraphs and functions too."""

from collections.abc import Iterable, Iterator

import onnx

from resamp.graph.loading.signatures import standard_domain

# A function's domain, name and overload.
FunctionKey = tuple[str, str, str]


def function_key(item: onnx.NodeProto | onnx.FunctionProto) -> FunctionKey:
    """Return the key that identifies a function, which the nodes that call it share."""
    name = item.op_type if isinstance(item, onnx.NodeProto) else item.name
    return standard_domain(item.domain), name, item.overload


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield these nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yield every node of the main graph and of the functions, with those of subgraphs."""
    for holder in (model.graph, *model.functions):
        yield from all_nodes(holder.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """Yield the main graph and every subgraph, including those inside functions."""
    yield model.graph
    for node in model_nodes(model):
        yield from (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def names_in(model: onnx.ModelProto) -> set[str]:
    """Return the names of all of a model's values, nodes and functions."""
    names = {name for node in model_nodes(model) for name in (node.name, *node.input, *node.output)}
    for graph in all_graphs(model):
        names.update(each.name for each in (*graph.input, *graph.initializer))
    return names | {function.name for function in model.functions}


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Return the model's tensors whose data lies in other files."""
    attributes = [each for node in model_nodes(model) for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    tensors = [attribute.t for attribute in attributes]
    sparse = [attribute.sparse_tensor for attribute in attributes]
    for graph in all_graphs(model):
        tensors += graph.initializer
        sparse += graph.sparse_initializer
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]
