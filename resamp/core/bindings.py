"""The one cache of bound work.

Binding a step to a kind of image chooses its kernels and conversions, which takes longer than a
small job. So every function that binds is memoised, and they all share this cache. What is worked
out for one shape is kept apart, so that a stream of new shapes never pushes a binding out.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_MAX_ENTRIES = 512


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


call, call_by_shape = (functools.lru_cache(_MAX_ENTRIES)(_call) for _ in range(2))


def cached(function: Function) -> Function:
    """Memoise a function of hashable, positional arguments. Its results must not be changed."""
    return cast(Function, functools.partial(call, function))


def cached_by_shape(function: Function) -> Function:
    """The same for a function whose arguments include a shape or strides."""
    return cast(Function, functools.partial(call_by_shape, function))


def forget_shapes() -> None:
    call_by_shape.cache_clear()


def clear() -> None:
    call.cache_clear()
    forget_shapes()
