"""The SVM learner: SMO on a sliding kernel matrix, or libsvm if that matrix would be too large."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, doc
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix, as_read_only, iter_slices
from tuner.core.state import Dims, Range, Transient, get_state, require, stateful
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, Targets, allocate_votes
from tuner.learners.recent import RecentRows, SavedTargets
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    Params,
    SearchSpaceEntries,
    make_log_range,
    round_to_two_digits,
)
from tuner.learners.svm.expert import SVMExpert, SVRExpert, build_constant_expert
from tuner.learners.svm.one_vs_one import predict_one_vs_one
from tuner.learners.svm.rbf_kernel import PANEL_WIDTHS, Panels, SparseRows, pack_batch, take_rows
from tuner.learners.svm.regression import fit_regressor, predict_values
from tuner.learners.svm.window import (
    Ring,
    allocate_ring,
    append_batch,
    fit_latest_rows,
    get_dense_rows,
)

MAX_GRAM_ROWS = 12_000  # The kernel matrix then takes 576 MB.

PackedBatch = tuple[SparseRows, Panels]
type Expert = SVMExpert | SVRExpert

_NO_WEIGHTS = as_read_only(np.empty(0))
_NO_SLOTS = np.empty(0, np.int64)
_NO_EXPERT = build_constant_expert(np.empty(0, np.int32))


@dataclass(eq=False, repr=False)
class SVMSettings(LearnerSettings):
    """A soft-margin SVM with an RBF kernel, equivalent to scikit-learn's `SVC` or `SVR`."""

    name = "svm"
    description = "SVM"
    display_name = "a support vector machine, which fits a smooth function to the rows"
    no_regression_reason = None

    C: Annotated[float, Ge(1e-12), Le(1e9), doc("Penalty on margin violations.")] = 6.0
    gamma: Annotated[float, Ge(1e-30), Le(1e12), doc("The kernel is exp(−gamma ‖u − v‖²).")] = 0.013
    epsilon: Annotated[
        float,
        Ge(0),
        Le(100),
        doc("Regression ignores errors below this many standard deviations of the target."),
    ] = 0.1

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if profile.is_images:  # The thesis's tuned values.
            return {"C": 115.0, "gamma": 0.012} if profile.name.startswith("norb") else {}
        return {"gamma": round_to_two_digits(float(np.clip(1 / profile.spread, 1e-20, 1e9)))}

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        if profile.is_images:
            return {}
        gamma = cls.defaults(profile, method)["gamma"]
        ranges = {"gamma": make_log_range(*map(round_to_two_digits, (gamma / 300, gamma * 10)))}
        if profile.is_regression:
            ranges |= {"C": make_log_range(0.1, 100.0), "epsilon": make_log_range(0.005, 0.5)}
        return ranges

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        """Long windows are best between concept drifts; a short one recovers fastest."""
        gamma = cls.defaults(profile, method).get("gamma", cls.gamma)
        if method == "gf" and profile.has_history and not profile.label_delay:
            smooth = {"gamma": round_to_two_digits(gamma / 10)}
            return [
                smooth | {"batch_size": 7, "window": 60, "C": 30.0, "label_lags": 1},
                smooth | {"window": 600, "C": 150.0, "label_lags": 4, "moving_average": 20},
            ]
        if not profile.is_images or method not in ("gf", "dwm"):
            return []
        common = {"gamma": 2 * gamma, "C": 10.0, "period": 10, "max_experts": 3}
        sizes = [(40, 3000), (5, 300), (10, 5000)] if method == "gf" else [(20, 3000), (5, 5000)]
        return [common | {"batch_size": batch, "window": window} for batch, window in sizes]

    def learner(self, context: Context) -> Learner[Any, Expert]:
        learner_class: Any = SlidingWindowSVM if context.window <= MAX_GRAM_ROWS else LibSVM
        return learner_class(float(self.C), float(self.gamma), float(self.epsilon), context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        n_vectors = min(train_rows, 2.4 * (train_rows * shape.classes / 2) ** 0.72)
        n_lanes = -(-batch_size // 8) * 8
        row_seconds = shape.nonzeros * max(n_lanes, 24) * 4.5e-11 + n_lanes * 1.2e-9
        n_pairs = shape.classes * (shape.classes - 1) / 2
        n_pair_rows = 2 * train_rows / max(2, shape.classes)
        # A warm start leaves work in proportion to the square root of the fraction of new rows.
        n_iterations = 2.5 * n_pair_rows * (min(batch_size, train_rows) / train_rows) ** 0.5
        solver_seconds = min(n_pairs, train_rows**2) * (
            5e-7 + n_iterations * (6e-8 + 5e-10 * n_pair_rows) + 1e-10 * n_pair_rows**2
        )
        if shape.classes == 1:  # Regression: one problem, where most rows are support vectors.
            n_vectors, new_fraction = 0.8 * train_rows, min(1, batch_size / train_rows)
            n_iterations = 2.4 * train_rows * min(self.C, 1e3) ** 0.7 * new_fraction**0.2
            solver_seconds = 4e-5 + n_iterations * (6e-8 + 5e-10 * train_rows)
        observe = 6e-6 + 1e-9 * batch_size * shape.features + train_rows * row_seconds
        gram_bytes = 4.0 * train_rows**2
        if train_rows > MAX_GRAM_ROWS:
            observe, gram_bytes = 0.0, 2e8 + 8.0 * train_rows * shape.features
            solver_seconds = (
                1.2e-9 * train_rows * n_vectors * (20 + shape.features) / shape.classes**0.5
            )
        return Cost(
            observe=observe,
            train=6e-6 + solver_seconds + 1e-9 * n_vectors * shape.nonzeros,
            update=0.0,
            predict=2e-6 + n_vectors * (row_seconds + n_lanes * shape.classes * 1.5e-10),
            expert_bytes=8 * n_vectors * (shape.nonzeros + shape.classes),
            working_bytes=gram_bytes + 12.0 * (train_rows + batch_size) * shape.features,
        )


def _allocate_workspace(n_rows: int) -> tuple[Matrix, Any]:
    return np.empty((n_rows, PANEL_WIDTHS[-1]), np.float32), np.empty(n_rows, np.int64)


@stateful(None)
class _BaseSVM(Learner[PackedBatch, Expert]):
    _C: Annotated[float, Range(0, math.inf)]
    _gamma: Annotated[float, Range(0, math.inf)]
    _epsilon: Annotated[float | None, Range(0, math.inf)]  # None for classification.
    # Each class code's rank among the sorted labels, by which SVC breaks ties. Empty on a stream.
    _class_ranks: Annotated[NDArray[np.int64], Dims(None)]
    _workspace: Transient[tuple[Matrix, Any]] = _allocate_workspace(0)

    def __init__(self, C: float, gamma: float, epsilon: float, context: Context) -> None:
        self._C, self._gamma = C, gamma
        self._epsilon = epsilon if context.is_regression else None
        self._class_ranks = np.argsort(np.argsort(context.labels if context.is_stationary else []))

    @property
    def expert_types(self) -> tuple[type, ...]:  # type: ignore[override]
        return (SVMExpert if self._epsilon is None else SVRExpert,)

    def prepare(self, X: Matrix) -> PackedBatch:
        return pack_batch(X)

    def predict(self, experts: Sequence[Expert], rows: PackedBatch) -> Targets:
        if self._epsilon is not None:
            return self.predict_votes(experts, rows, 1)[1][:, :, 0]
        return self.predict_votes(experts, rows, 0)[0]

    def predict_votes(
        self, experts: Sequence[Expert], rows: PackedBatch, n_classes: int
    ) -> tuple[Codes, Floats]:
        sparse, panels = rows
        votes, scores = outputs = allocate_votes(len(experts), len(sparse[0]), n_classes)
        for index, expert in enumerate(experts):
            if isinstance(expert, SVRExpert):
                votes[index] = 0
                if n_classes:
                    function = expert.vectors, expert.coefficients, expert.bias
                    workspace = self._get_workspace(len(expert.coefficients))
                    predict_values(*function, panels, self._gamma, workspace, scores[index])
                continue
            vectors, _, classes, _, _, _ = model = expert.model
            workspace = self._get_workspace(len(vectors[0]) + 2 * len(classes))
            predict_one_vs_one(
                model, panels, self._gamma, self._class_ranks, workspace, outputs, index
            )
        return outputs

    def _get_workspace(self, n_rows: int) -> tuple[Matrix, Any]:
        if n_rows > len(self._workspace[1]):
            self._workspace = _allocate_workspace(2 * n_rows)
        return self._workspace


@stateful("svm")
class SlidingWindowSVM(_BaseSVM):
    """Keeps the window's kernel matrix, so only the kernel values of new rows are computed."""

    _window: Annotated[int, Range(1, MAX_GRAM_ROWS + 1)]
    _n_seen: Annotated[int, Range(0, 2**62)]
    _batch_size: Annotated[int, Range(1, "_window + 1")]
    # The window's rows and labels are saved instead of `_ring`, which is rebuilt on first use.
    _saved_rows: (
        tuple[
            Annotated[Matrix, Dims("min(_n_seen, _window)", "n_features")],
            Annotated[SavedTargets, Dims("min(_n_seen, _window)")],
        ]
        | None
    )
    _ring: Transient[Ring | None] = None

    def __init__(self, C: float, gamma: float, epsilon: float, context: Context) -> None:
        super().__init__(C, gamma, epsilon, context)
        self._window = context.window
        self._n_seen = 0
        self._batch_size = 1
        self._saved_rows = None

    def __getstate__(self) -> dict[str, Any]:
        if self._ring is None:
            return get_state(self)
        return get_state(self) | {"_saved_rows": get_dense_rows(self._ring, self._n_seen)}

    def validate_state(self, sizes: dict[str, Any]) -> None:
        require(self._saved_rows or not self._n_seen, "_saved_rows", "is required if _n_seen > 0")
        if self._saved_rows:
            y = self._saved_rows[1]
            is_valid = (y.dtype.kind == "i") == (self._epsilon is None) and np.isfinite(y).all()
            require(is_valid, "_saved_rows", "must have finite targets of the task's dtype")

    def observe(self, rows: PackedBatch, y: Targets) -> None:
        if len(y) > self._window:
            raise ValueError(f"A batch of {len(y)} rows exceeds the SVM's window={self._window}.")
        sparse, panels = rows
        if self._saved_rows:
            self._restore_ring(*self._saved_rows)
        if self._ring is None:
            self._ring = allocate_ring(self._window, panels.shape[1] - 1, y.dtype)
        append_batch(self._ring, self._n_seen, sparse, panels, y, self._gamma)
        self._n_seen, self._batch_size = self._n_seen + len(y), len(y)

    def _restore_ring(self, X: Matrix, y: Targets) -> None:
        """Replay the same batches, since rounding depends on which of two rows was in the panel."""
        ring = allocate_ring(self._window, X.shape[1], y.dtype)
        # Zeros replace the evicted rows of the oldest batch, and are evicted in turn.
        n_evicted = min(-len(y) % self._batch_size, self._n_seen - len(y))
        X = as_read_only(np.pad(X, ((n_evicted, 0), (0, 0))))
        y = as_read_only(np.pad(y, (n_evicted, 0)))
        for batch in iter_slices(len(y), self._batch_size):
            n_seen = self._n_seen - len(y) + batch.start
            append_batch(ring, n_seen, *pack_batch(X[batch]), y[batch], self._gamma)
        self._ring, self._saved_rows = ring, None

    def train(self, n_rows: int, weights: Floats | None = None, previous: Any = None) -> Expert:
        if n_rows > self._n_seen or n_rows > self._window:
            raise ValueError(f"n_rows={n_rows} exceeds the number of rows in the SVM's window.")
        if self._saved_rows:
            self._restore_ring(*self._saved_rows)
        if self._epsilon is not None and self._ring is not None:
            bounds = self._C * (np.ones(n_rows) if weights is None else weights)
            return fit_regressor(self._ring, self._n_seen, bounds, self._epsilon, previous)
        previous = previous or _NO_EXPERT
        weights = _NO_WEIGHTS if weights is None else as_read_only(weights)
        model = fit_latest_rows(
            self._ring, self._n_seen, n_rows, self._C, weights, previous.model, previous.n_seen
        )
        return SVMExpert(model, self._n_seen)


@stateful("svm.libsvm")
class LibSVM(_BaseSVM):
    """Trains with libsvm, which computes kernel rows on demand. Prediction uses our kernels."""

    _recent_rows: RecentRows

    def __init__(self, C: float, gamma: float, epsilon: float, context: Context) -> None:
        super().__init__(C, gamma, epsilon, context)
        self._recent_rows = RecentRows(context.window)

    def prepare(self, X: Matrix) -> Any:
        return X  # Packing the training rows would triple their memory.

    def predict_votes(
        self, experts: Sequence[Expert], rows: Any, n_classes: int
    ) -> tuple[Codes, Floats]:
        return super().predict_votes(experts, pack_batch(rows), n_classes)

    def observe(self, rows: Any, y: Targets) -> None:
        self._recent_rows.add(rows, y)

    def train(self, n_rows: int, weights: Floats | None = None, previous: Any = None) -> Expert:
        from sklearn.svm import SVC, SVR

        X, y = self._recent_rows.get_latest(n_rows)
        if weights is not None:  # SVC's list of support vectors is wrong with zero weights.
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        if self._epsilon is not None:
            svr = SVR(C=self._C, gamma=self._gamma, epsilon=self._epsilon).fit(X, y, weights)
            vectors, bias = _pack_vectors(X[svr.support_]), float(svr.intercept_[0])
            return SVRExpert(vectors, _NO_SLOTS, svr.dual_coef_[0].copy(), bias)
        if (y == y[0]).all():
            return build_constant_expert(y[:1].copy())
        svc = SVC(C=self._C, gamma=self._gamma).fit(X, y, sample_weight=weights)
        vectors = _pack_vectors(X[svc.support_])
        sign = -1.0 if len(svc.classes_) == 2 else 1.0  # scikit-learn flips a binary problem.
        starts = np.append(0, np.cumsum(svc.n_support_, dtype=np.int64))
        coefficients, biases = np.ascontiguousarray(sign * svc.dual_coef_), sign * svc.intercept_
        return SVMExpert((vectors, _NO_SLOTS, svc.classes_, starts, coefficients, biases))


def _pack_vectors(X: Matrix) -> SparseRows:
    if not len(X):  # All targets are within epsilon of the bias.
        return _NO_EXPERT.model[0]
    return take_rows(pack_batch(as_read_only(X))[0], np.arange(len(X)))
