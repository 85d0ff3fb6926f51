"""Making a resize's spec from the name of a library to imitate and the given attributes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from resamp.core.arguments import check_choice
from resamp.core.bindings import cached
from resamp.core.choices import LIBRARIES, PREPROCESSING_LIBRARIES
from resamp.core.errors import ResampError
from resamp.core.spec import ResizeSpec, resize_spec

if TYPE_CHECKING:
    from resamp.presets.rules import LibraryCall, Preset

_PRESET_LOCATIONS = LIBRARIES | PREPROCESSING_LIBRARIES
# The attributes that choose among a library's calls for one mode.
_SELECTORS = ("antialias", "coordinate_transformation_mode")


@cached
def preset(like: str | None) -> Preset:
    """The preset of the library of this name, or ONNX's for None.

    Its module is imported only when it is asked for, to keep start-up short.
    """
    module, name = _PRESET_LOCATIONS[
        check_choice("like", "onnx" if like is None else like, _PRESET_LOCATIONS)
    ]
    found: Preset = getattr(importlib.import_module(f"resamp.presets.{module}"), name)
    return found


def resolve_spec(like: str | None = None, **arguments: Any) -> ResizeSpec:
    """Make the spec for Resize's ONNX-named arguments. For None, take the preset's value."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if like is None:
        return resize_spec(**given)
    library = preset(like)
    spec = resize_spec(**{"mode": library.mode or ResizeSpec().mode, **given})
    mode = "linear" if spec.mode == "label" else spec.mode
    modes = [mode, *dict(spec.axis_modes).values()]
    known = dict.fromkeys(call.value("mode") for call in library.calls)
    if unsupported := [each for each in modes if each not in known]:
        raise ResampError(
            f"`like={like!r}` has no `mode={unsupported[0]!r}`: use {', '.join(known)} or label, "
            "or drop `like`"
        )
    calls = [call for call in library.calls if call.value("mode") == mode]
    selectors = [name for name in _SELECTORS if name in given]
    call = min(calls, key=lambda call: _count_differences(call, spec, selectors))
    filled = {name: value for name, value in call.attributes.items() if name not in given}
    spec = spec._replace(**filled)
    # A library's nearest arithmetic holds only for its call's own attributes. If the user overrides
    # one, the indices are ONNX's exact ones.
    decisive = [*_SELECTORS, "nearest_mode"] if "nearest" in modes else ["antialias"]
    matches_call = not _count_differences(call, spec, decisive)
    convention = call.convention if matches_call and call.convention else library.convention
    return spec._replace(convention=convention)


def _count_differences(call: LibraryCall, spec: ResizeSpec, names: list[str]) -> int:
    """Count the named attributes in which the spec differs from the library's call."""
    return sum(call.value(name) != getattr(spec, name) for name in names)
