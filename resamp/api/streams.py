"""Writes to an open file, such as a pipe, which gets its first byte only once the image is
whole.
"""

import io
import os
from collections.abc import Callable
from typing import IO, Any

from resamp.api.report import WriteReport
from resamp.core.errors import ResampError
from resamp.formats.files.registry import format_for, suffix_for
from resamp.formats.files.sources import is_path, name_of
from resamp.pipeline.disk import scratch_folder

Target = str | os.PathLike[str] | IO[bytes]


def write(
    save: Callable[[str, bool], WriteReport], path: Any, format: str | None, is_dry_run: bool
) -> WriteReport:
    """Save an image to a path, or by way of a temporary file to a stream.

    ``save`` writes to a path, with or without side files. Writers seek back and forth in their
    file, which a pipe cannot do, so a stream gets a finished copy.
    """
    if is_path(path):
        if format is not None:
            raise ResampError(
                "`format` does not apply to a named output, whose suffix decides: "
                "it is for `out_dir` and streams"
            )
        return save(os.fspath(path), True)
    if not hasattr(path, "write") or isinstance(path, io.TextIOBase):
        raise ResampError(f"cannot write to a {type(path).__name__}: give a path or a binary file")
    name = name_of(path, "the given file")
    if format is None:
        raise ResampError(f"{name} has no suffix to go by: give `format`, such as png or nii.gz")
    suffix = suffix_for(format)
    several = ResampError(f"{name} takes one file, and {suffix} is several: use another `format`")
    if not format_for("output" + suffix)[1].save:
        raise several
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="resamp-", dir=scratch_folder()) as folder:
        staged = os.path.join(folder, "output" + suffix)
        try:
            written = save(staged, False)
        except ResampError as error:
            raise ResampError(str(error).replace(staged, name)) from error
        if len(os.listdir(folder)) > 1:
            raise several
        if not is_dry_run:
            with open(staged, "rb") as file:
                shutil.copyfileobj(file, path)
            path.flush()
    written["output"]["path"], written.line = None, written.line.replace(staged, name)
    written.plan["output"] = written.plan["output"].replace(staged, name)
    return written
