"""Compiling a kernel's Python source to object code that runs without Numba."""

import importlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import njit, types
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Signature
from numba.extending import intrinsic

from resamp.kernels import module_paths
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import PointerType, RecordType


def _make_min_or_max(comparison: str) -> Any:
    """Make an intrinsic for ``min`` (with "<") or ``max`` (with ">") of numbers.

    Numba's own are compiled anew for each combination of argument types, which takes time.
    """

    def typer(typing_context: Any, *arg_types: types.Type) -> Any:
        result_type = typing_context.unify_types(*arg_types)

        def lower(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            packed: Sequence[ir.Value],
        ) -> ir.Value:
            compare = (
                builder.fcmp_ordered
                if isinstance(result_type, types.Float)
                else builder.icmp_signed
            )
            best, *others = (
                context.cast(builder, builder.extract_value(*packed, k), arg_type, result_type)
                for k, arg_type in enumerate(arg_types)
            )
            for other in others:
                best = builder.select(compare(comparison, other, best), other, best)
            return best

        return result_type(types.StarArgTuple.from_types(arg_types)), lower

    return intrinsic(typer)


@intrinsic
def _to_int64(typing_context: Any, arg_type: types.Type) -> Any:
    """Convert a number to int64. This stands in for the builtin ``int`` in kernels."""
    return types.int64(arg_type), lambda context, builder, _, args: context.cast(
        builder, *args, arg_type, types.int64
    )


_BUILTINS = {"min": _make_min_or_max("<"), "max": _make_min_or_max(">"), "int": _to_int64}


def _lower_with_njit(
    function: Callable[..., Any], arg_types: tuple[types.Type, ...], inlined: bool
) -> Any:
    """Compile a function with Numba's public ``njit``. This is the slower fallback."""
    dispatcher = njit(arg_types, error_model="numpy", boundscheck=False, forceinline=inlined)(
        function
    )
    return dispatcher.overloads[arg_types]


# How functions are compiled. Those that a kernel calls must be compiled as the kernel is.
_lowering: ContextVar[Callable[..., Any]] = ContextVar("lowering", default=_lower_with_njit)


def _lower(
    function: Callable[..., Any], arg_types: tuple[types.Type, ...], inlined: bool = True
) -> Any:
    """Compile a function for these argument types, with our builtins in place of Numba's.

    Return Numba's ``CompileResult``.
    """
    namespace = function.__globals__ | _BUILTINS
    function = FunctionType(function.__code__, namespace, closure=function.__closure__)
    return _lowering.get()(function, arg_types, inlined)


def _lower_with_lean_compiler(kernel: "Entry") -> Any:
    """Compile a kernel, and all that it calls, with the quicker pipeline in ``compiler.lean``.

    This sets a context variable, so run it in a copy of the context.
    """
    from resamp.kernels.compiler import lean

    _lowering.set(lean.lower)
    with lean.skip_unneeded_work():
        return _lower(kernel.function, kernel.arg_types)


def inline_function(function: Callable[..., Any], inlined: bool = True) -> Any:
    """Mark a function that kernels call. It is specialised for its argument types, and inlined."""
    lowered: dict[tuple[types.Type, ...], Any] = {}

    def typer(typing_context: Any, *arg_types: types.Type) -> Any:
        if arg_types not in lowered:
            lowered[arg_types] = _lower(function, arg_types, inlined)
        result = lowered[arg_types]

        def lower(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            packed: Sequence[ir.Value],
        ) -> ir.Value:
            context.add_linking_libs([result.library])
            args = [builder.extract_value(*packed, k) for k in range(len(arg_types))]
            call = context.call_internal_no_propagate  # kernel code cannot raise
            return call(builder, result.fndesc, result.signature, args)[1]

        return result.signature.return_type(types.StarArgTuple.from_types(arg_types)), lower

    typer.__name__ = function.__name__
    return intrinsic(typer)


def shared_function(function: Callable[..., Any]) -> Any:
    """Mark a long function that a kernel calls from several places. It is not inlined."""
    return inline_function(function, inlined=False)


@dataclass(frozen=True)
class Entry:
    """A kernel's outer function, its argument types, and whether LLVM may unroll its loops."""

    function: Callable[..., Any]
    arg_types: tuple[types.Type, ...]
    unrolled: bool


def entry(
    *arguments: type | str, real: str = "float32", unrolled: bool = False
) -> Callable[[Callable[..., Any]], Entry]:
    """Mark a kernel's outer function, and declare the types of its arguments.

    Each argument is ``int``, a record class, or a dtype's name, which means a pointer to such
    elements. ``real`` is the element type of the records' ``Reals`` fields. ``unrolled`` lets LLVM
    unroll the function's loops.
    """

    def numba_type(argument: type | str) -> types.Type:
        if argument is int:
            return types.int64
        return PointerType(argument) if isinstance(argument, str) else RecordType(argument, real)

    return lambda function: Entry(function, tuple(map(numba_type, arguments)), unrolled)


@global_compiler_lock
def compile_to_llvm(
    name: str, options: tuple[Any, ...], target: Target, symbol: str
) -> llvm.ModuleRef:
    """Compile the kernel "module.factory" to an optimised LLVM module.

    ``options`` are the factory's arguments after the target. The module exports one C function,
    named ``symbol``.
    """
    module_name, factory_name = name.split(".")
    [module] = (each for each in module_paths() if each.endswith(f".{module_name}"))
    factory = getattr(importlib.import_module(module), factory_name)
    kernel: Entry = factory(target, *options)
    try:
        result = copy_context().run(_lower_with_lean_compiler, kernel)
    except Exception:  # Numba's internals have changed. A fault in the kernel is raised again.
        result = _lower(kernel.function, kernel.arg_types)
    module = llvm.parse_assembly(result.library.get_llvm_str())
    inner_name = result.fndesc.llvm_func_name
    # Numba's own convention returns a status, and the result and any exception through pointers.
    value, exception, *arg_types = (each.type for each in module.get_function(inner_name).arguments)
    arguments = ", ".join(f"{arg_type} %a{k}" for k, arg_type in enumerate(arg_types))
    wrapper = llvm.parse_assembly(f"""
        declare i32 @"{inner_name}"({value}, {exception}, {arguments})
        define void @"{symbol}"({arguments}) #0 {{
            %room = alloca i64
            %value = bitcast i64* %room to {value}
            %exception = bitcast i64* %room to {exception}
            call i32 @"{inner_name}"({value} %value, {exception} %exception, {arguments})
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
    # Kernels use vectors explicitly, so LLVM's own vectorisers would only cost compile time.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = kernel.unrolled
    # A named CPU would have LLVM unroll long loops too, which only bloats them.
    passes = llvm.create_pass_builder(target._replace(name="generic").machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def compile_to_object(name: str, options: tuple[Any, ...], target: Target, symbol: str) -> bytes:
    """Compile the kernel "module.factory" to an object file that exports ``symbol``."""
    with global_compiler_lock:
        return target.machine().emit_object(compile_to_llvm(name, options, target, symbol))
