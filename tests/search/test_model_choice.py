import numpy as np
import pandas as pd

import tuner
from tests.support.samples import make_drifting_stream
from tests.support.simulated import optimize_simulated
from tuner.search.callback import Callback
from tuner.search.model_choice import choose_models


def test_fixed_parameter_adds_model_that_has_it(sqlite):
    result = optimize_simulated(
        make_drifting_stream(200), None, trials=1, set={"ems": 3}, storage=sqlite
    )
    ems = {study.model: study.best_params.get("ems") for study in result.studies}
    assert (ems["sea-svm"], ems["online-knn"]) == (3, None)


def test_default_search_skips_boost_without_openmp(sqlite, monkeypatch):
    def lightgbm():
        raise tuner.InputError("Install OpenMP.")

    monkeypatch.setattr("tuner.learners.trees.boost.import_lightgbm", lightgbm)
    callback, notices = Callback(), []
    callback.on_notice = notices.append
    result = optimize_simulated(
        make_drifting_stream(200), None, trials=1, storage=sqlite, callback=callback
    )
    assert "Left out gf-boost: Install OpenMP." in notices
    assert [study.failed for study in result.studies] == [0] * 5


def test_dated_table_is_searched_without_svm():
    table = pd.DataFrame({"x": np.arange(60.0) % 7, "label": ["a", "b", "b"] * 20})
    dated = table.assign(day=pd.date_range("2024-01-01", periods=60))
    streams = (tuner.open_stream(rows, target="label") for rows in (table, dated))
    names = [{model.name for model in choose_models([], s, None, None)} for s in streams]
    assert names[0] - names[1] == {"gf-svm"}


def test_winner_matches_last_label_on_long_label_runs(sqlite):
    y = np.repeat(np.arange(15) % 3, 100)
    X = np.random.default_rng(0).normal(size=(len(y), 3))
    result = optimize_simulated(
        (X, y), "online-knn", trials=2, metric="accuracy", time="none", storage=sqlite
    )
    assert result.best.held_out >= result.best.baselines["last label"]
