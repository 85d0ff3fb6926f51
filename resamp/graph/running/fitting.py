"""Fit a picture, a volume or a list of numbers to the type and shape that a model declares.

Each axis has a role: N for the batch, C for the channels, or Z, Y or X. A layout is a string of
roles, such as "NCYX".
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import convert
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.graph.loading.tensors import is_numpy_dtype, type_name
from resamp.graph.shapes.report import ValueType, shape_fits, shape_text

# The names of symbolic lengths that suggest each role, in lower case.
_SYMBOLS_BY_ROLE = {
    "N": ("n", "b", "batch", "batch_size", "batchsize"),
    "C": ("c", "ch", "channel", "channels", "num_channels"),
    "Z": ("d", "z", "depth"),
    "Y": ("h", "y", "height", "rows"),
    "X": ("w", "x", "width", "cols", "columns"),
}
# An axis of up to this length is taken for channels, and not for a side of a picture.
MAX_CHANNELS = 4


class LayoutMismatch(ResampError):
    """No order of the image's axes gives the declared shape."""


@dataclass(frozen=True)
class FittedInput:
    """An input that is ready for the model, with a record of how it was made."""

    array: Array
    # What was done, in words, such as "batch axis added".
    changes: tuple[str, ...] = ()
    # For an input that came from an image: that image, and the roles of the array's axes.
    image: Raster | None = None
    layout: str = ""
    # True when the array is the image's own, and ``layout`` its axes.
    as_stored: bool = False


def fit_image(
    name: str, image: Raster, wanted: ValueType, channels: str | None = None, rescale: bool = False
) -> FittedInput:
    """Reorder an image's axes, and convert its values, to suit the input ``name``.

    ``channels`` is "first" or "last". ``rescale`` maps black..white onto the declared type.
    """
    if isinstance(wanted.dtype, str):
        raise ResampError(f"input {name!r} is a {wanted.dtype}: give it as a .pb file")
    roles = _assign_roles(name, image)
    lengths = {"N": 1, "C": 1} | {role: image.shape[axis] for role, axis in roles.items()}
    layout = _choose_layout(name, image, roles, lengths, wanted, channels)
    order = [roles[role] for role in layout if role in roles]
    order += [axis for axis in range(len(image.axes)) if axis not in order]
    array = np.asarray(image.data).transpose(order).reshape([lengths[role] for role in layout])

    changes = []
    if wanted.shape is None and channels is None:
        changes.append(
            "no shape is declared: for a batch, add `channels='first'` or `channels='last'`"
        )
    if "N" in layout and "N" not in roles:
        changes.append("batch axis added")
    if "C" in layout:
        place = "last" if layout.endswith("C") else "first"
        changes.append(f"channels {place}" if "C" in roles else f"channel axis added {place}")
    slope, intercept = image.scaling
    if rescale:
        array, change = _rescale(name, array, image, wanted)
        changes.append(change)
    elif (slope, intercept) != (1, 0):
        array = array * np.float64(slope) + intercept
        changes.append(f"the file's slope {slope:g} and intercept {intercept:g} applied")
    converted = fit_type(name, array, wanted)
    if converted.dtype != image.dtype:
        changes.append(f"as {converted.dtype}" + ("" if rescale else ", values not rescaled"))
    return FittedInput(converted, tuple(changes), image, layout)


def fit_as_stored(
    name: str, image: Raster, wanted: ValueType, axes: str | None
) -> FittedInput | None:
    """Pass an image's array on with its axes as they are, or return None if it does not suit.

    ``axes`` are those of the stored array that the model takes. A model written by --emit-onnx
    records them.
    """
    if axes != image.axes or not shape_fits(image.shape, wanted.shape):
        return None
    array = fit_type(name, np.asarray(image.data), wanted)
    return FittedInput(array, ("axes and values as stored",), image, image.axes, as_stored=True)


