"""Stored studies: their settings and results."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property, partial
from math import inf
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.documents import unflatten_settings
from tuner.estimators.format_version import FORMAT_VERSION, upgrade_study, validate_format_version
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.encoding import Encoding
from tuner.io.selection import Selection
from tuner.learners.settings import Params
from tuner.metrics.registry import METRICS
from tuner.pipeline.member import OPTIONAL_PARAMS
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.notes import update_note
from tuner.storage.points import point_to_params
from tuner.storage.redaction import ENCODING_KEY, redact_error
from tuner.storage.trial_rows import UNSAMPLED_KEY
from tuner.storage.trial_store import TrialStore, lock_study
from tuner.storage.trials import COMPLETE, Trial, get_trial_sort_key

FORMAT_KEY = "tuner_format"


@dataclass(frozen=True)
class StudySettings:
    """A study's model, data and evaluation protocol, stored flat as its user attributes."""

    model: str
    stream: str
    fingerprint: str
    selection: Selection
    protocol: EvaluationProtocol
    seed: int
    fixed: Params
    # For each searched dimension, its choices or its kind of range.
    searched: dict[str, Any]
    defaults: Params
    # The parameters that the user has fixed or given a range.
    given: list[str] = field(default_factory=list)
    # Fingerprints of the same data in earlier formats, as sibling studies store them.
    former_fingerprints: list[str] = field(default_factory=list)
    # Block digests, which identify the data after rows are appended. They contain no row.
    landmarks: dict[str, Any] = field(default_factory=dict)
    pareto: bool = False
    estimator: str | None = None
    # A built-in name, or where the file last was; None for data that came from Python.
    source: str | None = None
    classes: tuple[str, ...] = ()
    target_leakage: tuple[str, ...] = ()
    # Whether labels were withheld from rows of the same timestamp, beyond what the delay does.
    groups_tied_rows: bool = False

    def describe(self, tuned: str | None = None) -> str:
        indices, metric = self.protocol.replicate_indices, self.protocol.metric
        replicates = (
            f"replicates {indices[0]} to {indices[-1]}"
            if indices[1:]
            else f"replicate {indices[0]}"
        )
        details = [replicates] if self.source == self.stream else []
        details += self.protocol.describe()
        details += ["rows that share a timestamp are predicted together"] * self.groups_tied_rows
        details.append(f"seed {self.seed}")
        model = f"{self.model} with {self.estimator}" if self.estimator else self.model
        objective = f"{metric} against seconds" if self.pareto else metric
        return f"{tuned or model} on {self.stream}, tuned for {objective} ({'; '.join(details)})."


@dataclass(frozen=True)
class HeldOut:
    """Scores on rows or replicates that the search never saw."""

    trial: int
    score: float
    defaults: float | None = None
    replicates: list[int] = field(default_factory=list)
    baselines: dict[str, float] = field(default_factory=dict)
    # Samples for significance tests of "winner", "defaults" and retrained boosting: the scores per
    # replicate, or else the `block_scores`.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # The winner's time to predict and learn one row.
    seconds_a_row: float | None = None


@dataclass(frozen=True)
class PreviousWinner:
    """The warm start's winner, compared with this study's `trial` on its held-out rows."""

    trial: int
    model: str
    params: Params
    held_out: float
    # The trial's improvement, signed so that higher is better.
    gain: float
    p_value: float
    significant: bool
    worth_switching: bool


