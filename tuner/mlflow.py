"""MLflow integration: saved models as `pyfunc` models, and a search's trials as runs."""

from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time_ns
from typing import Any

from tuner.api.predict import predict
from tuner.api.serving import load_model
from tuner.core.errors import InputError
from tuner.search.callback import Callback

try:
    import mlflow
    from mlflow.entities import Metric, Param
except ImportError as error:
    raise InputError(
        f"tuner.mlflow needs MLflow ({error}). Install tuner's `mlflow` extra."
    ) from None

# MLflow's status for each state of a finished trial.
_RUN_STATUSES = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}


def log_model(
    model: Any, name: str = "model", *, allow_pickle: bool = False, **options: Any
) -> Any:
    """Log a trained model, or a saved one's path, and return MLflow's `ModelInfo`.

    Loaded with `mlflow.pyfunc.load_model`, it predicts as `tuner.predict` does. `allow_pickle`
    is needed for a model that holds a pickle. `options` go to `mlflow.pyfunc.log_model`.
    """
    estimator = load_model(model, allow_pickle)
    if not estimator.can_predict:
        raise InputError("The model is not trained. Train it with `tuner run --save`, or fit.")
    if not options.keys() & {"conda_env", "pip_requirements"}:  # Inferring them takes a process.
        extra = options.pop("extra_pip_requirements", None) or []
        options["pip_requirements"] = [f"drift-tuner[mlflow]=={version('drift-tuner')}", *extra]
    with TemporaryDirectory() as directory:
        estimator.save(path := Path(directory, "model.tuner"))
        load_model(path, allow_pickle)  # Fail now if it would not open in production.
        return mlflow.pyfunc.log_model(
            name=name,
            loader_module=__name__,
            data_path=str(path),
            model_config={"allow_pickle": allow_pickle},
            **options,
        )


class TrialCallback(Callback):
    """Logs each trial that finishes as a run, nested under the active run if there is one.

    `experiment_id` defaults to the active run's experiment, or else to MLflow's active one.
    """

    def __init__(self, experiment_id: str | None = None) -> None:
        self._experiment_id = experiment_id
        # For each study, the trials that are logged or had finished before this search.
        self._seen: dict[str, set[int]] = {}

    def on_data_loaded(self, problem: Any, spaces: Any) -> None:
        self._seen.clear()

    def on_progress(self, stage: str, searches: list[Any], budget: Any) -> None:
        for search in searches:
            trials, name = search.trials.by_id, search.study.name
            if name not in self._seen:
                self._seen[name] = {i for i, t in trials.items() if t.state in _RUN_STATUSES}
            for trial_id in sorted(trials.keys() - self._seen[name]):
                if trials[trial_id].state in _RUN_STATUSES:
                    self._log_trial(search.study, trials[trial_id])
                    self._seen[name].add(trial_id)

    def _log_trial(self, study: Any, trial: Any) -> None:
        parent, now = mlflow.active_run(), time_ns() // 10**6
        metric = study.settings.protocol.metric
        run = mlflow.start_run(
            experiment_id=self._experiment_id or (parent.info.experiment_id if parent else None),
            run_name=f"{study.name}-{trial.number}",
            nested=parent is not None,
            tags={"tuner.study": study.name, "tuner.state": trial.state},
        )
        try:
            values = {"seconds": trial.seconds}
            if trial.state == "COMPLETE":
                values["score"] = trial.score
            metrics = [Metric(key, value, now, 0) for key, value in values.items()]
            metrics += [Metric("curve", value, now, step) for step, value in trial.curve.items()]
            params = study.get_trial_params(trial) | {"metric": metric}
            mlflow.MlflowClient().log_batch(
                run.info.run_id, metrics, [Param(key, str(value)) for key, value in params.items()]
            )
        finally:
            mlflow.end_run(_RUN_STATUSES[trial.state])


class _PyfuncModel:
    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator

    def get_raw_model(self) -> Any:
        return self._estimator

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return predict(self._estimator, model_input)


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> _PyfuncModel:
    """MLflow calls this by name."""
    return _PyfuncModel(load_model(path, (model_config or {}).get("allow_pickle", False)))
