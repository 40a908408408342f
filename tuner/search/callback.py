"""Progress callbacks of a search."""

from tuner.evaluation.problem import Problem
from tuner.search.budget import Budget
from tuner.search.spaces.space import SearchSpace
from tuner.search.study_search import StudySearch


class Callback:
    """The base callback, whose hooks do nothing."""

    # The `time.monotonic()` from which the timeout counts, if earlier than the call.
    started_at: float | None = None
    # Whether messages name options as command-line flags instead of Python keywords.
    for_cli = False

    def on_data_loaded(self, problem: Problem, spaces: list[SearchSpace]) -> None:
        """Called once the data is loaded and the arguments are validated."""

    def on_progress(self, stage: str, searches: list[StudySearch], budget: Budget) -> None:
        """Called many times a second."""

    def on_notice(self, message: str) -> None:
        """Called with a non-fatal warning."""
