"""Rows whose order means nothing, scored by validation."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import CHUNK_ROW_COUNT, iter_slices
from tuner.core.batch import Batch
from tuner.core.errors import InputError, Option
from tuner.core.label_buffer import LabelSchedule
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation import baselines
from tuner.evaluation.base import INTERVAL_LEVEL
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.problem import FullRun, Problem
from tuner.evaluation.splits import ValidationScheme
from tuner.evaluation.trace import Trace
from tuner.features.encoding import Encoding
from tuner.metrics.measures import PredictionMetrics


class StationaryProblem(Problem):
    is_ordered = False
    first_prunable_step = 1

    @property
    def searched(self) -> range:
        stream = self.stream
        return range(len(stream) - stream.test_rows if stream.test_rows else stream.search_end)

    @property
    def validation(self) -> ValidationScheme:
        return ValidationScheme.parse(str(self.protocol.validation or "holdout"))

    def build_dataset(self, encoding: Encoding, stream: Stream | None = None) -> Dataset:
        stream = stream or self.stream
        positive = self.get_positive_code(stream)
        scoring = stream.classes, positive, encoding, self.protocol, self.metric
        return Dataset(stream.X, stream.y, *scoring, weights=stream.weights, times=stream.times)

    def get_dataset_key(self, encoding: Encoding) -> Hashable:
        return encoding.columns, encoding.open_ended  # Each fold is scaled anew.

    def get_scored_ranges(self, stream: Stream) -> list[range]:
        return [self.searched, self.held_out]

    def build_full_run(
        self, configuration: Configuration, stream: Stream, evaluations: Sequence[Any]
    ) -> FullRun:
        folds, final = evaluations
        seconds, searched = folds.seconds + final.seconds, slice(self.searched.stop)
        final.predictions[:, searched] = folds.predictions
        final.probabilities[:, searched] = folds.probabilities
        if final.bounds is not None:
            final.bounds[searched] = folds.bounds

        @cache
        def estimator() -> Any:
            from tuner.persistence.loading import build_estimator

            origin = replace(configuration.origin, held_out=final.scores[0])
            scored = replace(configuration, origin=origin)
            if stream.test_rows:  # A published test split is never learned.
                trained = build_estimator(replace(scored, encoding=final.encoding))
                trained.model_ = final.model
                return trained
            encoding = self._fit_encoding(configuration.params["scale"], len(stream))
            untrained = build_estimator(replace(scored, encoding=encoding))
            return untrained.fit(stream.X, stream.labels, stream.weights)

        def unlabeled() -> Trace:
            assert stream.unlabeled
            X = estimator().encoding.transform(stream.unlabeled.X)
            outputs = [
                estimator().model_.predict(Batch(X[rows]))
                for rows in iter_slices(len(X), CHUNK_ROW_COUNT)
            ]
            values, bounds = np.concatenate([chunk.values[0] for chunk in outputs]), None
            if final.bounds is not None:
                margins = np.concatenate([chunk.margins[0] for chunk in outputs])
                bounds = estimator().model_.task.compute_interval(values, margins, INTERVAL_LEVEL).T
            probabilities = np.concatenate([chunk.probabilities[0] for chunk in outputs])
            return Trace(values, probabilities=probabilities, bounds=bounds)

        return FullRun(
            replace(Trace.from_evaluation(final), seconds=seconds),
            PredictionMetrics.from_accumulator(folds.accumulator, stream.classes, seconds),
            folds.scores[0],
            final.scores[0],
            estimator,
            None if stream.unlabeled is None else unlabeled,
        )

    def predict_baselines(self, stream: Stream | None = None) -> dict[str, NDArray[Any]]:
        stream, stop = self.stream, self.held_out.start
        schedule = LabelSchedule(slice(None), np.minimum(np.arange(len(stream)), stop))
        return dict([*baselines.NAIVE_BASELINES[stream.task](stream, schedule).items()][:1])

    def _validate_protocol(self) -> EvaluationProtocol:
        if self.protocol.label_delay or self.protocol.metric == "kappa-temporal":
            raise InputError(
                t"{Option('label_delay')} and kappa-temporal follow the order of a stream, which a "
                t"stationary model ignores. Use a stream model such as gf-svm."
            )
        return replace(self.protocol, validation=str(self.validation))

    def _fit_encoding(self, scale: Any, n_rows: int | None = None) -> Encoding:
        return Encoding.from_stream(self.stream, scale, n_rows or self.searched.stop)