def _assign_roles(name: str, image: Raster) -> dict[str, int]:
    """Return the index of the image's axis that plays each role.

    A batch or channel axis of length 1 gets no role.
    """
    roles: dict[str, int] = {}
    for axis, (letter, length) in enumerate(zip(image.axes, image.shape, strict=True)):
        role = letter if letter in "ZYX" else "C" if letter in "CS" else "N"
        if length == 1 and role in "NC":
            continue
        if role in roles:
            raise LayoutMismatch(
                f"input {name!r}: axes {image.axes} hold two that could be the "
                f"{'channels' if role == 'C' else 'batch'}: name them anew with `layout`"
            )
        roles[role] = axis
    return roles


def _candidate_layouts(
    roles: dict[str, int], lengths: dict[str, int], channels: str | None
) -> Iterator[str]:
    """Yield the layouts that the image could take. They omit only axes of length 1."""
    spatial = "".join(role for role in "ZYX" if role in roles)
    for space in (spatial, spatial[1:]) if lengths.get("Z") == 1 else (spatial,):
        without_batch = {"first": f"C{space}", "last": f"{space}C", "none": space}
        for place, item in without_batch.items():
            if not channels or place in (channels, "none"):
                yield from (
                    layout
                    for layout in (item, f"N{item}")
                    if all(role in layout or lengths[role] == 1 for role in roles)
                )


def _choose_layout(
    name: str,
    image: Raster,
    roles: dict[str, int],
    lengths: dict[str, int],
    wanted: ValueType,
    channels: str | None,
) -> str:
    """Choose the layout that gives the declared shape, or raise if none or several do.

    Among those that fit, the best has most axes with a telling symbol, such as "height", or with a
    fixed batch or channel length.
    """
    layouts = list(_candidate_layouts(roles, lengths, channels))
    found = f"{list(image.shape)} {image.axes}"
    if wanted.shape is None:
        if channels:
            return next(layout for layout in layouts if layout[0] == "N")
        return "".join(sorted(roles, key=roles.__getitem__))
    declared = wanted.shape

    def score(layout: str) -> int:
        return sum(
            str(length).lower() in _SYMBOLS_BY_ROLE[role]
            or (role in "NC" and isinstance(length, int))
            for role, length in zip(layout, declared, strict=True)
        )

    # An axis of length 1 is the same array whether it is called the batch or the channels.
    distinct: dict[tuple[str, ...], str] = {}
    possible = [layout for layout in layouts if shape_fits([lengths[r] for r in layout], declared)]
    for layout in sorted(possible, key=score, reverse=True):
        if score(layout) == max(map(score, possible)):
            distinct.setdefault(
                tuple(role if lengths[role] > 1 else "1" for role in layout), layout
            )
    if len(distinct) == 1:
        return next(iter(distinct.values()))
    if distinct:
        shapes = " and as ".join(str([lengths[r] for r in layout]) for layout in distinct.values())
        hint = "`layout`" if channels else "`channels='first'` or `channels='last'`"
        raise ResampError(
            f"input {name!r} is {shape_text(declared)}, which {found} fits as {shapes}: add {hint}"
        )
    raise LayoutMismatch(
        f"input {name!r} is {shape_text(declared)}, which {found} does not fit: "
        + _suggest_fix(layouts, lengths, declared)
    )


def _suggest_fix(layouts: list[str], lengths: dict[str, int], declared: tuple[Any, ...]) -> str:
    """Return advice for the error message, for an image that fits in no layout."""
    for layout in layouts:
        if len(layout) != len(declared):
            continue
        wanted = dict(zip(layout, declared, strict=True))
        wrong = {role for role, n in wanted.items() if isinstance(n, int) and n != lengths[role]}
        # A declared length this short is meant for channels.
        if wrong <= set("ZYX") and all(wanted[role] > MAX_CHANNELS for role in wrong):
            size = "x".join(
                str(wanted[r] if r in wrong else lengths[r]) for r in "XYZ" if r in wanted
            )
            return f"resize it first, with resamp resize --size {size}"
        if wrong == {"C"}:
            hint = {1: "; add `color='gray'`", 3: "; add `color='rgb'`"}.get(wanted["C"], "")
            return f"it has {lengths['C']} channel(s), where the model takes {wanted['C']}{hint}"
    return "if its axes are named wrongly, name them with `layout`"


