"""From a kernel's Python source to object code that runs without Numba."""

import contextlib
import functools
import gc
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from resamp.kernels.cpu import Target
from resamp.kernels.datatypes import PointerType, RecordType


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
def _quickly() -> Iterator[None]:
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


def _extreme(sign: str) -> Any:
    """``min`` or ``max`` of numbers. Numba's own are compiled anew for each kind of call."""

    def typer(typing_context: Any, *kinds: Any) -> Any:
        kind = typing_context.unify_types(*kinds)

        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            compare = builder.fcmp_ordered if isinstance(kind, types.Float) else builder.icmp_signed
            best, *others = (
                context.cast(builder, builder.extract_value(*packed, k), given, kind)
                for k, given in enumerate(kinds)
            )
            for other in others:
                best = builder.select(compare(sign, other, best), other, best)
            return best

        return kind(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(typer)


_BUILTINS = {"min": _extreme("<"), "max": _extreme(">")}


def _lower(function: Callable[..., Any], kinds: tuple[Any, ...], inlined: bool = True) -> Any:
    names = function.__globals__ | _BUILTINS
    function = FunctionType(function.__code__, names, closure=function.__closure__)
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


def step(function: Callable[..., Any], inlined: bool = True) -> Any:
    """Mark a function that kernels call. It is inlined, and specialised for its arguments."""
    lowered: dict[tuple[Any, ...], Any] = {}

    def typer(typing_context: Any, *kinds: Any) -> Any:
        if kinds not in lowered:
            lowered[kinds] = _lower(function, kinds, inlined)
        result = lowered[kinds]

        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            context.add_linking_libs([result.library])
            args = [builder.extract_value(*packed, k) for k in range(len(kinds))]
            call = context.call_internal_no_propagate  # steps cannot raise
            return call(builder, result.fndesc, result.signature, args)[1]

        return result.signature.return_type(types.StarArgTuple.from_types(kinds)), lower

    typer.__name__ = function.__name__
    return intrinsic(typer)


def shared_step(function: Callable[..., Any]) -> Any:
    """A long step that is called from several places, and compiled once."""
    return step(function, inlined=False)


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    kinds: tuple[Any, ...]
    unrolled: bool


def entry(
    *arguments: Any, real: str = "float32", unrolled: bool = False
) -> Callable[[Callable[..., Any]], Entry]:
    """Mark a kernel's outer function and type its arguments.

    Each is ``int``, a record class, or the name of the elements that a pointer points to.
    ``unrolled`` lets LLVM unroll its loops.
    """

    def kind(argument: Any) -> Any:
        if argument is int:
            return types.int64
        return PointerType(argument) if isinstance(argument, str) else RecordType(argument, real)

    return lambda function: Entry(function, tuple(map(kind, arguments)), unrolled)


@global_compiler_lock
def optimised_module(name: str, options: tuple[Any, ...], target: Target, symbol: str) -> Any:
    """The kernel "module.factory" as an LLVM module that exports one C function."""
    module_name, factory = name.split(".")
    kernel = getattr(importlib.import_module(f"resamp.kernels.{module_name}"), factory)
    outer: Entry = kernel(target, *options)
    with _quickly():
        result = _lower(outer.function, outer.kinds)
    module = llvm.parse_assembly(result.library.get_llvm_str())
    inner = result.fndesc.llvm_func_name
    arguments = ", ".join(
        f"{'i64' if kind == types.int64 else 'ptr'} %a{k}" for k, kind in enumerate(outer.kinds)
    )
    # Numba's own convention returns a status, and the result and any exception through pointers.
    wrapper = llvm.parse_assembly(f"""
        declare i32 @"{inner}"(ptr, ptr, {arguments})
        define void @"{symbol}"({arguments}) #0 {{
            %result = alloca ptr
            %exception = alloca ptr
            call i32 @"{inner}"(ptr %result, ptr %exception, {arguments})
            ret void
        }}
        attributes #0 = {{ nounwind "no-builtins" "prefer-vector-width"="512" }}
    """)
    wrapper.triple, wrapper.data_layout = module.triple, module.data_layout
    module.link_in(wrapper)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels say themselves what is a vector; LLVM's guesses would only cost compile time.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = outer.unrolled
    # A named CPU would have LLVM unroll long loops too, which only bloats them.
    passes = llvm.create_pass_builder(target._replace(name="generic").machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def object_code(name: str, options: tuple[Any, ...], target: Target, symbol: str) -> bytes:
    with global_compiler_lock:
        return target.machine().emit_object(optimised_module(name, options, target, symbol))
