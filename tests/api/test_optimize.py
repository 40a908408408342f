import numpy as np
import optuna
import pytest
from optuna_dashboard import get_note

import tuner
from tests.support.faulty import write_faulty_space
from tests.support.processes import read_trials
from tests.support.samples import (
    get_small_params,
    make_drifting_stream,
    make_sales_table,
    run_model,
)
from tuner.estimators.registry import LEARNERS, list_stream_models
from tuner.storage.database import Database
from tuner.storage.studies import find_study

pytestmark = pytest.mark.usefixtures("ray")
ROWS = make_drifting_stream(600)


def load_optuna_study(storage, name):
    return optuna.load_study(study_name=name, storage=storage)


def test_rerun_adds_new_trials_that_optuna_reads(storage):
    tuner.optimize(ROWS, "sea-svm", trials=6, storage=storage, sampler="random")
    result = tuner.optimize(ROWS, "sea-svm", trials=15, storage=storage, sampler="random")
    study = load_optuna_study(storage, "data.sea-svm")
    assert [trial.number for trial in study.trials] == list(range(15))
    assert len({str(trial.params) for trial in study.trials}) == 15
    assert result.best.complete + result.best.pruned == 15
    assert (study.best_value, study.best_trial.number) == (
        result.best_value,
        result.best.best_trial,
    )
    first = study.trials[0]
    assert first.params.items() <= result.best.default_params.items()
    assert list(first.intermediate_values) == list(range(77, 401, 17))
    assert first.intermediate_values[400] == first.value == result.best.default_value
    assert len(first.user_attrs["accuracy_along_stream"]) == 20
    assert first.duration.total_seconds() >= first.user_attrs["seconds"] > 0
    assert "sea-svm on data, tuned for accuracy" in get_note(study)


def test_run_reproduces_each_trial_of_a_shared_pass(sqlite):
    fixed = {"layers": "24", "epochs": 10, "minibatch": 2}
    tuner.optimize(ROWS, "sea-srbm", trials=22, set=fixed, seed=4, storage=sqlite)
    with Database(sqlite) as database:
        study = find_study(database, "data")
        assert sum("shared_pass" in trial.attributes for trial in study.get_complete_trials()) > 3
        for trial in study.get_complete_trials():
            assert (
                run_model(ROWS, "sea-srbm", study.get_trial_params(trial), seed=4).searched
                == trial.score
            )
    assert len(read_trials(sqlite)) == 22


def test_searches_each_method_and_learner_pair(sqlite):
    fixed = get_small_params("gf-srbm") | {"batch_size": 25}
    result = tuner.optimize(make_drifting_stream(240), "all", trials=2, set=fixed, storage=sqlite)
    searched = {study.model for study in result.studies}
    assert searched > {name for name in list_stream_models() if not name.startswith("online")}
    assert searched > {"online-knn", "online-linear", "online-forest", "blend"}
    assert all(study.complete == 2 and study.held_out is not None for study in result.studies)


def test_searches_stationary_learners_with_folds_as_steps(sqlite):
    fixed = {"layers": "8", "epochs": 2}
    result = tuner.optimize(
        make_drifting_stream(240), "all", trials=2, set=fixed, validation="2x3-fold", storage=sqlite
    )
    assert [study.model for study in result.studies] == list(LEARNERS)
    assert list(read_trials(sqlite)[0].curve) == [1, 2, 3, 4, 5, 6]


def test_prunes_after_first_drift_and_confirms_on_other_replicates(sqlite):
    result = tuner.optimize("sea-concepts", "sea-nb", trials=30, storage=sqlite)
    pruned = [trial for trial in read_trials(sqlite) if trial.state == "PRUNED"]
    assert pruned
    assert all(12_500 + 3000 < max(trial.curve) < 50_000 for trial in pruned)
    assert result.best.best_trial not in [trial.number for trial in pruned]
    replicates = result.best.held_out_replicates
    assert 0 not in replicates
    scores = [
        run_model("sea-concepts", "sea-nb", result.best_params, replicate=r).measured.correct
        for r in replicates
    ]
    assert result.held_out == pytest.approx(np.mean(scores) / 50_000, abs=2e-3)


def test_no_prune_completes_every_trial(sqlite):
    assert tuner.optimize(ROWS, "gf-nb", trials=25, prune=False, storage=sqlite).best.complete == 25


