"""CSV, TSV and other delimited text."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tuner.core.errors import InputError, Option
from tuner.io.arrow_types import transpose_rows
from tuner.io.compressed import make_encoding_error, open_bytes, open_text
from tuner.io.grid import iter_data_rows
from tuner.io.header import (
    SAMPLED_LINES,
    Layout,
    Row,
    compute_modal_width,
    find_layout,
    get_filled_width,
)
from tuner.io.parsing.cells import find_columns, quote_text
from tuner.io.quotes import count_lines, iter_text_blocks
from tuner.io.raw_table import RawTable, compute_block_row_count
from tuner.io.selection import Selection
from tuner.io.suffixes import get_compression, strip_compression_suffix

_DELIMITERS = "\t;|, "  # In order of preference: commas and spaces also occur inside cells.
_SPACES = "  "  # Stands for any number of them, which align the columns.
_NO_DELIMITER = "\x1f"  # For a file of one column: the parsers need some character.
_TERMINATOR = ";"  # Spreadsheets and SQL scripts may append it to each line.
_MAX_LINE_LENGTH = 2**20
_BLOCK_BYTES = 2**20
_BLOCK_BYTES_PER_COLUMN = 2**11  # Work is done column by column, so wide files need larger blocks.
_MIN_CELL_BYTES = 2
_HIGH_COMPRESSION_RATIO = 20
_MIN_ROWS_PER_LINE = 0.9


@contextmanager
def open_table(
    path: Path, selection: Selection, keep_empty_rows: bool, expected_columns: Collection[str]
) -> Iterator[RawTable]:
    """Open a delimited text file, whose first lines determine its dialect and layout."""
    with open_text(path, selection.encoding) as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE_LENGTH), ""), SAMPLED_LINES))
    if lines and "\0" in lines[0]:
        raise make_encoding_error(selection.encoding, "it holds NUL bytes")
    delimiter, rows = _detect_delimiter(lines, selection.delimiter, expected_columns)
    if any('"' in line for line in lines):  # A stray quote would distort the layout.
        with open_text(path, selection.encoding) as file:
            next(iter_text_blocks(file, delimiter, sum(map(len, lines))))
    if not rows or not (_count_regular_lines(rows) or keep_empty_rows or expected_columns):
        separators = repr(delimiter) if selection.delimiter else "commas, semicolons or tabs"
        raise InputError(
            t"The file holds no table of two or more columns separated by {separators}. "
            t"Give a label and other columns, or name the separator with {Option('delimiter')}."
        )
    width = compute_modal_width(rows)
    is_terminated = delimiter not in (_TERMINATOR, _SPACES) and all(
        row.cells[-1].endswith(_TERMINATOR) for row in rows if len(row.cells) == width
    )
    if is_terminated:
        rows = _split_rows([line.rstrip().rstrip(_TERMINATOR) for line in lines], delimiter) or rows
    layout = find_layout(rows, selection)

    def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
        with open_text(path, selection.encoding) as file:
            first_line = 1 + sum(1 for _ in islice(file, layout.lines_before_data))
            if delimiter == _SPACES:
                yield from _parse_aligned(enumerate(file, first_line), layout, names)
                return
            size = max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(layout.fields))
            for line, text in iter_text_blocks(file, delimiter, size, first_line):
                for block in _parse_text(text, line, delimiter, layout, names):
                    yield _strip_terminator(block, layout.fields[-1]) if is_terminated else block

    notes = list(layout.notes)
    yield RawTable(
        strip_compression_suffix(path).stem,
        layout.fields[: layout.n_columns],
        partial(iter_data_rows, iter_blocks, layout, notes, keep_empty_rows),
        partial(_count_rows, path, layout.n_columns),
        untyped=True,
        written_labels=True,
        inferred_options={"delimiter": delimiter[0], "header": layout.has_header},
        notes=notes,
    )


def _detect_delimiter(
    lines: list[str], explicit: str | None, expected_columns: Collection[str]
) -> tuple[str, list[Row]]:
    """Return the delimiter that splits `lines` most evenly, and the rows that it gives."""
    splits = {delimiter: _split_rows(lines, delimiter) for delimiter in explicit or _DELIMITERS}
    if " " in splits and (aligned := _split_aligned(lines, splits[" "])):
        del splits[" "]
        splits[_SPACES] = aligned
    delimiter = max(splits, key=lambda delimiter: _count_regular_lines(splits[delimiter]))
    if explicit:
        return delimiter, splits[delimiter]
    # Below the name of an expected column, `1,5` and `New York` are single cells. That line is
    # a title instead if a header follows it.
    unsplit_rows = _split_rows(lines, _NO_DELIMITER)
    is_single_column = (
        unsplit_rows
        and find_columns(unsplit_rows[0].cells[:1], [*expected_columns]) != [None]
        and not any({*row.cells} & {*expected_columns} for row in splits[delimiter][1:])
    )
    if is_single_column or not _count_regular_lines(splits[delimiter]):
        return _NO_DELIMITER, unsplit_rows
    return delimiter, splits[delimiter]


def _split_rows(lines: list[str], delimiter: str) -> list[Row]:
    reader, rows, lines_before = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(stripped, lines_before, reader.line_num))
            lines_before = reader.line_num
    except csv.Error:  # An oversized field: this is not the delimiter, or a quote is left open.
        pass
    return rows


def _split_aligned(lines: list[str], single_spaced: list[Row]) -> list[Row]:
    """Return the rows, if runs of spaces align their cells rather than enclose empty ones."""
    if any('"' in line for line in lines) or all(all(row.cells) for row in single_spaced):
        return []
    rows = [Row(line.split(), i, i + 1) for i, line in enumerate(lines) if line.strip()]
    # Empty cells would make the rows differ in length. Titles come only at the start.
    widths = [len(row.cells) for row in rows]
    is_rectangular = bool(rows) and len(set(widths[widths.index(compute_modal_width(rows)) :])) == 1
    if not is_rectangular or not _count_regular_lines(rows):
        return []
    is_table = len({len(row.cells) for row in single_spaced}) == 1
    return [] if is_table and all(single_spaced[0].cells) else rows


def _count_regular_lines(rows: list[Row]) -> int:
    """Return how many lines agree with a table of two or more columns."""
    if not rows or (width := compute_modal_width(rows)) < 2:
        return 0
    if all(get_filled_width(row.cells) < 2 for row in rows):  # It only terminates the lines.
        return 0
    return sum(
        row.last_line - row.lines_before
        for row in rows
        # A header may lack the field of R's row names. A stray quote may shorten a multiline row.
        if (len(row.cells) >= 2 and width - len(row.cells) in (0, 1))
        or row.last_line - row.lines_before > 1
    )


def _count_rows(path: Path, n_columns: int, max_rows: int) -> int:
    """Count lines, which is far quicker than parsing up to the limit, unless the file is small."""
    size = path.stat().st_size * (_HIGH_COMPRESSION_RATIO if get_compression(path) else 1)
    n_rows = 0.0
    if size > max_rows * n_columns * _MIN_CELL_BYTES:
        with open_bytes(path) as file:
            while n_rows <= max_rows + 1 and (block := file.read(_BLOCK_BYTES)):
                n_rows += block.count(b"\n") * _MIN_ROWS_PER_LINE
    return int(n_rows)


def _parse_aligned(
    lines: Iterator[tuple[int, str]], layout: Layout, names: list[str]
) -> Iterator[pa.RecordBatch]:
    width = len(layout.fields)
    nonblank = ((line_number, line) for line_number, line in lines if line.strip())
    while block := list(islice(nonblank, compute_block_row_count(width))):
        rows = [line.split() for _, line in block]
        for (line_number, line), cells in zip(block, rows, strict=True):
            if len(cells) != width:
                raise _make_ragged_row_error(line_number, line.strip(), len(cells), width)
        yield transpose_rows(rows, layout.fields, names)


def _parse_text(
    text: str, first_line: int, delimiter: str, layout: Layout, names: list[str]
) -> list[pa.RecordBatch]:
    """Return the named columns of complete records, as strings."""
    ragged = []

    def handle_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(delimiter, "").strip(f" \t\x1a{_TERMINATOR}"):
            return "skip"
        ragged.append(row)
        return "error"

    data = text.encode()
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=layout.fields
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(layout.fields) > 1,  # Otherwise one is an empty cell.
                invalid_row_handler=handle_ragged_row,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(layout.fields, pa.string()),
                include_columns=names,
            ),
        ).to_batches()
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"The text from line {first_line} on is invalid: {error}") from error
        row = ragged[0]
        match = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", text)
        line = first_line + count_lines(text[: match.start() if match else 0])
        raise _make_ragged_row_error(
            line, row.text, row.actual_columns, row.expected_columns
        ) from error


def _strip_terminator(block: pa.RecordBatch, last_field: str) -> pa.RecordBatch:
    if (index := block.schema.get_field_index(last_field)) < 0:
        return block
    return block.set_column(index, last_field, pc.utf8_rtrim(block[index], f" {_TERMINATOR}"))


def _make_ragged_row_error(line: int, text: str, n_fields: int, width: int) -> InputError:
    return InputError(
        f"Row {line} of the file has {n_fields} fields, but most have {width}: {quote_text(text)}. "
        "Correct or remove it. A cell that holds the delimiter needs quotation marks."
    )