class Study:
    def __init__(self, database: Database, id: int, name: str, attributes: dict[str, Any]) -> None:
        self.database, self.id, self.name = database, id, name
        self._attributes = attributes

    @property
    def is_tuner_study(self) -> bool:
        return FORMAT_KEY in self._attributes

    @property
    def format(self) -> Any:
        return self._attributes.get(FORMAT_KEY)

    @property
    def is_readable(self) -> bool:
        return self.format in range(1, FORMAT_VERSION + 1)

    @property
    def settings(self) -> StudySettings:
        if not self.is_tuner_study:
            raise InputError(
                t"{self.name} is an Optuna study that tuner did not create, and is left alone. "
                t"Choose another name with {Option('study')}."
            )
        validate_format_version(self.format, f"The study {self.name}")
        return self._settings

    @cached_property
    def _settings(self) -> StudySettings:
        current = upgrade_study(self._attributes, self.format)
        return unflatten_settings(StudySettings, current)

    @property
    def may_have_seen_tied_labels(self) -> bool:
        """Format 2 gave a row the labels of earlier rows with its timestamp, if there were any."""
        protocol, time = self.settings.protocol, self.settings.selection.time
        is_exposed = not protocol.validation and isinstance(protocol.label_delay, int)
        return self.format == 2 and time not in (None, "none") and is_exposed

    @property
    def files(self) -> list[Path]:
        """The data and database files, which no output may replace."""
        data = [Path(self.settings.source)] if self.settings.source else []
        return data + ([self.database.path] if self.database.is_sqlite else [])

    @cached_property
    def trials(self) -> TrialStore:
        sign = METRICS[self.settings.protocol.metric].sign if self.is_readable else 1
        store = TrialStore(self.database, self.id, self.name, sign)
        store.refresh()
        return store

    @cached_property
    def started_at(self) -> datetime | None:
        """When its first trial began."""
        trials = schema.trials.c
        query = select(trials.datetime_start).where(trials.study_id == self.id, trials.number == 0)
        return self.database.read(lambda connection: connection.scalar(query))

    @property
    def confirmed(self) -> HeldOut | None:
        """The latest confirmation, which may be of an earlier winner."""
        stored = self._attributes.get("held_out")
        return HeldOut(**stored) if stored else None

    @property
    def held_out(self) -> HeldOut | None:
        best, confirmed = self.trials.best, self.confirmed
        return confirmed if best and confirmed and confirmed.trial == best.number else None

    @property
    def held_out_error(self) -> str | None:
        """The error of the best trial's held-out evaluation, if it failed."""
        best, failed = self.trials.best, self._attributes.get("held_out_error")
        is_current = best and failed and failed["trial"] == best.number and not self.held_out
        return failed["error"] if failed and is_current else None

    @property
    def previous_winner(self) -> PreviousWinner | None:
        best, stored = self.trials.best, self._attributes.get("previous_winner")
        is_current = best and stored and stored["trial"] == best.number
        return PreviousWinner(**stored) if stored and is_current else None

    @property
    def best_signed_score(self) -> float:
        return self.trials.best.signed_score if self.trials.best else -inf

    def get_best_trial(self) -> Trial:
        if self.trials.best is None:
            raise InputError(
                f"{self.name} has no complete trial yet. Continue it with `tuner optimize`."
            )
        return self.trials.best

    def get_complete_trials(self) -> list[Trial]:
        """Return the complete trials, best first."""
        complete = (trial for trial in self.trials.scored if trial.state == COMPLETE)
        return sorted(complete, key=get_trial_sort_key)

    def get_pareto_front(self) -> list[Trial]:
        return compute_pareto_front(self.get_complete_trials())

    def get_default_trial(self) -> Trial | None:
        defaults = self.settings.defaults
        trials = (trial for trial in self.trials.scored if trial.state == COMPLETE)
        unchanged = (trial for trial in trials if not trial.tuned_params.keys() & defaults.keys())
        return next(
            (trial for trial in unchanged if self._get_input_params(trial) == defaults), None
        )

    def get_trial_params(self, trial: Trial) -> Params:
        """Return all of a trial's parameters, in the model's order: fixed, searched and chosen."""
        return self._get_input_params(trial) | trial.tuned_params

    def _get_input_params(self, trial: Trial) -> Params:
        params = self.settings.defaults | point_to_params(trial.point, self.settings.fixed)
        unset = {k for k, value in trial.attributes.get(UNSAMPLED_KEY, {}).items() if value is None}
        return {name: value for name, value in params.items() if name not in unset}

    def get_model_spec(self, estimator: str | None) -> ModelSpec:
        """`estimator` comes from the user's --space: text in a database must cause no import."""
        settings = self.settings
        if settings.estimator and settings.estimator != estimator:
            raise InputError(
                t"{self.name} tunes {settings.estimator!r}, and tuner imports only what a file of "
                t"yours names. Give the study's space file again with {Option('space')}."
            )
        return ModelSpec.from_name(settings.model, estimator)

    def build_configuration(self, trial: Trial, estimator: str | None = None) -> Configuration:
        model, settings, held_out = self.get_model_spec(estimator), self.settings, self.confirmed
        # A parameter that is newer than the study has the value that its trials ran with.
        built_in = (p for p in model.parameters.values() if p.type is not Any)
        legacy_defaults = {
            p.name: p.legacy_default
            for p in built_in
            if p.legacy_default is not None and p.name not in OPTIONAL_PARAMS
        }
        params = model.validate_params(legacy_defaults | self.get_trial_params(trial))
        origin = Origin(
            settings.stream,
            settings.selection,
            settings.protocol,
            score=trial.score,
            held_out=held_out.score if held_out and held_out.trial == trial.number else None,
            seconds=trial.seconds,
            study=self.name,
            trial=trial.number,
            classes=settings.classes,
            target_leakage=settings.target_leakage,
        )
        encoding = self.encodings.get(params["scale"])
        return Configuration(model, params, settings.seed, encoding, origin)

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """By scale. Format 1 kept them in system attributes, which a renamed study has lost."""
        stored: dict[str, Any] = {}
        for table in (schema.study_system_attributes, schema.study_attributes):
            query = select(table.c.key, table.c.value_json).where(
                table.c.study_id == self.id, table.c.key.startswith(ENCODING_KEY)
            )
            stored |= self.database.read(partial(_read_attributes, query))
        return {encoding.scale: encoding for encoding in map(Encoding.from_dict, stored.values())}

    def set_held_out(self, held_out: HeldOut) -> None:
        self._set_attribute("held_out", asdict(held_out))

    def set_previous_winner(self, outcome: PreviousWinner) -> None:
        self._set_attribute("previous_winner", asdict(outcome))

    def set_held_out_error(self, trial: Trial, error: str) -> None:
        self._set_attribute("held_out_error", {"trial": trial.number, "error": redact_error(error)})

    def update_note(self, change: Callable[[str], str]) -> None:
        self._write_locked(lambda connection: update_note(connection, self.id, change))

    def _set_attribute(self, key: str, value: Any) -> None:
        rows = schema.build_attribute_rows({key: value}, study_id=self.id)
        self._write_locked(partial(schema.upsert_rows, table=schema.study_attributes, rows=rows))
        self._attributes[key] = value

    def _write_locked(self, operation: Callable[[Connection], None]) -> None:
        def write(connection: Connection) -> None:
            lock_study(connection, self.id, self.name)
            operation(connection)

        self.database.write(write)


