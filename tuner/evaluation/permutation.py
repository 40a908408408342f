"""Which raw columns a model relies on, and when: the increase in loss once one is permuted.

A sample of rows is copied once for each column, with that column's cell taken from another row of
the same period. The copies go through the run as rows without a label, so each is answered by the
model as it stood when that row was predicted, and none is learned.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.batch import Batch
from tuner.core.task import REGRESSION, RegressionLoss
from tuner.datasets.stream import Features, Stream
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import ColumnImportance, Trace
from tuner.features.encoding import Encoding

Rows = NDArray[np.intp]

# The copies of all columns together cost as much as predicting that many more rows. Within these
# bounds there are as many as take the model these seconds, and as fill these cells.
MIN_TOTAL_COPIES, MAX_TOTAL_COPIES, TARGET_SECONDS, MAX_CELL_COUNT = 12_000, 72_000, 3.0, 20_000_000
MAX_COLUMNS = 300
MAX_PERIOD_COUNT = 6
# For one column in one period. Fewer would show little but noise.
MIN_COPY_COUNT = 150
# Beyond the first few, periods are only added if each gets this many.
TARGET_COPY_COUNT, MIN_PERIOD_COUNT = 600, 3
# One confident mistake must not outweigh a whole sample.
_MIN_PROBABILITY = 1e-4
_MIN_LOSS_RATIO = 1e-4


@dataclass(frozen=True)
class PermutedRows:
    stream: Stream
    is_ordered: bool
    # Applies under regression. Classification uses the log loss.
    loss: RegressionLoss
    # The used columns' names, by their index among the raw ones.
    columns: dict[int, str]
    edges: Rows
    # By period and draw: the copied rows in rising order, their weights in a mean over the period,
    # and the rows whose cells they get.
    rows: Rows
    weights: Floats
    donors: Rows

    @classmethod
    def sample(
        cls, problem: Problem, stream: Stream, encoding: Encoding, trial_seconds: float | None
    ) -> Self | None:
        """Return None for pixels, and for so many columns that each would get too few copies."""
        columns = _get_used_columns(stream.X, encoding)
        if stream.kind == "images" or len(columns) > MAX_COLUMNS:
            return None
        affordable = TARGET_SECONDS * problem.searched.stop / (trial_seconds or TARGET_SECONDS)
        n_copies = int(
            max(
                MIN_TOTAL_COPIES, min(MAX_TOTAL_COPIES, affordable, MAX_CELL_COUNT / encoding.width)
            )
        )
        n_draws = max(MIN_COPY_COUNT, n_copies // len(columns))
        edges = _compute_period_edges(problem, stream, n_draws)
        n_draws = min(n_draws, max(MIN_COPY_COUNT, int(np.ptp(edges)))) // (len(edges) - 1)
        random = np.random.default_rng(0)
        strata = np.zeros(len(stream), np.int32) if stream.task == REGRESSION else stream.y
        draws = [_sample_rows(strata, *period, n_draws, random) for period in pairwise(edges)]
        rows, weights, donors = map(np.array, zip(*draws, strict=True))
        if stream.weights is not None:
            weights *= stream.weights[rows] / (stream.weights[edges[0] :].mean() or 1)
        return cls(
            stream, problem.is_ordered, problem.metric.loss, columns, edges, rows, weights, donors
        )

    def insert_into(self, data: Dataset) -> Dataset:
        """Put each copy just before its row or, where rows have no order, after all of them."""
        copied, raw = self.rows.ravel().repeat(len(self.columns)), self._build_raw_copies()
        if not self.is_ordered:  # Rows after the searched ones are only ever predicted.
            extended = data.take(np.append(np.arange(len(data)), copied))
            return replace(extended, X=_concatenate_rows(data.X, raw))
        metadata = Batch(data.y, **data.get_metadata()).take(copied).get_metadata()
        copies = Batch(data.encoding.transform(raw), data.missing_label, **metadata)
        return data.insert(copied, copies)

    def split(self, trace: Trace) -> tuple[Trace, ColumnImportance]:
        """Split a run over `insert_into` into the real rows' trace and the importances."""
        copied, n_rows = self.rows.ravel().repeat(len(self.columns)), len(self.stream)
        indices = copied if self.is_ordered else np.full(len(copied), n_rows)
        is_real = np.insert(np.ones(n_rows, bool), indices, False)
        before = is_real.cumsum() - is_real
        lifespans = [(int(before[first]), int(before[last])) for first, last in trace.lifespans]
        real = replace(trace.select(is_real), lifespans=lifespans)
        losses = self._compute_losses(self.stream.y, real)
        shuffled = self._compute_losses(self.stream.y[copied], trace.select(~is_real))
        increases = (shuffled - losses[copied]).reshape(*self.rows.shape, -1) * self.weights[
            ..., None
        ]
        row_weights = 1 if self.stream.weights is None else self.stream.weights[self.edges[0] :]
        mean_loss = (losses[self.edges[0] :] * row_weights).mean() / (np.mean(row_weights) or 1)
        # The floor keeps the ratio finite for a perfect model, in any unit of the target.
        increases /= max(mean_loss, _MIN_LOSS_RATIO * shuffled.mean()) or 1
        errors = increases.std(axis=1) / np.sqrt(self.rows.shape[1])
        names = np.array(list(self.columns.values()))
        return real, ColumnImportance(names, self.edges, increases.mean(axis=1).T, errors.T)

    def _compute_losses(self, y: NDArray[Any], trace: Trace) -> Floats:
        if self.stream.task != REGRESSION:
            return _compute_log_losses(y, trace)
        predicted = np.nan_to_num(trace.predictions, nan=self.stream.y.mean())
        if self.loss == "squared-log":
            y, predicted = np.log1p(y), np.log1p(predicted.clip(0))
        return abs(predicted - y) if self.loss == "absolute" else np.square(predicted - y)

    def _build_raw_copies(self) -> Features:
        X, n_columns = self.stream.X, len(self.columns)
        copied, donors = self.rows.ravel().repeat(n_columns), self.donors.ravel()
        copies: Any = (
            X[copied] if isinstance(X, np.ndarray) else X.iloc[copied].reset_index(drop=True)
        )
        for position, index in enumerate(self.columns):
            source = copied.copy()
            source[position::n_columns] = donors
            if isinstance(X, np.ndarray):
                copies[:, index] = X[source, index]
            else:
                copies.isetitem(index, X.iloc[source, index].reset_index(drop=True))
        return copies


