"""Fixtures that see which kernels a plan asks for."""

import ctypes

import pytest

import resamp
from resamp.core import bindings
from resamp.kernels.compiler import cpu
from resamp.runtime import cache, launch, planning

TARGETS = {"generic": cpu.usable_targets()["generic"], "avx2": cpu.AVX2, "avx512": cpu.AVX512}
IDLE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(lambda *_: None)
real_kernel, real_target = cache.kernel, cpu.target


class Kernels(list):
    """The kernels that plans ask for. One that this CPU cannot run is noted, but does nothing."""

    def __call__(self, *variant):
        self.append(variant)
        if self.can_run():
            return real_kernel(*variant)
        if not variant[0].startswith(("plan_", "pool.")):
            return ctypes.cast(IDLE, ctypes.c_void_p).value
        with pytest.MonkeyPatch.context() as patch:  # planners are told the width
            patch.setattr(cpu, "target", real_target)
            return real_kernel(*variant)

    def can_run(self):
        return cpu.target() in cpu.usable_targets().values()

    def names(self):
        return {variant[0] for variant in self if not variant[0].startswith(("plan_", "pool."))}

    def forget(self):
        self.clear()
        bindings.clear()

    def launch(self, x, threads=1, **attributes):
        """Plan a resize without running it."""
        made = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(launch, "COST_BETWEEN_SIGNALS", -1)
            patch.setattr(launch, "COST_PER_THREAD", -1)
            patch.setattr(launch.Launch, "__call__", lambda self, *_: made.append(self))
            resamp.resize(x, threads=threads, **attributes)
        planning.forget_plans()
        return made[0]


@pytest.fixture
def kernels(monkeypatch):
    asked = Kernels()
    monkeypatch.setattr(cache, "kernel", asked)
    asked.forget()
    yield asked
    asked.forget()


@pytest.fixture(params=TARGETS)
def width(request, monkeypatch, kernels):
    """Plans are made for each vector width in turn, whatever this CPU has."""
    monkeypatch.setattr(cpu, "target", lambda: TARGETS[request.param])
    return request.param
