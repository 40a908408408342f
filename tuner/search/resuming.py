"""Creating a search's studies, or resuming stored ones with their original settings."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tuner.datasets.block_digests import compute_block_digests
from tuner.datasets.fingerprint import compute_fingerprint
from tuner.datasets.stream import Stream
from tuner.estimators import external
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation.problem import Problem
from tuner.features.encoding import Encoding
from tuner.features.migration import is_same_data, rename_encoding_columns
from tuner.io.parsing.time_zones import NAIVE
from tuner.learners.parameters import validate_seed
from tuner.learners.settings import Params
from tuner.search.sampler import find_valid_params
from tuner.search.spaces.space import SearchSpace, get_distribution_kind
from tuner.storage import schema
from tuner.storage.continuation import (
    create_study,
    format_study_name,
    redact_studies,
    update_study,
    validate_continuation,
)
from tuner.storage.database import Database
from tuner.storage.generations import get_next_generation_prefix, supersede_studies
from tuner.storage.points import as_choice, get_parameter_name
from tuner.storage.studies import Study, StudySettings, filter_by_prefix, load_all_studies
from tuner.storage.trial_store import StudyDeleted


def open_studies(
    database: Database,
    problem: Problem,
    spaces: list[SearchSpace],
    prefix: str,
    seed: int | None = None,
    pareto: bool = False,
    source: str | None = None,
    outgrown: Sequence[Study] = (),
) -> list[tuple[Study, SearchSpace]]:
    """Return each study with its search space.

    All are validated before any is written, so an error changes nothing. The `outgrown` studies are
    then renamed, and new ones take their names.
    """
    stored = load_all_studies(database)
    for old in outgrown:
        stored.pop(old.name, None)
    block_digests = compute_block_digests(problem.stream) if problem.stream.kind == "user" else {}
    related = [study for study in filter_by_prefix(stored, prefix) if study.is_readable]
    on_same_data = [study for study in related if has_same_data(study, problem)]
    former_fingerprints = {study.settings.fingerprint for study in on_same_data} - {
        problem.fingerprint
    }
    validated: dict[str, tuple[StudySettings, SearchSpace]] = {}
    for space in spaces:
        name = resolve_study_name(stored, prefix, space.model, pareto)
        study = stored.get(name)
        space = _restore_space(space, study) if study else space
        find_valid_params(space)
        stored_seed = study.settings.seed if study else 0
        settings = StudySettings(
            model=space.model.name,
            estimator=space.model.estimator,
            stream=problem.stream.name,
            fingerprint=problem.fingerprint,
            landmarks=block_digests,
            former_fingerprints=sorted(former_fingerprints),
            seed=stored_seed if seed is None else validate_seed(seed),
            fixed=space.fixed,
            searched=space.get_distribution_kinds(),
            defaults=space.defaults,
            given=sorted(space.given),
            selection=problem.stream.selection,
            protocol=problem.protocol,
            pareto=pareto,
            source=source or (study.settings.source if study else None),
            classes=problem.origin.classes,
            target_leakage=problem.target_leakage,
            groups_tied_rows=_groups_tied_rows(problem.stream, problem.protocol),
        )
        if study:
            as_stored = replace(settings, fingerprint=study.settings.fingerprint)
            compared = as_stored if study in on_same_data else settings
            validate_continuation(study, compared, _find_added_params(space, study))
            # A fingerprint is read through the encodings, so the two are kept or lost together.
            settings = as_stored if study.encodings else settings
        validated[name] = settings, space
    encodings = {
        name: _resolve_encodings(problem, space, stored.get(name))
        for name, (_, space) in validated.items()
    }

    database.create_schema(schema.create_tuner_tables)
    with suppress(StudyDeleted):
        redact_studies([*related, *outgrown])
    if outgrown:
        with suppress(StudyDeleted):  # Another driver has just done the same.
            supersede_studies(outgrown, prefix, get_next_generation_prefix(stored, prefix))
    opened = []
    for name, (settings, space) in validated.items():
        if study := stored.get(name):
            study = update_study(
                study, settings, encodings[name], _get_backfill_values(space, study)
            )
        else:
            study = create_study(database, name, settings, encodings[name])
        opened.append((study, space))
    for study in on_same_data:
        if study.name not in validated:
            _update_column_names(study, problem, source)
    return opened


def resolve_study_name(
    stored: dict[str, Study], prefix: str, model: ModelSpec, pareto: bool
) -> str:
    """Return the name of the stored study that this model continues, or else a new one."""
    exact_match = stored.get(prefix)  # A study renamed in the dashboard may lack a model suffix.
    if exact_match and exact_match.is_readable and exact_match.settings.model == model.name:
        return prefix
    if not model.estimator:
        return format_study_name(prefix, model.name, pareto)
    # The first external estimator gets the plain name; later ones append their class name.
    class_name = re.sub(
        r"\W", "", external.parse_estimator_spec(model.estimator).last_step.__name__.lower()
    )
    numbered = (f"{model.name}-{class_name}-{number}" for number in range(2, len(stored) + 3))
    suffixes = (model.name, f"{model.name}-{class_name}", *numbered)
    names = [format_study_name(prefix, suffix, pareto) for suffix in suffixes]
    estimators = {
        n: stored[n].settings.estimator for n in names if n in stored and stored[n].is_readable
    }
    matches = [name for name, estimator in estimators.items() if estimator == model.estimator]
    return (matches or [name for name in names if name not in estimators])[0]


def _restore_space(space: SearchSpace, study: Study) -> SearchSpace:
    """Restore the study's ranges and fixed values where the built-in ones have since changed."""
    settings, given = study.settings, space.given | set(study.settings.given)
    distributions, fixed = dict(space.distributions), dict(space.fixed)
    defaults, stored_distributions = dict(space.defaults), study.trials.distributions
    names = space.model.parameters.keys()
    for name in (settings.defaults.keys() & names) - given:
        dimensions = [key for key in distributions if get_parameter_name(key, names) == name]
        stored_dimensions = {
            key: stored_distributions[key]
            for key in stored_distributions
            if get_parameter_name(key, names) == name
        }
        is_compatible = all(
            key in dimensions
            and get_distribution_kind(distributions[key])
            == get_distribution_kind(stored_dimensions[key])
            for key in stored_dimensions
        )
        if name in settings.fixed or not is_compatible:
            distributions = {k: d for k, d in distributions.items() if k not in dimensions}
            defaults[name] = fixed[name] = settings.defaults[name]
            if name not in settings.fixed:
                distributions |= stored_dimensions
                del fixed[name]
    restored = SearchSpace(space.model, distributions, fixed, defaults, given=given)
    portfolio = [params | fixed for params in space.portfolio]
    return replace(
        restored, portfolio=[p for p in portfolio if restored.pad_point(restored.to_point(p))]
    )


