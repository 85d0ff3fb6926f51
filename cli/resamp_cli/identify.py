"""``resamp identify``: which convention made a result?"""

import shlex
from typing import Any

import click

import resamp
from resamp_cli import console, options

MATCHES_SHOWN = 5


@options.command(
    "identify",
    "resamp identify photo.png what_training_saw.png",
    "resamp identify photo.jpg normalised_tensor.npy --json",
)
@click.argument("source", metavar="IN", type=options.PATH)
@click.argument("result", metavar="OUT", type=options.PATH)
@options.reading
@options.value("--result-layout", "AXES", "Name OUT's axes, such as CYX or NCHW.")
@options.library_flags("write", "threads")
@options.printing
def command(as_json: bool, **flags: Any) -> None:
    """Find out which resize made OUT from IN.

    Tries each library's convention, every filter and ONNX's attributes; with a crop, a flip or
    padding, gray or BGR, and a mean and std. Prints the flags of `resamp resize` that reproduce
    OUT. Exits with 1 when nothing fits.
    """
    report = resamp.identify(**flags)
    report.notes = list(map(console.as_flags, report.notes))
    if as_json:
        console.show_json(vars(report))
    else:
        _show(report)
    if not report.matches:
        raise click.exceptions.Exit(1)


def _show(report: Any) -> None:
    for rank, match in enumerate(report.matches[:MATCHES_SHOWN], 1):
        console.show(f"{rank}. {_title(match)}")
        for line in _details(match, is_best=rank == 1):
            console.show(f"   {line}")
    if hidden := report.matches[MATCHES_SHOWN:]:
        console.show(f"{len(hidden)} more fit less well; --json lists them.")
    if not report.matches:
        console.show("No convention explains the result.")
    for note in report.notes:
        console.show(note)
    if report.misses:
        console.show("\nThese do not fit:" if report.matches else "\nThe nearest:")
    for miss in report.misses:
        console.show(f"-  {_title(miss)}\n   {shlex.join(miss.flags)}")
    if report.misses and not report.matches:
        for line in _describe_later_steps(report.misses[0]):
            console.show(f"Allowing for this: {line}")


def _title(match: Any) -> str:
    libraries = ", ".join(match.like) or "ONNX attributes"
    errors = f"max error {match.max_error:.3g}, rms {match.rms_error:.3g}"
    return f"{match.mode}, like {libraries}: {errors}"


def _details(match: Any, is_best: bool) -> list[str]:
    """List the lines under a match: its command, the libraries' calls, and for the best what is
    open.
    """
    lines = [f"resamp resize IN OUT {shlex.join(match.flags)}"]
    calls = dict.fromkeys(f"{way.like}: {way.call}" for way in match.ways if way.call)
    lines += list(calls)[:6]
    if not is_best:
        return lines
    for flag, values in match.unsettled.items():
        listed = "on or off" if isinstance(values[0], bool) else ", ".join(map(str, values))
        lines.append(f"this input cannot tell apart {flag} {listed}")
    return lines + _describe_later_steps(match)


def _describe_later_steps(match: Any) -> list[str]:
    """Describe what was done after the resize and is not in the match's flags."""
    is_left_to_do = match.swapped_channels and "bgr" not in match.flags
    lines = ["then red and blue are swapped (RGB/BGR)"] if is_left_to_do else []
    if "--mean" in match.flags:
        return lines
    if match.scale and match.offset:
        lines.append(f"then value × {_numbers(match.scale)} + {_numbers(match.offset)}")
    if match.mean and match.std:
        lines.append(
            f"that is (value / {match.white:g} - {_numbers(match.mean)}) / {_numbers(match.std)}"
        )
    return lines


def _numbers(values: list[float]) -> str:
    return "[" + ", ".join(f"{round(value, 7) + 0.0:.4g}" for value in values) + "]"
