"""Units of length and time."""

METRES = {"nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "inch": 0.0254}
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_UNIT_SPELLINGS = {
    "um": ("µm", "μm", "micron", "microns", "micrometer", "micrometre", "micrometers"),
    "nm": ("nanometer", "nanometre", "nanometers"),
    "mm": ("millimeter", "millimetre", "millimeters"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre", "meters"),
    "inch": ("in", "inches"),
}


def length_unit(spelling: object) -> str | None:
    """The one name of a unit that files spell in many ways; None for no unit."""
    text = str(spelling or "").strip()
    for unit, spellings in _UNIT_SPELLINGS.items():
        if text.lower() in spellings:
            return unit
    return None if text.lower() in ("", "pixel", "pixels", "unknown") else text
