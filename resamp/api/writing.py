"""Carrying out an image's steps into a file, and the account of it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from resamp.core import description, settings
from resamp.core.arguments import choice
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS, MODES
from resamp.core.raster import Raster
from resamp.formats import zarr
from resamp.formats.contract import Fitted, WriteOptions
from resamp.formats.files.destination import Destination
from resamp.formats.files.ledger import Ledger, identity
from resamp.formats.io.atomic import atomic_file, check_target
from resamp.formats.io.folders import local_path
from resamp.pipeline import disk, palettes
from resamp.pipeline.pyramid import PYRAMIDS
from resamp.pipeline.tiler import Chain
from resamp.runtime.threads import checked_threads
from resamp.steps.job import Clipping
from resamp.steps.step import Step


class Written(dict[str, Any]):
    """What a command's ``--json`` prints. As text it is the command's line of success."""

    line: str
    # The rows that ``--dry-run`` prints.
    plan: dict[str, Any]

    def __str__(self) -> str:
        return self.line


def write(
    last: Step | Raster,
    name: str | None,
    original: str | None,
    inputs: Iterable[str],
    *,
    path: str | os.PathLike[str],
    overwrite: bool = True,
    threads: int | None = None,
    mode: str | None = None,
    max_memory: int | str | None = None,
    emit_onnx: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    **options: Any,
) -> Written:
    """``last`` is the last step, or an image that has none.

    It was opened by ``name``, from the path ``original``. ``inputs`` are read meanwhile.
    """
    step, path = last if isinstance(last, Step) else None, os.fspath(path)
    image = last.sketch.result if isinstance(last, Step) else last
    # A dry run harms nothing, so it may describe a job whose output is there already.
    overwrite, threads = overwrite or dry_run, checked_threads(threads)
    mode = choice("mode", mode or _pyramid_mode(image, step), MODES)
    if (pyramid := options.get("pyramid")) is not None:
        options["pyramid"] = choice("`pyramid`", str(pyramid).strip().lower(), PYRAMIDS)
        if options.get("levels") is None:
            raise ResampError("`pyramid` chooses what `levels` halves: give that too")
    chain = Chain(image.data)
    inputs = [*inputs, *filter(None, [chain.path])]
    if host := zarr.host_of(path):  # Its labels are no part of an image that is read meanwhile.
        inputs = [each for each in inputs if local_path(each) != local_path(host)]
    write_options = WriteOptions(path, overwrite, threads, mode, **options)
    destination = Destination(write_options, inputs, original or chain.path or None)
    if emit_onnx is not None:
        check_model_path(os.fspath(emit_onnx), [path, *inputs], overwrite)
        destination.claim(os.fspath(emit_onnx), "`emit_onnx`")
    # Temporary copies go beside the output: the system's folder for them is often in memory.
    scratch = settings.current().scratch or disk.nearest_folder(os.path.dirname(path))
    limits = {"max_memory": max_memory, "scheduler": destination.options.scheduler}
    fit = partial(_fitted, destination)
    with settings.using(threads=threads, scratch=scratch, **limits), ExitStack() as stack:
        if destination.format is zarr.FORMAT:
            from resamp.api import stores

            last = stores.as_labels(last) if host else last
            # An image that was made from another's parts may no longer lie under its labels.
            if name:
                last, fitted = stores.fitted_whole(last, fit, destination.keeps_private)
            else:
                last, fitted = fit(last)
            stores.check_replacing(path, fitted)
        else:
            last, fitted = fit(last)
        step = last if isinstance(last, Step) else None
        model = b"" if emit_onnx is None else model_bytes(step)
        if emit_onnx is not None and not dry_run:  # The model appears only if the image does.
            file = stack.enter_context(atomic_file(emit_onnx, overwrite))
            file.write(model)
            file.flush()
        if not dry_run:
            destination.write(fitted)
    storage = dict(fitted.storage) if dry_run else {}
    pyramid_mode = None if destination.options.levels in (None, 1) else mode
    return _account(name, path, step, image, fitted, storage, pyramid_mode)


def _fitted(destination: Destination, last: Step | Raster) -> tuple[Step | Raster, Fitted]:
    """The last step as it will be carried out, and its result as the format stores it."""
    if isinstance(last, Raster):
        return last, destination.fit(last)
    fitted = destination.fit(image := last.sketch.result)
    if fitted.image.scaling != image.scaling:
        # The file gets real values as floats, which must not be rounded to the stored type.
        last = last.giving(dtype := fitted.image.dtype)
        warn(f"the output has no scl_slope, so the real values are stored, as {dtype}")
    if last.job.result is not image:
        fitted = destination.fit(last.job.result)
    return last, fitted._replace(kept={*fitted.kept, "nodata"}) if _knows_nodata(last) else fitted


def _knows_nodata(step: Step) -> bool:
    """Whether the caller named the result's no-data value, and so need not hear of its loss."""
    value = step.job.result.metadata.nodata
    given = [each.operation.nodata for each in step.history]
    return value is not None and any(n == value or (n != n and value != value) for n in given)


