"""The runs that a report needs: the best configuration's, and those of cheap baselines."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tuner.api.arguments import Notify
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.jackknife import compute_jackknife_scores
from tuner.evaluation.comparison.runs import detect_changes
from tuner.evaluation.kernels import CHANGE_DETECTOR, compile_model
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import RunRequest, Trace
from tuner.execution.background_compiler import compile_in_background
from tuner.execution.explained_runs import load_or_run_explained
from tuner.execution.local import run_requests
from tuner.execution.stored_runs import load_or_execute_runs
from tuner.features.migration import rename_encoding_columns
from tuner.reporting.plots import Timeline
from tuner.reporting.report.content import ReportRun
from tuner.reporting.report.standings import HeldOutScore, get_stored_score
from tuner.storage.studies import Study

# The defaults are run for their curve only if their trial took no longer than this.
_MAX_DEFAULTS_SECONDS = 2.0


def complete_configuration(
    configuration: Configuration, study: Study, problem: Problem
) -> Configuration:
    """Add the parameters and the encoding that an older study lacks, as `run` would."""
    if stored := configuration.encoding:
        encoding = rename_encoding_columns(stored, problem.stream, study.settings.fingerprint)
        configuration = replace(configuration, encoding=encoding)
    origin = replace(configuration.origin, target_leakage=problem.target_leakage)
    return replace(problem.complete_configuration(configuration), origin=origin)


def measure_winner(
    study: Study, problem: Problem, winner: Configuration, notify: Notify
) -> tuple[ReportRun, HeldOutScore, dict[str, HeldOutScore]]:
    """Load or execute the winner's run. Return it, its score, and the baselines' scores."""
    stored, first_replicate = get_stored_score(study), problem.protocol.replicate_indices.stop
    n_replicates = len(stored.replicates) if stored else 1
    replicates = (
        [] if problem.held_out else list(range(first_replicate, first_replicate + n_replicates))
    )
    streams = [*map(problem.load_replicate, replicates)] or [problem.stream]
    score_blocks = partial(_compute_block_scores, problem)

    def build_request(configuration: Configuration, stream: Stream) -> RunRequest:
        return RunRequest(configuration, stream.replicate, problem.held_out or None)

    def load_traces(configuration: Configuration, streams: Sequence[Stream]) -> list[Trace]:
        requests = [build_request(configuration, stream) for stream in streams]
        return load_or_execute_runs(
            study.database, problem, requests, partial(run_requests, problem)
        )

    def announce_run() -> None:
        seconds = 2 * (winner.origin.seconds or 0) / problem.protocol.replicates
        notify(f"Running {winner.model.name}, for about {max(1, seconds):,.0f} s.")

    detector = [CHANGE_DETECTOR] * problem.is_ordered
    with compile_in_background(detector):
        request = build_request(winner, streams[0])
        trace = load_or_run_explained(study.database, problem, streams[0], request, announce_run)
        for name in detector:  # Waits for that process to finish.
            compile_model(name)
    winner_score = HeldOutScore.from_block_scores([score_blocks(streams[0], trace)], replicates)
    matches_stored = (
        stored and stored.replicates == replicates and winner_score.score in stored.samples[:1]
    )
    if stored and matches_stored:
        winner_score = stored
    elif winner.model.estimator or streams[1:]:
        # Predicting the permuted rows may have advanced an external estimator's random state.
        n_kept = 0 if winner.model.estimator else 1
        traces = [trace] * n_kept + load_traces(winner, streams[n_kept:])
        winner_score = HeldOutScore.from_block_scores(
            [*map(score_blocks, streams, traces)], replicates
        )

    by_stream = [_score_baselines(problem, stream) for stream in streams]
    baseline_scores = {
        k: HeldOutScore.from_block_scores([by_name[k] for by_name in by_stream], replicates)
        for k in by_stream[0]
    }
    timeline, defaults, trial = None, None, study.get_default_trial()
    if problem.is_ordered:
        detected = detect_changes(problem, streams[0], trace)
        timeline = Timeline.from_stream(streams[0], problem.parts, detected)
        if trial and trial is not study.get_best_trial() and trial.seconds <= _MAX_DEFAULTS_SECONDS:
            untuned = study.build_configuration(trial, winner.model.estimator)
            (defaults,) = load_traces(complete_configuration(untuned, study, problem), streams[:1])
            if not streams[1:]:
                baseline_scores["defaults"] = HeldOutScore.from_block_scores(
                    [score_blocks(streams[0], defaults)], replicates
                )
    return ReportRun(problem, streams[0], trace, timeline, defaults), winner_score, baseline_scores


def _score_baselines(problem: Problem, stream: Stream) -> dict[str, list[float]]:
    traces = problem.compute_baseline_traces(problem.get_confirmation_rows(stream).start, stream)
    return {name: _compute_block_scores(problem, stream, trace) for name, trace in traces.items()}


def _compute_block_scores(problem: Problem, stream: Stream, trace: Trace) -> list[float]:
    rows = slice(problem.get_confirmation_rows(stream).start, None)
    last_label = problem.predict_last_label(stream)
    return compute_jackknife_scores(
        trace.select(rows),
        stream.y[rows],
        len(stream.classes),
        problem.metric,
        problem.get_positive_code(stream),
        None if last_label is None else last_label[rows],
        stream.classes.tolist(),
        **stream.get_scoring_columns(rows),
    )
