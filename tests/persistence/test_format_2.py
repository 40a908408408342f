"""Models saved in format 2 open, and predict and learn as they did in that release.

No current code can write these fixtures. Each `.txt` file has the probabilities for later rows, at
once and after learning those rows.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tuner
from tests.support.samples import make_sales_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
SALES_MODELS = sorted((FIXTURES / "format_2").glob("*.tuner"))
# Each is named TABLE-DESCRIPTION, and was trained on all but the last N_LATER_ROWS of that table.
TABLE_MODELS = sorted((FIXTURES / "format_2/models").glob("*.tuner"))
N_LATER_ROWS = 47


def read_later_rows(path):
    """Return X and y of the rows that follow a model's training rows."""
    if path in SALES_MODELS:
        rows = make_sales_table(40, seed=1)
        return rows, rows["churned"]
    rows = pd.read_csv(FIXTURES / f"tables/{path.stem.partition('-')[0]}.csv")[-N_LATER_ROWS:]
    X = rows.drop(columns="label")
    if "dicts" in path.stem:
        X = X.drop(columns=["paid_at", "memo"]).to_dict("records")
    return X, rows["label"]


def compute_probabilities(model, path):
    X, y = read_later_rows(path)
    before_learning = model.predict_proba(X)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, y)
    return np.hstack((before_learning, model.predict_proba(X)))


def assert_expected_probabilities(model, path):
    # Other processors round differently.
    expected = np.loadtxt(path.with_suffix(".txt"))
    assert_allclose(compute_probabilities(model, path), expected, atol=1e-3)


@pytest.mark.parametrize("path", SALES_MODELS + TABLE_MODELS, ids=lambda path: path.stem)
def test_model_predicts_and_learns_before_and_after_saving_again(path, tmp_path):
    allow_pickle = path.stem.endswith(("sklearn", "river"))
    model = tuner.load(path, allow_pickle=allow_pickle)
    model.save(tmp_path / "model.tuner")
    assert_expected_probabilities(model, path)
    saved_again = tuner.load(tmp_path / "model.tuner", allow_pickle=allow_pickle)
    assert_expected_probabilities(saved_again, path)


def test_detected_changes_are_retained():
    status = tuner.status(FIXTURES / "format_2/models/sensors-changes.tuner")
    assert status["rows"] == 253
    assert status["changes"] == [184]


def test_plain_pickle_opens_without_running_code():
    path = FIXTURES / "format_2/models/sensors-plain-pickle.pkl"
    assert_expected_probabilities(tuner.load(path, allow_pickle=False), path)
