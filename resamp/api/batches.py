"""The function ``batch``, which applies one operation to many files."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from resamp.api import writing
from resamp.api.image import FilePath, Numbers, given_keywords
from resamp.api.many_files import (
    BatchResult,
    TooLargeToShareMemory,
    count_workers,
    run_on_each_file,
)
from resamp.api.opening import open_history
from resamp.api.report import WriteReport
from resamp.core import settings
from resamp.core.arguments import require_one_of
from resamp.core.errors import ResampError
from resamp.formats.files import trees
from resamp.formats.files.listing import FileList
from resamp.formats.files.naming import fill_placeholders, has_placeholders
from resamp.formats.files.registry import format_for, suffix_for
from resamp.formats.files.sources import is_path
from resamp.options.declaration import Options
from resamp.options.files import InputOptions, OutputOptions
from resamp.options.operations import ClipOptions, ConvertOptions, ResizeOptions, WarpOptions
from resamp.options.table import OPTIONS
from resamp.options.values import parse_threads
from resamp.options.viewing import ViewOptions
from resamp.pipeline import machine
from resamp.pipeline.step import Operation
from resamp.steps.assembly import assemble_clip, assemble_resize, assemble_steps

# The batch itself sees to these, for all its files together.
_OF_THE_BATCH = ("format", "threads", "max_memory")
_OPTIONS_OF: dict[str, type[Options]] = {
    "resize": ResizeOptions,
    "warp": WarpOptions,
    "clip": ClipOptions,
    "convert": ConvertOptions,
    "view": ViewOptions,
}


def batch(
    sources: Iterable[FilePath],
    out_dir: FilePath,
    *,
    resize: Mapping[str, Any] | None = None,
    warp: Mapping[str, Any] | None = None,
    clip: Mapping[str, Any] | None = None,
    convert: Mapping[str, Any] | None = None,
    view: Mapping[str, Any] | None = None,
    name: str | None = None,
    files_from: FileList | None = None,
    recursive: bool = False,
    skip_existing: bool = False,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool = True,
    level: int | str | None = None,
    trust_paths: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    keep_private: bool = False,
    quality: int | str | None = None,
    compression: str | int | None = None,
    levels: int | str | None = None,
    pyramid: str | None = None,
    chunks: Numbers | None = None,
    zarr_version: str | None = None,
    resume: bool = False,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    emit_onnx: None = None,
    dry_run: bool = False,
    threads: int | None = None,
) -> BatchResult:
    """Apply one operation to many files in parallel, as a command with ``--out-dir`` does.

    A bad file does not stop the rest. A path among the keywords may hold the placeholders
    ``{dir}``, ``{parent}``, ``{stem}`` and ``{series}``, which are filled in for each input.

    Parameters
    ----------
    sources : list of paths
        The inputs.
    out_dir : path
        The folder for the outputs.
    resize, warp, clip, convert, view : dict, optional
        Give one: the keywords for that method of ``Image``.
    name : str, optional
        The outputs' names without the suffix, such as ``"{parent}_{stem}"``.
    files_from : path or file, optional
        A text file with a further input on each line.
    recursive : bool
        Take every image under a folder, and mirror its tree.
    skip_existing : bool
        Leave finished outputs alone, and resume unfinished stores.
    series, layout, auto_orient, level, trust_paths : optional
        As in ``open``. With ``series="all"``, each series gets an output of its own.
    format : str, optional
        The outputs' suffix. By default each keeps its input's, and a view is a PNG.
    overwrite : bool
        Replace outputs that exist.
    keep_private, quality, compression, levels, pyramid, chunks, zarr_version : optional
        As in ``Image.write``.
    resume, max_memory, scheduler, dry_run, threads : optional
        As in ``Image.write``.
    emit_onnx : None
        Refused, since a model describes the job on one input.

    Returns
    -------
    named tuple
        ``results`` has the report of each output, ``skipped`` the inputs that were left alone,
        ``failed`` each failed input's error, and ``passed_over`` the files that are no image.

    Examples
    --------
    >>> done = resamp.batch(["examples/photo.png", "absent.png"], "small", resize={"size": "64x"})
    >>> len(done.results), list(done.failed)
    (1, ['absent.png'])
    """
    given = given_keywords(locals())
    ways = {"resize": resize, "warp": warp, "clip": clip, "convert": convert, "view": view}
    way = require_one_of(ways, "what to do")
    if emit_onnx is not None:
        raise ResampError("`emit_onnx` writes one model, for one input: it excludes `out_dir`")
    reading = InputOptions({key: given.get(key) for key in InputOptions.declared}).given
    output = {key: given.get(key) for key in OutputOptions.declared if key not in _OF_THE_BATCH}
    plain, resuming = OutputOptions(output), OutputOptions(output | {"resume": True})
    threads = parse_threads("threads", threads)
    room = machine.available_bytes() // (2 * count_workers(threads))

    def carry_out(entry: trees.BatchEntry, out: str, is_alone: bool) -> WriteReport:
        history = open_history(entry.path, entry.read_options).with_call(
            job.operation_for(entry), None
        )
        # Pictures are held whole, so those too large to be held side by side take turns.
        if not is_alone and 3 * (history.start.data.nbytes + history.data.nbytes) > room:
            raise TooLargeToShareMemory
        resumes = skip_existing and "resume" in format_for(out)[1].options
        return writing.write(history, out, resuming if resumes else plain)

    with settings.override(max_memory=max_memory, threads=threads):
        job = _Job(way, ways[way] or {}, trust_paths)
        format = "png" if format is None and way == "view" else format
        return run_on_each_file(
            carry_out,
            sources,
            os.fspath(out_dir),
            name=name,
            files_from=files_from,
            recursive=recursive,
            suffix=None if format is None else suffix_for(format),
            skip_existing=skip_existing,
            overwrite=overwrite,
            threads=threads,
            # A budget or a cluster serves just one file.
            is_serial=bool(settings.current().max_memory or scheduler),
            reading=reading,
            further_inputs=job.files_for,
        )


class _Job:
    """The operation that a batch applies to each input.

    The files that its options name are read once. If their paths have placeholders they are read
    for each input instead, and a bad one fails that input alone.
    """

    def __init__(self, way: str, keywords: Mapping[str, Any], trust_paths: bool) -> None:
        self._way, self._keywords = way, dict(keywords)
        if "trust_paths" in OPTIONS[way]:
            self._keywords.setdefault("trust_paths", trust_paths)
        _OPTIONS_OF[way](self._keywords)  # A mistyped option is refused once, for all inputs.
        self._file_options = [key for key in keywords if OPTIONS[way][key].names_files]
        is_shared = not any(has_placeholders(keywords[key]) for key in self._file_options)
        self._shared = _assemble(way, self._keywords) if is_shared else None

    def operation_for(self, entry: trees.BatchEntry) -> Operation:
        return self._shared or _assemble(self._way, self._keywords | self._filled(entry))

    def files_for(self, entry: trees.BatchEntry) -> Iterable[str]:
        """List the files that the steps will read beside this input, without opening them."""
        if self._shared:
            return self._shared.files
        filled = self._filled(entry)
        if self._way != "warp":
            return [os.fspath(each) for each in filled.values() if is_path(each)]
        from resamp.steps.warp_assembly import warp_input_paths

        return warp_input_paths(WarpOptions(filled))

    def _filled(self, entry: trees.BatchEntry) -> dict[str, Any]:
        return {key: fill_placeholders(self._keywords[key], entry) for key in self._file_options}


def _assemble(way: str, keywords: Mapping[str, Any]) -> Operation:
    """Make the steps of the ``Image`` method that has this name."""
    if way == "warp":
        from resamp.steps.warp_assembly import assemble_warp

        return assemble_warp(WarpOptions(keywords))
    if way == "view":
        from resamp.viewing.step import assemble_view

        return assemble_view(ViewOptions(keywords))
    if way == "clip":
        return assemble_clip(ClipOptions(keywords))
    return (assemble_resize if way == "resize" else assemble_steps)(ResizeOptions(keywords))
