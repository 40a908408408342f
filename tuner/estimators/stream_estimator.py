"""The estimator around a stream model, for scikit-learn's and River's users."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError

from tuner.core.arrays import CHUNK_ROW_COUNT, Matrix, iter_slices
from tuner.core.batch import Batch
from tuner.core.clock import NO_TIME
from tuner.core.delay import Delay, Times, validate_delay
from tuner.core.errors import InputError
from tuner.core.state import MaybeUnset, stateful
from tuner.datasets.events import parse_time_steps, validate_label_times
from tuner.datasets.schema.rows import as_records, is_table, to_pandas
from tuner.datasets.stream import Stream
from tuner.datasets.time_order import History, sort_timestamps, validate_timestamp_range
from tuner.datasets.weights import validate_total_weight
from tuner.ensembles.stacking import BlendSettings
from tuner.estimators.background import BackgroundSample
from tuner.estimators.base import Estimator
from tuner.estimators.dict_columns import DictColumns, Record
from tuner.estimators.event_columns import find_cells, parse_model_label_times
from tuner.estimators.river_protocol import RiverMixin
from tuner.estimators.training_history import TrainingHistory
from tuner.io.parsing.cells import find_columns, normalize_column_name
from tuner.monitoring.monitor import Monitor
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.pipeline import Pipeline, collect_switches
from tuner.pipeline.task import Predictions, Task

_ENCODING_CHUNK_ROWS = 16 * CHUNK_ROW_COUNT
# 31 days in nanoseconds. A timestamp this near the latest one cannot be an outlier.
_MAX_UNCHECKED_STEP = 31 * 86_400 * 10**9


@stateful(None)
class _FittedHistory:
    """Training sets it. It is no parameter, so no dataclass declares it."""

    history_: MaybeUnset[TrainingHistory]


@dataclass(eq=False, repr=False, kw_only=True)
class StreamEstimator(_FittedHistory, RiverMixin, Estimator):
    """Learns from rows in time order, or else in the order in which they come.

    Where labels arrive `label_delay` late, a number of rows or a duration, the model learns from
    what it computed for each row at prediction time. `seed` defaults to the learner's.
    """

    seed: int | None = None
    label_delay: Delay = 0

    # What `predict_one` returns until there is a model.
    _default_prediction: ClassVar[Any]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn these rows. Fewer than a batch count as a whole one."""
        with self.lock:
            X, y = to_pandas(X), to_pandas(y)
            self._validate_training_columns(X, y)
            self._learn(X, y, sample_weight, is_fit=True)
            self.__dict__.pop("fitted_params_", None)
        return self

    def learn_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        """Learn one dict with the sample weight `w`, as in River. Keys may come and go."""
        with self.lock:
            self._learn(self._fill_absent_columns(x), [y], None if w == 1 else [w])

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a data frame, as in River. Columns may come and go, unless `fit` fixed them."""
        with self.lock:
            X = to_pandas(X)
            if is_table(X) and self.encoding is None and "n_features_in_" not in vars(self):
                X = X.to_dict("records")
            self._learn(X, to_pandas(y), w)

    def predict_many(self, X: Any) -> Any:
        """Return `predict_one` of each row of a data frame, as a pandas Series."""
        import pandas as pd

        with self.lock:
            X = to_pandas(X)
            values = self.predict(X) if self.can_predict else [self._default_prediction] * len(X)
            return pd.Series(values, X.index if is_table(X) else None)

    @property
    def can_predict(self) -> bool:
        model = vars(self).get("model_")
        return model is not None and model.clock.n_labeled >= model.batch_size

    @property
    def column_names(self) -> list[str]:
        columns = vars(self).get("dict_columns_")
        return [*map(normalize_column_name, columns.keys)] if columns else super().column_names

    @property
    def time_column(self) -> str | None:
        return self.encoding.time_column if self.encoding else None

    @property
    def time_range(self) -> History | None:
        """Bounds on the timestamps that the model has learned, if there were any."""
        if not (self.time_column and "model_" in vars(self)) or self.model_.clock.time == NO_TIME:
            return None
        latest = np.datetime64(self.model_.clock.time, "ns")
        return latest, latest

    @property
    def monitor(self) -> Monitor:
        if "model_" not in vars(self):
            return super().monitor
        if "monitor_" not in vars(self):
            clock = self.model_.clock
            self.monitor_ = Monitor(self.encoding, clock.delay, clock.n_labeled, self.task.dtype)
        return self.monitor_

    @property
    def history(self) -> TrainingHistory:
        """Until the model is trained, it is a blank one."""
        return vars(self).get("history_") or TrainingHistory()

    @property
    def lineage(self) -> str:
        """The name under which a prediction log keeps this model's rows."""
        return self.history.lineage

    @property
    def log_url(self) -> str | None:
        """The prediction log that it last learned from, without passwords."""
        return self.history.log_url

    @property
    def n_held_back(self) -> int:
        """The labeled rows that it will learn once their period has matured."""
        return len(self.model_.buffer) if "model_" in vars(self) else 0

    @property
    def held_back_times(self) -> list[np.datetime64]:
        """Some times of held-back rows, which include the oldest and the newest."""
        ends = (run.times[end] for run in self.model_.buffer.runs for end in (0, -1))
        return [np.datetime64(int(time), "ns") for time in ends]

    def encode(self, X: Any) -> Batch:
        """Return raw rows as `iter_updates` takes them, without labels."""
        return self._build_batch(X, is_first="model_" not in vars(self), is_learned=True)

    def prepare_for_updates(self, first: Batch, labels: list[Any]) -> None:
        """Give codes to `labels`, which are the model's followed by any new ones."""
        if "model_" not in vars(self):
            self.model_ = self._build_pipeline(first.X, self._build_task())
            self.history_ = TrainingHistory()
        self._get_model().task.encode(labels)

    def iter_updates(
        self, batches: Iterable[Batch], timeline: Batch
    ) -> Iterator[tuple[Batch, Predictions]]:
        """Take new labeled rows, oldest first. Predict, learn and yield those that have matured.

        `timeline` has the labels and times of all rows of the source, including the unlabeled
        and the repeated ones. The caller holds `lock`.
        """
        return self._iter_updates(self._get_model(), self.monitor, self.history_, batches, timeline)

    def set_fitted_model(
        self, model: Pipeline, stream: Stream, predicted: Any, probabilities: Any
    ) -> None:
        """Take over a pipeline that has been run over `stream`, and its predictions."""
        self.model_ = model
        self.monitor_ = Monitor(self.encoding, model.clock.delay, dtype=model.task.dtype)
        self.history_, self.background_ = TrainingHistory(), BackgroundSample()
        rows = Batch(stream.X, stream.y, times=stream.times, ids=stream.ids, weights=stream.weights)
        for part in iter_slices(len(stream), _ENCODING_CHUNK_ROWS):
            batch = rows.take(part)
            batch = replace(batch, X=self._encode(batch.X, is_first=False))
            outputs = predicted[part], None if probabilities is None else probabilities[part]
            self.monitor_.update(batch, *outputs)
            self.history_.rows.add(batch)
            self.background_.add(batch)
        if (held := stream.held_back) is not None:
            self.history_.rows.add(replace(held, X=self._encode(held.X, is_first=False)))
        self.monitor_.columns.update(stream.X)

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None, is_fit: bool = False
    ) -> None:
        """Validate all rows, and then learn them: with a new pipeline, if `is_fit` or untrained."""
        is_first = is_fit or "model_" not in vars(self)
        task = self._build_task() if is_first else self._get_model().task
        if is_first:
            self.__dict__.pop("dict_columns_", None)
        records = self._as_records(X)
        batch = None if records else self._encode_batch(X, is_first, is_learned=True)
        n_rows = len(records or ()) if batch is None else len(batch.X)
        declared = () if classes is None else self._read_classes(classes, task)
        labels = self._read_labels(y, n_rows, task, declared)
        weights = None
        if sample_weight is not None or self.origin is not None:
            weights = self._read_weights(X, sample_weight, n_rows)
            validate_total_weight(weights if is_fit else None)
        if batch is None:
            assert records
            self._add_dict_columns(records, task, is_first)
            batch = Batch(self._get_dict_columns().transform(records))
        batch = self._add_events(batch, X)
        if weights is not None:
            batch = replace(batch, weights=weights)
        batch, labels = self._sort_by_time(batch, labels, is_first)
        if is_first:
            model = self._build_pipeline(batch.X, task, is_whole_batch=is_fit)
            monitor = Monitor(self.encoding, model.clock.delay, dtype=task.dtype)
            history = TrainingHistory()
        else:
            model, monitor, history = self.model_, self.monitor, self.history_
        if is_first or declared:
            self._declare_classes(task, labels, declared, is_first, is_fit)
        batch = Batch(batch.X, task.encode(labels), **batch.get_metadata())
        if is_first:
            self.background_ = BackgroundSample()
        if n_rows == 1 and batch.label_times is None and not model.buffer.runs:
            history.rows.add(batch)
            self._update(model, monitor, batch)
        else:
            parts = map(batch.take, iter_slices(n_rows, CHUNK_ROW_COUNT))
            deque(self._iter_updates(model, monitor, history, parts, batch), maxlen=0)
        monitor.columns.update(records or X)
        self.model_, self.monitor_, self.history_ = model, monitor, history

    def _iter_updates(
        self,
        model: Pipeline,
        monitor: Monitor,
        history: TrainingHistory,
        batches: Iterable[Batch],
        timeline: Batch,
    ) -> Iterator[tuple[Batch, Predictions]]:
        # Only a model that was tuned with label times has the label delay that they call for.
        has_label_times = bool(self.origin and self.origin.selection.label_time)

        def iter_recorded() -> Iterator[Batch]:
            for batch in batches:
                history.rows.add(batch)
                yield batch if has_label_times else replace(batch, label_times=None)

        released = iter_recorded()
        if timeline.times is not None:
            timeline = timeline if has_label_times else replace(timeline, label_times=None)
            released = model.iter_released(released, model.find_frontier(timeline))
        for batch in released:
            yield batch, self._update(model, monitor, batch)

    def _update(self, model: Pipeline, monitor: Monitor, batch: Batch) -> Predictions:
        predictions = model.predict_and_update(batch)
        monitor.update(batch, predictions.values[0], model.task.get_details(predictions, batch.y))
        if "background_" not in vars(self):
            self.background_ = BackgroundSample()
        self.background_.add(batch)
        if columns := vars(self).get("dict_columns_"):
            columns.buffer_rows(batch)
        return predictions

    def _read_classes(self, classes: Any, task: Any) -> Sequence[Any]:
        """Return the `classes` argument of `partial_fit` as labels."""
        return ()

    def _declare_classes(
        self, task: Any, labels: list[Any], declared: Sequence[Any], is_first: bool, is_fit: bool
    ) -> None:
        """Record which labels the task accepts from now on."""

    def _predict_record(self, x: Record) -> Predictions | None:
        record = self._fill_absent_columns(x)
        if not self.can_predict:
            return None
        return self._get_model().predict(self._encode_batch(record))

    def _fill_absent_columns(self, x: Record) -> Record:
        """Return the dict with a missing value for each of the encoding's columns that it lacks."""
        if type(x) is not dict and not isinstance(x, Mapping):
            raise InputError(f"The row is of type {type(x).__name__}. Give a dict of features.")
        if self.encoding is None or self.encoding.used_names <= x.keys():
            return x
        columns, absent = self.encoding.columns, self.encoding.used_names - x.keys()
        indices = find_columns(
            [column.name for column in columns], [*map(normalize_column_name, x)]
        )
        found = {c.name for c, index in zip(columns, indices, strict=True) if index is not None}
        # With no column in common, the encoding raises the error.
        return x if x and not found else {**x, **dict.fromkeys(sorted(absent - found))}

    def _encode_batch(self, X: Any, is_first: bool = False, is_learned: bool = False) -> Batch:
        """A dict to learn is usually the one that was just predicted, and is encoded only once."""
        record = X[0] if type(X) is list and len(X) == 1 else X
        if type(record) is not dict or self.encoding is None or is_first:
            return self._build_batch(X, is_first, is_learned)
        runtime, cells = self._runtime, [self.model_, *record, *record.values()]
        is_cached = len(cells) == len(runtime.cells) and all(map(is_, cells, runtime.cells))
        if is_cached and not (is_learned and runtime.batch.times is None and self.time_column):
            return runtime.batch
        batch = self._build_batch(X, is_first, is_learned)
        runtime.cells, runtime.batch = cells, batch
        return batch

    def _build_batch(self, X: Any, is_first: bool, is_learned: bool) -> Batch:
        encoded = self._encode(X, is_first)
        if self.time_column is not None:
            return Batch(encoded, times=self.parse_times(X, is_learned))
        steps = None if self.origin is None else parse_time_steps(X, self.origin.selection.time)
        return Batch(encoded, time_steps=steps)

    def parse_times(self, X: Any, is_required: bool) -> Times | None:
        """Return raw rows' timestamps. Only learning under a duration cannot do without them."""
        if self.encoding is None or (name := self.encoding.time_column) is None:
            return None
        records = as_records(X)
        names = records[0] if records else getattr(X, "columns", [name])
        is_present = name in names or find_columns(
            [name], [*map(normalize_column_name, names)]
        ) != [None]
        if is_present or (is_required and isinstance(validate_delay(self.label_delay), str)):
            return self.encoding.parse_times(X)
        return None

    def _add_events(self, batch: Batch, X: Any) -> Batch:
        """Return the batch with the ids and the label times that its raw rows have."""
        if self.origin is None:
            return batch
        name, label_times = self.origin.selection.label_time, None
        ids = find_cells(X, self.origin.selection.id_column)
        if name and batch.times is not None and (cells := find_cells(X, name)) is not None:
            label_times = parse_model_label_times(self.encoding, cells, name)
            validate_label_times(label_times, batch.times, np.ones(len(batch), bool), name)
        elif ids is None:
            return batch
        times, steps = batch.times, batch.time_steps
        return Batch(batch.X, times=times, time_steps=steps, ids=ids, label_times=label_times)

    def _sort_by_time(
        self, batch: Batch, labels: list[Any], is_first: bool
    ) -> tuple[Batch, list[Any]]:
        """Return the rows and their labels oldest first. Refuse a timestamp far from the rest."""
        if (times := batch.times) is None:
            steps = batch.time_steps
            if steps is None or np.isnan(steps).any() or (steps[1:] >= steps[:-1]).all():
                return batch, labels
            ranks = steps.argsort(kind="stable")
            return batch.take(ranks), [labels[i] for i in ranks]
        if len(times) == 1 and not is_first:
            step = int(times.view(np.int64)[0]) - self.model_.clock.time
            if abs(step) <= _MAX_UNCHECKED_STEP:
                return batch, labels
        history = None if is_first else self.time_range
        if len(times) == 1 or not (times[1:] < times[:-1]).any():
            validate_timestamp_range(times, self.time_column, history)
            return batch, labels
        order = sort_timestamps(times, self.time_column, None, history).rows
        return (batch, labels) if order is None else (batch.take(order), [labels[i] for i in order])

    def _encode(self, X: Any, is_first: bool) -> Matrix:
        if (records := self._as_records(X)) is None:
            return super()._encode(X, is_first)
        return self._get_dict_columns().transform(records)

    def _as_records(self, X: Any) -> list[Record] | None:
        """Return rows as dicts if, without an encoding, their columns go by key."""
        if self.encoding is not None or issparse(X):  # One kind of sparse matrix is a dict.
            return None
        if (records := as_records(X)) or "dict_columns_" not in vars(self):
            return records
        return self.dict_columns_.as_records(X)

    def _get_dict_columns(self) -> DictColumns:
        if "dict_columns_" in vars(self):
            return self.dict_columns_
        return DictColumns(self.column_names or range(self.n_features_in_))

    def _add_dict_columns(self, records: list[Record], task: Task, is_first: bool) -> None:
        """A learner's width is fixed, so wider rows need a new pipeline."""
        if is_first:
            self.dict_columns_ = DictColumns(dtype=task.dtype)
        if self._get_dict_columns().add_columns(records) and not is_first:
            rows, has_batch = self.dict_columns_.buffered_rows, self._has_first_batch()
            model = self._build_pipeline(rows.X, task, is_whole_batch=has_batch)
            model.predict_and_update(rows)
            self.model_ = model

    def _has_first_batch(self) -> bool:
        return self.model_.clock.n_labeled >= self.model_.batch_size

    def _validate_can_predict(self) -> None:
        if not self.can_predict:
            raise NotFittedError(
                f"The model has {self.model_.clock.n_labeled} rows of its first batch of "
                f"{self.model_.batch_size}, and cannot predict yet. Give partial_fit more rows."
            )

    def _build_pipeline(self, X: Matrix, task: Task, is_whole_batch: bool = False) -> Pipeline:
        configs = self._build_member_configs()
        for config in configs if is_whole_batch else ():
            config.method.batch_size = min(config.method.batch_size, len(X))
        seed = getattr(getattr(self, "learner", None), "seed", None) or 0
        return Pipeline(
            configs,
            self._build_context(seed if self.seed is None else self.seed, X),
            task,
            validate_delay(self.label_delay),
            blend=self._build_blend_settings(),
        )

    def _get_switches(self) -> tuple[str, ...]:
        return collect_switches(self._build_member_configs())

    @abstractmethod
    def _build_member_configs(self) -> list[MemberConfig]: ...

    def _build_blend_settings(self) -> BlendSettings | None:
        return None
