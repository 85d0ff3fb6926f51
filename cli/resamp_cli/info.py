"""``resamp info``."""

from typing import Any

import click

import resamp
from resamp_cli import console, options

LONGEST_TEXT = 160


@options.command(
    "info",
    "resamp info brain.nii.gz",
    "resamp info cells.ome.tif --json",
    "resamp info preprocess.onnx --input-shape 480,640,3",
)
@click.argument("path", type=options.PATH, metavar="FILE")
@options.library_flags("open")
@options.input_shape
@options.for_models
@options.printing
def command(path: str, as_json: bool, **flags: Any) -> None:
    """Describe a picture, a volume or an ONNX model.

    The shape is in array order, as the axes say. Spacing and origin are x first.
    """
    facts = resamp.info(options.path_or_stream(path), **flags)
    if as_json:
        return console.show_json(facts)
    if "opsets" in facts:
        return _show_model(path, facts)
    if "series" in facts:
        return _show_series(facts)
    facts.update(facts.pop("metadata"), shape=console.shape_text(facts["shape"]))
    for number, level in enumerate(facts.pop("levels", ())):
        spacing = f", spacing {console.value_text(level['spacing'])}" if "spacing" in level else ""
        facts[f"level {number}"] = console.shape_text(level["shape"]) + spacing
    console.show_fields(
        {name: _shorten(value) for name, value in options.drop_unset(facts).items()}
    )


def _show_series(facts: dict[str, Any]) -> None:
    listed = facts.pop("series")
    for each in listed:
        if "shape" in each:
            each["shape"] = console.shape_text(each["shape"])
    console.show_fields(options.drop_unset(facts))
    console.show_table([list(listed[0]), *([*map(str, each.values())] for each in listed)])


def _show_model(path: str, facts: dict[str, Any]) -> None:
    console.show(f"{path}: " + ", ".join(f"{d} opset {v}" for d, v in facts["opsets"].items()))
    for title in ("inputs", "outputs", "values"):
        if facts[title]:
            console.show(title)
            console.show_table([[v["name"], v["dtype"], _shape(v)] for v in facts[title]], "  ")
    if facts["notes"]:
        console.show("notes")
        console.show_table([[console.as_flags(note)] for note in facts["notes"]], "  ")


def _shape(value: dict[str, Any]) -> str:
    is_tensor = value["dtype"].partition(" ")[0] not in ("sequence", "optional", "map")
    return console.value_text(["..."] if value["shape"] is None else value["shape"]) * is_tensor


def _shorten(value: Any) -> str:
    text = console.value_text(value)
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "… (--json has it all)"
