"""A command's ``--help`` has its flags in sections, the commonest first."""

import click

_STEPS = "--set-spacing --orient --crop --color --extent --mean --std --to-layout --fill"
# A flag that is in no section, here or below, comes first, under "Options".
OWN = {
    "resize": {
        "Size": "--size --scale --spacing --bin --shape --fit --round",
        "Filter": "--mode --antialias --like --linear-light --draft",
        "Steps, in their order; the resize follows --color": _STEPS,
        "ONNX's other attributes": "--coord --nearest-mode --cubic-a --exclude-outside --roi",
    },
    "convert": {"Steps, in their order": f"{_STEPS} --like"},
    "gridsample": {
        "Registration": "--reference --transform",
        "Rotations and matrices": "--rotate --deskew --matrix --expand --size --set-spacing",
        "ONNX GridSample": "--grid --flow --theta --align-corners",
        "Filter": "--mode --antialias --padding --fill --linear-light",
    },
    "run": {
        "Files": "--input --output --channels --color --rescale",
        "Checking a model": "--test-data --rtol --atol --profile --like --no-limits",
    },
}
SHARED = {
    "Output": "--force --dtype --quality --compression --keep-private --emit-onnx",
    "Input": "--layout --series --level --auto-orient --trust-paths --nodata",
    "Many files": "--out-dir --recursive --format --skip-existing",
    "Large files": "--max-memory --levels --pyramid --chunks --zarr-version --resume --scheduler",
    "General": "--threads --dry-run --json --quiet --help",
}


def write(ctx: click.Context, formatter: click.HelpFormatter) -> None:
    rows = {
        param.opts[-1]: row
        for param in ctx.command.get_params(ctx)
        if isinstance(param, click.Option) and (row := param.get_help_record(ctx))
    }
    sections = {
        title: [rows.pop(flag) for flag in flags.split() if flag in rows]
        for title, flags in (OWN.get(ctx.command.name or "", {}) | SHARED).items()
    }
    for title, listed in {"Options": list(rows.values()), **sections}.items():
        if listed:
            with formatter.section(title):
                formatter.write_dl(listed, col_max=24)
