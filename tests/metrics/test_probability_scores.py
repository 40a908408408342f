import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from tests.support.samples import run_model
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.cost import build_evaluation
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.scorer import Scorer
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS


@given(st.integers(2, 5), st.integers(0, 999), st.sampled_from([3, 10**6]))
def test_scores_match_scikit_learn(n_classes, seed, levels):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(60) % n_classes)
    odds = random.integers(levels, size=(60, n_classes)) + np.eye(n_classes)[0]  # Ties and zeros.
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    tally = MetricAccumulator(n_classes, positive=1 if n_classes == 2 else None)
    for rows in np.array_split(np.arange(60), 3):
        tally.add(truth[rows], truth[rows], probabilities=probabilities[rows])
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    expected = {
        "roc-auc": sk.roc_auc_score(truth, scores, multi_class="ovr"),
        "average-precision": sk.average_precision_score(truth, scores),
        "log-loss": sk.log_loss(truth, probabilities),
        "brier": sk.brier_score_loss(truth, scores),
    }
    assert {name: tally.compute_score(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["gf-nb", "nb"])
@pytest.mark.parametrize("metric", ["f-measure", "balanced-accuracy"])
def test_chosen_threshold_reproduces_its_score(name, metric):
    X, noise = np.random.default_rng(0).normal(size=(2, 3000, 1))
    rows = X, (X + 1.5 * noise > 2.2).astype(int).ravel()
    problem = open_problem(rows, [ModelSpec(name)], metric=metric)
    configuration = problem.complete_configuration(Configuration(ModelSpec(name), {}))
    data = problem.build_dataset(configuration.encoding)
    evaluation = build_evaluation(
        configuration, data, problem.searched, EvaluationOptions(threshold=True)
    )
    list(evaluation.iter_steps())
    (chosen,), (score,) = evaluation.tuned_params, evaluation.scores
    assert chosen["threshold"] < 0.5
    assert run_model(rows, name, chosen, metric=metric).searched == score
    assert run_model(rows, name, metric=metric).searched < score - 0.05


def test_accuracy_threshold_stays_near_one_half():
    truth, sure = np.repeat([0, 1], 50), np.repeat([0.85, 0.95], 50)
    chosen = {}
    for metric in ("accuracy", "f-measure"):
        scorer = Scorer(METRICS[metric], MetricAccumulator(2, 1), tunes=True)
        scorer.add(truth, np.ones(100, int), np.column_stack([1 - sure, sure]))
        chosen[metric] = scorer.compute_score(), bool(scorer.tuned_params)
    assert chosen == {"accuracy": (0.5, False), "f-measure": (1.0, True)}