def _find_added_params(space: SearchSpace, study: Study) -> Params:
    """Return the parameters added since the study was created, with the values its trials used."""
    new = {}
    for name in space.defaults.keys() - study.settings.defaults.keys():
        parameter = space.model.parameters[name]
        if parameter.type is Any:  # An external estimator's, so the space changed.
            continue
        if parameter.default is not None:
            legacy = parameter.legacy_default
            new[name] = space.defaults[name] if legacy is None else legacy
        elif study.format == 1:  # Later formats have the parameter, but left it unset.
            new[name] = None
    return new


def _get_backfill_values(space: SearchSpace, study: Study) -> Params:
    """Return the added parameters whose former value differs from the space's fixed value."""
    new = _find_added_params(space, study).items()
    return {k: as_choice(v) for k, v in new if k not in space.fixed or space.fixed[k] != v}


def _resolve_encodings(problem: Problem, space: SearchSpace, study: Study | None) -> list[Encoding]:
    """Prefer the study's stored encodings, since its trials' values depend on them."""
    stored_encodings = _get_renamed_encodings(study, problem) if study else {}
    scales = space.get_distribution_kinds().get("scale", [space.defaults["scale"]])
    return [stored_encodings.get(scale) or problem.get_encoding(scale) for scale in scales]


def _update_column_names(study: Study, problem: Problem, source: str | None) -> None:
    """Update a study outside this search, since any study with the prefix may be exported."""
    renamed, old = _get_renamed_encodings(study, problem), study.settings
    if renamed != study.encodings:
        settings = replace(old, selection=problem.stream.selection, source=source or old.source)
        update_study(study, settings, renamed.values(), backfill_values={})


def find_scoring_change(study: Study, stream: Stream) -> str | None:
    """Return why new scores on the study's own data would not compare with its trials'."""
    settings = study.settings
    if _groups_tied_rows(stream, settings.protocol) and not settings.groups_tied_rows:
        return "rows that share a timestamp no longer see each other's labels"
    # Formats 1 and 2 stored no time zone, and computed calendar features in UTC.
    stored = [column for encoding in study.encodings.values() for column in encoding.columns]
    if any(column.cycles and not column.time_zone for column in stored) and any(
        column.cycles and column.time_zone not in ("", NAIVE, "UTC") for column in stream.columns
    ):
        return "calendar features use local time instead of UTC"
    return None


def _groups_tied_rows(stream: Stream, protocol: EvaluationProtocol) -> bool:
    """Return whether tied timestamps withhold a label that the delay alone would release."""
    delay = protocol.label_delay
    if stream.tie_keys is None or protocol.validation or isinstance(delay, str):
        return False
    lag = delay + 1  # The delay releases the label of this many rows before.
    return bool((stream.tie_keys[lag:] == stream.tie_keys[:-lag]).any())


def has_same_data(study: Study, problem: Problem) -> bool:
    stored = study.settings.fingerprint
    if not study.encodings:  # A format-1 study renamed in the dashboard.
        plain = [c for c in problem.stream.columns if c.kind in ("numeric", "categorical")]
        loose_columns = (replace(column, spelling="loose") for column in plain)
        return stored in (problem.fingerprint, compute_fingerprint(problem.stream, loose_columns))
    return stored == problem.fingerprint or any(
        is_same_data(problem.stream, stored, encoding) for encoding in study.encodings.values()
    )


def _get_renamed_encodings(study: Study, problem: Problem) -> dict[str, Encoding]:
    stream, stored = problem.stream, study.settings.fingerprint
    return {
        scale: rename_encoding_columns(e, stream, stored) for scale, e in study.encodings.items()
    }
