"""The cache of compiled kernels, in $RESAMP_CACHE_DIR or else ~/.cache/resamp."""

import contextlib
import os

from resamp.core import settings
from resamp.core.arguments import check_choice
from resamp.core.choices import DTYPE_NAMES
from resamp.plans.variants import TUNED_TYPES, variants_for
from resamp.runtime import cache

__all__ = ["clear", "warm"]


def warm(*dtypes: str) -> tuple[int, str]:
    """Compile the kernels now, so that no later call has to.

    Parameters
    ----------
    dtypes : str
        The types to compile for. By default they are uint8, uint16, int16 and float32.

    Returns
    -------
    tuple
        The number of kernels that are ready, and their folder.

    Examples
    --------
    >>> count, folder = resamp.cache.warm("int16")
    >>> count > 0
    True
    """
    folder = cache.writable_folder()
    variants = variants_for(
        tuple(check_choice("`dtype`", name, DTYPE_NAMES) for name in dtypes) or TUNED_TYPES
    )
    for done, variant in enumerate(variants, 1):
        cache.kernel(*variant)
        settings.report_progress(done, len(variants))
    return len(variants), folder


def clear() -> int:
    """Delete the compiled kernels, and nothing else in their folder.

    Returns
    -------
    int
        The number of kernels that were deleted.

    Examples
    --------
    >>> deleted = resamp.cache.clear()
    >>> resamp.cache.clear()
    0
    """
    paths = cache.stored_files()
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
    return len(paths)
