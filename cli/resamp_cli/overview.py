"""What ``resamp --help`` prints. It imports nothing, as click alone takes 40 ms to load."""

# Each is the module resamp_cli.<name>.
COMMANDS = {
    "resize": "Resize pictures and volumes.",
    "convert": "Change the format; crop, pad, reorient or normalise.",
    "gridsample": "Warp by a grid, a flow, a matrix or registration transforms.",
    "clip": "Clip values to bounds, percentiles or a CT window.",
    "view": "Draw a picture to look at: three planes, channels, outlines.",
    "run": "Run a small ONNX model.",
    "fix": "Rewrite the nodes of an ONNX model on which runtimes disagree.",
    "info": "Describe a picture, a volume or a model.",
    "compare": "Tell whether two files hold the same values.",
    "identify": "Find which resize turned one picture into another.",
    "cache": "Fill or empty the cache of compiled kernels.",
}
HELP_FLAGS = ["-h", "--help"]

_ROWS = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
HELP = f"""\
Usage: resamp [OPTIONS] COMMAND [ARGS]...

  Resample pictures and volumes exactly as ONNX defines it, fast, on the CPU.

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit.

Commands:
{_ROWS}

Examples:
  resamp resize photo.jpg small.jpg --size 640x
  resamp gridsample t1.nii out.nii -r atlas.nii -t warp.nii -t affine.mat
  resamp resize --help"""
