"""Incremental naive Bayes: Gaussian for numeric features, categorical for one-hot blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated

import numpy as np
from annotated_types import Gt, Le, doc
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix, as_read_only
from tuner.core.state import Dims, Range, require, stateful
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, allocate_votes
from tuner.learners.codes import count_codes
from tuner.learners.recent import RecentRows
from tuner.learners.settings import DataShape
from tuner.learners.weights import as_kernel_weights

_NO_LABELS = as_read_only(np.empty(0, np.int32))


@dataclass(eq=False, repr=False)
class NaiveBayesSettings(LearnerSettings):
    """Naive Bayes: Gaussian for numeric features, Laplace-smoothed counts for categorical ones."""

    name = "nb"
    description = "naive Bayes"
    display_name = "naive Bayes, which adds up each column's evidence on its own"
    no_regression_reason = "it models the features of each class"

    var_smoothing: Annotated[
        float, Gt(0), Le(1e3), doc("Adds this × max(1, the largest variance) to each variance.")
    ] = 1e-9

    def learner(self, context: Context) -> Learner[Matrix, ClassMoments]:
        return NaiveBayesLearner(float(self.var_smoothing), context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        per_row = 1e-8 + 4e-10 * shape.features
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=6e-6 + train_rows * per_row,
            update=batch_size * per_row,
            predict=shape.classes * (2e-8 + 3e-9 * shape.features + 0.7 * batch_size * per_row),
            expert_bytes=16.0 * shape.classes * shape.features,
            working_bytes=8.0 * train_rows * shape.features,
        )


@stateful("nb.expert")
class ClassMoments:
    """An expert. Each class has a row: total weight, feature means, sums of squared deviations."""

    table: Annotated[Floats, Dims(None, "1 + 2 * n_features")]

    def __init__(self, n_classes: int, n_features: int) -> None:
        self.table = np.zeros((n_classes, 1 + 2 * n_features))

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        max_rows = sizes.get("n_classes", len(self.table))
        require(0 < len(self.table) <= max_rows, "table", "must have 1 to n_classes rows")

    def add_classes(self, n_classes: int) -> None:
        self.table = np.pad(self.table, ((0, n_classes - len(self.table)), (0, 0)))


@stateful("nb")
class NaiveBayesLearner(Learner[Matrix, ClassMoments]):
    incremental = True
    expert_types = (ClassMoments,)

    _smoothing: float
    _categories: Annotated[NDArray[np.int64], Dims(None, 2), Range(0, "n_features + 1")]
    _recent: RecentRows
    _n_seen_classes: Annotated[int, Range(0, "n_classes + 1")]

    def __init__(self, smoothing: float, context: Context) -> None:
        self._smoothing = smoothing
        self._categories = np.array(context.categories, np.int64).reshape(-1, 2)
        self._recent = RecentRows(context.window)
        self._n_seen_classes = 0

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        is_valid = self._recent.max_label < self._n_seen_classes
        require(is_valid, "_n_seen_classes", "must exceed every label in _recent")

    def observe(self, rows: Matrix, y: Codes) -> None:
        self._recent.add(rows, y)
        self._n_seen_classes = max(self._n_seen_classes, count_codes(y))

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: ClassMoments | None = None
    ) -> ClassMoments:
        X, y = map(as_read_only, self._recent.get_latest(n_rows))
        expert = ClassMoments(self._n_seen_classes, X.shape[1])
        _update_moments(expert.table, X, y, as_kernel_weights(weights))
        return expert

    def update(self, expert: ClassMoments, n_rows: int, weights: Floats | None = None) -> None:
        if len(expert.table) < self._n_seen_classes:
            expert.add_classes(self._n_seen_classes)
        X, y = map(as_read_only, self._recent.get_latest(n_rows))
        _update_moments(expert.table, X, y, as_kernel_weights(weights))

    def predict(self, experts: Sequence[ClassMoments], rows: Matrix) -> Codes:
        return self.predict_votes(experts, rows, 0)[0]

    def predict_votes(
        self, experts: Sequence[ClassMoments], rows: Matrix, n_classes: int
    ) -> tuple[Codes, Floats]:
        return self._run_experts(experts, rows, _NO_LABELS, max(1, len(rows)), n_classes)

    def predict_and_update(
        self,
        experts: Sequence[ClassMoments],
        X: Matrix,
        y: Codes,
        batch_size: int,
        n_classes: int,
        weights: Floats | None = None,
    ) -> tuple[Codes, Floats]:
        self._recent.add(X[-batch_size:], y[-batch_size:])
        self._n_seen_classes = n_seen = max(self._n_seen_classes, count_codes(y))
        for expert in experts:
            if len(expert.table) < n_seen:
                expert.add_classes(n_seen)
        return self._run_experts(experts, X, y, batch_size, n_classes, weights)

    def _run_experts(
        self,
        experts: Sequence[ClassMoments],
        X: Matrix,
        y: Codes,
        batch_size: int,
        n_classes: int,
        weights: Floats | None = None,
    ) -> tuple[Codes, Floats]:
        votes, scores = allocate_votes(len(experts), len(X), n_classes)
        # A kernel call for each expert would cost more than joining their tables.
        tables = [expert.table for expert in experts]
        joined, bounds = np.concatenate(tables), [0, *accumulate(map(len, tables))]
        arguments = self._categories, self._smoothing, X, y, as_kernel_weights(weights), batch_size
        _predict_and_update(joined, np.array(bounds), *arguments, votes, scores)
        if len(y):
            for expert, (start, stop) in zip(experts, pairwise(bounds), strict=True):
                expert.table = joined[start:stop]
        return votes, scores


@inlined
def _validate_table(table: Floats, X: Matrix) -> None:
    if table.shape[1] != 1 + 2 * X.shape[1]:
        raise ValueError("X has another number of features than the naive Bayes expert.")


@inlined
def _update_moments(table: Floats, X: Matrix, y: Codes, weights: Floats) -> None:
    """Apply Welford's weighted update. Empty `weights` mean unit weights."""
    _validate_table(table, X)
    n_features = X.shape[1]
    for row in range(len(y)):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0:
            moments, values = table[y[row]], X[row]
            means, squares = moments[1 : 1 + n_features], moments[1 + n_features :]
            moments[0] += weight
            fraction = weight / moments[0]
            for column in range(n_features):
                deviation = values[column] - means[column]
                means[column] += fraction * deviation
                squares[column] += weight * (1 - fraction) * deviation * deviation


