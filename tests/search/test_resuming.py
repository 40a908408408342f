"""Studies that are continued by a later version, or after their columns have changed names."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import tuner
from tests.conftest import ROOT
from tests.support.samples import make_sales_table
from tests.support.simulated import optimize_simulated
from tuner.estimators.format_version import FORMAT_VERSION
from tuner.storage.database import Database
from tuner.storage.studies import find_study

FIXTURES = ROOT / "tests/fixtures/format_1"


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The default database, with the study sales.gf-nb of format 1."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "sales.csv", tmp_path)
    (tmp_path / "storage").mkdir()
    with closing(sqlite3.connect("storage/studies.db", isolation_level=None)) as database:
        database.executescript((FIXTURES / "studies.sql").read_text())
        yield database


def resume_search(model="gf-nb", trials=5, **options):
    """Resume the search, and return the best study with the prefix `sales`."""
    optimize_simulated("sales.csv", model, target="churned", trials=trials, prune=False, **options)
    with Database() as database:
        study = find_study(database, "sales")
        assert study.trials.best
        assert study.encodings
    return study


def assert_trials_rerun_as_stored(study):
    for trial in study.get_complete_trials():
        tuner.export(study.name, output="trial.toml", trial=trial.number)
        assert tuner.run("sales.csv", config="trial.toml").searched == pytest.approx(trial.score)


@pytest.mark.parametrize("fixed", [{}, {"label_lags": 2}, {"threshold": 0.2}])
def test_backfills_added_parameters(old, fixed):
    resume_search(trials=4, set=fixed)
    study = resume_search(set=fixed)
    first, *_, last = map(study.get_trial_params, study.trials.by_id.values())
    assert (first["label_lags"], first.get("threshold")) == (0, None)
    assert last.items() >= fixed.items()
    assert (study.format, len(study.get_complete_trials())) == (FORMAT_VERSION, 5)
    assert_trials_rerun_as_stored(study)


def test_keeps_stored_distributions_and_fixed_values(old):
    old.executescript("""
        UPDATE trial_params SET distribution_json = replace(distribution_json, 'true', 'false')
        WHERE param_name = 'batch_size';
        DELETE FROM trial_params WHERE param_name = 'forgetting';
        UPDATE study_user_attributes SET value_json = json_set(value_json, '$.forgetting', 0.5)
        WHERE key = 'fixed';
        UPDATE study_user_attributes SET value_json = json_set(
            json_remove(value_json, '$.forgetting'),
            '$.batch_size', 'whole numbers on a linear scale'
        ) WHERE key = 'searched';
    """)
    settings = resume_search().settings
    assert "linear" in settings.searched["batch_size"]
    assert settings.fixed["forgetting"] == 0.5


def test_ranks_new_and_old_studies_on_same_data(old):
    assert resume_search("sea-nb", trials=1).name.startswith("sales.")


def test_renamed_old_study_without_encoding_exports_and_resumes(old):
    old.execute("DELETE FROM study_system_attributes")
    tuner.export("sales", output="best.toml")
    assert tuner.run("sales.csv", config="best.toml").searched > 0.7
    assert [len(resume_search(trials=trials).get_complete_trials()) for trials in (3, 4)] == [3, 4]


@pytest.mark.parametrize("names", [{"spend": "visits", "visits": "spend"}, {"spend": "cost"}])
def test_exports_follow_columns_that_were_swapped_or_renamed(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    make_sales_table(300).to_csv("sales.csv", index=False)
    resume_search(["gf-nb", "sea-nb"], trials=1)
    make_sales_table(300).rename(columns=names).to_csv("sales.csv", index=False)
    resume_search("gf-nb", trials=2)
    with Database() as database:
        for name in ("sales.gf-nb", "sales.sea-nb"):
            assert_trials_rerun_as_stored(find_study(database, name))
