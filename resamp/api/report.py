"""The report of a write: its line of success, its JSON, and what a dry run prints."""

from typing import Any

from resamp.api.history import History
from resamp.core import description
from resamp.core.errors import warn
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage
from resamp.pipeline.planning import Pipeline
from resamp.pipeline.step import PixelStep


class WriteReport(dict[str, Any]):
    """The report of a write. As a dictionary it is what ``--json`` prints, and as text the line of
    success.
    """

    def __init__(self, facts: dict[str, Any], line: str, plan: dict[str, Any]) -> None:
        """``plan`` has the rows that ``--dry-run`` prints."""
        super().__init__(facts)
        self.line, self.plan = line, plan

    def __str__(self) -> str:
        return self.line


def modes_of(history: History) -> list[str]:
    """List the filters of the steps that resample, in their order."""
    stages = (stage for call in history.calls for stage in call.pipeline.stages)
    modes = (each.step.mode_of(each) for each in stages if isinstance(each.step, PixelStep))
    return list(filter(None, modes))


def make_report(
    history: History, path: str, fitted: FittedImage, is_dry_run: bool, pyramid_mode: str | None
) -> WriteReport:
    """Describe a finished or a dry write. ``fitted`` is the image as its format stores it."""
    source, stored, name = history.start, fitted.image, history.name
    operator, attributes = (
        _operator_and_attributes(history.calls[-1].pipeline) if history.calls else (None, {})
    )
    stages = [stage for call in history.calls for stage in call.pipeline.stages]
    notes = list(dict.fromkeys(note for stage in stages for note in stage.notes))
    if "to_layout" in attributes and _long_axes(history.outline()) != _long_axes(stored):
        warn(f"this format stores the axes as {stored.axes}: for `to_layout`, write .npy")
    storage = dict(fitted.storage) if is_dry_run else {}
    if images := fitted.storage.get("images"):
        storage["images"] = images
    is_label_mode = source.is_label_map and "label" in (pyramid_mode, *modes_of(history))
    remark = _closing_remarks(
        source, fitted, attributes if operator == "Clip" else {}, is_label_mode
    )
    summary = description.summary_text(stored)
    facts = {
        "input": {"path": name, **description.image_facts(source)},
        "output": {"path": path, **description.image_facts(stored), **storage},
        "operator": operator,
        "attributes": attributes,
        "extra_steps": notes,
    }
    plan = {
        "input": f"{name}: {description.summary_text(source)}",
        "output": f"{path}: {summary}",
        "output shape": stored.shape,
        **storage,
        "operator": operator,
        **{f"  {key}": value for key, value in attributes.items()},
        **({"also": ", ".join(notes)} if notes else {}),
    }
    return WriteReport(facts, f"{path}: {description.array_text(source)} → {summary}{remark}", plan)


def _operator_and_attributes(pipeline: Pipeline) -> tuple[str | None, dict[str, Any]]:
    """Find the ONNX operator at the heart of a call, and the attributes of all its steps."""
    operator: str | None = None
    attributes: dict[str, Any] = {}
    for stage in pipeline.stages:
        if isinstance(step := stage.step, PixelStep):
            operator, own = operator or step.operator, step.attributes(stage)
        else:
            own = step.attributes()
        attributes |= {key: value for key, value in own.items() if value is not None}
    return operator, attributes


def _closing_remarks(
    source: Raster, fitted: FittedImage, bounds: dict[str, Any], is_label_mode: bool
) -> str:
    """Write the end of the line of success: what was guessed, clipped, left out or written
    besides.
    """
    remark = ""
    if source.metadata.axes_guessed and len(source.shape) > 2:
        remark = " (the axes are a guess; `layout` names them)"
    if bounds and not isinstance(bounds.get("min"), list):
        remark = (
            f", clipped to [{_bound_text(bounds.get('min'))}, {_bound_text(bounds.get('max'))}]"
        )
    if is_label_mode:
        reason = "is declared" if source.metadata.labels else "is named and looks like"
        remark += f", in label mode, as it {reason} a label map"
    if paths := fitted.storage.get("images"):
        labels = sum("labels" in each.split("/") for each in paths)
        if len(paths) > labels + 1:
            remark += f", the first of {len(paths) - labels} images"
        if labels:
            remark += f", with {labels} label image{'s' * (labels > 1)}"
    if any(key in fitted.kept for key in fitted.image.metadata.withheld or ()):
        remark += " (without its private fields; `keep_private=True` keeps them)"
    return remark


def _bound_text(bound: float | None) -> str:
    return "open" if bound is None else str(bound) if type(bound) is int else f"{bound:.7g}"


def _long_axes(image: Raster) -> str:
    """Return the letters of the axes that are longer than 1, with samples counted as channels."""
    return "".join(axis for axis in image.axes if image.length(axis) > 1).replace("S", "C")
