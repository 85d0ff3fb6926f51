"""``batch``: one operation on many files."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from resamp.api import writing
from resamp.api.image import FilePath, Numbers, keywords_of
from resamp.api.many_files import Batch, NeedsRoom, for_files, most_workers
from resamp.api.opening import open_history
from resamp.api.report import Written
from resamp.core import settings
from resamp.core.arguments import one_of
from resamp.core.errors import ResampError
from resamp.formats.files import trees
from resamp.formats.files.registry import format_for, suffix_for
from resamp.options.files import InputOptions, OutputOptions
from resamp.options.operations import ClipOptions, ConvertOptions, ResizeOptions, WarpOptions
from resamp.options.values import parse_threads
from resamp.pipeline import machine
from resamp.pipeline.step import Operation
from resamp.steps.assembly import assemble_clip, assemble_resize, assemble_steps

# The batch itself sees to these, for all its files together.
_OF_THE_BATCH = ("format", "threads", "max_memory")


def batch(
    sources: Iterable[FilePath],
    out_dir: FilePath,
    *,
    resize: Mapping[str, Any] | None = None,
    warp: Mapping[str, Any] | None = None,
    clip: Mapping[str, Any] | None = None,
    convert: Mapping[str, Any] | None = None,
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
) -> Batch:
    """As a command with ``--out-dir``: many files, side by side. A bad one does not stop the rest.

    One of ``resize``, ``warp``, ``clip`` and ``convert`` has the keywords of that method of
    ``Image``. The further keywords are those of ``open`` and ``Image.write``. With ``recursive``, a
    folder stands for the images under it, whose tree is mirrored; of several, each keeps its name.
    """
    given = keywords_of(locals())
    ways = {"resize": resize, "warp": warp, "clip": clip, "convert": convert}
    way = one_of(ways, "what to do")
    if emit_onnx is not None:
        raise ResampError("`emit_onnx` writes one model, for one input: it excludes `out_dir`")
    reading = InputOptions({name: given.get(name) for name in InputOptions.declared}).given
    output = {name: given.get(name) for name in OutputOptions.declared if name not in _OF_THE_BATCH}
    plain, resuming = OutputOptions(output), OutputOptions(output | {"resume": True})
    threads = parse_threads("threads", threads)
    room = machine.available() // (2 * most_workers(threads))

    def carry_out(entry: trees.Entry, out: str, is_alone: bool) -> Written:
        history = open_history(entry.path, reading | dict(entry.reading)).then(operation, None)
        # Pictures are held whole, so those too large to be held side by side take turns.
        if not is_alone and 3 * (history.start.data.nbytes + history.data.nbytes) > room:
            raise NeedsRoom
        resumes = skip_existing and "resume" in format_for(out)[1].options
        return writing.write(history, out, resuming if resumes else plain)

    with settings.using(max_memory=max_memory, threads=threads):
        operation = _assemble(way, ways[way] or {}, trust_paths)
        return for_files(
            carry_out,
            sources,
            os.fspath(out_dir),
            recursive=recursive,
            suffix=None if format is None else suffix_for(format),
            skip_existing=skip_existing,
            overwrite=overwrite,
            threads=threads,
            # A budget or a cluster serves just one file.
            is_serial=bool(settings.current().max_memory or scheduler),
            series=series,
            shared_inputs=operation.files,
        )


def _assemble(way: str, keywords: Mapping[str, Any], trust_paths: bool) -> Operation:
    if way == "warp":
        from resamp.steps.warp_assembly import assemble_warp

        return assemble_warp(WarpOptions({"trust_paths": trust_paths, **keywords}))
    if way == "clip":
        return assemble_clip(ClipOptions(keywords))
    if way == "resize":
        return assemble_resize(ResizeOptions(keywords))
    ConvertOptions(keywords)  # It refuses a size, which a convert does not take.
    return assemble_steps(ResizeOptions(keywords))
