"""The operations that load and store stages are made of.

A load stage turns stored values into values that a filter may add up, and a store stage turns the
sums back. Plans list a stage's operations by the names of these functions.

Each operation runs while a kernel is compiled, and emits the code that changes a vector of pixels.
Its positional arguments are numbers from the job's table, the same in every lane. Its keywords are
fixed at compile time. ``alpha`` is the index of the alpha sample, and ``white`` is the value of
full intensity.
"""

import functools
import operator
from collections.abc import Callable

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import I64, storage_size, storage_type
from resamp.kernels.compiler.lanes import Lanes
from resamp.kernels.values.curves import from_srgb, power, to_srgb
from resamp.kernels.values.pixels import Pixels
from resamp.kernels.values.stage_records import (
    LUMA,
    LUMA_OF_BYTES,
    MIN_VALID_WEIGHT,
    SATURATED_COUNT,
    SATURATED_LIMIT,
    StageCode,
)

_OPERATIONS: dict[str, Callable[..., None]] = {}
# Below this opacity, far less than one 16-bit level, colours are only rounding error.
_MIN_OPACITY = 1e-6
# From XYZ, relative to a white of D50, to linear sRGB.
_XYZ_TO_SRGB = (
    (3.1338561, -1.6168667, -0.4906146),
    (-0.9787684, 1.9161415, 0.0334540),
    (0.0719453, -0.2289914, 1.4052427),
)
_D50_WHITE = (0.96422, 1, 0.82521)


def emit_stage(
    code: StageCode, samples: list[Lanes], table: emit.Value, new_lanes: emit.Value = None
) -> list[Lanes]:
    """Emit the code of a stage's operations, and return the samples that they leave.

    ``table`` is the address of the stage's numbers. ``new_lanes`` is needed only by
    ``count_saturated``; see ``Pixels``.
    """
    builder, lanes = samples[0].builder, samples[0].count
    pixels = Pixels(samples, table, new_lanes)
    for name, elements, first, options in code:
        numbers = []
        for word, element in enumerate(elements, first):
            number = emit.read(builder, builder.gep(table, [I64(word)]), storage_type(element))
            number.set_metadata("invariant.load", builder.module.add_metadata([]))
            numbers.append(Lanes(builder, emit.broadcast(builder, number, lanes), element))
        _OPERATIONS[name](pixels, *numbers, **dict(options))
    return pixels.samples


def _operation(function: Callable[..., None]) -> Callable[..., None]:
    """Register an operation under its function's name."""
    _OPERATIONS[function.__name__] = function
    return function


# Types and ranges


@_operation
def cast(pixels: Pixels, *, element: str) -> None:
    pixels.map_samples(lambda sample: sample.cast(element))


@_operation
def round_to(pixels: Pixels, *, element: str) -> None:
    """Cast to the output's type, and keep the unrounded samples for ``avoid_nodata``."""
    pixels.unrounded = pixels.samples
    cast(pixels, element=element)


@_operation
def expand_bits(pixels: Pixels, white: Lanes) -> None:
    """Turn booleans into 0 and white. Any byte but 0 is true."""
    pixels.map_samples(lambda sample: white.replace_where(sample.equals(0), 0))


@_operation
def scale(pixels: Pixels, slope: Lanes, intercept: Lanes, *, alpha: int | None = None) -> None:
    """Compute sample × slope + intercept, for every sample but alpha."""
    pixels.map_samples(lambda sample: sample * slope + intercept, alpha)


@_operation
def scale_alpha(pixels: Pixels, gain: Lanes, *, alpha: int) -> None:
    pixels.samples[alpha] = pixels.samples[alpha] * gain


@_operation
def clip(pixels: Pixels, low: Lanes, high: Lanes, *, alpha: int | None) -> None:
    pixels.map_samples(lambda sample: sample.at_least(low).at_most(high), alpha)


@_operation
def rescale(
    pixels: Pixels,
    low: Lanes,
    span: Lanes,
    new_low: Lanes,
    new_span: Lanes,
    *,
    alpha: int | None,
    divides_first: bool,
) -> None:
    """Map one range linearly onto another, for every sample but alpha.

    Dividing first cannot overflow, while dividing last can be exact.
    """
    if divides_first:
        pixels.map_samples(lambda sample: (sample - low) / span * new_span + new_low, alpha)
    else:
        pixels.map_samples(lambda sample: (sample - low) * new_span / span + new_low, alpha)


@_operation
def count_saturated(pixels: Pixels, low: Lanes, high: Lanes) -> None:
    """Count the valid samples that lie outside these bounds, and add that to the table's count.

    Nothing is added once that count has reached the table's limit.
    """
    builder, count = low.builder, I64(0)
    for sample in pixels.samples:
        beyond = (sample < low) | (sample > high)
        if pixels.missing is not None:
            beyond = beyond & ~pixels.missing
        count = builder.add(count, builder.ctpop(builder.and_(beyond.bit_mask(), pixels.new_lanes)))
    with builder.if_then(builder.icmp_unsigned("!=", count, I64(0)), likely=False):
        counter = builder.gep(pixels.table, [I64(SATURATED_COUNT)])
        limit = builder.load(builder.gep(pixels.table, [I64(SATURATED_LIMIT)]))
        so_far = builder.load_atomic(counter, "monotonic", 8, typ=I64)
        with builder.if_then(builder.icmp_signed("<", so_far, limit)):
            builder.atomic_rmw("add", counter, count, "monotonic")


