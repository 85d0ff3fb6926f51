"""How a resize interpolates, and the ONNX attributes that this comes to."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from resamp.core.bindings import cached
from resamp.core.errors import ResampError
from resamp.core.framing import RoundedLength
from resamp.core.spec import Convention, ResizeSpec
from resamp.options.values import Modes
from resamp.presets.resolve import preset, resolve_spec
from resamp.presets.rules import FitRule, exactly_fitted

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
    max_side: int | None = None
    shrinks_only: bool = False

    def mode_for(self, is_labels: bool, is_light: bool) -> str:
        """The one that is given; else label mode for a label map, or the library's."""
        given, own = self.modes.default, preset(self.like).mode
        if is_labels and not (given or is_light) and (own or not self.like):
            return "label"
        return given or own or ("area" if self.is_binning else "linear")

    def antialiases(self, mode: str) -> bool:
        return _antialiases(self, mode)

    def refuse_for_warp(self, option: str) -> None:
        """Refuse what only a resize can do, since this option makes a warp of it."""
        own = {
            "`bin`": self.is_binning,
            "`mode='area'`": self.modes.default == "area",
            "a `mode` for one axis": self.modes.by_axis,
            "`nearest_mode`": self.nearest_mode,
            "`cubic_a`": self.cubic_a is not None,
            "`exclude_outside`": self.exclude_outside,
        }
        for name, is_given in own.items():
            if is_given:
                raise ResampError(f"`{option}` takes a warp, which has no {name}: drop one of them")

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
            convention=self._with_own_lengths(spec.convention),
            keeps_a_pixel=self.policy != "stretch",
            votes_by_area=self.is_binning and spec.mode == "label",
        )

    def _with_own_lengths(self, convention: Convention) -> Convention:
        """With the rounding and the limits that were asked for, in place of its own."""
        changes: dict[str, Any] = {}
        if self.rounding:
            keeps_scale = getattr(convention.scaled_length, "keeps_scale", True)
            changes["scaled_length"] = RoundedLength(self.rounding, keeps_scale)
        if self.max_side or self.shrinks_only:
            rule = convention.fitted_lengths or FitRule(exactly_fitted)
            assert isinstance(rule, FitRule)
            changes["fitted_lengths"] = replace(
                rule, max_side=self.max_side, shrinks_only=self.shrinks_only
            )
        if not changes:
            return convention
        by_type = tuple((name, self._with_own_lengths(each)) for name, each in convention.by_type)
        return convention._replace(**changes, by_type=by_type)


@cached
def _antialiases(how: Interpolation, mode: str) -> bool:
    return mode != "nearest" and how.spec(mode, {}, None, sizes=[1]).antialias
