"""Finding the header, if there is one, among the first rows of a text file or a sheet."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io.decimal_marks import WITH_DECIMAL_COMMA
from tuner.io.parsing.amounts import parse_duration
from tuner.io.parsing.cells import MISSING_TOKENS, parse_number
from tuner.io.parsing.dates import is_date
from tuner.io.raw_table import deduplicate_names
from tuner.io.selection import Selection

SAMPLED_LINES = 300
_MIN_ROWS_FOR_REPEATS = 20


class Row(NamedTuple):
    """A row that is not blank, with its cells stripped."""

    cells: list[str]
    lines_before: int
    last_line: int


@dataclass(frozen=True)
class Layout:
    """Where the data rows start. `fields` has a name for each of their cells."""

    lines_before_data: int
    header: list[str] | None  # Its cells as written.
    fields: list[str]
    # The rest are empty and have no name. A delimiter at the end of each line makes one.
    n_columns: int
    notes: tuple[str, ...]

    @property
    def has_header(self) -> bool:
        return self.header is not None


def find_layout(rows: list[Row], selection: Selection) -> Layout:
    """Return the layout of a table that starts with these rows."""
    width = compute_modal_width(rows)
    limits.validate_size(1, width - 1)
    n_titles = _count_titles([row.cells for row in rows], width)
    first, *rest = rows[n_titles:]
    body = [row.cells for row in rest if len(row.cells) == width]
    notes = [f"Skipped above the table: lines 1 to {first.lines_before}"] if n_titles else []
    has_header = selection.header
    if has_header is None:
        has_header = len(first.cells) != width or _is_header(first.cells, body, selection.target)
    if has_header:
        header = _align_header(first, body, width)
        fields, lines_before_data = deduplicate_names(header), first.last_line
        if body and body[0] is rest[0].cells and _is_unit_row(body[0], body[1:]):
            lines_before_data = rest[0].last_line
            notes.append(f"Skipped as units: line {lines_before_data}")
    else:
        header = first.cells[:width]
        fields, lines_before_data = [str(i) for i in range(width)], 0
        if n_titles:
            lines_before_data = first.lines_before
        notes.append("No header: columns are numbered from 0")
    n_columns = max(map(get_filled_width, [header, *body]))
    return Layout(
        lines_before_data, header if has_header else None, fields, n_columns, tuple(notes)
    )


def compute_modal_width(rows: list[Row]) -> int:
    """Return the most frequent cell count. Ties go to the last row, as titles come first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def get_filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _count_titles(rows: list[list[str]], width: int) -> int:
    """Return how many rows come before the header, or before the data if there is none."""
    if max(map(get_filled_width, rows)) == 1:
        return 0
    start = next((i for i, cells in enumerate(rows) if not _is_title(cells, width)), 0)
    if len(rows[start]) == width:
        return start
    # This header is misaligned, unless a full-width one follows a title with delimiters.
    indices = [i for i in range(start, len(rows)) if len(rows[i]) == width]
    full_rows = [rows[i] for i in indices]
    has_header = len(full_rows) > 1 and _is_header(full_rows[0], full_rows[1:], None)
    return indices[0] if has_header else start


def _is_title(cells: list[str], width: int) -> bool:
    """Return whether a row is too short or too empty to be the header or the first data row."""
    if len(cells) < width - 1 or (cells[0].startswith("#") and len(cells) != width):
        return True
    if len(cells) >= width and any(map(_is_number, cells)):
        return False
    return get_filled_width(cells) <= max(1, width // 2)


def _is_number(cell: str) -> bool:
    if cell in MISSING_TOKENS:
        return False
    return parse_number(cell) is not None or bool(WITH_DECIMAL_COMMA.match(cell))


def is_value(cell: str) -> bool:
    """Return whether the cell is a number, a date or a duration."""
    return _is_number(cell) or is_date(cell) or parse_duration(cell) is not None


def _is_header(first: list[str], body: list[list[str]], target: str | None) -> bool:
    """Return whether the first row differs from the rows below as names do from values."""
    if not any(map(_is_number, first)):
        body = [row for row in body if row != first]  # A header may be repeated.
    if not body:
        return not any(map(_is_number, first))
    if len(first) > 2 and first == [str(i) for i in range(len(first))]:
        return True  # pandas writes this above columns that have no names.

    value_votes: list[bool] = []  # One for each column of numbers or dates.
    text_votes: list[bool] = []  # One for each column of words.
    for cell, column in zip(first, zip(*body, strict=True), strict=True):
        values = [other for other in column if other not in MISSING_TOKENS]
        if cell in MISSING_TOKENS or not values:
            continue
        is_name_like = not is_value(cell) and cell not in values
        is_value_column = 2 * sum(map(is_value, values)) > len(values)
        has_repeats = len(values) >= _MIN_ROWS_FOR_REPEATS and 2 * len(set(values)) < len(values)
        # The other names may be numbers, such as years, but the label's seldom is.
        is_target = target is not None and cell.casefold() == target.casefold()
        if is_name_like and (is_target or (cell == first[-1] and (is_value_column or has_repeats))):
            return True
        (value_votes if is_value_column else text_votes).append(is_name_like)
    votes = value_votes or text_votes
    return 2 * sum(votes) >= len(votes) > 0


def _is_unit_row(first: list[str], body: list[list[str]]) -> bool:
    """Return whether the row has words above several columns of numbers, and nothing like data."""
    n_units = 0
    for cell, column in zip(first, zip(*body, strict=True), strict=False):
        if cell in MISSING_TOKENS:
            continue
        if is_value(cell) or cell in column:
            return False
        n_units += 2 * sum(map(_is_number, column)) > len(column)
    return n_units >= 2


def _align_header(header: Row, body: list[list[str]], width: int) -> list[str]:
    """Return the header with one cell for each field of the data rows."""
    cells = header.cells
    if len(cells) == width - 1:
        ends_in_delimiter = not any(row[-1] for row in body)
        if ends_in_delimiter:
            return [*cells, ""]
        if len({row[0] for row in body}) == len(body) and not any(map(_is_number, cells)):
            return ["", *cells]  # R writes no name above its row names.
    elif get_filled_width(cells) <= width <= len(cells):
        return cells[:width]
    raise InputError(
        f"Line {header.lines_before + 1} has {len(cells)} fields, but most rows have {width}. "
        "Give the header and each row the same columns."
    )