# No-data


@_operation
def find_missing(
    pixels: Pixels, low: Lanes, high: Lanes, *, samples: tuple[int, ...], needs_all: bool
) -> None:
    """Find the no-data pixels, and record them in ``pixels.missing``.

    A sample is no-data if it lies from ``low`` to ``high``, or is NaN. A pixel is no-data if any of
    the listed samples is, or with ``needs_all`` if all of them are.
    """
    found = [~((pixels.samples[k] < low) | (pixels.samples[k] > high)) for k in samples]
    pixels.missing = functools.reduce(operator.and_ if needs_all else operator.or_, found)


@_operation
def weigh_missing(pixels: Pixels) -> None:
    """Set no-data pixels to 0, and append a sample that is 1 for them and 0 for the rest.

    Once filtered, that sample is the weight that fell on no-data. Far from any it is exactly 0, so
    that ``renormalise`` changes no bit there.
    """
    missing = pixels.missing
    assert missing is not None
    pixels.map_samples(lambda sample: sample.replace_where(missing, 0))
    pixels.samples.append(pixels.samples[0].coerce(0).replace_where(missing, 1))


@_operation
def renormalise(pixels: Pixels) -> None:
    """Undo ``weigh_missing`` after the filter, by dividing by the weight of the valid pixels.

    A result is no-data if less than half of its weight was valid, or if it is NaN.
    """
    weight = 1 - pixels.samples.pop()
    pixels.map_samples(lambda sample: sample / weight)
    pixels.missing = weight < MIN_VALID_WEIGHT
    for sample in pixels.samples:
        pixels.missing = pixels.missing | sample.is_nan()


@_operation
def avoid_nodata(
    pixels: Pixels, value: Lanes, below: Lanes, above: Lanes, *, alpha: int | None
) -> None:
    """Move a result that was rounded to the no-data value to the nearer of its two neighbours."""
    for k, sample in enumerate(pixels.samples):
        if k != alpha:
            exact = (pixels.unrounded or pixels.samples)[k]
            neighbour = above.replace_where(exact < value, below)
            pixels.samples[k] = sample.replace_where(sample.equals(value), neighbour)


@_operation
def mark_missing(pixels: Pixels, value: Lanes, *, alpha: int | None) -> None:
    """Give no-data pixels the no-data value, and make them transparent."""
    assert pixels.missing is not None
    for k, sample in enumerate(pixels.samples):
        pixels.samples[k] = sample.replace_where(pixels.missing, 0 if k == alpha else value)


# Alpha


@_operation
def premultiply(pixels: Pixels, inverse_white: Lanes, *, alpha: int) -> None:
    """Multiply colours by their alpha, so that transparent pixels add no colour to a sum."""
    opacity = pixels.samples[alpha] * inverse_white
    pixels.map_samples(lambda sample: sample * opacity, alpha)


@_operation
def unpremultiply(pixels: Pixels, inverse_white: Lanes, *, alpha: int) -> None:
    """Divide colours by their alpha. Where there is next to no alpha, they become 0."""
    opacity = pixels.samples[alpha] * inverse_white
    gain = opacity.coerce(0).replace_where(opacity > _MIN_OPACITY, 1 / opacity)
    pixels.map_samples(lambda sample: sample * gain, alpha)


@_operation
def premultiply_as_pillow(pixels: Pixels, *, alpha: int) -> None:
    """Premultiply bytes to bytes as Pillow does, rounding to the nearest."""
    opacity = pixels.samples[alpha].cast_unchecked("uint32")

    def multiply(sample: Lanes) -> Lanes:
        product = opacity * sample + 128
        return ((product + (product >> 8)) >> 8).cast_unchecked("uint8")  # this divides by 255

    pixels.map_samples(multiply, alpha)


@_operation
def unpremultiply_as_pillow(pixels: Pixels, *, alpha: int) -> None:
    """Unpremultiply bytes to bytes as Pillow does, truncating. Transparent pixels are unchanged."""
    opacity = pixels.samples[alpha].cast("float32")
    opacity = opacity.replace_where(opacity.equals(0), 255)
    # A quotient is a multiple of 1 / opacity, so subtracting just under a half makes it round down.
    pixels.map_samples(
        lambda sample: (sample.cast("float32") * 255 / opacity - 0.499).cast("uint8"), alpha
    )


