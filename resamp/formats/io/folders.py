"""Paths, URLs and folders: resolves them, and checks that inputs and outputs do not collide."""

import os
import re
from collections.abc import Iterable

from resamp.core.errors import ResampError

# An output folder has this suffix until it is complete.
UNFINISHED_SUFFIX = ".partial"
# The file in an unfinished folder that records how far the work has come.
JOURNAL_NAME = "resamp-journal.txt"
# A folder with one of these files is a Zarr array or group.
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_url(path: str) -> bool:
    """Return whether the path starts with a URL scheme (RFC 3986), or fsspec's chain of them.

    A single letter, as in C:, is a drive.
    """
    return ":" in path and bool(re.match(r"(?ai)(\w+::)*[a-z][\w+.-]+://|file:/", path))


def without_file_scheme(path: str) -> str:
    """Convert a file URL (RFC 8089) to a path. Return any other name as it is."""
    if ":" not in path or not (scheme := re.match(r"(?i)file:(//localhost(?=/)|//|(?=/))", path)):
        return path
    from urllib.parse import unquote_to_bytes

    path = os.fsdecode(unquote_to_bytes(os.fsencode(path[scheme.end() :])))
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if os.name == "nt" else path


def local_path(path: str) -> str | None:
    """Return the real path of a name or a file URL, or None for any other URL."""
    path = without_file_scheme(path)
    return None if is_url(path) else os.path.realpath(path)


def follow_link(path: str) -> str:
    """Return the absolute path that a write changes: for a symbolic link, that of its target."""
    if os.path.islink(path) or not os.path.basename(path).strip("."):
        return os.path.realpath(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def refuse_unfinished(folder: str) -> None:
    """Raise if the folder is an output that is still being built, or lies inside one."""
    ancestor = os.path.realpath(folder)
    while not (
        ancestor.endswith(UNFINISHED_SUFFIX)
        and os.path.exists(os.path.join(ancestor, JOURNAL_NAME))
    ):
        parent = os.path.dirname(ancestor)
        if parent == ancestor:
            return
        ancestor = parent
    raise ResampError(f"{ancestor} is an unfinished output: finish its job with `resume`")


class OutsideFolder(ResampError):
    """A header names a file that does not lie in its own folder."""


def check_named_file(header: str, path: str, trust_paths: bool) -> None:
    """Raise if a header names a file outside its own folder, unless ``trust_paths`` is set.

    A header from a stranger could otherwise make us read any of the user's files.
    """
    folders = (os.path.dirname(resolve(header)) for resolve in (os.path.abspath, os.path.realpath))
    real = os.path.realpath(path)
    if not trust_paths and not any(
        real.startswith(os.path.join(os.path.realpath(folder), "")) for folder in folders
    ):
        raise OutsideFolder(
            f"{header} takes data from {real}, outside its own folder: "
            "if you trust it, add `trust_paths=True`"
        )


def refuse_overlap(out: str, inputs: Iterable[str]) -> None:
    """Raise if the output is a URL, or if it and an input lie one inside the other.

    A single file may replace itself, since the output is first written beside it.
    """
    if is_url(out):
        raise ResampError(f"{out} is a URL: outputs go to a local or mounted file system")
    if not (os.path.isdir(out) or os.path.lexists(follow_link(out) + UNFINISHED_SUFFIX)):
        inputs = [name for name in inputs if not os.path.isfile(name)]  # A file holds no other.
    for name in inputs:
        target = os.path.realpath(out)
        source = local_path(name)
        if source is None or (os.path.isfile(source) and _contains(source, target)):
            continue
        if (
            _contains(source, target)
            or _contains(target, source)
            or _contains(target + UNFINISHED_SUFFIX, source)
        ):
            raise ResampError(f"the input {name} and the output {out} overlap: write elsewhere")


def refuse_replacing(out: str, inputs: Iterable[str]) -> None:
    """Raise if the output is one of these inputs.

    This is for inputs of which the output is not a new version, such as a model or a reference.
    """
    if os.path.isfile(out):
        for name in inputs:
            source = local_path(name)
            if source and os.path.isfile(source) and os.path.samefile(source, out):
                raise ResampError(f"the output {out} would replace the input {name}: rename it")


def _contains(outer: str, inner: str) -> bool:
    """Return whether ``inner`` is ``outer`` or lies inside it.

    Files are compared by identity, since letter case and mounts give one folder several names.
    """
    if not os.path.exists(outer):
        return False
    while not (os.path.exists(inner) and os.path.samefile(outer, inner)):
        parent = os.path.dirname(inner)
        if parent == inner:
            return False
        inner = parent
    return True
