"""The shared caches for work that is done once for each kind of image, or for each shape.

To bind a step is to choose its kernels and conversions for one pixel format. That takes longer than
a small job, so every function that binds is memoised, in one cache that they all share. Results
that depend on a shape go in a second cache, so that a stream of new shapes never evicts a binding.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
# The capacity of each of the two caches.
_MAX_ENTRIES = 512


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


# Each takes a function and its arguments, and returns the memoised result.
cached_call, cached_call_by_shape = (functools.lru_cache(_MAX_ENTRIES)(_call) for _ in range(2))


def cached(function: Function) -> Function:
    """Memoise a function of hashable, positional arguments. Its results must not be changed."""
    return cast(Function, functools.partial(cached_call, function))


def cached_by_shape(function: Function) -> Function:
    """Memoise as ``cached`` does, for a function whose arguments include a shape or strides."""
    return cast(Function, functools.partial(cached_call_by_shape, function))


def clear_shape_cache() -> None:
    cached_call_by_shape.cache_clear()


def clear() -> None:
    """Empty both caches."""
    cached_call.cache_clear()
    clear_shape_cache()
