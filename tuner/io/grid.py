"""What text files and sheets share: empty rows and columns, repeated headers, and total rows."""

import re
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tuner.core.errors import DataRow, InputError
from tuner.io.header import Layout, is_value
from tuner.io.parsing.cells import quote_text

_TOTAL_WORD = r"((grand|sub)[ -]?)?totals?|sum|(zwischen|gesamt)?summe|gesamt"
_TOTAL = re.compile(rf"({_TOTAL_WORD})\s*:?", re.IGNORECASE)
# These start a footer row only next to a total row.
_STATISTIC = re.compile(r"(average|mean|median|count)\s*:?", re.IGNORECASE)
_QUALIFIED_TOTAL = re.compile(rf"\b({_TOTAL_WORD})\b", re.IGNORECASE)
_MAX_FOOTER_ROWS = 5
# Concatenated files repeat their byte-order mark, after which a quote is not parsed as one.
_HEADER_PADDING = ' \t\ufeff"'


def iter_data_rows(
    read_blocks: Callable[[list[str]], Iterator[pa.RecordBatch]],
    layout: Layout,
    notes: list[str],
    keep_empty_rows: bool,
    names: list[str],
) -> Iterator[pa.RecordBatch]:
    """Yield the columns `names` of the data rows. `read_blocks` yields fields of all rows."""
    # The first fields identify a total row or a header even if they are not requested.
    requested = {*layout.fields[: min(2, layout.n_columns)], *names}
    fields = [name for name in layout.fields if name in requested]
    padding = layout.fields[layout.n_columns :]
    previous = None  # The last block of data rows.
    pending: list[pa.RecordBatch] = []  # The rows after it, which may be the footer.
    n_rows = 0
    for block in read_blocks(fields + padding):
        for name in padding:
            if pc.any(_is_filled(block[name])).as_py():
                raise InputError(
                    f"Column {quote_text(name)} has no name and starts empty, but later holds "
                    "values. Name it in a header, or remove it."
                )
        block = block.select(fields)
        if not keep_empty_rows and not (is_filled := _find_filled_rows(block)).all():
            block = block.filter(is_filled)
        if (is_header := _find_repeated_headers(block, layout, n_rows)).any():
            block = block.filter(~is_header)
            notes.append("Skipped inside the table: repeated headers")
        n_rows += len(block)
        if end := _find_footer_start(block):
            previous = block[:end]
            yield from (rows.select(names) for rows in (*pending, previous))
            pending = []
        if end < len(block):
            pending.append(block[end:])
    if _is_footer(pending, previous, names if keep_empty_rows else []):
        notes.append("Skipped below the table: totals")
    else:
        yield from (rows.select(names) for rows in pending)


def _is_filled(cells: pa.Array) -> pa.Array:
    if cells.type != pa.string():
        return cells.is_valid()
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)


def _find_filled_rows(block: pa.RecordBatch) -> NDArray[np.bool_]:
    is_filled = _is_filled(block.column(0))
    if not pc.all(is_filled).as_py():
        is_filled = reduce(pc.or_, map(_is_filled, block.columns))
    return is_filled.to_numpy(zero_copy_only=False)


def _find_repeated_headers(
    block: pa.RecordBatch, layout: Layout, first_row: int
) -> NDArray[np.bool_]:
    """Return which rows equal the header. One with its names in another order is an error."""
    is_header = np.zeros(len(block), bool)
    if layout.header is None or block.num_columns < 2:
        return is_header
    header = dict(zip(layout.fields, map(_normalize_name, layout.header), strict=True))
    expected = [header[name] for name in block.schema.names]
    words = [index for index, name in enumerate(expected) if name and not is_value(name)]
    if not words or block[words[0]].type != pa.string():  # Data may equal a header of numbers.
        return is_header
    header_names = set(header.values())
    cells = pc.utf8_lower(pc.utf8_trim(block[words[0]], _HEADER_PADDING))
    for index in pc.indices_nonzero(pc.is_in(cells, pa.array(header_names - {""}))).to_pylist():
        row = [*map(_normalize_name, _get_row(block, index))]
        is_header[index] = row == expected
        is_complete = block.num_columns == layout.n_columns
        if is_complete and row != expected and sorted(row) == sorted(expected):
            raise InputError(
                t"Data row {DataRow(first_row + index - int(is_header.sum()))} repeats the header "
                t"with its columns in another order. Give all rows the same column order."
            )
    return is_header


def _normalize_name(cell: str) -> str:
    return cell.strip(_HEADER_PADDING).lower()


def _get_row(block: pa.RecordBatch, index: int) -> list[str]:
    values = (cells[index].as_py() for cells in block.columns)
    return ["" if value is None else str(value).strip() for value in values]


def _find_footer_start(block: pa.RecordBatch) -> int:
    """Return the index from which all rows are empty or start with a word such as Total."""
    for count, index in enumerate(np.flatnonzero(_find_filled_rows(block))[::-1]):
        row = _get_row(block, index)
        word = next(filter(None, row), "")
        is_qualified = not all(row) and _QUALIFIED_TOTAL.search(word)
        is_summary = is_qualified or _TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word)
        if count > _MAX_FOOTER_ROWS or not is_summary:
            return int(index) + 1
    return 0


def _is_footer(
    pending: list[pa.RecordBatch], previous: pa.RecordBatch | None, features: list[str]
) -> bool:
    """Return whether the last rows are totals, rather than data with a category such as `total`.

    A few rows to predict need not repeat a category, so a complete row that has its word in one
    of the text columns among `features` is data.
    """
    rows = [_get_row(b, int(i)) for b in pending for i in np.flatnonzero(_find_filled_rows(b))]
    if previous is None or len(rows) > _MAX_FOOTER_ROWS:
        return False
    has_total = False
    for row in rows:
        index, word = next(((i, cell) for i, cell in enumerate(row) if cell), (0, ""))
        if previous[index].type == pa.string():
            cells = pc.utf8_trim_whitespace(previous[index])
            is_text_feature = previous.schema.names[index] in features and not any(
                map(is_value, cells[-_MAX_FOOTER_ROWS:].drop_null().to_pylist())
            )
            if pc.any(pc.equal(cells, word)).as_py() or (is_text_feature and all(row)):
                return False
        has_total |= bool(_TOTAL.fullmatch(word))
    return has_total
