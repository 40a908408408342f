"""The stationary SRBM's test error on MNIST. If it is interrupted, the same command resumes."""

import sys
import time
from functools import partial

from threadpoolctl import threadpool_limits

from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.cost import build_evaluation
from tuner.evaluation.kernels import compile_kernels
from tuner.evaluation.open_problem import open_problem
from tuner.learners.checkpoints import enable_checkpoints
from tuner.reporting.tables import Table

REPORTED_PARAMS = ["layers", "epochs", "cg_iterations", "cg_batch", "dropout"]


def measure():
    """Make the last of the two fits that `tuner run mnist --model srbm` makes."""
    model = ModelSpec("srbm")
    problem = open_problem("mnist", [model])
    configuration = problem.complete_configuration(Configuration(model, {}))
    compile_kernels(configuration)
    data, started = problem.build_dataset(configuration.encoding), time.process_time()
    with enable_checkpoints(partial(print, file=sys.stderr)) as session, threadpool_limits(1):
        fit = build_evaluation(configuration, data, problem.held_out, EvaluationOptions())
        list(fit.iter_steps())
    minutes = (time.process_time() - started + session.recovered_cpu_seconds) / 60
    settings = " ".join(f"{name}={configuration.params[name]}" for name in REPORTED_PARAMS)
    row = [settings, f"{1 - fit.scores[0]:.2%}", f"{minutes:.1f}", "1.16% in 30"]
    yield Table("Stationary SRBM", ["settings", "test error", "core-minutes", "target"], [row])
