"""Whatever the stock dashboard can do to a study, done through its own WSGI application."""

import io
import json
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest

import tuner
from tests.support.samples import make_sales_table
from tests.support.simulated import SimulatedPool, make_fake_outcome, optimize_simulated
from tuner.estimators.configuration import read_configuration
from tuner.search.callback import Callback
from tuner.search.loop import IncompleteSearchError
from tuner.storage.database import Database

ROWS = make_sales_table()


def call_dashboard(address, method, path, **body):
    content = json.dumps(body).encode()
    request = {"REQUEST_METHOD": method, "PATH_INFO": path, "wsgi.input": io.BytesIO(content)}
    request |= {"CONTENT_TYPE": "application/json", "CONTENT_LENGTH": str(len(content))}
    setup_testing_defaults(request)
    statuses = []
    with Database(address) as database, database.open_optuna_storage() as storage:
        response = optuna_dashboard.wsgi(storage)(
            request, lambda status, *_: statuses.append(status)
        )
    assert statuses[0].startswith("20"), response


def run_search(storage, models="gf-nb", during=None, trials=4, **options):
    """`during` is called with the first study, once that has a result and a running trial."""
    callback, actions = Callback(), [during] if during else []

    def on_progress(stage, searches, budget):
        if actions and searches[0].trials.best and searches[0].trials.open:
            actions.pop()(searches[0].study)

    callback.on_progress = on_progress
    options |= {"target": "churned", "storage": storage, "callback": callback, "trials": trials}
    return optimize_simulated(
        ROWS, models, SimulatedPool(make_fake_outcome(lambda _: 3)), **options
    )


def test_renamed_study_exports_and_resumes(sqlite, tmp_path):
    before = run_search(sqlite).configuration
    call_dashboard(sqlite, "POST", "/api/studies/1/rename", study_name="churn")
    tuner.export("churn", output=tmp_path / "best.toml", storage=sqlite)
    assert read_configuration(tmp_path / "best.toml").encoding == before.encoding
    continued = run_search(sqlite, study="churn", trials=6).best
    assert (continued.name, continued.complete) == ("churn", 6)


def test_rename_during_search_stops_it_and_allows_resuming(storage):
    def rename(study):
        call_dashboard(storage, "POST", f"/api/studies/{study.id}/rename", study_name="churn.gf-nb")

    with pytest.raises(IncompleteSearchError, match="deleted or renamed during the search"):
        run_search(storage, during=rename, trials=6)
    assert run_search(storage, study="churn", trials=6).best.complete == 6


def test_deleting_study_affects_no_other_study(sqlite):
    def replace(study):
        call_dashboard(sqlite, "DELETE", f"/api/studies/{study.id}")
        call_dashboard(sqlite, "POST", "/api/studies", study_name="theirs", directions=["minimize"])

    run_search(sqlite, "sea-nb", trials=1)  # So that the deleted study has the highest id.
    with pytest.raises(
        IncompleteSearchError, match=r"data\.gf-nb: The study was deleted"
    ) as failure:
        run_search(sqlite, ["gf-nb", "sea-nb"], during=replace)
    other = failure.value.result.studies[1]
    assert (other.complete, other.held_out is not None) == (4, True)
    optuna_study = optuna.load_study(study_name="theirs", storage=sqlite)
    assert (optuna_study.trials, optuna_study.user_attrs) == ([], {})


@pytest.mark.parametrize(("state", "failed"), [("Fail", 1), ("Complete", 0)])
def test_running_trial_can_be_finished_in_dashboard(sqlite, state, failed):
    def finish_trial(study):
        path = f"/api/trials/{min(study.trials.open)}/tell"
        call_dashboard(sqlite, "POST", path, state=state, values=[7.0])

    best = run_search(sqlite, during=finish_trial, trials=6).best
    assert (best.complete, best.failed, best.best_value == 7) == (6, failed, not failed)
    assert best.held_out is not None
