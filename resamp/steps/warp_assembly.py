"""Builds the steps of a warp from its options. The files that they name are read here, once."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from resamp.core import settings
from resamp.core.arguments import require_one_of
from resamp.core.errors import ResampError
from resamp.core.plan import path_of
from resamp.core.raster import HasRaster
from resamp.core.spec import SampleSpec
from resamp.formats.files.sources import as_raster, explain_secondary_input, is_path
from resamp.options.operations import WarpOptions
from resamp.options.values import MEAN
from resamp.pipeline.step import Operation, Step
from resamp.plans.matrices import to_square_matrix
from resamp.steps.argmax import split_for_argmax
from resamp.steps.filtering import ValueConversion
from resamp.steps.motion_warps import MatrixStack, WarpByMotions
from resamp.steps.output_grids import OutputGrid
from resamp.steps.sizes import SizeTarget
from resamp.steps.spacing import SetSpacing
from resamp.steps.warp import Warp, WarpByTheta, WarpByVectors
from resamp.transforms import grids

# The options that say how to warp. Only the last three may be combined.
_METHODS = ("grid", "flow", "theta", "reference", "matrix", "deskew", "rotate")
_MOTIONS = _METHODS[4:]
# The axes that a stack of matrices may be for, in the order in which they act on the input.
_STACK_AXES = "CTZ"


def assemble_warp(options: WarpOptions) -> Operation:
    """Check the options of a warp, read its files, and build its operation."""
    method = _choose_method(options)
    matrices, output_grid = _stacks_by_axis(options.matrix), _output_grid(options)
    padding = options.padding or "zeros"
    if method not in ("grid", "flow", "theta"):
        padding = "itk" if method == "reference" else padding.replace("zeros", "fill")
    assert not isinstance(options.fill, str)
    conversion = ValueConversion(
        options.dtype, options.nodata, options.fill, bool(options.linear_light)
    )
    after: list[Step] = []
    if options.argmax:
        conversion, after = split_for_argmax(conversion)
        padding = "itk" if options.fill else padding  # A label is not blended.
    spec = SampleSpec(
        "linear", padding, bool(options.align_corners), method not in ("grid", "theta")
    )
    common = spec, options.mode, conversion, bool(options.antialias)
    own_size = options.size if _size_belongs_to_map(options) else None
    warp: Warp
    with settings.override(trust_paths=options.trust_paths):
        if method == "reference":
            from resamp.steps.registration import WarpOntoReference
            from resamp.transforms.files import read_chain

            chain = read_chain(_transforms_of(options))
            with explain_secondary_input(options.reference):
                warp = WarpOntoReference(*common, as_raster(options.reference), chain)
        elif method == "theta":
            warp = WarpByTheta(*common, grids.read_theta(options.theta), own_size)
        elif method in ("grid", "flow"):
            with explain_secondary_input(given := options.given[method]):
                warp = WarpByVectors(*common, grids.read_vectors(method, given), method == "flow")
        else:
            stacks = [
                MatrixStack(
                    np.array([to_square_matrix(m) for m in grids.read_matrices(each)]), letter
                )
                for letter, each in matrices.items()
            ]
            angles = options.deskew, options.rotate or ()
            warp = WarpByMotions(*common, stacks, own_size, *angles, bool(options.expand))
    warp = replace(warp, output_grid=output_grid)
    before = [SetSpacing(options.set_spacing)] if options.set_spacing else []
    return Operation((*before, warp, *after), tuple(warp_input_paths(options)), options.nodata)


def _size_belongs_to_map(options: WarpOptions) -> bool:
    """Whether `size` is the output size that the map refers to, not a resize of its result."""
    is_matrix_alone = options.matrix is not None and not (options.deskew or options.rotate)
    return options.theta is not None or (is_matrix_alone and not options.expand)


def _output_grid(options: WarpOptions) -> OutputGrid | None:
    """Return the grid that `size`, `spacing` or `upright` ask for, or None for the warp's own."""
    size_options = {
        "size": None if _size_belongs_to_map(options) else options.size,
        "spacing": options.spacing,
    }
    target = None
    if any(size_options.values()):
        option = require_one_of(size_options, "the output's grid")
        target = SizeTarget(option, options.given[option])
    return OutputGrid(target, bool(options.upright)) if target or options.upright else None


