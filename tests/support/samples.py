"""Small seeded streams, and a short way to run a model on them."""

import numpy as np
import pandas as pd

from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.execution.local import run_full_stream

# Small enough for every model to run in an instant.
SMALL_PARAMS = {
    "batch_size": 10,
    "window": 40,
    "period": 7,
    "layers": "8",
    "epochs": 2,
    "cg_iterations": 5,
    "n_estimators": 5,
    "max_features": 1.0,
}


def make_drifting_stream(n_rows=300, n_classes=2, n_features=4, seed=0):
    """Noisy clusters in [0, 1], whose labels rotate half way."""
    random = np.random.default_rng(seed)
    cluster = random.integers(n_classes, size=n_rows)
    centres = random.random((n_classes, n_features))
    X = centres[cluster] + random.normal(0, 0.15, (n_rows, n_features))
    y = (cluster + (np.arange(n_rows) >= n_rows // 2)) % n_classes
    return X.clip(0, 1).astype(np.float32), pd.factorize(y)[0].astype(np.int32)


def make_sales_table(n_rows=900, seed=0):
    """A table as users have them: a date, an identifier, gaps, and a category that comes late."""
    random = np.random.default_rng(seed)
    spend, visits = random.gamma(2, 50, n_rows).round(2), random.poisson(4, n_rows)
    plan = random.choice(["free", "basic", "pro"], n_rows).astype(object)
    churned = spend + 60 * (plan == "pro") + random.normal(0, 20, n_rows) < np.linspace(
        70, 120, n_rows
    )
    plan[-n_rows // 20 :] = "team"
    spend[random.random(n_rows) < 0.03] = np.nan
    return pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=n_rows, freq="h").astype(str),
            "customer": [f"C{number:06}" for number in random.permutation(n_rows)],
            "churned": np.where(churned, "yes", "no"),
            "plan": plan,
            "spend": spend,
            "visits": visits,
        }
    )


def get_small_params(name):
    return {key: value for key, value in SMALL_PARAMS.items() if key in ModelSpec(name).parameters}


def run_model(source, name, params=(), seed=0, trace=False, **options):
    model = ModelSpec.from_name(name)
    problem = open_problem(source, [model], **options)
    configuration = problem.complete_configuration(Configuration(model, dict(params), seed))
    return run_full_stream(problem, configuration, problem.stream, trace=trace)


def predict_unscaled(X, y, name, params=(), **options):
    """Return the predicted labels, with -1 where there is none."""
    result = run_model((X, y), name, {"scale": "none", **dict(params)}, **options)
    return np.append(pd.unique(np.asarray(y)), -1)[result.trace.predictions]
