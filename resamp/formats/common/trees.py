"""The images under a folder."""

import os
import re
from collections.abc import Iterator

from resamp.core.errors import ResampError
from resamp.formats.common.folders import UNFINISHED
from resamp.formats.common.refusals import reading
from resamp.formats.common.registry import every_format


def is_tree(path: str) -> bool:
    """Whether it is a folder, and not itself one image, as a Zarr store or a DICOM series is."""
    with reading(path):
        return os.path.isdir(path) and not any(
            each.is_one_image(path) if each.is_one_image else each.recognises(path, b"")
            for each in every_format()
        )


def _has_header(name: str, names: set[str]) -> bool:
    """Either half of a pair opens the same image."""
    stem = re.fullmatch(r"(.*)\.img(\.\w+)?", name)
    return stem is not None and any(f"{stem[1]}.hdr{end}" in names for end in ("", stem[2]))


def images_under(root: str, without: str) -> list[str]:
    """Those that are named like images, in order. Hidden names and ``without`` are passed over."""
    suffixes = tuple(end for each in every_format() for end in each.suffixes + each.input_suffixes)

    def walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
        with reading(folder), os.scandir(folder) as listing:
            entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
        names = {entry.name.lower() for entry in entries}
        for entry in entries:
            if not entry.is_dir():
                if (name := entry.name.lower()).endswith(suffixes) and not _has_header(name, names):
                    yield entry.path
            # A link may lead back up.
            elif (real := os.path.realpath(entry)) not in above and not real.endswith(UNFINISHED):
                yield from walk(entry.path, (*above, real)) if is_tree(entry.path) else [entry.path]

    if found := list(walk(root, (os.path.realpath(without), os.path.realpath(root)))):
        return found
    raise ResampError(f"there are no images under {root}: name those with unusual suffixes")
