"""Searches without Ray, on a clock that moves only while the driver waits for jobs."""

import random
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import tuner
import tuner.api.optimize
from tuner.execution.jobs import JobReport, run_job
from tuner.execution.pool import Task
from tuner.search.budget import Budget


def is_confirmation_job(job, n_rows):
    """Whether it confirms a trial on held-out rows."""
    return not job.is_baseline and job.scored.stop == n_rows


def run_real_job(job, datasets):
    """Run the job in this process. The slow baseline and probe are passed over."""
    if job.probe or job.is_baseline:
        return JobReport("complete")
    *_, report = run_job(job, datasets)
    return report


def make_fake_outcome(
    seconds, score=lambda job: random.Random(str(job.configuration.params)).random()
):
    """Return a stub that reports a job without running it. Both arguments take the job."""

    def simulate_job(job, _):
        if job.probe:
            return JobReport("complete")
        curve = {1: [score(job)] * (1 + len(job.options.variants))}
        return JobReport("complete", curve, seconds=seconds(job), fraction=1.0)

    return simulate_job


class SimulatedPool:
    slots, can_queue, max_memory = 2, False, 1e12

    def __init__(self, outcome=run_real_job):
        self.now, self.jobs = 0.0, []
        self._outcome, self._pending = outcome, {}

    def put_dataset(self, data):
        return data

    def submit(self, job, datasets):
        task, report = Task(job, datasets), self._outcome(job, datasets)
        self._pending[task] = self.now + report.seconds, report
        self.jobs.append((job, report))
        return task

    def cancel(self, task):
        self._pending.pop(task, None)

    def poll(self, timeout):
        self.now = min([self.now + timeout, *(time for time, _ in self._pending.values())])
        for task in [task for task, (time, _) in self._pending.items() if time <= self.now]:
            yield task, self._pending.pop(task)[1]


def optimize_simulated(stream, model, pool=None, **options):
    """Call `tuner.optimize`, with this pool in place of Ray and of the clock."""
    pool = pool or SimulatedPool()

    def build_budget(from_options, *arguments):
        return replace(from_options(*arguments), clock=lambda: pool.now)

    with (
        patch("tuner.api.optimize.open_ray_pool", lambda *_: nullcontext(pool)),
        patch.object(Budget, "from_options", partial(build_budget, Budget.from_options)),
    ):
        return tuner.optimize(stream, model, **options)
