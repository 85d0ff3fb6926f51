"""torchvision's ``Resize``, ``CenterCrop``, ``ToTensor`` and ``Normalize``, on a Pillow image."""

from dataclasses import replace

from resamp.presets import pillow
from resamp.presets.rules import Numbers, Ratio


def cut_length(length: Numbers, ratio: Ratio) -> Numbers:
    return length * ratio[0] // ratio[1]


def half_to_even(difference: Numbers) -> Numbers:
    return (difference + difference // 2 % 2) // 2


PRESET = replace(
    pillow.preset("torchvision", fitted=cut_length),
    mode="linear",
    open_side=cut_length,
    crop_before=half_to_even,
)
