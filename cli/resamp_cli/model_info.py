"""What ``resamp info`` prints for a model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from resamp.core.errors import ResampError
from resamp_cli import console, options

if TYPE_CHECKING:
    from resamp.graph.report import ValueType

SUFFIXES = (
    *(".onnx", ".pb", ".onnxtxt", ".onnxtext", ".onnxjson", ".json"),
    *(".textproto", ".txtpb", ".pbtxt", ".prototxt"),
)

like = click.option(
    "--like",
    type=options.choice("onnx", "onnxruntime"),
    help="Take a model's output lengths and nearest indices as that runtime does.",
)
no_limits = click.option(
    "--no-limits",
    is_flag=True,
    help="Lift the limits on a model: 8 GiB a tensor, 24 levels of nesting, 100,000 nodes and "
    "100,000 loop trips.",
)
model_options = options.together(
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        metavar="[NAME=]1,3,H,W",
        help="A model input's shape, to settle its symbols. Repeat it for each input.",
    ),
    like,
    no_limits,
)


def is_model(path: str) -> bool:
    if Path(path).suffix.lower() in SUFFIXES:
        return True
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    # Every form has the IR version first: as field 1 in binary, and by name in the text forms.
    is_binary = re.match(rb"\x08[\x01-\x20][\x12-\x42]", start)
    return bool(is_binary or re.search(rb"ir_?[vV]ersion", start.replace(b"\0", b"")))


def show_model(
    path: str,
    *,
    as_json: bool,
    input_shapes: Sequence[str] = (),
    like: str | None = None,
    no_limits: bool = False,
) -> None:
    from resamp.graph import infer_shapes

    given = dict(map(_named_shape, input_shapes))
    if len(given) < len(input_shapes):
        raise ResampError("--input-shape is given twice for one input: write NAME=1,3,224,224")
    shapes = infer_shapes(path, given, like=like, unlimited=no_limits)
    inner = {n: v for n, v in shapes.items() if n not in shapes.inputs and n not in shapes.outputs}
    sections = {"inputs": shapes.inputs, "outputs": shapes.outputs, "values": inner}
    if as_json:
        listed = {title: _records(values) for title, values in sections.items()}
        console.show_json({"opsets": shapes.opsets, **listed, "notes": shapes.notes})
        return
    console.show(f"{path}: " + ", ".join(f"{d} opset {v}" for d, v in shapes.opsets.items()))
    for title, values in sections.items():
        if values:
            console.show(title)
            show_table([[n, v.type_name, _shape(v)] for n, v in values.items()], indent="  ")
    if shapes.notes:
        console.show("notes")
        show_table([[note] for note in shapes.notes], indent="  ")


def show_table(rows: Sequence[Sequence[str]], indent: str = "", to: Any = console.show) -> None:
    # One very long name should not push every other row across the screen.
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        to(indent + "  ".join(cells).rstrip().replace("\n", "\\n"))


def _shape(value: ValueType) -> str:
    from resamp.graph.report import shape_text

    return "" if isinstance(value.dtype, str) else shape_text(value.shape)


def _records(values: Mapping[str, ValueType]) -> list[dict[str, Any]]:
    return [{"name": n, "dtype": v.type_name, "shape": v.shape} for n, v in values.items()]


def _named_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, written = text.rpartition("=")
    written = written.strip().strip("[]()").strip().removesuffix(",")
    separator = "[x×]" if re.fullmatch(r"\d+(\s*[x×]\s*\d+)+", written) else r",|(?<=\w)\s+(?=\w)"
    lengths: list[int | str | None] = []
    for word in map(str.strip, re.split(separator, written) if written else ()):
        if word in ("?", "-1", "None"):
            lengths.append(None)
        elif word.isascii() and word.isdigit() and len(word) < 19:
            lengths.append(int(word))
        elif word.isidentifier():
            lengths.append(word)
        else:
            raise ResampError(
                f"--input-shape {text}: {word!r} is no length; write NAME=1,3,224,224, with a "
                "word for a length that stays unknown"
            )
    return name, lengths
