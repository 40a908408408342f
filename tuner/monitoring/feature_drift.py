"""Feature drift: how the columns of the latest rows differ from those of the first."""

from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.state import Dims, Range, Transient, get_state, stateful
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.rows import as_records, as_rows, is_table
from tuner.features.categories import OneHotEncoder
from tuner.features.encoding import Encoding
from tuner.io.parsing.cells import (
    MISSING_TOKENS,
    find_columns,
    normalize_column_name,
    truncate_text,
)

if TYPE_CHECKING:
    import pandas as pd

# The first call or calls with this many rows are the reference for all later ones.
REFERENCE_ROWS = 200
# Later rows wait until there are this many, as pandas has a fixed cost for each column.
CHUNK_ROW_COUNT = 2_000
# Later rows decay with a half-life of a tenth of the reference rows, within these bounds. A short
# one would see only the tail of a large file, which may be sorted.
MIN_HALF_LIFE_ROWS, MAX_HALF_LIFE_ROWS = 250, 10_000
# A column is reported if this share of its rows has moved, besides what chance would move.
MIN_SHIFT = 0.2
MAX_COLUMN_COUNT, MAX_NEW_CATEGORY_COUNT = 256, 20
_QUANTILES = np.linspace(0.1, 0.9, 9)


@stateful("monitor.columns")
class FeatureDriftMonitor:
    """Without named columns in the `encoding`, it watches those that first come as numbers."""

    _encoding: Encoding | None
    _histograms: dict[str, ColumnHistogram]
    _n_rows: Annotated[int, Range(0)]
    _pending: Transient[list[Any]]
    _n_pending: Transient[int]

    def __init__(self, encoding: Encoding | None) -> None:
        self._encoding, self._histograms, self._n_rows = encoding, {}, 0
        self._pending, self._n_pending = [], 0

    def __getstate__(self) -> dict[str, Any]:
        self._flush_pending()  # Raw cells may be of any type.
        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pending=[], _n_pending=0)

    def update(self, X: Any) -> None:
        """Take raw rows in time order."""
        rows: Any
        if records := as_records(X):
            rows = [*map(dict, records)]
        else:
            rows = X if is_table(X) else as_rows(X)
            if rows.shape[1] > MAX_COLUMN_COUNT and not self._named_columns:  # Such as pixels.
                return
            rows = rows.copy() if len(rows) < CHUNK_ROW_COUNT else rows
        self._pending.append(rows)
        self._n_pending += len(rows)
        if self._n_pending >= (CHUNK_ROW_COUNT if self._has_reference else REFERENCE_ROWS):
            self._flush_pending()

    def summarize_drift(self, X: Any = None) -> dict[str, dict[str, Any]]:
        """Return the drift of the latest learned rows, or else that of the raw rows `X`."""
        self._flush_pending()
        if X is not None and self._has_reference:
            other = copy(self)
            other._histograms = {name: h.copy_reference() for name, h in self._histograms.items()}
            other.update(X)
            return other.summarize_drift()
        found: dict[str, dict[str, Any]] = {
            "new_categories": {
                name: dict(c.new_categories) for name, c in self._histograms.items()
            },
            "missing_columns": {name: c.missing_rate_rise for name, c in self._histograms.items()},
            "shifted_columns": {name: c.shift for name, c in self._histograms.items()},
        }
        return {kind: {name: v for name, v in each.items() if v} for kind, each in found.items()}

    @property
    def _named_columns(self) -> tuple[Column, ...]:
        return self._encoding.columns if self._encoding else ()

    @property
    def _has_reference(self) -> bool:
        return self._n_rows >= REFERENCE_ROWS

    def _flush_pending(self) -> None:
        if not self._pending:
            return
        is_reference, tables = not self._has_reference, list(self._iter_pending_tables())
        self._pending, self._n_pending = [], 0
        for table in tables:
            columns = self._select_columns(table)
            indices = find_columns(
                [c.name for c in columns], [*map(normalize_column_name, table.columns)]
            )
            for column, index in zip(columns, indices, strict=True):
                counts = self._histograms.setdefault(column.name, ColumnHistogram())
                cells = None if index is None else table.iloc[:, index]
                counts.add(column, cells, len(table), is_reference)
            self._n_rows += len(table)

    def _iter_pending_tables(self) -> Iterator[pd.DataFrame]:
        import pandas as pd

        for kind, parts in groupby(self._pending, type):
            if kind is list:
                yield pd.DataFrame([record for part in parts for record in part])
            elif kind is np.ndarray:
                names = [column.name for column in self._named_columns] or None
                yield pd.DataFrame(np.concatenate([*parts]), columns=names, copy=False)
            else:  # Joining would change the cells of tables whose types differ.
                for _, alike in groupby(parts, lambda table: [*table.dtypes.items()]):
                    yield pd.concat(alike, ignore_index=True)

    def _select_columns(self, table: pd.DataFrame) -> list[Column]:
        if self._named_columns:
            return [column for column in self._named_columns if column.is_used]
        names = [*self._histograms] or [
            *map(normalize_column_name, table.select_dtypes("number").columns)
        ]
        return [Column(name, "numeric") for name in names[:MAX_COLUMN_COUNT]]


