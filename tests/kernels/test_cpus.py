"""The kernels as built for each kind of CPU: right, and never outside their arrays."""

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from resamp.kernels.compiler import cpu

HERE = Path(__file__).parent
needs_mprotect = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


def run_guarded(target, *arguments, script="guarded_jobs.py"):
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"RESAMP_CPU": target, "PYTHONPATH": path}
    command = [sys.executable, HERE / script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_mprotect
@pytest.mark.parametrize("name", cpu.usable_targets())
def test_kernels_are_right_between_guard_pages(name):
    is_best = name == list(cpu.usable_targets())[-1]
    result = run_guarded(name, "tuned" if is_best else "two types")
    assert (result.returncode, result.stdout) == (0, "all inside\n"), result.stderr


@needs_mprotect
@pytest.mark.skipif(not cpu.target().can_permute, reason="some kinds need shuffles")
def test_the_jobs_for_arm_reach_every_kind_of_kernel():
    result = run_guarded("generic", script="every_kernel.py")
    assert result.returncode == 0, result.stderr


@needs_mprotect
def test_the_guard_pages_catch_a_stray_load():
    assert -run_guarded("generic", "stray").returncode in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 target")
@pytest.mark.parametrize(
    ("variant", "instruction"),
    [
        (("blend_bytes.rows",), "vpmaddwd"),
        (("across.by_permute", "float32", 32, 2, True), "vperm"),
        (("nearest.by_shuffle", 4), "vperm"),
        (("blend.rows", "uint8", "float32", "float32"), "vfmadd"),
    ],
)
def test_avx512_builds_use_its_full_width(variant, instruction):
    from resamp.kernels.compiler.build import compile_to_llvm

    module = compile_to_llvm(variant[0], variant[1:], cpu.AVX512, "kernel")
    lines = cpu.AVX512.machine().emit_assembly(module).splitlines()
    assert any(instruction in line and "zmm" in line for line in lines)


def test_an_unknown_cpu_is_refused(monkeypatch):
    monkeypatch.setenv("RESAMP_CPU", "z80")
    with pytest.raises(ValueError, match="RESAMP_CPU is 'z80'"):
        cpu.target.__wrapped__()
