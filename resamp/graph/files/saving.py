"""Write models, whose tensors may lie in other files."""

import copy
import os
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from resamp.core.errors import ResampError
from resamp.formats.io.atomic import atomic_file, check_target, follow_link
from resamp.formats.io.folders import refuse_replacing
from resamp.graph.loading.source import MAX_FILE_BYTES, ModelSource, read_model
from resamp.graph.loading.tensors import read_external_data
from resamp.graph.loading.walking import external_tensors
from resamp.graph.repair.network import join_network

# Each external tensor starts on a page boundary, so that it can be mapped into memory.
_PAGE_BYTES = 4096


def embed_data(model: onnx.ModelProto, folder: Path | None) -> None:
    """Read all of a model's external data from ``folder`` into the model, in place."""
    for tensor in external_tensors(model):
        tensor.raw_data = read_external_data(tensor, folder)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def data_files(model: onnx.ModelProto, folder: Path | None) -> list[str]:
    """Return the path of the data file of each external tensor."""
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return [os.path.join(folder or "", entry.value) for entry in entries if entry.key == "location"]


def refuse_overwriting(
    out: str, source: ModelSource, model: onnx.ModelProto, folder: Path | None
) -> None:
    """Refuse an output that would replace the source model's file or one of its data files.

    ``model`` and ``folder`` are those that were read from ``source``.
    """
    model_files = [] if isinstance(source, onnx.ModelProto) else [os.fspath(source)]
    refuse_replacing(out, [*model_files, *data_files(model, folder)])


def save_preparation(
    preparation: onnx.ModelProto, network: ModelSource | None, out: str | os.PathLike[str]
) -> None:
    """Write an exported preparation, followed by the network if there is one.

    All of the network's data goes into the one file.
    """
    model = preparation
    if network is not None:
        model, folder = read_model(network)
        refuse_overwriting(os.fspath(out), network, model, folder)
        if model is network:  # The caller's own stays as it is.
            model = copy.deepcopy(model)
        embed_data(model, folder)
        model = join_network(preparation, model)
    with atomic_file(out) as file:
        file.write(serialise(model))


def serialise(model: onnx.ModelProto) -> bytes:
    """Return a model's bytes, and refuse a model that is too large for one file."""
    with suppress(EncodeError):
        if len(content := model.SerializeToString()) < MAX_FILE_BYTES:
            return bytes(content)
    raise ResampError(
        "the model would exceed the 2 GiB that one ONNX file holds: use a smaller one"
    )


def save_model(model: onnx.ModelProto, folder: Path | None, out: str, overwrite: bool) -> None:
    """Write a model whose external data, if it has any, lies in ``folder``.

    A model that is written into that folder shares its data files. Any other gets OUT.data.
    """
    check_target(out, overwrite)
    tensors, target = external_tensors(model), follow_link(out)
    if not tensors or (folder and os.path.samefile(folder, os.path.dirname(target))):
        with atomic_file(out, overwrite) as file:
            file.write(serialise(model))
        return
    check_target(data_path := f"{target}.data", overwrite)
    refuse_replacing(data_path, data_files(model, folder))
    with atomic_file(out, overwrite) as file, atomic_file(data_path, overwrite) as data:
        for tensor in tensors:
            data.write(bytes(-data.tell() % _PAGE_BYTES))
            entries = {"location": os.path.basename(data_path), "offset": data.tell()}
            entries["length"] = data.write(read_external_data(tensor, folder))
            tensor.ClearField("external_data")
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
        file.write(serialise(model))
        if overwrite:  # An old model must never be found with the new data.
            Path(target).unlink(missing_ok=True)
