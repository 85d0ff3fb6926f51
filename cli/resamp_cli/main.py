"""The console script: the group of commands, and what is safe only in a process of our own."""

import atexit
import gc
import os
import sys

from resamp_cli.overview import HELP, HELP_FLAGS


def main() -> None:
    if len(sys.argv) == 2 and sys.argv[1] in HELP_FLAGS:
        return print(HELP)
    # Convolutions use our own threads, and BLAS starts its threads when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    try:
        from resamp_cli import group

        group.handle_signals()
        group.cli.main(prog_name="resamp")
    except KeyboardInterrupt:
        _leave(130)
    except SystemExit as stop:
        _leave(stop.code if isinstance(stop.code, int) else 2)


def _leave(status: int) -> None:
    """Exit without tearing down each module in turn, which takes a tenth of a short job."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            status = status or (2 if stream is sys.stdout else 0)
    os._exit(status)
