"""Excel workbooks."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.io.arrow_types import format_value, transpose_rows
from tuner.io.excel_size import validate_unpacked_size
from tuner.io.grid import iter_data_rows
from tuner.io.header import SAMPLED_LINES, Layout, Row, find_layout
from tuner.io.parsing.cells import find_columns, quote_text, truncate_text
from tuner.io.raw_table import RawTable, compute_block_row_count
from tuner.io.selection import Selection


@contextmanager
def open_table(
    path: Path, selection: Selection, keep_empty_rows: bool, expected_columns: Collection[str]
) -> Iterator[RawTable]:
    """Open the chosen sheet, or else the first visible one that holds a table."""
    min_width = 1 if keep_empty_rows or expected_columns else 2
    sheet, other_sheets = _load_sheet(path, selection.sheet, min_width)
    alternatives = ", ".join(map(truncate_text, other_sheets))
    sheet_note = f"Sheet: {truncate_text(sheet.name)}, not {alternatives}"
    is_inferred = bool(other_sheets) and selection.sheet is None
    try:
        layout = find_layout(_read_first_rows(sheet), selection)
        notes = [*([sheet_note] if is_inferred else []), *layout.notes]

        def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
            rows = _iter_unmerged_rows(sheet, layout)
            while block := list(islice(rows, compute_block_row_count(len(layout.fields)))):
                yield transpose_rows(block, layout.fields, names)

        yield RawTable(
            f"{path.stem}-{sheet.name}" if other_sheets and not is_inferred else path.stem,
            layout.fields[: layout.n_columns],
            partial(iter_data_rows, iter_blocks, layout, notes, keep_empty_rows),
            untyped=True,  # Numbers are often stored as text.
            written_labels=True,
            inferred_options={"header": layout.has_header},
            notes=notes,
        )
    except InputError as error:
        if is_inferred:
            raise InputError(
                t"{error} ({sheet_note}. Choose another with {Option('sheet')}.)"
            ) from error
        raise


def _load_sheet(
    path: Path, requested: str | None, min_width: int
) -> tuple[CalamineSheet, list[str]]:
    """Return the sheet, and the names of the other visible ones."""
    validate_unpacked_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                info for info in workbook.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet
            ]
            visible = [info.name for info in sheets if info.visible == SheetVisibleEnum.Visible]
            all_names = [info.name for info in sheets]
            names = visible if requested is None else [_find_sheet(requested, all_names)]
            # A cover sheet often has one column, so a wider sheet is preferred.
            for min_size in range(2, min_width - 1, -1):
                for name in names:
                    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
                    if min(sheet.height, sheet.width) >= min_size:
                        return sheet, [other for other in visible if other != name]
    except PasswordError as error:
        raise InputError("The workbook has a password. Save a copy without one.") from error
    except CalamineError as error:
        raise InputError(
            f"This is not a valid Excel workbook ({truncate_text(error, 200)}). Save it again as "
            ".xlsx."
        ) from error
    raise InputError(
        t"There is no table of two or more rows and columns in "
        t"{', '.join(map(quote_text, names))}. Name the sheet that has one with {Option('sheet')}."
    )


def _find_sheet(name: str, names: list[str]) -> str:
    (index,) = find_columns([name], names)
    if index is None:
        raise make_unknown_name_error("sheet", name, map(truncate_text, names))
    return names[index]


def _iter_unmerged_rows(sheet: CalamineSheet, layout: Layout) -> Iterator[list[Any]]:
    """Yield the data rows, with the value of each merged range in all of its cells."""
    _, first_column = sheet.start or (0, 0)
    ranges_by_row: dict[int, list[tuple[int, range]]] = {}
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        columns = range(left - first_column, min(right - first_column + 1, sheet.width))
        is_heading = len(columns) >= max(2, layout.n_columns)
        if columns and columns.start >= 0 and not is_heading:
            ranges_by_row.setdefault(top, []).append((bottom, columns))
    active: list[tuple[int, range, Any]] = []
    rows = enumerate(sheet.iter_rows(empty_as_none=True))
    for index, row in islice(rows, layout.lines_before_data, None):
        active = [merged for merged in active if merged[0] >= index]
        active += [(end, span, row[span.start]) for end, span in ranges_by_row.get(index, ())]
        for _, columns, value in active:
            row[columns.start : columns.stop] = [value] * len(columns)
        yield row


def _read_first_rows(sheet: CalamineSheet) -> list[Row]:
    texts = ([(format_value(cell) or "").strip() for cell in row] for row in sheet.iter_rows())
    rows = (Row(cells, line, line + 1) for line, cells in enumerate(texts) if any(cells))
    if first_rows := list(islice(rows, SAMPLED_LINES)):
        return first_rows
    raise InputError(
        t"Sheet {quote_text(sheet.name)} is blank. Name another with {Option('sheet')}."
    )
