"""The fixed set of kernels that a type uses, at any size, for warming the cache."""

import itertools
from typing import Any

import numpy as np

from resamp.core.dtypes import real_for
from resamp.kernels import cpu
from resamp.plans.columns import channel_lane_choices
from resamp.plans.label import raw_bits
from resamp.plans.sampling import sample_variants
from resamp.runtime.cache import Variant

TUNED_TYPES = ("uint8", "uint16", "int16", "float32")


def resize_variants(dtype: np.dtype[Any], real: str) -> list[Variant]:
    target, name = cpu.target(), dtype.name
    chunk_sizes = [1 << k for k in range(target.vector_bytes.bit_length())]
    variants: list[Variant] = [
        ("pool.member",),
        ("separable.units",),
        ("label.rows", raw_bits(dtype)),
    ]
    variants += [("blend.rows", *pair, real) for pair in ((name, real), (real, real), (real, name))]
    variants += [("across.transposed", real, channels) for channels in (1, 2, 3, 4)]
    for source, lanes in itertools.product((name, real), channel_lane_choices(target.lanes(real))):
        variants.append(("across.pixelwise", source, real, lanes))
    if real == "float32":
        variants += [("across.gathered", source) for source in (name, real)]
    variants += [("nearest.pixels", size) for size in chunk_sizes]
    variants.append(("nearest.repeated", 1))
    if target.has("avx2"):
        variants += [
            ("blend_bytes.rows",),
            ("nearest.repeated", 4),
        ]
        halves, is_finite = target.vector_bytes == 32, dtype.kind in "iu"
        variants += [("across.permuted", in_halves, 0, False) for in_halves in (False, halves)]
        variants += [("across.permuted", halves, taps, is_finite) for taps in (2, 4)]
        variants += [("nearest.shuffled", size) for size in (1, 4)]
    return variants


def variants_for(types: tuple[str, ...] = TUNED_TYPES) -> list[Variant]:
    variants = []
    for dtype in map(np.dtype, types):
        real = real_for(dtype)
        variants += [
            *resize_variants(dtype, real),
            *sample_variants(dtype, real),
            ("clip.run", dtype.name),
        ]
        if dtype.name == "uint8":  # Pillow's convention sums in float64
            variants += resize_variants(dtype, "float64")
    return list(dict.fromkeys(variants))
