"""Sorts frames into stacks, and each stack onto a regular grid, or says why it has none."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.text import join_words
from resamp.formats.medical.dicom.headers import Frame

# Frames whose direction cosines and log spacings are closer than this lie alike. Scanners write
# them to about six digits.
_DIRECTION_TOLERANCE = 2e-4
# In mm: how far equal positions may differ if they are written to two decimals, and to one.
_POSITION_TOLERANCE, _COARSE_POSITION_TOLERANCE = 0.011, 0.101
# The cosine between a frame's rows and columns above which they are not at a right angle.
_MAX_SKEW = 0.01
# As shares of the step between slices: how far a slice may lie off an even grid without a warning,
# and how far it may lie off as the result of rounding.
_STEP_TOLERANCE, _COARSE_STEP_TOLERANCE = 0.01, 0.2
# How many entries at the start of a frame's ``sort_key`` tell of time: its temporal position, its
# acquisition number and its two times.
_TIME_KEY_LENGTH = 4
# In seconds. A shorter repetition time is that of a line, not of a volume.
_SHORTEST_VOLUME_TIME = 0.1
# A segmentation's empty slices are restored only if the stack stays shorter than this.
_MAX_RESTORED_SLICES = 1 << 16
# A segmentation's stated thickness may be at most this many times its smallest gap.
_MAX_THICKNESS_RATIO = 1.01
# In seconds: how much the steps between volumes may vary on a clock with whole seconds. On any
# other clock, it is a share of the step plus a constant.
_WHOLE_SECOND_SLACK = 1.0
_RELATIVE_TIME_SLACK, _TIME_SLACK = 0.02, 0.005
# How many gaps a message about missing slices lists.
_MAX_LISTED_GAPS = 4


def sort_into_stacks(frames: Iterable[Frame]) -> list["Stack"]:
    """Group frames by series, size, orientation, spacing and contrast.

    The stacks are in the order of their series' numbers. A second copy of a file adds nothing.
    """
    unique = {
        (f.instance_uid or f.pixels.path, f.series, f.position, f.sort_key, f.contrast): f
        for f in frames
    }
    groups: dict[Any, list[Frame]] = defaultdict(list)
    planes: dict[Any, list[Any]] = defaultdict(list)
    for frame in sorted(unique.values(), key=lambda f: (f.series.number, f.series.uid, f.sort_key)):
        series, pixels = frame.series, frame.pixels
        key = series.uid, series.number, series.is_localiser, series.segment, pixels.shape
        plane = *frame.orientation, *map(math.log, frame.spacing)
        known = planes[key, len(plane)]
        if not (near := [each for each in known if math.dist(each, plane) < _DIRECTION_TOLERANCE]):
            known.append(plane)
        matching_plane = near[0] if near else plane
        # Nothing says that pictures with no position belong together: each file is a stack.
        groups[key, matching_plane, bool(frame.position) or pixels.path].append(frame)
    return [stack for group in groups.values() for stack in _split_by_contrast(group)]


def _split_by_contrast(frames: list[Frame]) -> Iterator["Stack"]:
    """Yield one stack for each contrast among these frames.

    Echoes, or magnitude and phase, are images of their own, and not a time series.
    """
    whole = Stack(frames)
    contrasts = ({frame.contrast for frame in in_slice} for in_slice in whole.frames_by_slice)
    # The parts of the contrast in which the frames at any one position differ.
    mixed = {
        k
        for kinds in contrasts
        for k, values in enumerate(zip(*kinds, strict=True))
        if len(set(values)) > 1
    }
    if not mixed:
        yield whole
        return
    parts = defaultdict(list)
    for frame in frames:
        parts[tuple(frame.contrast[k] for k in sorted(mixed))].append(frame)
    for key, part in parts.items():
        yield Stack(part, ", ".join(f"{name} {value.strip()}" for name, value in key))


class Stack:
    """Frames of one size and orientation, sorted into a volume or a series of volumes.

    ``frames_by_slice`` has the frames at each position, in the order of their volumes. ``problem``
    says why they form no regular grid, and ``warning`` that they lie a little off it.
    """

    def __init__(self, frames: list[Frame], contrast: str = "") -> None:
        self.first, self.contrast, self.frames = frames[0], contrast, frames
        self.problem = next((frame.problem for frame in frames if frame.problem), "")
        self.warning = ""
        # The affine in LPS, or None for frames with no position in the patient.
        self.affine: Array | None = None
        self.frames_by_slice = [frames]
        if self.first.position:
            self.affine = self._sort_by_position()
            self._match_volumes()
            self._find_step(self.affine)

    def _set_problem(self, problem: str) -> None:
        """Record why the stack cannot be read, unless there is a reason already."""
        self.problem = self.problem or problem

    def _sort_by_position(self) -> Array:
        """Group the frames into slices along their normal, and return a first affine.

        Its step along z is the header's thickness, which ``_find_step`` then corrects.
        """
        x, y = (v / np.linalg.norm(v) for v in np.reshape(self.first.orientation, (2, 3)))
        if abs(x @ y) > _MAX_SKEW:
            self._set_problem("its rows and columns are not at a right angle; get a fresh copy")
            x, y = np.eye(3)[:2]
        normal = np.cross(x, y) / np.linalg.norm(np.cross(x, y))
        heights = np.array([frame.position for frame in self.frames]) @ normal
        order = np.argsort(heights, kind="stable")
        # Slices may be far thinner than a millimetre.
        tolerance = min(_POSITION_TOLERANCE, (self.first.thickness or math.inf) / 10)
        cuts = np.flatnonzero(np.diff(heights[order]) > tolerance) + 1
        self.frames_by_slice = [
            [self.frames[k] for k in sorted(part)] for part in np.split(order, cuts)
        ]
        affine = np.eye(4)
        voxel_size = *(self.first.spacing or (1, 1)), self.first.thickness or 1
        affine[:3, :3] = np.column_stack([x, np.cross(normal, x), normal]) * voxel_size
        affine[:3, 3] = self.frames_by_slice[0][0].position
        return affine

    def _match_volumes(self) -> None:
        """Check that every slice has the same volumes, and put them in the first slice's order."""
        counts = Counter(map(len, self.frames_by_slice))
        if len(counts) > 1:
            self._set_problem(
                f"its {len(self.frames_by_slice)} positions have from {min(counts)} to "
                f"{max(counts)} slices each, so some are missing or there twice; add or remove "
                "those files"
            )
        if max(counts) == 1:
            return
        wanted = [frame.volume_key for frame in self.frames_by_slice[0]]
        for frames in self.frames_by_slice:
            if any(a.sort_key == b.sort_key for a, b in itertools.pairwise(frames)):
                self._set_problem(
                    "it has several slices at one position, and no time or number that orders "
                    "them; put each volume in a folder of its own"
                )
            elif sorted(frame.volume_key for frame in frames) != sorted(wanted):
                self._set_problem("slices of some of its volumes are missing; add those files")
            else:
                waiting = defaultdict(list)
                for frame in reversed(frames):
                    waiting[frame.volume_key].append(frame)
                frames[:] = [waiting[volume].pop() for volume in wanted]

    def _find_step(self, affine: Array) -> None:
        """Set the affine's step along z, and check that the slices lie on that even grid.

        The step is the mean from the first slice to the last. With a gantry tilt it is oblique.
        """
        offsets = np.array([frames[0].position for frames in self.frames_by_slice]) - affine[:3, 3]
        normal = affine[:3, 2] / np.linalg.norm(affine[:3, 2])
        heights = offsets @ normal
        if self.first.series.segment and len(offsets) > 1:
            self._restore_empty_slices(heights)
        slice_numbers = [k for k, frames in enumerate(self.frames_by_slice) for _ in frames]
        if slice_numbers[-1]:
            drift = np.linalg.norm(offsets[-1] - heights[-1] * normal)
            is_tilted = drift > max(2 * _POSITION_TOLERANCE, _DIRECTION_TOLERANCE * heights[-1])
            affine[:3, 2] = (offsets[-1] if is_tilted else heights[-1] * normal) / slice_numbers[-1]
        positions = np.array(
            [frame.position for frames in self.frames_by_slice for frame in frames]
        )
        errors = positions - affine[:3, 3] - np.outer(slice_numbers, affine[:3, 2])
        normal_errors, step = errors @ normal, affine[:3, 2] @ normal
        sideways_error = np.linalg.norm(errors - np.outer(normal_errors, normal), axis=1).max()
        error = np.abs(normal_errors).max()
        if error > max(
            _STEP_TOLERANCE * step, min(_COARSE_POSITION_TOLERANCE, _COARSE_STEP_TOLERANCE * step)
        ):
            self._set_problem(_describe_uneven_gaps(np.diff(heights)))
        elif sideways_error > _COARSE_POSITION_TOLERANCE * math.sqrt(2):
            self._set_problem(
                f"its slices are shifted against each other, by up to {sideways_error:.3g} mm; "
                "put those that line up in a folder of their own"
            )
        elif (
            error > max(_STEP_TOLERANCE * step, _POSITION_TOLERANCE)
            or sideways_error > 2 * _POSITION_TOLERANCE + _STEP_TOLERANCE * step
        ):
            self.warning = (
                f"lie up to {max(error, sideways_error):.2g} mm off the even grid that they get"
            )

    def _restore_empty_slices(self, heights: Array) -> None:
        """Insert the empty slices that a segmentation omits where a segment does not reach."""
        smallest_gap = np.diff(heights).min()
        step = self.first.thickness or smallest_gap
        is_multiple = abs(smallest_gap / step - round(smallest_gap / step)) < _STEP_TOLERANCE
        if not (is_multiple and _STEP_TOLERANCE < step / smallest_gap < _MAX_THICKNESS_RATIO):
            step = smallest_gap
        counts = np.rint(np.diff(heights) / step).astype(int)
        if counts.sum() < _MAX_RESTORED_SLICES:
            slices = self.frames_by_slice[:1]
            for count, frames in zip(counts, self.frames_by_slice[1:], strict=True):
                slices += [*[[]] * (count - 1), frames]
            self.frames_by_slice = slices

    @property
    def grid(self) -> dict[str, int]:
        """The lengths of the axes before y and x: T or Q for several volumes, and Z."""
        volumes = max(map(len, self.frames_by_slice))
        lengths = {"T" if self._is_time_series() else "Q": volumes} if volumes > 1 else {}
        return lengths | ({} if self.affine is None else {"Z": len(self.frames_by_slice)})

    def _is_time_series(self) -> bool:
        """Whether the files say that the volumes follow each other, by a clock or a counter."""
        counters = zip(
            *(frame.sort_key[:_TIME_KEY_LENGTH] for frame in self.frames_by_slice[0]), strict=True
        )
        return self.first.is_cine or any(len(set(values)) > 1 for values in counters)

    def time_step(self) -> float | None:
        """Return the seconds between volumes, or None if there is no even step.

        It comes from the first clock that advances, or else from a cine loop's frame time.
        """
        stated = self.first.interval
        for times in np.transpose([frame.times for frame in self.frames_by_slice[0]]):
            if np.diff(times).all():
                return _even_step(times, stated)
        return stated if self.first.is_cine else None


