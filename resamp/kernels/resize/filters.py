"""A filter's weight function from ``core.filters``, compiled for the planners to call."""

from resamp.core.filters import FILTERS
from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.requests import ResizeSetup


def weights(target: Target, name: str) -> Entry:
    """Build the kernel that evaluates the filter of this name."""
    weight = inline_function(FILTERS[name].weights)  # type: ignore[arg-type]

    @entry(ResizeSetup, "float64", int, unrolled=True)
    def run(setup: ResizeSetup, distances: Pointer, count: int) -> None:
        """Replace each distance with the filter's value there."""
        for k in range(count):
            distances[k] = weight(distances[k], setup.cubic_coeff_a)

    return run
