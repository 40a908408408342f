"""Extremely randomized trees (Geurts, Ernst and Wehenkel, 2006).

scikit-learn grows them on each window. The `online` method uses `OnlineForest` instead.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil, log2
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Gt, Le, doc

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.stages import Stage
from tuner.core.state import (
    stateful,
)
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, Targets
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    Params,
    SearchSpaceEntries,
    round_to_two_digits,
)
from tuner.learners.trees.flat import FlatTrees
from tuner.learners.trees.growth import NODE, GrowthParams
from tuner.learners.trees.online import OnlineForest
from tuner.learners.trees.refitted import (
    MaxFeatures,
    MinSamplesLeaf,
    RefittedTrees,
    Splitter,
    compute_max_window,
    compute_refit_defaults,
    compute_refit_ranges,
    compute_window_range,
    limit_tree_count,
    set_leaf_medians,
)

# Below this fraction of nonzero cells, scikit-learn's sparse splitter is faster.
_SPARSE_DENSITY = 0.03
# The squared error of one-hot labels is the Gini impurity, and a regressor skips 0.3 ms of label
# validation. With more classes than this, the one-hot labels cost more than that saves.
_MAX_REGRESSOR_CLASSES = 10
# Rounding leaves a pure node with a tiny impurity, which must not cause a split.
_MIN_GAIN = 1e-13
_STATIONARY_TREES = 100  # A model that is fitted only once can afford more.
# By default a split considers this many times the square root of the number of features.
_FEATURES_PER_ROOT = 1.5
_REGRESSION_MAX_FEATURES = 0.6
_ONLINE_REGRESSION_DEFAULTS = {"half_life": 2048, "n_estimators": 20}
# A long window costs the online forest only memory, since the half-life does the forgetting.
_ONLINE_WINDOW = 30_000
_ONLINE = "online"


@dataclass(eq=False, repr=False)
class ForestSettings(LearnerSettings):
    name = "forest"
    description = "extremely randomized trees"
    display_name = "a forest of randomized decision trees"
    no_regression_reason = None
    probe = {"n_estimators": 5}
    sizes = ("n_estimators",)
    variants = {"half_life": (4, 16, 64, 256, 1024, 4096, 16384)}

    n_estimators: Annotated[int, Ge(1), Le(10_000), doc("The number of trees.")] = 30
    min_samples_leaf: MinSamplesLeaf = 2
    max_features: MaxFeatures = 0.3
    max_samples: Annotated[
        float, Gt(0), Le(1), doc("The fraction of the rows that each tree is grown on.")
    ] = 1.0
    splitter: Splitter = "random"
    half_life: Annotated[
        int, Ge(1), Le(10**9), doc("The half-life of a row's weight, in rows.")
    ] = 1024
    smoothing: Annotated[
        float, Ge(1e-6), Le(1e6), doc("The weight of a node's parent as its prior, in rows.")
    ] = 0.3
    min_samples_split: Annotated[
        int, Ge(2), Le(100_000), doc("The minimum number of rows to split a leaf.")
    ] = 6
    n_candidates: Annotated[
        int, Ge(1), Le(1000), doc("The number of random candidate splits per node.")
    ] = 16

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        if method == _ONLINE:
            return "min_samples_leaf", "max_features", "max_samples", "splitter"
        return "half_life", "smoothing", "min_samples_split", "n_candidates"

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if method == _ONLINE:
            window = {"window": min(_ONLINE_WINDOW, compute_max_window(profile))}
            return window | (_ONLINE_REGRESSION_DEFAULTS if profile.is_regression else {})
        fraction = min(1.0, _FEATURES_PER_ROOT / max(1, profile.shape.features) ** 0.5)
        if profile.is_regression:
            fraction = max(fraction, _REGRESSION_MAX_FEATURES)
        defaults = (
            compute_refit_defaults(profile) if method else {"n_estimators": _STATIONARY_TREES}
        )
        return defaults | {"max_features": round_to_two_digits(fraction)}

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        if method == _ONLINE:
            return {"window": compute_window_range(profile)} | limit_tree_count(profile)
        ranges = {
            "max_features": {
                "low": round_to_two_digits(cls.defaults(profile, method)["max_features"] / 4)
            }
        }
        if method:
            return ranges | compute_refit_ranges(profile)
        return ranges | {"n_estimators": {"high": 3 * _STATIONARY_TREES}}

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        """Cover autocorrelated labels, noisy labels, and periodic labels."""
        if method != _ONLINE:
            return []
        short_half_life = 16 + profile.label_delay // 2
        small = {"window": 800, "n_estimators": 20, "n_candidates": 8, "label_lags": 4}
        without_delay: list[Params] = [
            {"label_lags": 2, "moving_average": 20},
            small | {"half_life": 8, "smoothing": 0.05, "moving_average": 1},
        ]
        return [
            {"half_life": short_half_life, "smoothing": 1.0},
            {"half_life": 16384, "smoothing": 10.0, "min_samples_split": 30},
            *([] if profile.label_delay else without_delay),
        ]

    def build_online_stage(self, context: Context, variants: Sequence[Params]) -> Stage[Any]:
        half_lives = [self.half_life, *(variant["half_life"] for variant in variants)]
        splits = int(self.min_samples_split), int(self.n_candidates)
        params = GrowthParams(
            int(context.window),
            *splits,
            float(self.smoothing),
            int(context.seed),
            context.is_regression,
            context.loss == "absolute",
        )
        return OnlineForest(self.n_estimators, half_lives, params)

    def estimate_online_cost(
        self, shape: DataShape, window: int, variants: Sequence[Params]
    ) -> tuple[float, float]:
        n_half_lives = 1 + len(variants)
        depth = log2(2 + window / self.min_samples_split)
        splitting = self.n_candidates * (6e-8 / self.min_samples_split**0.5 + 1e-9 * depth)
        counting = n_half_lives * (6e-9 * depth + 1.2e-8 * shape.classes)
        seconds = self.n_estimators * (5e-8 * depth + splitting + counting) + 1e-9 * shape.features
        # The node capacity of a tree on random labels. Most streams need half as many.
        n_nodes = 4.0 * window / self.min_samples_split**0.75
        tree_bytes = 8 * window + n_nodes * (NODE.itemsize + 4 * n_half_lives * shape.classes)
        return seconds, 8.0 * window * shape.features + self.n_estimators * tree_bytes

    def learner(self, context: Context) -> Learner[Matrix, Any]:
        return ForestLearner(self, context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        rows = self.max_samples * train_rows
        depth = max(1.0, log2(max(1.0, rows / self.min_samples_leaf)))
        n_split_features = max(1.0, self.max_features * shape.features)
        per_row = (
            2e-8
            + 3e-9 * shape.classes
            + n_split_features * (7e-9 if self.splitter == "random" else 4e-8)
        )
        n_nodes = self.n_estimators * max(1.0, rows / self.min_samples_leaf)
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=3e-9 * train_rows * shape.features
            + self.n_estimators * (1.3e-4 + rows * depth * per_row),
            update=0.0,
            predict=8e-6 + 8e-9 * batch_size * self.n_estimators * depth,
            expert_bytes=28.0 * n_nodes,
            working_bytes=16.0 * train_rows * shape.features + n_nodes * (96 + 8 * shape.classes),
        )


@stateful("forest")
class ForestLearner(RefittedTrees[ForestSettings]):
    def _fit(self, X: Matrix, y: Codes, weights: Floats | None, classes: Codes) -> FlatTrees:
        target = np.eye(len(classes))[y] if len(classes) <= _MAX_REGRESSOR_CLASSES else y
        return FlatTrees.from_sklearn(self._grow_trees(X, target, weights), classes)

    def _fit_regression(self, X: Matrix, y: Targets, weights: Floats | None) -> FlatTrees:
        trees = self._grow_trees(X, y.astype(np.float64), weights)
        for tree in trees if self._loss == "absolute" else ():
            set_leaf_medians(tree, X, y, weights)
        return FlatTrees.from_sklearn_regressors(trees)

    def _grow_trees(self, X: Matrix, target: Targets, weights: Floats | None) -> list[Any]:
        """Return scikit-learn `tree_` objects: regression trees unless `target` holds codes."""
        from scipy.sparse import csc_array
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        settings = self._settings
        is_sparse = np.count_nonzero(X) < _SPARSE_DENSITY * X.size
        columns = csc_array(X) if is_sparse else np.asfortranarray(X)
        tree_class = DecisionTreeRegressor if target.dtype.kind == "f" else DecisionTreeClassifier
        # Refitting one estimator avoids the cloning and validation of scikit-learn's forests.
        tree = tree_class(
            splitter=settings.splitter,
            min_samples_leaf=settings.min_samples_leaf,
            max_features=float(settings.max_features),
            min_impurity_decrease=_MIN_GAIN,
            random_state=self._random,
        )
        with config_context(skip_parameter_validation=True, assume_finite=True):
            return [
                tree.fit(
                    columns, target, self._subsample_weights(weights, len(X)), check_input=False
                ).tree_
                for _ in range(settings.n_estimators)
            ]

    def _subsample_weights(self, weights: Floats | None, n_rows: int) -> Floats | None:
        """Return `weights` with zeros for the rows that one tree leaves out."""
        n_drawn = ceil(self._settings.max_samples * n_rows)
        if n_drawn == n_rows:
            return weights
        drawn = self._random.permutation(n_rows)[:n_drawn]
        sampled = np.zeros(n_rows)
        sampled[drawn] = 1.0 if weights is None else weights[drawn]
        return sampled
