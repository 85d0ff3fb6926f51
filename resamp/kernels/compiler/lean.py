"""Numba's compiler with only the passes that kernels need, which makes a first run far quicker.

This uses Numba's internals. If they have changed, ``compiler.build`` falls back on ``njit``.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite.binding import ModuleRef
from numba import types
from numba.core import compiler, ir_utils, ssa, targetconfig, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401


class _UnoptimisedLibrary(JITCodeLibrary):
    """A code library that leaves Numba's LLVM IR unoptimised.

    ``compiler.build`` optimises the whole kernel once, for the target and not for the host.
    """

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LeanCompiler(compiler.CompilerBase):
    """A pipeline that only translates bytecode, infers types and lowers to LLVM IR.

    That is enough because kernels have no closures, arrays or exceptions, and nothing to free when
    a variable dies.
    """

    def _compile_core(self) -> compiler.CompileResult:
        state = self.state
        untyped_passes.TranslateByteCode().run_pass(state)
        untyped_passes.FixupArgs().run_pass(state)
        ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        typed_passes.NopythonTypeInference().run_pass(state)
        typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        with targetconfig.ConfigStack().enter(state.flags):
            typed_passes.NativeLowering().run_pass(state)
        typed_passes.NoPythonBackend().run_pass(state)
        return state.cr


@contextlib.contextmanager
def skip_unneeded_work() -> Iterator[None]:
    """Patch Numba, for the duration, to skip work that kernels do not need.

    It does not load its runtime or its support for NumPy, types an operator only once for the same
    argument types, and is not interrupted by garbage collection.
    """
    typing, target = cpu_target.typing_context, cpu_target.target_context
    resolve, gc_was_enabled = typing.resolve_function_type, gc.isenabled()
    resolve_cached = functools.cache(lambda function, arg_types: resolve(function, arg_types, {}))
    typing.resolve_function_type = lambda function, arg_types, keywords: (
        resolve(function, arg_types, keywords)
        if keywords
        else resolve_cached(function, tuple(arg_types))
    )
    typing.load_additional_registries = target.load_additional_registries = lambda: None
    target.post_lowering = lambda module, library: None
    gc.disable()
    try:
        yield
    finally:
        del typing.resolve_function_type, typing.load_additional_registries
        del target.load_additional_registries, target.post_lowering
        if gc_was_enabled:
            gc.enable()


def lower(
    function: Callable[..., Any], arg_types: tuple[types.Type, ...], inlined: bool
) -> compiler.CompileResult:
    """Compile a function for these argument types to unoptimised LLVM IR."""
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites, flags.forceinline = True, inlined
    flags.nrt = flags.boundscheck = False
    flags.error_model = "numpy"
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _UnoptimisedLibrary(target.codegen(), function.__name__)
    result = compiler.compile_extra(
        typing, target, function, arg_types, None, flags, {}, library, _LeanCompiler
    )
    library._ensure_finalized()
    return result
