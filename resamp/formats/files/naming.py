"""Placeholders such as {stem}, in a batch's output names and in the options that name files."""

import os
import re
import string
from collections.abc import Callable, Mapping
from typing import Any

from resamp.core.errors import ResampError
from resamp.formats.files.registry import has_image_suffix
from resamp.formats.files.sources import is_path
from resamp.formats.files.trees import BatchEntry
from resamp.formats.io.folders import is_url

_PATH_PLACEHOLDER = re.compile(r"\{(dir|parent|stem|series)\}")
_NAME_FIELDS = ("parent", "stem", "series", "description")
# Windows takes these names for devices, whatever their suffix.
_DEVICE_NAME = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")
# The most characters that text from a file adds to a name. A name may have 255 bytes, and a
# character takes up to four.
_MAX_CHARACTERS = 48


def _placeholder_values(entry: BatchEntry) -> dict[str, Any]:
    """Return the value of each placeholder except {description}, which needs the file opened."""
    if is_url(entry.path):
        folder = entry.path.rstrip("/").rpartition("/")[0]
        parent = folder.rpartition("/")[2]
    else:
        folder = os.path.dirname(os.path.abspath(entry.path))
        parent = os.path.basename(folder)
        if os.path.basename(given_path := entry.path.rstrip("/" + os.sep)) not in (".", ".."):
            folder = os.path.dirname(given_path) or os.curdir
    series = sanitise_name(str(entry.read_options.get("series") or 0))
    number = int(series) if series.isdecimal() else series
    return {"dir": folder, "parent": parent, "stem": entry.stem, "series": number}


def has_placeholders(value: Any) -> bool:
    """Whether a path, or any path in a list or a mapping, has a placeholder."""
    if isinstance(value, Mapping):
        return any(map(has_placeholders, value.values()))
    if isinstance(value, list | tuple):
        return any(map(has_placeholders, value))
    return is_path(value) and bool(_PATH_PLACEHOLDER.search(os.fsdecode(value)))


def fill_placeholders(value: Any, entry: BatchEntry) -> Any:
    """Fill in a path, or each path in a list or a mapping. Any other value stays as it is."""
    if not has_placeholders(value):
        return value
    if isinstance(value, Mapping):
        return {key: fill_placeholders(item, entry) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill_placeholders(item, entry) for item in value]
    fields = _placeholder_values(entry)
    return _PATH_PLACEHOLDER.sub(lambda found: str(fields[found[1]]), os.fsdecode(value))


def sanitise_name(text: str) -> str:
    """Reduce text from a file to letters, digits, "+", "-" and "_", which any system takes.

    "../T1 MPRAGE" becomes "T1_MPRAGE". Without dots it can neither leave a folder nor add a suffix.
    """
    safe = re.sub(r"[^\w+-]+", "_", text)[:_MAX_CHARACTERS].strip("_-")
    return safe + "_0" if _DEVICE_NAME.fullmatch(safe) else safe


class NameTemplate:
    """The checked ``name`` option: an output's path under ``out_dir``, without its suffix."""

    def __init__(self, text: str) -> None:
        self.text = text
        placeholders = ", ".join(f"{{{field}}}" for field in _NAME_FIELDS)
        try:
            parsed = list(string.Formatter().parse(text))
            self.fields = {field for _, field, _, _ in parsed if field is not None}
            if not self.fields <= set(_NAME_FIELDS):
                raise ValueError
            example = text.format(**dict.fromkeys(_NAME_FIELDS, "a") | {"series": 0})
        except (ValueError, LookupError):
            raise ResampError(
                f"`name={text!r}` has an unknown placeholder: use {placeholders}"
            ) from None
        if not _stays_inside(example):
            raise ResampError(
                f"`name={text!r}` is no name inside `out_dir`: write it like {{stem}}"
            )
        if has_image_suffix(example):
            raise ResampError(
                f"`name={text!r}` ends in a suffix: drop that, and give it to `format`"
            )

    def name_for(self, entry: BatchEntry, describe: Callable[[BatchEntry], str]) -> str:
        """Fill in the template for one input.

        ``describe`` reads the input's description. It is called only if the template needs that.
        """
        fields = _placeholder_values(entry)
        if "description" in self.fields:
            fields["description"] = sanitise_name(describe(entry)) or "unnamed"
        name = self.text.format(**fields)
        if not _stays_inside(name):
            raise ResampError(f"`name` comes to {name!r}, which is not inside `out_dir`: change it")
        return os.path.normpath(name)


def _stays_inside(name: str) -> bool:
    """Whether a path stays inside the folder that it is joined to, on any operating system."""
    parts = re.split(r"[/\\]", name)
    return not os.path.splitdrive(name)[0] and all(part.strip(". ") for part in parts)


def default_name(entry: BatchEntry) -> str:
    """Return the input's own stem, followed by its series if that is one of several."""
    return (
        f"{entry.stem}_{_placeholder_values(entry)['series']}"
        if entry.is_one_of_several
        else entry.stem
    )
