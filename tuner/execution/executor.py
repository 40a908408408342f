"""Running jobs on a worker pool, with the problem's datasets in Ray's object store."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from tuner.evaluation.problem import Problem
from tuner.execution.jobs import JobReport, JobRequest
from tuner.execution.pool import POLL_SECONDS, Pool, Task
from tuner.features.encoding import Encoding


class Executor:
    def __init__(self, problem: Problem, pool: Pool) -> None:
        self.problem, self.pool = problem, pool
        self._dataset_refs: dict[tuple[int, Hashable], Any] = {}
        # By id(): each encoding seen, and the first one equal to it.
        self._encodings: dict[int, tuple[Encoding, Encoding]] = {}

    def submit(self, request: JobRequest) -> Task:
        configuration = request.job.configuration
        encoding = configuration.encoding or self.problem.get_encoding(
            configuration.params["scale"]
        )
        datasets = [self._get_dataset_ref(replicate, encoding) for replicate in request.replicates]
        job = replace(request.job, configuration=replace(configuration, encoding=None))
        return self.pool.submit(job, datasets)

    def run_all(
        self, requests: Iterable[JobRequest], should_stop: Callable[[], bool]
    ) -> Iterator[tuple[JobRequest, JobReport]]:
        """Yield each request with its final report. Group `requests` by replicate."""
        pending, running = iter(requests), dict[Task, JobRequest]()
        try:
            while not should_stop():
                while len(running) < max(1, self.pool.slots) and (request := next(pending, None)):
                    # Running tasks hold on to their rows; the rest may leave the object store.
                    needed_replicates = {self.problem.replicate, *request.replicates}
                    self._dataset_refs = {
                        k: v for k, v in self._dataset_refs.items() if k[0] in needed_replicates
                    }
                    running[self.submit(request)] = request
                if not running:
                    return
                for task, report in self.pool.poll(POLL_SECONDS):
                    if report.state != "running":
                        yield running.pop(task), report
        finally:
            for task in running:
                self.pool.cancel(task)

    def _get_dataset_ref(self, replicate: int, encoding: Encoding) -> Any:
        problem, encoding = self.problem, self._intern_encoding(encoding)
        key = replicate, problem.get_dataset_key(encoding)
        if key not in self._dataset_refs:
            data = problem.build_dataset(encoding, problem.load_replicate(replicate))
            self._dataset_refs[key] = self.pool.put_dataset(data)
        return self._dataset_refs[key]

    def _intern_encoding(self, encoding: Encoding) -> Encoding:
        """Return one instance for equal encodings, so that the rows are encoded once."""
        if id(encoding) not in self._encodings:
            equals = (first for _, first in self._encodings.values() if first == encoding)
            self._encodings[id(encoding)] = encoding, next(equals, encoding)
        return self._encodings[id(encoding)][1]
