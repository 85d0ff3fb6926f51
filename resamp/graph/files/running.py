"""Run a model from files to files, for ``resamp run``."""

import os
from collections.abc import Sequence
from typing import Any

from resamp.core.arguments import check_choice
from resamp.core.errors import ResampError
from resamp.formats.contract import WriteOptions
from resamp.graph.checking.against import RuntimeComparison
from resamp.graph.files.inputs import read_inputs, split_input_argument
from resamp.graph.files.outputs import OutputArgument, OutputFiles, summarise_output
from resamp.graph.running.model import Model
from resamp.graph.shapes.report import value_type
from resamp.options.files import OutputOptions
from resamp.options.operations import ConvertOptions


def run_on_files(
    model: Model,
    inputs: Sequence[str],
    outputs: Sequence[OutputArgument],
    *,
    channels: str | None = None,
    color: str | None = None,
    rescale: bool = False,
    dtype: str | None = None,
    series: int | str | None = None,
    layout: str | None = None,
    auto_orient: bool | None = None,
    trust_paths: bool = False,
    is_shallow: bool = False,
    keep_private: bool = False,
    quality: int | None = None,
    compression: str | None = None,
    overwrite: bool = False,
    profile: bool = False,
    dry_run: bool = False,
    comparison: RuntimeComparison | None = None,
) -> dict[str, Any]:
    """Read the inputs, run the model, write the outputs, and return what ``--json`` prints.

    The keywords are the flags of ``resamp run``. An output may name any value of the main graph.
    """
    if (profile or comparison) and dry_run:
        flag = "profile" if profile else "against"
        raise ResampError(f"`{flag}` does not apply to `dry_run`, which runs nothing")
    if inner := {name for name, _ in outputs}.intersection(model.value_names) - {*model.outputs}:
        model = model.with_extra_outputs(sorted(inner))
    channels = channels and check_choice("`channels`", channels, ("first", "last"))
    values = ConvertOptions({"color": color, "dtype": dtype})
    color, dtype = values.color, values.dtype
    read_options = {"layout": layout, "series": series, "auto_orient": auto_orient, "color": color}
    read_options |= {"trust_paths": trust_paths or None, "is_shallow": is_shallow or None}
    output = {"keep_private": keep_private, "quality": quality, "compression": compression}
    write_options = WriteOptions("", overwrite, **OutputOptions(output).given)
    paths = (split_input_argument(os.fspath(each), model.graph.inputs)[1] for each in inputs)
    input_paths = list(filter(os.path.exists, paths))
    files = OutputFiles(model, outputs, dtype, rescale, channels, write_options, input_paths)
    given = {name: value for name, value in read_options.items() if value is not None}
    fitted = read_inputs(model, list(map(os.fspath, inputs)), given, channels, rescale)
    if not any(fit.image for fit in fitted.values()):
        if channels and not files.destinations:
            raise ResampError("`channels` does not apply: no input or output is a picture")
        if rescale and not dtype:
            raise ResampError("`rescale` does not apply: no input is a picture, and no `dtype`")
    feeds = {name: fit.array for name, fit in fitted.items()}
    comparison_report, results = comparison.run(model, feeds) if comparison else ({}, {})
    if comparison_report.get("differs") and not (outputs or profile):
        return comparison_report
    findings = model.analyse_run(feeds)
    files.check(fitted, findings)
    if dry_run:
        return {
            "outputs": [
                summarise_output(n, value_type(findings.values[n])) for n in model.graph.outputs
            ]
        }
    results, timings = model.run_profiled(feeds) if profile else (results or model.run(feeds), [])
    files.write(results)
    report = {"outputs": [summarise_output(*item) for item in results.items()], **comparison_report}
    if profile:
        report["profile"] = [
            {
                "node": timing.node.name,
                "op": timing.node.proto.op_type,
                "engine": timing.engine,
                "calls": timing.calls,
                "ms": timing.seconds * 1e3,
            }
            for timing in timings
        ]
    return report
