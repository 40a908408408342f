"""The public API predicts what it predicted when `recorded_predictions.npz` was written.

Each recording has shape (n_rows, 1 + n_classes): the index of the predicted class, then the
probabilities, with NaN where there is no prediction. The comparison allows for the rounding of
other processors; TUNER_TEST_EXACT=1 requires equal float32 values instead.

After an intended change, `python -P tests/test_recorded_predictions.py NAME...` records those
cases again.
"""

import os
import sys
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

import tuner

FIXTURES = Path(__file__).parent / "fixtures"
RECORDINGS = FIXTURES / "recorded_predictions.npz"
TABLES = {name: pd.read_csv(FIXTURES / f"tables/{name}.csv") for name in ("payments", "sensors")}
METRICS = {"payments": "roc-auc", "sensors": "accuracy"}
CHUNK_SIZES = (1, 7, 2, 33, 1, 1, 19, 64)

DERIVED = {"calendar": "on", "codes": "on", "many_values": "on", "text": "on"}
HISTORY = {"label_lags": 2, "moving_average": 20}
BATCH = {"batch_size": 20}
SRBM = {"layers": "8", "epochs": 2, "cg_iterations": 5}
PARAMS = {
    "sea-svm": BATCH | {"ems": 3, "gamma": 0.2},
    "sea-nb": BATCH | {"ems": 3},
    "sea-tree": BATCH | {"ems": 3},
    "sea-mlp": BATCH | {"ems": 3, "layers": "8", "epochs": 3},
    "dwm-nb": {"batch_size": 1, "period": 7},
    "dwm-svm": BATCH | {"period": 7, "window": 60, "gamma": 0.2},
    "dwm-linear": BATCH | {"period": 7},
    "gf-svm": BATCH | {"window": 80, "gamma": 0.2},
    "gf-srbm": {"batch_size": 50, "window": 80} | SRBM,
    "gf-knn": BATCH | {"window": 80},
    "gf-forest": {"batch_size": 50, "window": 150, "n_estimators": 4},
    "gf-boost": {
        "batch_size": 50,
        "window": 150,
        "n_estimators": 5,
        "learning_rate": 0.12,
        "min_samples_leaf": 10,
        "max_features": 0.5,
        "l2_regularization": 1.0,
        "refit_interval": 0,
        "colsample_bytree": 1.0,
        "validation_fraction": 0.0,
    },
    "online-nb": {},
    "online-knn": {"window": 100},
    "online-linear": {"random_features": 4},
    "online-forest": {"window": 100, "n_estimators": 4},
}
MEMBERS = [
    {"model": "online-linear", **DERIVED, **HISTORY},
    {"model": "online-knn", "window": 100, "calendar": "on", "label_lags": 1},
    {"model": "dwm-nb", "batch_size": 5, "period": 7, **DERIVED, **HISTORY},
    {"model": "sea-tree", "batch_size": 30, "ems": 3, **DERIVED},
]
STATIONARY_PARAMS = {
    "svm": {"gamma": 0.2},
    "nb": DERIVED,
    "linear": DERIVED,
    "boost": {"n_estimators": 5, **DERIVED},
}
ESTIMATORS = {
    "sea-svm": lambda **options: tuner.SEA(tuner.SVM(gamma=0.2), 20, ems=3, **options),
    "dwm-nb": lambda **options: tuner.DWM(tuner.NaiveBayes(), 1, period=7, **options),
    "gf-sklearn": lambda **options: tuner.GradualForgetting(GaussianNB(), 20, 80, **options),
    "online-knn": lambda **options: tuner.Online(tuner.KNN(), window=100, **HISTORY, **options),
    "blend": lambda **options: tuner.Blend(
        [
            tuner.Online(tuner.Linear(), **HISTORY),
            tuner.Online(tuner.Forest(n_estimators=4), window=100),
            tuner.SEA(tuner.NaiveBayes(), 20, ems=3, label_lags=1),
        ],
        **options,
    ),
}


def build_recording(table, predictions, probabilities):
    classes = sorted(set(TABLES[table]["label"]))
    indices = [classes.index(label) if label in classes else np.nan for label in predictions]
    return np.column_stack((indices, probabilities.reindex(columns=classes))).astype(np.float32)


def run_model(table, model, params, n_rows=None, **options):
    rows = TABLES[table][:n_rows]
    options["entity"] = "none"  # The recordings predate entity features.
    return tuner.run(
        rows, model, set=params, seed=1, target="label", metric=METRICS[table], **options
    )


