"""What an image's values need around a filter so that they keep their meaning."""

from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.dtypes import convert
from resamp.core.errors import ResampError, warn
from resamp.core.filters import FILTERS
from resamp.core.plan import Plan, Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.operations import encodings
from resamp.operations.encodings import Encoding
from resamp.plans.pixelwise import Pixelwise, WrappedPlan


class PixelEncoding(NamedTuple):
    """Encodings in the order in which they are applied, and the types between the steps.

    stored -> encode -> kernel_in -> kernel -> kernel_out -> decode -> dtype
    """

    encodings: tuple[Encoding, ...]
    kernel_shape: tuple[int, ...]
    kernel_in: np.dtype[Any]
    kernel_out: np.dtype[Any]
    dtype: np.dtype[Any]
    # The fill value that the kernel is to use.
    fill: float
    # The samples' axis and length, when the encodings need whole pixels.
    axis: int | None = None
    samples: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(encoding.name for encoding in self.encodings if encoding.name)

    def fused(self, data: Array | LazyArray, plan: Plan, threads: int | None) -> Planned:
        """The plan's result, encoded and decoded slab by slab."""
        if self.encodings:
            plan = WrappedPlan(data.shape, self._before, plan, self._after)
        return Planned(data, plan, threads)

    def chained(self, data: Array | LazyArray, plan: Plan, threads: int | None) -> Planned:
        """The same, for a plan of which any slab may need all of the source."""
        if not self.encodings:
            return Planned(data, plan, threads)
        if not all(isinstance(encoding, encodings.RealUnits) for encoding in self.encodings):
            data = self._before.of(data, threads)
        data = Planned(data, plan, threads)
        return self._after.of(data, threads)

    def labelled(self, result: Raster) -> Raster:
        """The result, with metadata that say what its values now mean."""
        if any(isinstance(encoding, encodings.RealUnits) for encoding in self.encodings):
            return result._rescaled(result.data)
        return result

    def encode(self, values: Array) -> Array:
        for encoding in self.encodings:
            values = encoding.encode(values)
        return values

    def decode(self, values: Array) -> Array:
        for encoding in reversed(self.encodings):
            values = encoding.decode(values)
        return convert(values, self.dtype)

    @property
    def _before(self) -> Pixelwise:
        samples = 0 if self.axis is None else self.kernel_shape[self.axis]
        return Pixelwise(self.encode, self.kernel_in, self.axis, samples)

    @property
    def _after(self) -> Pixelwise:
        return Pixelwise(self.decode, self.dtype, self.axis, self.samples)


