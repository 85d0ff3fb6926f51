"""``resamp fix``: rewrite the nodes of an ONNX model on which runtimes disagree."""

from typing import Any

import click

import resamp
from resamp_cli import console, options


@options.command(
    "fix",
    "resamp fix model.onnx portable.onnx",
    "resamp fix model.onnx portable.onnx --like torch --input-shape 1,3,480,640",
)
@click.argument("model", metavar="MODEL", type=options.PATH)
@click.argument("out", metavar="OUT", type=options.PATH)
@options.value(
    "--like",
    None,
    "Whose result the rewritten nodes give.  [default: onnx, the exact one]",
    type=click.Choice((*resamp.CHOICES["model_like"], "torch"), case_sensitive=False),
    section="Models",
)
@options.input_shape
@options.no_limits
@options.library_flags("write", "overwrite")
@options.printing
def command(model: str, out: str, as_json: bool, **flags: Any) -> None:
    """Rewrite each node that has a portability note, so that runtimes agree on it.

    The opset, the names and the other nodes are kept. The exit status is 1 if a noted node could
    not be rewritten; the others are, and OUT is written.
    """
    report = resamp.fix_file(model, out, **flags)
    if as_json:
        console.show_json(report)
    else:
        for each in report["changed"]:
            console.show(f"node {each['node']!r} ({each['operator']}) is now {each['now']}")
        for each in report["left"]:
            reason = console.as_flags(each["reason"])
            console.show(f"node {each['node']!r} ({each['operator']}) is left as it was: {reason}")
        noted = len(report["changed"]) + len(report["left"])
        done = f"{len(report['changed'])} of {noted} noted nodes rewritten"
        console.print_remark(f"{out}: {done if noted else 'no node has a portability note'}")
    if report["left"]:
        raise click.exceptions.Exit(1)
