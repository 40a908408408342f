"""Checkpoints, from which an interrupted fit resumes with a bit-identical result.

Nothing is written outside `enable_checkpoints`, so trials and estimator calls leave no files.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from tuner.core.errors import InputError
from tuner.io.atomic import write_atomically
from tuner.kernels.compilation import compute_source_digest

SAVE_INTERVAL_SECONDS = 30.0
MAX_AGE = timedelta(days=7)
_CORRUPT_FILE_ERRORS = (
    OSError,
    BadZipFile,
    EOFError,
    KeyError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass
class CheckpointSession:
    directory: Path
    notify: Callable[[str], None]
    files: set[Path] = field(default_factory=set)
    # The CPU time that interrupted runs spent on the restored steps.
    recovered_cpu_seconds: float = 0.0


_session: ContextVar[CheckpointSession | None] = ContextVar("checkpoints", default=None)


@contextmanager
def enable_checkpoints(notify: Callable[[str], None]) -> Iterator[CheckpointSession]:
    """Enable checkpoints for the fits in the block, and delete them if the block succeeds."""
    session = CheckpointSession(user_cache_path("tuner") / "checkpoints", notify)
    for path in session.directory.glob("*.npz"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > MAX_AGE.total_seconds():
                path.unlink()
    token = _session.set(session)
    try:
        yield session
    finally:
        _session.reset(token)
    for path in session.files:
        with suppress(OSError):
            path.unlink()


class Checkpoint:
    """The checkpoint of one stage of a fit. This base class saves nothing.

    The state consists of arrays, random generators and fixed-length lists of floats, all
    restored in place.
    """

    def resume(self, *state: Any, max_steps: int) -> int:
        """Restore `state`, and return the number of completed steps."""
        return 0

    def record_step(self, n_steps: int, is_last: bool = False) -> None:
        """Record that `n_steps` are complete, and save the state if a save is due."""


NO_CHECKPOINT = Checkpoint()


def open_checkpoint(stage: str, source_file: str, *inputs: Any) -> Checkpoint:
    """Return the checkpoint that is keyed by `stage`, the code in `source_file`, and `inputs`."""
    if (session := _session.get()) is None:
        return NO_CHECKPOINT
    digest = hashlib.sha256(f"{stage} {compute_source_digest(Path(source_file))}".encode())
    for value in inputs:
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
            value = value.shape, value.dtype
        digest.update(repr(value).encode())
    return _FileCheckpoint(session, stage, session.directory / f"{digest.hexdigest()[:32]}.npz")


class _FileCheckpoint(Checkpoint):
    def __init__(self, session: CheckpointSession, stage: str, path: Path) -> None:
        self._session, self._stage, self._path = session, stage, path
        self._state: Sequence[Any] = ()
        self._last_saved_step = 0
        self._start_cpu_time = time.process_time()
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        session.files.add(path)

    def resume(self, *state: Any, max_steps: int) -> int:
        self._state = state
        try:
            with self._path.open("rb") as file, np.load(file) as archive:
                # Everything is read and validated before `state` changes.
                values = [_parse(archive[f"arr_{i}"], target) for i, target in enumerate(state)]
                n_steps, seconds = int(archive["n_steps"]), float(archive["seconds"])
            cpu_time = timedelta(seconds=round(seconds))
        except _CORRUPT_FILE_ERRORS:
            return 0
        if not 0 < n_steps <= max_steps:
            return 0
        for target, value in zip(state, values, strict=True):
            _restore(target, value)
        self._last_saved_step, self._start_cpu_time = n_steps, self._start_cpu_time - seconds
        self._session.recovered_cpu_seconds += seconds
        self._session.notify(f"Resuming {self._stage} from a checkpoint, which saves {cpu_time}.")
        return n_steps

    def record_step(self, n_steps: int, is_last: bool = False) -> None:
        is_due = time.monotonic() >= self._next_save_time or (is_last and self._last_saved_step > 0)
        if not is_due or n_steps == self._last_saved_step:
            return
        seconds = time.process_time() - self._start_cpu_time
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(self._path) as temporary_path:
                np.savez(
                    temporary_path, *map(_serialize, self._state), n_steps=n_steps, seconds=seconds
                )
            self._last_saved_step = n_steps
            self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        except (OSError, InputError) as error:
            self._session.notify(f"Continuing without checkpoints of {self._stage}: {error}")
            self._next_save_time = np.inf


def _serialize(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return json.dumps(value.bit_generator.state)
    return np.asarray(value)


def _parse(stored: Any, target: Any) -> Any:
    """Return `stored` in the form that `_restore` takes; raise if it does not fit `target`."""
    if isinstance(target, np.random.Generator):
        bit_generator = deepcopy(target.bit_generator)
        bit_generator.state = json.loads(stored.item())
        return bit_generator.state
    expected = np.asarray(target)
    if (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
        raise ValueError(f"expected {expected.dtype} of shape {expected.shape}")
    return stored.tolist() if isinstance(target, list) else stored


def _restore(target: Any, value: Any) -> None:
    if isinstance(target, np.random.Generator):
        target.bit_generator.state = value
    else:
        target[:] = value
