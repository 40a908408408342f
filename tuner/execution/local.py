"""Jobs in this process, for a few runs that are not worth starting Ray for."""

from collections.abc import Callable, Iterator

from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import Evaluation, EvaluationOptions
from tuner.evaluation.kernels import compile_kernels
from tuner.evaluation.problem import FullRun, Problem
from tuner.execution.jobs import Job, JobReport, JobRequest, evaluate_job, run_job


def run_full_stream(
    problem: Problem,
    configuration: Configuration,
    stream: Stream | None = None,
    progress: Callable[[float], None] = lambda _: None,
    trace: bool = False,
) -> FullRun:
    """Run a complete configuration on the problem's stream, or on another replicate of it."""
    assert configuration.encoding
    stream = stream or problem.stream
    compile_kernels(configuration, stream.task)
    data, spans = problem.build_full_dataset(configuration.encoding, stream)
    options, finished = EvaluationOptions(probabilities=True, trace=trace), list[Evaluation]()
    for rows in spans:
        for evaluation in evaluate_job(
            Job(configuration, rows, options=options), [data], JobReport()
        ):
            progress((len(finished) + evaluation.fraction) / len(spans))
        finished.append(evaluation)
    return problem.build_full_run(configuration, stream, finished)


def run_requests(
    problem: Problem, requests: list[JobRequest]
) -> Iterator[tuple[JobRequest, JobReport]]:
    """Yield each request with its last report."""
    for request in requests:
        encoding = request.job.configuration.encoding
        assert encoding
        streams = map(problem.load_replicate, request.replicates)
        *_, report = run_job(
            request.job, [problem.build_dataset(encoding, stream) for stream in streams]
        )
        yield request, report
