"""The cache of kernels, which are compiled on first use and kept as object code.

Object code loads without Numba. A file's name has a hash of all that shapes the code: the kernel,
its options, the kernels' sources, the compilers' versions and the CPU. A file begins with a
checksum, and is renamed into place. So a stale, foreign or damaged file is never run, and first
runs side by side need no lock.
"""

import contextlib
import functools
import importlib.util
import os
import stat
import sys
import threading
from typing import Any

from resamp import kernels
from resamp.core import filters
from resamp.core.errors import ResampError, warn
from resamp.core.settings import current, report_note
from resamp.kernels.compiler import cpu
from resamp.runtime import loader

SUFFIX = ".kernel"
_CHECKSUM_BYTES = 8

# What names one compiled kernel: its "module.factory", and then the factory's options.
Variant = tuple[Any, ...]

# The address of each kernel that this process has loaded, by its target, name and options.
_loaded: dict[tuple[Any, ...], int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compilation would inherit locks that nobody releases.
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def kernel(name: str, *options: Any) -> int:
    """The address of the kernel that the factory "module.function" makes with these options.

    On first use the kernel is loaded from the cache, or else compiled.
    """
    key = (cpu.target(), name, options)
    if key not in _loaded:
        with _lock:
            if key not in _loaded:
                _loaded[key] = _load(*key)
    return _loaded[key]


def folders() -> list[str]:
    """The folders in which kernels may be cached, the best first."""
    return list(map(_private_folder, _base_folders()))


def _private_folder(folder: str) -> str:
    """The folder itself, or the user's own folder inside it if others can write to it.

    They can under umask 002, for example.
    """
    with contextlib.suppress(OSError):
        if not _is_private(os.stat(folder)):
            return os.path.join(folder, f"user-{os.geteuid()}")
    return folder


def _base_folders() -> list[str]:
    """RESAMP_CACHE_DIR if it is set, or else folders in the user's cache and the temporary one."""
    if chosen := os.environ.get("RESAMP_CACHE_DIR"):
        return [chosen]
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    found = [os.path.join(home or os.path.expanduser("~/.cache"), "resamp")]
    if hasattr(os, "geteuid"):
        found.append(os.path.join(os.environ.get("TMPDIR") or "/tmp", f"resamp-{os.geteuid()}"))
    return [folder for folder in found if os.path.isabs(folder)]


def stored_files() -> list[str]:
    """The paths of all cached kernels, including files whose writing was interrupted."""
    import re

    return [
        os.path.join(folder, name)
        for folder in folders()
        if os.path.isdir(folder) and _is_private(os.stat(folder))
        for name in os.listdir(folder)
        if re.fullmatch(rf"resamp_\w+_[0-9a-f]{{16}}\{SUFFIX}(\.[0-9a-f]{{12}})?", name)
    ]


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user, or root, can have written a file or folder.

    That matters because object code is run. Root may have warmed the cache in a container's build.
    """
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def source_files() -> list[str]:
    """The files whose contents decide the compiled code, and so are part of a kernel's hash."""
    paths = list(kernels.module_paths().values())
    paths.append(filters.__file__)
    for name in ("numba", "llvmlite"):  # their versions, without the cost of importing them
        package = importlib.util.find_spec(name)
        if package and package.origin:
            paths.append(os.path.join(os.path.dirname(package.origin), "_version.py"))
    return [path for path in paths if os.path.exists(path)]


def _hash(content: bytes) -> bytes:
    """Hash bytes as Python does to check its own compiled files. hashlib is slow to import."""
    return importlib.util.source_hash(content)


@functools.cache
def _sources_hash() -> bytes:
    """The hash of the platform and of all the source files."""
    contents = [
        f"{sys.platform} {os.uname().machine if hasattr(os, 'uname') else sys.version}".encode()
    ]
    for path in source_files():
        with open(path, "rb") as file:
            contents.append(file.read())
    return _hash(b"".join(contents))


def _checksum(symbol: str, code: bytes) -> bytes:
    return _hash(symbol.encode() + code)


def _read_cached(symbol: str) -> bytes | None:
    """Read a kernel's object code from the cache. Return None if no file can be trusted."""
    for folder in folders():
        with (
            contextlib.suppress(OSError),
            open(os.path.join(folder, symbol + SUFFIX), "rb") as file,
        ):
            if _is_private(os.stat(folder)) and _is_private(os.fstat(file.fileno())):
                checksum, code = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == _checksum(symbol, code):
                    return code
    return None


def writable_folder() -> str:
    """Find the best cache folder that can be written to, creating it if need be.

    If there is none, raise a ResampError that gives the cause for each.
    """
    causes = []
    for folder in folders():
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            if _is_private(os.stat(folder)):
                _write_atomically(
                    os.path.join(folder, f"resamp_trial_{0:016}{SUFFIX}"), b"\0", keep=False
                )
                return folder
            causes.append(f"{folder} (others can write to it)")
        except OSError as error:
            causes.append(f"{folder} ({_describe_error(error)})")
    raise _cannot_store_error(" or ".join(causes) or "any folder")


def _describe_error(error: OSError) -> str:
    return "it is a file" if isinstance(error, FileExistsError) else str(error.strerror).lower()


def _cannot_store_error(where: str) -> ResampError:
    return ResampError(
        f"cannot keep kernels in {where}, so each run compiles them again: "
        "set RESAMP_CACHE_DIR to a folder of your own"
    )


def _write_atomically(path: str, content: bytes, keep: bool = True) -> None:
    """Write a private temporary file, and rename it into place.

    Without ``keep``, delete it instead, which only tests that the folder can be written to.
    """
    temporary = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        if keep:
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)