def _get_used_columns(X: Features, encoding: Encoding) -> dict[int, str]:
    if isinstance(X, np.ndarray):
        names = {index: str(index) for index in range(X.shape[1])}
    else:
        names = {index: one.name for index, one in enumerate(encoding.columns) if one.is_used}
    return {index: f"column {name}" if name.isdecimal() else name for index, name in names.items()}


def _compute_period_edges(problem: Problem, stream: Stream, n_draws: int) -> Rows:
    """Cut a stream after its warm-up: at its changes if those are known, or else evenly."""
    if not problem.is_ordered:
        return np.array([problem.held_out.start, len(stream)])
    start = problem.searched.start
    max_periods = max(1, min(MAX_PERIOD_COUNT, min(n_draws, len(stream) - start) // MIN_COPY_COUNT))
    changes = [row for row in stream.changes if start < row < len(stream)]
    if 0 < len(changes) < max_periods:
        return np.array([start, *changes, len(stream)])
    n_periods = min(max_periods, max(MIN_PERIOD_COUNT, n_draws // TARGET_COPY_COUNT))
    return np.linspace(start, len(stream), n_periods + 1).astype(np.intp)


def _sample_rows(
    y: Codes, start: int, stop: int, n_draws: int, random: np.random.Generator
) -> tuple[Rows, Floats, Rows]:
    """Rare classes' rows move the loss the most, so they are drawn more often and weigh less."""
    probabilities = np.bincount(y[start:stop])[y[start:stop]] ** -0.5
    probabilities /= probabilities.sum()
    # Even steps through the rows, taken class by class, give each class its exact fraction.
    by_class = y[start:stop].argsort(kind="stable")
    steps = (np.arange(n_draws) + random.random(n_draws)) / n_draws
    rows = np.sort(by_class[probabilities[by_class].cumsum()[:-1].searchsorted(steps)])
    return (
        start + rows,
        1 / (len(probabilities) * probabilities[rows]),
        random.integers(start, stop, n_draws),
    )


def _compute_log_losses(y: Codes, trace: Trace) -> Floats:
    """A row that came before any model has even odds."""
    assert trace.probabilities is not None
    of_label = trace.probabilities[np.arange(len(y)), y]
    of_label = np.where(trace.probabilities.any(axis=1), of_label, 1 / trace.probabilities.shape[1])
    return -np.log(np.maximum(of_label, _MIN_PROBABILITY))


def _concatenate_rows(first: Features, second: Features) -> Features:
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    import pandas as pd

    return pd.concat([first, second], ignore_index=True)
