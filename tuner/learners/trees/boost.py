"""Gradient-boosted trees, grown by LightGBM."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import ceil, log2
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, doc

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.errors import InputError
from tuner.core.state import (
    Range,
    stateful,
)
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, Targets
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    Params,
    SearchSpaceEntries,
    make_log_range,
)
from tuner.learners.trees.boosters import collapse_one_hot, flatten_booster
from tuner.learners.trees.flat import FlatTrees
from tuner.learners.trees.refitted import (
    MaxFeatures,
    MinSamplesLeaf,
    RefittedTrees,
    Splitter,
    compute_max_window,
    compute_refit_defaults,
    compute_refit_ranges,
    limit_tree_count,
)

# Computing the bins on all rows would take longer than growing a few trees.
_BINNING_SAMPLE_SIZE = 10_000
_FIXED_PARAMS = {
    "bin_construct_sample_cnt": _BINNING_SAMPLE_SIZE,
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,  # Otherwise LightGBM times both layouts at each fit.
    "use_missing": False,
    "min_data_in_bin": 1,
    "cat_smooth": 30,
}
_OBJECTIVES = {"log": "binary", "squared": "l2", "absolute": "l1"}
_MIN_ROUNDS, _MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 30, 10_000, 20
_MIN_VALIDATION_ROWS = 50
# The learning rate times the rounds that early stopping keeps: at least, since one validation
# period is noisy, and typically.
_MIN_TOTAL_SHRINKAGE, _TYPICAL_TOTAL_SHRINKAGE = 3.5, 8
# Early stopping is repeated once the new rows amount to this fraction of the window.
_REVALIDATION_FRACTION = 0.5
# With `refit_interval`, a batch only sets how soon a refit that is due takes place.
_HISTORY_BATCHES, _MIN_HISTORY_BATCH_SIZE = 100, 20
# The window also has room for the held-out rows, which are half as many as the profile's.
_HISTORY_WINDOW_FACTOR = 1.5
# The defaults are the first of these (refits, learning rate, fraction of the longest window) whose
# pass over the profile's rows takes at most `_HISTORY_SECONDS` on the reference core.
_HISTORY_LEVELS = (
    *((20, 0.06, 1), (14, 0.07, 1), (10, 0.08, 1), (8, 0.1, 1), (6, 0.12, 1), (5, 0.15, 1)),
    *((4, 0.2, 1), (4, 0.2, 0.6), (4, 0.25, 0.35), (4, 0.25, 0.2)),
)
_HISTORY_SECONDS = 7.0
# From this many rows, trees are twice as large and the pass may take longer.
_LARGE_TABLE_ROWS, _LARGE_TABLE_SECONDS = 50_000, 10.0
# The default `n_estimators` times the learning rate. It bounds the time if stopping comes late.
_MAX_TOTAL_SHRINKAGE = 16
_CLASSIFICATION_TREES: Params = {
    "min_samples_leaf": 40,
    "colsample_bytree": 0.3,
    "l2_regularization": 10.0,
}
_REGRESSION_TREES: Params = {"learning_rate": 0.1, "num_leaves": 24, "max_bins": 255}
_STATIONARY_ROUNDS = 100  # A model that is fitted only once can afford more.
_MAX_SEED = 2**31 - 1


@dataclass(eq=False, repr=False)
class BoostSettings(LearnerSettings):
    name = "boost"
    description = "gradient-boosted trees"
    display_name = "boosting, where each decision tree corrects those before it"
    probe = {"n_estimators": 5}
    sizes = ("n_estimators",)
    is_calibrated = True
    no_regression_reason = None

    n_estimators: Annotated[
        int,
        Ge(1),
        Le(_MAX_ROUNDS),
        doc("Boosting rounds; multiclass grows a tree per class in each."),
    ] = 50
    learning_rate: Annotated[float, Gt(0), Le(1), doc("The shrinkage of each tree.")] = 0.12
    num_leaves: Annotated[int, Ge(2), Le(4096), doc("The maximum leaves per tree.")] = 16
    min_samples_leaf: MinSamplesLeaf = 10
    max_features: MaxFeatures = 0.5
    l2_regularization: Annotated[
        float, Ge(0), Le(1e6), doc("The L2 penalty on the leaf values.")
    ] = 1.0
    max_bins: Annotated[int, Ge(2), Le(255), doc("The maximum bins per feature.")] = 63
    colsample_bytree: Annotated[
        float, Gt(0), Le(1), doc("The fraction of the features that each tree considers.")
    ] = 1.0
    splitter: Splitter = "best"
    categorical: Annotated[
        Literal["one-hot", "native"], doc("A split tests one category, or any subset of them.")
    ] = "one-hot"
    validation_fraction: Annotated[
        float, Ge(0), Le(0.5), doc("The latest rows' fraction for early stopping; 0 is off.")
    ] = 0.0
    refit_interval: Annotated[
        int, Ge(0), doc("The new rows between refits; 0 refits on every batch.")
    ] = 0

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        """The refit schedule is that of a single expert."""
        return () if method in ("gf", "online") else ("refit_interval",)

    @classmethod
    def check_installed(cls) -> None:
        import_lightgbm()

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if method == "gf" and keeps_history(profile):
            return _compute_history_defaults(profile)
        defaults = (
            compute_refit_defaults(profile) if method else {"n_estimators": _STATIONARY_ROUNDS}
        )
        return defaults | (_REGRESSION_TREES if profile.is_regression else {})

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        if method == "gf" and keeps_history(profile):
            return compute_refit_ranges(profile) | {
                "n_estimators": {"high": 600} | limit_tree_count(profile).get("n_estimators", {}),
                "num_leaves": {"high": 128},
                "categorical": {"choices": ["one-hot", "native"]},
                "window": make_log_range(*_compute_history_window_bounds(profile)),
                "refit_interval": make_log_range(1 + profile.rows // 100, 1 + profile.rows // 3),
                "colsample_bytree": make_log_range(0.1, 1.0),
                "validation_fraction": {"choices": [0.0, 0.2]},
                "splitter": {"choices": ["best", "random"]},
            }
        if method:
            return compute_refit_ranges(profile) | limit_tree_count(profile)
        return {"n_estimators": {"high": 5 * _STATIONARY_ROUNDS}}

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        """Cover noisy labels with little drift, autocorrelated labels, and fast drift."""
        regularized = {"n_estimators": 100, "learning_rate": 0.06, "min_samples_leaf": 50}
        regularized |= {"num_leaves": 12, "max_features": 0.3, "l2_regularization": 10.0}
        if not method:
            return [regularized]
        if method == "gf" and keeps_history(profile):
            return _compute_history_portfolio(profile)
        max_window, batch_size = (
            compute_max_window(profile),
            compute_refit_defaults(profile)["batch_size"],
        )
        large_batch, small_batch = min(max_window, 3 * batch_size), max(1, batch_size // 2)
        lagged = {
            "n_estimators": 40,
            "learning_rate": 0.05,
            "num_leaves": 56,
            "min_samples_leaf": 160,
        }
        lagged |= {
            "batch_size": min(max_window, 2 * batch_size),
            "window": min(max_window, 10 * batch_size),
        }
        return [
            regularized | {"batch_size": large_batch, "window": max_window},
            *([] if profile.label_delay else [lagged | {"label_lags": 4, "moving_average": 20}]),
            {
                "n_estimators": 25,
                "learning_rate": 0.2,
                "batch_size": small_batch,
                "window": large_batch,
            },
        ]

    def learner(self, context: Context) -> Learner[Matrix, Any]:
        return BoostLearner(self, context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        n_rounds, n_fits = self.n_estimators, 1.0  # The fits are per batch.
        if self.refit_interval:
            n_fits = min(1.0, batch_size / max(1, min(self.refit_interval, train_rows)))
        if self.validation_fraction:
            # Regression has less noise, and seldom stops early.
            shrinkage = _TYPICAL_TOTAL_SHRINKAGE if shape.classes > 1 else _MAX_TOTAL_SHRINKAGE
            n_rounds = min(n_rounds, _MIN_ROUNDS + int(shrinkage / self.learning_rate))
            n_fits += min(n_fits, 2 * batch_size / max(1.0, _REVALIDATION_FRACTION * train_rows))
        n_trees = n_rounds * (shape.classes if shape.classes > 2 else 1)
        n_leaves = min(self.num_leaves, max(2.0, train_rows / self.min_samples_leaf))
        depth = log2(n_leaves)
        sampled = min(1, _BINNING_SAMPLE_SIZE / max(1, train_rows))
        binning = 1e-8 * shape.features + shape.nonzeros * (3e-8 + 7e-8 * sampled)
        n_columns = self.colsample_bytree * shape.nonzeros
        histograms = train_rows * (3e-8 + depth * (3e-9 + 4e-10 * n_columns))
        splits = n_leaves * (3e-6 + 1e-8 * n_columns * min(self.max_bins, train_rows))
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=n_fits * (1e-3 + train_rows * binning + n_trees * (2e-5 + histograms + splits)),
            update=0.0,
            predict=1e-5 + 6e-9 * batch_size * n_trees * depth,
            expert_bytes=44.0 * n_trees * n_leaves,
            working_bytes=train_rows * (24.0 * shape.features + 16 * shape.classes)
            + 16.0 * n_leaves * self.max_bins * shape.features,
        )


def keeps_history(profile: DataProfile) -> bool:
    """Dated tables and numeric targets repay a long window, and drift slowly."""
    return profile.is_regression or any(block.switch == "calendar" for block in profile.derived)


def _compute_history_window_bounds(profile: DataProfile) -> tuple[int, int]:
    max_window = compute_max_window(
        replace(profile, rows=ceil(_HISTORY_WINDOW_FACTOR * profile.rows))
    )
    return 1 + max_window // 50, max_window


def _compute_history_defaults(profile: DataProfile) -> Params:
    trees: Params = {"validation_fraction": 0.2, "max_features": 1.0}
    trees |= {"colsample_bytree": 0.5} if profile.is_regression else _CLASSIFICATION_TREES
    max_seconds = _HISTORY_SECONDS
    if profile.rows >= _LARGE_TABLE_ROWS:
        max_seconds, trees["num_leaves"] = _LARGE_TABLE_SECONDS, 2 * BoostSettings.num_leaves
    for n_refits, learning_rate, window_fraction in _HISTORY_LEVELS:
        window = ceil(window_fraction * _compute_history_window_bounds(profile)[1])
        batch_size = min(window, max(_MIN_HISTORY_BATCH_SIZE, profile.rows // _HISTORY_BATCHES))
        trees |= {"learning_rate": learning_rate, "refit_interval": 1 + profile.rows // n_refits}
        trees["n_estimators"] = round(_MAX_TOTAL_SHRINKAGE / learning_rate)
        train_rows = min(window, profile.rows)
        cost = BoostSettings(**trees).cost(profile.shape, batch_size, train_rows)
        n_batches = (profile.rows - train_rows / 2) / batch_size
        if n_batches * (cost.train + cost.predict) <= max_seconds:
            break
    return trees | {"batch_size": batch_size, "window": window}


def _compute_history_portfolio(profile: DataProfile) -> list[Params]:
    """Cover noisy labels, additive effects, deep interactions, and fast drift."""
    defaults = _compute_history_defaults(profile)
    learning_rate, interval = 1.5 * defaults["learning_rate"], defaults["refit_interval"]
    # Where an entity's own history is the baseline, few corrections may be the best.
    near_constant = {"n_estimators": 15, "learning_rate": 0.03, "validation_fraction": 0.0}
    return [
        *([near_constant] if profile.target_defaults.get("target_baseline") == "entity" else []),
        {"splitter": "random", "learning_rate": learning_rate},
        # With few positives, early stopping is noisier than a fixed number of shallow trees.
        {"num_leaves": 8, "colsample_bytree": 0.6, "validation_fraction": 0.0}
        | {"n_estimators": round(_TYPICAL_TOTAL_SHRINKAGE / defaults["learning_rate"])},
        {"num_leaves": 64, "min_samples_leaf": 20, "learning_rate": learning_rate}
        | {"categorical": "native", "refit_interval": 3 * interval // 2},
        {"window": max(defaults["batch_size"], defaults["window"] // 6)}
        | {"refit_interval": interval // 3, "learning_rate": learning_rate},
    ]


@stateful("boost")
class BoostLearner(RefittedTrees[BoostSettings]):
    _categories: Annotated[tuple[tuple[int, int], ...], Range(0)]
    _is_stationary: bool
    _n_observed: int
    # The values of `_n_observed` from which a refit, and a new early stopping, are due.
    _next_fit: int
    _next_validation: int
    _n_rounds: Annotated[int, Range(0, _MAX_ROUNDS + 1)]  # Chosen by the last early stopping.

    def __init__(self, settings: BoostSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._categories = context.categories if settings.categorical == "native" else ()
        self._is_stationary = context.is_stationary
        self._n_observed = self._next_fit = self._next_validation = self._n_rounds = 0

    def observe(self, rows: Matrix, y: Targets) -> None:
        super().observe(rows, y)
        self._n_observed += len(y)

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: FlatTrees | None = None
    ) -> FlatTrees:
        if isinstance(previous, FlatTrees) and self._n_observed < self._next_fit:
            return previous
        self._next_fit = self._n_observed + min(self._settings.refit_interval, n_rows)
        return super().train(n_rows, weights)

    def _fit(self, X: Matrix, y: Targets, weights: Floats | None, classes: Codes) -> FlatTrees:
        X, columns = collapse_one_hot(X, self._categories)
        booster = self.train_booster(X, y, weights, len(classes), columns.categorical)
        return flatten_booster(booster, classes, columns)

    def _fit_regression(self, X: Matrix, y: Targets, weights: Floats | None) -> FlatTrees:
        return self._fit(X, y, weights, np.zeros(1, np.int32))

    def train_booster(
        self,
        X: Matrix,
        y: Targets,
        weights: Floats | None,
        n_classes: int,
        categorical: Sequence[int] = (),
    ) -> Any:
        """Return a `lightgbm.Booster`. `categorical` lists the columns of category codes."""
        lightgbm, settings = import_lightgbm(), self._settings
        params = _FIXED_PARAMS | {
            "objective": "multiclass" if n_classes > 2 else _OBJECTIVES[self._loss],
            "num_class": n_classes if n_classes > 2 else 1,
            "learning_rate": settings.learning_rate,
            "num_leaves": settings.num_leaves,
            # A small batch would otherwise have no split at all.
            "min_data_in_leaf": min(settings.min_samples_leaf, max(1, len(y) // 4)),
            "feature_fraction_bynode": settings.max_features,
            "feature_fraction": settings.colsample_bytree,
            "extra_trees": settings.splitter == "random",
            "lambda_l2": settings.l2_regularization,
            "max_bin": settings.max_bins,
            "seed": self._random.randint(_MAX_SEED),
        }
        dataset = lightgbm.Dataset(
            X, y, weight=weights, params=params, categorical_feature=list(categorical) or "auto"
        )
        n_rounds = self._choose_round_count(dataset, params, len(y))
        booster = lightgbm.Booster(params, dataset)
        for _ in range(n_rounds):
            booster.update()
        return booster

    def _choose_round_count(self, dataset: Any, params: Params, n_rows: int) -> int:
        """Stop early on the latest rows, unless that was done on much the same window."""
        settings = self._settings
        if not settings.validation_fraction:
            return settings.n_estimators
        n_validation = int(settings.validation_fraction * n_rows)
        if n_validation < _MIN_VALIDATION_ROWS:
            return min(settings.n_estimators, _MIN_ROUNDS)
        if self._n_observed < self._next_validation:
            return self._n_rounds
        # Rows without an order may be sorted by their target.
        rows = self._random.permutation(n_rows) if self._is_stationary else np.arange(n_rows)
        booster = import_lightgbm().Booster(params, dataset.subset(rows[:-n_validation]))
        booster.add_valid(dataset.subset(rows[-n_validation:]), "validation")
        best_count, best_loss = 0, np.inf
        for count in range(1, settings.n_estimators + 1):
            booster.update()
            if (loss := booster.eval_valid()[0][2]) < best_loss:
                best_count, best_loss = count, loss
            elif count - best_count >= _EARLY_STOPPING_ROUNDS:
                break
        min_rounds = max(_MIN_ROUNDS, round(_MIN_TOTAL_SHRINKAGE / settings.learning_rate))
        n_rounds = max(min_rounds, round(best_count / (1 - settings.validation_fraction)))
        self._n_rounds = min(settings.n_estimators, n_rounds)
        self._next_validation = self._n_observed + int(_REVALIDATION_FRACTION * n_rows)
        return self._n_rounds


def import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"boost needs LightGBM, which cannot load: {error}. Install OpenMP with "
            "`apt install libgomp1` or `brew install libomp`, or use the learner forest."
        ) from None
    return lightgbm
