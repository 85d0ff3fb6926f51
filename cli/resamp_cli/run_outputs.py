"""The ``-o [NAME=]FILE`` arguments of ``resamp run``: checked before the work, written after it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from resamp import formats
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.formats.common.atomic import atomic_file
from resamp.graph import placement, tensor_files
from resamp.graph.fitting import Fitted, for_writing
from resamp.graph.inference import Findings
from resamp.graph.model import Model
from resamp.graph.report import ValueType, value_type
from resamp.graph.tensors import is_numpys_own, type_name
from resamp_cli import console
from resamp_cli.run_inputs import split_name


class Outputs:
    def __init__(
        self,
        model: Model,
        arguments: Sequence[str],
        dtype: str | None,
        rescale: bool,
        channels: str | None,
        writing: dict[str, Any],
        threads: int | None,
        force: bool,
    ) -> None:
        self.model, self.rescale, self.channels = model, rescale, channels
        self.dtype = None if dtype is None else np.dtype(dtype)
        self.writing, self.threads = {**writing, "overwrite": force}, threads
        self.sources: dict[str, tuple[Fitted | None, placement.Trace | None]] = {}
        self.targets: dict[str, list[str]] = {}
        for argument in arguments:
            name, path = split_name(argument, model.outputs)
            if os.path.realpath(path) in map(os.path.realpath, self.targets):
                raise ResampError(f"{path} is given for two outputs: give each a file of its own")
            self.targets[path] = self._names(name, path)
            _check_place(path, force)
        if dtype and not arguments:
            raise ResampError("--dtype applies only to outputs that are written: add -o FILE")
        if writing and not self.has_pictures:
            raise ResampError(f"--{next(iter(writing))} does not apply: no output is a picture")

    @property
    def has_pictures(self) -> bool:
        return not all(map(_tensor_suffix, self.targets))

    def _names(self, name: str, path: str) -> list[str]:
        names = list(self.model.outputs)
        if name in names:
            return [name]
        if not name and (len(names) == 1 or _tensor_suffix(path) == ".npz"):
            return names
        listed = ", ".join(map(repr, names))
        if name:
            raise ResampError(f"the model has no output {name!r}; its outputs are {listed}")
        raise ResampError(f"the model's outputs are {listed}: write -o NAME=FILE, or -o FILE.npz")

    def check(self, fitted: Mapping[str, Fitted], findings: Findings) -> None:
        """Refuse a format that cannot hold its output, as far as that can be told beforehand."""
        images = {name: fit for name, fit in fitted.items() if fit.image is not None}
        traces = {
            name: placement.traces(self.model.graph, findings, name, fit.layout)
            for name, fit in images.items()
            if self.has_pictures
        }
        for path, names in self.targets.items():
            for name in names:
                traced = [(images[n], found[name]) for n, found in traces.items() if name in found]
                self.sources[name] = (
                    traced[0] if traced else (next(iter(images.values()), None), None)
                )
                known = findings.values[name]
                dtype = value_type(known).dtype
                converted = self.dtype is not None and isinstance(dtype, np.dtype)
                tensor_files.check_writable(
                    _tensor_suffix(path), name, self.dtype if converted else dtype
                )
                if not _tensor_suffix(path) and known.lengths is not None and dtype is not None:
                    blank = np.broadcast_to(np.zeros((), self.dtype or dtype), known.lengths)
                    formats.check_output(path, self._image(name, blank), **self.writing)

    def write(self, results: Mapping[str, Any]) -> None:
        values = {name: self._converted(results[name]) for name in self.sources}
        pictures = {
            path: self._image(name, values[name])
            for path, [name, *_] in self.targets.items()
            if not _tensor_suffix(path)
        }
        for path, image in pictures.items():
            formats.check_output(path, image, **self.writing)
        # Tensor files are renamed into place together, once every file has been written.
        with ExitStack() as stack:
            for path, names in self.targets.items():
                if suffix := _tensor_suffix(path):
                    file = stack.enter_context(atomic_file(path))
                    tensor_files.write_tensors(file, suffix, {n: values[n] for n in names})
            for path, image in pictures.items():
                self._warn_of_lost_geometry(self.targets[path][0], image)
                formats.write(path, image, threads=self.threads, **self.writing)
        for path, names in self.targets.items():
            for name in names:
                stored = (
                    console.describe(pictures[path]) if path in pictures else _text(values[name])
                )
                console.say(f"{name}: {_text(results[name])} → {path} {stored}")

    def _image(self, name: str, array: Any) -> Raster:
        return placement.as_image(name, array, *self.sources[name], self.channels)

    def _warn_of_lost_geometry(self, name: str, image: Raster) -> None:
        source = self.sources[name][0]
        if source and source.image and source.image.geometry and image.geometry is None:
            warn(
                f"output {name!r} has no spacing or origin: the input's cannot be followed through "
                "this model's nodes"
            )

    def _converted(self, value: Any) -> Any:
        if self.dtype is None:
            return value
        if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc":
            raise ResampError(f"--dtype does not apply to an output that is {_text(value)}")
        return for_writing(value, self.dtype, self.rescale)


def _tensor_suffix(path: str) -> str:
    """Empty for a picture or a volume."""
    suffix = Path(path).suffix.lower()
    return suffix if suffix in tensor_files.SUFFIXES else ""


def _check_place(path: str, force: bool) -> None:
    if not _tensor_suffix(path):
        formats.format_for(path)
    elif os.path.isdir(path):
        raise ResampError(f"{path} is a folder: name a file")
    elif os.path.lexists(path) and not force:
        raise ResampError(f"{path} exists: add --force to replace it")
    elif not Path(path).parent.is_dir():
        raise ResampError(f"the folder {Path(path).parent} does not exist: create it first")


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{console.shape_text(value.shape)} {type_name(value.dtype)}"
    return summary("", value)["dtype"]


def summary(name: str, value: Any) -> dict[str, Any]:
    """The name, shape, type and range of an output, or of a ValueType foreseen for it."""
    if isinstance(value, ValueType):
        return {"name": name, "shape": value.shape, "dtype": value.type_name}
    if not isinstance(value, np.ndarray):
        kinds: dict[type, str] = {list: "sequence", dict: "map"}
        kind = f"{kinds[type(value)]} of {len(value)}" if type(value) in kinds else "no value"
        return {"name": name, "shape": None, "dtype": kind}
    facts: dict[str, Any] = {"name": name, "shape": value.shape, "dtype": type_name(value.dtype)}
    if value.dtype.kind in "Oc":
        return facts
    if value.dtype.kind not in "biu":
        value = value if is_numpys_own(value.dtype) else value.astype(np.float32)
        missing = np.isnan(value)
        facts["nan"] = int(missing.sum())
        value = value[~missing] if facts["nan"] else value
    if value.size:
        facts |= {"min": value.min().item(), "max": value.max().item()}
    return facts
