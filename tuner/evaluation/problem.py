"""A stream together with the rules for scoring models on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.delay import Counts, validate_delay
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.core.label_buffer import LabelSchedule, compute_label_schedule
from tuner.datasets.leakage import find_target_leakage
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.profile import compute_profile
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation.base import Evaluation
from tuner.evaluation.baselines import compute_conditional_frequencies, predict_last_label
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.metric_options import resolve_metric
from tuner.evaluation.trace import Trace
from tuner.features.encoding import Encoding
from tuner.learners.parameters import SCALE
from tuner.learners.settings import DataProfile, Params
from tuner.metrics.measures import PredictionMetrics
from tuner.metrics.registry import Metric

MAX_REPLICATES = 1000


@dataclass(frozen=True)
class FullRun:
    """One configuration over all rows of a stream."""

    trace: Trace
    # For a stream model, all scored rows; for a stationary one, all validation folds together.
    measured: PredictionMetrics
    # The metric on the searched and on the held-out rows, where the data has such parts.
    searched: float | None
    held_out: float | None
    # Returns the trained estimator, which may take as long as the run did.
    estimator: Callable[[], Any] = field(repr=False)
    # Returns the predictions for the stream's unlabeled rows, if it has any.
    unlabeled: Callable[[], Trace] | None = field(default=None, repr=False)


class Problem(ABC):
    """`StreamProblem` or `StationaryProblem`. Its `protocol` is validated and complete."""

    # Whether the rows' order means something, so that results can be followed along it.
    is_ordered: bool

    def __init__(self, stream: Stream, protocol: EvaluationProtocol) -> None:
        self.stream = stream
        metric, cost = resolve_metric(protocol.metric, protocol.cost, stream)
        delay = validate_delay(protocol.label_delay)
        self.protocol = replace(protocol, metric=metric, cost=cost, label_delay=delay)
        self.protocol = replace(
            self._validate_protocol(), positive=self._resolve_positive(protocol.positive)
        )
        if self.metric.needs_positive and self.protocol.positive is None:
            raise InputError(
                t"The metric {metric} needs one positive class. Pass {Option('positive')}."
            )
        self.validate_replicates(protocol.replicates)
        self._encodings: dict[str, Encoding] = {}
        self._profiles: dict[str, DataProfile] = {}

    @property
    @abstractmethod
    def searched(self) -> range:
        """The rows that a search scores."""

    @property
    def held_out(self) -> range:
        """The rows that it never sees. Empty where other replicates serve instead."""
        return range(self.searched.stop, len(self.stream))

    @property
    def parts(self) -> dict[str, int]:
        """Each part's first row, if there are several."""
        if not self.held_out:
            return {}
        warm_up = {"warm-up": 0} if self.searched.start else {}
        return warm_up | {"searched": self.searched.start, "held out": self.held_out.start}

    @property
    @abstractmethod
    def first_prunable_step(self) -> int:
        """From this step of its curve on, a trial has shown what it can do."""

    @property
    def metric(self) -> Metric:
        return self.protocol.get_metric()

    @property
    def replicate(self) -> int:
        return self.protocol.replicate

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.stream)

    @property
    def origin(self) -> Origin:
        """What opens this problem again."""
        stream = self.stream
        return Origin(
            stream.name,
            stream.selection,
            self.protocol,
            classes=tuple(map(str, stream.classes)) if stream.kind == "user" else (),
            target_leakage=self.target_leakage,
        )

    @cached_property
    def target_leakage(self) -> tuple[str, ...]:
        return find_target_leakage(self.stream) if self.stream.kind == "user" else ()

    def get_encoding(self, scale: str) -> Encoding:
        """Return the encoding fitted on this problem's rows."""
        if scale not in self._encodings:
            self._encodings[scale] = self._fit_encoding(scale)
        return self._encodings[scale]

    def get_profile(self, scale: str, encoding: Encoding | None = None) -> DataProfile:
        """Describe the rows that a search may see, under `encoding` or the fitted one."""
        if encoding is not None:
            return compute_profile(self.stream, encoding, self.searched.stop, self.protocol)
        if scale not in self._profiles:
            self._profiles[scale] = self.get_profile(scale, self.get_encoding(scale))
        return self._profiles[scale]

    def get_defaults(
        self, model: ModelSpec, scale: str | None = None, encoding: Encoding | None = None
    ) -> Params:
        scale = SCALE.validate(scale or model.get_default_scale(self.stream.kind == "images"))
        model.validate_task(self.stream.task, {})
        defaults = model.get_defaults(self.get_profile(scale, encoding)) | {"scale": scale}
        if (costs := self.metric.costs) and model.has_threshold:
            defaults["threshold"] = costs.threshold
        return defaults

    def complete_configuration(self, configuration: Configuration) -> Configuration:
        """Fill in the parameters and the encoding that it leaves open, and this protocol."""
        model, encoding = configuration.model, configuration.encoding
        given = self._adapt_threshold(configuration)
        params = model.validate_params(
            self.get_defaults(model, given.get("scale"), encoding) | given
        )
        model.validate_task(self.stream.task, params)
        model.validate_combination(params)
        encoding = encoding or self.get_encoding(params["scale"])
        return replace(configuration, params=params, encoding=encoding, origin=self.origin)

    def validate_replicates(self, count: Any) -> None:
        if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_REPLICATES):
            raise InputError(
                t"{Option('replicates', count)} is not valid: use 1 to {MAX_REPLICATES}."
            )
        if count > 1 and self.held_out:
            raise InputError(
                t"{Option('replicates', count)} needs a built-in drifting stream and a stream "
                t"model; {self.stream.name} is scored on one sample here. "
                t"Leave the option out."
            )

    def load_replicate(self, replicate: int) -> Stream:
        if replicate == self.replicate:
            return self.stream
        drawn = open_stream(self.stream.name, replicate=replicate, rows=self.stream.selection.rows)
        return self.align_classes(drawn)

    def align_classes(self, other: Stream) -> Stream:
        """Name, in a part or another draw of this stream, the classes that it happens to lack."""
        classes = self.stream.classes
        absent = classes[~np.isin(classes, other.classes)]
        return replace(other, classes=np.concatenate([other.classes, absent]))

    @abstractmethod
    def build_dataset(self, encoding: Encoding, stream: Stream | None = None) -> Dataset:
        """Prepare this problem's stream, or another replicate of it, for evaluations."""

    @abstractmethod
    def get_dataset_key(self, encoding: Encoding) -> Hashable:
        """Return what is equal for encodings that give the same dataset, while they live."""

    @abstractmethod
    def get_scored_ranges(self, stream: Stream) -> list[range]:
        """Return the rows that each evaluation of a full run scores."""

    def build_full_dataset(self, encoding: Encoding, stream: Stream) -> tuple[Dataset, list[range]]:
        """Return the rows of a full run, and those that each of its evaluations covers."""
        return self.build_dataset(encoding, stream), self.get_scored_ranges(stream)

    @abstractmethod
    def build_full_run(
        self, configuration: Configuration, stream: Stream, evaluations: Sequence[Evaluation]
    ) -> FullRun:
        """Put together the finished evaluations of `build_full_dataset`."""

    @abstractmethod
    def predict_baselines(self, stream: Stream | None = None) -> dict[str, NDArray[Any]]:
        """Return the predictions of the naive baselines, by name."""

    def get_confirmation_rows(self, stream: Stream) -> range:
        """Return the rows of a held-out score: the last part, or else those of a new replicate."""
        return self.held_out or self.get_scored_ranges(stream)[0]

    def compute_baseline_traces(
        self, first_row: int, stream: Stream | None = None
    ) -> dict[str, Trace]:
        """If the metric needs probabilities, they come from the labels known at `first_row`."""
        stream, traces = stream or self.stream, {}
        order, counts = self.compute_label_schedule(stream)
        known = stream.y[order][: counts[first_row]]
        for name, predicted in self.predict_baselines(stream).items():
            traces[name] = Trace(predicted)
            if self.metric.needs_probabilities and not stream.is_regression:
                frequencies = compute_conditional_frequencies(predicted, known, len(stream.classes))
                traces[name] = Trace(predicted, probabilities=frequencies)
        return traces

    def compute_baseline_scores(self, rows: range) -> dict[str, float]:
        traces = self.compute_baseline_traces(rows.start) if rows else {}
        return {name: self.compute_score(trace, rows) for name, trace in traces.items()}

    def compute_label_counts(self, stream: Stream) -> Counts:
        return self.compute_label_schedule(stream).counts

    def compute_label_schedule(self, stream: Stream) -> LabelSchedule:
        return compute_label_schedule(self.protocol.label_delay, stream)

    def predict_last_label(self, stream: Stream) -> NDArray[Any] | None:
        """Return that baseline's predictions, where the rows have an order."""
        if not self.is_ordered:
            return None
        order, counts = self.compute_label_schedule(stream)
        return predict_last_label(stream.y[order], counts)

    def compute_metrics(
        self, trace: Trace, rows: range, stream: Stream | None = None
    ) -> PredictionMetrics:
        """Measure these rows of a run on `stream`, by default `self.stream`."""
        stream, kept = stream or self.stream, slice(rows.start, rows.stop)
        selected, baseline = trace.select(kept), self.predict_last_label(stream)
        return PredictionMetrics.from_predictions(
            stream.y[kept],
            selected.predictions,
            stream.classes,
            seconds=trace.seconds,
            positive=self.get_positive_code(stream),
            last_label=None if baseline is None else baseline[kept],
            probabilities=selected.probabilities,
            metric=self.metric,
            **stream.get_scoring_columns(kept),
        )

    def compute_score(self, trace: Trace, rows: range) -> float:
        scored = trace if self.metric.needs_probabilities else Trace(trace.predictions)
        return self.compute_metrics(scored, rows).measures[self.metric.name]

    def get_positive_code(self, stream: Stream) -> int | None:
        names = [str(label) for label in stream.classes]
        return None if self.protocol.positive is None else names.index(self.protocol.positive)

    @abstractmethod
    def _validate_protocol(self) -> EvaluationProtocol:
        """Return the protocol, if it suits this kind of problem."""

    @abstractmethod
    def _fit_encoding(self, scale: Any) -> Encoding: ...

    def _adapt_threshold(self, configuration: Configuration) -> Params:
        """Return its parameters. A threshold applies only to its positive class and its costs."""
        params, previous_positive = (
            dict(configuration.params),
            configuration.origin.protocol.positive,
        )
        is_set = configuration.model.has_threshold and params.get("threshold") is not None
        if (
            is_set
            and self.protocol.cost
            and configuration.origin.stream
            and self.protocol.cost != configuration.origin.protocol.cost
        ):
            del params["threshold"]
        elif is_set and previous_positive not in (None, self.protocol.positive):
            if previous_positive not in map(str, self.stream.classes):
                del params["threshold"]
            elif len(self.stream.classes) == 2:
                params["threshold"] = 1 - params["threshold"]
        return params

    def _resolve_positive(self, label: Any) -> str | None:
        if self.stream.is_regression:
            if label is not None:
                raise InputError(
                    t"{Option('positive', label)} does not apply to regression. Leave it out."
                )
            return None
        names = [str(name) for name in self.stream.classes]
        if label is not None:
            if str(label) not in names:
                raise make_unknown_name_error("label", str(label), names)
            return str(label)
        counts = np.bincount(self.stream.y[: self.searched.stop], minlength=min(2, len(names)))
        return names[int(counts[1] <= counts[0])] if len(counts) == 2 else None
