"""The one cache of bound work.

Binding a step to a kind of image chooses its kernels and conversions, which takes longer than a
small job. So every function that binds is memoised, and they all share this cache.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_MOST_ENTRIES = 512


@functools.lru_cache(_MOST_ENTRIES)
def call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def cached(function: Function) -> Function:
    """Memoise a function of hashable, positional arguments. Its results must not be changed."""
    return cast(Function, functools.partial(call, function))


clear = call.cache_clear
