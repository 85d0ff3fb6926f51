"""The fixed set of kernels that each dtype uses at any size, for planners and ``cache warm``."""

import itertools
from typing import Any

import numpy as np

from resamp.core.dtypes import accumulator_type
from resamp.core.filters import FILTERS
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.requests import FETCH, FINISH, FIXED_POINT, GATHERED, MIX
from resamp.plans.label import bits_type_name
from resamp.plans.stages import FilterStages
from resamp.runtime.cache import Variant

TUNED_TYPES = ("uint8", "uint16", "int16", "float32")  # those that are warmed by default
# The filters whose weights are written out in the planners, so that they need no kernel of weights.
INLINE_FILTERS = ("linear", "cubic", "label", "area")
MAX_HALVED_CHANNELS = 4  # of a pixel, in ``kernels.resize.halving``
_HALVED_ROWS = (1, 2, 4)  # the numbers of input rows that it can reduce to one


def resize_slots(
    family: str,
    dtype: np.dtype[Any],
    out_type: str,
    sum_type: str,
    stages: FilterStages | None = None,
) -> list[Variant | None]:
    """List the kernels of a family, "nearest", "label" or "separable", by their slots.

    ``kernels.compiler.requests`` numbers the slots. One that holds None is never chosen.
    """
    target, name = cpu.target(), dtype.name
    permutes, lanes, is_32_bit = target.can_permute, target.lanes(sum_type), sum_type != "float64"

    def if_used(is_used: bool, *variant: str | int) -> Variant | None:
        return variant if is_used else None

    if family == "nearest":
        return [
            *(if_used(1 << k <= target.vector_bytes, "nearest.pixels", 1 << k) for k in range(7)),
            *(if_used(permutes, "nearest.by_shuffle", size) for size in (1, 4)),
        ]
    if family == "label":
        bits = bits_type_name(dtype)
        return [
            ("label.rows", bits),
            *(if_used(dtype.itemsize <= 4, "label.majority", bits, rows) for rows in (0, 2, 4)),
            *(
                if_used(dtype.kind in "iu", "halving.commonest", name, rows)
                for rows in _HALVED_ROWS
            ),
        ]
    slots = [
        ("separable.main_loop",),
        if_used(permutes and sum_type == "float32", "blend_bytes.rows"),
    ]
    for pair in ((name, sum_type), (sum_type, sum_type), (sum_type, out_type)):
        slots += [("blend.rows", *pair, sum_type)]
        slots += [("blend.short_rows", *pair, sum_type, count) for count in (min(4, lanes), lanes)]
        slots += [("blend.copy_rows", *pair, sum_type)]
    if stages:
        (load, store), sizes = stages.codes, (sum_type, stages.samples, stages.planes)
        slots[FINISH:GATHERED] = [("staged.store_pass", store, out_type, *sizes)] * (
            GATHERED - FINISH
        )
        if load:
            slots[FETCH:MIX] = [("staged.load_pass", load, name, *sizes)] * (MIX - FETCH)
    slots += [
        if_used(is_32_bit, "across.by_gather", source, sum_type) for source in (sum_type, name)
    ]
    for source, channels in itertools.product((sum_type, name), (1, 2, 3, 4)):
        slots.append(
            if_used(
                source == sum_type or sum_type == FIXED_POINT,
                "across.by_transpose",
                source,
                sum_type,
                channels,
            )
        )
    for source, count in itertools.product((sum_type, name), (1, 2, 3, 4, lanes, 2 * lanes)):
        slots.append(("across.pixelwise", source, sum_type, count))
    for window, taps in itertools.product((4, lanes, 2 * lanes), (0, 2, 4)):
        is_used = permutes and is_32_bit and (window > 4 or lanes <= 8)
        slots.append(
            if_used(is_used, "across.by_permute", sum_type, window, taps, dtype.kind in "iu")
        )
    slots.append(if_used(name == sum_type == "float32" and lanes >= 8, "small_planes.main_loop"))
    for channels, rows in itertools.product(range(1, MAX_HALVED_CHANNELS + 1), _HALVED_ROWS):
        slots.append(
            if_used(has_halved_means(dtype, sum_type), "halving.means", name, channels, rows)
        )
    return slots


def has_halved_means(dtype: np.dtype[Any], sum_type: str) -> bool:
    """Whether the halving kernel's integer sums give the same bits as the general kernel.

    They do for integers of up to 16 bits, which are summed in float32.
    """
    return dtype.kind in "iu" and sum_type == "float32"


def resize_variants(dtype: np.dtype[Any], sum_type: str) -> list[Variant]:
    """List the resize kernels that ``cache warm`` compiles for this dtype and type of sums."""
    variants: list[Variant] = [("pool.member",), ("plan_stretch.plan",)]
    variants += [
        ("filters.weights", name)
        for name, each in FILTERS.items()
        if each.is_compiled and name not in INLINE_FILTERS
    ]
    for family in ("separable", "nearest", "label"):
        variants += [
            (f"plan_{family}.plan",),
            *filter(None, resize_slots(family, dtype, dtype.name, sum_type)),
        ]
    return variants


def variants_for(types: tuple[str, ...] = TUNED_TYPES) -> list[Variant]:
    """List every kernel that ``cache warm`` compiles for these dtypes, each once."""
    from resamp.plans.sampling_kernels import sample_variants  # a resize need not import it

    variants = []
    for dtype in map(np.dtype, types):
        sum_type = accumulator_type(dtype)
        variants += [
            *resize_variants(dtype, sum_type),
            *sample_variants(dtype, sum_type),
            ("clip.run", dtype.name),
            ("statistics.moments", dtype.name),
            ("statistics.histogram", dtype.name, True),
        ]
        if dtype.itemsize > 2:  # its sort keys have more than one digit
            variants.append(("statistics.histogram", dtype.name, False))
        if dtype.name == "uint8":  # Pillow's convention sums in float64, or in fixed point
            variants += resize_variants(dtype, "float64") + resize_variants(dtype, FIXED_POINT)
    return list(dict.fromkeys(variants))
