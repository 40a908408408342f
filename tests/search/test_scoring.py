"""A metric's direction and the chosen threshold, from the trial to the export."""

import optuna
import pytest
from sqlalchemy import text

import tuner
from tests.conftest import ROOT
from tests.support.samples import make_drifting_stream
from tests.support.simulated import SimulatedPool, optimize_simulated
from tuner.storage.database import Database
from tuner.storage.studies import find_study

ROWS = make_drifting_stream(600)


def test_loss_metric_is_minimized(sqlite):
    pool = SimulatedPool()
    result = optimize_simulated(
        ROWS, ["gf-nb", "sea-nb"], pool, trials=14, metric="brier", storage=sqlite
    )
    studies = [optuna.load_study(study_name=s.name, storage=sqlite) for s in result.studies]
    assert {study.direction.name for study in studies} == {"MINIMIZE"}
    assert [s.best_value for s in result.studies] == [study.best_value for study in studies]
    assert result.best_value == min(study.best_value for study in studies) > 0
    assert tuner.show("data", storage=sqlite).to_dict()["name"] == result.best.name
    query = text((ROOT / "storage/queries/best_trials.sql").read_text())
    with Database(sqlite) as database:
        best = database.read(lambda connection: connection.execute(query).all())
    assert [row.value for row in best] == [study.best_value for study in studies]
    pruned = [(job, report) for job, report in pool.jobs if report.state == "pruned"]
    assert pruned
    assert all(min(r.scores) > -job.pruning_thresholds[max(r.curve)] > 0 for job, r in pruned)


def test_pareto_front_of_loss_matches_optuna(sqlite):
    optimize_simulated(ROWS, "gf-nb", trials=6, metric="log-loss", pareto=True, storage=sqlite)
    optuna_front = optuna.load_study(study_name="data.gf-nb.pareto", storage=sqlite).best_trials
    with Database(sqlite) as database:
        front = find_study(database, "data").get_pareto_front()
    assert [trial.values for trial in front] == sorted(trial.values for trial in optuna_front)


def test_confirms_and_exports_chosen_threshold(sqlite, tmp_path):
    options = {"metric": "f-measure", "sampler": "random", "prune": False, "storage": sqlite}
    result = optimize_simulated(ROWS, "gf-nb", trials=6, **options)
    assert result.best.default_value == tuner.run(ROWS, "gf-nb", metric="f-measure").searched
    trials = optuna.load_study(study_name="data.gf-nb", storage=sqlite).trials
    chosen = next(trial for trial in trials if "chosen" in trial.user_attrs)
    assert "threshold" not in chosen.params
    for number in (chosen.number, result.best.best_trial):
        tuner.export("data", output=tmp_path / "best.toml", trial=number, storage=sqlite)
        rerun = tuner.run(ROWS, config=tmp_path / "best.toml")
        assert rerun.searched == pytest.approx(trials[number].value)
    assert rerun.held_out == pytest.approx(result.held_out)
