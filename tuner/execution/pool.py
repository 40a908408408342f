"""Running jobs as Ray tasks, with retries after a worker crash and a hard timeout."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, log2
from typing import Any

import ray

from tuner.core.errors import Failure, InputError, Option
from tuner.evaluation.dataset import Dataset
from tuner.execution.jobs import Job, JobReport
from tuner.execution.nodes import NodeMonitor
from tuner.execution.ray_session import open_ray_session, resolve_address
from tuner.execution.resources import WORKER_BYTES
from tuner.execution.worker import run_task

MAX_WORKERS = 10_000
MAX_ATTEMPTS = 3
# How long a caller waits for reports before it looks at the clock and for signals.
POLL_SECONDS = 0.1
# A job ends itself at its time limit. One that cannot is killed this much later.
KILL_GRACE_SECONDS = 2.0
# Ray reuses a worker only for equal requests, so requests are powers of two from this up.
MIN_REQUEST_BYTES = 2**29


@dataclass(eq=False)
class Task:
    job: Job
    datasets: Sequence[Any]
    attempts: int = 0
    started_at: float | None = None
    reports: Any = field(default=None, repr=False)


class Pool:
    def __init__(self, nodes: NodeMonitor, workers: int | None) -> None:
        self._nodes, self._workers = nodes, workers
        self._tasks: dict[Any, Task] = {}
        self._remote_function: Any = ray.remote(num_cpus=1, max_retries=0)(run_task)
        self._functions_by_options: dict[Any, Any] = {}

    @property
    def slots(self) -> int:
        return min(self._nodes.cores, self._workers or self._nodes.cores)

    @property
    def can_queue(self) -> bool:
        """Whether Ray would queue tasks beyond `slots`, rather than exceed `workers`."""
        return self.slots == self._nodes.cores

    @property
    def max_memory(self) -> float:
        """The maximum bytes that a job can request."""
        return self._nodes.max_node_memory - WORKER_BYTES

    def put_dataset(self, data: Dataset) -> Any:
        """Put a dataset in the object store, which keeps one copy per node."""
        self._nodes.refresh()
        try:
            return ray.put(data)
        except ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError:
            raise Failure(
                "The rows fit neither Ray's object store nor its temporary directory. Raise the "
                "memory limit, set RAY_TMPDIR to a larger directory, or use fewer rows."
            ) from None

    def submit(self, job: Job, datasets: Sequence[Any]) -> Task:
        self._nodes.refresh()
        task = Task(job, datasets)
        self._launch_task(task)
        return task

    def cancel(self, task: Task) -> None:
        if self._tasks.pop(task.reports, None):
            ray.cancel(task.reports, force=True)

    def poll(self, timeout: float) -> Iterator[tuple[Task, JobReport]]:
        """Yield the reports that come within `timeout`. A task's last is not "running"."""
        self._nodes.refresh()
        if not self._tasks:
            time.sleep(timeout)
        elif ray.wait(list(self._tasks), timeout=timeout)[0]:
            self._nodes.refresh()  # Do not blame the tasks for a dead Ray server.
            ready, _ = ray.wait(list(self._tasks), num_returns=len(self._tasks), timeout=0)
            for reports in ready:
                task = self._tasks[reports]
                if report := self._receive_report(task):
                    yield task, report
        for task in list(self._tasks.values()):
            if reason := self._get_kill_reason(task):
                self.cancel(task)
                yield task, JobReport("failed", error=reason)

    def _launch_task(self, task: Task) -> None:
        request_bytes = 2 ** ceil(log2(max(MIN_REQUEST_BYTES, task.job.memory + WORKER_BYTES)))
        memory, selector = (
            int(min(request_bytes, self._nodes.max_node_memory)),
            self._nodes.selector,
        )
        key = memory, *selector.values()
        if key not in self._functions_by_options:
            self._functions_by_options[key] = self._remote_function.options(
                memory=memory, label_selector=selector
            )
        task.reports = self._functions_by_options[key].remote(task.job, *task.datasets)
        task.attempts += 1
        task.started_at = None
        self._tasks[task.reports] = task

    def _receive_report(self, task: Task) -> JobReport | None:
        try:
            report = ray.get(next(task.reports))
        except (ray.exceptions.RayError, StopIteration) as error:
            del self._tasks[task.reports]
            if isinstance(error, ray.exceptions.RayTaskError):  # Deterministic, so not retried.
                return JobReport("failed", error=f"{type(error.cause).__name__}: {error.cause}")
            if task.attempts < MAX_ATTEMPTS:
                self._launch_task(task)
                return None
            reason = f"Its worker died {task.attempts} times. {_describe_worker_death(error)}"
            return JobReport("failed", error=reason)
        task.started_at = task.started_at or time.monotonic()
        if report.state != "running":
            del self._tasks[task.reports]
        return report

    def _get_kill_reason(self, task: Task) -> str | None:
        job = task.job
        if task.started_at is None and job.memory > self.max_memory:
            return f"It needs {job.memory / 1e9:.1f} GB, which no node has."
        is_overdue = (
            task.started_at
            and time.monotonic() - task.started_at > job.time_limit + KILL_GRACE_SECONDS
        )
        # If the driver was held up, the result may already be waiting.
        if is_overdue and not task.reports.next_ready():
            return f"TimeoutError: it was stopped after its limit of {job.time_limit:.3g} s"
        return None

    def close(self) -> None:
        for task in list(self._tasks.values()):
            self.cancel(task)
        self._nodes.close()


def _describe_worker_death(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "Its node ran out of memory. Raise the memory limit, or use fewer workers."
    if isinstance(error, ray.exceptions.WorkerCrashedError):
        return "It crashed, or the system killed it for lack of memory."
    return f"{type(error).__name__}: {str(error).partition('\n')[0]}"


def validate_workers(workers: int | None, address: str | None = None) -> None:
    resolve_address(address)
    if workers is not None and not (type(workers) is int and 1 <= workers <= MAX_WORKERS):
        raise InputError(t"{Option('workers', workers)} is not valid: use 1 to {MAX_WORKERS:,}.")


@contextmanager
def open_ray_pool(
    address: str | None,
    workers: int | None,
    notify: Callable[[str], None],
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Pool]:
    """Yield a pool once it has a core, or once `should_stop` ends the wait for one."""
    with open_ray_session(address, workers) as local:
        pool = Pool(NodeMonitor(local, workers or 1, notify), workers)
        try:
            while not pool.slots and not should_stop():
                list(pool.poll(POLL_SECONDS))
            yield pool
        finally:
            pool.close()
