import pickle
import subprocess
import sys

import numpy as np
import pytest
from river import evaluate, metrics, preprocessing

import tuner
from tests.support.orders import make_orders
from tests.support.samples import make_drifting_stream

X, y = make_drifting_stream(300)
PAIRS = [
    (dict(zip("abcdefgh", row, strict=False)), bool(one)) for row, one in zip(X, y, strict=True)
]


def test_dicts_and_arrays_give_equal_predictions():
    ours, arrays = (tuner.SEA(tuner.NaiveBayes(), batch_size=20) for _ in range(2))
    for row, (x, label) in enumerate(PAIRS[:100]):
        if row < 20:
            assert (ours.predict_one(x), ours.predict_proba_one(x)) == (None, {})
        else:
            expected = dict(zip(arrays.classes_, arrays.predict_proba(X[[row]])[0], strict=True))
            assert ours.predict_one(x) is arrays.predict(X[[row]]).item()
            assert ours.predict_proba_one(x) == arrays.predict_proba_one(x) == expected
        ours.learn_one(x, label)
        arrays.partial_fit(X[[row]], [label])
    assert (ours.predict(X) == arrays.predict(X)).all()


@pytest.mark.parametrize("delay", [0, 5])
def test_dicts_and_single_row_arrays_give_the_same_blend(delay):
    members = [
        tuner.Online(tuner.KNN(), window=50, label_lags=1),
        tuner.Online(tuner.Forest(n_estimators=3), moving_average=5),
        tuner.DWM(tuner.NaiveBayes(), batch_size=7),
    ]
    ours, arrays = (tuner.Blend(members, label_delay=delay) for _ in range(2))
    for row, (x, label) in enumerate(PAIRS):
        if 10 < row < 100 and row % 5:
            assert ours.predict_proba_one(x)[True] == arrays.predict_proba(X[[row]])[0, 1]
        ours.learn_one(x, label)
        arrays.partial_fit(X[[row]], [label])
    restored = pickle.loads(pickle.dumps(ours))
    assert (restored.predict_proba(X) == arrays.predict_proba(X)).all()
    assert restored.status().recent_score == arrays.status().recent_score


@pytest.mark.parametrize("metric", [metrics.Accuracy, metrics.ROCAUC])
def test_supports_progressive_validation_and_river_pipelines(metric):
    model = tuner.Blend([tuner.Online(tuner.KNN(), window=50), tuner.Online(tuner.Linear())])
    for candidate in (model, (preprocessing.StandardScaler() | model).clone()):
        assert evaluate.progressive_val_score(PAIRS[:100], candidate, metric(), delay=3).get() > 0.7
    assert model.status().rows == 100


def test_river_may_be_imported_after_the_model_is_built():
    script = """
import tuner
model = tuner.SEA()
assert model.predict_one({}) is None
from river import metrics
assert metrics.F1().works_with(model)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_accepts_text_values_and_varying_keys(tmp_path):
    rng, model = np.random.default_rng(0), tuner.Online(tuner.Linear())
    for row in range(600):
        x = {"noise": rng.random(), "gap": None} if row % 3 else {}
        colour = str(rng.choice(["red", "green", "blue"]))
        model.learn_one(x | ({"colour": colour} if row > 100 else {}), colour == "red")
        if row == 102:
            model.save(tmp_path / "model")
            model = tuner.load(tmp_path / "model")
    assert model.predict_one({"colour": "red", "unknown": 5}) is True
    assert model.predict_one({"colour": "blue"}) is False
    with pytest.raises(tuner.InputError, match="finite number"):
        model.learn_one({"new": 1, "noise": [1]}, True)
    assert model.status().rows == 600


def test_absent_key_is_missing_value_under_encoding():
    table = make_orders(600, 20)
    model = tuner.run(table[:500], "online-linear", label_delay="2d").estimator()
    for x in table[500:520].to_dict("records"):
        label, emptied = x.pop("returned"), x | {"total": None, "region": None}
        del x["total"], x["region"]
        assert [*model.predict_proba_one(x).values()] in (
            model.predict_proba(emptied)[0, ::step].tolist() for step in (1, -1)
        )
        model.learn_one(x, label)
    assert model.status().rows == 520
    with pytest.raises(tuner.InputError, match="lack column"):
        model.predict_one({"other": 1})
