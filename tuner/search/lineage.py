"""Matching a dataset to a generation of its studies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.datasets.block_digests import has_grown
from tuner.datasets.stream import Stream
from tuner.evaluation.problem import Problem
from tuner.features.migration import is_same_data
from tuner.search.resuming import find_scoring_change, has_same_data
from tuner.storage.generations import find_earlier_generations
from tuner.storage.studies import Study, filter_by_prefix

# Each candidate row count for a format-1 study costs a pass over that many rows.
MAX_LENGTH_CANDIDATES = 12
# An accuracy times its row count is this close to an integer.
_INTEGER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Lineage:
    # The name prefix of the studies to open: an earlier generation's if the data matches it.
    prefix: str
    # The previous generation's studies.
    previous: Sequence[Study] = ()
    # Whether a new generation starts, and takes over the names of `previous`.
    is_new: bool = False
    # Why a new generation starts although the data is the same.
    scoring_change: str | None = None


def find_lineage(stored: dict[str, Study], prefix: str, problem: Problem) -> Lineage:
    if problem.stream.kind != "user":
        return Lineage(prefix)

    def is_matching(study: Study) -> bool:
        return has_same_data(study, problem)

    def is_outgrown(study: Study) -> bool:
        return _is_outgrown(study, problem.stream)

    current = [study for study in filter_by_prefix(stored, prefix) if study.is_readable]
    matching, generations = (
        _filter_by_data(current, is_matching),
        find_earlier_generations(stored, prefix),
    )
    for generation_prefix, studies in () if matching else generations.items():
        if earlier_matches := _filter_by_data(studies, is_matching):
            is_outdated = any(
                find_scoring_change(study, problem.stream) for study in earlier_matches
            )
            return (
                find_lineage(stored, generation_prefix, problem)
                if is_outdated
                else Lineage(generation_prefix)
            )
    changes = {s: change for s in matching if (change := find_scoring_change(s, problem.stream))}
    outgrown = _filter_by_data([study for study in current if study not in matching], is_outgrown)
    if changes or outgrown:
        return Lineage(prefix, [*changes, *outgrown], True, next(iter(changes.values()), None))
    latest = [[], *generations.values()][-1]
    return Lineage(
        prefix, _filter_by_data(latest, lambda study: is_outgrown(study) or is_matching(study))
    )


def _filter_by_data(studies: list[Study], predicate: Callable[[Study], bool]) -> list[Study]:
    """Filter by `predicate`, called once per fingerprint on the study with the most metadata."""
    by_metadata = sorted(studies, key=lambda s: (bool(s.settings.landmarks), bool(s.confirmed)))
    by_data = {study.settings.fingerprint: study for study in by_metadata}
    fingerprints = {fingerprint for fingerprint, study in by_data.items() if predicate(study)}
    for study in studies:
        if study.settings.fingerprint in fingerprints:
            fingerprints.update(study.settings.former_fingerprints)
    return [study for study in studies if study.settings.fingerprint in fingerprints]


def _is_outgrown(study: Study, stream: Stream) -> bool:
    settings = study.settings
    if settings.landmarks:
        return has_grown(stream, settings.landmarks)
    # Format 1 has only a fingerprint of all rows in file order. New rows are at either end.
    rows = np.arange(len(stream))
    rows = rows if stream.file_rows is None else stream.to_file_order(rows)
    return any(
        is_same_data(stream.select(part), settings.fingerprint, encoding)
        for encoding in list(study.encodings.values())[:1]
        for n_rows in _infer_row_counts(study, len(stream))
        for part in (rows[:n_rows], rows[-n_rows:])
    )


def _infer_row_counts(study: Study, n_current_rows: int) -> Iterator[int]:
    """Yield the row counts consistent with a format-1 study's scores; it stored no count."""
    lengths = np.arange(1, n_current_rows)
    searched = 2 * lengths // 3
    if not study.settings.protocol.validation:
        steps = (step for trial in study.get_complete_trials() for step in trial.curve)
        is_consistent = searched == max(steps, default=-1)
    elif held_out := study.confirmed:  # Steps are folds, but accuracy * n_rows is an integer.
        scores = [held_out.score, held_out.defaults or 0, *held_out.baselines.values()]
        counts = np.outer(scores, lengths - searched)
        is_consistent = (abs(counts - counts.round()) < _INTEGER_TOLERANCE).all(axis=0)
    else:
        return
    yield from lengths[is_consistent][::-1][:MAX_LENGTH_CANDIDATES].tolist()
