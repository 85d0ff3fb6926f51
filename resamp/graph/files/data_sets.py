"""Run ONNX's test_data_set_* folders and compare with the outputs stored there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.graph.checking.tolerances import compare_values
from resamp.graph.files.tensor_files import read_pb, read_pb_name
from resamp.graph.running.model import Model


class _OutputVerdict(NamedTuple):
    """How one stored output compares. The fields are the keys of the report."""

    data_set: str
    output: str
    passed: bool
    detail: str
    max_error: float | None


def run_data_sets(
    model: Model, folder: Path, rtol: float | None, atol: float | None
) -> dict[str, Any]:
    """Run the model on each data set, and report for each stored output whether it matches."""
    results = [row._asdict() for row in _compare_outputs(model, folder, rtol, atol)]
    return {"passed": all(result["passed"] for result in results), "results": results}


def _compare_outputs(
    model: Model, folder: Path, rtol: float | None, atol: float | None
) -> Iterator[_OutputVerdict]:
    """Run the model on each data set, and yield a verdict for each stored output."""
    for data_set in _find_data_sets(folder):
        inputs, outputs = (
            _glob_in_order(data_set, "input_*.pb"),
            _glob_in_order(data_set, "output_*.pb"),
        )
        if not 0 < len(outputs) <= len(model.graph.outputs):
            raise ResampError(
                f"{data_set} has {len(outputs)} output_*.pb files, but the model has "
                f"{len(model.graph.outputs)} outputs"
            )
        files = _match_stored_names(inputs, model.graph.inputs) or model.name_inputs(inputs)
        feeds = {
            n: read_pb(path, model.resolve_input(n)[1], model.limits) for n, path in files.items()
        }
        results = model.run(model.check_inputs(feeds))
        files = _match_stored_names(outputs, model.graph.outputs) or dict(
            zip(model.graph.outputs, outputs, strict=False)
        )
        for name, path in files.items():
            expected = read_pb(path, model.outputs[name], model.limits)
            verdict = compare_values(results[name], expected, rtol, atol)
            yield _OutputVerdict(data_set.name, name, *verdict)


def _find_data_sets(folder: Path) -> list[Path]:
    """Return the test_data_set_* folders in a folder, or the folder itself if it is one."""
    if not folder.is_dir():
        raise ResampError(f"{folder} is not a folder: name the one that holds test_data_set_0")
    if found := [path for path in _glob_in_order(folder, "test_data_set_*") if path.is_dir()]:
        return found
    if _glob_in_order(folder, "output_*.pb"):
        return [folder]
    raise ResampError(f"{folder} holds no test_data_set_* folder and no output_*.pb file")


def _glob_in_order(folder: Path, pattern: str) -> list[Path]:
    """Return the matching paths in the order of the numbers in their names: 2 before 10."""
    return sorted(
        folder.glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)]
    )


def _match_stored_names(paths: list[Path], names: tuple[str, ...]) -> dict[str, Path]:
    """Map the tensor names stored in the files to their paths.

    Return an empty mapping unless the names are distinct, and are all among ``names``.
    """
    named = {read_pb_name(path): path for path in paths}
    return named if len(named) == len(paths) and set(named) <= set(names) else {}
