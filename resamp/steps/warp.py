"""Warp an image by a grid, a flow, a matrix or angles, or by transforms onto a reference."""

import copy
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resamp.core import settings
from resamp.core.arguments import flag, one_of
from resamp.core.arrays import Array, LazyArray
from resamp.core.coordinates import axis_maps
from resamp.core.description import shape_text
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError, warn
from resamp.core.metadata import FIELDS, without
from resamp.core.plan import Plan
from resamp.core.raster import UNSCALED, Raster
from resamp.core.settings import note
from resamp.core.spec import resize_spec, sample_spec
from resamp.formats.files.sources import as_further_file, as_raster, is_path
from resamp.pipeline.tiler import Chain
from resamp.plans import views
from resamp.plans.batch import BatchPlan
from resamp.plans.points import AffinePoints, GridPoints, MatrixPoints, Points
from resamp.plans.warp import WarpPlan
from resamp.steps import codes, directions
from resamp.steps.array_warp import _square
from resamp.steps.job import Job, Operation, Sampling, spatial_axes, without_single_slice
from resamp.steps.motions import Motion, by_angles, by_matrices, parse_angles, parse_deskew
from resamp.steps.pixel_encoding import pixel_encoding
from resamp.steps.resize import index_map
from resamp.steps.sizes import parse_target
from resamp.steps.spacing import parse_spacing, with_spacing
from resamp.transforms import grids
from resamp.transforms.chain import chain_points
from resamp.transforms.files import parse_argument, read_chain
from resamp.transforms.kinds import Affine, Field, Transform
from resamp.transforms.surveys import convergence, reaches, widen

_WAYS = ("grid", "flow", "theta", "reference", "matrix", "rotate", "deskew")
# ITK takes these formats' print resolution for a pixel size, so its transforms count in it.
MEASURED_BY_RESOLUTION = ("JPEG", "TIFF")


