"""How many workers one driver on PostgreSQL can feed. The large pools are simulated."""

import heapq
import multiprocessing
import random
import time
from contextlib import nullcontext
from itertools import count
from tempfile import TemporaryDirectory
from unittest.mock import patch

import tuner
from benchmarks.timing import compute_search_seconds, deduplicate_passes, read_trials, run_optimize
from tests.support.postgres import Postgres
from tests.support.samples import make_drifting_stream
from tuner.execution.jobs import JobReport
from tuner.execution.pool import Task
from tuner.reporting.tables import Table

SLOTS, TRIAL_SECONDS = 160, 5.0


class SleepingPool:
    """Stands in for Ray: every trial takes `seconds`, and reports 20 random scores."""

    can_queue, max_memory = False, 1e12

    def __init__(self, slots, seconds):
        self.slots, self._seconds = slots, seconds
        self._due, self._order = [], count()
        self.starts = []

    def put_dataset(self, data):
        return data

    def cancel(self, task):
        pass

    def submit(self, job, datasets):
        task, is_trial = Task(job, datasets), not (job.probe or job.is_baseline)
        self.starts += [time.monotonic()] * is_trial
        heapq.heappush(
            self._due, (time.monotonic() + self._seconds * is_trial, next(self._order), task)
        )
        return task

    def poll(self, timeout):
        time.sleep(min(timeout, max(0, self._due[0][0] - time.monotonic())) if self._due else 0)
        now = time.monotonic()
        while self._due and self._due[0][0] <= now:
            curve = {step: [random.random()] for step in range(1, 21)}
            yield (
                heapq.heappop(self._due)[2],
                JobReport("complete", curve, seconds=0.01, fraction=1),
            )


def run_driver(storage, pool, trials, sampler="tpe", stream=None):
    """Return when each trial started."""
    with patch("tuner.api.optimize.open_ray_pool", lambda *_: nullcontext(pool)):
        options = {"trials": trials, "sampler": sampler, "prune": False, "storage": storage}
        tuner.optimize(stream or make_drifting_stream(600), "gf-svm", **options)
    return pool.starts[:-2]  # The last are confirmations.


def _compute_rate(starts):
    return len(starts) / (max(starts) - min(starts))


def _drive_instantly(storage, trials):
    return run_driver(storage, SleepingPool(8, 0), trials)


def measure_max_rate(postgres):
    storage, rows = postgres.create_database(), []
    for n_stored in (100, 1000, 10_000):
        run_driver(storage, SleepingPool(8, 0), n_stored, "random")
        rows.append(
            [
                f"{n_stored:,} stored, one driver",
                _compute_rate(_drive_instantly(storage, n_stored + 300)),
            ]
        )
    rate = _compute_rate(run_driver(storage, SleepingPool(8, 0), 10_600, "random"))
    rows.append(["10,000 stored, one driver, --sampler random", rate])
    with multiprocessing.get_context("spawn").Pool(2) as drivers:
        start_times = drivers.starmap(_drive_instantly, [(storage, 11_800)] * 2)
    rows.append(["10,000 stored, two drivers", _compute_rate(start_times[0] + start_times[1])])
    return Table("The driver's ceiling, simulated pool", ["", "trials a second"], rows)


def measure_occupancy(postgres):
    starts = run_driver(postgres.create_database(), SleepingPool(SLOTS, TRIAL_SECONDS), 8 * SLOTS)
    first, last = starts[SLOTS], starts[-1]  # From when the pool is first full.
    busy_seconds = sum(
        max(0, min(last, start + TRIAL_SECONDS) - max(first, start)) for start in starts
    )
    row = [
        f"{SLOTS} slots, trials of {TRIAL_SECONDS:.0f} s",
        f"{busy_seconds / (SLOTS * (last - first)):.1%}",
    ]
    return Table("Occupancy, simulated pool", ["", "busy"], [row])


def measure_ray_scaling():
    seconds = {}
    for workers in (1, 2):
        with TemporaryDirectory() as directory:
            options = ["--model", "gf-svm", "--set", "batch_size=40", "--set", "window=1000"]
            options += ["--sampler", "random", "--no-prune", "--trials", 24, "--workers", workers]
            run_optimize(directory, "mnist-abrupt", *options)
            assert len(deduplicate_passes(read_trials(directory, "mnist-abrupt"))) == 24
            seconds[workers] = compute_search_seconds(directory)
    row = [seconds[1], seconds[2], seconds[1] / seconds[2]]
    return Table("The same 24 trials on Ray", ["one worker, s", "two workers, s", "ratio"], [row])


def measure():
    with Postgres() as postgres:
        yield measure_occupancy(postgres)
        yield measure_max_rate(postgres)
    yield measure_ray_scaling()
