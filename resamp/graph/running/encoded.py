"""Inputs that are the undecoded bytes of a picture file, for an ImageDecoder node."""

import os
from pathlib import Path

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.formats.files.sources import name_of, open_source
from resamp.graph.loading.structure import Graph
from resamp.graph.shapes.report import ValueType

# The formats that ONNX requires of ImageDecoder. On any other, it gives an empty picture and no
# error.
_DECODER_FORMATS = ("BMP", "JPEG", "JPEG 2000", "PNG", "PNM", "TIFF", "WebP")
# A file's bytes may pass through these on their way to the decoder.
_BYTE_PRESERVING_OPS = ("Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def feeds_image_decoder(graph: Graph, name: str) -> bool:
    """Whether this value's bytes reach an ImageDecoder, in subgraphs and functions too."""
    names = {name}
    for node in graph.nodes:
        subgraphs = list(node.graphs.values())
        if any(
            feeds_image_decoder(each, captured)
            for each in subgraphs
            for captured in names & set(each.captures)
        ):
            return True
        if node.op == "call":
            passed = zip(node.inputs, subgraphs[0].inputs, strict=False)
            if any(
                argument in names and feeds_image_decoder(subgraphs[0], parameter)
                for argument, parameter in passed
            ):
                return True
        elif node.inputs and node.inputs[0] in names:
            if node.op == "ImageDecoder":
                return True
            names.update(node.outputs if node.op in _BYTE_PRESERVING_OPS else ())
    return False


def read_encoded_image(source: str | os.PathLike[str] | bytes, wanted: ValueType) -> Array:
    """Return a picture file's bytes as uint8, with leading axes of 1 up to the input's rank.

    A format that ImageDecoder does not read is refused.
    """
    metadata, name = open_source(source, auto_orient=False).metadata, name_of(source)
    if metadata.format not in _DECODER_FORMATS:
        raise ResampError(
            f"{name} is {metadata.format}, which the model's ImageDecoder does not read: "
            "make it a .png first, with resamp convert"
        )
    if metadata.orientation:
        warn(f"ImageDecoder does not turn {name} as its EXIF orientation says")
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    rank = len(wanted.shape) if wanted.shape else 1
    return np.frombuffer(content, np.uint8).reshape(*[1] * (rank - 1), -1)
