"""Which of the user's columns each encoded column belongs to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Matrix
from tuner.core.batch import Batch
from tuner.estimators.event_columns import find_cells
from tuner.features.categories import OneHotEncoder
from tuner.features.encoding import Encoding

_NO_GROUP = -1


class ColumnGroups:
    """Combines rows column by column, in encoded form.

    `sources` names the raw column of each encoded one, or is None where a row keeps its own value.
    Under PCA it starts with the scaled numbers, which are reconstructed from the components.
    """

    def __init__(self, sources: Sequence[Any], encoding: Encoding | None = None) -> None:
        self._encoding, self._components = encoding, None
        time_column = encoding.time_column if encoding else None
        used = {*sources, time_column} - {None}
        order = [column.name for column in encoding.columns] if encoding else []
        self.names = [name for name in dict.fromkeys([*order, *sources]) if name in used]
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._groups = np.array([self._indices.get(name, _NO_GROUP) for name in sources])
        self._time_group = self._indices.get(time_column, _NO_GROUP)
        self._spare = range(*encoding.categories[-1]) if encoding and encoding.spare else range(0)
        if encoding and encoding.scaling.components:
            components = np.array(encoding.scaling.components, np.float64)
            self._components = components / np.linalg.norm(components, axis=1, keepdims=True)

    @classmethod
    def from_encoding(cls, encoding: Encoding, switches: tuple[str, ...]) -> ColumnGroups:
        sources: list[str | None] = [*encoding.sources]
        offset = len(sources) - encoding.width
        for block in encoding.blocks:
            if block.switch not in switches:
                sources[offset + block.start : offset + block.stop] = [None] * (
                    block.stop - block.start
                )
        return cls(sources, encoding)

    def assign_groups(self, encoded: Matrix, X: Any = None) -> NDArray[np.intp]:
        """Return the group of each cell. The raw rows `X` show which category set a spare one."""
        groups = np.tile(self._groups, (len(encoded), 1))
        rows = np.flatnonzero(encoded[:, self._spare].any(axis=1))
        if X is None or self._encoding is None or not len(rows):
            return groups
        offset = groups.shape[1] - encoded.shape[1]
        for position, column in enumerate(c for c in self._encoding.columns if c.is_used):
            cells = find_cells(X, column.name) if column.kind in ("categorical", "open") else None
            if cells is not None and column.name in self._indices:
                encoder = OneHotEncoder(column, position, self._spare.stop, self._spare)
                out = np.zeros((len(rows), self._spare.stop + len(column.categories)), np.float32)
                for index, row in enumerate(rows):
                    encoder.write_row({column.name: cells[row]}, out, index)
                indices, slots = out[:, : self._spare.stop].nonzero()
                groups[rows[indices], offset + slots] = self._indices[column.name]
        return groups

    def clear_spare_columns(self, rows: Batch) -> Batch:
        """Return stored rows without their late categories, whose raw columns are unknown."""
        X = rows.X.copy()
        X[:, self._spare] = 0
        return replace(rows, X=X)

    def combine(self, rows: Batch, groups: Any, members: Any, references: Batch) -> Batch:
        """Return each row under each coalition, as (n_rows * n_coalitions) rows.

        `members` has shape (n_coalitions, n_names), and `references` a row for each coalition.
        """
        members = np.pad(members, ((0, 0), (0, 1)), constant_values=True)  # For _NO_GROUP.
        is_own = members[:, groups].swapaxes(0, 1)
        X = np.where(is_own, self._reconstruct(rows.X)[:, None], self._reconstruct(references.X))
        X = X.reshape(-1, groups.shape[1])
        if (components := self._components) is not None:
            n_scaled = components.shape[1]
            X = np.hstack([X[:, :n_scaled] @ components.T, X[:, n_scaled:]], dtype=np.float32)
        if rows.times is None and references.times is None:
            return Batch(X)
        own, other = (
            np.full(len(batch), "NaT", "M8[ns]") if batch.times is None else batch.times
            for batch in (rows, references)
        )
        times = np.where(members[:, self._time_group], own[:, None], other)
        return Batch(np.ascontiguousarray(X), times=times.ravel())

    def _reconstruct(self, X: Matrix) -> Any:
        if (components := self._components) is None:
            return X
        return np.hstack([X[:, : len(components)] @ components, X[:, len(components) :]])
