import numpy as np
import pytest

from resamp.core.spec import resize_spec
from resamp.kernels import cpu
from resamp.plans import call_cache, label, nearest, sampling, separable_launch
from resamp.plans.resize import ResizePlan
from resamp.runtime import cache

TARGETS = {"generic": cpu.GENERIC, "avx2": cpu.AVX2, "avx512": cpu.AVX512}


class Kernels(list):
    """The kernels that plans ask for. One that this CPU cannot run is noted, but not built."""

    def __call__(self, *variant):
        self.append(variant)
        return cache.kernel(*variant) if self.can_run() else 1

    def can_run(self):
        return cpu.target() in cpu.usable_targets().values()

    def names(self):
        return {variant[0] for variant in self}

    def forget(self):
        self.clear()
        call_cache.calls.clear()

    def launch(self, x, threads=1, **attributes):
        """Plan a resize without running it."""
        plan = ResizePlan(x.shape, x.dtype, resize_spec(**attributes))
        return plan.single_launch(x, np.empty(plan.out_shape, x.dtype), threads)[0]


@pytest.fixture
def kernels(monkeypatch):
    asked = Kernels()
    for module in (separable_launch, nearest, label, sampling):
        monkeypatch.setattr(module, "kernel", asked)
    asked.forget()
    yield asked
    asked.forget()


@pytest.fixture(params=TARGETS)
def width(request, monkeypatch, kernels):
    """Plans are made for each vector width in turn, whatever this CPU has."""
    monkeypatch.setattr(cpu, "target", lambda: TARGETS[request.param])
    return request.param