def test_trial_count_is_exact_in_small_space(sqlite, tmp_path):
    space = write_faulty_space(tmp_path, x="{ choices = [0.0, 0.3] }")
    assert tuner.optimize(ROWS, "custom", space=space, trials=3, storage=sqlite).best.complete == 3


def test_runs_enqueued_trial(storage):
    tuner.optimize(ROWS, "sea-svm", trials=1, storage=storage)
    load_optuna_study(storage, "data.sea-svm").enqueue_trial({"C": 42.0})
    tuner.optimize(ROWS, "sea-svm", trials=2, storage=storage)
    last = load_optuna_study(storage, "data.sea-svm").trials[-1]
    assert (last.number, last.state.name, last.params["C"]) == (1, "COMPLETE", 42)


def test_skips_trials_that_exceed_time_limit(sqlite):
    huge = {"layers": "9000x9000x9000", "epochs": 5000}
    with pytest.raises(tuner.Failure, match=r"quickest trial would take .* Raise timeout="):
        tuner.optimize(ROWS, "sea-srbm", trials=1, set=huge, storage=sqlite)
    assert not read_trials(sqlite)


def test_rejects_unschedulable_request(sqlite):
    huge = {"layers": "x".join(["20000"] * 16), "ems": 1000, "batch_size": 1}
    with pytest.raises(tuner.Failure, match="the largest node has"):
        tuner.optimize(ROWS, "sea-srbm", trials=1, set=huge, storage=sqlite)


@pytest.mark.parametrize("model", ["gf-svm", "dwm-nb", "tree"])
def test_trials_ignore_held_out_rows_and_label_spelling(sqlite, model):
    table = make_sales_table()
    scrambled = table.copy()
    scrambled.iloc[600:] = (
        make_sales_table(seed=1).iloc[600:].assign(spend=1e6, plan="new", churned="gone")
    )
    renamed = table.assign(churned=table.churned.map({"yes": "a", "no": "b"}))
    outcomes = []
    for name, data in {"plain": table, "scrambled": scrambled, "renamed": renamed}.items():
        options = {"target": "churned", "metric": "f-measure", "sampler": "random", "prune": False}
        tuner.optimize(data, model, trials=4, study=name, storage=sqlite, **options)
        outcomes.append(
            [(t.params, t.value) for t in load_optuna_study(sqlite, f"{name}.{model}").trials]
        )
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stream": make_drifting_stream(600, seed=1)}, "tuned on other data"),
        ({"seed": 2}, "has seed 1, not 2"),
        ({"metric": "kappa"}, "has metric accuracy, not kappa"),
        ({"label_delay": 5}, "has label delay 0, not 5"),
        ({"set": {"ems": 4}}, "has ems fixed at 3, not fixed at 4"),
        ({"set": {}}, "has ems fixed at 3, not searched"),
    ],
)
def test_rejects_resuming_with_other_settings(sqlite, change, message):
    request = {"stream": ROWS, "model": "sea-nb", "seed": 1, "set": {"ems": 3}, "storage": sqlite}
    tuner.optimize(**request, trials=1)
    with pytest.raises(tuner.InputError, match=f"{message}.*study="):
        tuner.optimize(**request | change, trials=2)
    assert len(read_trials(sqlite)) == 1


def test_resumes_with_moved_file_and_wider_range(sqlite, tmp_path):
    def run_search(path, entry, trials):
        make_sales_table().to_csv(path, index=False)
        (tmp_path / "space.toml").write_text(f"[params]\nems = {entry}")
        options = {"space": tmp_path / "space.toml", "target": "churned", "storage": sqlite}
        return tuner.optimize(path, "sea-nb", trials=trials, prune=False, **options)

    (tmp_path / "moved").mkdir()
    run_search(tmp_path / "sales.csv", "{ low = 1, high = 3 }", 3)
    assert (
        run_search(tmp_path / "moved/sales.csv", "{ low = 1, high = 40 }", 14).best.complete == 14
    )
    with pytest.raises(tuner.InputError, match="searches ems over"):
        run_search(tmp_path / "sales.csv", "{ choices = [1, 2] }", 20)


def test_balanced_accuracy_beats_majority_baseline_on_ozone(shared_data, sqlite):
    path = shared_data / "streams/ozone_eighthr.data"
    result = tuner.optimize(path, "dwm-nb", metric="balanced-accuracy", trials=8, storage=sqlite)
    assert result.held_out > result.best.baselines["majority class"] + 0.1
