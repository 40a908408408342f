"""Stock Optuna, with TPE and its median pruner, over our default models and their spaces.

It runs our compiled models, so that only the search differs. It gets its core-seconds in one
process with the study in memory, and start-up is free, all of which favors it.
"""

import time

import optuna

from tuner.core.errors import InputError
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.kernels import compile_kernels
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.prequential import PrequentialEvaluation
from tuner.search.model_choice import TABLE_MODELS
from tuner.search.spaces.builder import build_spaces
from tuner.search.spaces.file import SpaceFile


def search_best_accuracy(path, fixed, seed, core_seconds):
    """Return the best score on the searched rows, and the number of trials."""
    models = [ModelSpec(name) for name in TABLE_MODELS]
    problem = open_problem(path, models, metric="accuracy")
    spaces = {s.model.name: s for s in build_spaces(problem, models, SpaceFile(), fixed)}
    datasets = {}
    for space in spaces.values():
        configuration = problem.complete_configuration(Configuration(space.model, space.defaults))
        compile_kernels(configuration)
        datasets[space.model.name] = problem.build_dataset(configuration.encoding)

    def objective(trial):
        name = trial.suggest_categorical("model", TABLE_MODELS)
        space = spaces[name]
        point = {key: _suggest(trial, f"{name}.{key}", d) for key, d in space.distributions.items()}
        configuration = problem.complete_configuration(
            Configuration(space.model, space.to_params(point), seed)
        )
        evaluation = PrequentialEvaluation(
            configuration, datasets[name], problem.searched, EvaluationOptions(threshold=True)
        )
        n_reported = 0
        for _ in evaluation.iter_steps():
            if time.process_time() > deadline:
                trial.study.stop()
                raise optuna.TrialPruned
            if len(evaluation.curve) > n_reported:
                n_reported = len(evaluation.curve)
                trial.report(evaluation.scores[0], n_reported)
                if evaluation.fraction < 1 and trial.should_prune():
                    raise optuna.TrialPruned
        return evaluation.scores[0]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    deadline = time.process_time() + core_seconds
    study.optimize(objective, catch=InputError)
    return study.best_value, len(study.trials)


def _suggest(trial, name, distribution):
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    is_integer = isinstance(distribution, optuna.distributions.IntDistribution)
    suggest = trial.suggest_int if is_integer else trial.suggest_float
    return suggest(name, distribution.low, distribution.high, log=distribution.log)