def _compile_and_store(
    name: str, options: tuple[Any, ...], target: cpu.Target, symbol: str
) -> bytes:
    """Compile a kernel, and cache its object code. If it cannot be cached, only warn."""
    loader.require_executable_memory()
    try:
        folder = writable_folder()
    except ResampError as refusal:
        folder = None
        _warn_once(str(refusal))
    kept = "; it is kept for later runs" if folder else ""
    report_note("resamp: compiling a kernel for this CPU" + kept)
    code = _compile(name, options, target, symbol)
    try:
        if folder:
            _write_atomically(os.path.join(folder, symbol + SUFFIX), _checksum(symbol, code) + code)
    except OSError as error:
        _warn_once(str(_cannot_store_error(f"{folder} ({_describe_error(error)})")))
    return code


def _compile(name: str, options: tuple[Any, ...], target: cpu.Target, symbol: str) -> bytes:
    """Compile a kernel to object code, in a child process if there is a memory budget."""
    # The compiler alone takes more memory than many budgets allow.
    if current().max_memory is None:
        from resamp.kernels.compiler.build import compile_to_object

        return compile_to_object(name, options, target, symbol)
    import subprocess

    program = (
        f"import sys; sys.path[:] = {sys.path!r}\n"
        "from resamp.kernels.compiler.build import compile_to_object\n"
        "from resamp.kernels.compiler.cpu import Target\n"
        f"sys.stdout.buffer.write(compile_to_object({name!r}, {options!r}, {target!r}, {symbol!r}))"
    )
    child = subprocess.run([sys.executable, "-c", program], capture_output=True)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise ResampError(f"could not compile {name} ({cause}): run `resamp cache warm` first")
    return child.stdout


def _load(target: cpu.Target, name: str, options: tuple[Any, ...]) -> int:
    """Load a kernel from the cache, or else compile it, and return its address."""
    digest = _hash(_sources_hash() + repr((target, name, options)).encode())
    symbol = f"resamp_{name.replace('.', '_')}_{digest.hex()}"
    return loader.load(
        _read_cached(symbol) or _compile_and_store(name, options, target, symbol), symbol
    )
