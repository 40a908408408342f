"""A study's trials in SQL. Claiming and finishing each take one transaction, under a lock."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from tuner.core.arrays import iter_slices
from tuner.core.errors import Failure, Option
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.points import Point
from tuner.storage.trial_rows import (
    UNSAMPLED_KEY,
    Distributions,
    read_trial_data,
    write_params,
    write_trial_data,
)
from tuner.storage.trials import (
    BUDGETED_STATES,
    COMPLETE,
    RUNNING,
    WAITING,
    Trial,
    get_trial_sort_key,
    make_point_key,
)

# Databases limit the values in one statement.
MAX_IDS_PER_QUERY = 5000

_trials = schema.trials
# By name too, since SQLite gives a deleted study's id to the next one.
_LOCK_STUDY = (
    select(schema.studies.c.study_id)
    .where(schema.studies.c.study_id == bindparam("id"))
    .where(schema.studies.c.study_name == bindparam("name"))
    .with_for_update(key_share=True)
)
_SELECT_STATES = select(_trials.c.trial_id, _trials.c.number, _trials.c.state).where(
    _trials.c.study_id == bindparam("study")
)
_SELECT_NEWER = _SELECT_STATES.where(_trials.c.trial_id > bindparam("after"))
_SELECT_BY_IDS = _SELECT_STATES.where(_trials.c.trial_id.in_(bindparam("ids", expanding=True)))
_INSERT = _trials.insert().returning(_trials.c.trial_id)
_UPDATE = _trials.update().where(_trials.c.trial_id == bindparam("id"))


class StudyDeleted(Failure):
    """The study was deleted or renamed during a search."""


def lock_study(connection: Connection, id: int, name: str) -> None:
    if connection.scalar(_LOCK_STUDY, {"id": id, "name": name}) is None:
        raise StudyDeleted(
            t"The study was deleted or renamed during the search. A renamed one keeps its trials: "
            t"continue it with {Option('study', 'NEW_NAME')}."
        )


class TrialStore:
    """A cache of a study's trials, synchronized with other drivers' writes on every call."""

    def __init__(self, database: Database, study_id: int, study_name: str, sign: int = 1) -> None:
        self.by_id: dict[int, Trial] = {}
        self.counts: Counter[str] = Counter()
        # Running and waiting trials.
        self.open: dict[int, Trial] = {}
        # Complete and pruned trials, in the order in which they became known.
        self.scored: list[Trial] = []
        self.best: Trial | None = None
        # The distributions of the trials read from the database.
        self.distributions: Distributions = {}
        self._database, self._study_id, self._study_name = database, study_id, study_name
        self._sign = sign
        self._point_counts: Counter[tuple[frozenset[Any], int | None]] = Counter()
        self._newest_id = -1
        # Trials failed by another driver that presumed theirs dead. They may still complete.
        self._lost: set[int] = set()

    @property
    def claimed(self) -> int:
        return sum(self.counts[state] for state in BUDGETED_STATES)

    def has_point(self, point: Point, rung_size: int | None = None) -> bool:
        return self._point_counts[make_point_key(point), rung_size] > 0

    def refresh(self) -> None:
        self._database.read(self._sync_trials)

    def claim(
        self,
        trials: Sequence[Trial],
        distributions: Distributions,
        budget: int | None,
        allow_repeat: bool = False,
    ) -> list[Trial]:
        """Store as many of the trials as the budget allows, as running, and return those.

        Nothing is claimed if another driver has taken the first one. A trial with an id is one
        that waits in the study's queue.
        """

        def operation(connection: Connection) -> list[Trial]:
            first, *others = trials
            if first.id in self.by_id:
                is_taken = self.by_id[first.id].state != WAITING
            else:
                is_taken = self.has_point(first.point, first.screening_rows) and not allow_repeat
            new_trials = [
                first,
                *(t for t in others if not self.has_point(t.point, t.screening_rows)),
            ]
            capacity = (
                0
                if is_taken
                else len(new_trials)
                if budget is None
                else max(0, budget - self.claimed)
            )
            running = [replace(trial, state=RUNNING) for trial in new_trials[:capacity]]
            return self._start_trials(connection, running, distributions)

        return self._write_locked(operation)

    def add(self, trial: Trial, distributions: Distributions) -> Trial:
        """Store a trial that has already ended."""

        def operation(connection: Connection) -> list[Trial]:
            return _finish_trials(
                connection, self._start_trials(connection, [trial], distributions)
            )

        return self._write_locked(operation)[0]

    def record(self, trials: Sequence[Trial], budget: int | None = None) -> list[Trial]:
        """Store trials' progress or final state, and return those that were stored.

        A finished trial is immutable, unless it was marked as lost and the budget has capacity.
        """

        def operation(connection: Connection) -> list[Trial]:
            capacity = len(trials) if budget is None else budget - self.claimed
            stored = []
            for trial in trials:
                if trial.id in self._lost and trial.state == COMPLETE and capacity > 0:
                    capacity -= 1
                    cleared = {"lost": False, "error": None}
                    stored.append(replace(trial, attributes=trial.attributes | cleared))
                elif trial.id in self.open:
                    stored.append(trial)
            write_trial_data(connection, stored)
            return _finish_trials(connection, stored)

        return self._write_locked(operation)

    def backfill(self, connection: Connection, values: Point) -> None:
        """Record in existing trials the `values` they used for newly added parameters.

        This cache is stale afterwards.
        """
        self._sync_trials(connection)
        amended = [
            Trial(
                {}, {UNSAMPLED_KEY: values | trial.attributes.get(UNSAMPLED_KEY, {})}, id=trial.id
            )
            for trial in self.by_id.values()
            if trial.state != WAITING
        ]
        write_trial_data(connection, amended)

    def _start_trials(
        self, connection: Connection, trials: Sequence[Trial], distributions: Distributions
    ) -> list[Trial]:
        started: list[Trial] = []
        number = len(self.by_id)
        for trial in trials:
            row = {"state": RUNNING, "datetime_start": _get_utc_now()}
            if trial.id in self.by_id:
                connection.execute(_UPDATE, row | {"id": trial.id})
            else:
                row |= {"study_id": self._study_id, "number": number}
                new_id = connection.execute(_INSERT, row).scalar_one()
                trial, number = replace(trial, id=new_id, number=number), number + 1
            attributes = dict(trial.attributes)
            if unsampled := {k: v for k, v in trial.point.items() if k not in distributions}:
                attributes[UNSAMPLED_KEY] = unsampled
            if len(trials) > 1:
                attributes["shared_pass"] = (started or [trial])[0].number
            started.append(replace(trial, attributes=attributes))
        write_params(connection, started, distributions)
        write_trial_data(connection, started)
        return started

    def _write_locked(self, operation: Callable[[Connection], list[Trial]]) -> list[Trial]:
        def run_locked(connection: Connection) -> list[Trial]:
            lock_study(connection, self._study_id, self._study_name)
            self._sync_trials(connection)
            return operation(connection)

        changed = self._database.write(run_locked)
        for trial in changed:  # Cache only after the commit.
            self._cache_trial(trial)
        return changed

    def _sync_trials(self, connection: Connection) -> None:
        study = {"study": self._study_id}
        rows = [*connection.execute(_SELECT_NEWER, study | {"after": self._newest_id})]
        if ids := [*self.open, *self._lost]:
            watched = connection.execute(_SELECT_BY_IDS, study | {"ids": ids})
            rows += [row for row in watched if row.state != self.by_id[row.trial_id].state]
        trials = [Trial({}, state=state, id=id, number=number) for id, number, state in rows]
        for chunk in iter_slices(len(trials), MAX_IDS_PER_QUERY):
            self.distributions |= read_trial_data(connection, {t.id: t for t in trials[chunk]})
        for trial in sorted(trials, key=lambda trial: trial.number):
            self._cache_trial(trial)

    def _cache_trial(self, trial: Trial) -> None:
        trial.sign = self._sign
        for version, change in ((self.by_id.get(trial.id), -1), (trial, 1)):
            if version:
                self.counts[version.state] += change
                is_tried = version.state in BUDGETED_STATES and not version.was_cut_off
                self._point_counts[make_point_key(version.point), version.screening_rows] += (
                    change * is_tried
                )
        self.by_id[trial.id] = trial
        self._newest_id = max(self._newest_id, trial.id)
        self.open.pop(trial.id, None)
        (self._lost.add if trial.attributes.get("lost") else self._lost.discard)(trial.id)
        if trial.state in (RUNNING, WAITING):
            self.open[trial.id] = trial
        elif trial.has_score:
            self.scored.append(trial)
            if trial.state == COMPLETE:
                self.best = min(filter(None, (self.best, trial)), key=get_trial_sort_key)


def _finish_trials(connection: Connection, trials: list[Trial]) -> list[Trial]:
    """Store the state of those that are no longer running, and return them all."""
    now = _get_utc_now()
    if ended := [trial for trial in trials if trial.state != RUNNING]:
        rows = [{"id": t.id, "state": t.state, "datetime_complete": now} for t in ended]
        connection.execute(_UPDATE, rows)
    return trials


def _get_utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)  # Optuna stores naive UTC.
