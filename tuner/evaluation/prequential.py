"""Prequential evaluation: each row is predicted before the model sees its label."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from tuner.core.arrays import CHUNK_ROW_COUNT
from tuner.core.label_buffer import compute_label_schedule
from tuner.core.stages import EventBatch, Stage
from tuner.ensembles.base import Votes
from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import Evaluation, EvaluationOptions, compute_checkpoints
from tuner.evaluation.baselines import predict_last_label
from tuner.evaluation.dataset import Dataset
from tuner.learners.base import Context

SECONDS_PER_STEP = 0.1
# A trace looks at the experts this many times at most, which is more than a plot can show.
MAX_EXPERT_SNAPSHOTS = 2000


class PrequentialEvaluation(Evaluation):
    """Runs a stream model from the first row to the end of `scored`, and sees nothing past it."""

    def __init__(
        self, configuration: Configuration, data: Dataset, scored: range, options: EvaluationOptions
    ) -> None:
        super().__init__(configuration, data, scored.stop, options)
        context = Context(
            configuration.seed,
            categories=data.encoding.categories,
            derived=data.encoding.blocks,
            n_columns=data.X.shape[1],
            positive=data.protocol.positive,
            probabilities=self._needs_probabilities
            or (options.keep_scores and not data.is_regression),
        )
        task = configuration.build_task(data.task, data.protocol, data.classes.tolist())
        self.model = configuration.build_pipeline(
            context, task, data.protocol.label_delay, options.variants
        )
        if options.recorded is not None:
            self.model.replace_members(_RecordedMembers(options.recorded))
            indices = np.arange(len(data), dtype=np.int32)[:, np.newaxis]
            data = replace(data, X=indices.view(np.float32))
        # With `trace`: the first and last row on which each expert had a vote.
        self.lifespans: dict[int, tuple[int, int]] = {}
        # The first variant's accuracy between one checkpoint and the next.
        self.local_accuracy: list[float] = []
        # If requested, each chunk's raw scores, of shape (n_variants, n_rows, n_classes).
        self.raw_scores: list[np.ndarray] = []
        self._data, self._scored, self._options = data, scored, options
        self._rows_predicted = 0

    def _run_steps(self) -> Iterator[None]:
        y, size = self._data.y[: self._scored.stop], self.model.batch_size
        order, label_counts = compute_label_schedule(
            self.model.clock.delay, self._data.take(slice(len(y)))
        )
        baseline = predict_last_label(y[order], label_counts)
        tracks_experts = self._options.trace and not self.model.is_blend
        max_stride = len(y) // MAX_EXPERT_SNAPSHOTS if tracks_experts else CHUNK_ROW_COUNT
        is_labeled = self._data.is_labeled
        stride, start = 1, self._scored.start
        for checkpoint in compute_checkpoints(self._scored):
            while self._rows_predicted < checkpoint:
                started, n_rows = perf_counter(), min(stride, checkpoint - self._rows_predicted)
                # Whole batches pass through the model without being copied.
                self._run_until(min(len(y), self._rows_predicted + -(-n_rows // size) * size))
                if perf_counter() - started < SECONDS_PER_STEP / 2:
                    stride = max(1, min(2 * max(stride, size), max_stride))
                self.fraction = self._rows_predicted / len(y)
                if self._rows_predicted < checkpoint:
                    yield
            rows, start = start + np.flatnonzero(is_labeled[start:checkpoint]), checkpoint
            self._count_predictions(rows, baseline[rows])
            self._record_scores(checkpoint)
            if not self._data.is_regression:
                n_correct = np.count_nonzero(y[rows] == self.predictions[0, rows])
                self.local_accuracy.append(n_correct / max(1, len(rows)))
            yield

    def _run_until(self, stop: int) -> None:
        rows, self._rows_predicted = slice(self._rows_predicted, stop), stop
        for expert in self.model.get_expert_ids() if self._options.trace else ():
            self.lifespans[expert] = self.lifespans.get(expert, (rows.start,))[0], stop - 1
        outputs = self.model.predict_and_update(self._data.take(rows))
        self.predictions[:, rows] = outputs.values
        self._record_bounds(rows, self.model.task, outputs)
        if self._needs_probabilities:
            self.probabilities[:, rows] = outputs.probabilities
        if self._options.keep_scores:
            self.raw_scores.append(outputs.scores)


class _RecordedMembers(Stage[Votes]):
    """Replays the scores that a blend's members gave in their own trials.

    Its last input column holds the bits of each row's int32 index, since a row may come twice.
    """

    def __init__(self, scores: Any) -> None:
        self._scores = scores

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Votes:
        scores = self._scores.take(events.X_query[:, -1].view(np.int32), axis=1)
        return Votes(scores.argmax(axis=2), scores)
