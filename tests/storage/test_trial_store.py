"""Two drivers' views of one study, step by step."""

from dataclasses import replace

import optuna
import pytest
from optuna.distributions import FloatDistribution

from tuner.core.errors import Failure
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.studies import load_all_studies
from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import COMPLETE, FAIL, Trial

SPACE = {"x": FloatDistribution(0, 9)}


@pytest.fixture
def drivers(storage):
    with Database(storage) as database:
        database.create_schema(schema.create_tuner_tables)
        optuna.create_study(study_name="shared", storage=storage)
        study_id = load_all_studies(database)["shared"].id
        yield TrialStore(database, study_id, "shared"), TrialStore(database, study_id, "shared")


def claim_points(store, *xs, budget=3):
    return store.claim([Trial({"x": x}) for x in xs], SPACE, budget)


def test_claims_point_and_budget_once(drivers):
    first, second = drivers
    assert len(claim_points(first, 1.0)) == 1
    assert claim_points(second, 1.0) == []
    assert [trial.number for trial in claim_points(second, 2.0, 3.0, 4.0)] == [1, 2]
    assert claim_points(first, 5.0) == []


def test_stores_result_once(drivers):
    first, second = drivers
    (trial,) = claim_points(first, 1.0)
    assert first.record([replace(trial, state=COMPLETE, values=[0.5])])
    assert not second.record([replace(trial, state=FAIL)])
    assert second.best.score == 0.5


def test_trial_marked_lost_can_still_complete(drivers):
    first, second = drivers
    (trial,) = claim_points(first, 1.0, budget=1)
    second.record([replace(trial, state=FAIL, attributes={"lost": True})])
    assert first.record([replace(trial, state=COMPLETE, values=[0.5])], budget=1)
    assert claim_points(second, 2.0, budget=1) == []


def test_deleted_study_stops_search(drivers, storage):
    optuna.delete_study(study_name="shared", storage=storage)
    with pytest.raises(Failure, match="deleted"):
        claim_points(drivers[0], 1.0)
