import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from tuner.core.errors import InputError
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3)), min_size=1, max_size=30)


def accumulate_metrics(truth, predicted, last_label=None, n_classes=4, positive=None):
    tally = MetricAccumulator(n_classes, positive)
    baseline = None if last_label is None else np.array(last_label, np.int32)
    tally.add(np.array(truth, np.int32), np.array(predicted, np.int32), baseline)
    return tally


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=100)
@given(ROWS, st.none() | st.integers(0, 3))
def test_agrees_with_scikit_learn(rows, positive):
    truth, predicted = np.array(rows).T
    labels = sorted({*truth, *predicted} - {-1}) if positive is None else [positive]
    precision, recall, f_measure, _ = sk.precision_recall_fscore_support(
        truth, predicted, labels=labels, average="macro", zero_division=0
    )
    negatives = sk.multilabel_confusion_matrix(truth, predicted, labels=labels)[:, 0]
    assert accumulate_metrics(
        truth, predicted, positive=positive
    ).compute_metrics() == pytest.approx(
        {
            "accuracy": sk.accuracy_score(truth, predicted),
            "balanced-accuracy": sk.balanced_accuracy_score(truth, predicted),
            "precision": precision,
            "recall": recall,
            "f-measure": f_measure,
            "true-positive-rate": recall,
            "false-positive-rate": np.mean(negatives[:, 1] / negatives.sum(axis=1).clip(1)),
            "kappa": np.nan_to_num(sk.cohen_kappa_score(truth, predicted)),
        }
    )


def test_metrics_are_independent_of_chunking_and_absent_classes():
    truth, predicted, baseline = np.random.default_rng(0).integers(0, 4, (3, 100))
    chunked = MetricAccumulator(50, None)
    for rows in np.array_split(np.arange(100), 7):
        chunked.add(truth[rows], predicted[rows], baseline[rows])
    unchunked = accumulate_metrics(truth, predicted, baseline).compute_metrics()
    assert chunked.compute_metrics() == pytest.approx(unchunked)
    assert all(
        chunked.compute_score(name) == pytest.approx(unchunked[name])
        for name in METRICS & unchunked.keys()
    )


def test_missing_prediction_is_error_in_last_column():
    tally = accumulate_metrics([0, 1, 1], [-1, 1, 0], n_classes=2)
    assert (tally.rows, tally.correct) == (3, 1)
    assert tally.confusion.tolist() == [[0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("predicted", "baseline", "expected"),
    [([0, 0, 0, 1], [0, 0, 1, 1], 0.5), ([0, 0, 0, 0], [0] * 4, 0), ([0, 0, 1, 1], [0] * 4, -2)],
)
def test_kappa_temporal(predicted, baseline, expected):
    assert (
        accumulate_metrics([0] * 4, predicted, baseline).compute_score("kappa-temporal") == expected
    )


def test_kappa_temporal_requires_baseline():
    with pytest.raises(ValueError, match="last_label"):
        accumulate_metrics([0], [0]).compute_score("kappa-temporal")


@pytest.mark.parametrize("positive", [None, 1])
def test_empty_input_scores_zero(positive):
    assert set(MetricAccumulator(2, positive).compute_metrics().values()) == {0.0}


def test_rejects_misspelled_metric():
    with pytest.raises(InputError, match="Did you mean 'kappa'"):
        MetricAccumulator(2, None).compute_score("kapa")


def test_scoring_avoids_slow_imports():
    code = (
        "import sys, tuner.metrics.registry, tuner.evaluation.splits, tuner.evaluation.baselines;"
        " print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "sklearn", "pandas"} & set(loaded)
