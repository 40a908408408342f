"""Models that version 0.1 saved after the first 153 of `rows.csv`, and what they predicted next.

`predictions.json` has the first letter of each later row's label: as predicted at once, and while
learning those rows one by one.
"""

import json
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.conftest import ROOT

FIXTURES = ROOT / "tests/fixtures/format_1/models"
PREDICTED = json.loads((FIXTURES / "predictions.json").read_text())
LATER = pd.read_csv(FIXTURES / "rows.csv")[153:]
LABELS = LATER.risk.to_numpy()


def has_external_estimator(name):
    return name.endswith(("custom", "river"))


def to_initials(labels):
    return "".join(label[0] for label in labels)


def predict_while_learning(model, rows):
    """Between labels a batch model does not change, so a batch's rows are predicted together."""
    delay, predicted = model.label_delay, []
    size = model.batch_size
    boundaries = [
        row for row in range(1, len(rows)) if (153 + row - delay) % size == 0 and row > delay
    ]
    for start, stop in zip([0, *boundaries], [*boundaries, len(rows)], strict=True):
        predicted += list(model.predict(rows[start:stop]))
        arrived = slice(max(0, start - delay), stop - delay)
        model.partial_fit(rows[arrived], LABELS[arrived], classes=np.unique(LABELS[arrived]))
    return to_initials(predicted)


@pytest.mark.parametrize("name", PREDICTED)
def test_model_predicts_and_learns_before_and_after_saving_again(name, tmp_path):
    rows = LATER[["spend", "visits"]].fillna(100) / 50 if name == "plain-pickle" else LATER
    loaded = tuner.load(FIXTURES / f"{name}.pkl", allow_pickle=has_external_estimator(name))
    loaded.save(tmp_path / "model")
    for model in (
        loaded,
        tuner.load(tmp_path / "model", allow_pickle=has_external_estimator(name)),
    ):
        assert to_initials(model.predict(rows)) == PREDICTED[name]["at_once"]
        assert model.predict_proba(rows).sum(axis=1) == pytest.approx(1)
        if "learning" in PREDICTED[name]:
            assert predict_while_learning(model, rows) == PREDICTED[name]["learning"]


def test_does_not_run_pickle_with_unknown_global(tmp_path):
    (tmp_path / "model.pkl").write_bytes(b"drift-tuner model 0.1.0\n" + pickle.dumps(Fraction(1)))
    with pytest.raises(tuner.InputError, match=r"names fractions\.Fraction"):
        tuner.load(tmp_path / "model.pkl")
    with pytest.raises(tuner.InputError, match="allow_pickle=True"):
        tuner.load(FIXTURES / "gf-custom.pkl")


def test_load_rejects_current_plain_pickle(tmp_path):
    model = tuner.NaiveBayes().fit([[0.0], [1.0]], [0, 1])
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(tuner.InputError, match=r"pickle\.load"):
        tuner.load(tmp_path / "model.pkl")


@pytest.mark.parametrize("length", [20, 30, 2000, -1])
def test_rejects_truncated_pickle(length, tmp_path):
    (tmp_path / "model.pkl").write_bytes((FIXTURES / "sea-svm.pkl").read_bytes()[:length])
    with pytest.raises(tuner.InputError, match="damaged or truncated"):
        tuner.load(tmp_path / "model.pkl")
