"""Validation of stationary models. Encoding and scaling are fitted inside each fold."""

from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from tuner.core.arrays import CHUNK_ROW_COUNT, iter_slices
from tuner.core.batch import Batch
from tuner.datasets.schema.labels import factorize_values
from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import Evaluation, EvaluationOptions, compute_checkpoints
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.splits import ValidationScheme
from tuner.learners.base import Context
from tuner.metrics.measures import PredictionMetrics


class CrossValidation(Evaluation):
    """Validates within `scored` if that starts at row 0, else trains on the rows before it.

    The score is that of all folds' predictions together, so that it exists for leave-one-out.
    With `trace`, each fold's measures are kept as well.
    """

    def __init__(
        self, configuration: Configuration, data: Dataset, scored: range, options: EvaluationOptions
    ) -> None:
        super().__init__(configuration, data, scored.stop, options)
        self.runs: list[PredictionMetrics] = []
        self._configuration, self._data, self._trace = configuration, data, options.trace
        self._splits: Iterable[tuple[Any, Any]] = [(slice(scored.start), np.array(scored))]
        self._n_folds = 1
        if not scored.start:
            validation = ValidationScheme.parse(str(data.protocol.validation))
            self._splits = validation.make_splits(data.y[: scored.stop], configuration.seed)
            self._n_folds = validation.count_splits(scored.stop)

    def _run_steps(self) -> Iterator[None]:
        data, reported = self._data, compute_checkpoints(range(self._n_folds))
        for fold, (train, test) in enumerate(self._splits, 1):
            started = perf_counter()
            self._fit_and_predict(train, test)
            self._count_predictions(test)
            if self._trace:
                accumulator = data.build_accumulator()
                probabilities = self.probabilities[0, test] if self._needs_probabilities else None
                accumulator.add(
                    data.y[test],
                    self.predictions[0, test],
                    None,
                    probabilities,
                    **data.get_scoring_columns(test),
                )
                self.runs.append(
                    PredictionMetrics.from_accumulator(
                        accumulator, data.classes, perf_counter() - started
                    )
                )
            if fold in reported:
                self._record_scores(fold)
            self.fraction = fold / self._n_folds
            yield

    def _fit_and_predict(self, train: Any, test: Any) -> None:
        data, configuration = self._data, self._configuration
        rows = data.X if isinstance(data.X, np.ndarray) else data.X.iloc
        raw, params = rows[train], configuration.params
        self.encoding = encoding = data.encoding.refit(raw, params["scale"])
        context = Context(
            configuration.seed,
            categories=encoding.categories,
            derived=encoding.blocks,
            n_columns=encoding.width,
            positive=data.protocol.positive,
            probabilities=self._needs_probabilities,
        )
        y, codes = data.y[train], np.empty(0, np.int32)
        # The model knows only its training rows' classes, as after `fit`.
        if not data.is_regression:
            y, codes = factorize_values(y)
        task = configuration.build_task(data.task, data.protocol, data.classes[codes].tolist())
        weights = None if data.weights is None else data.weights[train]
        batch = Batch(encoding.transform(raw), y, weights=weights)
        self.model = configuration.fit_stationary(context, task, batch)
        for part in iter_slices(len(test), CHUNK_ROW_COUNT):
            outputs = self.model.predict(Batch(encoding.transform(rows[test[part]])))
            self._record_bounds(test[part], task, outputs)
            values = outputs.values[0]
            self.predictions[0, test[part]] = codes[values] if len(codes) else values
            if self._needs_probabilities:
                self.probabilities[0][np.ix_(test[part], codes)] = outputs.probabilities[0]
