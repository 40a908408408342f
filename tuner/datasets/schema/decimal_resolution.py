"""Enforcing each column's decimal mark, in training and in later data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tuner.core.errors import InputError, Option
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.series import parse_number_column, parse_text_column
from tuner.io.decimal_marks import match_decimal_marks
from tuner.io.parsing.cells import locate_cell, quote_text

# This many cells with the other mark, and none with the stored one, override the stored mark.
_MIN_CELLS_TO_OVERRIDE = 10
_OTHER_MARK = {".": ",", ",": "."}


def validate_single_mark(cells: pd.Series, column: Column) -> None:
    """Refuse a training column in which a cell is valid only under the other decimal mark."""
    texts = parse_text_column(cells)
    is_valid = dict(zip(".,", match_decimal_marks(texts), strict=True))
    has_other_mark = pc.and_not(is_valid[_OTHER_MARK[column.decimal]], is_valid[column.decimal])
    if (row := pc.index(has_other_mark, True).as_py()) >= 0:
        raise InputError(
            t"{locate_cell(column.name, row)} holds {quote_text(texts[row])}, but the column's "
            t"decimal mark is '{column.decimal}'. Write every number that way."
        )


class DecimalResolver:
    """Selects the mark for ambiguous cells, such as `1.250`, in successive chunks of one source.

    It is the `explicit` mark, or else the column's stored one. If the source contradicts that
    mark throughout, it is the other one, and if only in part, an ambiguous cell is an error.

    >>> resolver = DecimalResolver([Column("price", "numeric", decimal=",")])
    >>> resolver.parse_ambiguous({"price": pd.Series(["1.250", "7"])})["price"].tolist()
    [1250.0, 7.0]
    """

    def __init__(self, columns: Iterable[Column], explicit: str | None = None) -> None:
        self._columns = [c for c in columns if c.kind in ("numeric", "open")]
        self._explicit = explicit
        # By column, how many cells are valid only under each mark.
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        # By column, its first ambiguous cell and the mark with which that was read.
        self._first_ambiguous: dict[str, tuple[str, str | None]] = {}

    def parse_ambiguous(self, table: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
        """Return the columns that have ambiguous cells here, as numbers."""
        parsed = {}
        for name, column in self._resolve_columns(table).items():
            cells = table[name]
            numbers = pd.Series(parse_number_column(cells, column), cells.index)
            is_open = column.kind == "open"  # Its words are categories.
            parsed[name] = (
                cells.astype(object).mask(numbers.notna(), numbers) if is_open else numbers
            )
        return parsed

    def _resolve_columns(self, table: Mapping[str, pd.Series]) -> dict[str, Column]:
        """Return the columns that have ambiguous cells here, each with the mark to read it by."""
        columns = [c for c in self._columns if c.name in table and table[c.name].dtype.kind in "OU"]
        texts = {column.name: _select_texts(table[column.name]) for column in columns}
        if not self._may_have_commas(columns, texts.values()):
            return {}
        ambiguous = {name: cell for name in texts if (cell := self._count_marks(name, texts[name]))}
        marks = self._select_marks()
        for name, cell in ambiguous.items():
            self._first_ambiguous.setdefault(name, (cell, marks[name]))
        for name, (cell, mark) in self._first_ambiguous.items():
            if mark is None or mark != marks[name]:
                raise InputError(
                    t"The decimal mark of {quote_text(cell)} in column {quote_text(name)} is "
                    t"ambiguous: other cells contradict the mark of the training rows. Write all "
                    t"numbers with that mark, or name the file's mark with {Option('decimal')}."
                )
        resolved = (column for column in columns if column.name in ambiguous)
        return {c.name: replace(c, decimal=marks[c.name] or "") for c in resolved}

    def _may_have_commas(self, columns: list[Column], texts: Iterable[pa.Array]) -> bool:
        return (
            self._explicit == ","
            or bool(self._counts)
            or any(column.decimal == "," for column in columns)
            or any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in texts)
        )

    def _count_marks(self, name: str, texts: pa.Array) -> str | None:
        """Count the cells that prove a mark, and return the first ambiguous one."""
        texts = texts.filter(pc.match_substring_regex(texts, "[.,]"))
        is_point, is_comma = match_decimal_marks(texts)
        ambiguous = texts.filter(pc.and_(is_point, is_comma))
        self._counts[name]["."] += is_point.true_count - len(ambiguous)
        self._counts[name][","] += is_comma.true_count - len(ambiguous)
        return ambiguous[0].as_py() if len(ambiguous) else None

    def _select_marks(self) -> dict[str, str | None]:
        # Columns that shared a mark in training are evidence for each other.
        pooled: dict[str, Counter[str]] = defaultdict(Counter)
        for column in self._columns:
            pooled[column.decimal or "."].update(self._counts[column.name])
        return {c.name: self._select_mark(c, pooled[c.decimal or "."]) for c in self._columns}

    def _select_mark(self, column: Column, pooled: Counter[str]) -> str | None:
        stored = column.decimal or "."
        other = _OTHER_MARK[stored]
        if self._explicit:  # As in training, it spares a column that proves its different mark.
            counts = self._counts[column.name]
            return stored if counts[stored] and not counts[other] else self._explicit
        if not pooled[other]:
            return column.decimal
        min_count = _MIN_CELLS_TO_OVERRIDE if column.decimal else 1
        return other if pooled[other] >= min_count and not pooled[stored] else None


def _select_texts(cells: pd.Series) -> pa.Array:
    """A float among text cells has no decimal mark to resolve."""
    if cells.dtype == object:
        cells = cells.mask([isinstance(cell, float) for cell in cells])
    return parse_text_column(cells)
