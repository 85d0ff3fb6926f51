"""The control groups whose limits bind this process, in version 2 or 1."""

from collections.abc import Iterator

PROC = "/proc"
ROOT = "/sys/fs/cgroup"


def lines(path: str) -> list[str]:
    """Those of a kernel's file; none where there is no such file."""
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def folders(controller: str) -> Iterator[str]:
    """That of our group, and of each one above it. A container hides some of them."""
    for line in lines(f"{PROC}/self/cgroup"):
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{ROOT}/{controller}" if controllers else ROOT
            parts = name.rstrip("/").split("/")
            yield from (root + "/".join(parts[: depth + 1]) for depth in range(len(parts)))
