"""Labels that come by id: recording them in the prediction log, and learning them from it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tuner.api.ambiguous_cells import resolve_ambiguous_cells
from tuner.api.arguments import ProgressCallback
from tuner.api.serving import read_weights, validate_ids
from tuner.api.training import Trainer
from tuner.core.batch import Batch
from tuner.core.delay import Times
from tuner.datasets.chunks import ColumnRequest, read_chunks
from tuner.datasets.events import validate_label_times
from tuner.estimators.event_columns import parse_model_label_times
from tuner.estimators.label_parser import build_label_parser
from tuner.io.selection import Selection
from tuner.monitoring.learned_rows import compute_source_keys

if TYPE_CHECKING:
    from tuner.storage.prediction_log import PredictionLog


class Feedback(NamedTuple):
    """A source's labeled rows, and the number of its others."""

    ids: list[str]
    labels: list[Any]
    label_times: Times | None
    n_unlabeled: int


def record_feedback(
    model: Any, log: PredictionLog, source: Any, selection: Selection, new_classes: Sequence[Any]
) -> dict[str, int]:
    """Validate all of a source's labels, commit them to the log, and return their counts."""
    feedback = parse_feedback(model, source, selection, new_classes)
    counts = log.record_labels(feedback.ids, feedback.labels, feedback.label_times)
    return counts._asdict() | {"unlabelled": feedback.n_unlabeled}


def parse_feedback(
    model: Any, source: Any, selection: Selection, new_classes: Sequence[Any] = ()
) -> Feedback:
    parser, name = build_label_parser(model, selection, new_classes), str(selection.label_time)
    id_chunks, time_chunks = [np.empty(0, object)], []
    for chunk in read_chunks(source, selection, ColumnRequest(None, needs_label=True)):
        validate_ids(chunk, selection, allow_missing=True)
        parser.add(chunk.labels)
        id_chunks.append(chunk.ids)
        if chunk.label_times is not None:
            with chunk.offset_error_rows():
                time_chunks.append(parse_model_label_times(model.encoding, chunk.label_times, name))
    labels = np.array(parser.parse_values(), object)
    is_labeled, label_times = pd.notna(labels), None
    if time_chunks:
        label_times = np.concatenate(time_chunks)
        validate_label_times(label_times, label_times, is_labeled, name)
        label_times = label_times[is_labeled]
    ids = np.concatenate(id_chunks)[is_labeled].tolist()
    return Feedback(ids, labels[is_labeled].tolist(), label_times, len(labels) - len(ids))


def learn_logged_labels(
    model: Any, log: PredictionLog, trainer: Trainer, progress: ProgressCallback
) -> bool:
    """Learn the labels after the model's cursor in time order. Return whether the cursor moved."""
    history = model.history
    if (cursor := log.get_label_cursor()) is None:
        return False
    log_id, last = cursor
    # In another log, or in one restored from a backup, the ids alone say what has been learned.
    is_same_log = history.log_id == log_id and history.label_sequence <= last
    first = history.label_sequence if is_same_log else 0

    def iter_batches() -> Iterator[Batch]:
        for rows in log.iter_labeled_rows(first, last, progress):
            y, weights = model.task.encode(rows.labels.tolist()), read_weights(model, rows.inputs)
            # Among objects, the float 1.234 would count as text with an ambiguous decimal mark.
            inputs = resolve_ambiguous_cells(model, rows.inputs)
            batch = replace(model.encode(inputs), y=y, ids=rows.ids, weights=weights)
            if batch.times is not None:  # With the missing ones filled in.
                batch = replace(batch, times=rows.times, label_times=rows.label_times)
            is_new = trainer.find_new_rows(compute_source_keys(batch), batch.times is not None)
            if is_new.any():
                yield batch.take(is_new)
                model.monitor.columns.update(inputs[is_new])

    if first < last:
        trainer.train(iter_batches(), _read_timeline(model, log, first, last))
    history.log_url, history.log_id, history.label_sequence = log.public_url, log_id, last
    return not is_same_log or first < last


def _read_timeline(model: Any, log: PredictionLog, first: int, last: int) -> Batch:
    """Return the logged rows, labeled or not, that show which periods have matured."""
    if model.time_column is None or (bounds := log.get_label_bounds(first, last)) is None:
        return Batch(np.empty(0))
    *new_times, latest_label_time = bounds
    times = [*new_times, *model.held_back_times]
    rows = log.sample_rows(min(times), max(times))
    task = deepcopy(model.task)  # New classes get their codes later, in learning order.
    y = np.full(len(rows), task.missing_value, task.dtype)
    y[rows.is_labeled] = task.encode(rows.labels[rows.is_labeled].tolist())
    # Only the latest label time is used, and the sample may have missed it.
    label_times = np.fmax(rows.label_times, latest_label_time)
    return Batch(y, y, times=rows.times, label_times=label_times)