def record_run(table, model, params, **options):
    result = run_model(table, model, params, **options)
    return build_recording(table, result.predictions, result.probabilities)


def record_chunks(table, model, start):
    """Predict, then learn, each chunk of the rows from `start`."""
    y, X = TABLES[table]["label"], TABLES[table].drop(columns="label")
    predictions, probabilities, sizes = [], [], cycle(CHUNK_SIZES)
    while start < len(X):
        chunk = slice(start, start := start + next(sizes))
        predictions += list(model.predict(X[chunk]))
        probabilities.append(pd.DataFrame(model.predict_proba(X[chunk]), columns=model.classes_))
        model.partial_fit(X[chunk], y[chunk])
    return build_recording(table, predictions, pd.concat(probabilities))


def record_rows(table, model, rows):
    """Predict, then learn, each row as a dict."""
    predictions, probabilities = [], []
    for row in rows.to_dict("records"):
        label = row.pop("label")
        predictions.append(model.predict_one(row))
        probabilities.append(model.predict_proba_one(row))
        model.learn_one(row, label)
    return build_recording(table, predictions, pd.DataFrame(probabilities))


def record_new_chunks(name, label_delay):
    head = TABLES["sensors"][:45]
    model = ESTIMATORS[name](label_delay=label_delay, seed=1)
    model.partial_fit(head.drop(columns="label"), head["label"])
    return record_chunks("sensors", model, len(head))


def record_new_rows(name, label_delay):
    model = ESTIMATORS[name](label_delay=label_delay, seed=1)
    return record_rows("sensors", model, TABLES["sensors"][:130])


def record_deployed_chunks(model, params, label_delay):
    result = run_model("payments", model, params, 320, label_delay=label_delay)
    return record_chunks("payments", result.estimator(), 320)


def record_deployed_rows(model, params, label_delay):
    result = run_model("payments", model, params, 320, label_delay=label_delay)
    return record_rows("payments", result.estimator(), TABLES["payments"][320:370])


def iter_cases():
    """Yield each case's name and the function that records it."""
    for (model, params), delay in zip(PARAMS.items(), cycle(("2d", 13, "2d"))):
        yield f"run-sensors-{model}-0", partial(record_run, "sensors", model, params)
        record = partial(record_run, "sensors", model, params, label_delay=27)
        yield f"run-sensors-{model}-27", record
        record = partial(record_run, "payments", model, params | DERIVED | HISTORY)
        yield f"run-payments-{model}-{delay}", partial(record, label_delay=delay)
    for model, params in STATIONARY_PARAMS.items():
        record = partial(record_run, "payments", model, params, validation="holdout")
        yield f"run-payments-{model}", record
    deployed = {
        "blend": {"members": MEMBERS, "shrinkage": 1.0},
        "online-linear": DERIVED | HISTORY | {"threshold": 0.3},
    }
    for model, params in deployed.items():
        for delay in (0, 13, "2d"):
            record = partial(record_run, "payments", model, params, label_delay=delay)
            yield f"run-deployed-{model}-{delay}", record
            yield (
                f"chunks-payments-{model}-{delay}",
                partial(record_deployed_chunks, model, params, delay),
            )
            yield (
                f"rows-payments-{model}-{delay}",
                partial(record_deployed_rows, model, params, delay),
            )
    for name in ESTIMATORS:
        for delay in (0, 13):
            yield f"chunks-sensors-{name}-{delay}", partial(record_new_chunks, name, delay)
            yield f"rows-sensors-{name}-{delay}", partial(record_new_rows, name, delay)


CASES = dict(iter_cases())


@pytest.mark.parametrize("name", CASES)
def test_predictions_match_recording(name):
    with np.load(RECORDINGS) as recordings:
        actual, expected = CASES[name](), recordings[name]
    if os.environ.get("TUNER_TEST_EXACT"):
        assert_array_equal(actual, expected)
    assert_array_equal(np.isnan(actual), np.isnan(expected))
    # Rounding can flip a near tie, which changes a few rows by more than the tolerance.
    is_close = np.isclose(actual, expected, rtol=0, atol=2e-3, equal_nan=True).all(axis=1)
    assert is_close[~np.isnan(expected[:, 0])].mean() >= 0.98


if __name__ == "__main__":
    previous = dict(np.load(RECORDINGS)) if RECORDINGS.exists() else {}
    retained = {name: previous[name] for name in previous.keys() - sys.argv[1:]}
    arrays = {name: retained[name] if name in retained else CASES[name]() for name in CASES}
    np.savez_compressed(RECORDINGS, **arrays)
