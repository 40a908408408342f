"""The columns that a request's rows must have, and their conversion to a model's input."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tuner.api.ambiguous_cells import get_ambiguity_pattern, resolve_ambiguous_cells
from tuner.api.serving import iter_model_chunks
from tuner.core.errors import DataRow, InputError
from tuner.datasets.schema.columns import Column
from tuner.datasets.weights import parse_weights
from tuner.io.parsing.cells import find_columns, locate_cell, normalize_column_name, quote_text
from tuner.io.selection import Selection
from tuner.server.payloads import Row
from tuner.storage.log_rows import to_rows

DEFAULT_ID_COLUMN = "id"
_MAX_EXACT_FLOAT = 2**53
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class RowSchema:
    """`columns` are those that predicting or learning reads. Any others are ignored."""

    def __init__(self, model: Any, selection: Selection) -> None:
        self._model, self._selection = model, selection
        # Without an encoding, a model that learned dicts takes any keys, and others take numbers.
        is_open = hasattr(model, "dict_columns_")
        self._is_dense = model.encoding is None and not is_open
        if model.encoding is not None and model.encoding.columns:
            known = model.encoding.columns
            self.columns = [c for c in known if c.is_used or c.is_time or c.name == selection.time]
        else:
            width = model.encoding.scaling.n_columns if model.encoding else 0
            names = model.column_names or map(str, range(width or model.n_features_in_))
            self.columns = [Column(name, "open" if is_open else "numeric") for name in names]
        self.names = [column.name for column in self.columns]
        self.required = [] if is_open else [c.name for c in self.columns if c.is_used]
        self.id_column = selection.id_column or (
            None if DEFAULT_ID_COLUMN in self.required else DEFAULT_ID_COLUMN
        )
        self._patterns = {c.name: p for c in self.columns if (p := get_ambiguity_pattern(c))}

    def select_cells(self, rows: list[Row]) -> list[Row]:
        """Return one request's rows with the keys `names`, and with no ambiguous cell."""
        try:
            cells = [{name: row[name] for name in self.names} for row in rows]
        except KeyError:
            cells = [self._match_columns(row, index) for index, row in enumerate(rows)]
        if self._is_dense:
            return [self._parse_numbers(row, index) for index, row in enumerate(cells)]
        if (encoding := self._model.encoding) is None:
            return cells
        if len(cells) > 1:
            encoding.validate_presence(cells, self._model.model_.switches)
        return self._resolve_cells(cells)

    def build_input(self, cells: list[Row]) -> Any:
        """Return the result of `select_cells` in the form that the model takes."""
        if not self._is_dense:
            return cells
        X = np.array([[*row.values()] for row in cells])
        return pd.DataFrame(X, columns=self.names) if self._model.column_names else X

    def add_weights(self, cells: list[Row], rows: list[Row]) -> list[Row]:
        """Return `cells` with the sample weights of the raw `rows`, None where one is absent."""
        if (name := self._selection.weight) is None:
            return cells
        column = Column(name, "numeric")
        given = (_find_cells(row, [name]).get(name) for row in rows)
        weights = [column.parse_number(cell, index) for index, cell in enumerate(given)]
        parse_weights(np.where(np.isnan(weights), 1, weights), len(weights), name)
        return [
            row | {name: None if math.isnan(weight) else weight}
            for row, weight in zip(cells, weights, strict=True)
        ]

    def build_blank_row(self) -> Row:
        return dict.fromkeys(self.names, 0 if self._is_dense else None)

    def find_id(self, row: Row, index: int) -> Any:
        """Return the row's id, or None if it has none."""
        if self.id_column is None:
            return None
        if self.id_column in row:
            return validate_id(row[self.id_column], self.id_column, index)
        if self._selection.id_column is None:
            return None
        cell = _find_cells(row, [self.id_column]).get(self.id_column)
        return validate_id(cell, self.id_column, index)

    def _match_columns(self, row: Row, index: int) -> Row:
        found = _find_cells(row, self.names)
        for name in self.required:
            if name not in found:
                raise InputError(
                    t"Data row {DataRow(index)} lacks column {quote_text(name)}. Give every "
                    t"column of the model, with null for a missing value."
                )
        return {name: found.get(name) for name in self.names}

    def _resolve_cells(self, cells: list[Row]) -> list[Row]:
        """Parse `1.250` now, so that no other request in a batch or in the log can affect it."""
        names = [
            name
            for name, pattern in self._patterns.items()
            if any(type(cell := row[name]) is str and pattern.search(cell) for row in cells)
        ]
        if not names:
            return cells
        table = pd.DataFrame(cells, dtype=object)
        # A column of JSON numbers is no evidence for a decimal mark.
        table = table.infer_objects().assign(**{name: table[name] for name in names})
        chunks = iter_model_chunks(self._model, table, self._selection)
        table = resolve_ambiguous_cells(self._model, pd.concat(chunk.X for chunk in chunks))
        resolved = zip(cells, to_rows(table[names]), strict=True)
        return [row | dict(zip(names, values, strict=True)) for row, values in resolved]

    def _parse_numbers(self, row: Row, index: int) -> Row:
        numbers = {c.name: c.parse_number(row[c.name], index) for c in self.columns}
        for name, number in numbers.items():
            if math.isnan(number) or abs(number) > _MAX_FLOAT32:
                raise InputError(
                    t"{locate_cell(name, index)} holds {quote_text(row[name])}, but a model "
                    t"without an encoding needs a finite float32 number."
                )
        return numbers


def validate_id(cell: Any, column: str, index: int) -> Any:
    """Return `cell`, unless it is a boolean or a float that may have lost digits."""
    if type(cell) is bool or (type(cell) is float and abs(cell) >= _MAX_EXACT_FLOAT):
        raise InputError(
            t"{locate_cell(column, index)} holds {cell}. An id must be a string or an integer."
        )
    return cell


def _find_cells(row: Row, names: list[str]) -> Row:
    indices, cells = find_columns(names, [*map(normalize_column_name, row)]), [*row.values()]
    return {name: cells[i] for name, i in zip(names, indices, strict=True) if i is not None}