@_operation
def flatten(pixels: Pixels, white: Lanes, *background: Lanes, is_premultiplied: bool) -> None:
    """Composite the colours over a background, which has a value for each colour.

    Alpha is the sample that follows the colours, and is left as it is.
    """
    opacity = pixels.samples[len(background)]
    transparency, weight = opacity.coerce(white) - opacity, white if is_premultiplied else opacity
    for k, shade in enumerate(background):
        pixels.samples[k] = (pixels.samples[k] * weight + transparency * shade) / white


@_operation
def unpremultiply_stored(pixels: Pixels, white: Lanes, *, alpha: int) -> None:
    """Like ``unpremultiply``, but for stored samples: the quotient is rounded only once."""
    opacity = pixels.samples[alpha]
    pixels.map_samples(
        lambda sample: opacity.coerce(0).replace_where(opacity > 0, sample * white / opacity), alpha
    )


# Linear light, in which white is 1. Alpha is linear already, and keeps its range.


@_operation
def decode_srgb(
    pixels: Pixels, inverse_white: Lanes, *, alpha: int | None, is_bounded: bool
) -> None:
    """Convert sRGB to linear light. ``is_bounded`` promises that no value is above white."""
    pixels.map_samples(lambda sample: from_srgb(sample * inverse_white, is_bounded), alpha)


@_operation
def encode_srgb(pixels: Pixels, white: Lanes, *, alpha: int | None) -> None:
    """Convert linear light to sRGB."""
    pixels.map_samples(lambda sample: to_srgb(sample) * white, alpha)


@_operation
def apply_gamma(
    pixels: Pixels, gain_before: Lanes, exponent: Lanes, gain_after: Lanes, *, alpha: int | None
) -> None:
    """Raise the samples to a power, between two gains. A negative sample keeps its sign."""

    def curve(sample: Lanes) -> Lanes:
        return power(abs(sample * gain_before), exponent).with_sign_of(sample) * gain_after

    pixels.map_samples(curve, alpha)


# Colour


@_operation
def select_samples(pixels: Pixels, *, samples: tuple[int, ...]) -> None:
    """Keep the samples at these indices, in this order. An index may repeat."""
    pixels.samples = [pixels.samples[k] for k in samples]


@_operation
def convert_cmyk(pixels: Pixels, white: Lanes) -> None:
    """Replace the first four samples, CMYK, with RGB, by the plain formula and no profile."""
    *colours, black = (sample.coerce(white) - sample for sample in pixels.samples[:4])
    pixels.samples[:4] = [colour * black / white for colour in colours]


@_operation
def convert_lab(pixels: Pixels, white: Lanes) -> None:
    """Convert the first three samples from CIELAB to sRGB.

    They are unsigned, and a and b are offset by half of their range.
    """
    lightness = (pixels.samples[0] / white * 100 + 16) / 116
    a, b = (sample / (white + 1) * 256 - 128 for sample in pixels.samples[1:3])
    xyz = [
        (f * f * f).replace_where(f <= 6 / 29, (f - 4 / 29) * (3 * (6 / 29) ** 2))
        for f in (lightness + a / 500, lightness, lightness - b / 200)
    ]
    for k, row in enumerate(_XYZ_TO_SRGB):
        x, y, z = (
            part * (weight * reference)
            for part, weight, reference in zip(xyz, row, _D50_WHITE, strict=True)
        )
        pixels.samples[k] = to_srgb((x + y + z).at_least(0).at_most(1)) * white


@_operation
def convert_to_gray(pixels: Pixels) -> None:
    """Replace red, green and blue with their luma, in the same type. Bytes match Pillow's."""
    element = pixels.samples[0].element
    sum_type, weights = ("uint32", LUMA_OF_BYTES) if element == "uint8" else ("float64", LUMA)
    red, green, blue = (
        sample.cast(sum_type) * weight
        for sample, weight in zip(pixels.samples[:3], weights, strict=True)
    )
    total = red + green + blue
    if element == "uint8":  # the weights have 16 fraction bits; halves round up
        pixels.samples = [((total + 32768) >> 16).cast_unchecked(element)]
    else:
        pixels.samples = [total.cast(element)]


@_operation
def hide_transparent(pixels: Pixels, *, alpha: int) -> None:
    """Set the colours, which are floats, to NaN where alpha is 0."""
    is_hidden = pixels.samples[alpha].equals(0)
    pixels.map_samples(lambda sample: sample.replace_where(is_hidden, float("nan")), alpha)


@_operation
def pack(pixels: Pixels, *, element: str) -> None:
    """Pack a pixel's unsigned samples into one integer, so that a colour votes as one label."""
    bits = 8 * storage_size(pixels.samples[0].element)
    label = pixels.samples[0].cast_unchecked(element)
    for sample in pixels.samples[1:]:
        label = (label << bits) | sample
    pixels.samples = [label]


@_operation
def unpack(pixels: Pixels, *, element: str, samples: int) -> None:
    """Undo ``pack``: split one integer into ``samples`` samples of the type ``element``."""
    [label], bits = pixels.samples, 8 * storage_size(element)
    pixels.samples = [
        (label >> (bits * k)).cast_unchecked(element) for k in reversed(range(samples))
    ]
