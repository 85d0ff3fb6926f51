"""The function ``info``, which describes a file."""

import re
from collections.abc import Sequence
from typing import Any

from resamp.api.models import infer_shapes, parse_input_shapes
from resamp.api.tensor_files import is_tensor_file, open_tensor_file
from resamp.core import description, levels
from resamp.core.errors import ResampError
from resamp.formats.common.series import SeveralSeries
from resamp.formats.files.registry import detect_format, select_level
from resamp.formats.files.sources import Source, is_path, name_of, open_source
from resamp.options.values import ALL
from resamp.pipeline import palettes

MODEL_SUFFIXES = (
    *(".onnx", ".pb", ".onnxtxt", ".onnxtext", ".onnxjson", ".json"),
    *(".textproto", ".txtpb", ".pbtxt", ".prototxt"),
)


def info(
    source: Source,
    *,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool | None = None,
    level: int | str | None = None,
    trust_paths: bool = False,
    input_shape: str | Sequence[str] = (),
    like: str | None = None,
    unlimited: bool = False,
) -> dict[str, Any]:
    """Describe a picture, a volume or an ONNX model, without reading any pixels.

    Parameters
    ----------
    source : path, bytes or binary file
        What to describe.
    series, layout, auto_orient, level, trust_paths : optional
        For an image, as in ``open``.
    input_shape : str or list of str
        For a model, the shapes that settle its symbols, each as ``"[NAME=]1,3,H,W"``.
    like, unlimited : optional
        For a model, as in ``load_model``.

    Returns
    -------
    dict
        What ``resamp info --json`` prints.

    Examples
    --------
    >>> facts = resamp.info("examples/brain.nii.gz")
    >>> facts["format"], facts["axes"], facts["shape"]
    ('NIfTI', 'ZYX', [40, 80, 72])
    """
    path, is_tensor = name_of(source), is_tensor_file(source)
    if is_path(source) and not is_tensor and detect_format(path) is None and _is_model(path):
        if (series, layout, auto_orient, level) != (None,) * 4:
            raise ResampError(
                "`level`, `layout`, `series` and `auto_orient=False` do not apply to a model"
            )
        return _model_facts(path, input_shape, like, unlimited)
    reading: dict[str, Any] = {
        "series": None if series == ALL else series,
        "layout": layout,
        "auto_orient": auto_orient is not False,
        "trust_paths": trust_paths,
    }
    try:
        image = (open_tensor_file if is_tensor else open_source)(source, **reading)
    except SeveralSeries as several:
        found = detect_format(path) if is_path(source) else None
        return {"path": path, "format": found and found.name, "series": several.series}
    if input_shape or like or unlimited:
        raise ResampError(
            f"`input_shape`, `like` and `unlimited=True` need a model; {path} is an image"
        )
    coded = palettes.as_codes(image)
    listed = description.level_facts(image, levels.stored_levels(coded))
    image = palettes.as_colours(select_level(coded, level, path))
    details = description.metadata_facts(image.metadata)
    facts = {"path": path, "format": details.pop("format"), **description.image_facts(image)}
    return facts | ({"levels": listed} if listed[1:] else {}) | {"metadata": details}


def _is_model(path: str) -> bool:
    """Whether a file that is no image is an ONNX model, by its suffix or its first bytes."""
    if path.lower().endswith(MODEL_SUFFIXES):
        return True
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    # Every form has the IR version first: as field 1 in binary, and by name in the text forms.
    is_binary = re.match(rb"\x08[\x01-\x20][\x12-\x42]", start)
    return bool(is_binary or re.search(rb"ir_?[vV]ersion", start.replace(b"\0", b"")))


def _model_facts(
    path: str, texts: str | Sequence[str], like: str | None, unlimited: bool
) -> dict[str, Any]:
    shapes = infer_shapes(path, parse_input_shapes(texts), like=like, unlimited=unlimited)
    inner = {n: v for n, v in shapes.items() if n not in shapes.inputs and n not in shapes.outputs}
    sections = {"inputs": shapes.inputs, "outputs": shapes.outputs, "values": inner}
    listed = {
        title: [
            {"name": name, "dtype": v.type_name, "shape": None if v.shape is None else [*v.shape]}
            for name, v in values.items()
        ]
        for title, values in sections.items()
    }
    return {"opsets": shapes.opsets, **listed, "notes": shapes.notes}
