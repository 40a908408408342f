"""Predictions that use no features, which a model must beat to be worth having.

`label_counts` gives, for each row to predict, how many of the labels `y` have arrived.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Codes, Floats
from tuner.core.delay import Counts
from tuner.core.label_buffer import LabelSchedule
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.datasets.stream import Stream
from tuner.features.seasonality import SECONDS_PER_DAY, infer_seasonality

_MAX_PERIOD_COUNT = 64


def predict_last_label(y: NDArray[Any], label_counts: Counts | None = None) -> NDArray[Any]:
    """Predict the newest label that has arrived. By default each comes right after its row.

    >>> predict_last_label(np.array([0, 1, 1, 0]), label_counts=np.array([0, 0, 1, 2])).tolist()
    [-1, -1, 0, 1]
    """
    newest = np.append(np.nan if y.dtype.kind == "f" else np.int32(NO_PREDICTION), y)
    return newest[:-1] if label_counts is None else newest[label_counts]


def predict_majority(y: Codes, label_counts: Counts | None = None) -> Codes:
    """Predict the most frequent label so far; in a tie, the first to reach that count.

    >>> predict_majority(np.array([0, 1, 1, 0, 0])).tolist()
    [-1, 0, 0, 1, 1]
    """
    leading_count = np.maximum.accumulate(_count_earlier_occurrences(y))
    record_holders = y[np.diff(leading_count, prepend=-1) > 0]
    return predict_last_label(record_holders[leading_count], label_counts)


def predict_mean(y: Floats, label_counts: Counts, weights: Floats | None = None) -> Floats:
    """
    >>> predict_mean(np.array([1.0, 3.0, 8.0]), np.arange(3)).tolist()
    [nan, 1.0, 2.0]
    """
    weights = np.ones(len(y)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        return predict_last_label((y * weights).cumsum() / weights.cumsum(), label_counts)


def predict_seasonal(stream: Stream, schedule: LabelSchedule, period: int, step: int) -> Floats:
    """Predict the mean label of the latest complete bin, a multiple of `period` seconds earlier.

    Bins are `step` seconds wide. Without such a bin, predict the last label.
    """
    assert stream.times is not None
    seconds, y = stream.times.astype("datetime64[s]").view(np.int64), stream.y[schedule.order]
    bins, indices = np.unique((seconds[schedule.order] + step // 2) // step, return_inverse=True)
    means, last_ranks = np.bincount(indices, y) / np.bincount(indices), np.zeros(len(bins), int)
    np.maximum.at(last_ranks, indices, np.arange(len(y)))
    predicted, rows = predict_last_label(y, schedule.counts), np.arange(len(seconds))
    for multiple in range(1, _MAX_PERIOD_COUNT + 1):
        expected = (seconds[rows] - multiple * period + step // 2) // step
        bin_indices = bins.searchsorted(expected).clip(max=len(bins) - 1)
        is_known = (bins[bin_indices] == expected) & (
            last_ranks[bin_indices] < schedule.counts[rows]
        )
        predicted[rows[is_known]], rows = means[bin_indices[is_known]], rows[~is_known]
    return predicted


def _predict_class_baselines(stream: Stream, schedule: LabelSchedule) -> dict[str, NDArray[Any]]:
    y = stream.y[schedule.order]
    return {
        "majority class": predict_majority(y, schedule.counts),
        "last label": predict_last_label(y, schedule.counts),
    }


def _predict_number_baselines(stream: Stream, schedule: LabelSchedule) -> dict[str, NDArray[Any]]:
    """The seasonal forecast has the period that is best on the rows before the held-out ones."""
    (order, counts), searched = schedule, slice(stream.warm_up_end, stream.search_end)
    weights = None if stream.weights is None else stream.weights[order]
    baselines = {
        "mean": predict_mean(stream.y[order], counts, weights),
        "last value": predict_last_label(stream.y[order], counts),
    }
    step, _, periods = infer_seasonality(None if stream.times is None else stream.times[searched])
    if forecasts := [
        predict_seasonal(stream, schedule, d * SECONDS_PER_DAY, step) for d in periods
    ]:
        errors = [np.nansum(np.square(forecast - stream.y)[searched]) for forecast in forecasts]
        baselines["seasonal naive"] = forecasts[np.argmin(errors)]
    return baselines


# By task. The first baseline of each ignores the order of the rows.
NAIVE_BASELINES = {CLASSIFICATION: _predict_class_baselines, REGRESSION: _predict_number_baselines}


def compute_conditional_frequencies(predicted: Codes, y: Codes, n_classes: int) -> Floats:
    """Convert predictions to probabilities: how often each class followed the same prediction.

    They are counted on the first rows, whose labels are `y`, with one added to each count.

    >>> predicted, y = np.array([0, 0, 0, 1]), np.array([0, 0])
    >>> compute_conditional_frequencies(predicted, y, n_classes=2)[2:].tolist()
    [[0.75, 0.25], [0.5, 0.5]]
    """
    counts = np.ones((n_classes + 1, n_classes))  # NO_PREDICTION, being -1, has the last row.
    np.add.at(counts, (predicted[: len(y)], y), 1)
    return (counts / counts.sum(axis=1, keepdims=True))[predicted]


def _count_earlier_occurrences(y: Codes) -> Codes:
    """Return how often each row's label came before it."""
    # NumPy's stable sort takes linear time on integers of up to 16 bits.
    order = np.argsort(y.astype(np.min_scalar_type(y.max(initial=0))), kind="stable")
    counts = np.bincount(y)
    earlier = np.empty(len(y), np.int32)
    earlier[order] = np.arange(len(y)) - np.repeat(counts.cumsum() - counts, counts)
    return earlier
