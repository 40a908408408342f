import pytest

from tests.support.samples import make_drifting_stream
from tuner.core.errors import InputError
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation import cost
from tuner.evaluation.open_problem import open_problem
from tuner.search.budget import Budget
from tuner.search.cost_model import CostModel


def test_default_timeout_is_two_minutes():
    assert Budget.from_options(None, None, None).seconds == 120
    assert Budget.from_options(5, None, None).seconds == float("inf")
    assert Budget.from_options(5, None, None).max_trial_seconds == 300
    assert Budget.from_options(5, "1.5m", "2h").seconds == 90


@pytest.mark.parametrize("text", ["", "0", "-5s", "soon", "5 parsecs", "nan", "inf", "1.2.3"])
def test_rejects_invalid_duration(text):
    with pytest.raises(InputError, match="Write it as 90s"):
        Budget.from_options(None, text, None)


def test_cost_model_corrects_operation_counts():
    model = ModelSpec("sea-svm")
    problem = open_problem(make_drifting_stream(90_000), [model])
    cost_model, params = CostModel(problem, model), problem.get_defaults(model)
    prior_seconds = cost_model(params).seconds
    for C in (1, 4, 16, 64, 256):
        cost_model.observe(params | {"C": C}, 5 * prior_seconds * C**0.5)
    assert cost_model(params | {"C": 100}).seconds == pytest.approx(50 * prior_seconds, rel=0.2)


def test_probe_compiles_kernels_before_timing(monkeypatch):
    compiled = []
    monkeypatch.setattr(
        cost, "compile_kernels", lambda configuration, _: compiled.append(configuration)
    )
    model = ModelSpec("dwm-nb")
    problem = open_problem(make_drifting_stream(), [model])
    configuration = problem.complete_configuration(Configuration(model, {}))
    shape = problem.get_profile("standard").shape
    cost.measure_slowdown(configuration, problem.build_dataset(configuration.encoding), shape, 300)
    assert compiled == [configuration]
