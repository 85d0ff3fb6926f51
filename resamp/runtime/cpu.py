"""The CPU that kernels are built for."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

from resamp.errors import ResampError

_AVX2 = "+avx,+avx2,+bmi,+bmi2,+fma,+sse4.2"


class Target(NamedTuple):
    name: str
    features: str
    vector_bytes: int

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    def lanes(self, real: str) -> int:
        return self.vector_bytes // (4 if real == "float32" else 8)

    def machine(self) -> Any:
        llvm = binding()
        kind = llvm.Target.from_triple(llvm.get_process_triple())
        reloc = "static" if kind.name.startswith("x86") else "default"
        return kind.create_target_machine(
            self.name, self.features, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
        )


@functools.cache
def binding() -> Any:
    """llvmlite, ready for use. Its import is deferred because it loads all of LLVM."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _host() -> Target:
    llvm = binding()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        features = ""
    host = Target(llvm.get_host_cpu_name(), features, 16)
    if host.has("avx512bw"):
        return host._replace(vector_bytes=64)
    return host._replace(vector_bytes=32) if host.has("avx2") else host


@functools.cache
def target() -> Target:
    """This CPU, or the lesser one that RESAMP_CPU names."""
    wanted, host = os.environ.get("RESAMP_CPU") or "host", _host()
    choices = {
        "host": host,
        "generic": Target("generic", "", 16),
        # The host's instructions at the width of AVX-512, to test that width anywhere.
        "wide": host._replace(vector_bytes=64),
    }
    if host.has("avx2") and host.has("fma"):
        choices["avx2"] = Target("x86-64-v3", _AVX2, 32)
    if wanted not in choices:
        raise ResampError(f"RESAMP_CPU is {wanted!r}: on this CPU use {', '.join(choices)}")
    return choices[wanted]
