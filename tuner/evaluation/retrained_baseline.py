"""The baseline that most users have today: lightly tuned LightGBM, refitted at intervals."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.core.batch import Batch
from tuner.core.label_buffer import compute_label_schedule
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import Trace
from tuner.learners.settings import Params
from tuner.learners.trees.boost import import_lightgbm
from tuner.learners.trees.boosters import collapse_one_hot
from tuner.pipeline.decision import DecisionSettings
from tuner.pipeline.labels import LabelEncoder

RETRAINED_BOOSTING = "retrained boosting"

MAX_FIT_COUNT = 10
# To stay within these seconds, it is refitted less often, and then on the newest rows only.
FITTING_SECONDS, MIN_FIT_COUNT, MIN_ROW_COUNT = 15.0, 3, 20_000
# With so many classes or columns that it would take longer, it is left out.
MAX_SECONDS = 30.0

_FIXED_PARAMS: Params = {
    "learning_rate": 0.06,
    "feature_fraction": 0.6,
    "lambda_l2": 5,
    "cat_smooth": 30,
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
}
# The candidates' `num_leaves` and `min_data_in_leaf`.
_TREE_SIZES = (8, 50), (31, 30), (96, 20)
_MIN_ROUNDS, _TYPICAL_ROUNDS, _MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 30, 150, 500, 30
_VALIDATION_FRACTION, _MIN_VALIDATION_ROWS = 0.2, 20
# Seconds for one tree on the reference core: per tree, column, row, cell and predicted row.
_PER_TREE, _PER_COLUMN, _PER_ROW, _PER_CELL, _PER_PREDICTION = 1e-4, 1e-5, 5e-8, 1e-9, 6e-8


class _Plan(NamedTuple):
    n_fits: int
    window: int
    seconds: float


def estimate_retrained_seconds(problem: Problem) -> float:
    """Predict how long `run_retrained_baseline` takes on the held-out rows; 0 if it cannot run."""
    stream = problem.stream
    width = problem.get_encoding("none" if stream.kind == "images" else "standard").width
    plan = _plan_fits(problem.held_out, width, len(stream.classes), problem.is_ordered)
    return plan.seconds if plan else 0.0


def run_retrained_baseline(data: Dataset, scored: range) -> Trace | None:
    """Predict these rows. Each fit sees only the labels that have arrived by then."""
    protocol, n_classes = data.protocol, len(data.classes)
    is_ordered, is_log = protocol.validation is None, data.metric.loss == "squared-log"
    plan = _plan_fits(scored, data.encoding.width, n_classes, is_ordered)
    if plan is None:
        return None
    order, label_counts = compute_label_schedule(protocol.label_delay, data)
    arrival_order = np.arange(len(data))[order]
    X, categorical = _build_features(data, scored.start)
    table = Batch(X, np.log1p(data.y) if is_log else data.y, weights=data.weights)
    probabilities = np.zeros((scored.stop, n_classes))
    predicted = np.full(scored.stop, data.missing_label, data.y.dtype)
    params = None
    edges = np.linspace(scored.start, scored.stop, plan.n_fits + 1).astype(int)
    for start, stop in pairwise(edges):
        rows = arrival_order[max(0, label_counts[start] - plan.window) : label_counts[start]]
        train = table.take(rows if is_ordered else np.random.default_rng(0).permutation(rows))
        if not len(rows) or (train.weights is not None and not train.weights.any()):
            continue
        params = params or _tune_params(_get_objective(data), train, categorical)
        booster = import_lightgbm().train(params, _build_dataset(train, categorical))
        outputs: Floats = booster.predict(X[start:stop], num_threads=1)
        if n_classes:
            probabilities[start:stop] = outputs if n_classes > 2 else np.c_[1 - outputs, outputs]
            predicted[start:stop] = probabilities[start:stop].argmax(axis=1)
        else:
            predicted[start:stop] = np.expm1(outputs) if is_log else outputs
    if costs := data.metric.costs:
        decision = DecisionSettings(threshold=costs.threshold, positive=protocol.positive)
        predicted = decision.apply_threshold(predicted, probabilities, LabelEncoder(data.classes))
    return Trace(predicted, probabilities=probabilities)


def _plan_fits(scored: range, width: int, n_classes: int, is_ordered: bool) -> _Plan | None:
    n_trees = _TYPICAL_ROUNDS * (n_classes if n_classes > 2 else 1)
    fit_seconds = n_trees * (_PER_TREE + _PER_COLUMN * width)
    row_seconds = n_trees * (_PER_ROW + _PER_CELL * width)
    n_tuning_fits = len(_TREE_SIZES)
    affordable = int(FITTING_SECONDS / (fit_seconds + row_seconds * scored.stop)) - n_tuning_fits
    n_fits = min(max(MIN_FIT_COUNT, affordable), MAX_FIT_COUNT if is_ordered else 1, len(scored))
    n_total_fits = n_fits + n_tuning_fits
    max_rows = int((FITTING_SECONDS / n_total_fits - fit_seconds) / row_seconds)
    window = min(scored.stop, max(MIN_ROW_COUNT, max_rows))
    seconds = n_total_fits * (fit_seconds + row_seconds * window)
    seconds += n_trees * _PER_PREDICTION * len(scored)
    return _Plan(n_fits, window, seconds) if seconds <= MAX_SECONDS else None


def _build_features(data: Dataset, n_train: int) -> tuple[Matrix, list[int]]:
    """Return the numbers, calendar features and category codes, and the codes' column indices."""
    encoding, X = data.encoding, data.X
    if data.protocol.validation:  # A stationary problem's rows are raw.
        encoding = encoding.refit(X[:n_train], "none")
        X = encoding.transform(X)
    blocks = [block for block in encoding.blocks if block.switch != "codes"]
    numeric = [*range(encoding.blocks[0].start if encoding.blocks else X.shape[1])]
    numeric += [i for b in blocks if b.kind == "numbers" for i in range(b.start, b.stop)]
    codes = [np.unique_inverse(X[:, b.start]).inverse_indices for b in blocks if b.kind == "values"]
    features, columns = collapse_one_hot(X.take(numeric, axis=1), encoding.categories)
    categorical = [*columns.categorical, *range(features.shape[1], features.shape[1] + len(codes))]
    return np.column_stack([features, *(c.astype(np.float32) for c in codes)]), categorical


