"""Deriving each default model's portfolio from the suite, and judging it on streams left out.

A candidate is a point in the model's ranges, which follow each stream's profile. Candidates are
added greedily, each time the one that most lowers the best error so far. Only searched rows count.
"""

import random
from functools import cache

import numpy as np

from benchmarks.suite import get_fixed_params, read_peer_results
from tuner.core.errors import InputError
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.prequential import PrequentialEvaluation
from tuner.reporting.summaries import format_params
from tuner.reporting.tables import Table
from tuner.search.cost_model import CostModel
from tuner.search.model_choice import TABLE_MODELS
from tuner.search.sampler import sample_value
from tuner.search.spaces.builder import build_spaces
from tuner.search.spaces.file import SpaceFile

ROWS, CANDIDATES, SIZE = 12_000, 24, 3
# A candidate that takes longer on these rows would not be scheduled in a search.
MAX_SECONDS = 0.6


def measure():
    rows, derived = [], []
    for model in map(ModelSpec, TABLE_MODELS):
        errors = [_compute_errors(model, name) for name in read_peer_results().index]
        min_errors = np.array([min(min(values) for values in stream) for stream in errors])[:, None]
        defaults, shipped, sampled = (
            np.log(part / min_errors) for part in zip(*errors, strict=True)
        )
        sampled = np.minimum(sampled, defaults)
        leave_one_out = [
            sampled[stream, _select_greedily(np.delete(sampled, stream, axis=0))].min()
            for stream in range(len(sampled))
        ]
        at_random = sampled.reshape(len(sampled), -1, SIZE).min(axis=2)
        regrets = defaults, at_random, leave_one_out, np.minimum(shipped, defaults).min(axis=1)
        rows.append([model.name, *(f"{np.exp(np.mean(regret)):.2f}" for regret in regrets)])
        space = _build_space(model, read_peer_results().index[0])
        derived += [
            [model.name, format_params(_sample_point(space, seed))]
            for seed in _select_greedily(sampled)
        ]
    columns = ["model", "defaults", f"{SIZE} at random", f"{SIZE} derived, left out", "shipped"]
    yield Table("Error over the best of all candidates, geometric mean", columns, rows)
    yield Table(
        f"Derived from all streams, as on {read_peer_results().index[0]}",
        ["model", "point"],
        derived,
    )


def _select_greedily(regrets):
    selected = []
    for _ in range(SIZE):
        best_regrets = regrets[:, selected].min(axis=1, initial=np.inf, keepdims=True)
        selected.append(int(np.minimum(regrets, best_regrets).mean(axis=0).argmin()))
    return selected


@cache
def _open_suite_problem(name):
    path, models = read_peer_results().path[name], [ModelSpec(TABLE_MODELS[0])]
    n_rows = min(ROWS, len(open_problem(path, models).stream))
    return open_problem(path, models, rows=n_rows, metric="accuracy")


def _build_space(model, name):
    return build_spaces(
        _open_suite_problem(name),
        [model],
        SpaceFile(),
        get_fixed_params(read_peer_results().loc[name]),
    )[0]


def _sample_point(space, seed):
    """Each parameter has its own draw, so that it has the same quantile on every stream."""
    return {
        name: sample_value(distribution, random.Random(f"{seed} {name}"))
        for name, distribution in space.distributions.items()
    }


def _compute_errors(model, name):
    """Return those of the defaults, of the shipped portfolio's best, and of each candidate."""
    problem, space = _open_suite_problem(name), _build_space(model, name)
    data = problem.build_dataset(problem.get_encoding(space.defaults["scale"]))

    def compute_error(params):
        try:
            if params != space.defaults and CostModel(problem, model)(params).seconds > MAX_SECONDS:
                return 1.0
            configuration = problem.complete_configuration(Configuration(model, params))
        except InputError:
            return 1.0
        evaluation = PrequentialEvaluation(
            configuration, data, problem.searched, EvaluationOptions()
        )
        for _ in evaluation.iter_steps():
            pass
        return 1 - evaluation.scores[0] + 1 / len(problem.searched)

    sampled = [space.to_params(_sample_point(space, seed)) for seed in range(CANDIDATES)]
    shipped = min(map(compute_error, space.portfolio), default=1.0)
    return (
        np.array([compute_error(space.defaults)]),
        np.array([shipped]),
        np.array([*map(compute_error, sampled)]),
    )
