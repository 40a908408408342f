"""Rows in time order, each predicted before it is learned."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.batch import Batch
from tuner.core.delay import to_timedelta
from tuner.core.errors import InputError, Option
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation import baselines
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.prequential import PrequentialEvaluation
from tuner.evaluation.problem import FullRun, Problem
from tuner.evaluation.trace import Trace
from tuner.features.encoding import Encoding
from tuner.monitoring.scoring import build_scorer
from tuner.pipeline.pipeline import Pipeline


class StreamProblem(Problem):
    is_ordered = True

    @cached_property
    def searched(self) -> range:
        stream = self.stream
        first, end = self.get_scored_rows(stream).start, len(stream) - stream.test_rows
        if stream.kind == "user" and not stream.test_rows:
            first, end = max(first, stream.warm_up_end), stream.search_end
        return range(min(first, end), end)

    def get_scored_rows(self, stream: Stream) -> range:
        """Return all rows except those predicted before the first label can have arrived."""
        known = self.compute_label_counts(stream)
        # Without a delay, too, one row comes before any label. It counts as wrong.
        return range(bisect_right(known, 0) - 1, len(stream))

    @property
    def first_prunable_step(self) -> int:
        """A model that is slow to start may be quick to recover, so wait until that has shown."""
        scored = self.searched
        changes = [row for row in self.stream.changes if scored.start < row < scored.stop]
        if not changes:
            return scored.start + -(-len(scored) // 3)
        segment_end = changes[1] if len(changes) > 1 else scored.stop
        return changes[0] + (segment_end - changes[0]) // 4

    def build_dataset(self, encoding: Encoding, stream: Stream | None = None) -> Dataset:
        stream = stream or self.stream
        return Dataset(
            encoding.transform(stream.X),
            stream.y,
            stream.classes,
            self.get_positive_code(stream),
            encoding,
            self.protocol,
            self.metric,
            self.get_scored_rows(stream).start,
            **stream.get_metadata() | {"ids": None},
        )

    def get_dataset_key(self, encoding: Encoding) -> Hashable:
        return id(encoding)

    def get_scored_ranges(self, stream: Stream) -> list[range]:
        return [self.get_scored_rows(stream)]

    def build_full_dataset(self, encoding: Encoding, stream: Stream) -> tuple[Dataset, list[range]]:
        """Interleave the unlabeled rows with the labeled ones, in time order."""
        data, extra = self.build_dataset(encoding, stream), stream.unlabeled
        if extra is None:
            return data, self.get_scored_ranges(stream)
        rows = replace(extra, X=encoding.transform(extra.X), y=stream.missing_label)
        data = data.insert(extra.labeled_before, rows)
        return data, [range(len(data.y))]

    def build_full_run(
        self, configuration: Configuration, stream: Stream, evaluations: Sequence[Any]
    ) -> FullRun:
        (replay,) = evaluations
        trace, unlabeled = Trace.from_evaluation(replay), None
        if stream.unlabeled is not None:
            is_labeled = np.insert(
                np.ones(len(stream), bool), stream.unlabeled.labeled_before, False
            )
            trace, unlabeled = trace.select(is_labeled), partial(trace.select, ~is_labeled)

        has_parts = bool(self.held_out and self.searched)
        held_out = self.compute_score(trace, self.held_out) if has_parts else None

        @cache
        def estimator() -> Any:
            from tuner.persistence.loading import build_estimator

            origin = replace(configuration.origin, held_out=held_out)
            trained = build_estimator(replace(configuration, origin=origin))
            model = self._rewind_to_last_label(replay.model, configuration, stream)
            assert configuration.encoding
            _prepare_for_production(model, stream, configuration.encoding)
            trained.set_fitted_model(model, stream, trace.predictions, trace.probabilities)
            if held_out is not None:
                trained.monitor.set_baseline(len(self.held_out), build_scorer(trained))
            return trained

        return FullRun(
            trace,
            self.compute_metrics(trace, self.get_scored_rows(stream), stream),
            self.compute_score(trace, self.searched) if has_parts else None,
            held_out,
            estimator,
            unlabeled,
        )

    def _rewind_to_last_label(
        self, model: Any, configuration: Configuration, stream: Stream
    ) -> Any:
        """Undo the time that passed in the newest rows, which are to be learned once labeled."""
        extra = stream.unlabeled
        if stream.tie_keys is None or extra is None or extra.labeled_before[-1] < len(stream):
            return model
        assert configuration.encoding
        data = self.build_dataset(configuration.encoding, stream)
        replay = PrequentialEvaluation(
            configuration, data, self.get_scored_rows(stream), EvaluationOptions(probabilities=True)
        )
        for _ in replay.iter_steps():
            pass
        return replay.model

    def predict_baselines(self, stream: Stream | None = None) -> dict[str, NDArray[Any]]:
        """They wait for labels as long as the models do."""
        stream = stream or self.stream
        return baselines.NAIVE_BASELINES[stream.task](stream, self.compute_label_schedule(stream))

    def _validate_protocol(self) -> EvaluationProtocol:
        self.stream.validate_time_order()
        if self.stream.label_times is not None:
            self._resolve_hold_back()
        protocol, end = self.protocol, self.searched.stop
        times = self.stream.tie_keys
        if times is not None and end > 1 and times[0] == times[end - 1]:
            raise InputError(
                t"The {end:,} rows that a search scores all have one timestamp, and rows that "
                t"share a timestamp never see each other's labels. Give more rows, a finer time "
                t"column, or {Option('time', 'none')} if each label arrives before the next row."
            )
        if (name := self.stream.selection.label_time) and self.searched.start >= end - 1:
            raise InputError(
                t"With {Option('label_time', name)}, no label is learned within the {end:,} rows "
                t"that a search scores. Give rows that span several times the label delay."
            )
        if protocol.label_delay and self.get_scored_rows(self.stream).start >= end - 1:
            raise InputError(
                t"{Option('label_delay', protocol.label_delay)} is not valid: no label would ever "
                t"arrive within the {end:,} rows that a search scores. Use a shorter one, or more "
                t"rows."
            )
        if protocol.validation:
            raise InputError(
                t"{Option('validation', protocol.validation)} shuffles rows, which would leak a "
                t"stream's future. Leave it out, or use a stationary model such as "
                t"{Option('model', 'svm')}."
            )
        return protocol

    def _resolve_hold_back(self) -> None:
        delay = self.protocol.label_delay
        if delay and not isinstance(delay, str):
            raise InputError(
                t"{Option('label_delay', delay)} counts rows, but with {Option('label_time')} it "
                t"is the minimum time before a label is learned. Give one such as 3d, or omit it."
            )
        delay = max(delay, self.stream.hold_back, key=lambda d: int(to_timedelta(d)))
        self.protocol = replace(self.protocol, label_delay=delay)

    def _fit_encoding(self, scale: Any) -> Encoding:
        return Encoding.from_stream(self.stream, scale)


def _prepare_for_production(model: Pipeline, stream: Stream, encoding: Encoding) -> None:
    """Give the model the labels that came after the last row, and the rows to hold back."""
    if stream.times is None:
        return
    model.buffer.record_history(stream.y, stream.times)
    given: list[Batch] = [stream]
    if (held := stream.held_back) is not None:
        given.append(held)
        model.buffer.push(replace(held, X=encoding.transform(held.X)), model.clock.delay)
    if stream.label_times is None:
        return
    now = max(rows.label_times.max() for rows in given if rows.label_times is not None)
    last_time = max(rows.times[-1] for rows in given if rows.times is not None)
    for batch in model.iter_released([], model.find_frontier(stream, now)):
        assert batch.times is not None
        # The clock must not pass the last row, which the next one to be learned follows.
        model.predict_and_update(replace(batch, times=np.minimum(batch.times, last_time)))