def _get_objective(data: Dataset) -> Params:
    if len(data.classes) > 2:
        return {"objective": "multiclass", "num_class": len(data.classes)}
    if not data.is_regression:
        return {"objective": "binary"}
    return {"objective": "l1" if data.metric.loss == "absolute" else "l2"}


def _tune_params(objective: Params, rows: Batch, categorical: Sequence[int]) -> Params:
    """Choose the tree size and the number of rounds by early stopping on the latest `rows`."""
    lightgbm, params = import_lightgbm(), _FIXED_PARAMS | objective
    n_validation = int(_VALIDATION_FRACTION * len(rows))
    if n_validation < _MIN_VALIDATION_ROWS:
        return params | {"num_iterations": _MIN_ROUNDS, "min_data_in_leaf": 1 + len(rows) // 10}
    train = _build_dataset(rows.take(slice(-n_validation)), categorical)
    validation = _build_dataset(rows.take(slice(-n_validation, None)), categorical, train)
    candidates = []
    for n_leaves, leaf_size in _TREE_SIZES:
        candidate = params | {"num_leaves": n_leaves, "min_data_in_leaf": leaf_size}
        stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
        booster = lightgbm.train(candidate, train, _MAX_ROUNDS, [validation], callbacks=[stopping])
        n_rounds = max(_MIN_ROUNDS, round(booster.best_iteration / (1 - _VALIDATION_FRACTION)))
        (loss,) = booster.best_score["valid_0"].values()
        candidates.append((loss, candidate | {"num_iterations": n_rounds}))
    return min(candidates, key=lambda pair: pair[0])[1]


def _build_dataset(rows: Batch, categorical: Sequence[int], reference: Any = None) -> Any:
    return import_lightgbm().Dataset(
        rows.X,
        rows.y,
        reference,
        rows.weights,
        categorical_feature=list(categorical) or "auto",
        params={"feature_pre_filter": False, "verbosity": -1},
    )
