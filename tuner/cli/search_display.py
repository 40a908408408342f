"""What `optimize` shows while it works."""

from math import inf

from tuner.cli.output import print_message
from tuner.cli.progress import Progress, estimate_remaining_seconds
from tuner.evaluation.problem import Problem
from tuner.features.encoding import format_encoding_summary
from tuner.reporting.measures import format_score
from tuner.search.budget import Budget
from tuner.search.callback import Callback
from tuner.search.spaces.space import SearchSpace
from tuner.search.study_search import StudySearch, sort_by_score
from tuner.storage.trials import COMPLETE, PRUNED

# A display that is taller than the terminal cannot be redrawn in place.
MAX_LINES = 16


class SearchDisplay(Callback):
    for_cli = True

    def __init__(self, progress: Progress, started_at: float) -> None:
        self.started_at = started_at
        self._progress = progress
        self._stage = ""
        self._initial_trial_count: int | None = None

    def on_data_loaded(self, problem: Problem, spaces: list[SearchSpace]) -> None:
        stream = problem.stream
        if stream.kind == "user":
            print_message(
                format_encoding_summary(stream, problem.get_encoding(spaces[0].defaults["scale"]))
            )
        scored = f"scoring {len(problem.searched):,} rows"
        scored += f", holding out the last {len(problem.held_out):,}" if problem.held_out else ""
        print_message(
            f"Tuning {', '.join(space.model.name for space in spaces)} on {stream.name}: {scored}."
        )

    def on_notice(self, message: str) -> None:
        print_message(message)

    def on_progress(self, stage: str, searches: list[StudySearch], budget: Budget) -> None:
        if stage == self._stage and not self._progress.is_due:
            return
        self._stage = stage
        fraction, seconds_left = budget.elapsed / budget.seconds, budget.remaining_seconds
        if budget.trials:
            n_done = sum(min(budget.trials, _count_scored_trials(search)) for search in searches)
            n_initial = self._initial_trial_count = (
                n_done if self._initial_trial_count is None else self._initial_trial_count
            )
            trial_fraction = (n_done - n_initial) / max(
                1, budget.trials * len(searches) - n_initial
            )
            fraction = max(fraction, trial_fraction)
            seconds_left = min(
                seconds_left,
                estimate_remaining_seconds(budget.elapsed, trial_fraction)
                if trial_fraction < 1
                else inf,
            )
        lines = list(map(_format_study_line, sort_by_score(searches)))
        if len(lines) > MAX_LINES:
            lines[MAX_LINES - 1 :] = [f"and {len(lines) - MAX_LINES + 1} more models"]
        self._progress.show(stage, fraction, seconds_left, *lines)


def _count_scored_trials(search: StudySearch) -> int:
    return search.trials.counts[COMPLETE] + search.trials.counts[PRUNED]


def _format_study_line(search: StudySearch) -> str:
    best = search.trials.best
    score = f", best {format_score(best.score)}" if best else ""
    count = _count_scored_trials(search)
    return f"{search.space.model.name:<14}{count:>6,} trial{'s' * (count != 1)}{score}"
