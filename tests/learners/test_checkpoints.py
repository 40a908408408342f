"""Interrupted fits resume to the result of an uninterrupted one."""

import os
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.support.samples import make_drifting_stream
from tuner.learners import checkpoints
from tuner.learners.base import Context
from tuner.learners.checkpoints import enable_checkpoints
from tuner.learners.networks.srbm import SRBMSettings

X, Y = make_drifting_stream(150, 3, 6)
FULL_BATCH = SRBMSettings(layers="12x9", epochs=3, cg_iterations=8)
MINIBATCH = replace(FULL_BATCH, cg_batch=50, dropout=0.2)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    return tmp_path / "checkpoints"


@pytest.fixture
def saved_steps(monkeypatch):
    """The saved step numbers. Once their count is `limit`, the next save is interrupted."""

    class SavedSteps(list):
        limit = None

    def save(*arguments, savez=np.savez, **keywords):
        if len(steps) == steps.limit:
            raise KeyboardInterrupt
        savez(*arguments, **keywords)
        steps.append(keywords["n_steps"])

    steps = SavedSteps()
    monkeypatch.setattr(np, "savez", save)
    return steps


def fit_parameters(settings, y=Y, seed=0):
    learner = settings.learner(Context(seed, len(y), is_stationary=True))
    learner.observe(X, y)
    return learner.train(len(y)).parameters


def run_interrupted(saved_steps, limit, function):
    saved_steps.limit = limit
    with pytest.raises(KeyboardInterrupt), enable_checkpoints(print):
        function()
    saved_steps.limit = None


@pytest.mark.parametrize("settings", [FULL_BATCH, MINIBATCH], ids=["full-batch", "minibatch"])
@pytest.mark.parametrize("limit", [1, 3, 5, 7, 8, 11, 13])
def test_resumed_fit_repeats_no_step_and_is_bit_identical(settings, limit, saved_steps, directory):
    expected, messages = fit_parameters(settings), []
    assert not saved_steps
    run_interrupted(saved_steps, limit, lambda: fit_parameters(settings))
    with enable_checkpoints(messages.append):
        assert_array_equal(fit_parameters(settings), expected)
    n_tuning_steps = 9 if settings.cg_batch else 8
    assert saved_steps == [*range(1, 7), *range(1, n_tuning_steps + 1)]
    assert messages[0].startswith("Resuming pre-training")
    assert not list(directory.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [{"seed": 1}, {"y": Y[::-1].copy()}, {"settings": replace(MINIBATCH, dropout=0.1)}],
    ids=["seed", "labels", "settings"],
)
def test_checkpoint_of_different_fit_is_not_restored(arguments, saved_steps):
    arguments = {"settings": MINIBATCH} | arguments
    expected = fit_parameters(**arguments)
    run_interrupted(saved_steps, 11, lambda: fit_parameters(MINIBATCH))
    with enable_checkpoints(print):
        assert_array_equal(fit_parameters(**arguments), expected)


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_truncated_checkpoint_is_ignored(kept_fraction, saved_steps, directory):
    run_interrupted(saved_steps, 11, lambda: fit_parameters(MINIBATCH))
    for path in directory.iterdir():
        os.truncate(path, int(kept_fraction * path.stat().st_size))
    with enable_checkpoints(pytest.fail):
        resumed = fit_parameters(MINIBATCH)
    assert_array_equal(resumed, fit_parameters(MINIBATCH))


@pytest.mark.parametrize("settings", [FULL_BATCH, MINIBATCH], ids=["full-batch", "minibatch"])
@pytest.mark.parametrize(
    "changes",
    [
        {"arr_1": np.zeros(1, np.float32)},
        {"arr_0": np.array("{}")},
        {"n_steps": -1},
        {"n_steps": 1000},
        {"seconds": np.inf},
    ],
    ids=["shape", "dtype-or-generator", "negative-step", "late-step", "seconds"],
)
def test_inconsistent_checkpoint_is_ignored(settings, changes, saved_steps, directory):
    run_interrupted(saved_steps, 11, lambda: fit_parameters(settings))
    for path in directory.iterdir():
        with np.load(path) as archive:
            arrays = dict(archive) | changes
        np.savez(path, **arrays)
    with enable_checkpoints(pytest.fail):
        resumed = fit_parameters(settings)
    assert_array_equal(resumed, fit_parameters(settings))


def test_fit_continues_without_writable_directory(directory):
    directory.touch()
    messages = []
    with enable_checkpoints(messages.append):
        unsaved = fit_parameters(MINIBATCH)
    assert_array_equal(unsaved, fit_parameters(MINIBATCH))
    assert [message.split(":")[0] for message in messages] == [
        f"Continuing without checkpoints of {stage}" for stage in ("pre-training", "fine-tuning")
    ]


def test_only_expired_checkpoints_are_removed(saved_steps, directory):
    run_interrupted(saved_steps, 11, lambda: fit_parameters(MINIBATCH))
    expired, recent = directory.iterdir()
    os.utime(expired, (0, 0))
    with enable_checkpoints(print):
        assert list(directory.iterdir()) == [recent]


def test_run_resumes_every_fit(saved_steps, directory):
    def run_srbm(notify=print):
        values = {"layers": "12", "epochs": 2, "cg_iterations": 6, "cg_batch": 500}
        return tuner.run((X, Y), "srbm", set=values, notify=notify).predictions

    expected, messages = run_srbm(), []
    saved_steps.limit = 7  # Two fits, of two stages, of two steps.
    saved_steps.clear()
    with pytest.raises(KeyboardInterrupt):
        run_srbm()
    saved_steps.limit = None
    assert_array_equal(run_srbm(messages.append), expected)
    assert sum(message.startswith("Resuming") for message in messages) == 4
    assert not list(directory.iterdir())
