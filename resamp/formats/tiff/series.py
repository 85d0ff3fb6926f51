"""Opens a TIFF file, finds the series that the user means, and checks that all of it is there."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from tifffile import TiffFile, TiffPageSeries

from resamp.core.errors import ResampError, warn
from resamp.formats.common.series import SeriesInfo, SeveralSeries, choose_series_index
from resamp.formats.io.folders import check_named_file
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.tiff import ome
from resamp.formats.tiff.directories import check_directories, check_strip_count

# The value of --series that ignores the file's description, and stacks its pages as they come.
PAGES = "pages"

# The names of a slide's associated images, which are not the scan itself.
_SIDE_PICTURE_NAME = re.compile("thumbnail|overview|(label|macro)( image)?", re.IGNORECASE)
_INCOMPLETE_ADVICE = f"get a whole copy, or take the pages that it has with `series={PAGES!r}`"
# OME-XML that declares more planes than the first number needs the second's bytes for each. That is
# safe: a plane's directory takes over 100 bytes, and the XML counts the plane twice.
_MAX_UNCHECKED_PLANES, _MIN_BYTES_PER_PLANE = 1 << 20, 16


class LevelIndex(NamedTuple):
    """A level's indices in tifffile's lists: ``tiff.series[series].levels[level]``."""

    series: int
    level: int


# A series' number or name, one of its levels, or None for the file's main image.
SeriesChoice = int | str | LevelIndex | None


@contextmanager
def open_series(
    path: str, choice: SeriesChoice, trust_paths: bool = True
) -> Iterator[tuple[Any, Any]]:
    """Open and check a TIFF, and yield it with the chosen series.

    In an OME set, the file that is yielded may be another one, which describes the image. The files
    that it names are checked when it is first opened, and trusted from then on.
    """
    with _open_tiff(path, choice, trust_paths) as tiff:
        check_directories(path, tiff)
        _refuse_absurd_counts(path, tiff)
        series = _stack_pages(path, tiff) if choice == PAGES else _choose_series(path, tiff, choice)
        check_strip_count(path, series.keyframe)
        _refuse_incomplete(path, tiff, series)
        yield tiff, series


def _open_tiff(path: str, choice: SeriesChoice, trust_paths: bool) -> TiffFile:
    """Open the ``TiffFile`` whose description covers the whole image."""
    if choice == PAGES:
        return TiffFile(path, is_ome=False, is_imagej=False, is_shaped=False, is_mmstack=False)
    if not _is_tiff(path):  # An OME set's companion file stands for any of its TIFFs.
        xml = _read_companion(path)
        if not (names := ome.data_files(xml)):
            raise ResampError(f"{path} holds OME-XML that names no TIFF: give the image's own file")
        _check_named_files(path, names, trust_paths)
        return TiffFile(os.path.join(os.path.dirname(path), names[0]), omexml=xml)
    # Micro-Manager's own index has no channel names or sizes; its OME-XML has.
    with ExitStack() as stack:
        tiff = stack.enter_context(TiffFile(path, is_mmstack=False))
        xml = (tiff.ome_metadata if tiff.pages and tiff.is_ome else None) or ""
        if (other := _reopen_with_set_xml(path, xml, trust_paths)) is not None:
            return other
        stack.pop_all()
        return tiff


def _reopen_with_set_xml(path: str, xml: str, trust_paths: bool) -> TiffFile | None:
    """Open the image again with the right OME-XML. Return None if the file's own is right.

    It is not if the file was renamed, or if it only points to its set's main or companion file.
    """
    if (name := ome.metadata_file(xml)) is None:
        if (renamed := ome.with_file_name(xml, os.path.basename(path))) is not None:
            return TiffFile(path, omexml=renamed, is_mmstack=False)
        _check_named_files(path, ome.data_files(xml), trust_paths)
        return None
    _check_named_files(path, [name], trust_paths)
    main_file = os.path.join(os.path.dirname(path), name)
    if not os.path.isfile(main_file):
        warn(f"{path} belongs to an OME set whose main file, {name}, is missing; it is read alone")
        return None
    if not _is_tiff(main_file):
        _check_named_files(path, ome.data_files(xml := _read_companion(main_file)), trust_paths)
        return TiffFile(path, omexml=xml)
    with TiffFile(main_file, is_mmstack=False) as tiff:
        _check_named_files(main_file, ome.data_files(tiff.ome_metadata or ""), trust_paths)
    return TiffFile(main_file, is_mmstack=False)


def _is_tiff(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) in (b"II", b"MM")


def _read_companion(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def _check_named_files(path: str, names: list[str], trust_paths: bool) -> None:
    """Raise if any of the files that the OME-XML names lies outside the folder of ``path``."""
    for name in names:
        check_named_file(path, os.path.join(os.path.dirname(path), name), trust_paths)


def _refuse_absurd_counts(path: str, tiff: TiffFile) -> None:
    """Raise if the OME-XML declares more planes than its files could possibly hold.

    tifffile makes a list as long as the XML says, before it looks for the planes.
    """
    xml = tiff.ome_metadata if tiff.is_ome else None
    if not xml:
        return
    counts = [
        int(n) for n in re.findall(r"""(?:PlaneCount|NumPlanes)\s*=\s*["']\s*\+?(\d+)""", xml)
    ]
    for pixels in re.findall(r"<(?:\w+:)?Pixels\s[^>]*", xml):
        attributes = re.sub(r"Physical\w+", "", pixels)  # PhysicalSizeZ is no count.
        sizes = re.findall(r"""Size[ZCT]\s*=\s*["']\s*\+?(\d+)""", attributes)
        counts.append(math.prod(map(int, sizes)))
    if sum(counts) <= _MAX_UNCHECKED_PLANES:
        return
    files = {path, *(os.path.join(os.path.dirname(path), name) for name in ome.data_files(xml))}
    total_bytes = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    if sum(counts) > total_bytes // _MIN_BYTES_PER_PLANE:
        raise ResampError(f"{path} declares more planes than it holds; {_INCOMPLETE_ADVICE}")


