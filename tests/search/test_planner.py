import pytest

from tests.support.samples import make_drifting_stream
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.search.cost_model import CostModel
from tuner.search.planner import Planner, TrialLimits
from tuner.search.sampler import Sampler
from tuner.search.spaces.builder import build_spaces
from tuner.search.spaces.file import SpaceFile
from tuner.storage.trial_store import TrialStore

MODEL = ModelSpec("sea-srbm")


@pytest.fixture
def planner_setup():
    problem = open_problem(make_drifting_stream(30_000, 2, 60), [MODEL])
    (space,) = build_spaces(problem, [MODEL], SpaceFile(), {})
    store, cost_model = TrialStore(None, 0, ""), CostModel(problem, MODEL)
    planner = Planner(space, store, Sampler("tpe", space, store, 0, False), cost_model, True)
    return planner, space, cost_model(space.defaults).seconds


def test_defaults_run_first_and_are_never_pruned(planner_setup):
    planner, space, seconds = planner_setup
    first = planner.plan_trials(TrialLimits(seconds / 9, seconds, seconds, 1e9, 100))
    assert (first.params, first.is_prunable) == (space.defaults, False)


def test_shrinks_defaults_and_proposals_to_time_limit(planner_setup):
    planner, space, seconds = planner_setup
    limits = TrialLimits(seconds / 3, seconds / 3, seconds, 1e9, 100)
    first, *later = (planner.plan_trials(limits) for _ in range(20))
    assert int(first.params["layers"]) < int(space.defaults["layers"])
    assert first.params | {"layers": space.defaults["layers"]} == space.defaults
    assert max(group.resources.seconds for group in [first, *later]) <= limits.target_seconds


def test_reduces_tree_count_of_expensive_portfolio():
    model = ModelSpec("online-forest")
    problem = open_problem(make_drifting_stream(30_000), [model])
    (space,) = build_spaces(problem, [model], SpaceFile(), {})
    store, cost_model = TrialStore(None, 0, ""), CostModel(problem, model)
    planner = Planner(space, store, Sampler("tpe", space, store, 0, False), cost_model, False)
    seconds = cost_model(space.defaults).seconds / 2
    for expected in [space.defaults, *space.portfolio]:
        params = planner.plan_trials(TrialLimits(seconds, seconds, seconds, 1e9, 100)).params
        fits = cost_model(expected).seconds <= seconds
        assert (params["n_estimators"] == expected["n_estimators"]) == fits
        assert cost_model(params).seconds <= seconds
        assert params | {"n_estimators": expected["n_estimators"]} == expected
