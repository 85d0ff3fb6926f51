"""The instruction set that kernels are built for.

There are only a few targets, so a cache that is warmed while a container is built also serves the
machines that run it.
"""

import functools
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__ as _features

from resamp.core.errors import ResampError

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

# x86-64-v3 and v4 imply these features, but a virtual machine may hide them, and they gain nothing.
_DISABLED_FEATURES = "-bmi,-bmi2,-lzcnt,-movbe"


class Target(NamedTuple):
    """An instruction set: LLVM's CPU name and feature string, and the width of a vector."""

    name: str
    features: str
    vector_bytes: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def can_permute(self) -> bool:
        """Whether one instruction can permute lanes by indices that are known only at run time."""
        return self.has("ssse3") or self.has("neon")

    def lanes(self, real: str) -> int:
        """How many sums of this type fit in a vector. All but float64 take four bytes."""
        return self.vector_bytes // (8 if real == "float64" else 4)

    def machine(self) -> "TargetMachine":
        """Create LLVM's target machine, which emits code for this instruction set."""
        llvm = load_llvm()
        llvm_target = llvm.Target.from_triple(llvm.get_process_triple())
        is_x86 = llvm_target.name.startswith("x86")
        if is_x86 and sys.platform == "linux":  # as ``runtime.loader`` wants it
            reloc, model = "pic", "small"
        else:
            reloc, model = "static" if is_x86 else "default", "jitdefault"
        return llvm_target.create_target_machine(
            self.name, self.features, opt=2, reloc=reloc, codemodel=model, jit=True
        )


GENERIC = Target("generic", "", 16)
NEON = Target("generic", "+neon", 16)
SSE4 = Target("x86-64-v2", "+ssse3,+sse4.1", 16)
AVX2 = Target("x86-64-v3", f"{SSE4.features},+avx2,+fma,{_DISABLED_FEATURES}", 32)
AVX512 = Target(
    "x86-64-v4", f"{SSE4.features},+avx2,+fma,+avx512f,+avx512bw,{_DISABLED_FEATURES}", 64
)


@functools.cache
def load_llvm() -> ModuleType:
    """Import llvmlite's binding and initialise it. This is deferred, as it loads all of LLVM."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def usable_targets() -> dict[str, Target]:
    """The targets that this CPU can run, by their names in RESAMP_CPU. The best is last."""
    if _features.get("SSE42"):
        baseline = SSE4
    elif _features.get("ASIMD"):
        baseline = NEON
    else:
        baseline = GENERIC
    targets = {"generic": baseline}
    if _features.get("AVX2") and _features.get("FMA3"):
        # "wide" has the vectors of AVX-512 in the instructions of AVX2, to test that width here.
        targets |= {"wide": AVX2._replace(vector_bytes=64), "avx2": AVX2}
        if _features.get("AVX512_SKX"):
            targets["avx512"] = AVX512
    return targets


@functools.cache
def target() -> Target:
    """The target to build for: the one that RESAMP_CPU names, or else the best for this CPU."""
    targets = usable_targets()
    wanted = os.environ.get("RESAMP_CPU") or list(targets)[-1]
    if wanted not in targets:
        raise ResampError(f"RESAMP_CPU is {wanted!r}: on this CPU use {', '.join(targets)}")
    return targets[wanted]
