"""Searches whose scores come from a formula, so that what mattered is known."""

from math import inf, log10

from tests.support.samples import make_drifting_stream
from tests.support.simulated import SimulatedPool, optimize_simulated
from tuner.execution.jobs import JobReport
from tuner.learners.layers import parse_layers

SPACE = {
    "learning_rate": {"low": 0.001, "high": 1, "log": True},
    "momentum": {"low": 0, "high": 0.9},
    "activation": {"choices": ["sigmoid", "tanh"]},
    "layers": {"depth": {"low": 1, "high": 2}, "width": {"low": 4, "high": 64}},
    "epochs": {"low": 1, "high": 9},
}
FIXED = {
    "batch_size": 20,
    "ems": 3,
    "minibatch": 5,
    "scale": "none",
    "label_lags": 0,
    "moving_average": 0,
}
# The terms of `score` are independent, so these are their variances.
_VARIANCES = {
    "learning_rate": 0.3**2 / 12,
    "momentum": 0.18**2 / 12,
    "activation": 0.06**2 / 4,
    "layers": 0.06**2 / 4,
    "epochs": 0,
}
IMPORTANCES = {name: variance / sum(_VARIANCES.values()) for name, variance in _VARIANCES.items()}


def compute_score(params):
    return (
        0.6
        + 0.1 * log10(params["learning_rate"])
        + 0.2 * params["momentum"]
        + 0.06 * (params["activation"] == "tanh")
        + 0.06 * len(parse_layers(params["layers"]))
    )


def run_synthetic_search(
    storage, trials, formula=compute_score, fails=lambda params: False, **options
):
    """Scores rise by 0.2 along the stream, so a pruned trial's is well below what it would be."""

    def simulate_job(job, _):
        if job.probe or job.is_baseline:
            return JobReport("complete")
        params = job.configuration.params
        if fails(params):
            return JobReport("failed", error="ValueError: diverged", seconds=0.1)
        report = JobReport("complete", seconds=0.1 * params["epochs"], local_accuracy=[0.8765] * 20)
        for step, shortfall in ((300, 0.2), (350, 0.1), (400, 0.0)):
            report.curve[step], report.fraction = [formula(params) - shortfall], step / 400
            if shortfall and report.scores[0] < job.pruning_thresholds.get(step, -inf):
                report.state = "pruned"
                break
        return report

    options = {"space": {"params": SPACE}, "set": FIXED} | options
    options |= {"storage": storage, "trials": trials}
    return optimize_simulated(
        make_drifting_stream(600), "sea-mlp", SimulatedPool(simulate_job), **options
    )