@stateful("monitor.column")
class ColumnHistogram:
    """A column's rows by bin: missing cells first, and then its deciles or its categories."""

    # Row counts of the categories that the encoding does not know.
    new_categories: dict[str, int]
    _edges: Annotated[Floats | None, Dims(None)]
    _reference: Annotated[Floats, Dims("n_bins"), Range(0)]
    _recent: Annotated[Floats, Dims("n_bins"), Range(0)]

    def __init__(self) -> None:
        self.new_categories, self._edges = {}, None
        n_bins = len(_QUANTILES) + 2
        self._reference, self._recent = np.zeros(n_bins), np.zeros(n_bins)

    def copy_reference(self) -> ColumnHistogram:
        other = ColumnHistogram()
        other._edges, other._reference = self._edges, self._reference.copy()
        other._recent = np.zeros_like(self._recent)
        return other

    def add(self, column: Column, cells: pd.Series | None, n_rows: int, is_reference: bool) -> None:
        bins = np.zeros(n_rows, np.intp) if cells is None else self._assign_bins(column, cells)
        half_life = np.clip(self._reference.sum() / 10, MIN_HALF_LIFE_ROWS, MAX_HALF_LIFE_ROWS)
        decay = 0.5 ** (np.arange(n_rows, -1, -1) / half_life)
        counts = np.bincount(bins, None if is_reference else decay[1:], len(self._recent))
        wider = 0, len(counts) - len(self._recent)
        self._reference, self._recent = np.pad(self._reference, wider), np.pad(self._recent, wider)
        if is_reference:
            self._reference += counts
        else:
            self._recent = decay[0] * self._recent + counts

    @property
    def missing_rate_rise(self) -> dict[str, float] | None:
        """The share of missing cells at first and now, if it has clearly risen."""
        before, now = (np.array([c[0], c[1:].sum()]) for c in (self._reference, self._recent))
        if not _compute_shift(before, now):
            return None
        shares = {"before": float(before[0] / before.sum()), "now": float(now[0] / now.sum())}
        return shares if shares["now"] > shares["before"] else None

    @property
    def shift(self) -> float | None:
        """The share of the given cells that would have to change bins to be as at first."""
        return _compute_shift(self._reference[1:], self._recent[1:])

    def _assign_bins(self, column: Column, cells: pd.Series) -> NDArray[np.intp]:
        from tuner.datasets.schema.series import (
            parse_category_column,
            parse_number_column,
            parse_text_column,
        )

        if column.kind == "numeric" and not column.hashed:
            numbers = parse_number_column(cells, column, strict=False).astype(np.float64)
            is_present = np.isfinite(numbers)
            if self._edges is None and is_present.any():
                self._edges = _compute_edges(numbers[is_present])
            edges = np.empty(0) if self._edges is None else self._edges
            return np.where(is_present, 1 + edges.searchsorted(numbers), 0)
        if column.kind != "categorical":
            return np.asarray(parse_text_column(cells).is_valid()).astype(np.intp)
        codes, categories = parse_category_column(cells, column.spelling)
        # A reader may have taken 07 for 7. Bin 1 is that of all new categories.
        known = OneHotEncoder(column, 0, 2, range(0))
        found = (
            (known.find_index(text) or int(text not in MISSING_TOKENS)) if text else 0
            for text in categories
        )
        bins = np.fromiter(found, np.intp)
        n_rows = np.bincount(codes)
        for code in np.flatnonzero(bins == 1):
            name = truncate_text(categories[code])
            if name in self.new_categories or len(self.new_categories) < MAX_NEW_CATEGORY_COUNT:
                self.new_categories[name] = self.new_categories.get(name, 0) + int(n_rows[code])
        return bins[codes]


def _compute_edges(numbers: Floats) -> Floats:
    """Return the deciles. One that many rows share gets a narrow bin of its own."""
    deciles, counts = np.unique(np.quantile(numbers, _QUANTILES), return_counts=True)
    return np.union1d(deciles, np.nextafter(deciles[counts > 1], -np.inf))


def _compute_shift(before: Floats, now: Floats) -> float | None:
    """Return the total variation distance between two sets of counts, if it is worth reporting."""
    if not (before.sum() and now.sum()):
        return None
    shares = before / before.sum()
    distance = float(np.abs(now / now.sum() - shares).sum() / 2)
    sampling_error = np.sqrt(shares * (1 - shares) * (1 / before.sum() + 1 / now.sum())).sum() / 2
    return distance if distance > MIN_SHIFT + sampling_error else None
