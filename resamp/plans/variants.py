"""The fixed set of kernels that each dtype uses at any size, for planners and ``cache warm``."""

import itertools
from typing import Any

import numpy as np

from resamp.core.dtypes import real_for
from resamp.core.filters import FILTERS
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.requests import FETCH, FINISH, FIXED, GATHERED, MIX
from resamp.plans.label import raw_bits
from resamp.plans.stages import Stages
from resamp.runtime.cache import Variant

TUNED_TYPES = ("uint8", "uint16", "int16", "float32")  # those that are warmed by default
# The filters whose weights are written out in the planners, so that they need no kernel of weights.
WRITTEN_OUT = ("linear", "cubic", "label", "area")
MOST_HALVED_CHANNELS = 4  # of a pixel, in ``kernels.resize.halving``
_HALVED_LINES = (1, 2, 4)  # the numbers of input rows that it can reduce to one


def resize_slots(
    way: str, dtype: np.dtype[Any], out: str, real: str, stages: Stages | None = None
) -> list[Variant | None]:
    """List the kernels of a family, "nearest", "label" or "separable", by their slots.

    ``kernels.compiler.requests`` numbers the slots. One that holds None is never chosen.
    """
    target, name = cpu.target(), dtype.name
    permutes, lanes, is_single = target.shuffles, target.lanes(real), real != "float64"

    def only(is_used: bool, *variant: str | int) -> Variant | None:
        return variant if is_used else None

    if way == "nearest":
        return [
            *(only(1 << k <= target.vector_bytes, "nearest.pixels", 1 << k) for k in range(7)),
            *(only(permutes, "nearest.shuffled", size) for size in (1, 4)),
        ]
    if way == "label":
        bits = raw_bits(dtype)
        return [
            ("label.rows", bits),
            *(only(dtype.itemsize <= 4, "label.majority", bits, lines) for lines in (0, 2, 4)),
            *(
                only(dtype.kind in "iu", "halving.commonest", name, lines)
                for lines in _HALVED_LINES
            ),
        ]
    slots = [("separable.units",), only(permutes and real == "float32", "blend_bytes.rows")]
    for pair in ((name, real), (real, real), (real, out)):
        slots += [("blend.rows", *pair, real)]
        slots += [("blend.short_rows", *pair, real, count) for count in (min(4, lanes), lanes)]
        slots += [("blend.copied", *pair, real)]
    if stages:
        (load, store), sizes = stages.codes, (real, stages.samples, stages.planes)
        slots[FINISH:GATHERED] = [("staged.storing", store, out, *sizes)] * (GATHERED - FINISH)
        if load:
            slots[FETCH:MIX] = [("staged.loading", load, name, *sizes)] * (MIX - FETCH)
    slots += [only(is_single, "across.gathered", source, real) for source in (real, name)]
    for source, channels in itertools.product((real, name), (1, 2, 3, 4)):
        slots.append(
            only(source == real or real == FIXED, "across.transposed", source, real, channels)
        )
    for source, count in itertools.product((real, name), (1, 2, 3, 4, lanes, 2 * lanes)):
        slots.append(("across.pixelwise", source, real, count))
    for window, taps in itertools.product((4, lanes, 2 * lanes), (0, 2, 4)):
        is_used = permutes and is_single and (window > 4 or lanes <= 8)
        slots.append(only(is_used, "across.permuted", real, window, taps, dtype.kind in "iu"))
    slots.append(only(name == real == "float32" and lanes >= 8, "small_planes.units"))
    for channels, lines in itertools.product(range(1, MOST_HALVED_CHANNELS + 1), _HALVED_LINES):
        slots.append(only(has_halved_means(dtype, real), "halving.means", name, channels, lines))
    return slots


def has_halved_means(dtype: np.dtype[Any], real: str) -> bool:
    """Whether the halving kernel's integer sums give the same bits as the general kernel.

    They do for integers of up to 16 bits, which are summed in float32.
    """
    return dtype.kind in "iu" and real == "float32"


def resize_variants(dtype: np.dtype[Any], real: str) -> list[Variant]:
    """List the resize kernels that ``cache warm`` compiles for this dtype and type of sums."""
    variants: list[Variant] = [("pool.member",), ("plan_stretch.plan",)]
    variants += [
        ("filters.weights", name)
        for name, each in FILTERS.items()
        if each.is_compiled and name not in WRITTEN_OUT
    ]
    for way in ("separable", "nearest", "label"):
        variants += [
            (f"plan_{way}.plan",),
            *filter(None, resize_slots(way, dtype, dtype.name, real)),
        ]
    return variants


def variants_for(types: tuple[str, ...] = TUNED_TYPES) -> list[Variant]:
    """List every kernel that ``cache warm`` compiles for these dtypes, each once."""
    from resamp.plans.sampling_kernels import sample_variants  # a resize need not import it

    variants = []
    for dtype in map(np.dtype, types):
        real = real_for(dtype)
        variants += [
            *resize_variants(dtype, real),
            *sample_variants(dtype, real),
            ("clip.run", dtype.name),
            ("statistics.moments", dtype.name),
            ("statistics.histogram", dtype.name, True),
        ]
        if dtype.itemsize > 2:  # its sort keys have more than one digit
            variants.append(("statistics.histogram", dtype.name, False))
        if dtype.name == "uint8":  # Pillow's convention sums in float64, or in fixed point
            variants += resize_variants(dtype, "float64") + resize_variants(dtype, FIXED)
    return list(dict.fromkeys(variants))
