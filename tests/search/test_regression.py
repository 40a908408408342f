import numpy as np
import pandas as pd
import pytest

import tuner
from tests.support.simulated import optimize_simulated
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.search.screening import compute_rung_sizes


def make_table(n_rows):
    random = np.random.default_rng(0)
    x, w = random.normal(size=n_rows), random.integers(1, 4, n_rows)
    return pd.DataFrame({"x": x, "w": w, "y": np.exp(3 + x + random.normal(size=n_rows) / 5)})


def test_blend_is_searched_exported_and_run_with_equal_scores(tmp_path):
    table, storage = make_table(900), f"sqlite:///{tmp_path}/studies.db"
    options = {"metric": "rmsle", "weight": "w", "trials": 3, "storage": storage}
    optimize_simulated(table, ["online-linear", "online-knn", "blend"], **options)
    tuner.export("data.blend", output=tmp_path / "best.toml", storage=storage)
    origin = tuner.load(tmp_path / "best.toml").origin
    result = tuner.run(table, config=tmp_path / "best.toml")
    assert (result.searched, result.held_out) == pytest.approx((origin.score, origin.held_out))
    assert result.held_out < 0.25 < result.baselines["mean"]
    assert isinstance(result.estimator(), tuner.BlendRegressor)


def test_long_numeric_stream_has_screening_rungs():
    table = make_table(600_000)
    problem = open_problem((table[["x"]].to_numpy(), table["y"]), [ModelSpec("online-linear")])
    assert len(compute_rung_sizes(problem)) >= 2
