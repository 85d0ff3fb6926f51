"""Writes docs/reference/api.md from the docstrings: ``python docs/make_api_page.py``."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import docstring_parser

import resamp

PAGE = Path(__file__).parent / "reference" / "api.md"
INTRODUCTION = """\
# API reference

This page is generated from the docstrings. Its examples run in the clone's root, after `import numpy as np` and `import resamp`.
The names here are the public ones, and every other module under `resamp` is private. Two more are tables: `resamp.CHOICES` has the
values of `mode`, `like` and other keywords, and `resamp.OPTIONS` has each method's keywords with their `type`, `default` and `help`.
"""  # noqa: E501
SECTIONS = {
    "Images": ["open", "read", "write", "Image", "Geometry"],
    "Recipes": ["Recipe", "Mapping"],
    "Arrays": ["resize", "warp", "grid_sample", "affine_grid", "clip"],
    "Files": ["batch", "info", "compare", "identify"],
    "Models": ["run", "load_model", "run_files", "infer_shapes", "fix", "fix_file", "backend"],
    "Settings and errors": ["limits", "cache", "ResampError", "ResampWarning"],
}


def list_documented(name: str) -> Iterator[tuple[str, Any]]:
    """Yield a public name's function, its class and that class's methods, or its module's."""
    value = getattr(resamp, name)
    if isinstance(value, ModuleType):
        yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        return
    yield name, value
    for member, method in vars(value).items() if inspect.isclass(value) else ():
        if inspect.isroutine(method) and (member == "__call__" or not member.startswith("_")):
            yield f"{name}.{member}", getattr(value, member)


def list_parameters(value: Any) -> list[inspect.Parameter]:
    """The parameters that a user gives. No user makes a mapping or an error."""
    if value in (resamp.Mapping, resamp.ResampError, resamp.ResampWarning):
        return []
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def list_properties(value: Any) -> dict[str, property]:
    members = vars(value).items() if inspect.isclass(value) else ()
    return {name: each for name, each in members if isinstance(each, property)}


def to_markdown(text: str | None) -> str:
    return re.sub(r"(?<!\n)\n(?!\n)", " ", text or "").replace("``", "`")


def describe(name: str, value: Any) -> Iterator[str]:
    """Yield the paragraphs about one function, class or method."""
    text, _, examples = inspect.cleandoc(value.__doc__).partition("Examples\n--------\n")
    parsed = docstring_parser.parse(text, docstring_parser.DocstringStyle.NUMPYDOC)
    yield f"### `{name}`"
    if parameters := list_parameters(value):
        plain = [each.replace(annotation=each.empty) for each in parameters]
        yield f"`{name}{inspect.Signature(plain)}`"
    yield to_markdown(parsed.short_description)
    yield to_markdown(parsed.long_description)
    if parsed.params:
        rows = (
            f"| `{each.arg_name}` | {each.type_name or ''} | {to_markdown(each.description)} |"
            for each in parsed.params
        )
        yield "\n".join(["| Parameter | Type | Meaning |", "|---|---|---|", *rows])
    if properties := list_properties(value):
        rows = (
            f"| `{member}` | {to_markdown(inspect.getdoc(each))} |"
            for member, each in properties.items()
        )
        yield "\n".join(["| Property | Meaning |", "|---|---|", *rows])
    if returns := parsed.returns:
        yield f"**Returns** ({returns.type_name}): {to_markdown(returns.description)}"
    yield f"```pycon\n{examples}\n```"


def make_page() -> str:
    paragraphs = [INTRODUCTION.rstrip()]
    index = (f"| {title} | {', '.join(map(link_to, names))} |" for title, names in SECTIONS.items())
    paragraphs.append("\n".join(["| Topic | Names |", "|---|---|", *index]))
    for title, names in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for name in names:
            for member, value in list_documented(name):
                paragraphs += filter(None, describe(member, value))
    return "\n\n".join(paragraphs) + "\n"


def link_to(name: str) -> str:
    first, _ = next(list_documented(name))
    return f"[`{name}`](#{first.replace('.', '').lower()})"


if __name__ == "__main__":
    PAGE.write_text(make_page(), "utf-8", newline="\n")
