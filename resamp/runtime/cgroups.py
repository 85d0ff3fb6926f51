"""Finding the Linux control groups, of version 1 or 2, whose limits apply to this process."""

from collections.abc import Iterator

PROC = "/proc"
ROOT = "/sys/fs/cgroup"


def read_lines(path: str) -> list[str]:
    """Read the lines of a file in /proc or /sys. Return no lines if it cannot be read."""
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def folders(controller: str) -> Iterator[str]:
    """Yield the folders of this process's group, and of each one above it, for a controller.

    A container hides some of them, so they need not exist.
    """
    for line in read_lines(f"{PROC}/self/cgroup"):
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{ROOT}/{controller}" if controllers else ROOT
            parts = name.rstrip("/").split("/")
            yield from (root + "/".join(parts[: depth + 1]) for depth in range(len(parts)))
