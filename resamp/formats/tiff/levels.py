"""Finds the reduced versions of a series: SubIFDs, overviews, and the levels of a slide."""

from __future__ import annotations

from typing import TYPE_CHECKING

from resamp.formats.tiff import colors
from resamp.formats.tiff.series import LevelIndex, is_named_side_picture

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

# In these kinds of series, tifffile takes any page of half the size for a level, though it may be
# another picture.
_KINDS_MATCHED_BY_SIZE = ("generic", "uniform", "shaped", "imagej")


def all_levels(tiff: TiffFile) -> dict[LevelIndex, TiffPageSeries]:
    """Return every level of every series in the file, full sizes included, by its index."""
    return {
        LevelIndex(number, level): each
        for number, series in enumerate(tiff.series)
        for level, each in enumerate(series.levels)
    }


def find_reduced(tiff: TiffFile, series: TiffPageSeries) -> dict[LevelIndex, TiffPageSeries]:
    """Find the reduced levels of a series, the largest first."""
    if series not in tiff.series:
        return {}
    found, series_number = all_levels(tiff), tiff.series.index(series)
    if series.kind in _KINDS_MATCHED_BY_SIZE:
        # tifffile leaves uneven steps, such as 2, 4 and 16, as series of their own.
        full_sizes = [
            s for s in found.values() if not (_is_marked_as_level(s) or s.keyframe.is_mask)
        ]
        is_alone = len(full_sizes) == 1 and full_sizes[0] is series
        found = {
            index: each
            for index, each in found.items()
            if _is_marked_as_level(each) and (is_alone or _belongs_to(each, series))
        }
    else:
        found = {index: each for index, each in found.items() if index.series == series_number}
    usable = [(index, each) for index, each in found.items() if _is_reduction(each, series)]
    return dict(sorted(usable, key=lambda pair: -pair[1].size))


def _is_marked_as_level(series: TiffPageSeries) -> bool:
    """Return whether the first page is flagged as reduced, or is a SubIFD."""
    return bool(series.keyframe.is_reduced or series.keyframe.is_subifd)


def _belongs_to(level: TiffPageSeries, series: TiffPageSeries) -> bool:
    """Return whether the level is the series' SubIFD, or follows it with no full page between."""
    page, (start, *_) = level.keyframe, series.keyframe.treeindex
    if page.is_subifd:
        return bool(page.treeindex[0] == start)
    between = (page.parent.pages[k].aspage() for k in range(start + len(series), page.index))
    return page.index > start and all(each.is_reduced or each.is_mask for each in between)


def _is_reduction(level: TiffPageSeries, series: TiffPageSeries) -> bool:
    """Return whether the level's axes, dtype and shape suit a smaller copy of the series."""
    page = level.keyframe
    if (level.axes, level.dtype) != (series.axes, series.dtype) or level.size >= series.size:
        return False
    if page.is_mask or is_named_side_picture(level):
        return False
    if page.is_subifd and colors.is_subsampled(page):
        return False
    pairs = list(zip(series.axes, series.shape, level.shape, strict=True))
    if any(m != n for axis, n, m in pairs if axis not in "YX"):
        return False
    if series.kind not in _KINDS_MATCHED_BY_SIZE:
        return True
    # A preview of other proportions is cropped or padded.
    ratios = [(m / n, 1 / n) for axis, n, m in pairs if axis in "YX"]
    return bool(max(r - slack for r, slack in ratios) <= min(r + slack for r, slack in ratios))