@dataclass
class Warp(Operation):
    grid: Any = None
    flow: Any = None
    theta: Any = None
    size: Any = None
    reference: Any = None
    transforms: Any = ()
    matrix: Any = None
    rotate: Any = None
    deskew: Any = None
    expand: bool = False
    antialias: bool = False
    set_spacing: Any = None
    trust_paths: bool = False
    mode: str | None = None
    padding: str | None = None
    align_corners: bool | None = None
    fill: float | None = None
    dtype: Any = None
    linear_light: bool = False
    nodata: Any = None

    def __post_init__(self) -> None:
        self._tidy(("mode", "padding"), ("fill",))
        self.expand, self.antialias = (
            flag("`expand`", self.expand),
            flag("`antialias`", self.antialias),
        )
        if not isinstance(self.transforms, list | tuple):
            self.transforms = [] if self.transforms is None else [self.transforms]
        self._way = self._chosen_way()
        self._spec = sample_spec(
            self.mode or "linear", self.padding or "zeros", bool(self.align_corners)
        )
        if self.size is not None:
            parse_target("size", self.size)
        if self.set_spacing is not None:
            parse_spacing(self.set_spacing)
        with settings.using(trust_paths=self.trust_paths or None):
            self._read_files()

    def _read_files(self) -> None:
        way = self._way
        self._matrix_axis, self.matrix = _split_axis(self.matrix)
        given = [self.grid, self.flow, self.theta, self.matrix, self.reference, *self.transforms]
        named = [parse_argument(os.fsdecode(each)) for each in self.transforms if is_path(each)]
        self.files = [path for each in named for path in each.paths]
        self.files += [os.fspath(each) for each in given if is_path(each)]
        self.files += [Chain(each.data).path for each in given if isinstance(each, Raster)]
        self._transforms = read_chain(self.transforms)
        self.reads_values = any(isinstance(each, Field) for each in self._transforms)
        if way == "reference":
            self._spec = replace(self._spec, padding_mode="itk", in_voxels=True)
            with as_further_file(self.reference):
                self._reference = as_raster(self.reference)
        elif way == "theta":
            self._theta = grids.read_theta(self.theta)
        elif way in ("grid", "flow"):
            self._spec = replace(self._spec, in_voxels=way == "flow")
            with as_further_file(getattr(self, way)):
                self._vectors = grids.read_vectors(way, getattr(self, way))
        else:
            padding = self._spec.padding_mode.replace("zeros", "fill")
            self._spec = replace(self._spec, padding_mode=padding, in_voxels=True)
            given = [] if self.matrix is None else list(grids.read_matrices(self.matrix))
            self._squares = np.array([_square(matrix, forward=False) for matrix in given])
            self._turns = [] if self.rotate is None else parse_angles("rotate", self.rotate, "z")
            self._deskew = None if self.deskew is None else parse_deskew(self.deskew)
        # They have been read, and a file object among them would not pickle.
        self.grid = self.flow = self.theta = self.matrix = self.reference = self.transforms = None

    def __call__(self, image: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        image = with_spacing(image, self.set_spacing)
        if self._way == "reference":
            return self._onto_reference(image, self._reference, threads, sketch)
        if self._way == "theta":
            return self._by_theta(image, threads)
        if self._way in ("grid", "flow"):
            return self._by_vectors(image, threads)
        if self._way == "matrix":
            lengths = {image.axes[axis]: n for axis, n in self._asked_lengths(image).items()}
            motion = by_matrices(image, self._squares, lengths, self.expand)
        else:
            motion = by_angles(image, self._deskew, self._turns, self.expand)
        return self._by_motion(image, motion, threads)

    def for_labels(self) -> Operation:
        own = copy.copy(self)  # Its files are read already, so it cannot be made anew.
        vars(own).update(mode="label", dtype=None, fill=None, nodata=None, linear_light=False)
        return own

    def _asked_lengths(self, image: Raster) -> dict[int, int]:
        lengths = {} if self.size is None else parse_target("size", self.size)(image).numbers
        return {axis: int(length) for axis, length in lengths.items()}

    def _mode_for(self, image: Raster) -> str:
        return self.mode or ("linear" if self.linear_light else codes.default_mode(image))

    def _by_motion(self, image: Raster, motion: Motion, threads: int | None) -> Job:
        axes = tuple(map(image.axes.index, motion.letters))
        shape = tuple(motion.size["XYZ".index(letter)] for letter in motion.letters)
        matrices = motion.in_array_order()
        found = f"`matrix` has {len(matrices)} matrices"
        batch_axis = self._stack_axis(image, len(matrices), motion.letters, found)
        points = [MatrixPoints(each, shape, self.antialias) for each in matrices]

        def placed(source: Raster, data: Any) -> Raster:
            gridded = source.resampled(data, motion.grid)
            return gridded._placed(data, gridded) if motion.moves else gridded

        spec = replace(self._spec, fill=self.fill or 0.0)
        operation = Sampling(spec, axes, matrix=matrices[0] if len(matrices) == 1 else matrices)
        job = self._job(image, operation, points, threads, placed, matrices, batch_axis)
        return job if motion.has_voxel_size else job._replace(result=_without_size(job.result))

    def _stack_axis(self, image: Raster, count: int, warped: str, found: str) -> int:
        """The axis that has an item for each of ``matrix``'s matrices."""
        named = {None: "TCQSZ", "C": "CS"}.get(self._matrix_axis, self._matrix_axis or "")
        axis = _item_axis(image, count, named, warped, found)
        fitting = {a.replace("S", "C") for a in named if image.length(a) == count} - {*warped, "Q"}
        if count > 1 and len(fitting) > 1:
            ways = (f"`matrix='{a.lower()}=FILE'`" for a in "TCZ" if a in fitting)
            raise ResampError(
                f"{found}, which fit more than one axis of the input ({shape_text(image.shape)} "
                f"{image.axes}): name it, with {' or '.join(ways)}"
            )
        return axis

    def _by_theta(self, image: Raster, threads: int | None) -> Job:
        theta = self._theta
        found = f"`theta` is {shape_text(theta.shape[1:])}"
        image, axes = _fitted(image, theta.shape[1], len(theta), found)
        lengths = self._asked_lengths(image)
        if not lengths.keys() <= set(axes):
            raise ResampError(f"`size={self.size!r}`: a warp changes only x, y and z")
        shape = tuple(lengths.get(axis, image.shape[axis]) for axis in axes)
        own = [image.shape[axis] for axis in axes]
        squares = grids.theta_in_pixels(theta, own, shape, self._spec.align_corners)
        last_rows = np.tile(np.eye(len(axes) + 1)[-1], (len(theta), 1, 1))
        in_pixels = np.concatenate([squares, last_rows], axis=1)
        if self.antialias:  # its kernels count in pixels
            widened = [MatrixPoints(_square(each, False), shape, True) for each in squares]
            operation = Sampling(replace(self._spec, in_voxels=True), axes, matrix=squares)
            return self._in_place(image, operation, widened, threads, in_pixels)
        points = [AffinePoints(matrix, shape, self._spec.align_corners) for matrix in theta]
        matrices = theta[0] if len(theta) == 1 else theta
        operation = Sampling(self._spec, axes, theta=matrices, size_is_given=bool(lengths))
        return self._in_place(image, operation, points, threads, in_pixels)

    def _by_vectors(self, image: Raster, threads: int | None) -> Job:
        vectors, shape = self._vectors, self._vectors[0].shape
        found = f"`{self._way}` has shape {shape}"
        image, axes = _fitted(image, shape[-1], len(vectors), found)
        if self._way == "grid":
            grid = vectors[0] if len(vectors) == 1 else vectors[0].stored.data
            operation = Sampling(self._spec, axes, grid=grid)
            return self._in_place(image, operation, list(map(GridPoints, vectors)), threads)
        expected = (*(image.shape[axis] for axis in axes), len(axes))
        if shape != expected:
            raise ResampError(f"{found}, but {expected} was expected: a vector for each pixel")
        points = list(map(grids.FlowPoints, vectors))
        return self._in_place(image, Sampling(self._spec, axes), points, threads)

    def _in_place(
        self,
        image: Raster,
        operation: Sampling,
        points: Sequence[Points],
        threads: int | None,
        matrices: Array | None = None,
    ) -> Job:
        """The picture moves within its field of view, which the output covers anew."""
        cover = resize_spec(
            sizes=points[0].shape,
            axes=operation.axes,
            coordinate_transformation_mode="align_corners" if self.align_corners else "half_pixel",
        )
        moves = index_map(image.axes, axis_maps(cover, image.shape))

        def placed(source: Raster, data: Any) -> Raster:
            covering = source.resampled(data, moves)
            return covering._placed(data, covering)  # No index map says where its content went.

        return self._job(image, operation, points, threads, placed, matrices)

    def _onto_reference(
        self, image: Raster, reference: Raster, threads: int | None, sketch: bool
    ) -> Job:
        image = _with_depth(image, reference, self._transforms)
        letters = self._shared_axes(image, reference)
        axes = tuple(image.axes.index(letter) for letter in letters)
        moving, fixed = _as_itk_measures(image), _as_itk_measures(reference)
        _check_worlds(moving, fixed, bool(self._transforms))
        batch_axis = self._volumes_axis(image, letters)
        points = chain_points(moving, letters, fixed, self._transforms, self.antialias)
        names = [f"{each.name}: {each.kind}" for each in self._transforms]
        matrices = [each.matrix for each in points if isinstance(each, MatrixPoints)]
        if not (sketch and self.reads_values):
            if not any(reaches(each, [image.shape[axis] for axis in axes]) for each in points):
                warn(
                    "the result is all fill: no voxel of the reference falls inside the input. "
                    "Check the headers, and the order and direction of the transforms"
                )
            for place, outcome in convergence(points[0], self._transforms, self.fill is not None):
                names[place] += f", {outcome}"
                note(names[place])
            if self.antialias:
                widen(points)
        spec = replace(self._spec, fill=self.fill or 0.0)
        operation = Sampling(spec, axes, transforms=tuple(names))
        return self._job(
            image,
            operation,
            points,
            threads,
            lambda source, data: source._placed(data, reference),
            np.array(matrices) if matrices else None,
            batch_axis,
        )

    def _volumes_axis(self, image: Raster, letters: str) -> int:
        """The axis along which a series of matrices has one for each volume."""
        axes = {
            _item_axis(
                image,
                len(m := each.matrix),
                "TCQ",
                letters,
                f"{each.name} is a list of {len(m)} matrices",
            )
            for each in self._transforms
            if isinstance(each, Affine) and each.is_series
        }
        if len(axes) > 1:
            raise ResampError(
                "the lists among `transforms` differ in length: give one for each volume"
            )
        return axes.pop() if axes else 0

    def _shared_axes(self, image: Raster, reference: Raster) -> str:
        """The letters of the space that both lie in. A single slice can count as a picture."""
        pair = (image, reference)
        depths = [each.length("Z") if "Z" in each.axes else 0 for each in pair]
        is_plane = not all(depths) or any(each.rank == 2 for each in self._transforms)
        letters = "YX" if is_plane and max(depths) <= 1 else "ZYX"
        if not all(set(letters) <= set(each.axes) for each in pair):
            own, other = (f"{shape_text(each.shape)} {each.axes}" for each in pair)
            raise ResampError(
                f"the input is {own} and the reference is {other}, but two pictures or two "
                "volumes were expected: convert the picture with `to_layout='ZYX'` to make it a "
                "volume of one slice, or correct the input's axes with `layout`"
            )
        return "".join(letter for letter in image.axes if letter in letters)

    def _job(
        self,
        image: Raster,
        operation: Sampling,
        points: Sequence[Points],
        threads: int | None,
        placed: Callable[[Raster, Array | LazyArray], Raster],
        matrices: Array | None,
        batch_axis: int = 0,
    ) -> Job:
        """``matrices`` say the same as the points, where the map is one for each item."""
        mode = self._mode_for(image)
        spec = replace(operation.spec, mode=mode)
        operation = operation._replace(spec=spec, antialias=self.antialias)
        padding, axes = self._spec.padding_mode, operation.axes
        turned, dtype, turns = image, self.dtype, None
        if directions.has_directions(image):
            if matrices is not None:
                shape = list(image.shape)
                for axis, length in zip(axes, points[0].shape, strict=True):
                    shape[axis] = length
                outline = placed(image, np.broadcast_to(np.zeros((), image.dtype), shape))
                letters = "".join(image.axes[axis] for axis in axes)
                turns = directions.rotations(image, outline, matrices, letters)
            turned = directions.with_turned_values(image, turns, batch_axis, threads)
            if dtype is None and turned is not image and image.scaling == UNSCALED:
                dtype = image.dtype
        source = codes.filtered(turned, mode, self.nodata, may_take_codes=True)
        values = pixel_encoding(
            source.image,
            mode,
            dtype=dtype,
            linear_light=self.linear_light,
            missing=source.missing,
            is_padding=source.is_padding,
            has_outside=padding in ("zeros", "fill", "itk"),
            fill=source.clear if self.fill is None else self.fill,
            fills_with_zero=padding == "zeros",
        )
        shape = list(values.kernel_shape)
        if len(points) > 1:
            if batch_axis == values.axis:
                raise ResampError(
                    "the samples of a pixel with alpha, or of a colour label, move together: "
                    "give one `matrix`"
                )
            shape[batch_axis] = 1

        def planner(mode: str, kernel_in: DType, kernel_out: DType, fill: float) -> Plan:
            spec = replace(operation.spec, mode=mode, fill=fill)
            plans = [WarpPlan(shape, kernel_in, axes, item, spec, kernel_out) for item in points]
            return plans[0] if len(plans) == 1 else BatchPlan(plans, batch_axis)

        made = placed(source.image, values.chained(source.image.data, planner, threads))
        result, steps = source.result(values.labelled(made), prefers_colours=self.mode != "label")
        if directions.has_directions(image):
            result = directions.with_turned_gradients(image, result, turns, batch_axis)
        steps += (directions.TURNED_VECTORS,) * (turned is not image)
        return Job(image, result, operation, values.names + steps)

    def _chosen_way(self) -> str:
        if self.transforms and self.reference is None:
            raise ResampError(
                "`transforms` needs `reference`: the image whose grid the result gets"
            )
        ways = {name: getattr(self, name) for name in _WAYS}
        if self.deskew is not None:  # it may be turned in the same pass
            ways["rotate"] = None
        way = one_of(ways, "how to warp")
        padding, is_onnx = self.padding or "zeros", way in ("grid", "flow", "theta")
        has_corners = way in ("grid", "theta") or padding == "reflection"
        if self.expand and self.size is not None:
            one_of({"expand": True, "size": self.size}, "the output's size")
        if self.antialias and self.mode == "nearest":
            raise ResampError("`antialias` does not apply to nearest: use another `mode`")
        rules = [
            ("size", self.size, way in ("theta", "matrix"), "only `theta` and `matrix` take one"),
            ("fill", self.fill, not is_onnx, "outside the input, `padding` decides"),
            ("padding", self.padding, way != "reference", "outside the input, `fill` decides"),
            ("align_corners", self.align_corners or None, has_corners, "points are in voxels"),
            ("expand", self.expand or None, way in _WAYS[4:], "it has a grid of its own"),
            ("antialias", self.antialias or None, way in _WAYS[2:], "its points have no one scale"),
        ]
        for name, value, applies, reason in rules:
            if value is not None and not applies:
                raise ResampError(f"`{name}` does not apply to `{way}`: {reason}")
        if self.fill is not None and padding != "zeros":
            raise ResampError(f"`fill` does not apply to `padding={padding!r}`: drop one of them")
        return way


def _split_axis(matrix: Any) -> tuple[str | None, Any]:
    """ "t=drift.npy" and {"t": stack} name the axis that a stack of matrices is for."""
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


def _without_size(image: Raster) -> Raster:
    """For a result whose voxels have no one size, as under a perspective."""
    metadata = without(image.metadata, [rule.key for rule in FIELDS.values() if rule.of_grid])
    if image.geometry:
        metadata["dropped"] = [*(metadata.dropped or ()), "the voxel size and the origin"]
    return replace(image, geometry=None, metadata=metadata)


def _with_depth(image: Raster, reference: Raster, transforms: Sequence[Transform]) -> Raster:
    """A picture that has a place in a patient is a volume of one slice, beside another volume."""
    is_placed = image.geometry is not None and image.geometry.space is not None
    is_planar = any(each.rank == 2 for each in transforms)
    if "Z" in image.axes or reference.length("Z") == 1 or not is_placed or is_planar:
        return image
    place = min(spatial_axes(image))
    data = views.reshaped(image.data, (*image.shape[:place], 1, *image.shape[place:]))
    return replace(image, data=data, axes=image.axes[:place] + "Z" + image.axes[place:])


def _item_axis(image: Raster, count: int, preferred: str, warped: str, found: str) -> int:
    """The first of these axes that has an item for each of so many matrices."""
    letters = [axis for axis in preferred if axis in image.axes and axis not in warped]
    fitting = [axis for axis in letters if image.length(axis) == count]
    if count > 1 and not fitting:
        raise ResampError(
            f"{found}, but the input ({shape_text(image.shape)} {image.axes}) has no {count} time "
            "points or channels: give one matrix, or one for each"
        )
    return image.axes.index(fitting[0]) if fitting else 0


def _as_itk_measures(image: Raster) -> Raster:
    is_measured = image.metadata.format in MEASURED_BY_RESOLUTION
    return replace(image, geometry=image._measured()) if is_measured else image


def _check_worlds(image: Raster, reference: Raster, has_transforms: bool) -> None:
    for role, own, other in (
        ("input", image.geometry, reference.geometry),
        ("reference", reference.geometry, image.geometry),
    ):
        if other and own is None and not has_transforms:
            raise ResampError(
                f"the {role} has no geometry, so the headers cannot align the two: to take its "
                "voxels as 1 wide, from 0, as ITK does, add `transforms='identity'`"
            )
        if other and own and other.space and not own.space:
            warn(f"the {role} names no anatomical directions, so it is taken as LPS, as ITK does")


def _fitted(image: Raster, rank: int, batch: int, found: str) -> tuple[Raster, tuple[int, ...]]:
    """The image and its spatial axes, once they are known to suit coordinates of this rank."""
    is_tensor = image.metadata.axes_guessed and image.data.ndim == rank + 2 and rank <= 3
    space = "ZYX"[-rank:]
    if is_tensor and image.axes != f"Q{space}S":
        image = replace(image, axes=f"QC{space}")  # as ONNX would take the array
    axes = spatial_axes(image)
    if len(axes) > rank:
        axes = without_single_slice(image, axes)
    described = f"{shape_text(image.shape)} {image.axes}"
    if len(axes) != rank:
        raise ResampError(
            f"{found}, which is {rank}-D, but the input ({described}) needs "
            f"{len(spatial_axes(image))}-D; if its axes are wrong, name them with `layout`"
        )
    if batch > 1 and (image.axes[0] in "XYZS" or image.shape[0] != batch):
        raise ResampError(
            f"{found} with a batch of {batch}, but the input ({described}) has no such first "
            "axis: give a batch of 1, or one for each item"
        )
    return image, axes
