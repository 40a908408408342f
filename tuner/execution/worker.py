"""The function that Ray runs. Its module imports nothing that only the driver needs."""

from collections.abc import Iterator

import ray

from tuner.evaluation.dataset import Dataset
from tuner.execution.jobs import Job, JobReport, run_job


def run_task(job: Job, *datasets: Dataset) -> Iterator[JobReport]:
    node = ray.get_runtime_context().get_node_id()[:8]
    for report in run_job(job, datasets):
        report.node = node
        yield report