def pixel_encoding(
    image: Raster,
    mode: str,
    *,
    dtype: Any = None,
    linear_light: bool = False,
    like: str | None = None,
    fill: float | None = None,
    fills_with_zero: bool = False,
    keeps_pixels: bool = True,
) -> PixelEncoding:
    """Choose the encodings for filtering this image in this mode.

    ``fill`` is the outside's value in real units, or None when nothing lies outside;
    ``fills_with_zero`` says that the kernel takes no other. Without ``keeps_pixels`` the samples
    of a pixel are themselves resampled, and so are plain data.
    """
    _warn_of_mixed_values(image, mode)
    shape, stored = image.shape, image.dtype
    steps: list[Encoding] = []
    if stored.kind == "b" and FILTERS[mode].mixes:
        steps.append(encodings.Bilevel())
        stored = np.dtype(np.uint8)
    white = 255.0 if steps else image._full_scale
    out_dtype = stored if dtype is None else np.dtype(dtype)
    slope, intercept = image.scaling
    stored_fill = ((fill or 0.0) - intercept) / slope
    if dtype is not None and image.scaling != UNSCALED:
        steps.append(encodings.RealUnits(image.scaling))
    decodes = any(isinstance(step, encodings.RealUnits) for step in steps)

    axis = image.axes.index("S") if "S" in image.axes and keeps_pixels else None
    samples = 0 if axis is None else shape[axis]
    alpha = None if axis is None else image._alpha_index
    is_straight = (
        alpha is not None and image.metadata["alpha"] == "straight" and FILTERS[mode].mixes
    )

    if axis is not None and mode == "label" and _has_colour_labels(image, samples):
        packing = encodings.PackedColour(stored, samples)
        label = packing.encode(convert(np.full(samples, stored_fill), stored))[0]
        packed_shape = (*shape[:axis], 1, *shape[axis + 1 :])
        types = (packing.packed, packing.packed, out_dtype)
        return PixelEncoding((*steps, packing), packed_shape, *types, int(label), axis, samples)

    if alpha is not None and is_straight and like in ("pillow", "pillow12") and not linear_light:
        if stored == out_dtype == np.uint8 and not stored_fill:
            steps.append(encodings.PillowPremultiplied(alpha))
            return PixelEncoding(tuple(steps), shape, stored, stored, stored, 0.0, axis, samples)
    elif like is not None and not linear_light:
        is_straight = False  # the other libraries know nothing of alpha

    computed: list[Encoding] = []
    if linear_light:
        _check_linear_light(image, mode, keeps_pixels)
        levels = 256**stored.itemsize if stored.kind == "u" and stored.itemsize <= 2 else None
        if alpha is not None and not is_straight:
            computed.append(encodings.Straightened(alpha, white))
            levels, is_straight = None, True
        computed.append(encodings.LinearLight(alpha, white, levels))
    if alpha is not None and is_straight:
        computed.append(encodings.Premultiplied(alpha, white))

    working = np.result_type(stored, np.float32) if stored.kind in "iuf" else stored
    if fill is not None and stored_fill and (computed or fills_with_zero):
        pixel = convert(np.full((1, max(samples, 1)), stored_fill), stored if computed else working)
        pixel = pixel.astype(working)
        for step in computed:
            pixel = step.encode(pixel)
        if not np.isfinite(pixel).all():
            raise ResampError(f"`fill={fill!r}` cannot be mixed with alpha or light: give a number")
        computed.append(encodings.Offset(tuple(pixel[0, : 1 if alpha is None else None].tolist())))
        stored_fill = 0.0
    if computed:
        steps += [encodings.Floating(working), *computed]
        axis = None if alpha is None else axis
        return PixelEncoding(tuple(steps), shape, working, working, out_dtype, 0.0, axis, samples)
    if fill and not FILTERS[mode].mixes and out_dtype != stored and stored.kind in "iu":
        # These modes copy values in the input's type, which may not hold the fill.
        steps.append(encodings.Floating(working))
        stored = working
    # Real units are worked out from the unrounded sum.
    unrounded = working if FILTERS[mode].mixes or fill is not None else stored
    kernel_out = unrounded if decodes else out_dtype
    return PixelEncoding(tuple(steps), shape, stored, kernel_out, out_dtype, stored_fill)


def _has_colour_labels(image: Raster, samples: int) -> bool:
    dtype = image.dtype
    fits = dtype.kind == "u" and 1 < samples <= 8 // dtype.itemsize
    return fits and not image.metadata.axes_guessed


def _check_linear_light(image: Raster, mode: str, keeps_pixels: bool) -> None:
    colour = image.metadata.get("color", "gray")
    reasons = {
        f"`mode={mode!r}`, which mixes no values": not FILTERS[mode].mixes,
        "a resize of the colour axis": not keeps_pixels,
        f"{colour} colour": colour not in ("gray", "rgb"),
        f"{image.dtype} values": image.dtype.kind not in "buf",
        "values with a slope or an intercept": image.scaling != UNSCALED,
    }
    for reason, holds in reasons.items():
        if holds:
            raise ResampError(
                f"`linear_light` filters sRGB and does not apply to {reason}: drop it"
            )


def _warn_of_mixed_values(image: Raster, mode: str) -> None:
    if not FILTERS[mode].mixes:
        return
    if image.metadata.labels:
        warn(
            f"the input is a label map, and {mode} invents labels between them: use `mode='label'`"
        )
    nodata = image.metadata.nodata
    if nodata is not None and nodata == nodata:
        warn(
            f"{mode} mixes any no-data value ({nodata:g}) with its neighbours; "
            "`mode='nearest'` keeps it apart"
        )
