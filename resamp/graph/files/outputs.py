"""Check outputs that are given as [NAME=]FILE before a run, and write them after it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core import description
from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.core.settings import report_note
from resamp.formats.contract import WriteOptions
from resamp.formats.files.destination import Destination, is_same_entry
from resamp.formats.files.ledger import Ledger, file_identity, share_ledger, shared_ledger
from resamp.formats.io.atomic import atomic_file, check_target
from resamp.formats.io.folders import refuse_overlap
from resamp.graph.files import placement, tensor_files
from resamp.graph.loading.tensors import is_numpy_dtype, type_name
from resamp.graph.running.fitting import FittedInput, convert_output
from resamp.graph.running.model import Model
from resamp.graph.shapes.inference import Findings
from resamp.graph.shapes.report import ValueType, value_type

# The name of a model's output, or an empty one, and the path of its file.
OutputArgument = tuple[str, str]


class OutputFiles:
    """The files that one run writes: call ``check`` before the run, and ``write`` after it."""

    def __init__(
        self,
        model: Model,
        arguments: Sequence[OutputArgument],
        dtype: str | None,
        rescale: bool,
        channels: str | None,
        write_options: WriteOptions,
        inputs: Sequence[str],
    ) -> None:
        self.model, self.rescale, self.channels = model, rescale, channels
        self.overwrite = write_options.overwrite
        self.dtype = None if dtype is None else np.dtype(dtype)
        # By path, for pictures and volumes only.
        self.destinations: dict[str, Destination] = {}
        # By output name: the input image that it is taken to come from, and where its axes lie in
        # that.
        self.sources: dict[str, tuple[FittedInput | None, placement.AxisOrigins | None]] = {}
        # By path: the names of the outputs that go into that file.
        self.targets: dict[str, list[str]] = {}
        with share_ledger(shared_ledger() or Ledger(())):
            for argument in arguments:
                self._add(argument, write_options, inputs)
        if dtype and not arguments:
            raise ResampError(
                "`dtype` applies only to outputs that are written: add `outputs=FILE`"
            )
        for option in ("quality", "compression"):
            if getattr(write_options, option) is not None and not self.destinations:
                raise ResampError(f"`{option}` does not apply: no output is a picture")

    def _add(
        self, argument: OutputArgument, write_options: WriteOptions, inputs: Sequence[str]
    ) -> None:
        """Register one output file, and refuse a path that is repeated or would harm an input."""
        name, path = argument
        if file_identity(path) in map(file_identity, self.targets):
            raise ResampError(f"{path} is given for two outputs: give each a file of its own")
        self.targets[path] = self._resolve_names(name, path)
        original = next((each for each in inputs if is_same_entry(each, path)), None)
        if not _tensor_suffix(path):
            self.destinations[path] = Destination(
                write_options._replace(path=path), inputs, original
            )
            return
        check_target(path, write_options.overwrite)
        refuse_overlap(path, inputs)
        if not original and (readers := Ledger(inputs).inputs_using(path)):
            raise ResampError(f"the output {path} would replace the input {readers[0]}: rename it")

    def _resolve_names(self, name: str, path: str) -> list[str]:
        """Return the outputs that go into a file. With no name, a .npz takes all of them."""
        names = list(self.model.outputs)
        if name in self.model.graph.outputs:
            return [name]
        if not name and (len(names) == 1 or _tensor_suffix(path) == ".npz"):
            return names
        listed = ", ".join(map(repr, names))
        if name:
            raise ResampError(
                f"the model has no output {name!r}, nor such a value in its main graph; its "
                f"outputs are {listed}, and `resamp info` lists its values"
            )
        raise ResampError(
            f"the model's outputs are {listed}: write `outputs=NAME=FILE`, or `outputs=FILE.npz`"
        )

    def check(self, fitted: Mapping[str, FittedInput], findings: Findings) -> None:
        """Find each output's source image, and refuse a format that cannot hold the output.

        That is judged from the inferred dtype and shape, as far as they are known.
        """
        images = {name: fit for name, fit in fitted.items() if fit.image is not None}
        traces = {
            name: placement.trace_origins(self.model.graph, findings, name, fit.layout)
            for name, fit in images.items()
            if self.destinations
        }
        for path, names in self.targets.items():
            for name in names:
                traced = [(images[n], found[name]) for n, found in traces.items() if name in found]
                self.sources[name] = (
                    traced[0] if traced else (next(iter(images.values()), None), None)
                )
                known = findings.values[name]
                dtype = value_type(known).dtype
                is_converted = self.dtype is not None and isinstance(dtype, np.dtype)
                tensor_files.check_writable(
                    _tensor_suffix(path), name, self.dtype if is_converted else dtype
                )
                if (
                    not _tensor_suffix(path)
                    and known.static_shape is not None
                    and dtype is not None
                ):
                    blank = np.broadcast_to(np.zeros((), self.dtype or dtype), known.static_shape)
                    self.destinations[path].fit(self._as_image(name, blank))

    def write(self, results: Mapping[str, Any]) -> None:
        """Write every file, and print a note for each output."""
        values = {name: self._convert(results[name]) for name in self.sources}
        pictures = {
            path: self._as_image(name, values[name])
            for path, [name, *_] in self.targets.items()
            if not _tensor_suffix(path)
        }
        fitted = {path: self.destinations[path].fit(image) for path, image in pictures.items()}
        # Tensor files are renamed into place together, once every file has been written.
        with ExitStack() as stack:
            for path, names in self.targets.items():
                if suffix := _tensor_suffix(path):
                    file = stack.enter_context(atomic_file(path, self.overwrite))
                    tensor_files.write_tensors(file, suffix, {n: values[n] for n in names})
            for path, image in pictures.items():
                self._warn_of_lost_geometry(self.targets[path][0], image)
                self.destinations[path].write(fitted[path])
        for path, names in self.targets.items():
            for name in names:
                stored = (
                    description.summary_text(pictures[path])
                    if path in pictures
                    else _describe(values[name])
                )
                report_note(f"{name}: {_describe(results[name])} → {path} {stored}")

    def _as_image(self, name: str, array: Array) -> Raster:
        return placement.as_image(name, array, *self.sources[name], self.channels)

    def _warn_of_lost_geometry(self, name: str, image: Raster) -> None:
        source = self.sources[name][0]
        if source and source.image and source.image.geometry and image.geometry is None:
            warn(
                f"output {name!r} has no spacing or origin: the input's cannot be followed through "
                "this model's nodes"
            )

    def _convert(self, value: Any) -> Any:
        if self.dtype is None:
            return value
        if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc":
            raise ResampError(f"`dtype` does not apply to an output that is {_describe(value)}")
        return convert_output(value, self.dtype, self.rescale)


def _tensor_suffix(path: str) -> str:
    """Return ".npy", ".npz" or ".pb" for a tensor file, and "" for a picture or a volume."""
    suffix = Path(path).suffix.lower()
    return suffix if suffix in tensor_files.SUFFIXES else ""


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{description.shape_text(value.shape)} {type_name(value.dtype)}"
    return summarise_output("", value)["dtype"]


def summarise_output(name: str, value: Any) -> dict[str, Any]:
    """Return the name, shape, dtype and range of an output, for the report.

    ``value`` may also be an inferred ValueType, which has no range.
    """
    if isinstance(value, ValueType):
        return {
            "name": name,
            "shape": None if value.shape is None else list(value.shape),
            "dtype": value.type_name,
        }
    if not isinstance(value, np.ndarray):
        kinds: dict[type, str] = {list: "sequence", dict: "map"}
        kind = f"{kinds[type(value)]} of {len(value)}" if type(value) in kinds else "no value"
        return {"name": name, "shape": None, "dtype": kind}
    facts: dict[str, Any] = {
        "name": name,
        "shape": list(value.shape),
        "dtype": type_name(value.dtype),
    }
    if value.dtype.kind in "Oc":
        return facts
    if value.dtype.kind not in "biu":
        value = value if is_numpy_dtype(value.dtype) else value.astype(np.float32)
        missing = np.isnan(value)
        facts["nan"] = int(missing.sum())
        value = value[~missing] if facts["nan"] else value
    if value.size:
        facts |= {"min": value.min().item(), "max": value.max().item()}
    return facts