def _rescale(name: str, array: Array, image: Raster, wanted: ValueType) -> tuple[Array, str]:
    """Map black..white to 0..1, or to an integer input's 0..maximum, and say what was done."""
    target: np.dtype[Any] = np.dtype(wanted.dtype or np.float32)
    if array.dtype.kind not in "ub" or image.scaling != (1, 0):
        raise ResampError(
            f"`rescale` needs an unsigned picture, whose white is known, but input {name!r} is "
            f"{array.dtype}: use resamp clip --rescale first"
        )
    if target.kind in "iu":
        top = np.iinfo(target).max
        scaled = np.rint(array * (top / image.full_scale))
        return scaled, f"0..{image.full_scale:g} mapped to 0..{top}"
    working = np.promote_types(target, np.float32) if target.kind == "f" else np.dtype(np.float32)
    scaled = array.astype(working) / working.type(image.full_scale)
    return scaled, f"divided by {image.full_scale:g}"


def convert_output(array: Array, dtype: np.dtype[Any], rescale: bool) -> Array:
    """Convert an output's dtype. ``rescale`` maps 0..1 onto an integer type's 0..maximum."""
    if not is_numpy_dtype(array.dtype):
        array = array.astype(np.float32)
    if rescale and dtype.kind in "iu" and array.dtype.kind in "fb":
        array = array * np.float64(np.iinfo(dtype).max)
    return convert(array, dtype)


def fit_type(name: str, array: Array, wanted: ValueType) -> Array:
    """Convert an array to the declared dtype, and refuse a value that this cannot hold.

    A float type may round values, but must not turn a finite one into an infinity.
    """
    target = wanted.dtype
    if array.dtype.kind in "US":
        array = array.astype(str).astype(object)
    if not isinstance(target, np.dtype) or array.dtype == target:
        return array
    refusal = f"input {name!r} takes {type_name(target)}, "
    drops_imaginary = array.dtype.kind == "c" and target.kind != "c"
    if "O" in (array.dtype.kind, target.kind) or drops_imaginary:
        raise ResampError(f"{refusal}not {type_name(array.dtype)}")
    with np.errstate(all="ignore"):
        converted = array.astype(target, order="C")
    if np.can_cast(array.dtype, target):
        return converted
    if target.kind in "biu":
        lost = converted != array
    else:
        lost = np.isfinite(array) & ~np.isfinite(converted)
    if lost.any():
        raise ResampError(
            f"{refusal}which cannot hold the {array.dtype} value {array[lost][0]!s}: convert the "
            f"data first, for a picture with `rescale` or resamp clip --dtype {target}"
        )
    return converted


def fit_array(name: str, array: Array, wanted: ValueType) -> FittedInput:
    """Fit an array whose axes have no names: convert it, and add leading axes of length 1."""
    converted = fit_type(name, array, wanted)
    changes = [f"as {type_name(converted.dtype)}"] if converted.dtype != array.dtype else []
    missing = len(wanted.shape or ()) - array.ndim
    if missing > 0 and shape_fits((1,) * missing + array.shape, wanted.shape):
        converted = converted.reshape((1,) * missing + array.shape)
        changes.insert(0, "batch axis added" if missing == 1 else f"{missing} leading axes added")
    return FittedInput(converted, tuple(changes))


def fit_numbers(name: str, numbers: Any, wanted: ValueType) -> Array:
    """Convert a number or a list to the declared dtype, and reshape a flat list if it fits."""
    try:
        array = np.asarray(numbers)
    except ValueError:
        raise ResampError(f"input {name!r} is a list of lists of unequal lengths") from None
    if array.dtype.kind == "O":
        raise ResampError(f"input {name!r} must be an array or numbers, not {numbers!r:.60}")
    array = fit_type(name, array, wanted)
    if wanted.shape is None or array.ndim > 1 or array.size == 0:
        return array
    known = math.prod(n for n in wanted.shape if isinstance(n, int))
    unknown = sum(isinstance(n, str) for n in wanted.shape)
    if array.size == known or (unknown == 1 and known and array.size % known == 0):
        return array.reshape(
            [array.size // known if isinstance(n, str) else n for n in wanted.shape]
        )
    return array
