"""Prequential training of a deployed model on the rows that it has not learned yet."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.api.model_metric import resolve_model_metric
from tuner.api.serving import get_origin
from tuner.api.status import AttributeResult, status
from tuner.core.batch import Batch
from tuner.metrics.registry import can_compute
from tuner.monitoring.learned_rows import Hashes
from tuner.monitoring.scoring import build_outcomes, build_scorer
from tuner.reporting.measures import format_score
from tuner.reporting.status import format_changes
from tuner.reporting.tables import Table


class LearnResult(AttributeResult):
    """`rows` were learned and gave the `score`; `changes` are rows of the source, from 0."""

    def tables(self) -> list[Table]:
        lines = []
        if has_log := "matched" in self:
            lines.append(
                f"Labels: {self.matched:,} matched, {self.duplicate:,} duplicate, "
                f"{self.unknown:,} with an unknown id."
            )
        if self.rows:
            scored = f"Tested first, their {self.metric} was {format_score(self.score)}."
            if not can_compute(self.metric):
                scored = f"To score them, name the function {self.metric} as the metric."
            lines.append(f"Learned {self.rows:,} rows. {scored}")
        else:
            lines.append("Learned nothing.")
        if self.held_back:
            lines.append(
                f"The model holds back {self.held_back:,} labeled rows, until the other labels of "
                "their period have arrived."
            )
        if self.repeated:
            lines.append(f"Skipped {self.repeated:,} rows that were given before.")
        if self.corrected:
            lines.append(f"Corrected labels: {self.corrected:,}. No row is learned twice.")
        if self.unlabelled:
            lines.append(f"Skipped {self.unlabelled:,} rows without a label.")
        if self.new_labels:
            lines.append(f"New classes: {', '.join(self.new_labels)}.")
        if self.changes:
            listed = format_changes(self.changes, [None] * len(self.changes))[:-1]
            lines.append(f"{listed} of {'those learned' if has_log else 'this file'}.")
        return [Table.from_text(*lines), *self.status.tables()]


class Trainer:
    """Trains `model`, and collects the outcome for one `LearnResult`."""

    def __init__(self, model: Any, metric: Any = None) -> None:
        self.counts = {"repeated": 0, "corrected": 0, "unlabelled": 0}
        self._model, self._metric = model, resolve_model_metric(model, metric)
        self._given_metric = metric
        self._first_row, self._n_held_back = model.monitor.detector.n_rows, model.n_held_back
        self._n_classes = len(model.task.classes) if hasattr(model, "model_") else None
        # Of each batch: labels, predictions, probabilities, times and weights.
        self._outcomes: list[tuple[Any, ...]] = []

    def find_new_rows(self, keys: Hashes, has_times: bool) -> NDArray[np.bool_]:
        """Return which of the rows with these `compute_source_keys` are new, and count the rest."""
        is_duplicate, is_corrected = self._model.history.rows.find_repeats(keys, has_times)
        self.counts["repeated"] += int(is_duplicate.sum())
        self.counts["corrected"] += int(is_corrected.sum())
        return ~(is_duplicate | is_corrected)

    def train(self, batches: Iterable[Batch], timeline: Batch) -> None:
        """Give the model new rows, as `StreamEstimator.iter_updates` takes them."""
        for batch, predictions in self._model.iter_updates(batches, timeline):
            probabilities = predictions.probabilities[0]
            width = probabilities.shape[1] * self._metric.needs_probabilities
            outputs = predictions.values[0], probabilities[:, :width].copy()
            weights = np.ones(len(batch)) if batch.weights is None else batch.weights
            self._outcomes.append((batch.y, *outputs, batch.times, weights))

    def finish(
        self, source_indices: NDArray[np.intp] | None = None, log: str | None = None
    ) -> LearnResult:
        """`source_indices` are those of the new rows, in the order in which they were given."""
        model, score, changes, new_labels = self._model, None, [], []
        if self._outcomes:
            columns: list[Any] = [*zip(*self._outcomes, strict=True)]
            width = columns[2][-1].shape[1]  # A new class widens the probabilities.
            columns[2] = [np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in columns[2]]
            joined: Any = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
            y, predicted, probabilities, times, weights = joined
            outcomes = build_outcomes(
                Batch(y, y, times=times, weights=weights), predicted, probabilities
            )
            score = build_scorer(model, self._metric).compute_score(outcomes)
            rows = (change.row - self._first_row for change in model.monitor.detector.changes)
            changes = [row for row in rows if row >= 0]
        if changes and source_indices is not None:
            # Rows that an earlier call held back come first, and are not in this source.
            indices = np.array(changes) - self._n_held_back
            changes = source_indices[indices[indices >= 0]].tolist()
        if self._n_classes is not None:
            new_labels = [*map(str, model.task.classes[self._n_classes :])]
        elif hasattr(model, "model_"):
            model.task.close_classes(get_origin(model).classes)
        return LearnResult(
            rows=sum(len(y) for y, *_ in self._outcomes),
            metric=self._metric.name,
            score=score,
            changes=changes,
            held_back=model.n_held_back,
            **self.counts,
            new_labels=new_labels,
            status=status(model, log=log, metric=self._given_metric),
        )
