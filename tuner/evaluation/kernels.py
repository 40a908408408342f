"""Loading or compiling a model's kernels on a few made-up rows, so that timings leave that out."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from tuner.core.arrays import as_read_only
from tuner.core.batch import Batch
from tuner.core.task import CLASSIFICATION
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec, get_members
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.derived import compile_target_encoder
from tuner.features.entity_history import compile_entity_history
from tuner.kernels.compilation import get_cache_directory
from tuner.learners.base import Context
from tuner.monitoring.drift_detection import ChangeDetector
from tuner.pipeline.pipeline import collect_switches

# It is compiled by name, as a model is. A search does not use it, but a report does.
CHANGE_DETECTOR = "change-detector"
_HISTORY = ("label_lags", "moving_average")


def compile_kernels(configuration: Configuration, task: str = CLASSIFICATION) -> None:
    model, params = configuration.model, configuration.params
    is_blend = model.build_blend_settings(params)
    for member, member_params in get_members(params) if is_blend else [(model, params)]:
        name = member.name if task == CLASSIFICATION else f"{member.name}.{task}"
        compile_model(name)
        if not member.is_stationary and any(member_params.get(key) for key in _HISTORY):
            _run_sample(name, with_history=True)
    configs = [] if model.is_stationary else model.build_member_configs(params)
    if collect_switches(configs) or model.build_feature_settings(params).switches:
        compile_target_encoder(is_numeric=task != CLASSIFICATION)
    if "entities" in collect_switches(configs):
        compile_entity_history()


@cache
def compile_model(name: str) -> None:
    """`name` is a model's, followed by ".regression" for that task's kernels."""
    with _lock_compilation(name):
        if name == CHANGE_DETECTOR:
            labels = np.zeros(1, np.int32)
            ChangeDetector().update(labels, labels, np.ones((1, 1)))
        else:
            _run_sample(name, with_history=False)


def is_compiled(name: str) -> bool:
    """Whether another process would find the model's kernels on disk, or has no disk to look at."""
    marker = _get_marker_path(name)
    return marker is None or marker.exists()


def _get_marker_path(name: str) -> Path | None:
    directory = get_cache_directory(compile_model.__wrapped__)
    return directory and directory / name


@contextmanager
def _lock_compilation(name: str) -> Iterator[None]:
    """Wait for a process that is compiling the same model, rather than repeat its work."""
    if (marker := _get_marker_path(name)) is None or marker.exists():
        yield
        return
    with FileLock(f"{marker}.lock"):
        yield
        marker.touch()


@cache
def _run_sample(name: str, with_history: bool) -> None:
    X = as_read_only(np.random.default_rng(0).random((48, 5), np.float32))
    name, _, task_name = name.partition(".")
    # An external estimator has no kernels of ours, but its method does.
    learner = "tree" if task_name else "nb"
    model = ModelSpec(name.replace("custom", learner).replace("river", f"gf-{learner}"))
    params = model.get_probe_params(model.get_defaults()) | {"batch_size": 8, "period": 4}
    params |= dict.fromkeys(_HISTORY, int(with_history)) | {"target_baseline": "level"}
    configuration = Configuration(model, params)
    task = configuration.build_task(task_name or CLASSIFICATION, EvaluationProtocol())
    batch = Batch(X, as_read_only(task.encode([0, 1] * 24)))
    context = Context(n_columns=X.shape[1], probabilities=True)
    if model.is_stationary:
        configuration.fit_stationary(context, task, batch).predict(Batch(X))
    else:
        pipeline = configuration.build_pipeline(context, task)
        pipeline.predict_and_update(batch)
        pipeline.predict(Batch(X))
