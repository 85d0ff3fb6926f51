"""Numba's compiler with only the passes that kernels need, which halves a first run.

This uses Numba's internals. Where they have moved, ``kernels.compiler`` takes ``njit`` instead.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target


class _Unoptimised(JITCodeLibrary):
    """Keeps Numba's IR as it is. It is optimised once, whole, for the target and not the host."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Lean(compiler.CompilerBase):
    """Only the passes that kernels need: they have no closures, arrays or exceptions."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for each in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(each)
        passes.finalize()
        return [passes]


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """Spare Numba the work that it would repeat: typing one operator on the same types again,
    and collecting garbage."""
    typing = cpu_target.typing_context
    resolve, collects = typing.resolve_function_type, gc.isenabled()
    remembered = functools.cache(lambda function, kinds: resolve(function, kinds, {}))
    typing.resolve_function_type = lambda function, kinds, named: (
        resolve(function, kinds, named) if named else remembered(function, tuple(kinds))
    )
    gc.disable()
    try:
        yield
    finally:
        del typing.resolve_function_type
        if collects:
            gc.enable()


def lower(function: Callable[..., Any], kinds: tuple[Any, ...], inlined: bool) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites, flags.forceinline = True, inlined
    flags.nrt = flags.boundscheck = False
    flags.error_model = "numpy"
    target = cpu_target.target_context
    library = _Unoptimised(target.codegen(), function.__name__)
    typing = cpu_target.typing_context
    result = compiler.compile_extra(
        typing, target, function, kinds, None, flags, {}, library, _Lean
    )
    library._ensure_finalized()
    return result
