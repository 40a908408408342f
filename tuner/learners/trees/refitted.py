"""The base and the search ranges of the tree learners that are refitted on each window."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, doc

from tuner.core.arrays import Codes, Floats, Loss, Matrix, as_read_only
from tuner.core.state import (
    stateful,
)
from tuner.learners.base import Context, Learner, Targets, allocate_votes
from tuner.learners.medians import compute_weighted_median
from tuner.learners.recent import RecentRows
from tuner.learners.settings import DataProfile, Params, SearchSpaceEntries, make_log_range
from tuner.learners.trees.flat import FlatTrees

MinSamplesLeaf = Annotated[int, Ge(1), Le(10**9), doc("The minimum number of rows in a leaf.")]
MaxFeatures = Annotated[
    float, Gt(0), Le(1), doc("The fraction of the features that each split considers.")
]
Splitter = Annotated[
    Literal["random", "best"], doc("Try one random threshold for a feature, or all of them.")
]

# Refitting a tree ensemble is expensive, so these bound the number of refits in one pass.
_DEFAULT_REFITS, _MAX_REFITS, _MIN_REFITS = 50, 1500, 5
_MIN_BATCH_SIZE, _MIN_WINDOW, _DEFAULT_WINDOW = 20, 100, 5000
# DWM refits every expert on every batch, so it gets few of them.
_DEFAULT_EXPERTS, _MAX_EXPERTS = 3, 6
# The window is limited in rows, and in cells to bound a worker's memory.
_MAX_WINDOW, _MAX_CELLS = 1_000_000, 20_000_000
_LONG_STREAM_ROWS = 300_000


def compute_max_window(profile: DataProfile) -> int:
    memory_limit = max(_MIN_WINDOW, _MAX_CELLS // max(1, profile.shape.features))
    return min(profile.rows, memory_limit, _MAX_WINDOW)


def compute_window_range(profile: DataProfile) -> SearchSpaceEntries:
    max_window = compute_max_window(profile)
    return make_log_range(min(_MIN_WINDOW, max_window), max_window)


def limit_tree_count(profile: DataProfile) -> SearchSpaceEntries:
    """Lower the range of `n_estimators` on a long stream, where trials are expensive."""
    return {"n_estimators": {"low": 3}} if profile.rows > _LONG_STREAM_ROWS else {}


def compute_refit_defaults(profile: DataProfile) -> Params:
    max_window = compute_max_window(profile)
    batch_size = min(
        max(_MIN_BATCH_SIZE, profile.rows // _DEFAULT_REFITS), _compute_max_batch_size(profile)
    )
    batches_per_window = 1 if profile.rows > _LONG_STREAM_ROWS else 2
    window = min(max_window, max(_DEFAULT_WINDOW, batches_per_window * batch_size))
    # With several weight updates per batch, so few experts would all be replaced early.
    dwm_params = {"max_experts": _DEFAULT_EXPERTS, "period": batch_size}
    return {"batch_size": batch_size, "window": window} | dwm_params


def compute_refit_ranges(profile: DataProfile) -> SearchSpaceEntries:
    max_batch_size = _compute_max_batch_size(profile)
    min_batch_size = min(max_batch_size, max(_MIN_BATCH_SIZE, profile.rows // _MAX_REFITS))
    return {
        "batch_size": make_log_range(min_batch_size, max_batch_size),
        "window": compute_window_range(profile),
        "max_experts": make_log_range(1, _MAX_EXPERTS),
        "period": make_log_range(min_batch_size, max_batch_size),
    }


def _compute_max_batch_size(profile: DataProfile) -> int:
    return max(1, min(profile.rows // _MIN_REFITS, compute_max_window(profile)))


@stateful(None)
class RefittedTrees[Settings](Learner[Matrix, FlatTrees]):
    expert_types = (FlatTrees,)

    _settings: Settings
    _loss: Loss
    _recent: RecentRows
    _random: np.random.RandomState

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, self._loss = settings, context.loss
        self._recent = RecentRows(context.window)
        # scikit-learn accepts only RandomState, and creating one costs more than a small tree.
        self._random = np.random.RandomState(context.seed)

    def observe(self, rows: Matrix, y: Targets) -> None:
        self._recent.add(rows, y)

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: FlatTrees | None = None
    ) -> FlatTrees:
        X, y = self._recent.get_latest(n_rows)
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            X, y, weights = X[kept], y[kept], weights[kept]
        if self._loss != "log":
            return self._fit_regression(X, y, weights)
        classes = np.flatnonzero(np.bincount(y)).astype(np.int32)
        if len(classes) == 1:
            return FlatTrees.from_constant(classes[0])
        return self._fit(X, classes.searchsorted(y).astype(np.int32), weights, classes)

    def predict(self, experts: Sequence[FlatTrees], rows: Matrix) -> Targets:
        if self._loss != "log":
            return self.predict_votes(experts, rows, 1)[1][..., 0]
        return self.predict_votes(experts, rows, 0)[0]

    def predict_votes(
        self, experts: Sequence[FlatTrees], rows: Matrix, n_classes: int
    ) -> tuple[Codes, Floats]:
        votes, scores = allocate_votes(len(experts), len(rows), n_classes)
        rows = as_read_only(rows)
        for index, expert in enumerate(experts):
            expert.predict_into(rows, votes[index], scores[index])
        return votes, scores

    @abstractmethod
    def _fit(self, X: Matrix, y: Codes, weights: Floats | None, classes: Codes) -> FlatTrees:
        """Fit on `y`, which indexes two or more `classes`. No weight is zero."""

    @abstractmethod
    def _fit_regression(self, X: Matrix, y: Targets, weights: Floats | None) -> FlatTrees:
        """Fit on numeric targets. No weight is zero."""


def set_leaf_medians(tree: Any, X: Matrix, y: Targets, weights: Floats | None) -> None:
    """Replace the leaf means of a scikit-learn `tree_` with weighted medians.

    Choosing the splits by the absolute error too would take several times as long.
    """
    leaves, values = tree.apply(X), tree.value
    order = leaves.argsort()
    y, weights = y[order], np.ones(len(y)) if weights is None else weights[order]
    for leaf, start, count in zip(
        *np.unique(leaves[order], return_index=True, return_counts=True), strict=True
    ):
        rows = slice(start, start + count)
        values[leaf] = compute_weighted_median(y[rows], weights[rows])
