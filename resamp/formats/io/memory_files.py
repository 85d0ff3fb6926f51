"""Files that are held in memory, and functions that accept either such a file or a path."""

import io
import os
from typing import BinaryIO


class MemoryFile(str):
    """A file's content, in a ``str`` subclass so that it can be passed wherever a path can.

    The text is only a name for messages.
    """

    content: bytes

    def __new__(cls, name: str, content: bytes) -> "MemoryFile":
        file = super().__new__(cls, name)
        file.content = content
        return file

    def __reduce__(self) -> tuple[type, tuple[str, bytes]]:
        return MemoryFile, (str(self), self.content)


def open_file(path: str) -> BinaryIO:
    return io.BytesIO(path.content) if isinstance(path, MemoryFile) else open(path, "rb")


def read_file(path: str) -> bytes:
    if isinstance(path, MemoryFile):
        return path.content
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def file_size(path: str) -> int:
    return len(path.content) if isinstance(path, MemoryFile) else os.path.getsize(path)