def _refuse_incomplete(path: str, tiff: Any, series: TiffPageSeries) -> None:
    """Raise if planes that the file's description declares are missing."""
    if series.kind == "ome":
        if all(page is not None for page in series):
            return
        names = ome.data_files(tiff.ome_metadata)
        folder = os.path.dirname(path)
        absent = [name for name in names if not os.path.isfile(os.path.join(folder, name))]
        if absent and len(names) > 1:
            raise ResampError(
                f"{path} is one of an OME set that lacks {absent[0]}; {_INCOMPLETE_ADVICE}"
            )
    else:
        is_short = not series.is_truncated and series.size > len(series) * series.keyframe.size
        # tifffile sets ImageJ's description aside where it declares more than the file holds.
        is_short |= tiff.is_imagej and series.kind in ("generic", "uniform")
        if not is_short and _declared_planes(tiff, series) <= len(tiff.pages):
            return
    raise ResampError(f"{path} declares more planes than it holds; {_INCOMPLETE_ADVICE}")


def _declared_planes(tiff: Any, series: TiffPageSeries) -> int:
    """Return how many planes tifffile's own "shaped" description declares, or 0 if it does not.

    tifffile silently sets aside a description that does not fit the file.
    """
    if not tiff.is_shaped or series.is_truncated:
        return 0
    shape, page = tiff.shaped_metadata[0]["shape"], tiff.pages.first.shape
    return math.prod(shape[: -len(page)]) if tuple(shape[-len(page) :]) == page else 0


def _stack_pages(path: str, tiff: Any) -> TiffPageSeries:
    """Make one series of all the full-size pages, stacked along Z."""
    pages = [page for page in tiff.pages if not page.is_reduced] or [tiff.pages.first]
    first = pages[0]
    if any((page.shape, page.dtype) != (first.shape, first.dtype) for page in pages):
        raise ResampError(f"the pages of {path} differ in size or type; give `series` a number")
    shape, axes = (len(pages), *first.shape), "Z" + first.axes
    return TiffPageSeries(pages, shape, first.dtype, axes, kind=PAGES)


def is_named_side_picture(series: TiffPageSeries) -> bool:
    """Return whether the series is one page that is named as a thumbnail, label or the like."""
    return bool(_SIDE_PICTURE_NAME.fullmatch(series.name or "") and len(series) == 1)


def _is_side_picture(series: TiffPageSeries) -> bool:
    return series.keyframe.is_reduced or series.keyframe.is_mask or is_named_side_picture(series)


def _choose_series(path: str, tiff: Any, choice: SeriesChoice) -> TiffPageSeries:
    """Return the chosen series or level. The default is the only one that is no side picture."""
    all_series = tiff.series
    if not all_series:
        raise DamagedFile(path, "it holds no image")
    if isinstance(choice, LevelIndex):
        return all_series[choice.series].levels[choice.level]
    if choice is None:
        main = [series for series in all_series if not _is_side_picture(series)] or all_series[:1]
        largest = max(all_series, key=lambda series: series.size)
        if len(main) == 1 and (main[0] is largest or not largest.name):
            return main[0]
    listed = [SeriesInfo(s.name or "", tuple(s.shape), s.axes, str(s.dtype)) for s in all_series]
    try:
        return all_series[choose_series_index(path, listed, choice)]
    except ResampError as error:
        if isinstance(error, SeveralSeries):
            error.keys = [k for k in error.keys if not _is_side_picture(all_series[k])] or [0]
        if len(all_series) > 1 and all(each.shape == tiff.pages.first.shape for each in all_series):
            error.args = (f"{error}, or stack them with `series={PAGES!r}`",)
        raise
