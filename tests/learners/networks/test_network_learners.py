"""The SRBM and the MLP as implementations of `Learner`."""

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from tests.support.samples import make_drifting_stream
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.learners.base import Context, Learner
from tuner.learners.networks import backpropagation, propagation
from tuner.learners.networks.loss import CHUNK_SIZE
from tuner.learners.networks.mlp import MLPSettings
from tuner.learners.networks.srbm import SRBMSettings
from tuner.learners.settings import DataShape

SRBM = SRBMSettings(layers="45x20", epochs=6, cg_iterations=30)
MLP = MLPSettings(noise=0.05)
for_both_learners = pytest.mark.parametrize("settings", [SRBM, MLP], ids=["srbm", "mlp"])


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = (X[order] / 16).astype(np.float32), (3 * y[order] + 1).astype(np.int32)
    X.flags.writeable = y.flags.writeable = False
    return X, y


def train_expert(settings, X, y, weights=None, seed=0):
    learner = settings.learner(Context(seed=seed, window=len(y)))
    learner.observe(X, y)
    return learner, learner.train(len(y), weights)


@for_both_learners
def test_learns_more_rows_than_a_chunk(settings, digits):
    X, y = digits
    n_rows = 2 * CHUNK_SIZE + 3
    learner, expert = train_expert(settings, X[:n_rows], y[:n_rows])
    votes = learner.predict([expert], X[n_rows:])[0]
    scores = learner.predict_votes([expert], X[n_rows:], 31)[1][0]
    assert np.mean(votes == y[n_rows:]) > 0.9
    assert_array_equal(scores.argmax(axis=1), votes)
    assert_allclose(scores.sum(axis=1), 1)
    assert_array_equal(np.flatnonzero(scores.any(axis=0)), np.unique(y))


@for_both_learners
def test_predictions_are_independent_of_batch_size(settings, digits):
    X, y = digits
    learner, expert = train_expert(settings, X[:60], y[:60])
    expected = learner.predict_votes([expert], X, 31)[1][0]
    for size in (1, 2, 3, 7):
        parts = [
            learner.predict_votes([expert], X[start : start + size], 31)[1][0]
            for start in range(0, 42, size)
        ]
        assert_array_equal(np.vstack(parts), expected[:42])


@for_both_learners
def test_only_the_seed_changes_the_result(settings, digits):
    X, y = digits[0][:12], digits[1][:12]
    with threadpool_limits(1):
        first = train_expert(settings, X, y)[1].parameters
    with threadpool_limits(2):
        assert_array_equal(train_expert(settings, X, y)[1].parameters, first)
    assert not np.array_equal(train_expert(settings, X, y, seed=1)[1].parameters, first)


@for_both_learners
def test_resumes_after_pickling(settings, digits):
    X, y = digits
    original = train_expert(settings, X[:12], y[:12])
    results = []
    for learner, expert in (pickle.loads(pickle.dumps(original)), original):
        learner.predict_and_update([expert], X[12:72], y[12:72], 12, 0)
        results.append(np.concatenate([expert.parameters, learner.train(12).parameters]))
    assert_array_equal(*results)


@for_both_learners
def test_update_adds_new_class(settings, digits):
    X, y = digits
    learner, expert = train_expert(settings, X[y == 7][:40], y[y == 7][:40])
    assert_array_equal(learner.predict([expert], X), 7)
    pair = (y == 7) | (y == 1)
    learner.observe(X[pair][:40], y[pair][:40])
    learner.update(expert, 40)
    assert np.mean(learner.predict([expert], X[pair]) == y[pair]) > 0.95


@for_both_learners
def test_sample_weights_set_class_proportions_and_zero_removes_class(settings):
    X, y = np.full((30, 4), 0.5, np.float32), np.int32([0, 1, 2] * 10)
    learner, expert = train_expert(replace(settings, minibatch=30, epochs=200), X, y, y * 1.0)
    assert learner.predict_votes([expert], X[:1], 3)[1][0][0] == pytest.approx(
        [0, 1 / 3, 2 / 3], abs=0.02
    )
    assert expert.classes.tolist() == [1, 2]


