"""How a resize interpolates, and the ONNX attributes that this comes to."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from resamp.core.framing import RoundedLength
from resamp.core.spec import Convention, ResizeSpec
from resamp.options.values import Modes
from resamp.presets.resolve import preset, resolve_spec

CROP = "tf_crop_and_resize"


class Interpolation(NamedTuple):
    """What the options say of the filter. None leaves it to the image, or to the library."""

    modes: Modes = Modes()
    like: str | None = None
    antialias: bool | None = None
    coordinates: str | None = None
    nearest_mode: str | None = None
    cubic_a: float | None = None
    exclude_outside: bool | None = None
    policy: str = "stretch"
    rounding: str | None = None
    roi: tuple[Fraction, ...] = ()
    # Whether each output is made of one whole block of inputs.
    is_binning: bool = False

    def mode_for(self, is_labels: bool, is_light: bool) -> str:
        """The one that is given; else label mode for a label map, or the library's."""
        given, own = self.modes.default, preset(self.like).mode
        if is_labels and not (given or is_light) and (own or not self.like):
            return "label"
        return given or own or ("area" if self.is_binning else "linear")

    def spec(
        self, mode: str, axis_modes: Mapping[int, str], fill: float | None, **inputs: Any
    ) -> ResizeSpec:
        """``axis_modes`` has one for each axis that may change, if any axis has its own."""
        antialias = self.antialias
        if antialias is None and self.like is None:
            antialias = bool({*(axis_modes.values() or [mode])} - {"nearest", "area"})
        spec = resolve_spec(
            self.like,
            mode=mode,
            axis_modes=axis_modes,
            antialias=antialias,
            coordinate_transformation_mode=self.coordinates,
            nearest_mode=self.nearest_mode,
            cubic_coeff_a=self.cubic_a,
            exclude_outside=self.exclude_outside,
            extrapolation_value=fill if self.coordinates == CROP else None,
            keep_aspect_ratio_policy=self.policy,
            **inputs,
        )
        return spec._replace(
            convention=_with_rounding(spec.convention, self.rounding),
            keeps_a_pixel=self.policy != "stretch",
            votes_by_area=self.is_binning and spec.mode == "label",
        )


def _with_rounding(convention: Convention, how: str | None) -> Convention:
    """With this rounding of lengths, if any, in place of its own."""
    if how is None:
        return convention
    rule = RoundedLength(how, getattr(convention.scaled_length, "keeps_scale", True))
    by_type = tuple((name, _with_rounding(each, how)) for name, each in convention.by_type)
    return convention._replace(scaled_length=rule, by_type=by_type)
