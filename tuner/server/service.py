"""The state behind the endpoints: the current model, its reloading, and its checkpoints."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

from filelock import FileLock, Timeout

from tuner.api.arguments import Notify
from tuner.api.serving import load_model, open_log
from tuner.core.errors import InputError
from tuner.server.batching import Batcher, Requests, Results
from tuner.server.learner import LearnerProcess, get_file_version
from tuner.server.metrics import Metrics
from tuner.server.payloads import RequestError, Row
from tuner.server.served_model import ServedModel

RELOAD_POLL_SECONDS = 0.2
# Up to this many unlogged rows are scored on the event loop, which saves two thread switches.
_MAX_INLINE_ROWS = 256
_MAX_PENDING_EXPLANATIONS = 100


@dataclass(frozen=True)
class ServiceSettings:
    path: Path
    log: str | None
    id: str | None
    interval: float
    learn: bool
    checkpoint_seconds: float
    allow_pickle: bool


class Service:
    """`model` is replaced whole, and each batch of requests uses one version of it."""

    def __init__(self, settings: ServiceSettings, notify: Notify) -> None:
        self._settings, self._notify = settings, notify
        self._file_version = get_file_version(settings.path)
        self.model = self._load_model(None)
        self.metrics = Metrics(lambda: self.model.version)
        self.predictions, self.feedback = Batcher(self._predict), Batcher(self._record_feedback)
        # The latest failure of "reload" and of "checkpoint", until the next success.
        self.errors: dict[str, str] = {}
        # One writer, since SQLite's would wait for each other by sleeping.
        self._executor = ThreadPoolExecutor(1, "tuner-batch")
        self._explanation_executor = ThreadPoolExecutor(1, "tuner-explain")
        self._explanation_slots = asyncio.Semaphore(_MAX_PENDING_EXPLANATIONS)
        self._reload_lock = Lock()
        target = settings.path.resolve()
        self._learner_lock = FileLock(
            target.with_name(f".{target.name}.learner"), timeout=0, thread_local=False
        )
        self._learner = LearnerProcess(settings.path, settings.log or "", settings.allow_pickle)

    @property
    def is_learner(self) -> bool:
        return self._learner_lock.is_locked

    @asynccontextmanager
    async def run_background_tasks(self, _: Any = None) -> AsyncIterator[None]:
        """Reload and checkpoint periodically, and write a final checkpoint on exit."""
        stopping = Event()

        def repeat(task: Callable[[], None], seconds: float) -> None:
            while not stopping.wait(seconds):
                task()

        tasks = {
            self.reload_model: RELOAD_POLL_SECONDS,
            self.write_checkpoint: self._settings.checkpoint_seconds,
        }
        threads = [Thread(target=repeat, args=task, daemon=True) for task in tasks.items()]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            await asyncio.to_thread(self._shut_down, threads)

    async def predict_with_reasons(self, rows: list[Row], n_reasons: int) -> list[Row]:
        """Explain and then predict with one model version, so that a failure logs nothing."""
        if self._explanation_slots.locked():
            raise RequestError(
                503,
                f"{_MAX_PENDING_EXPLANATIONS} requests with 'explain' are pending. Retry later.",
            )
        async with self._explanation_slots:
            model = self.model
            job = self._explanation_executor.submit(model.explain_rows, rows, n_reasons)
            explanations = await asyncio.wrap_future(job)
        (predictions,) = await self._predict([rows], model)
        if isinstance(predictions, Exception):
            raise predictions
        return [row | reasons for row, reasons in zip(predictions, explanations, strict=True)]

    def reload_model(self) -> None:
        """Swap in the model file if it has changed and is valid."""
        with self._reload_lock:
            if (version := get_file_version(self._settings.path)) == self._file_version:
                return
            self._file_version, previous = version, self.model
            try:
                self.model = self._load_model(previous)
            except Exception as error:
                self._report_error("reload", f"The previous model is still serving. {error}")
                if not isinstance(error, InputError):  # The database, say, may recover.
                    self._file_version = None
                return
            self.errors.pop("reload", None)
            self.metrics.reloads.inc()
            if previous.log is not None and previous.log is not self.model.log:
                previous.log.close()

    def write_checkpoint(self) -> None:
        """Learn the log's new labels into the model file, if this process is the learner."""
        if not (self._settings.log and self._settings.learn):
            return
        try:
            if not self.is_learner:
                self._learner_lock.acquire()
            self.reload_model()
            if "reload" not in self.errors and self._has_new_labels():
                self._learner.run_checkpoint()
                self.metrics.checkpoints.inc()
                self.reload_model()
            self.errors.pop("checkpoint", None)
        except Timeout:  # Another server is the learner, until it exits.
            pass
        except Exception as error:
            self._report_error("checkpoint", f"Labels stay in the log, unlearned. {error}")

    def _has_new_labels(self) -> bool:
        model = self.model
        cursor, history = model.log and model.log.get_label_cursor(), model.estimator.history
        return bool(cursor and cursor[1]) and cursor != (history.log_id, history.label_sequence)

    def _load_model(self, previous: ServedModel | None) -> ServedModel:
        settings = self._settings
        estimator, log = load_model(settings.path, settings.allow_pickle), None
        if not estimator.can_predict:
            raise InputError(f"{settings.path} is not trained. Train it with `tuner run --save`.")
        if settings.log is not None:
            if previous and previous.estimator.lineage == getattr(estimator, "lineage", None):
                log = previous.log
            else:
                log = open_log(estimator, settings.log, self._notify)
                log.prepare_for_serving()
        return ServedModel(estimator, log, settings.id, settings.interval)

    def _report_error(self, task: str, message: str) -> None:
        self.metrics.failures.labels(task).inc()
        if self.errors.get(task) != message:
            self.errors[task] = message
            self._notify(message)

    def _shut_down(self, threads: list[Thread]) -> None:
        self._explanation_executor.shutdown(cancel_futures=True)
        self._executor.shutdown()
        for thread in threads:
            thread.join()
        self.write_checkpoint()
        self._learner.close()
        self._learner_lock.release()
        if self.model.log is not None:
            self.model.log.close()

    async def _predict(self, requests: Requests, model: ServedModel | None = None) -> Results:
        model, n_rows = model or self.model, sum(map(len, requests))
        self.metrics.batch_rows.observe(n_rows)
        if model.log is None and n_rows <= _MAX_INLINE_ROWS:
            return model.predict_requests(requests)
        return await asyncio.wrap_future(self._executor.submit(model.predict_requests, requests))

    async def _record_feedback(self, requests: Requests) -> Results:
        if self.model.log is None:
            raise RequestError(409, "Feedback needs a prediction log. Serve the model with one.")
        job = self._executor.submit(self.model.record_feedback_requests, requests)
        return await asyncio.wrap_future(job)