def _pyramid_mode(image: Raster, step: Step | None) -> str:
    """That of the last step that has one, but never one that would mix labels or holes."""
    modes = ["linear", *filter(None, (each.sketch.mode for each in (step.history if step else ())))]
    if (image._is_label_map or palettes.has_codes(image)) and modes[-1] != "nearest":
        return "label"
    return "nearest" if "nodata" in image.metadata and FILTERS[modes[-1]].mixes else modes[-1]


def check_model_path(path: str, others: Iterable[str], overwrite: bool) -> None:
    others = list(others)
    if identity(path) in map(identity, others) or Ledger(others).readers_of(path):
        raise ResampError(f"`emit_onnx={path!r}` is an input or the output: rename it")
    check_target(path, overwrite)


def model_bytes(step: Step | None) -> bytes:
    if step is None:
        raise ResampError("the image has no steps to put in a model: resize, warp or clip it first")
    from resamp.graph.export.model import model_of

    return model_of([each.job for each in step.history]).SerializeToString()


def _long_axes(image: Raster) -> str:
    return "".join(axis for axis in image.axes if image.length(axis) > 1).replace("S", "C")


def _account(
    name: str | None,
    path: str,
    step: Step | None,
    image: Raster,
    fitted: Fitted,
    storage: Any,
    pyramid_mode: str | None,
) -> Written:
    jobs = [each.job for each in step.history] if step else []
    source, extra = jobs[0].source if jobs else image, [s for job in jobs for s in job.extra_steps]
    stored, operator, attributes, remark = fitted.image, None, {}, ""
    if source.metadata.axes_guessed and len(source.shape) > 2:
        remark = " (the axes are a guess; `layout` names them)"
    if jobs:
        last = jobs[-1].operation
        operator, given = jobs[-1].operator, last.attributes(len(source.shape))
        attributes = {key: value for key, value in given.items() if value is not None}
        if isinstance(last, Clipping):
            ends = ("open" if n is None else n if type(n) is int else f"{n:.7g}" for n in last[:2])
            remark = ", clipped to [{}, {}]".format(*ends)
        if attributes.get("to_layout") and _long_axes(jobs[-1].result) != _long_axes(stored):
            warn(f"this format stores the axes as {stored.axes}: for `to_layout`, write .npy")
    if source._is_label_map and "label" in (pyramid_mode, *(job.mode for job in jobs)):
        reason = "is declared" if source.metadata.labels else "is named and looks like"
        remark += f", in label mode, as it {reason} a label map"
    if paths := fitted.storage.get("images"):
        storage["images"], labels = paths, sum("labels" in each.split("/") for each in paths)
        remark += f", the first of {len(paths) - labels} images" * (len(paths) > labels + 1)
        remark += f", with {labels} label image{'s' * (labels > 1)}" * (labels > 0)
    if any(key in fitted.kept for key in stored.metadata.withheld or ()):
        remark += " (without its private fields; `keep_private=True` keeps them)"
    written = Written(
        input={"path": name, **description.facts(source)},
        output={"path": path, **description.facts(stored), **storage},
        operator=operator,
        attributes=attributes,
        extra_steps=extra,
    )
    written.line = f"{path}: {description.outline(source)} → {description.summary(stored)}{remark}"
    written.plan = {
        "input": f"{name}: {description.summary(source)}",
        "output": f"{path}: {description.summary(stored)}",
        "output shape": stored.shape,
        **storage,
        "operator": operator,
        **{f"  {key}": value for key, value in attributes.items()},
        **({"also": ", ".join(extra)} if extra else {}),
    }
    return written
