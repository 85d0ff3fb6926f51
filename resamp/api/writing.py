"""Computes an image's steps into a file."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

from resamp.api import streams
from resamp.api.history import History
from resamp.api.report import WriteReport, make_report, modes_of
from resamp.core import settings
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS
from resamp.core.plan import path_of
from resamp.formats import zarr
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.files.destination import Destination
from resamp.formats.files.ledger import Ledger, file_identity
from resamp.formats.io.atomic import atomic_file, check_target
from resamp.formats.io.folders import local_path
from resamp.options.files import OutputOptions
from resamp.pipeline import disk, palettes
from resamp.steps.codes import as_label_codes


def write(
    history: History, target: streams.Target, options: OutputOptions, mode: str | None = None
) -> WriteReport:
    """Write an image to a path or a stream, and report on it.

    ``mode`` is the filter for a pyramid's levels, where that is not to follow from the steps.
    """
    history.refuse_changed_inputs()
    if not history.calls and (options.levels or palettes.has_colours(history.start)):
        history = history._replace(source=as_label_codes(history.with_label_guess()), colours=None)
    save = partial(_write_path, history, options, mode or _pyramid_mode(history))
    return streams.write(save, target, options.format, bool(options.dry_run))


def _write_path(
    history: History, options: OutputOptions, mode: str, path: str, has_side_files: bool
) -> WriteReport:
    """Check the destination, convert the image for its format, and write it within the limits."""
    if options.pyramid and options.levels is None:
        raise ResampError("`pyramid` chooses what `levels` halves: give that too")
    # A dry run harms nothing, so it may describe a job whose output is there already.
    dry_run = bool(options.dry_run)
    overwrite = options.overwrite is not False or dry_run
    read_path = path_of(history.outline().data)
    inputs = [*history.inputs, *filter(None, [read_path])]
    if host := zarr.parent_image_of(
        path
    ):  # Its labels are no part of an image that is read meanwhile.
        inputs = [each for each in inputs if local_path(each) != local_path(host)]
    own = {name: options.given[name] for name in options.given.keys() & WriteOptions._fields}
    own |= {"overwrite": overwrite, "mode": mode, "has_side_files": has_side_files}
    destination = Destination(WriteOptions(path, **own), inputs, history.path or read_path or None)
    model_path = None if options.emit_onnx is None else os.fspath(options.emit_onnx)
    if model_path is not None:
        check_model_path(model_path, [path, *inputs], overwrite)
        destination.claim(model_path, "`emit_onnx`")
    # Temporary copies go beside the output: the system's folder for them is often in memory.
    scratch = settings.current().scratch or disk.nearest_folder(os.path.dirname(path))
    limits = {"max_memory": options.max_memory, "scheduler": options.scheduler}
    with (
        settings.override(threads=options.threads, scratch=scratch, **limits),
        ExitStack() as stack,
    ):
        fit = partial(_fit, destination)
        if destination.format is zarr.FORMAT:
            from resamp.api import stores

            history, fitted = stores.fit_store(history, fit, destination, is_labels=bool(host))
        else:
            history, fitted = fit(history)
        if model_path is not None:
            model = serialise_model(history)
            if not dry_run:  # The model appears only if the image does.
                file = stack.enter_context(atomic_file(model_path, overwrite))
                file.write(model)
                file.flush()
        if not dry_run:
            destination.write(fitted)
    return make_report(
        history, path, fitted, dry_run, None if options.levels in (None, 1) else mode
    )


def _fit(destination: Destination, history: History) -> tuple[History, FittedImage]:
    """Convert the result to what the format stores, and return the steps as they will be carried
    out.

    What the format cannot hold is refused before any pass over the values.
    """
    fitted = destination.fit(outline := history.outline())
    if not history.calls:
        return history, fitted
    if fitted.image.scaling != outline.scaling:
        # The file gets real values as floats, which must not be rounded to the stored type.
        history = history.with_dtype(fitted.image.dtype)
        warn(f"the output has no scl_slope, so the real values are stored, as {fitted.image.dtype}")
    if (result := history.result()) is not outline:
        fitted = destination.fit(result)
    # A caller who named the no-data value need not hear of its loss.
    value, named = result.metadata.nodata, [call.operation.nodata for call in history.calls]
    if value is not None and any(n == value or (n != n and value != value) for n in named):
        fitted = fitted._replace(kept={*fitted.kept, "nodata"})
    return history, fitted


def _pyramid_mode(history: History) -> str:
    """Choose the filter for a pyramid: the last step's, but never one that blends labels or
    no-data.
    """
    image, mode = history.outline(), ["linear", *modes_of(history)][-1]
    if (image.is_label_map or palettes.has_codes(image)) and mode != "nearest":
        return "label"
    return "nearest" if "nodata" in image.metadata and FILTERS[mode].is_blending else mode


def check_model_path(path: str, others: Iterable[str], overwrite: bool) -> None:
    """Refuse a path for the exported model that is one of the job's other files, or is taken."""
    others = list(others)
    if file_identity(path) in map(file_identity, others) or Ledger(others).inputs_using(path):
        raise ResampError(f"`emit_onnx={path!r}` is an input or the output: rename it")
    check_target(path, overwrite)


def serialise_model(history: History) -> bytes:
    """Export all of an image's steps as one serialised ONNX model."""
    if not history.calls:
        raise ResampError("the image has no steps to put in a model: resize, warp or clip it first")
    from resamp.graph.export.model import export_model

    history.measure()
    stages = [each for call in history.calls for each in call.pipeline.applied_stages()]
    return export_model(stages).SerializeToString()
