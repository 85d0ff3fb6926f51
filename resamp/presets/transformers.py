"""The image processors of transformers, with their Pillow backend."""

from dataclasses import replace

from resamp.presets import rules, torchvision
from resamp.presets.rules import Numbers


def larger_half(difference: Numbers) -> Numbers:
    return (difference + 1) // 2


# The window begins at (length − extent) // 2, also where that is negative.
PRESET = replace(
    torchvision.PRESET, crop_before=rules.half, pad_before=larger_half, loads_alpha="over white"
)
