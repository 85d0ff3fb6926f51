"""Run ONNX's test_data_set_* folders and compare with the outputs stored there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core.errors import ResampError
from resamp.graph.files.tensor_files import read_pb, stored_name
from resamp.graph.loading.tensors import type_name
from resamp.graph.running.model import Model

RTOL = 1e-3  # that of onnx's own test runner
ATOL_OF_PEAK = 1e-5  # float32 sums err in proportion to their terms, however small the result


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
            yield data_set.name, name, *_compared(results[name], expected, rtol, atol)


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


def _compared(
    result: Any, expected: Any, rtol: float | None, atol: float | None
) -> tuple[bool, str, float | None]:
    if isinstance(result, list) and isinstance(expected, list):
        if len(result) != len(expected):
            return False, f"{len(result)} items, expected {len(expected)}", None
        items = (_compared(a, b, rtol, atol) for a, b in zip(result, expected, strict=True))
        return next((item for item in items if not item[0]), (True, "every item agrees", None))
    if not isinstance(result, np.ndarray) or not isinstance(expected, np.ndarray):
        same = result is None and expected is None
        return same, "no value" if same else "another kind of value than expected", None
    if result.shape != expected.shape:
        return False, f"shape {list(result.shape)}, expected {list(expected.shape)}", None
    if result.dtype != expected.dtype:
        return False, f"type {type_name(result.dtype)}, expected {type_name(expected.dtype)}", None
    agree = np.asarray(result == expected)
    largest = None
    if result.dtype.kind != "O":
        wide = np.complex128 if result.dtype.kind == "c" else np.float64
        ours, theirs = result.astype(wide), expected.astype(wide)
        agree |= np.isnan(ours) & np.isnan(theirs)
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.where(agree, 0, np.abs(ours - theirs))
        largest = float(errors.max(initial=0))
        size = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        if result.dtype.kind not in "biu":
            rtol = RTOL if rtol is None else rtol
            atol = ATOL_OF_PEAK * size.max(initial=0) if atol is None else atol
        if rtol or atol:
            agree |= errors <= (atol or 0) + (rtol or 0) * size
    detail = "equal" if largest is None else f"largest error {largest:.3g}"
    if not agree.all():
        detail = f"{np.count_nonzero(~agree)} of {agree.size} values differ"
        detail += "" if largest is None else f", largest error {largest:.3g}"
    return bool(agree.all()), detail, largest
