"""From a warp's options to its steps. The files that they name are read here, once."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from resamp.core import settings
from resamp.core.arguments import one_of
from resamp.core.errors import ResampError
from resamp.core.plan import path_of
from resamp.core.raster import HasRaster
from resamp.core.spec import SampleSpec
from resamp.formats.files.sources import as_further_file, as_raster, is_path
from resamp.options.operations import WarpOptions
from resamp.pipeline.step import Operation, Step
from resamp.plans.matrices import to_square
from resamp.steps.filtering import Conversion
from resamp.steps.spacing import SetSpacing
from resamp.steps.warp import WarpByAngles, WarpByMatrices, WarpByTheta, WarpByVectors
from resamp.transforms import grids

_WAYS = ("grid", "flow", "theta", "reference", "matrix", "rotate", "deskew")


def assemble_warp(options: WarpOptions) -> Operation:
    way = _chosen_way(options)
    letter, matrix = _split_axis(options.matrix)
    transforms = options.transforms
    if not isinstance(transforms, list | tuple):
        transforms = [] if transforms is None else [transforms]
    files = _files_of([options.grid, options.flow, options.theta, matrix, options.reference])
    padding = options.padding or "zeros"
    if way not in ("grid", "flow", "theta"):
        padding = "itk" if way == "reference" else padding.replace("zeros", "fill")
    spec = SampleSpec("linear", padding, bool(options.align_corners), way not in ("grid", "theta"))
    conversion = Conversion(options.dtype, options.nodata, options.fill, bool(options.linear_light))
    common = spec, options.mode, conversion, bool(options.antialias)
    expand = bool(options.expand)
    warp: Step
    with settings.using(trust_paths=options.trust_paths):
        if way == "reference":
            from resamp.steps.registration import WarpOntoReference
            from resamp.transforms.files import parse_argument, read_chain

            named = (parse_argument(os.fsdecode(each)) for each in transforms if is_path(each))
            files += [*(path for each in named for path in each.paths), *_files_of(transforms)]
            chain = read_chain(transforms)
            with as_further_file(options.reference):
                warp = WarpOntoReference(*common, as_raster(options.reference), chain)
        elif way == "theta":
            warp = WarpByTheta(*common, grids.read_theta(options.theta), options.size)
        elif way in ("grid", "flow"):
            with as_further_file(given := options.given[way]):
                warp = WarpByVectors(*common, grids.read_vectors(way, given), way == "flow")
        elif way == "matrix":
            squares = np.array([to_square(each) for each in grids.read_matrices(matrix)])
            warp = WarpByMatrices(*common, expand, squares, letter, options.size)
        else:
            warp = WarpByAngles(*common, expand, options.deskew, options.rotate or ())
    steps = (SetSpacing(options.set_spacing), warp) if options.set_spacing else (warp,)
    return Operation(steps, tuple(files), options.nodata)


def _files_of(given: Any) -> list[str]:
    """The files that these paths name, or that these images read."""
    paths = [os.fspath(each) for each in given if is_path(each)]
    return paths + [
        path_of(each.__raster__().data) for each in given if isinstance(each, HasRaster)
    ]


def _chosen_way(options: WarpOptions) -> str:
    given = options.given
    is_chained = not isinstance(options.transforms, list | tuple | None) or options.transforms
    if is_chained and options.reference is None:
        raise ResampError("`transforms` needs `reference`: the image whose grid the result gets")
    ways = {name: given.get(name) for name in _WAYS}
    if options.deskew is not None:  # It may be turned in the same pass.
        ways["rotate"] = None
    way = one_of(ways, "how to warp")
    padding, is_onnx = options.padding or "zeros", way in ("grid", "flow", "theta")
    if options.expand and options.size is not None:
        one_of({"expand": True, "size": options.size}, "the output's size")
    if options.antialias and options.mode == "nearest":
        raise ResampError("`antialias` does not apply to nearest: use another `mode`")
    rules = {
        "size": (way in ("theta", "matrix"), "only `theta` and `matrix` take one"),
        "fill": (not is_onnx, "outside the input, `padding` decides"),
        "padding": (way != "reference", "outside the input, `fill` decides"),
        "align_corners": (
            way in ("grid", "theta") or padding == "reflection",
            "points are in voxels",
        ),
        "expand": (way in _WAYS[4:], "it has a grid of its own"),
        "antialias": (way in _WAYS[2:], "its points have no one scale"),
    }
    for name, (applies, reason) in rules.items():
        if given.get(name, False) is not False and not applies:
            raise ResampError(f"`{name}` does not apply to `{way}`: {reason}")
    if options.fill is not None and padding != "zeros":
        raise ResampError(f"`fill` does not apply to `padding={padding!r}`: drop one of them")
    return way


def _split_axis(matrix: Any) -> tuple[str | None, Any]:
    """The axis that a stack of matrices is for, as in t=drift.npy, and the stack."""
    if isinstance(matrix, list | tuple) and matrix and all(map(is_path, matrix)):
        if matrix[1:]:
            raise ResampError("`matrix` is given twice: give one file, or warp twice")
        matrix = matrix[0]
    if isinstance(matrix, Mapping):
        if len(matrix) != 1 or str(*matrix).upper() not in ("T", "C", "Z"):
            raise ResampError("`matrix` names one axis, t or c, as in {'t': stack}")
        [(axis, stack)] = matrix.items()
        return axis.upper(), stack
    if isinstance(matrix, str) and re.match("(?i)[tcz]=", matrix) and not os.path.exists(matrix):
        return matrix[0].upper(), matrix[2:]
    return None, matrix
