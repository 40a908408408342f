"""A stream model on encoded rows: the one implementation behind searches, runs and estimators."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.core.batch import Batch
from tuner.core.clock import LabelClock
from tuner.core.delay import Counts, Delay
from tuner.core.label_buffer import LabelBuffer
from tuner.core.stages import Stage
from tuner.core.state import Bind, Range, Transient, require, stateful
from tuner.ensembles.base import Method, Votes
from tuner.ensembles.calibration import ADAPTATION
from tuner.ensembles.stacking import BlendSettings
from tuner.learners.base import Context
from tuner.learners.settings import Params
from tuner.pipeline.graph import FeatureGraph
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.scheduler import LabelScheduler, Node, RunNode, get_batch_sizes
from tuner.pipeline.task import Predictions, Task


class _Query(NamedTuple):
    """A single row that has been predicted, and is likely to be the next one to learn."""

    row: bytes
    inputs: list[Matrix]
    predictions: Predictions
    n_outputs: int


_get_batch_size = attrgetter("batch_size")
_SIZES = Bind(
    source_widths="self._get_source_widths(n_features)",
    n_classes="task.n_outputs",
    label_dtype="task.dtype",
)


@stateful("pipeline")
class Pipeline:
    """Feature stages feed members, whose outputs the task calibrates and turns into predictions.

    A single member may run `variants` beside it. Several members make a blend.
    """

    task: Task
    is_blend: bool
    # The optional features that some member has on.
    switches: tuple[str, ...]
    # Source 0 is the prepared row. Each feature node adds a source, and then each calibrator.
    features: Annotated[list[Node], _SIZES]
    members: Annotated[list[Node], _SIZES]
    calibrators: Annotated[list[Node], _SIZES]
    scheduler: Annotated[LabelScheduler, _SIZES]
    # The sum and the number of the sample weights that were given.
    weight_total: Annotated[float, Range(0)]
    n_weighted: Annotated[int, Range(0, "self.clock.n_labeled + 1")]
    _last_query: Transient[_Query | None] = None

    def __init__(
        self,
        configs: Sequence[MemberConfig],
        context: Context,
        task: Task,
        delay: Delay = 0,
        variants: Sequence[Params] = (),
        blend: BlendSettings | None = None,
    ) -> None:
        self.task, self.is_blend, self.switches = task, blend is not None, collect_switches(configs)
        self.weight_total, self.n_weighted = 0.0, 0
        context = task.complete_context(context, self.is_blend)
        graph = FeatureGraph(context)
        passes = group_shared_passes(configs) if blend else [(configs[0], variants)]
        self.members = [task.build_member(graph, *shared_pass) for shared_pass in passes]
        self.features = graph.nodes
        stacking = blend or BlendSettings(adaptation=ADAPTATION)
        stages = task.build_calibrators(context, len(configs), 1 + len(variants), stacking)
        self.calibrators = [Node(s, i) for i, s in enumerate(stages, len(self.features) + 1)]
        self.scheduler = LabelScheduler(self.nodes, delay, task.dtype)

    def validate_state(self, sizes: dict[str, Any]) -> None:
        first = len(self.features) + 1
        for node in self.members:
            is_valid = isinstance(node.stage, Method) and node.stage.batch_size == node.batch_size
            require(is_valid and node.source < first, "members", "must be methods on features")
        for source, node in enumerate(self.calibrators, first):
            require(node.source == source, "calibrators", "must each have a separate source")
        is_valid = self.task.are_valid_calibrators([node.stage for node in self.calibrators])
        require(is_valid, "calibrators", "must be those of the task")
        expected = get_batch_sizes(self.nodes)
        require(self.scheduler.batch_sizes == expected, "scheduler", "must match the nodes")

    @property
    def nodes(self) -> list[Node]:
        return [*self.features, *self.members, *self.calibrators]

    @property
    def clock(self) -> LabelClock:
        return self.scheduler.clock

    @property
    def buffer(self) -> LabelBuffer:
        return self.scheduler.buffer

    @property
    def batch_size(self) -> int:
        """The minimum number of labeled rows from which it can predict."""
        return min(map(_get_batch_size, self.members))

    def get_expert_ids(self) -> list[int]:
        method: Any = self.members[0].stage
        return [] if self.is_blend else method.get_member_ids()

    def clear_cache(self) -> None:
        """Forget the latest prediction, after a change to the task's decision rule."""
        self._last_query = None

    def replace_members(self, stage: Stage[Votes]) -> None:
        """Replace all members of an untrained blend, and their features, by one stage."""
        self.features, self.members = [], [Node(stage, 0, self.batch_size)]
        self.calibrators = [Node(self.calibrators[0].stage, 1)]
        self.scheduler = LabelScheduler(self.nodes, self.clock.delay, self.task.dtype)

    def find_frontier(self, rows: Batch, now: np.datetime64 | None = None) -> np.datetime64 | None:
        """Return the frontier for `iter_released`. `now` defaults to the latest label time."""
        return self.buffer.find_frontier(rows, self.clock.delay, now)

    def iter_released(
        self, batches: Iterable[Batch], frontier: np.datetime64 | None
    ) -> Iterator[Batch]:
        """Take a deployed model's labeled rows, and yield those to give to `predict_and_update`."""
        return self.buffer.iter_released(batches, self.clock.delay, frontier)

    def predict_and_update(self, batch: Batch) -> Predictions:
        """Predict a stream's next rows in order, and learn each label when it arrives."""
        if batch.label_times is not None and len(batch):
            events, is_original = self.buffer.interleave(batch, self.clock.delay)
            return self.predict_and_update(events).take(is_original)
        query, self._last_query = self._last_query, None
        clock, batch = self.scheduler.clock, self.task.prepare(batch)
        n_labeled, n_classes = clock.n_labeled, self.task.n_outputs
        arrivals = clock.advance(batch)
        if arrivals.weights is not None or self.n_weighted:
            weights = np.ones(len(arrivals.y)) if arrivals.weights is None else arrivals.weights
            arrivals = arrivals._replace(weights=self._normalize_weights(weights, n_labeled))
        if (
            query is None
            or query.row != batch.X.tobytes()
            or arrivals.label_counts[0] != n_labeled
            or query.n_outputs != n_classes
        ):
            return self._run_stages([batch.X], self.scheduler.schedule(arrivals, n_classes))
        run_node = self.scheduler.schedule(arrivals, n_classes, with_queries=False)
        for node in self.nodes:
            run_node(node, query.inputs[node.source])
        return query.predictions

    def predict(self, batch: Batch) -> Predictions:
        """Predict with every given label but those of a row's own timestamp, and change nothing.

        If the task `keeps_label_delay`, only stages that learn in batches see labels early.
        """
        clock, X = self.scheduler.clock, self.task.prepare(batch).X
        n_labels: Any = clock.n_labeled
        # With nothing else to predict from, the tied rows' labels are better than none.
        may_be_tied = clock.has_ties and clock.n_labeled_before_time >= self.batch_size
        keys = batch.tie_keys if may_be_tied else None
        if keys is not None and (is_tied := clock.is_tied(keys)).any():
            n_labels = np.where(is_tied, clock.n_labeled_before_time, n_labels)
        n_arrived = n_labels
        is_delayed = self.task.keeps_label_delay and isinstance(clock.delay, str)
        if is_delayed and batch.times is not None and clock.n_arrived:
            n_arrived = np.minimum(clock.count_arrivals(batch.times), n_labels)
        if isinstance(n_arrived, np.ndarray):
            n_labels = np.broadcast_to(n_labels, len(X))
            if len(X) > 1:
                return self._query_groups(X, n_arrived, n_labels)
            n_arrived, n_labels = int(n_arrived[0]), int(n_labels[0])
        inputs = [X.copy() if len(X) == 1 else X]
        predictions = self._query(inputs, n_arrived, n_labels)
        if len(X) == 1 and n_arrived == clock.n_labeled:
            self._last_query = _Query(X.tobytes(), inputs, predictions, self.task.n_outputs)
        return predictions

    def _normalize_weights(self, weights: Floats, n_previous: int) -> Floats:
        """Divide each weight by the mean of those up to its row, so that their unit is free."""
        self.weight_total += n_previous - self.n_weighted
        totals = np.append(self.weight_total, weights).cumsum()
        self.weight_total, self.n_weighted = float(totals[-1]), n_previous + len(weights)
        means = totals[1:] / np.arange(n_previous + 1, self.n_weighted + 1)
        return np.divide(weights, means, out=np.zeros(len(weights)), where=means > 0)

    def _get_source_widths(self, n_features: int) -> tuple[int | None, ...]:
        """A calibrator's input has no fixed width, since it grows with the classes."""
        widths = [n_features + self.task.n_added_columns]
        for node in self.features:
            stage: Any = node.stage
            widths.append(stage.get_output_width(widths[node.source]))
        return (*widths, *[None] * len(self.calibrators))

    def _query_groups(self, X: Matrix, n_arrived: Counts, n_labels: Counts) -> Predictions:
        """Query the rows of equal counts together, in increasing order."""
        order = np.lexsort((n_labels, n_arrived))
        is_start = (np.diff(n_arrived[order]) != 0) | (np.diff(n_labels[order]) != 0)
        groups = [
            self._query([X[rows]], int(n_arrived[rows[0]]), int(n_labels[rows[0]]))
            for rows in np.split(order, 1 + np.flatnonzero(is_start))
        ]
        fields: Any = zip(*groups, strict=True)
        parts: Any = (None if f[0] is None else np.concatenate(f, axis=1) for f in fields)
        return Predictions(*parts).take(order.argsort())

    def _query(self, inputs: list[Matrix], n_arrived: int, n_labels: int) -> Predictions:
        """Row-by-row stages get `n_arrived` labels. Others, which are slow to refit, get all."""
        schedule, n_rows = self.scheduler.schedule_query, len(inputs[0])
        run_node = schedule(n_rows, n_labels, self.task.n_outputs)
        if n_arrived == n_labels:
            return self._run_stages(inputs, run_node)
        run_delayed = schedule(n_rows, n_arrived, self.task.n_outputs)
        return self._run_stages(
            inputs, lambda node, X: (run_delayed if node.batch_size == 1 else run_node)(node, X)
        )

    def _run_stages(self, inputs: list[Matrix], run_node: RunNode) -> Predictions:
        """`inputs` starts with the encoded rows, and gains the rows of each further source."""
        for node in self.features:
            inputs.append(run_node(node, inputs[node.source]))
        votes: list[Votes] = [run_node(node, inputs[node.source]) for node in self.members]
        return self.task.combine(votes, self.is_blend, self.calibrators, inputs, run_node)


def collect_switches(configs: Sequence[MemberConfig]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for config in configs for name in config.history.switches))


def group_shared_passes(configs: Sequence[MemberConfig]) -> list[tuple[MemberConfig, Any]]:
    """Group adjacent members that can run as variants of one pass."""
    passes: list[tuple[MemberConfig, list[Params]]] = []
    for config in configs:
        if passes and (variant := config.as_variant_of(passes[-1][0])):
            passes[-1][1].append(variant)
        else:
            passes.append((config, []))
    return passes
