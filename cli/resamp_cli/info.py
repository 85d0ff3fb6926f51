"""``resamp info``."""

from __future__ import annotations

from typing import Any

import click

from resamp.core.errors import ResampError
from resamp_cli import console, options
from resamp_cli.model_info import is_model, model_options, show_model

LONGEST_TEXT = 160


@click.command(
    "info",
    epilog=options.examples(
        "resamp info brain.nii.gz",
        "resamp info cells.ome.tif --json",
        "resamp info preprocess.onnx --input-shape 1,480,640,3",
    ),
)
@click.argument("path", type=options.PATH, metavar="FILE")
@options.reading
@model_options
@options.as_json
@options.quiet
def command(path: str, reading: dict[str, Any], as_json: bool, **for_model: Any) -> None:
    """Describe a picture, a volume or an ONNX model.

    The shape is in array order, as the axes say. Spacing and origin are x first.
    """
    from resamp import formats
    from resamp.core import metadata
    from resamp_cli.report import image_facts

    if formats.detect(path) is None and is_model(path):
        if reading:
            raise ResampError("--layout, --series and --no-auto-orient do not apply to a model")
        return show_model(path, as_json=as_json, **for_model)
    image = formats.open_image(path, **reading)
    if any(for_model.values()):
        raise ResampError(f"--input-shape, --like and --no-limits need a model; {path} is an image")
    facts = {"path": path, "format": image.metadata.get("format"), **image_facts(image)}
    details = {key: value for key, value in metadata.describe(image).items() if key not in facts}
    if as_json:
        return console.show_json(facts | {"metadata": details})
    facts["shape"] = console.shape_text(image.data.shape)
    lines = {name: value for name, value in (facts | details).items() if value is not None}
    console.show_fields({name: _shortened(value) for name, value in lines.items()})


def _shortened(value: Any) -> str:
    text = console.value_text(value)
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "… (--json has it all)"
