"""The options that choose a resize's filter, and their translation to ONNX attributes."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from resamp.core.bindings import cached
from resamp.core.errors import ResampError
from resamp.core.framing import RoundedLength
from resamp.core.spec import Convention, ResizeSpec
from resamp.options.values import FilterModes
from resamp.presets.resolve import preset, resolve_spec
from resamp.presets.rules import FitRule, onnx_fitted_length

# ONNX's coordinate mode for a resize with a roi.
CROP_AND_RESIZE = "tf_crop_and_resize"


class Interpolation(NamedTuple):
    """The options that choose the filter, the coordinate map and the rule for output lengths.

    A field that is None is decided by the image, or by the library in ``like``.
    """

    modes: FilterModes = FilterModes()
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

    def mode_for(self, is_labels: bool, is_linear_light: bool) -> str:
        """Return the mode that was given, or else the default for this kind of image.

        A label map defaults to label mode, except in linear light or under a library that has no
        default mode. Anything else takes the library's default, or area for `bin`, or linear.
        """
        given, library_mode = self.modes.default, preset(self.like).mode
        if is_labels and not (given or is_linear_light) and (library_mode or not self.like):
            return "label"
        return given or library_mode or ("area" if self.is_binning else "linear")

    def antialiases(self, mode: str) -> bool:
        """Whether a resize in this mode would antialias."""
        return _antialiases(self, mode)

    def refuse_for_warp(self, option: str) -> None:
        """Refuse the options that only a resize supports, since ``option`` makes the job a warp."""
        resize_only = {
            "`bin`": self.is_binning,
            "`mode='area'`": self.modes.default == "area",
            "a `mode` for one axis": self.modes.by_axis,
            "`nearest_mode`": self.nearest_mode,
            "`cubic_a`": self.cubic_a is not None,
            "`exclude_outside`": self.exclude_outside,
        }
        for name, is_given in resize_only.items():
            if is_given:
                raise ResampError(f"`{option}` takes a warp, which has no {name}: drop one of them")

    def spec(
        self, mode: str, axis_modes: Mapping[int, str], fill: float | None, **inputs: Any
    ) -> ResizeSpec:
        """Build the ONNX attributes. ``inputs`` are the sizes or scales, the axes and the roi.

        ``axis_modes`` is empty, unless some axis has a mode of its own. It then lists every axis
        that may change.
        """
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
            extrapolation_value=fill if self.coordinates == CROP_AND_RESIZE else None,
            keep_aspect_ratio_policy=self.policy,
            **inputs,
        )
        return spec._replace(
            convention=self._with_length_options(spec.convention),
            avoids_empty_axes=self.policy != "stretch",
            votes_by_area=self.is_binning and spec.mode == "label",
        )

    def _with_length_options(self, convention: Convention) -> Convention:
        """Return the convention with the user's `round`, `max_side` and `shrink_only` applied."""
        changes: dict[str, Any] = {}
        if self.rounding:
            keeps_scale = getattr(convention.scaled_length, "keeps_scale", True)
            changes["scaled_length"] = RoundedLength(self.rounding, keeps_scale)
        if self.max_side or self.shrinks_only:
            rule = convention.fitted_lengths or FitRule(onnx_fitted_length)
            assert isinstance(rule, FitRule)
            changes["fitted_lengths"] = replace(
                rule, max_side=self.max_side, shrinks_only=self.shrinks_only
            )
        if not changes:
            return convention
        by_type = tuple(
            (name, self._with_length_options(each)) for name, each in convention.by_type
        )
        return convention._replace(**changes, by_type=by_type)


@cached
def _antialiases(interpolation: Interpolation, mode: str) -> bool:
    return mode != "nearest" and interpolation.spec(mode, {}, None, sizes=[1]).antialias
