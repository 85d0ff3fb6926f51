"""Loading object code into executable memory, so that it can be called.

LLVM's own loader serves every system, but importing it takes as long as resizing a photo. So there
is a small linker here for x86-64 Linux. There a kernel refers only to its own constants and to C's
memory functions, by relative addresses. Laying out its sections and filling in those distances is
all the linking that it needs.
"""

import ctypes
import functools
import mmap
import struct
from typing import TYPE_CHECKING, NamedTuple

from resamp.core.errors import ResampError
from resamp.kernels.compiler import cpu

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_X86_64 = 62  # the header's e_machine
_MACHINE_OFFSET, _SECTION_TABLE_OFFSET = 18, 40  # of e_machine and e_shoff in the header, in bytes
_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # section types: SHT_SYMTAB and SHT_RELA
_WRITABLE, _LOADED = 1, 2  # section flags: SHF_WRITE and SHF_ALLOC
_RELATIVE_32 = (2, 4)  # relocation types: R_X86_64_PC32 and R_X86_64_PLT32
_GLOBAL_FUNCTION = 0x12  # a symbol's st_info: STB_GLOBAL and STT_FUNC
# LLVM turns plain loops into calls of these, on some CPUs and not on others.
_C_FUNCTIONS = (b"memset", b"memcpy", b"memmove")
# jmp [rip + 0]: jump to the address in the eight bytes that follow.
_JUMP_TO_NEXT_WORD = b"\xff\x25\0\0\0\0"


class _Section(NamedTuple):
    """An ELF section header (``Elf64_Shdr``)."""

    name: int
    kind: int
    flags: int
    address: int
    start: int  # its offset in the file
    size: int
    link: int  # for a symbol table, the section that has its names
    patched_section: int  # for relocations, the section that they apply to
    alignment: int
    entry_size: int


def link(code: bytes) -> tuple[bytearray, int] | None:
    """Link object code into an image that can run at any page boundary.

    Return the image and the offset of its function, or None if the code needs LLVM's loader.
    """
    try:
        return _link_elf(code)
    except (struct.error, IndexError, KeyError, ValueError, OverflowError):  # an unexpected layout
        return None


def _link_elf(code: bytes) -> tuple[bytearray, int] | None:
    """Do the work of ``link``. A file that is not laid out as expected may raise."""
    if not code.startswith(_ELF_64_LITTLE_ENDIAN):
        return None
    (machine,) = struct.unpack_from("<H", code, _MACHINE_OFFSET)
    if machine != _X86_64:
        return None
    table, entry_size, count = struct.unpack_from("<Q10xHH", code, _SECTION_TABLE_OFFSET)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", code, table + k * entry_size))
        for k in range(count)
    ]
    contents = [code[section.start : section.start + section.size] for section in sections]

    image, section_offsets = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _WRITABLE or section.alignment > mmap.PAGESIZE:
            return None
        if section.flags & _LOADED:
            image += bytes(-len(image) % max(section.alignment, 1))
            section_offsets[number] = len(image)
            image += contents[number]

    kinds = [section.kind for section in sections]
    symbol_table = kinds.index(_SYMBOL_TABLE)
    symbols, names = [], contents[sections[symbol_table].link]
    entries = struct.iter_unpack("<IBxHQ8x", contents[symbol_table])
    for name_offset, kind, section_number, value in entries:
        is_undefined = not section_number
        if (
            is_undefined
            and (name := names[name_offset : names.index(0, name_offset)]) in _C_FUNCTIONS
        ):
            function = ctypes.cast(ctypes.CDLL(None)[name.decode()], ctypes.c_void_p)
            section_number = -len(section_offsets)  # a section of our own, which holds a jump
            section_offsets[section_number] = len(image)
            image += _JUMP_TO_NEXT_WORD + bytes(function)
        symbols.append((kind, section_number, value))
    for section, content in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.patched_section in section_offsets:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                _, section_number, value = symbols[symbol]
                if kind not in _RELATIVE_32 or section_number not in section_offsets:
                    return None
                patch_offset = section_offsets[section.patched_section] + offset
                distance = section_offsets[section_number] + value + addend - patch_offset
                struct.pack_into("<i", image, patch_offset, distance)
    starts = [
        section_offsets[section_number] + value
        for kind, section_number, value in symbols
        if kind == _GLOBAL_FUNCTION
    ]
    return image, starts[0]


def _make_executable(pages: mmap.mmap) -> int | None:
    """Make the pages executable and return their address, or None if the system forbids it."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    place = ctypes.c_void_p(address), ctypes.c_size_t(len(pages))
    return None if ctypes.CDLL(None).mprotect(*place, mmap.PROT_READ | mmap.PROT_EXEC) else address


def _map_executable(image: bytearray) -> int | None:
    """Copy an image into executable pages. Return their address, or None if that is forbidden."""
    pages = mmap.mmap(-1, len(image), flags=mmap.MAP_PRIVATE)
    pages.write(image)
    if address := _make_executable(pages):
        _keep_for_ever(pages)
    return address


def _keep_for_ever(owner: object) -> None:
    """Never free this object: helper threads may still be in its code while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


@functools.cache
def _engine() -> "ExecutionEngine":
    """The LLVM execution engine that holds all the code that LLVM has loaded."""
    llvm = cpu.load_llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), cpu.GENERIC.machine())
    _keep_for_ever(engine)
    return engine


def require_executable_memory() -> None:
    """Raise a ResampError if the system forbids executable memory.

    LLVM does not report that it was refused, so calling its code would crash.
    """
    if hasattr(mmap, "PROT_EXEC") and not _make_executable(
        mmap.mmap(-1, 1, flags=mmap.MAP_PRIVATE)
    ):
        raise ResampError(
            "this system forbids executable memory, which resamp's compiled kernels need: "
            "allow it (systemd's MemoryDenyWriteExecute=no, SELinux's execmem), or run elsewhere"
        )


def load_with_llvm(code: bytes, symbol: str) -> int:
    """Load object code with LLVM's loader, and return the address of ``symbol``."""
    require_executable_memory()
    engine = _engine()
    engine.add_object_file(cpu.load_llvm().ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


def load(code: bytes, symbol: str) -> int:
    """Load object code, and return the address of its one function, ``symbol``."""
    linked = link(code) if hasattr(mmap, "PROT_EXEC") else None
    if linked:
        image, start = linked
        if address := _map_executable(image):
            return address + start
    return load_with_llvm(code, symbol)
