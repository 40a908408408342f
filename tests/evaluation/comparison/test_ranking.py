import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from tuner.core.errors import InputError
from tuner.evaluation.baselines import predict_last_label
from tuner.evaluation.comparison.ranking import compare_folds, compare_held_out, compare_replicates
from tuner.evaluation.comparison.runs import RunMetrics
from tuner.evaluation.trace import Trace
from tuner.metrics.registry import METRICS

GOOD, CLOSE, POOR = [0.91, 0.93, 0.92, 0.95], [0.92, 0.91, 0.93, 0.94], [0.70, 0.73, 0.71, 0.76]


def make_runs(**scores):
    return {
        name: [RunMetrics({"accuracy": s}, seconds=2) for s in values]
        for name, values in scores.items()
    }


def make_trace(predicted, seconds):
    return Trace(predicted, seconds, 0.1 + 0.8 * np.eye(2)[predicted])


def test_ranking_pairs_and_verdict():
    comparison = compare_replicates(make_runs(c=POOR, b=CLOSE, a=GOOD), "accuracy")
    assert [standing.name for standing in comparison.standings] == ["a", "b", "c"]
    assert [pair.significant for pair in comparison.pairs] == [False, True, True]
    assert comparison.pairs[1].adjusted_p_value == pytest.approx(3 * stats.ttest_rel(GOOD, POOR)[1])
    assert comparison.test == "two-sided paired t-test over 4 replicates, with Holm's correction"
    assert comparison.verdict.startswith("a is better than c, but")
    assert comparison.verdict.endswith("better than b.")


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (POOR, GOOD, "b has better accuracy than a"),
        (GOOD, CLOSE, "a has the highest accuracy, but"),
        (GOOD, GOOD, "a and b have the same accuracy"),
        ([0.9], [0.1], "One replicate cannot tell"),
    ],
)
def test_verdicts(first, second, words):
    assert words in compare_replicates(make_runs(a=first, b=second), "accuracy").verdict


def test_lowest_loss_ranks_first():
    def make_loss_runs(**scores):
        return {
            name: [RunMetrics({"log-loss": 3 * s}, 1) for s in values]
            for name, values in scores.items()
        }

    comparison = compare_replicates(make_loss_runs(high=GOOD, low=POOR), "log-loss")
    assert comparison.verdict.startswith("low has better log-loss than high")
    low, high = comparison.standings[0].interval
    assert 1 < low < comparison.standings[0].mean < high
    assert (
        "b has the lowest"
        in compare_replicates(make_loss_runs(a=GOOD, b=CLOSE), "log-loss").verdict
    )
    assert (
        compare_replicates(make_loss_runs(a=POOR, b=GOOD), "log-loss", "greater")
        .pairs[0]
        .significant
    )
    assert (
        not compare_replicates(make_loss_runs(a=GOOD, b=POOR), "log-loss", "greater")
        .pairs[0]
        .significant
    )


def test_folds_are_corrected_for_overlap():
    scores = make_runs(a=[0.51, 0.52, 0.53, 0.56], b=[0.5] * 4)
    assert compare_folds(scores, "accuracy", 0.75).pairs[0].p_value == pytest.approx(0.1666, 1e-3)


def test_one_sided_test_keeps_contender_order():
    (pair,) = compare_folds(make_runs(a=POOR, b=GOOD), "accuracy", 0.75, "greater").pairs
    assert pair.first == "a"
    assert pair.p_value > 0.99


def test_clips_intervals_to_metric_range():
    comparison = compare_replicates(make_runs(a=[0.2, 1.0], b=[0.1, 0.2]), "accuracy")
    assert comparison.standings[0].interval == (0, 1)


@pytest.mark.parametrize("metric", [n for n, m in METRICS.items() if m.task == "classification"])
def test_compares_held_out_rows_with_any_metric(metric):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 2000)
    predictions = {
        "poor": make_trace(truth ^ (rng.random(2000) < 0.3), seconds=1),
        "good": make_trace(truth ^ (rng.random(2000) < 0.1), seconds=2),
    }
    options = {"positive": 1, "last_label": predict_last_label(truth)}
    comparison = compare_held_out(predictions, truth, ["no", "yes"], metric, **options)
    leader = comparison.standings[0]
    assert (leader.name, leader.seconds, comparison.positive) == ("good", 2, "yes")
    good = predictions["good"]
    alone = RunMetrics.from_predictions(
        truth, good.predictions, "ny", probabilities=good.probabilities, **options
    )
    assert leader.mean == alone.measures[metric]
    assert comparison.pairs[0].significant


def test_accuracy_jackknife_equals_block_t_test():
    truth, first, second = np.random.default_rng(0).integers(0, 2, (3, 1200))
    by_block = [(truth == rows).reshape(6, -1).mean(axis=1) for rows in (first, second)]
    comparison = compare_held_out({"a": Trace(first), "b": Trace(second)}, truth, "ny", "accuracy")
    assert comparison.pairs[0].p_value == pytest.approx(stats.ttest_rel(*by_block).pvalue)


def test_confusion_is_summed_by_label_not_by_code():
    truth, predicted = np.array([0, 0, 1]), np.array([-1, 0, 0])
    values = [
        RunMetrics.from_predictions(truth, predicted, labels) for labels in (["x", "y"], ["y", "x"])
    ]
    standing = compare_replicates({"a": values, "b": values}, "accuracy").standings[0]
    assert (standing.labels, standing.confusion) == (["x", "y"], [[1, 1, 1], [1, 1, 1]])


def test_run_round_trips_through_json():
    predicted = np.repeat([0, 1, 0], [500, 100, 400])
    measured = RunMetrics.from_predictions(np.zeros(1000, int), predicted, np.array([3, 4]))
    run = RunMetrics.from_metrics(measured, predicted == 0, np.array([500]))
    assert run.recoveries[0].rows == 100
    assert json.loads(json.dumps(asdict(run))) == asdict(run)


@pytest.mark.parametrize(
    ("scores", "message"),
    [(make_runs(a=GOOD), "two different"), (make_runs(a=GOOD, b=[0.5]), "same runs")],
)
def test_rejects_incomparable_runs(scores, message):
    with pytest.raises(InputError, match=message):
        compare_replicates(scores, "accuracy")
