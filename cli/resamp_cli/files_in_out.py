"""What resize, gridsample and clip share: their files, and the flags about input and output."""

import inspect
from typing import Any

import click

import resamp
from resamp_cli import console, options

many_files = options.together(
    options.path(
        "--out-dir",
        "DIR",
        "Take every file named as an input, and write each result here under the same name.",
    ),
    options.switch(
        "-R --recursive", "With --out-dir: take every image under a folder, and mirror its tree."
    ),
    options.value(
        "--format", "SUFFIX", "The outputs' suffix, with --out-dir or with - for standard output."
    ),
    options.switch("--skip-existing", "With --out-dir: leave finished outputs alone."),
)
shared_options = options.together(
    click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="IN OUT"),
    options.value(
        "--nodata",
        "VALUE",
        "The stored value that marks missing samples, such as 0 or nan; they get no weight. "
        "none takes them as any value.  [default: the file's]",
    ),
    options.dtype,
    options.reading,
    options.level,
    options.writing,
    many_files,
    options.path("--emit-onnx", "FILE", "Also write the operation as an ONNX model."),
    options.value(
        "--max-memory",
        "SIZE",
        "Bound the process's peak memory, such as 400M or 2G; larger jobs run in tiles.  "
        "[default: half of what is free]",
    ),
    options.value(
        "--levels",
        "N|auto",
        "Write a pyramid of N levels, the full size included, to .ome.zarr or .ome.tif.",
    ),
    click.option(
        "--pyramid",
        type=click.Choice(("all", "xy", "iso"), False),
        help="The axes that --levels halves: all; not z; or z once the voxels are near cubic.  "
        "[default: iso for a Zarr store whose voxel size is known, else all]",
    ),
    options.value(
        "--chunks",
        "SIZE",
        "A Zarr output's chunks: 64, 256x256x32 (x first), z=32,y=256 or 1,32,256,256 "
        "(every axis).",
    ),
    click.option(
        "--zarr-version",
        type=click.Choice(("0.5", "0.4")),
        help="The OME-Zarr version to write.  [default: 0.5]",
    ),
    options.switch("--resume", "Finish an interrupted Zarr output of the same job."),
    options.value(
        "--scheduler", "ADDRESS", "Compute a Zarr output on the Dask cluster at tcp://HOST:PORT."
    ),
    options.threads,
    options.force,
    options.dry_run,
    options.as_json,
    options.quiet,
)


def carry_out(method: str, label: str, flags: dict[str, Any]) -> None:
    """Open each input, call this method of its image, and write the result."""
    flags = options.given(flags)
    paths, as_json = flags.pop("paths"), flags.pop("as_json")
    own = inspect.signature(getattr(resamp.Image, method)).parameters.keys() - {"threads"}
    reads = inspect.signature(resamp.open).parameters.keys()
    keywords = {name: flags[name] for name in own & flags.keys()}
    flags = {name: value for name, value in flags.items() if name in reads or name not in own}
    if "scheduler" in flags:
        import logging

        # Dask logs tracebacks for the faults that we report in a line.
        logging.disable(logging.CRITICAL)
        click.get_current_context().call_on_close(lambda: logging.disable(logging.NOTSET))
    if "out_dir" in flags:
        flags[method] = keywords
        with console.progress(label if flags["recursive"] else f"{label} {len(paths)} files"):
            batch = resamp.batch(map(options.piped, paths), **flags)
        return show_batch(batch._asdict(), flags["out_dir"], flags["dry_run"], as_json)
    for name in ("recursive", "skip_existing"):
        if flags.pop(name, None):
            raise click.UsageError(
                console.as_flags(f"`{name}` does not apply to one OUT: it needs `out_dir`")
            )
    if len(paths) != 2:
        count = "only one file is" if len(paths) == 1 else f"{len(paths)} files are"
        raise click.UsageError(f"{count} named: give IN and OUT, or any inputs and --out-dir DIR")
    reading = {n: flags.pop(n) for n in reads if n in flags}
    if paths[1] == "-" and as_json and not flags["dry_run"]:
        raise click.UsageError("--json and the image cannot share standard output: name an OUT")
    source, target = options.piped(paths[0]), options.piped(paths[1], "stdout")
    with console.progress(label):
        image = getattr(resamp.open(source, **reading), method)(**keywords)
        written = image.write(target, **flags)
    if as_json:
        console.show_json(written)
    elif flags["dry_run"]:
        console.show_fields(written.plan)
    else:
        console.say(console.as_flags(str(written)))


def show_batch(batch: dict[str, Any], folder: str, dry_run: bool, as_json: bool) -> None:
    causes = {path: console.explain(error) for path, error in batch["failed"].items()}
    failed = [{"path": p, "error": c if p in c else f"{p}: {c}"} for p, c in causes.items()]
    if as_json:
        console.show_json(batch | {"failed": failed})
    elif dry_run:
        for written in batch["results"]:
            console.show(console.as_flags(str(written)))
    for failure in failed:
        console.complain(f"error: {failure['error']}")
    verb = "would be written" if dry_run else "written"
    counts = {"skipped": len(batch["skipped"]), "failed": len(failed)}
    rest = "".join(f", {count} {what}" for what, count in counts.items() if count)
    total = len(batch["results"]) + sum(counts.values())
    if others := batch["passed_over"]:
        names = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
        rest += f"; passed over {len(others)}, as no image that is read: {names}"
    console.say(f"{len(batch['results'])} of {total} files {verb} to {folder}{rest}")
    if failed:
        raise click.exceptions.Exit(2)