@compiled(error_model="numpy", inline="always")
def _compute_max_variance(table: Floats, n_features: int) -> float:
    """Return the largest feature variance over all classes pooled, and at least 1."""
    total = max_squares = 0.0
    for label in range(len(table)):
        total += table[label, 0]
    for column in range(n_features):
        mean = squares = 0.0
        for label in range(len(table)):
            mean += table[label, 0] * table[label, 1 + column]
        mean /= total
        for label in range(len(table)):
            deviation = table[label, 1 + column] - mean
            squares += (
                table[label, 1 + n_features + column] + table[label, 0] * deviation * deviation
            )
        max_squares = max(max_squares, squares)
    return max(1.0, max_squares / total)


@compiled(_nrt=False, forceinline=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _compute_log_likelihoods(
    table: Floats,
    categories: NDArray[np.int64],
    smoothing: float,
    X: Matrix,
    scratch: Floats,
    out: Floats,
) -> None:
    """Write the joint log-likelihood of each row and class, up to a constant.

    `scratch[label]` caches a class's precisions and log frequencies. Its last column holds the
    normalizing constant and the epsilon that they were computed with, or NaN if they are stale.
    """
    n_features = X.shape[1]
    epsilon = smoothing * _compute_max_variance(table, n_features)
    for label in range(len(table)):
        count, means = table[label, 0], table[label, 1 : 1 + n_features]
        if count == 0:
            for row in range(len(X)):
                out[row, label] = -np.inf
            continue
        precisions, log_frequencies = scratch[label, 0], scratch[label, 1]
        if log_frequencies[n_features] != epsilon:
            squares = table[label, 1 + n_features :]
            for column in range(n_features):
                precisions[column] = count / (squares[column] + epsilon * count)
            for block in range(len(categories)):
                start, stop = categories[block, 0], categories[block, 1]
                # A one-hot column's mean is its category's frequency, here with Laplace smoothing.
                for column in range(start, stop):
                    precisions[column] = 0.0
                    frequency = (count * means[column] + 1) / (count + stop - start)
                    log_frequencies[column] = np.log(frequency)
            # Logarithms are slow, so take one only near overflow or underflow of the product.
            constant, product = 0.0, count * count
            for column in range(n_features):
                product *= precisions[column] if precisions[column] else 1.0
                if not 1e-150 < product < 1e150:
                    constant, product = constant + np.log(product), 1.0
            precisions[n_features] = constant + np.log(product)
            log_frequencies[n_features] = epsilon
        constant = precisions[n_features]
        for row in range(len(X)):
            values, distance = X[row], 0.0
            for column in range(n_features):
                distance += (values[column] - means[column]) ** 2 * precisions[column]
            for block in range(len(categories)):
                for column in range(categories[block, 0], categories[block, 1]):
                    distance -= 2 * values[column] * log_frequencies[column]
            out[row, label] = (constant - distance) / 2


@inlined
def _write_posterior(log_likelihoods: Floats, out: Floats) -> int:
    """Write one row's class probabilities, unless `out` is empty, and return the argmax."""
    best = 0
    for label in range(1, len(log_likelihoods)):
        best = label if log_likelihoods[label] > log_likelihoods[best] else best
    total, n_classes = 0.0, min(len(log_likelihoods), len(out))
    for label in range(n_classes):
        log_odds = log_likelihoods[label] - log_likelihoods[best]
        out[label] = np.exp(log_odds) if log_odds else 1.0
        total += out[label]
    for label in range(n_classes):
        out[label] /= total
    return best


@compiled(_nrt=False, error_model="numpy")
def _run_batches(
    table: Floats,
    categories: NDArray[np.int64],
    smoothing: float,
    X: Matrix,
    y: Codes,
    weights: Floats,
    batch_size: int,
    votes: Codes,
    scores: Floats,
    scratch: Floats,
    log_likelihoods: Floats,
) -> None:
    """Compiled without reference counts, which would cost more than a narrow row's arithmetic."""
    for label in range(len(table)):
        scratch[label, 1, -1] = np.nan
    for start in range(0, len(X), batch_size):
        rows = X[start : start + batch_size]
        _compute_log_likelihoods(table, categories, smoothing, rows, scratch, log_likelihoods)
        for row in range(len(rows)):
            votes[start + row] = _write_posterior(log_likelihoods[row], scores[start + row])
        _update_moments(
            table, rows, y[start : start + batch_size], weights[start : start + batch_size]
        )
        for label in y[start : start + batch_size]:
            scratch[label, 1, -1] = np.nan


@compiled()
def _predict_and_update(
    tables: Floats,
    bounds: NDArray[np.int64],
    categories: NDArray[np.int64],
    smoothing: float,
    X: Matrix,
    y: Codes,
    weights: Floats,
    batch_size: int,
    votes: Codes,
    scores: Floats,
) -> None:
    """Predict each batch and learn any labels `y`. Expert i's table starts at row `bounds[i]`."""
    _validate_table(tables, X)
    for block in range(len(categories)):
        if categories[block, 1] > X.shape[1]:
            raise ValueError("X lacks the one-hot columns of the naive Bayes learner.")
    for expert in range(len(votes)):
        table = tables[bounds[expert] : bounds[expert + 1]]
        scratch = np.empty((len(table), 2, X.shape[1] + 1))
        log_likelihoods = np.empty((min(batch_size, len(X)), len(table)))
        outputs = votes[expert], scores[expert], scratch, log_likelihoods
        _run_batches(table, categories, smoothing, X, y, weights, batch_size, *outputs)
