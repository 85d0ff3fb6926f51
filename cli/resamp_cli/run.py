"""``resamp run``: run an ONNX model on files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from resamp.core.errors import ResampError
from resamp_cli import console, model_info, options

if TYPE_CHECKING:
    from resamp.graph.execution import Timing
    from resamp.graph.model import Model

TOLERANCE = click.FloatRange(0)


@click.command(
    "run",
    epilog=options.examples(
        "resamp run preprocess.onnx -i photo.jpg -o out.npy",
        "resamp run resize.onnx -i x=photo.png -i scales=1,1,2.5,2.5 -o big.png --dtype uint8",
        "resamp run model.onnx --test-data . --like onnxruntime",
    ),
)
@click.argument("model_path", metavar="MODEL", type=options.PATH)
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    type=options.PATH,
    metavar="[NAME=]FILE",
    help="An input: a picture, a volume, .npy, .npz, .pb, or numbers such as 1,1,2,2.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=options.PATH,
    metavar="[NAME=]FILE",
    help="Where an output goes; an unnamed .npz takes all.  [default: print a summary]",
)
@click.option(
    "--channels",
    type=options.choice("first", "last"),
    help="Where the model has a picture's channels, if its shapes do not tell.",
)
@click.option(
    "--rescale",
    is_flag=True,
    help="Give pictures to a float input as 0..1, and with an integer --dtype map 0..1 back.",
)
@click.option(
    "--test-data",
    type=options.PATH,
    metavar="DIR",
    help="Run ONNX's test_data_set_* folders and compare; exit 1 if an output differs.",
)
@click.option(
    "--rtol", type=TOLERANCE, metavar="R", help="For --test-data.  [default: 1e-3; integers 0]"
)
@click.option(
    "--atol",
    type=TOLERANCE,
    metavar="A",
    help="For --test-data.  [default: 1e-5 of the peak; integers 0]",
)
@click.option("--profile", is_flag=True, help="Print each node's time, and what ran it.")
@model_info.like
@model_info.no_limits
@options.dtype
@options.reading
@options.writing
@options.threads
@options.force
@options.dry_run
@options.as_json
@options.quiet
def command(
    model_path: str,
    test_data: str | None,
    rtol: float | None,
    atol: float | None,
    like: str | None,
    no_limits: bool,
    threads: int | None,
    as_json: bool,
    **for_files: Any,
) -> None:
    """Run an ONNX model. Resize, Upsample, GridSample, AffineGrid and Clip use resamp's kernels.

    A picture or volume is fitted to the input that the model declares: batch axis, channels first
    or last, and type. Its values are not rescaled unless you ask. NAME= may be left out when the
    model has one input, or one output.
    """
    if test_data is None and (rtol is not None or atol is not None):
        raise ResampError("--rtol and --atol apply only to --test-data")
    if test_data is not None and (given := [name for name, value in for_files.items() if value]):
        name = given[0]
        flag = next(iter(for_files[name])) if name in ("reading", "writing") else name
        flag = {"inputs": "input", "outputs": "output"}.get(flag, flag).replace("_", "-")
        raise ResampError(f"--{flag} does not apply to --test-data, which has its own files")

    from resamp.graph import load_model

    model = load_model(model_path, like=like, threads=threads, unlimited=no_limits)
    if test_data is None:
        _run_on_files(model, as_json=as_json, threads=threads, **for_files)
    else:
        _run_test_data(model, Path(test_data), rtol, atol, as_json)


def _run_on_files(
    model: Model,
    *,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    channels: str | None,
    rescale: bool,
    profile: bool,
    dtype: str | None,
    reading: dict[str, Any],
    writing: dict[str, Any],
    threads: int | None,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    from resamp.graph.report import value_type
    from resamp_cli.run_inputs import read_inputs
    from resamp_cli.run_outputs import Outputs, summary

    if profile and dry_run:
        raise ResampError("--profile does not apply to --dry-run, which runs nothing")
    files = Outputs(model, outputs, dtype, rescale, channels, writing, threads, force)
    fitted = read_inputs(model, inputs, reading, channels, rescale)
    if not any(fit.image for fit in fitted.values()):
        if channels and not files.has_pictures:
            raise ResampError("--channels does not apply: no input or output is a picture")
        if rescale and not dtype:
            raise ResampError("--rescale does not apply: no input is a picture, and no --dtype")
    feeds = {name: fit.array for name, fit in fitted.items()}
    findings = model.foreseen(feeds)
    files.check(fitted, findings)

    timings: list[Timing] = []
    if dry_run:
        results = {name: value_type(findings.values[name]) for name in model.outputs}
    else:
        with console.progress("running"):
            results, timings = model.profiled(feeds) if profile else (model.run(feeds), [])
            files.write(results)
    if as_json:
        report: dict[str, Any] = {"outputs": [summary(*item) for item in results.items()]}
        if profile:
            report["profile"] = [_timing_record(timing) for timing in timings]
        console.show_json(report)
        return
    if dry_run or not outputs:
        model_info.show_table([_summary_row(summary(*item)) for item in results.items()])
    if profile:
        _show_profile(timings)


def _summary_row(facts: dict[str, Any]) -> list[str]:
    shape = "" if facts["shape"] is None else f"[{', '.join(map(str, facts['shape']))}]"
    extent = ""
    if facts.get("min") is not None:
        extent = f"{console.value_text(facts['min'])} .. {console.value_text(facts['max'])}"
    if facts.get("nan"):
        extent += f" and {facts['nan']} NaN" if extent else "all NaN"
    return [facts["name"], shape, facts["dtype"], extent]


def _timing_record(timing: Timing) -> dict[str, Any]:
    return {
        "node": timing.node.name,
        "op": timing.node.proto.op_type,
        "engine": timing.engine,
        "calls": timing.calls,
        "ms": timing.seconds * 1000,
    }


def _show_profile(timings: list[Timing]) -> None:
    engines = {"resamp": "resamp kernels", "reference": "onnx reference", "control": "its graph"}
    rows = [["node", "operator", "run by", "calls", f"{'ms':>10}"]]
    for record in map(_timing_record, timings):
        numbers = f"{record['calls']:5}", f"{record['ms']:10.3f}"
        rows.append([record["node"], record["op"], engines[record["engine"]], *numbers])
    model_info.show_table(rows)


def _run_test_data(
    model: Model, folder: Path, rtol: float | None, atol: float | None, as_json: bool
) -> None:
    from dataclasses import asdict

    from resamp.graph.data_sets import compare_data_sets

    verdicts = list(compare_data_sets(model, folder, rtol, atol))
    passed = all(verdict.passed for verdict in verdicts)
    if as_json:
        console.show_json({"passed": passed, "results": [asdict(v) for v in verdicts]})
    else:
        model_info.show_table(
            [[v.data_set, v.output, "passed" if v.passed else "FAILED", v.detail] for v in verdicts]
        )
    if not passed:
        raise click.exceptions.Exit(1)
