"""A decision tree with scikit-learn's entropy criterion, in place of C4.5, or a regression tree."""

from dataclasses import dataclass
from math import log2
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le, doc

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.state import (
    stateful,
)
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, Targets
from tuner.learners.settings import DataProfile, DataShape, Params
from tuner.learners.trees.entropy import grow_tree, has_32_bit_cell_ids
from tuner.learners.trees.flat import FlatTrees
from tuner.learners.trees.refitted import (
    MaxFeatures,
    MinSamplesLeaf,
    RefittedTrees,
    set_leaf_medians,
)


@dataclass(eq=False, repr=False)
class TreeSettings(LearnerSettings):
    name = "tree"
    description = "entropy tree"
    display_name = "a decision tree, which asks about one column after another"
    no_regression_reason = None

    max_depth: Annotated[int, Ge(1), Le(10_000), doc("The maximum depth.")] = 64
    min_samples_leaf: MinSamplesLeaf = 1
    max_features: MaxFeatures = 1.0
    grower: Annotated[
        Literal["compiled", "scikit-learn"],
        doc("The implementation. They differ in speed and in random tie-breaking."),
    ] = "scikit-learn"

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if profile.is_regression:  # The compiled grower has only the entropy criterion.
            return {"grower": "scikit-learn", "min_samples_leaf": 5}
        return {"grower": "compiled"}

    def learner(self, context: Context) -> Learner[Matrix, Any]:
        return TreeLearner(self, context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        depth = min(self.max_depth, max(1.0, log2(train_rows / self.min_samples_leaf) - 3))
        per_row = self.max_features * (4e-9 * shape.features + 3.5e-8 * shape.nonzeros)
        train, bytes_per_cell = 3e-4 + train_rows * depth * per_row, 12.0
        if self.grower == "compiled":
            per_row = 1.5e-9 * shape.features + shape.nonzeros * (1.2e-8 + 5e-9 * depth)
            train, bytes_per_cell = 1e-4 + train_rows * per_row, 24.0
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=train,
            update=0.0,
            predict=6e-6 + 3e-8 * batch_size,
            expert_bytes=train_rows * (64.0 + 8 * shape.classes),
            working_bytes=bytes_per_cell * train_rows * shape.features,
        )


@stateful("tree")
class TreeLearner(RefittedTrees[TreeSettings]):
    def _fit(self, X: Matrix, y: Codes, weights: Floats | None, classes: Codes) -> FlatTrees:
        settings = self._settings
        if settings.grower == "compiled" and has_32_bit_cell_ids(X):
            max_features = max(1, int(settings.max_features * X.shape[1]))
            limits = int(settings.max_depth), int(settings.min_samples_leaf), max_features
            weights = np.ones(len(y)) if weights is None else np.array(weights, np.float64)
            tree = grow_tree(X, y, weights, limits, self._random.randint(2**31 - 1))
        else:
            tree = self._grow_with_sklearn(X, y, weights)
        return FlatTrees.from_sklearn([tree], classes)

    def _fit_regression(self, X: Matrix, y: Targets, weights: Floats | None) -> FlatTrees:
        tree = self._grow_with_sklearn(X, y, weights)
        if self._loss == "absolute":
            set_leaf_medians(tree, X, y, weights)
        return FlatTrees.from_sklearn_regressors([tree])

    def _grow_with_sklearn(self, X: Matrix, y: Targets, weights: Floats | None) -> Any:
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        is_regression = self._loss != "log"
        tree = (DecisionTreeRegressor if is_regression else DecisionTreeClassifier)(
            criterion="squared_error" if is_regression else "entropy",
            max_depth=self._settings.max_depth,
            min_samples_leaf=self._settings.min_samples_leaf,
            max_features=float(self._settings.max_features),
            random_state=self._random,
        )
        # The rows are validated float32, and validating them again costs more than a small tree.
        with config_context(skip_parameter_validation=True, assume_finite=True):
            tree.fit(X, y, sample_weight=weights, check_input=False)
        return tree.tree_