def _even_step(times: Array, stated: float) -> float | None:
    """Return the step between evenly spaced times, or None.

    The interval that the header states is preferred, if the times agree with it.
    """
    steps = np.diff(times)
    if (times % 1).any():
        slack = _RELATIVE_TIME_SLACK * abs(np.median(steps)) + _TIME_SLACK
    else:
        slack = _WHOLE_SECOND_SLACK
    # A scanner may stamp the first volume before its calibration, so the first step proves nothing.
    for trusted in (steps, steps[1:]):
        is_even = trusted.size and np.ptp(trusted) <= slack
        if (
            is_even
            and stated
            and abs(stated - trusted.mean()) < max(slack / len(trusted), _TIME_SLACK)
        ):
            return stated
    is_contradicted = len(steps) == 1 and stated >= _SHORTEST_VOLUME_TIME
    if steps.mean() <= 0 or np.ptp(steps) > slack or is_contradicted:
        return None
    return round(float(steps.mean()), 6)


def _describe_uneven_gaps(gaps: Array) -> str:
    """Explain uneven gaps between slices: either some are missing, or the spacing varies."""
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    steps = np.rint(gaps / usual)
    wide = np.flatnonzero(steps > 1)
    # Wide gaps at regular intervals are more likely a part that was scanned more coarsely.
    is_sparse = wide.size and not (np.diff(wide, 2) == 0).any()
    if is_sparse and np.abs(gaps - steps * usual).max() < _COARSE_STEP_TOLERANCE / 2 * usual:
        missing = int(steps.sum()) - len(gaps)
        after = [str(k + 1) for k in wide[:_MAX_LISTED_GAPS]]
        if len(wide) > _MAX_LISTED_GAPS:
            after.append("others")
        return (
            f"{missing} of its slices {'is' if missing == 1 else 'are'} missing, after slice "
            f"{join_words(after)} of {len(gaps) + 1} by position "
            f"(they are {usual:.4g} mm apart); add the missing files"
        )
    return (
        f"its slices are unevenly spaced, from {gaps.min():.4g} to {gaps.max():.4g} mm apart; "
        "put each evenly spaced part in a folder of its own"
    )
