"""Run ONNX's test_data_set_* folders and compare with the outputs stored there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resamp.core.errors import ResampError
from resamp.graph.checking.tolerances import compare_values
from resamp.graph.files.tensor_files import read_pb, stored_name
from resamp.graph.running.model import Model


def verdicts(model: Model, folder: Path, rtol: float | None, atol: float | None) -> dict[str, Any]:
    keys = ("data_set", "output", "passed", "detail", "max_error")
    results = [dict(zip(keys, row, strict=True)) for row in _rows(model, folder, rtol, atol)]
    return {"passed": all(result["passed"] for result in results), "results": results}


def _rows(model: Model, folder: Path, rtol: float | None, atol: float | None) -> Iterator[Any]:
    for data_set in _data_sets(folder):
        inputs, outputs = _numbered(data_set, "input_*.pb"), _numbered(data_set, "output_*.pb")
        if not 0 < len(outputs) <= len(model.graph.outputs):
            raise ResampError(
                f"{data_set} has {len(outputs)} output_*.pb files, but the model has "
                f"{len(model.graph.outputs)} outputs"
            )
        files = _by_name(inputs, model.graph.inputs) or model.in_order(inputs)
        feeds = {n: read_pb(path, model.declared(n)[1], model.limits) for n, path in files.items()}
        results = model.run(model.checked(feeds))
        files = _by_name(outputs, model.graph.outputs) or dict(
            zip(model.graph.outputs, outputs, strict=False)
        )
        for name, path in files.items():
            expected = read_pb(path, model.outputs[name], model.limits)
            yield data_set.name, name, *compare_values(results[name], expected, rtol, atol)


def _data_sets(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ResampError(f"{folder} is not a folder: name the one that holds test_data_set_0")
    if found := [path for path in _numbered(folder, "test_data_set_*") if path.is_dir()]:
        return found
    if _numbered(folder, "output_*.pb"):
        return [folder]
    raise ResampError(f"{folder} holds no test_data_set_* folder and no output_*.pb file")


def _numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        folder.glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)]
    )


def _by_name(paths: list[Path], names: tuple[str, ...]) -> dict[str, Path]:
    """The files by the names stored in them, when those are all the model's."""
    named = {stored_name(path): path for path in paths}
    return named if len(named) == len(paths) and set(named) <= set(names) else {}
