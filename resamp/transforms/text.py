"""Parses small matrices as people save them: text, CSV, JSON, or what NumPy and torch print."""

import os
import re
import unicodedata

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.text import decode_text_file
from resamp.formats.io.refusals import translate_read_errors

# In bytes. A longer file is not taken for a matrix.
MAX_MATRIX_BYTES = 2**20

_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][+-]?\d+)?|nan|inf(?:inity)?)", re.I)
# The first line with which a spreadsheet's CSV may name its separator, such as sep=;
_SEPARATOR_HINT = re.compile(r"\A\s*\"?sep=.\"?\s*\n", re.I)
# A spreadsheet's #N/A or #DIV/0! is a bad cell, not a comment.
_COMMENT = re.compile(r"(?:#(?!N/A|[A-Z/0]+[!?])|//|^[ \t\"]*%).*", re.M)
_NESTED = re.compile(r"\[\s*+\[\s*+[-+.\d]")


def read_head(path: str) -> bytes:
    """Read up to ``MAX_MATRIX_BYTES`` + 1 bytes, refusing an empty file.

    That is all of a matrix file. The extra byte shows that a file is too long to be one.
    """
    with translate_read_errors(path), open(path, "rb") as file:
        content = file.read(MAX_MATRIX_BYTES + 1)
    if not content.strip():
        raise ResampError(f"{path} is empty" if os.path.isfile(path) else f"{path} gives no data")
    return content


def read_whole(path: str, start: bytes) -> bytes:
    """Return the whole file, given what ``read_head`` read of it."""
    if len(start) <= MAX_MATRIX_BYTES:
        return start
    with translate_read_errors(path), open(path, "rb") as file:
        return file.read()


def normalise_text(content: bytes) -> str:
    """Decode text, and normalise its spaces, minus signs and line ends."""
    text = unicodedata.normalize("NFKC", decode_text_file(content))
    return re.sub("[\ufeff\u200b]", "", text).replace("\u2212", "-")


def decode(content: bytes) -> str | None:
    """Decode the content of a matrix file. Return None if it is binary or too long for one."""
    if len(content) > MAX_MATRIX_BYTES:
        return None
    return None if re.search("[\0-\x08]", text := normalise_text(content)) else text


def parse_number(word: str) -> float | None:
    """Parse a number, allowing Fortran's d exponent. Return None if the word is not one."""
    return float(word.lower().replace("d", "e")) if _NUMBER.fullmatch(word) else None


def parse_matrix(text: str, name: str) -> Array:
    """Parse the numbers in a text as rows and columns, with a batch axis first if it has one."""
    body = text.strip()
    if body.startswith("{") or _NESTED.search(_COMMENT.sub("", body)):
        matrix = _from_json(body, name) if body.startswith("{") else _from_brackets(body, name)
    else:
        matrix = _from_table(text, name)
    return require_finite(matrix, name)


def require_finite(matrix: Array, name: str) -> Array:
    """Return the matrix, refusing it if it holds NaN or infinity."""
    if not np.isfinite(matrix).all():
        raise ResampError(f"{name} holds NaN or infinity, but a matrix needs finite numbers")
    return matrix


def _from_json(text: str, name: str) -> Array:
    """Parse a JSON object that has only one list, or one named "theta" or "matrix"."""
    import json

    try:
        lists = [value for value in json.loads(text).items() if isinstance(value[1], list)]
    except (ValueError, RecursionError) as error:
        raise ResampError(f"{name} is not valid JSON: {error}") from None
    chosen = [item for item in lists if item[0].lower() in ("theta", "matrix")] or lists
    if len(chosen) != 1:
        raise ResampError(
            f'{name} holds {len(chosen)} lists: keep the one matrix, or call it "theta"'
        )
    return _from_lists(chosen[0][1], name)


