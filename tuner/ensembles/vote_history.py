"""The votes that an ensemble cast on rows whose labels are delayed."""

from collections.abc import Sequence
from typing import Annotated, Any

from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION
from tuner.core.state import Range, stateful

# A class code, or a value under regression.
type _Vote = Annotated[int, Range(NO_PREDICTION, "n_classes")] | float
# The ensemble's prediction, and each expert's vote by its id.
type RowVotes = tuple[_Vote, dict[int, _Vote]]


@stateful("vote-history")
class VoteHistory:
    """Maps a row's index in the stream to its votes. Rows are recorded in increasing order."""

    _votes: dict[int, RowVotes]

    def __init__(self) -> None:
        self._votes = {}

    def __bool__(self) -> bool:
        return bool(self._votes)

    def record_votes(
        self,
        rows: list[int],
        expert_ids: Sequence[int],
        votes: NDArray[Any],
        predictions: NDArray[Any],
    ) -> None:
        """Record `votes` of shape (n_experts, n_rows) and `predictions` of shape (n_rows,)."""
        for row, prediction, cast in zip(rows, predictions.tolist(), votes.T.tolist(), strict=True):
            self._votes[row] = prediction, dict(zip(expert_ids, cast, strict=True))

    def get_votes(self, row: int) -> RowVotes | None:
        return self._votes.get(row)

    def discard_before(self, row: int) -> None:
        while self._votes and (oldest := next(iter(self._votes))) < row:
            del self._votes[oldest]