def _transforms_of(options: WarpOptions) -> Sequence[Any]:
    """Return `transforms` as a sequence, whether none, one or several were given."""
    transforms = options.transforms
    if isinstance(transforms, list | tuple):
        return transforms
    return [] if transforms is None else [transforms]


def warp_input_paths(options: WarpOptions) -> list[str]:
    """List the files that a warp's options name, and those that the images among them read."""
    transforms = _transforms_of(options)
    matrices = _stacks_by_axis(options.matrix).values()
    given = [options.grid, options.flow, options.theta, *matrices, options.reference, *transforms]
    paths = [os.fspath(each) for each in given if is_path(each)]
    paths += [path_of(each.__raster__().data) for each in given if isinstance(each, HasRaster)]
    for each in filter(is_path, transforms):
        from resamp.transforms.files import parse_argument

        paths += parse_argument(os.fsdecode(each)).paths
    return paths


def _choose_method(options: WarpOptions) -> str:
    """Return the name of the option that says how to warp, refusing options that do not suit it."""
    given = options.given
    has_transforms = not isinstance(options.transforms, list | tuple | None) or options.transforms
    if has_transforms and options.reference is None:
        raise ResampError("`transforms` needs `reference`: the image whose grid the result gets")
    methods = {name: given.get(name) for name in _METHODS}
    for name in [name for name in _MOTIONS if name in given][1:]:
        methods[name] = None
    is_only_upright = options.upright and not given.keys() & methods.keys()
    method = "upright" if is_only_upright else require_one_of(methods, "how to warp")
    padding, is_onnx = options.padding or "zeros", method in ("grid", "flow", "theta")
    if options.fill == MEAN:
        raise ResampError("`fill='mean'` needs `mean`, which a warp does not take: give numbers")
    if options.antialias and options.mode == "nearest":
        raise ResampError("`antialias` does not apply to nearest: use another `mode`")
    rules = {
        "fill": (not is_onnx, "outside the input, `padding` decides"),
        "padding": (method != "reference", "outside the input, `fill` decides"),
        "align_corners": (
            method in ("grid", "theta") or padding == "reflection",
            "points are in voxels",
        ),
        "expand": (method in _MOTIONS, "it has a grid of its own"),
        "antialias": (method not in ("grid", "flow"), "its points have no one scale"),
    }
    for name, (applies, reason) in rules.items():
        if given.get(name, False) is not False and not applies:
            raise ResampError(f"`{name}` does not apply to `{method}`: {reason}")
    if options.fill is not None and padding != "zeros":
        raise ResampError(f"`fill` does not apply to `padding={padding!r}`: drop one of them")
    return method


def _stacks_by_axis(matrix: Any) -> dict[str | None, Any]:
    """Return the stacks in `matrix` by their axis letter, in the order in which they act.

    The letter comes from a prefix, as in t=drift.npy, or from a mapping's key. It is None for a
    stack that names no axis.
    """
    pairs: list[tuple[str | None, Any]]
    if isinstance(matrix, Mapping):
        pairs = [(str(axis).upper(), stack) for axis, stack in matrix.items()]
        if not pairs or any(axis not in list(_STACK_AXES) for axis, _ in pairs):
            raise ResampError("`matrix` names the axes t and c, as in {'t': stack}")
    elif isinstance(matrix, list | tuple) and matrix and all(map(is_path, matrix)):
        pairs = list(map(_split_axis_prefix, matrix))
    else:
        pairs = [] if matrix is None else [_split_axis_prefix(matrix)]
    stacks = dict(pairs)
    if len(stacks) < len(pairs) or (None in stacks and len(stacks) > 1):
        raise ResampError(
            "`matrix` is given twice: give one file, or one as c=FILE and one as t=FILE"
        )
    return {axis: stacks[axis] for axis in (None, *_STACK_AXES) if axis in stacks}


def _split_axis_prefix(matrix: Any) -> tuple[str | None, Any]:
    """Split off a prefix such as t=, unless a file has that very name."""
    if isinstance(matrix, str) and re.match("(?i)[tcz]=", matrix) and not os.path.exists(matrix):
        return matrix[0].upper(), matrix[2:]
    return None, matrix
