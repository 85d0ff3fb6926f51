"""Seeded changes to a file or a text, and the promise that each must keep."""

import contextlib
import re
import struct
import tracemalloc
import warnings
import zlib

from resamp import ResampError, ResampWarning

NUMBERS = [b"0", b"1", b"-1", b"2", b"7", b"65536", b"4294967296", b"9" * 25, b"9" * 5000, b"0.5"]
NUMBERS += [b"nan", b"inf", b"-inf", b"1e308", b"1e-320", b"1e99", b"", b"x", b"1 1", "٣".encode()]
INTEGERS = [0, 1, 2, 3, 7, 16, 255, 256, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**31, -1, -2]
FLOATS = [float("nan"), float("inf"), -float("inf"), 3e38, 1e-44, -1.0]


def changed(content, generator, reach=1024):
    """One or two fields get an extreme value: a number in text, or a word of either byte order."""

    def pick(items):
        return items[generator.integers(len(items))]

    content = bytearray(content)
    for _ in range(generator.integers(1, 3)):
        numbers = [m.span() for m in re.finditer(rb"(?<=[ \n=\"(,>])-?\d[\d.e-]*", content[:reach])]
        if generator.random() < len(numbers) / (len(numbers) + 5):
            (start, stop), new = pick(numbers), pick(NUMBERS)
            # In a binary file, what follows must stay in its place.
            is_text = b"\0" not in content[:stop]
            content[start:stop] = new if is_text else new.ljust(stop - start)[: stop - start]
            continue
        order, size = pick("<>"), pick([1, 2, 2, 4, 4, 4])
        new = (pick(INTEGERS) % 256**size).to_bytes(size, "big" if order == ">" else "little")
        if generator.random() < 0.25:
            new = struct.pack(order + pick("ffd"), pick(FLOATS))
        at = int(generator.integers(min(reach, len(content)))) & -pick([1, min(len(new), 4), 2])
        content[at : at + len(new)] = new
    return _with_checksums(content) if content.startswith(b"\x89PNG") else content


def _with_checksums(png):
    at = 8
    while (end := at + 8 + int.from_bytes(png[at : at + 4])) + 4 <= len(png):
        png[end : end + 4], at = zlib.crc32(png[at + 4 : end]).to_bytes(4), end + 4
    return png


@contextlib.contextmanager
def understood_or_refused(outcomes, most_bytes=100e6, typed=""):
    """The block gives a result or one line, with no other library's warning, in little memory."""
    tracemalloc.start()
    try:
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            yield
    except ResampError as error:
        assert "\n" not in str(error) and len(str(error)) < 1000 + 2 * len(typed), str(error)
        outcomes.add("refused")
    else:
        outcomes.add("understood")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    quiet = ResampWarning, DeprecationWarning, ResourceWarning
    foreign = [
        f"{w.message} {w.filename}:{w.lineno}"
        for w in given
        if not issubclass(w.category, quiet) and "TiffImagePlugin" not in w.filename
    ]  # Pillow's name the damage in an EXIF block
    assert not foreign, foreign[0]
    assert peak < most_bytes, "too much memory"
