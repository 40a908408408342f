"""Two-minute searches of sea-svm's space with stream-learn, as people glue them together today."""

import multiprocessing
import time
import warnings

import optuna

from benchmarks.peers import stream_learn
from tuner.datasets.builtin.catalog import load_builtin_stream
from tuner.estimators.model_spec import ModelSpec
from tuner.execution.ray_session import open_ray_session

RANGES = {
    name: entry for entries in ModelSpec("sea-svm").get_ranges() for name, entry in entries.items()
}


def suggest_params(trial):
    for name, bounds in RANGES.items():
        (trial.suggest_int if isinstance(bounds["low"], int) else trial.suggest_float)(
            name, **bounds
        )


def _run_optuna_worker(storage, seed):
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    stream = load_builtin_stream("mnist-abrupt")

    def objective(trial):
        suggest_params(trial)
        return stream_learn.run_sea_svm(stream.X, stream.y, **trial.params)

    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.load_study(study_name="peer", storage=storage, sampler=sampler)
    study.optimize(objective, catch=ValueError)


def run_optuna_search(directory, seconds):
    """Return the number of trials that two processes finish."""
    storage = f"sqlite:///{directory}/peer.db"
    study = optuna.create_study(study_name="peer", storage=storage, direction="maximize")
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=_run_optuna_worker, args=(storage, seed)) for seed in range(2)]
    for worker in workers:
        worker.start()
    time.sleep(seconds)
    for worker in workers:
        worker.kill()
        worker.join()
    return len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))


def run_ray_tune_search(directory, seconds):
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def objective(params, X, y):
        return {"accuracy": stream_learn.run_sea_svm(X, y, **params)}

    stream = load_builtin_stream("mnist-abrupt")
    with open_ray_session("local", 2):
        results = tune.Tuner(
            tune.with_parameters(objective, X=stream.X, y=stream.y),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(suggest_params, metric="accuracy", mode="max", seed=0),
                num_samples=-1,
                time_budget_s=seconds,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(directory), verbose=0),
        ).fit()
    return sum("accuracy" in (result.metrics or {}) for result in results)