def compute_pareto_front(complete: Iterable[Trial]) -> list[Trial]:
    """Return the trials that no other beats in both score and seconds, best first."""
    front: list[Trial] = []
    for trial in sorted(complete, key=lambda trial: (-trial.signed_score, trial.seconds)):
        if not front or trial.seconds < front[-1].seconds:
            front.append(trial)
    return front


def _read_attributes(query: Any, connection: Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in connection.execute(query)}


def load_all_studies(database: Database) -> dict[str, Study]:
    """Return every study by name, including those that tuner did not create."""

    def read(connection: Connection) -> dict[str, Study]:
        names = connection.execute(select(schema.studies).order_by("study_name")).all()
        attributes: dict[int, dict[str, Any]] = defaultdict(dict)
        table = schema.study_attributes
        all_but_encodings = select(table).where(~table.c.key.startswith(ENCODING_KEY))
        for id, key, value in connection.execute(all_but_encodings):
            attributes[id][key] = json.loads(value)
        return {name: Study(database, id, name, attributes[id]) for id, name in names}

    return database.read(read) if database.has_table(schema.study_attributes.name) else {}


def find_matching_studies(database: Database, name: str) -> list[Study]:
    """Return the study called `name`, or else all studies with that prefix."""
    studies = load_all_studies(database)
    return [studies[name]] if name in studies else filter_by_prefix(studies, name)


def filter_by_prefix(studies: dict[str, Study], prefix: str) -> list[Study]:
    pattern = re.compile(re.escape(prefix) + r"(\.[\w-]+)?(\.pareto)?")
    return [
        study
        for study in studies.values()
        if study.is_tuner_study and pattern.fullmatch(study.name)
    ]


def find_study(database: Database, name: str) -> Study:
    """Return the study called `name`, or else the best study with that prefix."""
    matches = find_matching_studies(database, name)
    if not matches:
        names = [
            study.name for study in load_all_studies(database).values() if study.is_tuner_study
        ]
        if not names:
            raise InputError(f"{database.name} has no studies. Start one with `tuner optimize`.")
        raise make_unknown_name_error("study", name, names)
    settings = [study.settings for study in matches]
    former = {fingerprint for s in settings for fingerprint in s.former_fingerprints}
    fingerprints = {s.fingerprint for s in settings} - former
    if len(fingerprints) > 1 or len({(s.protocol, s.groups_tied_rows) for s in settings}) > 1:
        raise InputError(
            f"The studies named {name} were scored in different ways, so none is the best. "
            f"Name one in full: {', '.join(study.name for study in matches)}."
        )
    return max(matches, key=get_study_sort_key)


def get_study_sort_key(study: Study) -> tuple[float, int]:
    """Return a key that is highest for the best study. Ties go to the oldest, as in a search."""
    return study.best_signed_score, -study.id
