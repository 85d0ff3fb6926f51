"""Measures the memory that this process holds, and what its machine or container has left.

On Linux this reads /proc, since psutil knows nothing of containers. Other systems ask psutil.
"""

import os
import sys
from collections.abc import Iterator

from resamp.runtime import cgroups

# For a Linux that has no /proc.
ASSUMED_RESIDENT_BYTES = 200 * 2**20


def _read_counters(path: str) -> dict[str, int]:
    """Read the "name value [kB]" lines of a kernel file, in bytes. A missing file has none."""
    return {
        words[0].rstrip(":"): int(words[1]) * (1024 if words[-1] == "kB" else 1)
        for words in map(str.split, cgroups.read_lines(path))
        if len(words) > 1 and words[1].isdecimal()
    }


def resident_bytes() -> int:
    """Return this process's resident bytes, mapped pages included."""
    if sys.platform != "linux":
        import psutil

        return int(psutil.Process().memory_info().rss)
    return _read_counters(f"{cgroups.PROC}/self/status").get("VmRSS", ASSUMED_RESIDENT_BYTES)


def available_bytes() -> int:
    """Return the bytes that this process could still take without swapping or being killed."""
    if sys.platform != "linux":
        import psutil

        return int(psutil.virtual_memory().available)
    return max(0, min(_free_in_machine(), *_free_in_cgroups(), _free_address_space()))


def _free_in_machine() -> int:
    """Return the machine's available bytes or, if it does not report them, its total."""
    if room := _read_counters(f"{cgroups.PROC}/meminfo").get("MemAvailable"):
        return room
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _free_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under the limit of our control group, and of each one above it."""
    for folder in cgroups.folders("memory"):
        for limit_file, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            limit = "".join(cgroups.read_lines(f"{folder}/{limit_file}"))
            if limit.isdecimal():  # else it is "max", or not there
                # The page cache is left out: it counts as used, but is freed on demand.
                yield int(limit) - _read_counters(f"{folder}/memory.stat").get(used, 0)


def _free_address_space() -> int:
    """Return the bytes left under ``ulimit -v``, which batch systems use."""
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return limit - _read_counters(f"{cgroups.PROC}/self/status").get("VmSize", 0)


def return_freed_memory() -> None:
    """Have glibc give back the freed buffers that it keeps resident. No setting is changed."""
    if sys.platform == "linux":
        import ctypes

        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)
