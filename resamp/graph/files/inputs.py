"""Read inputs that are given as [NAME=]FILE, fit each to the model, and report how."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core import description
from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.settings import report_note
from resamp.formats.files.sources import open_source
from resamp.graph.files import tensor_files
from resamp.graph.loading.tensors import type_name
from resamp.graph.running import encoded, fitting
from resamp.graph.running.fitting import FittedInput
from resamp.graph.running.model import Model
from resamp.graph.shapes.report import shape_fits, shape_text
from resamp.pipeline.planning import apply_steps
from resamp.steps.colour import colour_steps


def split_input_argument(argument: str, names: Collection[str]) -> tuple[str, str]:
    """Split [NAME=]FILE into the name, which may be empty, and the file.

    Either may hold an equals sign, so the model's own ``names`` are tried first.
    """
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, os.path.expanduser(argument[len(name) + 1 :])
    name, equals, rest = argument.partition("=")
    is_a_path = os.path.exists(argument) or ("/" in name and os.path.isdir(os.path.dirname(name)))
    return (name, rest) if equals and not is_a_path else ("", argument)


def split_output_argument(argument: str, names: Collection[str]) -> tuple[str, str]:
    """Split an output's [NAME=]FILE, as ``split_input_argument`` does an input's.

    A value's name may look like a path, as torch's "/Relu_output_0" does. So the whole text is a
    path only if its equals signs all lie in the name of an existing folder.
    """
    name, path = split_input_argument(argument, names)
    folder, file_name = os.path.split(argument)
    if name in names or "=" not in argument:
        return name, path
    if "=" not in file_name and os.path.isdir(folder):
        return "", argument
    name, _, path = argument.partition("=")
    return name or argument, path


def read_inputs(
    model: Model,
    arguments: Sequence[str],
    read_options: dict[str, Any],
    channels: str | None,
    rescale: bool,
) -> dict[str, FittedInput]:
    """Read and fit each [NAME=]FILE argument, and refuse an input that is missing or repeated.

    ``read_options`` are the keywords for opening a picture or a volume, with ``color``.
    """
    named = [split_input_argument(argument, model.graph.inputs) for argument in arguments]
    unassigned = set(model.inputs) - {name for name, _ in named}
    reader = _InputReader(
        model, read_options, channels, rescale, unassigned.pop() if len(unassigned) == 1 else ""
    )
    fitted: dict[str, FittedInput] = {}
    for argument in named:
        for name, fit in reader.read(*argument):
            if name in fitted:
                raise ResampError(f"input {name!r} is given twice: give it once")
            fitted[name] = fit
    if read_options and not any(fit.image for fit in fitted.values()):
        raise ResampError(
            f"`{min(read_options)}` does not apply: no input is a picture or volume that it fits"
        )
    if missing := [
        f"`inputs={name}=FILE` ({wanted.type_name} {shape_text(wanted.shape)})"
        for name, wanted in model.inputs.items()
        if name not in fitted and not wanted.type_name.startswith("optional")
    ]:
        raise ResampError(f"the model's input is missing: add {' and '.join(missing)}")
    return fitted


@dataclass
class _InputReader:
    """Reads arguments as a model's inputs, with the options that they all share."""

    model: Model
    read_options: dict[str, Any]
    channels: str | None
    rescale: bool
    # The input for an argument without a name: the only one that no other argument names.
    default_name: str

    def read(self, name: str, text: str) -> Iterator[tuple[str, FittedInput]]:
        """Yield each input that one argument gives, with its name. A .npz may give several.

        ``text`` is a path, a URL, or literal numbers.
        """
        path = Path(text)
        if not os.path.exists(text) and (numbers := tensor_files.parse_literal(text)) is not None:
            name, wanted = self.model.resolve_input(name or self.default_name)
            yield name, FittedInput(fitting.fit_numbers(name, numbers, wanted))
            return
        if not os.path.exists(text) and "://" not in text:
            if name:
                self.model.resolve_input(name)
            raise ResampError(
                f"{text}: no such file, and not a list of numbers such as 1,1,2.5,2.5"
            )
        kind = None if "://" in text else tensor_files.detect_suffix(path)
        if kind == ".npz":
            for member, array in self._read_npz(name, path).items():
                yield member, self._fit_array(member, text, array)
            return
        if (
            kind == ".pb"
            and not name
            and tensor_files.read_pb_name(path) in self.model.graph.inputs
        ):
            name = tensor_files.read_pb_name(path)
        name, wanted = self.model.resolve_input(name or self.default_name)
        if kind == ".pb":
            value = tensor_files.read_pb(path, wanted, self.model.limits)
            is_tensor = isinstance(value, np.ndarray)
            yield name, self._fit_array(name, text, value) if is_tensor else FittedInput(value)
        elif kind == ".npy":
            yield name, self._read_npy(name, text)
        elif name in self.model.decoded_inputs:
            content = encoded.read_encoded_image(text, wanted)
            report_note(f"{name}: {text} → its {content.size} bytes, for ImageDecoder")
            yield name, FittedInput(content)
        else:
            yield name, self._read_image(name, text, self.read_options)

    def _read_npz(self, name: str, path: Path) -> dict[str, Array]:
        """Return the arrays of a .npz that are named like inputs, or else its only array."""
        arrays = tensor_files.read_npz(path, self.model.limits)
        names = [self.model.resolve_input(name)[0]] if name else self.model.graph.inputs
        if found := {name: arrays[name] for name in names if name in arrays}:
            return found
        if len(arrays) == 1:
            return {
                self.model.resolve_input(name or self.default_name)[0]: next(iter(arrays.values()))
            }
        raise ResampError(
            f"{path} holds {', '.join(arrays) or 'nothing'}, but no {' or '.join(names)}: "
            "save each array under its input's name"
        )

    def _read_npy(self, name: str, text: str) -> FittedInput:
        """Read a .npy as a tensor if it has the declared shape, or else try it as a picture."""
        array = tensor_files.read_npy(Path(text), self.model.limits)
        if len(self.read_options.get("layout", "")) == array.ndim > 0:
            return self._read_image(name, text, self.read_options)
        declared = self.model.resolve_input(name)[1].shape
        is_tensor = shape_fits(array.shape, declared)
        if not is_tensor and 2 <= array.ndim <= 5 and array.size and array.dtype.kind in "biuf":
            try:
                return self._read_image(name, text, {})
            except fitting.LayoutMismatch:
                if not shape_fits(
                    (1,) * (len(declared or ()) - array.ndim) + array.shape, declared
                ):
                    raise
        return self._fit_array(name, text, array)

    def _read_image(self, name: str, text: str, read_options: dict[str, Any]) -> FittedInput:
        image = open_source(
            text, **{key: read_options[key] for key in read_options.keys() - {"color"}}
        )
        if color := read_options.get("color"):
            image = apply_steps(colour_steps(color), image)
        self.model.limits.check_tensor(image.data.shape, image.data.dtype)
        fit = self.model.fit_image(name, image, self.channels, self.rescale)
        assumed = " (assumed)" if image.metadata.get("axes_guessed") else ""
        found = (
            f"{description.shape_text(image.data.shape)} {image.axes}{assumed} {image.data.dtype}"
        )
        _report_fit(name, text, found, fit)
        return fit

    def _fit_array(self, name: str, text: str, array: Array) -> FittedInput:
        fit = fitting.fit_array(name, array, self.model.resolve_input(name)[1])
        if fit.changes:
            _report_fit(
                name, text, f"{description.shape_text(array.shape)} {type_name(array.dtype)}", fit
            )
        return fit


def _report_fit(name: str, text: str, found: str, fit: FittedInput) -> None:
    """Print a note of how an input was changed. ``found`` describes it as it was read."""
    made = f"{description.shape_text(fit.array.shape)} {type_name(fit.array.dtype)}"
    report_note(f"{name}: {text} {found} → {made} ({', '.join(fit.changes) or 'as it is'})")
