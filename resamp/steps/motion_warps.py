"""The warp of `matrix`, `deskew` and `rotate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.grid_changes import Lengths, embed_submatrix, extract_submatrix
from resamp.core.raster import Raster
from resamp.options.geometry import Angle
from resamp.options.sides import AxisValues
from resamp.pipeline.step import Step
from resamp.plans.points import MatrixPoints
from resamp.steps.motions import Motion, identity_motion, motion_from_angles, motion_from_matrices
from resamp.steps.sample import Placement
from resamp.steps.warp import Warp, drop_single_batch, find_item_axis, requested_lengths


class MatrixStack(NamedTuple):
    """Square matrices in pixel coordinates: one, or one for each item along an axis.

    ``letter`` is that axis, if the user named it.
    """

    squares: Array
    letter: str | None


@dataclass(frozen=True, eq=False)
class WarpByMotions(Warp):
    """Warps by stacks of matrices, a deskew and rotations, which act on the input in that order."""

    stacks: Sequence[MatrixStack]
    # The size of the output to whose pixels the matrices refer.
    size: AxisValues[int] | None
    deskew: Angle | None
    rotations: tuple[Angle, ...]
    expand: bool

    def resolve(self, image: Raster) -> Sequence[Step]:
        motion, batch_axes = (
            self._combine_stacks(image) if self.stacks else (identity_motion(image), [])
        )
        if self.deskew or self.rotations:
            so_far = (
                _placement_of(motion).outline(image, _lengths_of(motion)) if self.stacks else image
            )
            later = motion_from_angles(so_far, self.deskew, self.rotations, self.expand)
            motion = motion.then(later, image.axes) if self.stacks else later
        letters, matrices = motion.letters, motion.matrices
        placement, lengths = _placement_of(motion), _lengths_of(motion)
        if self.output_grid:
            regridded = self.regrid(image, placement, lengths, "XYZ")
            letters = "".join(
                letter for letter in image.axes if letter in letters + regridded.moved
            )
            matrices = matrices @ regridded.matrix
            lengths = regridded.lengths
            placement = regridded.placement
        if any(image.axes[axis] in letters for axis in batch_axes):
            raise ResampError(
                "`matrix` has one for each slice, so nothing else may move z in the same pass: "
                "warp twice"
            )
        axes, shape = tuple(map(image.axes.index, letters)), [lengths[a] for a in letters]
        squares = extract_submatrix(matrices, letters)
        points = [MatrixPoints(each, shape, self.antialias) for each in squares]
        return self.sampling_steps(
            image, axes, points, placement, squares, batch_axes, matrix=drop_single_batch(squares)
        )

    def _combine_stacks(self, image: Raster) -> tuple[Motion, list[int]]:
        """Multiply the stacks out into one motion, and return it with its batch axes.

        The motion has a matrix for each combination of items along those axes, in C order.
        """
        letters = "ZYX"[1 - max(stack.squares.shape[-1] for stack in self.stacks) :]
        product, batch_axes = None, []
        for stack in self.stacks:
            squares = stack.squares
            if squares.shape[-1] <= len(letters):
                squares = np.array([embed_submatrix(each, "YX") for each in squares])
            product = squares if product is None else product[:, None] @ squares
            product = product.reshape(-1, *squares.shape[1:])
            if len(squares) > 1:
                batch_axes.append(_stack_axis(image, stack, letters))
        assert product is not None
        lengths = {image.axes[axis]: n for axis, n in requested_lengths(self.size, image).items()}
        return motion_from_matrices(image, product, lengths, self.expand), batch_axes


def _placement_of(motion: Motion) -> Placement:
    return Placement(None, motion.grid, motion.moves_content, motion.has_voxel_size)


def _lengths_of(motion: Motion) -> Lengths:
    return dict(zip("XYZ", motion.size, strict=True))


def _stack_axis(image: Raster, stack: MatrixStack, warped: str) -> int:
    """Find the axis that has one item for each matrix of the stack. Refuse an ambiguous one."""
    count = len(stack.squares)
    subject = f"`matrix` has {count} matrices"
    candidates = {None: "TCQSZ", "C": "CS"}.get(stack.letter, stack.letter or "")
    axis = find_item_axis(image, count, candidates, warped, subject)
    fitting = {a.replace("S", "C") for a in candidates if image.length(a) == count} - {*warped, "Q"}
    if len(fitting) > 1:
        suggestions = (f"`matrix='{a.lower()}=FILE'`" for a in "TCZ" if a in fitting)
        raise ResampError(
            f"{subject}, which fit more than one axis of the input ({shape_text(image.shape)} "
            f"{image.axes}): name it, with {' or '.join(suggestions)}"
        )
    return axis
