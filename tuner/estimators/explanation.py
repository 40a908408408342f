"""Explaining a model's output for each row by the Shapley values of the user's columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tuner.core.arrays import Floats, iter_slices
from tuner.core.batch import Batch
from tuner.estimators.column_groups import ColumnGroups
from tuner.estimators.shapley import build_design, select_references

if TYPE_CHECKING:
    import pandas as pd

BASELINE_COLUMN = "baseline"
# Bound the memory of one call of the model.
_MAX_CELL_COUNT, _MAX_ROW_COUNT = 2**22, 2**14
_WEEK = np.timedelta64(7, "D")


class Explanation(NamedTuple):
    """A row's `contributions`, one for each of `names`, add up to its output minus `baseline`."""

    names: list[Any]
    contributions: Floats
    baseline: Floats

    def get_reasons(self, count: int) -> dict[str, Any]:
        """Return the columns reason_1, contribution_1, ... by magnitude, and then the baseline."""
        order = np.argsort(-abs(self.contributions), axis=1, kind="stable")[:, :count]
        names, columns = np.array([*map(str, self.names)]), {}
        for rank, indices in enumerate(order.T, 1):
            columns[f"reason_{rank}"] = names[indices]
            columns[f"contribution_{rank}"] = self.contributions[np.arange(len(order)), indices]
        return columns | {BASELINE_COLUMN: self.baseline}

    def to_frame(self, index: Any = None) -> pd.DataFrame:
        import pandas as pd

        name = BASELINE_COLUMN
        while name in self.names:
            name += "_"
        values = np.column_stack([self.contributions, self.baseline])
        return pd.DataFrame(values, index, [*self.names, name])


class Explainer:
    """Explains one state of a trained model, whose lock the caller holds. It changes no state.

    Columns outside a coalition take their values from reference rows, which are chosen to
    represent the `background`. They and the coalitions are the same for every explained row.
    """

    def __init__(
        self, model: Any, encode: Callable[[Any], Batch], groups: ColumnGroups, background: Batch
    ) -> None:
        self._model, self._encode, self._groups = model, encode, groups
        self.names = groups.names
        self._max_row_count = min(_MAX_ROW_COUNT, 1 + _MAX_CELL_COUNT // background.X.shape[1])
        background = _shift_times(groups.clear_spare_columns(background))
        self._design = build_design(len(groups.names), len(background))
        outputs = self._predict(background)
        chosen = select_references(
            self._measure_effects(background, outputs), len(self._design.reference_weights)
        )
        self.references, self._reference_outputs = background.take(chosen), outputs[chosen]

    def explain(self, X: Any, threshold: float | None = None) -> Explanation:
        """Explain raw rows. `threshold` overrides the one that selects the predicted class."""
        rows, design, task = self._encode(X), self._design, self._model.task
        references = self.references.take(design.references)
        contributions, baseline = np.empty((len(rows), len(self.names))), np.empty(len(rows))
        groups = self._groups.assign_groups(rows.X, X)
        for part in iter_slices(len(rows), max(1, self._max_row_count // max(1, len(references)))):
            predictions = self._model.predict(batch := rows.take(part))
            indices, row_indices = (
                task.select_outputs(predictions, threshold),
                np.arange(len(batch)),
            )
            outputs = task.get_outputs(predictions)[row_indices, indices, None]
            mixed = self._predict_coalitions(batch, groups[part], design.members, references)
            # Relative to the output, so that a large level costs no precision.
            mixed = mixed[row_indices, :, indices] - outputs
            unmixed = self._reference_outputs.T[indices]
            contributions[part] = mixed @ design.weights
            contributions[part] -= (unmixed - outputs) @ design.reference_weights
            baseline[part] = unmixed.mean(axis=1)
        return Explanation(self.names, contributions, baseline)

    def _measure_effects(self, background: Batch, outputs: Floats) -> Floats:
        """Return each row's outputs, and those of a typical row with each of its columns."""
        n_names = len(self.names)
        typical = background.take(select_references(outputs, 1).repeat(n_names))
        groups, members = self._groups.assign_groups(background.X), np.eye(n_names, dtype=bool)
        effects = [
            self._predict_coalitions(background.take(part), groups[part], members, typical)
            for part in iter_slices(len(background), max(1, self._max_row_count // n_names))
        ]
        return np.hstack([outputs, np.concatenate(effects).reshape(len(background), -1)])

    def _predict_coalitions(
        self, rows: Batch, groups: Any, members: Any, references: Batch
    ) -> Floats:
        """Return the shape (n_rows, n_coalitions, n_outputs)."""
        outputs = np.empty((len(rows), len(members), self._model.task.n_outputs))
        for part in iter_slices(len(members), self._max_row_count):
            mixed = self._groups.combine(rows, groups, members[part], references.take(part))
            outputs[:, part] = self._predict(mixed).reshape(len(rows), -1, outputs.shape[2])
        return outputs

    def _predict(self, rows: Batch) -> Floats:
        return self._model.task.get_outputs(self._model.predict(rows))


def _shift_times(rows: Batch) -> Batch:
    """Move rows by whole weeks to the week after the newest, where seasonal lags are current."""
    if rows.times is None:
        return rows
    newest = np.nanmax(rows.times)
    return replace(rows, times=newest + _WEEK - (newest - rows.times) % _WEEK)
