"""Units of length and time."""

from collections.abc import Sequence
from fractions import Fraction

# The units that a geometry can be in, with their sizes. A file in any other is converted to a
# nearby one of these.
METRES_PER_UNIT = {
    **{"angstrom": 1e-10, "pm": 1e-12, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2},
    **{"m": 1.0, "km": 1e3, "inch": 0.0254},
}
SECONDS_PER_UNIT = {
    **{"fs": 1e-15, "ps": 1e-12, "ns": 1e-9, "us": 1e-6, "ms": 1e-3},
    **{"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0},
}
# The other lengths that OME-XML and OME-Zarr can state, by symbol. Letter case matters here.
_RARE_METRES = {
    **{"ym": 1e-24, "zm": 1e-21, "am": 1e-18, "fm": 1e-15, "dm": 0.1, "dam": 10.0, "hm": 100.0},
    **{"Mm": 1e6, "Gm": 1e9, "Tm": 1e12, "Pm": 1e15, "Em": 1e18, "Zm": 1e21, "Ym": 1e24},
    **{"thou": 0.0254 / 1000, "pt": 0.0254 / 72, "li": 0.0254 / 12},
    **{"ft": 0.3048, "yd": 0.9144, "mi": 1609.344},
    **{"ua": 149597870700.0, "ly": 9460730472580800.0, "pc": 3.085677581491367e16},
}
_ALL_METRES = METRES_PER_UNIT | _RARE_METRES
_PREFIXES = {
    **{"yocto": "y", "zepto": "z", "atto": "a", "femto": "f", "pico": "p", "nano": "n"},
    **{"micro": "u", "milli": "m", "centi": "c", "deci": "d", "": "", "deca": "da", "hecto": "h"},
    **{"kilo": "k", "mega": "M", "giga": "G", "tera": "T", "peta": "P", "exa": "E"},
    **{"zetta": "Z", "yotta": "Y"},
}
# From a lower-case spelling to the unit's symbol.
_SPELLINGS = {
    **{name + end: f"{p}m" for name, p in _PREFIXES.items() for end in ("meter", "metre")},
    **{"µm": "um", "μm": "um", "micron": "um", "in": "inch", "inches": "inch"},
    **{"a": "angstrom", "å": "angstrom", "ångström": "angstrom"},
    **{"foot": "ft", "feet": "ft", "yard": "yd", "mile": "mi", "parsec": "pc"},
    **{unit: unit for unit in METRES_PER_UNIT},
}


def normalise_length_unit(spelling: object) -> str | None:
    """Return the standard name of a unit that files spell in many ways: "microns" gives "um".

    Return None for no unit, which includes "pixel". Text that is not recognised is returned as it
    is.
    """
    text = str(spelling or "").strip()
    if text in _ALL_METRES:
        return text
    word = text.lower()
    if word in ("", "pixel", "pixels", "unknown"):
        return None
    return _SPELLINGS.get(word) or _SPELLINGS.get(word.removesuffix("s"), text)


def is_length(unit: str | None) -> bool:
    return unit in _ALL_METRES


def unit_factor(unit: str | None, wanted: str | None) -> float:
    """Return the factor that converts from one unit to the other; 1 unless both are lengths."""
    if unit not in _ALL_METRES or wanted not in _ALL_METRES:
        return 1.0
    return float(Fraction(str(_ALL_METRES[unit])) / Fraction(str(_ALL_METRES[wanted])))


def unify_units(spellings: Sequence[object]) -> tuple[str | None, list[float], str]:
    """Choose one unit for x, y and z, given the unit that a file states for each.

    Return that unit, the factor that converts each axis's numbers to it, and the letters of the
    axes that cannot be converted, such as one counted in slices beside others in microns.
    """
    units = list(map(normalise_length_unit, spellings))
    unit = next(filter(is_length, units), None) or next(filter(None, units), None)
    if unit in _RARE_METRES:
        ratios = {
            name: max(unit_factor(unit, name), unit_factor(name, unit)) for name in METRES_PER_UNIT
        }
        unit = min(("pm", "mm", "m", "km"), key=ratios.__getitem__)
    by_axis = zip("XYZ", units, strict=False)
    unknown = "".join(
        axis for axis, axis_unit in by_axis if axis_unit != unit and not is_length(axis_unit)
    )
    return unit, [unit_factor(axis_unit, unit) for axis_unit in units], unknown
