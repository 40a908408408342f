"""Traced runs: read from the database, or else executed and stored at once."""

from collections.abc import Callable, Iterable, Sequence

from tuner.core.errors import Failure
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.cost import estimate_resources
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import RunRequest, Trace
from tuner.execution.jobs import Job, JobReport, JobRequest
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.runs import describe_runs, load_run, save_run

type Execute = Callable[[list[JobRequest]], Iterable[tuple[JobRequest, JobReport]]]


def load_or_execute_runs(
    database: Database, problem: Problem, requests: Sequence[RunRequest], execute: Execute
) -> list[Trace]:
    database.create_schema(schema.create_tuner_tables)
    descriptions = describe_runs(problem, requests)
    runs = dict(zip(descriptions, requests, strict=True))
    traces = {
        description: trace for description in runs if (trace := load_run(database, description))
    }
    missing = {
        _build_job_request(problem, run): description
        for description, run in runs.items()
        if description not in traces
    }
    for request, report in execute(list(missing)) if missing else ():
        if report.state != "complete" or report.trace is None:
            raise Failure(f"A run of {request.job.configuration.model.name} failed. {report.error}")
        traces[missing[request]] = report.trace
        save_run(database, missing[request], report.trace)
    return [traces[description] for description in descriptions]


def _build_job_request(problem: Problem, run: RunRequest) -> JobRequest:
    configuration, replicate, scored = run
    model, params = configuration.model, configuration.params
    shape = problem.get_profile(params["scale"], configuration.encoding).shape
    resources = estimate_resources(
        model, params, shape, scored or problem.searched, problem.protocol.validation
    )
    job = Job(configuration, scored, memory=resources.memory, options=EvaluationOptions(trace=True))
    return JobRequest(job, range(replicate, replicate + 1))