def _from_brackets(text: str, name: str) -> Array:
    """Parse nested lists, with or without commas or a ``tensor(...)`` around them."""
    import json

    text = _COMMENT.sub("", text)
    inner = text[text.index("[") : text.rfind("]") + 1]
    words = re.findall(r"[\[\]]|[^\[\]\s,]+", inner)
    items = [word if word in "[]" else json.dumps(_parse_cell(word, name)) for word in words]
    try:
        nested = json.loads(",".join(items).replace("[,", "[").replace(",]", "]"))
    except (ValueError, RecursionError):
        raise ResampError(f"{name}: its brackets do not close round one matrix") from None
    return _from_lists(nested, name)


def _from_lists(nested: object, name: str) -> Array:
    try:
        return np.array(nested, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ResampError(f"{name}: a matrix needs rows of one length, with numbers only") from None


def _from_table(text: str, name: str) -> Array:
    """Parse a table with a row on each line. Titles and notes may stand above and below it."""
    text = _COMMENT.sub("", _SEPARATOR_HINT.sub("\n", text))
    is_matlab = re.fullmatch(r"\s*\[[^\[\]]*\];?\s*", text)  # a semicolon ends a row there
    lines = re.split("[;\n]" if is_matlab else "\n", text)
    cells = {
        line_number: row for line_number, line in enumerate(lines, 1) if (row := _split_cells(line))
    }
    numeric = [line_number for line_number, row in cells.items() if _is_mostly_numbers(row)]
    if not numeric:
        raise ResampError(f"{name} has no row of numbers: write the matrix a row to a line")
    width = len(cells[numeric[-1]])
    # A line as wide as the matrix, with a number in it, is a damaged row rather than a title.
    damaged = [
        k for k, row in cells.items() if len(row) == width and any(map(_NUMBER.fullmatch, row))
    ]
    first, last = min(numeric + damaged), max(numeric + damaged)
    rows = {line_number: row for line_number, row in cells.items() if first <= line_number <= last}
    # pandas numbers the columns above, and the rows at the left.
    if rows[first] == ["", *map(str, range(width - 1))]:
        del rows[first]
        if not rows or [row[0] for row in rows.values()] != list(map(str, range(len(rows)))):
            raise ResampError(f"{name}: line {first} looks like column numbers: remove it")
        rows = {line_number: row[1:] for line_number, row in rows.items()}
    elif len(rows) == width > 2 and rows[first] == list(map(str, range(width))):
        raise ResampError(f"{name}: line {first} looks like column numbers: remove it")
    first = min(rows)
    for line_number, row in rows.items():
        if len(row) != len(rows[first]):
            raise ResampError(
                f"{name}: line {line_number} has {len(row)} cells, "
                f"but line {first} has {len(rows[first])}"
            )
    return np.array(
        [[_parse_cell(word, f"{name}, line {k}") for word in row] for k, row in rows.items()]
    )


def _split_cells(line: str) -> list[str]:
    """Split a line into cells at spaces, commas, semicolons or bars."""
    line = line.replace("[", " ").replace("]", " ").strip().rstrip(",;| \t")
    if re.fullmatch(r"\([^()]*\)", line):
        line = line[1:-1]
    line = re.sub(r'"\s*,\s*"', '";"', line).replace('"', "").replace("'", "").strip()
    # Where something else divides the cells, a comma between digits is a decimal mark.
    words = re.split(r"\s*[;|]\s*|\s+", line)
    if len(words) > 1 and all(re.fullmatch(r"[^,.]+,[^,.]+|[^,]*", word) for word in words):
        words = [word.replace(",", ".") for word in words]
    else:
        words = re.split(r"\s*[,;|]\s*|\s+", line)
    return words if any(words) else []


def _is_mostly_numbers(row: list[str]) -> bool:
    count = sum(parse_number(word) is not None for word in row)
    return count >= 2 and 2 * count > len(row)


def _parse_cell(word: str, where: str) -> float:
    """Parse a cell, which must be a number."""
    value = parse_number(word.strip("\"'"))
    if value is None:
        raise ResampError(f"{where}: {word[:40]!r} is not a number")
    return value
