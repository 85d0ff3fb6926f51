"""The steps around a resize, in their order, as one pass."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resamp.core.arguments import choice
from resamp.core.arrays import Array, LazyArray
from resamp.core.choices import COLORS
from resamp.core.errors import ResampError
from resamp.core.plan import Plan, Planned
from resamp.core.raster import Raster
from resamp.formats.common.layout import parse_layout
from resamp.pipeline import palettes
from resamp.plans import views
from resamp.plans.bands import BandedPlan
from resamp.presets.resolve import preset
from resamp.steps import codes, nodata, normalise
from resamp.steps.colour import coloured
from resamp.steps.cropping import cropped, extended, parse_crop, parse_extent
from resamp.steps.encodings import Bilevel
from resamp.steps.job import Job, Operation, Resizing, Steps
from resamp.steps.orient import parse_orient, reoriented
from resamp.steps.spacing import parse_spacing, with_spacing

MOVING_STEPS = ("set_spacing", "orient", "crop", "extent", "to_layout")
STEPS = (*MOVING_STEPS, "color", "mean", "std")


@dataclass(kw_only=True)
class Preparation(Operation):
    set_spacing: Any = None
    orient: Any = None
    crop: Any = None
    color: str | None = None
    extent: Any = None
    mean: Any = None
    std: Any = None
    to_layout: Any = None
    fill: float | None = None
    like: str | None = None
    dtype: Any = None
    nodata: Any = None

    @property
    @abstractmethod
    def _filters(self) -> bool:
        """Whether there is a resize among the steps."""

    @abstractmethod
    def _resized(self, image: Raster, dtype: Any, threads: int | None, sketch: bool) -> list[Job]:
        """What comes between the colour and the extent, and gives this type, if any is named."""

    def __post_init__(self) -> None:
        self._tidy(("color", "like"), ("fill",))
        if self.set_spacing is not None:
            parse_spacing(self.set_spacing)
        if self.color is not None:
            choice("`color`", self.color, COLORS)
        self.orient = None if self.orient is None else parse_orient(self.orient)
        self.to_layout = None if self.to_layout is None else parse_layout(self.to_layout)
        self._spans = None if self.crop is None else parse_crop(self.crop)
        self._extent = None if self.extent is None else parse_extent(self.extent)
        self.mean = normalise.parse_per_channel("mean", self.mean)
        self.std = normalise.parse_per_channel("std", self.std)
        self.reads_values = self.finds_statistics = normalise.AUTO in (self.mean, self.std)
        if self.normalises and np.dtype(self.dtype or float).kind != "f":
            raise ResampError(
                f"`mean` and `std` give floats, which `dtype={self.dtype!r}` would round away: "
                "drop it, or name a float type"
            )

    @property
    def normalises(self) -> bool:
        return self.mean is not None or self.std is not None

    def __call__(self, source: Raster, threads: int | None = None, sketch: bool = False) -> Job:
        parts: list[Job] = []

        def then(*jobs: Job) -> Raster:
            parts.extend(jobs)
            return parts[-1].result if parts else start

        image = start = with_spacing(source, self.set_spacing)
        if not (self._filters or self.color):
            image = start = codes.as_label_codes(image)
        if self.orient:
            image = then(reoriented(image, self.orient))
        if self._spans:
            image = then(cropped(image, self._spans))
        taken, white = image.data, normalise.white_of(image, self.like)
        if self.color:
            image = then(coloured(image, self.color, self.fill, self.nodata, threads, self.like))
            white = white if image.dtype == start.dtype else normalise.white_of(image, self.like)
        top = image._full_scale if image.dtype.kind == "u" else 255
        image = then(*self._resized(image, self._resized_type(image), threads, sketch))
        if any(Bilevel.name in part.extra_steps for part in parts):
            white = 255.0
        # A value that the caller named is in the metadata by now, as it is after any new type.
        missing = nodata.missing_value(image, self.nodata if self.nodata == nodata.NONE else None)
        if self._extent:
            own_fill = self._library_fill(image, parts, top)
            fill = own_fill if self.fill is None else self.fill
            fills_alpha = self.fill is None and own_fill is not None
            image = then(extended(image, self._extent, self.like, fill, missing, fills_alpha))
        if self.normalises:
            numbers = self.mean, self.std, white, np.dtype(self.dtype or np.float32)
            image = then(normalise.normalised(image, *numbers, missing, threads, sketch))
            _refuse_levels(self.mean, white)
        if self.to_layout:
            image = then(normalise.arranged(image, self.to_layout, threads))

        if len(parts) == 1 and isinstance(parts[0].operation, Resizing):
            return parts[0]._replace(source=source)
        cuts = _cuttable(image, parts[-1].source.axes if self.to_layout else image.axes)
        result = replace(image, data=_in_bands(image.data, taken, cuts, threads))
        extra = tuple(dict.fromkeys(step for part in parts for step in part.extra_steps))
        return Job(source, result, Steps(tuple(parts)), extra)

    def pooled(self, images: Sequence[Raster], threads: int | None) -> Operation:
        undivided = replace(self, mean=0, std=1, to_layout=None, dtype="float64")
        means, stds = normalise.statistics([undivided(each, threads).result for each in images], 1)
        return replace(
            self,
            mean=means if self.mean == normalise.AUTO else self.mean,
            std=normalise.divisors(stds) if self.std == normalise.AUTO else self.std,
        )

    def _resized_type(self, image: Raster) -> Any:
        """What is normalised is not rounded first, unless the library that is followed does so."""
        if not self.normalises:
            return self.dtype
        if preset(self.like).rounds or image.dtype.kind not in "biuf":
            return None
        return np.result_type(image.dtype, np.float32, self.dtype or np.float32)

    def _library_fill(self, image: Raster, parts: list[Job], top: float) -> float | None:
        """It scales with an unsigned input's ``top``. Among labels it would be a new one."""
        fill, is_labels = preset(self.like).fill, image._is_label_map or palettes.has_codes(image)
        if fill is None or is_labels or any(part.mode == "label" for part in parts):
            return None
        return fill * (min(top, image._full_scale) if image.dtype.kind == "u" else top) / 255


def _refuse_levels(mean: normalise.PerChannel, white: float) -> None:
    """Some frameworks give ImageNet's mean as 123.675, 116.28, 103.53."""
    if white != 1 and isinstance(mean, tuple) and max(mean) > 1:
        raise ResampError(
            f"`mean` takes this image's values as 0..1, and {max(mean):g} is beyond them all: "
            f"if `mean` and `std` are in levels, divide them by {white:g}"
        )


def _cuttable(image: Raster, order: str) -> list[int]:
    """The result's axes in the order that they had before a new layout, without a pixel's own."""
    axes = [k for k, axis in enumerate(image.axes) if axis in order and axis != "S"]
    return sorted(axes, key=lambda k: order.index(image.axes[k]))


def _in_bands(
    data: Array | LazyArray, start: Array | LazyArray, axes: list[int], threads: int | None
) -> Array | LazyArray:
    """The steps since ``start`` as one plan, if any would make an array just for the next."""
    plans: list[Plan] = []
    source = data
    while type(source) is Planned and source is not start and not source.plan.searches:
        plans.insert(0, source.plan)
        source = source.source
    if sum(not isinstance(plan, views.ViewPlan) for plan in plans) < 2:
        return data
    return Planned(source, BandedPlan(plans, axes), threads)
