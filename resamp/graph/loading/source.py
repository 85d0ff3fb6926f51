"""Read a model in any of its forms: binary, ONNX text, protobuf text or JSON.

The form is recognised by the file's content, not by its name.
"""

import itertools
import os
import re
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from resamp.core.errors import ResampError
from resamp.core.text import decode_text_file
from resamp.graph.loading.structure import summarise_error

ModelProto = onnx.ModelProto
ModelSource = str | os.PathLike[str] | onnx.ModelProto

# Protobuf's own limit on the size of a message.
MAX_FILE_BYTES = 2**31
# onnx's text parser recurses in C++, where too much depth is a crash and not an exception.
MAX_BRACKET_DEPTH = 200
# A file is binary if there is a control character among this many bytes at its start.
_SNIFFED_BYTES = 4096
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|#[^\n]*')
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")


def read_model(source: ModelSource) -> tuple[onnx.ModelProto, Path | None]:
    """Return the model, and the folder of its external data, which is None for a ModelProto."""
    if isinstance(source, onnx.ModelProto):
        return _check_complete(source, "the model"), None
    if not isinstance(source, str | os.PathLike):
        raise ResampError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    if path.is_dir():
        raise ResampError(f"{path} is a folder: name the model file, such as {path / 'model.onnx'}")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ResampError(f"{path} is over 2 GiB, so it cannot be an ONNX model")
        content = path.read_bytes()
    except OSError as error:
        raise ResampError(f"cannot read {path}: {error.strerror}") from None
    if not content.strip():
        raise ResampError(f"{path} is empty: export or copy the model again")
    is_binary = _CONTROL_CHARACTER.search(decode_text_file(content[:_SNIFFED_BYTES]))
    model = (
        _parse_binary(content, path) if is_binary else _parse_text(decode_text_file(content), path)
    )
    return _check_complete(model, str(path)), path.parent.absolute()


def _check_complete(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Return the model, after checking that it has a graph, outputs and an opset.

    Protobuf has no end mark, so a file that is cut between two fields parses without complaint.
    """
    if not model.HasField("graph") and not model.producer_name and not model.opset_import:
        raise ResampError(f"{name} is not an ONNX model: give a tensor to `run` as an input")
    if not model.graph.output:
        missing = "outputs" if model.HasField("graph") else "graph"
    elif not model.opset_import:
        missing = "opset"
    else:
        return model
    raise ResampError(f"{name} has no {missing}: it is cut short, or is not an ONNX model")


def _parse_binary(content: bytes, path: Path) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise ResampError(
            f"{path} is not an ONNX model, or is cut short, damaged or nested over 30 graphs "
            "deep: export or copy it again"
        ) from None


def _parse_text(text: str, path: Path) -> onnx.ModelProto:
    """Parse JSON, ONNX text or protobuf text, whichever the text looks like."""
    if text.startswith("version https://git-lfs"):
        raise ResampError(f"{path} is a Git LFS pointer, not the model: run git lfs pull")
    code = _STRING_OR_COMMENT.sub('""', text.replace("\xa0", " "))
    depth_changes = (1 if bracket in "{([" else -1 for bracket in re.findall(r"[][{}()]", code))
    if max(itertools.accumulate(depth_changes), default=0) > MAX_BRACKET_DEPTH:
        raise ResampError(
            f"{path} nests brackets over {MAX_BRACKET_DEPTH} deep, which no model does"
        )
    text = _with_plain_spaces(text)
    form = "JSON" if code.lstrip()[:1] == "{" else "protobuf text"
    if form != "JSON" and ("=>" in code or code.lstrip('"\n\t ')[:1] == "<"):
        form = "ONNX text"
    try:
        if form == "JSON":
            return json_format.Parse(text, onnx.ModelProto())
        if form == "ONNX text":
            return onnx.parser.parse_model(text)
        return text_format.Parse(text, onnx.ModelProto())
    except Exception as error:  # the three parsers share no base class
        raise ResampError(
            f"{path} is not an ONNX model in {form}: {summarise_error(error)}"
        ) from None


def _with_plain_spaces(text: str) -> str:
    """Replace no-break spaces outside strings and comments with ordinary ones.

    Text that is copied from a web page is indented with them.
    """
    return re.sub(
        f"({_STRING_OR_COMMENT.pattern})|[\xa0\u202f]", lambda found: found[1] or " ", text
    )