@pytest.mark.parametrize(
    "settings", [replace(SRBM, learning_rate=10, weight_decay=1), replace(MLP, weight_decay=5)]
)
def test_divergence_is_reported(settings, digits):
    with pytest.raises(FloatingPointError, match=r"diverged.*learning_rate"):
        train_expert(settings, digits[0][:300], digits[1][:300])


@for_both_learners
def test_cost_increases_with_width_and_rows(settings):
    shape = DataShape(features=784, nonzeros=150, classes=2)
    small, large = (
        replace(settings, layers=layers).cost(shape, 40, 40) for layers in ("50", "900x900")
    )
    assert all(
        0 < small_cost <= large_cost for small_cost, large_cost in zip(small, large, strict=True)
    )
    assert settings.cost(shape, 40, 1000).train > 5 * settings.cost(shape, 40, 40).train


def test_read_only_rows_and_integer_settings_add_no_signature(digits):
    for X in (digits[0], digits[0].copy()):
        for settings in (SRBM, MLP, MLPSettings(learning_rate=1, momentum=0)):
            learner, expert = train_expert(settings, X[:20], digits[1][:20])
            learner.predict_and_update([expert], X[20:60], digits[1][20:60], 10, 0)
    for kernel in (propagation.predict_rows, backpropagation.run_epochs):
        assert len(kernel.signatures) == 1


