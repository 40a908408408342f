"""`learn`: testing a saved model on new rows, and then training it on them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tuner.api import arguments
from tuner.api.arguments import FilePath, Notify, ProgressCallback, filter_paths, parse_path
from tuner.api.feedback import learn_logged_labels, record_feedback
from tuner.api.serving import get_origin, iter_model_chunks, load_model, open_log, resolve_selection
from tuner.api.training import LearnResult, Trainer
from tuner.core.arrays import CHUNK_ROW_COUNT, iter_slices
from tuner.core.batch import Batch
from tuner.core.errors import InputError, Option
from tuner.estimators.spooled_rows import SpooledRows
from tuner.estimators.stream_estimator import StreamEstimator
from tuner.io.atomic import lock_file, validate_output_path
from tuner.monitoring.learned_rows import compute_source_keys

_EXPORT_SUFFIXES = ".toml", ".json"


def learn(
    model: Any,
    stream: Any = None,
    *,
    log: str | None = None,
    output: FilePath | None = None,
    again: bool = False,
    new_class: Any = None,
    metric: Any = None,
    allow_pickle: bool = False,
    notify: Notify = arguments.log,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> LearnResult:
    """Predict and then learn each new labeled row, in time order, as `run` would have.

    Parameters
    ----------
    model : path or estimator
        A saved model is replaced, unless there is an `output`. An estimator learns in place.
    stream : data source, optional
        See `open_stream`. With `log`, it needs only ids and labels, and may be omitted.
    log : str, optional
        The URL of the prediction log that `predict` wrote. All its unlearned labels are learned.
    output : path, optional
        File to save the model to.
    again : bool, default False
        Learn rows even if they were learned before.
    new_class : label or list of labels, optional
        Classes to accept although the model lacks them.
    metric : str or callable, optional
        What to score, as for `run`. Defaults to the model's. A function that the model file names
        is imported only if it is given here.
    allow_pickle : bool, default False
        Open a model that holds a pickle, which can run code.
    notify : callable, optional
        Receives each message as a str. Defaults to the logger "tuner", at level INFO.
    progress : callable, optional
        Receives the completed fraction, from 0 to 1.
    **options
        The reading options, such as `weight`, which default to the model's.

    Returns
    -------
    LearnResult
        The `rows` learned and their `score`; the counts `repeated`, `corrected`, `unlabelled` and
        `held_back`; with `log`, `matched`, `duplicate` and `unknown`; and the `status`.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"id": f"r{i}", "x": i % 7, "label": i % 7 > 2} for i in range(300))
    >>> model = tuner.run(rows[:200], "online-nb", id="id").estimator()
    >>> result = tuner.learn(model, rows[150:])
    >>> result.rows, result.repeated
    (100, 50)
    """
    _validate_arguments(stream, log, again)
    saved = next(iter(filter_paths(model)), None)
    target = parse_path("output", output) or saved
    new_classes = [] if new_class is None else np.ravel(np.array(new_class, object)).tolist()
    with ExitStack() as stack:
        if target:
            validate_output_path(target, keep=filter_paths(stream))
            stack.enter_context(lock_file(target, notify))
        estimator = load_model(model, allow_pickle)
        _validate_can_learn(estimator, saved, target)
        selection = resolve_selection(estimator, stream, options)
        stack.enter_context(estimator.lock)
        stack.enter_context(threadpool_limits(1))  # A float32 product depends on the thread count.
        trainer = Trainer(estimator, metric)
        if log is None:
            rows = stack.enter_context(SpooledRows(estimator, selection, new_classes))
            kept = [selection.weight] if selection.weight else []
            for chunk in iter_model_chunks(estimator, stream, selection, kept, labeled=True):
                rows.add(chunk)
            indices = _learn_spooled_rows(estimator, rows, trainer, again, notify, progress)
            result = trainer.finish(indices)
            has_changed = bool(len(indices) or result.rows)
        elif selection.weight != get_origin(estimator).selection.weight:
            raise InputError(
                t"{Option('weight', selection.weight)} cannot be used with {Option('log')}, which "
                t"holds only the model's own weight column. Leave one of them out."
            )
        else:
            prediction_log = stack.enter_context(open_log(estimator, log, notify))
            if prediction_log.get_label_cursor() is None:
                notify(f"{prediction_log.name} has no predictions of this model.")
            trainer.counts |= {"matched": 0, "duplicate": 0, "unknown": 0}
            if stream is not None:
                trainer.counts |= record_feedback(
                    estimator, prediction_log, stream, selection, new_classes
                )
            has_changed = learn_logged_labels(estimator, prediction_log, trainer, progress)
            result = trainer.finish(log=log)
        if target and (has_changed or target != saved):
            estimator.save(target)
            notify(f"Wrote {target}.")
        if log is not None and estimator.history.log_id:
            prediction_log.acknowledge_labels(
                estimator.history.log_id, estimator.history.label_sequence
            )
    return result


def _validate_arguments(stream: Any, log: str | None, again: bool) -> None:
    if stream is None and log is None:
        raise InputError(t"There is nothing to learn. Give labeled rows, or {Option('log')}.")
    if again and log is not None:
        raise InputError(
            t"{Option('again', True)} cannot be used with {Option('log')}, whose labels are "
            t"learned once. Leave one of them out."
        )


def _validate_can_learn(model: Any, saved: Path | None, target: Path | None) -> None:
    if not isinstance(model, StreamEstimator):
        raise InputError(
            "This model is stationary: it is trained once, on all rows. Train it again with "
            "`tuner run --config FILE --save`, or tune a stream model such as online-linear."
        )
    if hasattr(model, "model_"):
        return
    if model.encoding is None:
        raise InputError(
            "The model has learned nothing and has no encoding, so its columns are unknown. "
            "Train it with `tuner run --save`, or with partial_fit."
        )
    is_replaced = saved and target and saved.resolve() == target.resolve()
    if saved and is_replaced and saved.suffix in _EXPORT_SUFFIXES:
        raise InputError(f"{saved} is a configuration. Name the model to write with -o.")


def _learn_spooled_rows(
    model: Any,
    spool: SpooledRows,
    trainer: Trainer,
    again: bool,
    notify: Notify,
    progress: ProgressCallback,
) -> NDArray[np.intp]:
    """Return the source indices of the new rows, in time order."""
    timeline, labels = spool.sort_by_time(notify)
    rows = timeline.take(timeline.is_labeled)
    trainer.counts["unlabelled"] = len(timeline) - len(rows)
    if len(rows) and not again:
        parts = map(rows.take, iter_slices(len(rows), CHUNK_ROW_COUNT))
        keys = np.concatenate([compute_source_keys(spool.read_encoded(part)) for part in parts])
        rows = rows.take(trainer.find_new_rows(keys, rows.times is not None))
    if len(rows):
        model.prepare_for_updates(spool.read_encoded(rows.take(slice(CHUNK_ROW_COUNT))), labels)

    def iter_batches() -> Iterator[Batch]:
        for part in iter_slices(len(rows), CHUNK_ROW_COUNT):
            yield spool.read_encoded(rows.take(part))
            progress(min(1, part.stop / len(rows)))

    if len(rows) or (len(timeline) and model.n_held_back):
        trainer.train(iter_batches(), timeline)
    for raw in spool.iter_raw_chunks(rows.X):
        model.monitor.columns.update(raw)
    return rows.X
