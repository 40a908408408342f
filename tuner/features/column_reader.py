"""Finding the columns that a model needs among the raw rows that it is given."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tuner.core.errors import InputError
from tuner.datasets.schema.rows import as_records, as_rows, is_table, to_pandas
from tuner.io.parsing.cells import find_columns, normalize_column_name, quote_text

if TYPE_CHECKING:
    import pandas as pd

# Up to here, going cell by cell is faster than pandas' fixed cost for each column.
_FEW_ROWS = 32


def iter_cells(table: list[dict[str, Any]] | dict[str, pd.Series], name: str) -> Iterator[Any]:
    """Yield a column's cells from what `ColumnReader.read` returns. Duplicates may be skipped."""
    if isinstance(table, list):
        yield from (row[name] for row in table)
        return

    from tuner.datasets.schema.series import factorize_cells

    yield table[name].iloc[0]  # Most callers need no more.
    yield from factorize_cells(table[name])[1]


class ColumnReader:
    """Takes the required columns by name, or by their index among `names` from an array."""

    def __init__(self, required_names: Sequence[str], names: Sequence[str], is_named: bool) -> None:
        self.required_names, self._names, self._is_named = required_names, names, is_named
        # Row by row, the same labels keep coming.
        self._latest: tuple[tuple[Any, ...] | None, list[int]] = None, []

    def read(self, X: Any) -> list[dict[str, Any]] | dict[str, pd.Series]:
        """Return a few rows as dicts of their cells, or many as a dict of their columns."""
        if records := as_records(X := to_pandas(X)):
            return [
                self._select_cells([*record.values()], self._find_indices(record))
                for record in records
            ]
        rows = X if is_table(X) else as_rows(X)
        if len(rows) > _FEW_ROWS:
            return self.read_columns(rows)
        if not is_table(rows):
            self.validate_width(rows.shape[1])
            return [self._select_cells(row, self._find_indices(self._names)) for row in rows]
        indices = self._find_indices(rows.columns.tolist())
        # As objects, since one type for a row's cells would round its long codes.
        return [self._select_cells(row, indices) for row in rows.to_numpy(dtype=object).tolist()]

    def read_columns(self, X: Any) -> dict[str, pd.Series]:
        """Return the columns of a DataFrame or of a two-dimensional array."""
        if not is_table(X):
            import pandas as pd

            self.validate_width(X.shape[1])
            X = pd.DataFrame(X, columns=self._names, dtype=X.dtype if X.dtype == object else None)
        indices = self._find_indices(X.columns.tolist())
        return {name: X.iloc[:, i] for name, i in zip(self.required_names, indices, strict=True)}

    def find_unknown_columns(self, X: Any, ignored: Iterable[Any]) -> list[str]:
        """Return the names in `X` that are neither among `names` nor `ignored`."""
        X = to_pandas(X)
        labels = X.columns if is_table(X) else (key for row in as_records(X) or () for key in row)
        given = [*dict.fromkeys(map(normalize_column_name, labels))]
        if not self._is_named and len(given) == len(self._names):
            return []
        expected = [
            *self._names,
            *(normalize_column_name(name) for name in ignored if name is not None),
        ]
        known = set(find_columns(expected, given))
        return [name for index, name in enumerate(given) if index not in known]

    def validate_width(self, width: int) -> None:
        if width != len(self._names):
            raise InputError(
                f"X has {width} columns, but the model was set up with {len(self._names)}. "
                "Give the same columns in the same order, without the label."
            )

    def _select_cells(self, row: Any, indices: list[int]) -> dict[str, Any]:
        return {name: row[index] for name, index in zip(self.required_names, indices, strict=True)}

    def _find_indices(self, labels: Iterable[Any]) -> list[int]:
        labels, (latest, indices) = tuple(labels), self._latest
        if labels != latest:
            indices = self._match([normalize_column_name(label) for label in labels])
            self._latest = labels, indices
        return indices

    def _match(self, names: Sequence[str]) -> list[int]:
        indices = find_columns(self.required_names, names)
        absent = [
            name for name, index in zip(self.required_names, indices, strict=True) if index is None
        ]
        if not absent:
            return [index for index in indices if index is not None]
        if not self._is_named and len(names) == len(self.required_names):
            return list(range(len(names)))
        given = ", ".join(map(quote_text, names[:10])) + (", …" if names[10:] else "")
        raise InputError(
            f"The rows lack column {quote_text(absent[0])}"
            + (f" and {len(absent) - 1} more" if absent[1:] else "")
            + f"; they have {given or 'none'}. "
            "Give every column that the model was set up with. Cells may be empty."
        )
