"""Results that other implementations of the same algorithms have reached."""

import pytest

from tests.datasets.reference import load_reference_stream
from tests.support.samples import predict_unscaled, run_model


@pytest.fixture(scope="module")
def reference():
    return load_reference_stream()


@pytest.mark.parametrize(
    ("name", "params", "n_classes", "n_correct"),
    [
        ("sea-svm", {"batch_size": 40, "ems": 5, "C": 6, "gamma": 0.013}, 2, 52_634),
        ("sea-svm", {"batch_size": 100, "ems": 4, "C": 1, "gamma": 0.03}, 2, 52_491),
        ("sea-svm", {"batch_size": 100, "ems": 5, "C": 6, "gamma": 0.013}, 10, 50_928),
        (
            "gf-svm",
            {"batch_size": 100, "window": 400, "forgetting": 0.8, "C": 1, "gamma": 0.02},
            2,
            53_223,
        ),
    ],
)
def test_reference_stream(reference, name, params, n_classes, n_correct):
    X, digits = reference
    y = digits % n_classes
    assert abs((predict_unscaled(X, y, name, params) == y).sum() - n_correct) <= 110


@pytest.mark.parametrize(
    ("name", "low", "high"), [("sea-svm", 0.970, 0.975), ("sea-tree", 0.905, 0.925)]
)
def test_defaults_on_mnist_abrupt(name, low, high):
    assert low <= run_model("mnist-abrupt", name).measured.measures["accuracy"] <= high


def test_dwm_with_naive_bayes_on_electricity(shared_data):
    result = run_model(
        shared_data / "streams/elec.csv", "dwm-nb", {"batch_size": 1, "scale": "none"}
    )
    assert result.measured.correct / result.measured.rows == pytest.approx(0.794, abs=0.002)


@pytest.mark.parametrize("name", ["sea-svm", "gf-svm", "dwm-nb", "sea-mlp", "sea-tree"])
def test_accuracy_respects_the_bayes_error_of_sea_concepts(name):
    result = run_model("sea-concepts", name, {"batch_size": 100})
    three_standard_errors = 3 * (0.9 * 0.1 / result.measured.rows) ** 0.5
    assert 0.8 < result.measured.correct / result.measured.rows < 0.9 + three_standard_errors
