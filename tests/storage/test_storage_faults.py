"""Databases that are locked, full, restarted or shared."""

import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import optuna
import pytest
from sqlalchemy import Engine, event, make_url, text

import tuner
from tests.conftest import ROOT
from tests.support.faulty import write_faulty_space
from tests.support.postgres import find_postgres_directory
from tests.support.processes import read_trial_states, read_trials
from tests.support.samples import make_drifting_stream
from tuner.search.callback import Callback
from tuner.storage import database as database_module
from tuner.storage.database import Database

pytestmark = pytest.mark.usefixtures("ray")
ROWS = make_drifting_stream(300)


class OneShotCallback(Callback):
    """Acts inside the driver's loop, so that no test races against the search."""

    def __init__(self, condition, action):
        self._condition, self._actions = condition, [action]

    def on_progress(self, stage, searches, budget):
        if self._actions and self._condition(searches[0]):
            self._actions.pop()()


def run_search(tmp_path, storage, trials, callback=None):
    space = tmp_path / "space.toml"
    space = space if space.exists() else write_faulty_space(tmp_path)
    options = {"space": space, "trials": trials, "storage": storage, "callback": callback}
    return tuner.optimize(ROWS, "custom", **options)


def run_search_with_fault(tmp_path, storage, fault, repair):
    """The fault lasts from the third result until the driver says that it is waiting."""
    notices = []

    def on_notice(message):
        notices.append(message)
        repair()

    callback = OneShotCallback(lambda search: search.trials.counts["COMPLETE"] >= 3, fault)
    callback.on_notice = on_notice
    run_search(tmp_path, storage, 30, callback)
    assert [message.split()[0] for message in notices] == ["Waiting"]
    assert read_trial_states(storage) == {"COMPLETE": 30}


def test_a_locked_file_only_delays_the_run_search(tmp_path, sqlite):
    with closing(sqlite3.connect(tmp_path / "studies.db")) as other:
        run_search_with_fault(
            tmp_path, sqlite, lambda: other.execute("BEGIN EXCLUSIVE"), other.rollback
        )
        assert other.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_search_survives_postgresql_restart(tmp_path, postgres):
    run_search_with_fault(tmp_path, postgres.create_database(), postgres.stop, postgres.start)


def test_full_disk_preserves_stored_trials(tmp_path, sqlite, monkeypatch):
    def forbid_growth(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size.

    monkeypatch.setattr(database_module, "SHORT_RETRY_TIMEOUT_SECONDS", 0.2)
    run_search(tmp_path, sqlite, 3)
    before = read_trials(sqlite)
    event.listen(Engine, "connect", forbid_growth)
    try:
        with pytest.raises(tuner.Failure, match="disk is full"):
            run_search(tmp_path, sqlite, 80)
    finally:
        event.remove(Engine, "connect", forbid_growth)
    run_search(tmp_path, sqlite, 80)
    assert read_trials(sqlite)[:3] == before
    assert (read_trial_states(sqlite)["COMPLETE"], read_trial_states(sqlite)["RUNNING"]) == (80, 0)


def test_concurrent_drivers_respect_trial_count_in_new_database(tmp_path, storage):
    write_faulty_space(tmp_path)
    barrier = threading.Barrier(3, timeout=60)

    def run_driver(_):
        barrier.wait()
        # After its first claim each waits for the others, or one could spend the whole budget.
        callback = OneShotCallback(lambda search: search.spent_seconds > 0, barrier.wait)
        return run_search(tmp_path, storage, 40, callback).best.complete

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(run_driver, range(3))) == [40] * 3
    trials = read_trials(storage)
    assert sorted(trial.number for trial in trials) == list(range(40))
    assert len({trial.point["x"] for trial in trials}) == 40
    assert len({trial.attributes["driver"] for trial in trials}) == 3


def test_resumes_study_copied_by_optuna(tmp_path, sqlite, postgres):
    url = postgres.create_database()
    run_search(tmp_path, sqlite, 3)
    optuna.copy_study(from_study_name="data.custom", from_storage=sqlite, to_storage=url)
    assert run_search(tmp_path, url, 5).best.complete == 5
    assert [t.values for t in read_trials(url)[:3]] == [t.values for t in read_trials(sqlite)]


def test_does_not_modify_plain_optuna_study(cli, rows_file, storage):
    optuna_study = optuna.create_study(study_name="rows.sea-nb", storage=storage)
    optuna_study.ask()
    refusal = cli("optimize", rows_file, "--model", "sea-nb", "--storage", storage, status=2)
    assert "did not create" in refusal.err
    cli("optimize", rows_file, "--model", "gf-nb", "--trials", 2, "--storage", storage)
    assert "rows.sea-nb is not one of tuner's" in cli("studies", "--storage", storage).out
    assert [trial.state.name for trial in optuna_study.trials] == ["RUNNING"]


def test_shipped_queries_return_expected_rows(tmp_path, storage):
    space = write_faulty_space(
        tmp_path, x="{ choices = [0.0, 0.1, 0.9] }", fault="raise", pause=0.05
    )
    best = tuner.optimize(ROWS, "custom", space=space, trials=3, storage=storage).best

    def run_query(name):
        query = text((ROOT / "storage/queries" / f"{name}.sql").read_text())
        with Database(storage) as database:
            return database.read(lambda connection: connection.execute(query).all())

    assert run_query("best_trials") == [("data.custom", best.best_trial, best.best_value)]
    assert run_query("failures") == [("data.custom", '"ArithmeticError: the real cause"', 1)]
    seconds = sum(trial.seconds for trial in read_trials(storage))
    assert run_query("time_spent") == [("data.custom", 4, pytest.approx(seconds))]


def test_password_is_never_printed_or_stored(cli, rows_file, postgres, tmp_path):
    url = postgres.create_database()
    calls = [
        cli("optimize", rows_file, "--model", "sea-nb", "--trials", 1, "--storage", url),
        cli("export", "rows", "--storage", url),
        cli("show", "rows", "--json", "--storage", url),
        cli("studies", "--storage", url + "-absent", status=1),
        cli("studies", "--storage", url.replace("://", ":/"), status=2),
        cli("studies", "--storage", url.replace(":pw", ":a@pw"), status=2),
        cli("studies", "--storage", f"{url}-absent?password={postgres.password}", status=1),
    ]
    assert "://tuner@" in calls[0].out
    assert not any(postgres.password in call.out + call.err for call in calls)


def test_setup_script_creates_usable_database(tmp_path, postgres):
    address = make_url(postgres.create_database())
    script = ["-v", "ON_ERROR_STOP=1", "-f", ROOT / "storage/setup.sql"]
    script += ["-c", "ALTER ROLE tuner_user PASSWORD 'p@ss'"]
    psql = [find_postgres_directory() / "psql", address.render_as_string(hide_password=False)]
    subprocess.run([*psql, *script], check=True, capture_output=True)
    user_url = address.set(username="tuner_user", password="p@ss", database="tuner")
    assert (
        run_search(tmp_path, user_url.render_as_string(hide_password=False), 2).best.complete == 2
    )
