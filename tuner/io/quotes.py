"""Splitting delimited text at record boundaries, and rejecting quotes that would merge rows.

A CSV parser reads everything after an opening quote as one cell, so a stray one silently removes
rows. Only a quoted cell that spans lines can do that, and each of those is validated here.
"""

import re
from collections.abc import Iterator
from typing import TextIO

import pyarrow.compute as pc

from tuner.core.errors import InputError
from tuner.io.header import is_value
from tuner.io.parsing.cells import MISSING_TOKENS, quote_text

MAX_CELL_CHARACTERS = 2**24
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_MIN_MERGED_TEXT_ROWS = 3  # Two lines of words can have equally many delimiters by chance.


def iter_text_blocks(
    file: TextIO, delimiter: str, block_size: int, first_line: int = 1
) -> Iterator[tuple[int, str]]:
    """Yield complete records, about `block_size` characters at a time, and their line number."""
    in_cell = rf"[^{re.escape(delimiter)}\r\n]"
    # Matches up to the first quote that opens a cell and is not closed on its line.
    single_line_cells = re.compile(
        rf'(?:[^"]++|(?<={in_cell})"|"(?:[^"\r\n]++|"")*+")*+(?P<opening>")?'
    )
    plain_cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{re.escape(delimiter)}\r\n]*)'
    plain_text = rf"^(?:{plain_cell}[{re.escape(delimiter)}\r\n])*{plain_cell}$"
    while text := file.read(block_size) + file.readline():
        # Arrow's RE2 rules out multiline cells several times faster than `re` finds them.
        is_plain = '"' not in text or pc.match_substring_regex(text, plain_text).as_py()
        position = len(text) if is_plain else 0
        while (match := single_line_cells.match(text, position)) and match["opening"]:
            start = match.start("opening")
            while not (cell := _QUOTED_CELL.match(text, start)):
                length = len(text) - start
                if length > MAX_CELL_CHARACTERS or not (continuation := file.read(length)):
                    raise _make_quote_error(text, start, first_line, "is not closed")
                text += continuation + file.readline()
            position = cell.end()
            if _merges_rows(text, start, position, delimiter):
                problem = f"runs on to line {first_line + count_lines(text[:position])}"
                raise _make_quote_error(text, start, first_line, f"{problem}, merging the rows")
        yield first_line, text
        first_line += count_lines(text)


def count_lines(text: str) -> int:
    r"""Return the number of line endings.

    >>> count_lines("a\r\nb\rc\nd")
    3
    """
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _merges_rows(text: str, start: int, end: int, delimiter: str) -> bool:
    """Return whether the multiline cell `text[start:end]` lies between two unrelated quotes."""
    line_start = text.rfind("\n", 0, start) + 1
    line_start = max(line_start, text.rfind("\r", line_start, start) + 1)
    before, after = text[line_start:start], _get_rest_of_line(text, end)
    if after.partition(delimiter)[0].strip(" \t;"):
        return True  # The second quote does not end a cell.
    # The syntax is valid, as with two ditto marks. Each line may still be a complete row.
    before, after = _QUOTED_CELL.sub("", before), _QUOTED_CELL.sub("", after)
    width = (before + after).count(delimiter) + 1
    lines = re.findall(r"[^\r\n]+", before + text[start:end] + after)
    rows = [line.split(delimiter) for line in lines]
    if width == 1 or any(len(row) != width for row in rows):
        return False
    value_columns = [column for column in zip(*rows, strict=True) if is_value(column[0].strip())]
    if not value_columns:
        return len(rows) >= _MIN_MERGED_TEXT_ROWS
    return any(
        all(is_value(cell) or cell in MISSING_TOKENS for cell in map(str.strip, column))
        and column[-1].strip() not in MISSING_TOKENS
        for column in value_columns
    )


def _get_rest_of_line(text: str, position: int) -> str:
    match = _REST_OF_LINE.match(text, position)
    return match[0] if match else ""


def _make_quote_error(text: str, start: int, first_line: int, problem: str) -> InputError:
    return InputError(
        f"The quotation mark on line {first_line + count_lines(text[:start])}, at "
        f"{quote_text(_get_rest_of_line(text, start))}, {problem}. Close or remove it. "
        'A quotation mark inside a quoted cell is written twice: "12"" pipe".'
    )
