"""A job in words: the line after it, and what --dry-run and --json print."""

from __future__ import annotations

from typing import Any, NamedTuple

from resamp.core.coordinates import named_axes
from resamp.core.raster import Raster
from resamp.operations.job import Clipping, Job, Resizing, Sampling
from resamp_cli import console


class Report(NamedTuple):
    job: Job
    source: str
    out: str
    # The result as OUT's format holds it.
    stored: Raster
    storage: dict[str, Any]

    def line(self) -> str:
        source, operation = self.job.source, self.job.operation
        before = f"{console.shape_text(source.data.shape)} {source.axes} {source.data.dtype}"
        notes = ""
        if isinstance(operation, Clipping):
            low, high = (
                "open" if bound is None else console.value_text(bound)
                for bound in (operation.min, operation.max)
            )
            notes += f", clipped to [{low}, {high}]"
        elif source.metadata.get("axes_guessed") and source.data.ndim > 2:
            notes += " (the axes are a guess; --layout names them)"
        return f"{self.out}: {before} → {console.describe(self.stored)}{notes}"

    def as_dict(self) -> dict[str, Any]:
        name, attributes = _operator(self.job)
        return {
            "input": {"path": self.source, **image_facts(self.job.source)},
            "output": {"path": self.out, **image_facts(self.stored), **self.storage},
            "operator": name,
            "attributes": attributes,
            "extra_steps": self.job.extra_steps,
        }

    def show(self) -> None:
        name, attributes = _operator(self.job)
        steps = self.job.extra_steps
        console.show_fields(
            {
                "input": f"{self.source}: {console.describe(self.job.source)}",
                "output": f"{self.out}: {console.describe(self.stored)}",
                "output shape": self.stored.data.shape,
                **self.storage,
                "operator": name,
                **{f"  {key}": value for key, value in attributes.items()},
                **({"also": ", ".join(steps)} if steps else {}),
            }
        )


def image_facts(image: Raster) -> dict[str, Any]:
    """Spacing, origin and affine are x first; the shape is in array order."""
    facts = {"shape": image.data.shape, "dtype": str(image.data.dtype), "axes": image.axes}
    if (geometry := image.geometry) is None:
        return facts
    rank = 3 if "Z" in image.axes else 2
    return facts | {
        "spacing": geometry.spacing[:rank],
        "unit": geometry.unit,
        "origin": geometry.origin[: 3 if geometry.space else rank],
        "space": geometry.space,
        "affine": (geometry.affine + 0.0).tolist(),
    }


def _operator(job: Job) -> tuple[str, dict[str, Any]]:
    operation = job.operation
    if isinstance(operation, Resizing):
        name, attributes = "Resize", _resize(operation, job.source.data.ndim)
    elif isinstance(operation, Sampling):
        name, attributes = "GridSample", _sample(operation)
    else:
        name, attributes = "Clip", operation._asdict()
    return name, {key: value for key, value in attributes.items() if value is not None}


def _resize(operation: Resizing, rank: int) -> dict[str, Any]:
    spec = operation.spec
    return {
        "axes": named_axes(spec.axes, rank),
        "sizes": spec.sizes,
        "scales": spec.scales and [float(scale) for scale in spec.scales],
        "roi": spec.roi and [float(end) for end in spec.roi],
        "mode": spec.mode,
        "coordinate_transformation_mode": spec.coordinate_transformation_mode,
        "nearest_mode": spec.nearest_mode if spec.mode == "nearest" else None,
        "cubic_coeff_a": spec.cubic_coeff_a if spec.mode == "cubic" else None,
        "antialias": int(spec.antialias),
        "exclude_outside": int(spec.exclude_outside),
        "extrapolation_value": spec.extrapolation_value if spec.crops else None,
        "keep_aspect_ratio_policy": spec.keep_aspect_ratio_policy,
        "like": operation.like,
    }


def _sample(operation: Sampling) -> dict[str, Any]:
    spec = operation.spec
    is_physical = spec.padding_mode == "itk"
    return {
        "axes": operation.axes,
        "mode": spec.mode,
        "padding_mode": spec.padding_mode,
        "align_corners": None if is_physical else int(spec.align_corners),
        "fill": spec.fill if is_physical else None,
        "theta": None if operation.theta is None else operation.theta.tolist(),
        "transforms": operation.transforms if is_physical else None,
    }
