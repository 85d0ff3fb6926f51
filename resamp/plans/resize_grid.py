"""A resize's geometry: the rule that sizes any input, and the grid that it gives one shape."""

from collections.abc import Sequence

from resamp.core.bindings import cached, cached_by_shape
from resamp.core.coordinates import LONGEST_AXIS, axis_maps, line_for_size, resized_axes
from resamp.core.spec import AxisMap, ResizeSpec

Shape = tuple[int, ...]


class ResizeGrid:
    """The output's shape and each axis's coordinate map, for one input shape.

    A plain stretch needs only its two shapes. So it has a ``stretch_rule`` in place of the maps,
    which are made when they are asked for.
    """

    def __init__(
        self,
        in_shape: Shape,
        out_shape: Shape,
        maps: tuple[AxisMap, ...] | None = None,
        stretch_rule: "SizeRule | None" = None,
    ) -> None:
        self.in_shape, self.out_shape, self.stretch_rule = in_shape, out_shape, stretch_rule
        self._maps = maps

    @classmethod
    def from_maps(cls, maps: Sequence[AxisMap]) -> "ResizeGrid":
        in_shape = tuple([axis.length for axis in maps])
        return cls(in_shape, tuple([axis.out_length for axis in maps]), tuple(maps))

    def __reduce__(self) -> tuple[object, ...]:
        return ResizeGrid.from_maps, (self.maps,)

    @property
    def maps(self) -> tuple[AxisMap, ...]:
        if self._maps is None:
            assert self.stretch_rule
            sizes = [self.out_shape[axis] for axis in self.stretch_rule.axes]
            self._maps = axis_maps(self.stretch_rule.stretch_spec, self.in_shape, sizes)
        return self._maps

    def lines(self) -> dict[int, tuple[int, int, int]]:
        """``AxisMap.line`` of each axis that is resampled. It need not be in lowest terms."""
        if self._maps is None and self.stretch_rule and 1 not in self.out_shape:
            mode = self.stretch_rule.spec.coordinate_transformation_mode
            pairs = enumerate(zip(self.in_shape, self.out_shape, strict=True))
            return {axis: line_for_size(mode, n, m) for axis, (n, m) in pairs if n != m}
        return {k: axis.line for k, axis in enumerate(self.maps) if not axis.untouched}

    @property
    def changed(self) -> tuple[bool, ...]:
        """Whether each axis is resampled."""
        if self.stretch_rule:
            return tuple(map(int.__ne__, self.in_shape, self.out_shape))
        return tuple([not axis.untouched for axis in self.maps])


class SizeRule:
    """A spec's rule for output lengths and coordinates, bound to the input's number of axes."""

    def __init__(self, spec: ResizeSpec, rank: int) -> None:
        self.spec, self.axes = spec, resized_axes(spec, rank)
        convention, policy = spec.convention, spec.keep_aspect_ratio_policy
        fit = convention.fitted_lengths
        # Some libraries work out the fitted sizes, and then stretch to them.
        is_presized = policy != "stretch" and not getattr(fit, "keeps_scale", True)
        self._fit_sizes = getattr(fit, "sizes", None) if is_presized else None
        is_plain = spec.coordinate_transformation_mode in convention.unadjusted_modes
        self._is_plain_stretch = bool(
            spec.sizes
            and (policy == "stretch" or self._fit_sizes)
            and not (spec.crops or spec.axis_modes)
            and (is_plain or not convention.adjust_maps)
        )
        self.stretch_spec = spec._replace(keep_aspect_ratio_policy="stretch")

    def grid(self, shape: Shape, sizes: Sequence[int] | None = None) -> ResizeGrid:
        """Work out the grid for an input shape. ``sizes`` take the place of the spec's."""
        given = sizes = sizes or self.spec.sizes
        if self._is_plain_stretch and sizes and 0 not in shape and 0 not in sizes:
            if self._fit_sizes:
                lengths = [shape[axis] for axis in self.axes]
                sizes = self._fit_sizes(lengths, sizes, self.spec.keep_aspect_ratio_policy)[0]
            if min(sizes) > 0 and max(sizes) <= LONGEST_AXIS:
                out_shape = [*shape]
                for k, axis in enumerate(self.axes):
                    out_shape[axis] = sizes[k]
                return ResizeGrid(shape, tuple(out_shape), stretch_rule=self)
        return _grid_with_maps(self, shape, tuple(given) if given else None)


@cached_by_shape
def _grid_with_maps(rule: SizeRule, shape: Shape, sizes: Shape | None) -> ResizeGrid:
    """Make a grid with all of its coordinate maps, for a resize that is not a plain stretch."""
    return ResizeGrid.from_maps(axis_maps(rule.spec, shape, sizes))


bind_size_rule = cached(SizeRule)
