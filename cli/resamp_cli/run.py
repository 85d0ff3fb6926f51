"""``resamp run``: run an ONNX model on files."""

from typing import Any

import click

import resamp
from resamp_cli import console, files_in_out, options

TOLERANCE = click.FloatRange(0)
CHECKING = "Checking a model"


@options.command(
    "run",
    "resamp run preprocess.onnx -i photo.jpg -o out.npy",
    "resamp run resize.onnx -i x=photo.png -i scales=1,1,2.5,2.5 -o big.png --dtype uint8",
    "resamp run preprocess.onnx *.jpg --color rgb --out-dir tensors",
    "resamp run model.onnx -i photo.jpg --against onnxruntime",
    "resamp run model.onnx --test-data . --like onnxruntime",
)
@click.argument("model", metavar="MODEL", type=options.PATH)
@click.argument("further", metavar="[FILE]...", nargs=-1, type=options.PATH)
@options.path(
    "-i --input",
    "[NAME=]FILE",
    "An input: a picture, a volume, .npy, .npz, .pb, or numbers such as 1,1,2,2.",
    "inputs",
    multiple=True,
)
@options.path(
    "-o --output",
    "[NAME=]FILE",
    "Where an output or an inner value goes; an unnamed .npz takes all outputs.  "
    "[default: print a summary]",
    "outputs",
    multiple=True,
)
@options.value(
    "--channels",
    None,
    "Where the model has a picture's channels, if its shapes do not tell.",
    type=click.Choice(("first", "last"), case_sensitive=False),
)
@options.choice_flag("--color", "color", "Give pictures as RGB, as gray, or as a palette's codes.")
@options.switch(
    "--rescale",
    "Give pictures to a float input as 0..1, and with an integer --dtype map 0..1 back.",
)
@options.path(
    "--test-data",
    "DIR",
    "Run ONNX's test_data_set_* folders and compare; exit 1 if an output differs.",
    section=CHECKING,
)
@options.value(
    "--against",
    None,
    "Run each node there too, and name the first whose result differs; exit 1 if one does.",
    type=click.Choice(("onnxruntime",), case_sensitive=False),
    section=CHECKING,
)
@options.value(
    "--rtol",
    "R",
    "For --test-data and --against.  [default: 1e-3; integers 0]",
    type=TOLERANCE,
    section=CHECKING,
)
@options.value(
    "--atol",
    "A",
    "For the same.  [default: 1e-5 of the peak, more for 16-bit floats; integers 0]",
    type=TOLERANCE,
    section=CHECKING,
)
@options.switch("--profile", "Print each node's time, and what ran it.", section=CHECKING)
@options.for_models
@options.library_flags("convert", "dtype")
@options.reading
@options.library_flags("batch")
@options.library_flags("write", "overwrite", "quality", "compression", "keep_private", "format")
@options.library_flags("write", "threads", "dry_run")
@options.printing
def command(as_json: bool, further: tuple[str, ...], **flags: Any) -> None:
    """Run an ONNX model. The operators that resample, and Clip, use resamp's kernels.

    A picture or volume is fitted to the input that the model declares: batch axis, channels first
    or last, and type. Its values are not rescaled unless you ask. NAME= may be left out when the
    model has one input, or one output. With --out-dir, it runs once for each input that has no
    NAME=, and writes .npy, or .npz for several outputs.
    """
    if further and flags["out_dir"] is None:
        raise click.UsageError(f"{further[0]} needs -i or -o before it, or else --out-dir DIR")
    flags["inputs"] += further
    flags["files_from"] = flags["files_from"] and options.path_or_stream(flags["files_from"])
    with console.progress("running"):
        report = resamp.run_files(**flags)
    if flags["out_dir"] is not None:
        return files_in_out.show_batch(report, flags["out_dir"], flags["dry_run"], as_json)
    if as_json:
        console.show_json(report)
    elif "results" in report:
        console.show_table([_verdict_row(verdict) for verdict in report["results"]])
    elif "differs" in report:
        _show_comparison(report)
    elif flags["dry_run"] or not flags["outputs"]:
        console.show_table([_summary_row(facts) for facts in report["outputs"]])
    if "profile" in report and not as_json:
        _show_profile(report["profile"])
    if not report.get("passed", True):
        raise click.exceptions.Exit(1)


def _show_comparison(report: dict[str, Any]) -> None:
    if differs := report["differs"]:
        place = f"node {differs['node']!r} ({differs['operator']}) differs: "
        console.show(place * (differs["node"] is not None) + differs["detail"])
        if differs["note"]:
            console.show(console.as_flags(differs["note"]))
        return
    console.show(f"no node differs in onnxruntime; {report['compared']} compared")
    if report["skipped"]:
        console.show(f"not compared, as random or of another type: {', '.join(report['skipped'])}")
    for name, error in report["errors"].items():
        if error is not None:
            console.show(f"{name}: largest difference of the whole runs {error:.3g}")


def _verdict_row(verdict: dict[str, Any]) -> list[str]:
    outcome = "passed" if verdict["passed"] else "FAILED"
    return [verdict["data_set"], verdict["output"], outcome, verdict["detail"]]


def _summary_row(facts: dict[str, Any]) -> list[str]:
    shape = "" if facts["shape"] is None else f"[{', '.join(map(str, facts['shape']))}]"
    extent = ""
    if facts.get("min") is not None:
        extent = f"{console.value_text(facts['min'])} .. {console.value_text(facts['max'])}"
    if facts.get("nan"):
        extent += f" and {facts['nan']} NaN" if extent else "all NaN"
    return [facts["name"], shape, facts["dtype"], extent]


def _show_profile(records: list[dict[str, Any]]) -> None:
    engines = {"resamp": "resamp kernels", "reference": "NumPy", "control": "its graph"}
    rows = [["node", "operator", "run by", "calls", f"{'ms':>10}"]]
    for record in records:
        numbers = f"{record['calls']:5}", f"{record['ms']:10.3f}"
        rows.append([record["node"], record["op"], engines[record["engine"]], *numbers])
    console.show_table(rows)
