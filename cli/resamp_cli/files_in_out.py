"""What the commands that turn an image into a file share: their flags, and running the job."""

from typing import Any

import click

import resamp
from resamp_cli import console, options


def flags_for(method: str) -> options.Decorator:
    """Declare the flags of a command that opens an image, calls this method and writes the
    result.
    """
    return options.combine_decorators(
        click.argument("paths", nargs=-1, type=options.PATH, metavar="IN OUT"),
        options.library_flags("open"),
        options.library_flags(method, without=tuple(resamp.OPTIONS["open"])),
        options.library_flags("batch"),
        options.library_flags("write"),
        options.printing,
    )


def run_job(method: str, label: str, flags: dict[str, Any]) -> None:
    """Open each input, call this method of its image, and write the result."""
    flags = options.drop_unset(flags)
    paths, as_json = flags.pop("paths", ()), flags.pop("as_json")
    own, reads = resamp.OPTIONS[method], resamp.OPTIONS["open"]
    keywords = {name: flags[name] for name in own if name in flags}
    flags = {name: value for name, value in flags.items() if name in reads or name not in own}
    if "out_dir" in flags:
        flags[method] = keywords
        if "files_from" in flags:
            flags["files_from"] = options.path_or_stream(flags["files_from"])
        elif not paths:
            raise click.UsageError("no input is named: name some, or give --files-from LIST")
        is_counted = not (flags["recursive"] or flags.keys() & {"files_from", "series"})
        with console.progress(f"{label} {len(paths)} files" if is_counted else label):
            batch = resamp.batch(map(options.path_or_stream, paths), **flags)
        return show_batch(batch._asdict(), flags["out_dir"], flags["dry_run"], as_json)
    for name in resamp.OPTIONS["batch"]:
        if flags.pop(name, None):
            raise click.UsageError(
                console.as_flags(f"`{name}` does not apply to one OUT: it needs `out_dir`")
            )
    if len(paths) != 2:
        count = {0: "no file is", 1: "only one file is"}.get(len(paths), f"{len(paths)} files are")
        raise click.UsageError(f"{count} named: give IN and OUT, or any inputs and --out-dir DIR")
    reading = {n: flags.pop(n) for n in reads if n in flags}
    if paths[1] == "-" and as_json and not flags["dry_run"]:
        raise click.UsageError("--json and the image cannot share standard output: name an OUT")
    source, target = options.path_or_stream(paths[0]), options.path_or_stream(paths[1], "stdout")
    with console.progress(label):
        with resamp.limits(flags.get("max_memory")):  # A crop to the foreground reads the values.
            image = getattr(resamp.open(source, **reading), method)(**keywords)
        written = image.write(target, **flags)
    if as_json:
        console.show_json(written)
    elif flags["dry_run"]:
        console.show_fields(written.plan)
    else:
        console.print_remark(console.as_flags(str(written)))


def show_batch(batch: dict[str, Any], folder: str, dry_run: bool, as_json: bool) -> None:
    """Print a batch's failures and its last line, and exit with 2 if any input failed."""
    causes = {path: console.describe_error(error) for path, error in batch["failed"].items()}
    failed = [{"path": p, "error": c if p in c else f"{p}: {c}"} for p, c in causes.items()]
    if as_json:
        console.show_json(batch | {"failed": failed})
    elif dry_run:
        for written in batch["results"]:
            console.show(console.as_flags(str(written)))
    for failure in failed:
        console.print_problem(f"error: {failure['error']}")
    verb = "would be written" if dry_run else "written"
    counts = {"skipped": len(batch["skipped"]), "failed": len(failed)}
    rest = "".join(f", {count} {what}" for what, count in counts.items() if count)
    total = len(batch["results"]) + sum(counts.values())
    if others := batch["passed_over"]:
        names = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
        rest += f"; passed over {len(others)}, as no image that is read: {names}"
    console.print_remark(f"{len(batch['results'])} of {total} files {verb} to {folder}{rest}")
    if failed:
        raise click.exceptions.Exit(2)
