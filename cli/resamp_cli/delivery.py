"""How a result reaches OUT: the memory budget, the cluster, pyramids and Zarr's options."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import resamp
from resamp.core.errors import ResampError

if TYPE_CHECKING:
    from resamp.core.raster import Raster

# Measured data hardly ever compress further than the first; labels and masks than the second.
USUAL_COMPRESSION, BEST_COMPRESSION = 10, 200

# The output formats that each flag applies to.
APPLIES_TO = {
    "scheduler": ("Zarr",),
    "levels": ("Zarr", "TIFF"),
    "chunks": ("Zarr",),
    "resume": ("Zarr",),
    "zarr_version": ("Zarr",),
}


class Delivery(NamedTuple):
    max_memory: int | None = None
    scheduler: str | None = None
    levels: int | str | None = None
    chunks: str | None = None
    resume: bool | None = None
    zarr_version: str | None = None

    @contextmanager
    def limits(
        self, out: str | None = None, report: Callable[[int, int], None] | None = None
    ) -> Iterator[None]:
        """The budget, the cluster and the progress report, for all the work inside."""
        from resamp.streaming.budget import on_cluster
        from resamp.streaming.disk import nearest_folder

        # Temporary copies go beside the output: the system's folder for them is often in memory.
        scratch = out and nearest_folder(os.path.dirname(os.path.abspath(out)))
        with ExitStack() as stack:
            if self.scheduler is not None:
                import logging

                # Dask logs tracebacks for the faults that we report in a line.
                stack.callback(logging.disable, logging.root.manager.disable)
                logging.disable(logging.CRITICAL)
                stack.enter_context(on_cluster(self.scheduler))
            with resamp.limits(self.max_memory, progress=report, scratch=scratch):
                yield

    def check(self, out: str, inputs: Iterable[str | None] = (), force: bool = False) -> None:
        """Refuse what is wrong with OUT, before any input is opened."""
        from resamp import formats
        from resamp.formats.common import folders

        folders.refuse_overlap(out, [source for source in inputs if source])
        name = formats.format_for(out).name
        for option, names in APPLIES_TO.items():
            if getattr(self, option) is not None and name not in names:
                suffixes = ".ome.zarr or .ome.tif" if "TIFF" in names else ".ome.zarr"
                raise ResampError(
                    f"--{option.replace('_', '-')} does not apply to {name} output: "
                    f"drop it, or write {suffixes}"
                )
        if name == "Zarr":
            from resamp.formats.zarr.staging import check_target

            check_target(out, overwrite=force, resume=bool(self.resume))
        elif name == "slices":
            from resamp.formats.slices.writer import check_target as check_folder

            check_folder(out)
        elif os.path.lexists(out) and not force:
            raise ResampError(f"{out} exists already: add --force to replace it")

    def deliver(
        self, image: Raster, out: str, mode: str = "linear", force: bool = False, **writing: Any
    ) -> None:
        """Compute the image and write it. ``mode`` is how a pyramid's levels are made."""
        from resamp import formats

        if not self.resume:
            _check_disk(out, image.data.nbytes, hopeful=force or mode == "label")
        formats.write(out, image, overwrite=force, **self._write_options(mode), **writing)

    def describe(self, image: Raster, out: str) -> dict[str, Any]:
        """What --dry-run adds for a Zarr output: its levels, and how they are cut."""
        from resamp import formats

        if formats.format_for(out).name != "Zarr":
            return {}
        from resamp.formats.zarr.layout import describe

        return describe(formats.check_output(out, image), self.levels, self.chunks)

    def _write_options(self, mode: str) -> dict[str, Any]:
        names = ("levels", "chunks", "resume", "zarr_version")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return given | ({"mode": mode} if self.levels is not None else {})


def _check_disk(out: str, nbytes: int, hopeful: bool) -> None:
    """The loose check, for any format; one that does not compress makes an exact one itself."""
    from resamp.streaming import budget, disk

    what = f"an output of {budget.size_text(nbytes)}, even if compressed {BEST_COMPRESSION} to 1,"
    disk.require_disk(out, nbytes // BEST_COMPRESSION, what)
    if hopeful or nbytes < budget.SMALL:
        return
    free = disk.free_disk(folder := disk.nearest_folder(out))
    if nbytes // USUAL_COMPRESSION > free:
        raise ResampError(
            f"an output of {budget.size_text(nbytes)} is too large for the disk, as {folder} has "
            f"{budget.size_text(free)} free: write elsewhere, or add --force if it compresses well"
        )


def _memory(ctx: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None or ctx.resilient_parsing:
        return None
    from resamp.streaming.budget import parse_size

    try:
        return parse_size(text)
    except ResampError as error:
        raise click.BadParameter(str(error)) from None


def _levels(ctx: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    if text is None:
        return None
    if text.strip().lower() == "auto":
        return "auto"
    if not text.strip().isdecimal() or len(text) > 4 or int(text) < 1:
        raise click.BadParameter(f"{text!r} is not a number of levels: use 1 or more, or auto")
    return int(text)


_OPTIONS = (
    click.option(
        "--max-memory",
        metavar="SIZE",
        callback=_memory,
        help="Bound the process's peak memory, such as 400M or 2G; larger jobs run in tiles.  "
        "[default: half of what is free]",
    ),
    click.option(
        "--levels",
        metavar="N|auto",
        callback=_levels,
        help="Write a pyramid of N levels, the full size included, to .ome.zarr or .ome.tif.",
    ),
    click.option(
        "--chunks",
        metavar="SIZE",
        help="A Zarr output's chunks: 64, 256x256x32 (x first), z=32,y=256 or 1,32,256,256 "
        "(every axis).",
    ),
    click.option(
        "--zarr-version",
        type=click.Choice(("0.5", "0.4")),
        help="The OME-Zarr version to write.  [default: 0.5]",
    ),
    click.option(
        "--resume", is_flag=True, help="Finish an interrupted Zarr output of the same job."
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Compute a Zarr output on the Dask cluster at tcp://HOST:PORT.",
    ),
)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags; the command gets them as one keyword argument, ``delivery``."""

    @functools.wraps(command)
    def gathered(*arguments: Any, **keywords: Any) -> Any:
        given = {name: keywords.pop(name) for name in Delivery._fields}
        given["resume"] = given["resume"] or None
        return command(*arguments, delivery=Delivery(**given), **keywords)

    decorated: Callable[..., Any] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
