"""The parameters and the cost model of `knn`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, doc

from tuner.learners.base import Context, Cost, Learner, LearnerSettings
from tuner.learners.knn.distances import BLOCK
from tuner.learners.knn.model import KNNModel
from tuner.learners.rowwise import RowwiseLearner
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    Params,
    SearchSpaceEntries,
    make_log_range,
)

# Seconds per ring element on the reference core, in and out of the cache, and the cache's size.
_CELL_SECONDS, _UNCACHED_CELL_SECONDS, _CACHED_CELLS = 5e-11, 1e-10, 300_000
# Lower bounds on the window, in ring elements and in rows, however long the stream is.
_MIN_CELL_BUDGET, _MIN_WINDOW = 100_000, 400
# Beyond this delay all rows are about equally stale, and a longer one only postpones learning.
_MAX_METRIC_DELAY = 1000


@dataclass(eq=False, repr=False)
class KNNSettings(LearnerSettings):
    name = "knn"
    description = "nearest neighbors with a learned metric"
    display_name = "nearest neighbors, which answer as the most similar rows did"
    no_regression_reason = None
    probe = {"metric_window": 200}
    variants = {"window": (30, 200, 1000, 5000), "k": (4, 16, 48)}
    sizes = ("window", "metric_window")

    k: Annotated[int, Ge(1), Le(1000), doc("The number of neighbors that vote.")] = 16
    distance: Annotated[
        Literal["manhattan", "euclidean"], doc("Sums absolute or squared differences.")
    ] = "manhattan"
    learning_rate: Annotated[
        float, Ge(0), Le(1), doc("The metric's learning rate; 0 keeps the feature weights equal.")
    ] = 0.01
    metric_window: Annotated[
        int, Ge(2), Le(100_000), doc("The sliding window for metric learning.")
    ] = 500
    metric_delay: Annotated[
        int, Ge(0), Le(100_000), doc("Recent rows that metric learning skips, as under a delay.")
    ] = 0

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if method != "online":
            return {}
        window = _compute_window(profile, 1, max_rows=5000)
        return {
            "window": window,
            "metric_window": min(window // 4, 1000),
            "metric_delay": min(profile.label_delay, _MAX_METRIC_DELAY),
        }

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        if method != "online":
            return {}
        max_window = _compute_window(profile, 4, max_rows=50_000)
        return {
            "window": make_log_range(100, max_window),
            "metric_window": make_log_range(100, min(max_window, 2000)),
        }

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        if method != "online":
            return []
        long_window = _compute_window(profile, 2, max_rows=50_000)
        slow_drift = {"window": long_window, "metric_window": min(long_window // 4, 2000)}
        fast_drift = {"window": 400, "metric_window": 200, "learning_rate": 0.03}
        return [
            fast_drift | {"label_lags": 0 if profile.label_delay else 3},
            slow_drift | {"distance": "euclidean", "k": 8},
            {"k": 64, "learning_rate": 0.004},
            {"moving_average": 20},
        ]

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        return () if method == "online" else ("metric_delay",)

    @classmethod
    def is_incremental(cls) -> bool:
        """It updates row by row, but has a `window` like the learners that are refitted."""
        return False

    def learner(self, context: Context) -> Learner[Any, Any]:
        return RowwiseLearner(self, context)

    def build_expert(self, context: Context) -> KNNModel:
        return self._build_model(context, [], None)

    def build_online_stage(self, context: Context, variants: Sequence[Params]) -> KNNModel:
        return self._build_model(context, variants, int(self.metric_delay))

    def estimate_online_cost(
        self, shape: DataShape, window: int, variants: Sequence[Params]
    ) -> tuple[float, float]:
        windows, ks = zip(*self._list_variants(window, variants), strict=True)
        seconds = self._estimate_update_seconds(shape, self.metric_window)
        seconds += _estimate_query_seconds(shape, max(windows), max(ks))
        seconds += sum(5e-9 * k + 3e-9 * shape.classes for k in ks)
        return seconds, _estimate_bytes(shape, max(*windows, self.metric_window))

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        update_seconds = self._estimate_update_seconds(shape, min(self.metric_window, train_rows))
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=1.5e-4 + train_rows * (update_seconds + 1.5e-8 * shape.features),
            update=1e-5 + batch_size * update_seconds,
            predict=6e-6 + batch_size * _estimate_query_seconds(shape, train_rows, self.k),
            expert_bytes=2 * _estimate_bytes(shape, train_rows),
            working_bytes=3 * _estimate_bytes(shape, train_rows),
        )

    def _list_variants(self, window: int, variants: Sequence[Params]) -> list[tuple[int, int]]:
        return [
            (overrides.get("window", window), overrides.get("k", self.k))
            for overrides in ({}, *variants)
        ]

    def _build_model(
        self, context: Context, variants: Sequence[Params], metric_delay: int | None
    ) -> KNNModel:
        return KNNModel(
            context.loss,
            self._list_variants(context.window, variants),
            self.distance == "euclidean",
            float(self.learning_rate),
            int(self.metric_window),
            metric_delay,
        )

    def _estimate_update_seconds(self, shape: DataShape, n_rows: int) -> float:
        store_seconds = 1e-7 + 5e-9 * shape.features
        return store_seconds + (store_seconds + 1.7 * _estimate_scan_seconds(shape, n_rows)) * bool(
            self.learning_rate
        )


def _compute_window(profile: DataProfile, seconds: float, max_rows: int) -> int:
    """Return a rounded window that the stream can fill, and whose scans total about `seconds`."""
    cells = seconds * max(1 / (_CELL_SECONDS * max(profile.rows, 1)), _MIN_CELL_BUDGET)
    rows = min(cells / max(profile.shape.features, 1), 2 * profile.rows, max_rows)
    return max(_MIN_WINDOW, int(float(f"{rows:.1g}")))


def _estimate_scan_seconds(shape: DataShape, n_rows: int) -> float:
    cells = (n_rows + BLOCK) * (shape.features + 4)
    return cells * (_CELL_SECONDS if cells < _CACHED_CELLS else _UNCACHED_CELL_SECONDS)


def _estimate_query_seconds(shape: DataShape, n_rows: int, k: int) -> float:
    k = min(k, n_rows)
    return (
        2e-7
        + 4e-9 * shape.features
        + k * (6e-8 + 6e-10 * k)
        + _estimate_scan_seconds(shape, n_rows)
    )


def _estimate_bytes(shape: DataShape, n_rows: int) -> float:
    return 4.0 * (n_rows + BLOCK) * (shape.features + 20)