def test_import_loads_no_heavy_library():
    code = (
        "import sys, tuner.learners.networks.mlp, tuner.learners.networks.srbm;"
        "sys.exit(bool({'sklearn', 'pandas', 'scipy.stats'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_base_network_ignores_labels_and_experts(digits):
    X, y = digits
    with_experts, without_experts = (
        replace(SRBM, cg_iterations=n).learner(Context(window=40)) for n in (9, 1)
    )
    for rows in np.split(np.arange(120), 3):
        with_experts.observe(X[rows], y[rows])
        with_experts.update(with_experts.train(40), 40)
        without_experts.observe(X[rows], np.zeros(40, np.int32))
    for actual, reference in zip(with_experts.rbms, without_experts.rbms, strict=True):
        assert_array_equal(actual.weights, reference.weights)


def test_momentum_changes_after_five_epochs(digits):
    def train_weights(**changes):
        return (
            train_expert(replace(SRBM, **changes), digits[0][:20], digits[1][:20])[0]
            .rbms[0]
            .weights
        )

    assert_array_equal(train_weights(epochs=5, momentum=0.1), train_weights(epochs=5))
    assert not np.array_equal(train_weights(epochs=6, momentum=0.1), train_weights(epochs=6))


def test_srbm_fits_its_batch_to_the_tolerance(digits):
    X, y = digits[0][:12], digits[1][:12]
    for tolerance in (1.0, 1e-4):
        learner, expert = train_expert(
            replace(SRBM, cg_iterations=350, cg_tolerance=tolerance), X, y
        )
        loss = -np.log(learner.predict_votes([expert], X, 31)[1][0][np.arange(len(y)), y]).sum()
        assert tolerance / 100 < loss < tolerance * 1.01


# Dropout slows convergence: by 9 iterations, full-batch training without it has caught up.
@pytest.mark.parametrize(("dropout", "cg_iterations"), [(0, 9), (0.2, 6)])
def test_minibatch_fine_tuning_beats_full_batch_at_equal_iterations(dropout, cg_iterations, digits):
    X, y = digits
    settings = replace(SRBM, layers="80", cg_iterations=cg_iterations, dropout=dropout)

    def compute_mean_error(cg_batch):
        """One fit's error has a standard deviation of 0.01, over seeds or rounding differences."""
        batched = replace(settings, cg_batch=cg_batch)
        fits = (train_expert(batched, X[:1200], y[:1200], seed=seed) for seed in range(8))
        return np.mean(
            [learner.predict([expert], X[1200:]) != y[1200:] for learner, expert in fits]
        )

    assert compute_mean_error(100) < min(0.07, compute_mean_error(0))


def test_srbm_clips_its_inputs(digits):
    unclipped, y = digits[0][:40] * 4 - 1, digits[1][:40]
    scores = []
    for X in (unclipped, unclipped.clip(0, 1)):
        learner, expert = train_expert(SRBM, X, y)
        scores.append(learner.predict_votes([expert], X, 31)[1][0])
    assert_array_equal(*scores)
    assert unclipped.max() == 3


@pytest.mark.parametrize("batch_size", [1, 4, 25])
@pytest.mark.parametrize("changes", [{}, {"prune": 0.2}, {"early_stopping": 0.3}])
def test_compiled_predict_and_update_matches_base_class(batch_size, changes, digits):
    X, y = digits
    learner, early_expert = train_expert(replace(MLP, **changes), X[:batch_size], y[:batch_size])
    learner.observe(X[25:125], y[25:125])
    actual = learner, [early_expert, learner.train(100)]
    reference = copy.deepcopy(actual)
    batches = X[200:300], y[200:300], batch_size, 31
    np.testing.assert_equal(
        actual[0].predict_and_update(actual[1], *batches),
        Learner.predict_and_update(*reference, *batches),
    )
    for model in (actual, reference):
        model[1].append(model[0].train(batch_size))
    for expert, reference_expert in zip(actual[1], reference[1], strict=True):
        assert_array_equal(expert.parameters, reference_expert.parameters)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_is_as_accurate_as_scikit_learn(digits):
    X, y = digits
    learner, expert = train_expert(MLPSettings(epochs=30), X[:900], y[:900])
    assert expert.widths == (64, (64 + 10) // 2)
    reference = MLPClassifier(expert.widths[1:], max_iter=30, random_state=0).fit(X[:900], y[:900])
    assert np.mean(learner.predict([expert], X[900:]) == y[900:]) >= reference.score(
        X[900:], y[900:]
    )


def test_early_stopping_prevents_overfitting(digits):
    X, y = digits[0][:100], np.random.default_rng(0).integers(2, size=100, dtype=np.int32)

    def fit(**changes):
        learner, expert = train_expert(MLPSettings(**changes), X, y)
        return np.mean(learner.predict([expert], X) == y), expert.parameters

    stopped = fit(epochs=300, early_stopping=0.3)
    assert stopped[0] < 0.8 < 0.95 < fit(epochs=300)[0]
    assert_array_equal(fit(epochs=100_000, early_stopping=0.3)[1], stopped[1])


def test_pruning_zeroes_each_layers_smallest_weights(digits):
    X, y = digits[0][:100], digits[1][:100]
    unpruned, pruned = (
        train_expert(replace(MLP, prune=fraction), X, y)[1] for fraction in (0, 0.5)
    )
    for before, after, n_inputs in zip(
        unpruned.layers, pruned.layers, unpruned.widths, strict=True
    ):
        magnitudes = np.abs(before[:, :n_inputs])
        assert_array_equal(
            after[:, :n_inputs], before[:, :n_inputs] * (magnitudes > np.median(magnitudes))
        )
        assert_array_equal(after[:, n_inputs], before[:, n_inputs])


@pytest.mark.parametrize(
    ("model", "name", "old_default", "new_default"),
    [
        ("srbm", "cg_batch", 0, 500),
        ("gf-mlp", "warm_epochs", 0, 1),
        ("sea-tree", "grower", "scikit-learn", "compiled"),
    ],
)
def test_format_1_export_keeps_its_defaults(model, name, old_default, new_default):
    problem = open_problem(make_drifting_stream(16_000, 2, 3), [ModelSpec(model)])
    exports = ({"format_version": version, "model": model} for version in (1, 2))
    old, new = (
        problem.complete_configuration(Configuration.from_dict(export)) for export in exports
    )
    assert (old.params[name], new.params[name]) == (old_default, new_default)
    assert (
        ModelSpec(model).parameters[name].legacy_default == old_default
    )  # A stored trial gets this too.


def test_warm_start_copies_previous_expert_unless_classes_differ(digits):
    X, y = digits
    learner, first = train_expert(replace(MLP, warm_epochs=2), X[:200], y[:200])
    before, continued = first.parameters.copy(), copy.deepcopy(first)
    replace(MLP, epochs=2).learner(Context())._fit(continued, X[:200], y[:200], np.ones(200))
    assert_array_equal(learner.train(200, previous=first).parameters, continued.parameters)
    assert_array_equal(first.parameters, before)
    assert_array_equal(learner.train(5, previous=first).parameters, learner.train(5).parameters)
