"""Resolution of the stream and contender arguments of `compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from tuner.api.arguments import load_configuration
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.datasets.builtin.catalog import STREAMS
from tuner.estimators import external
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec, list_estimator_models
from tuner.estimators.registry import MODELS, list_model_names
from tuner.io.sources import is_pairs, redact_source
from tuner.learners.adapter import CustomSettings
from tuner.search.spaces.file import SpaceFile
from tuner.storage.database import Database
from tuner.storage.generations import is_superseded
from tuner.storage.studies import Study, find_matching_studies, find_study, load_all_studies


@dataclass(frozen=True)
class NamedSource:
    """A `stream` argument and its name in the comparison table."""

    name: str
    data: Any

    @property
    def is_builtin(self) -> bool:
        return isinstance(self.data, str) and self.data in STREAMS

    @property
    def location(self) -> str | None:
        """The path or URL that a study of this data stores as its source."""
        is_path = isinstance(self.data, str | PathLike)
        return redact_source(self.data, absolute=not self.is_builtin) if is_path else None

    def matches_name(self, name: str | None) -> bool:
        """Return whether `name` is this source's name or file name, ignoring suffixes."""
        candidates = (self.name, Path(self.location or self.name).name)
        return bool(name) and any(
            f"{candidate}.".startswith(f"{name}.") for candidate in candidates
        )


def parse_sources(stream: Any) -> list[NamedSource]:
    """Parse one stream, a list of streams, or a dict of streams by name."""
    if isinstance(stream, Mapping):
        sources = [NamedSource(str(name), data) for name, data in stream.items()]
    elif isinstance(stream, list) and not is_pairs(stream):
        sources = [
            NamedSource(_get_stream_name(data, f"data {n}"), data)
            for n, data in enumerate(stream, 1)
        ]
    else:
        sources = [NamedSource(_get_stream_name(stream, "data"), stream)]
    locations = [source.location or source.name for source in sources]
    if len(set(locations)) < max(1, len(locations)):
        names = " ".join(source.name for source in sources) or "none"
        raise InputError(f"Give one or more different streams, not {names}.")
    return sources


def parse_contenders(first: Any, more: Sequence[Any], estimators: Sequence[str]) -> dict[str, Any]:
    """Return contenders by name. A model name gives a `ModelSpec` per compatible estimator."""
    if isinstance(first, Mapping):
        named = [(str(name), contender) for name, contender in first.items()]
    else:
        named = [
            (_get_contender_name(contender), contender)
            for contender in (first if isinstance(first, list | tuple) else [first])
        ]
    named += [(_get_contender_name(contender), contender) for contender in more]
    entries = [
        entry
        for name, contender in named
        for entry in _expand_model_name(name, contender, estimators)
    ]
    names = [name for name, _ in entries]
    if len(set(names)) < max(2, len(names)):
        raise InputError(f"Give two or more different contenders, not {' '.join(names)}.")
    return dict(entries)


def read_contender(
    contender: Any, database: Database, spaces: Sequence[SpaceFile]
) -> Configuration:
    """Resolve a model, else a configuration file, else the name of a study."""
    if isinstance(contender, ModelSpec):
        # As in `run`, a model takes the values that its space fixes.
        matching = (space for space in spaces if space.estimator == contender.estimator)
        values = {
            k: v for space in matching for k, v in space.get_explicit_values(contender).items()
        }
        return Configuration(contender, contender.validate_params(values))
    if not isinstance(contender, str) or is_configuration_file(contender):
        return load_configuration("A contender", contender)
    if not find_matching_studies(database, contender):
        raise make_unknown_name_error(
            "model, file or study", contender, [*load_all_studies(database), *list_model_names()]
        )
    study = find_study(database, contender)
    estimator = study.settings.estimator
    is_allowed = any(space.estimator == estimator for space in spaces)
    return study.build_configuration(study.get_best_trial(), estimator if is_allowed else None)


def find_tuned_configuration(
    source: NamedSource, model: ModelSpec, database: Database
) -> Configuration:
    """Return the best configuration of the model's newest study on the stream."""

    def matches_model(study: Study) -> bool:
        settings = study.settings
        is_model = (settings.model, settings.estimator) == (model.name, model.estimator)
        return is_model and bool(study.trials.best)

    def matches_location(study: Study) -> bool:
        return source.location is not None and study.settings.source == source.location

    def matches_name(study: Study) -> bool:
        """Match a moved file by name, unless the study's stored path still exists."""
        stored_location = source.location and study.settings.source
        if stored_location and Path(stored_location).exists():
            return False
        return source.matches_name(study.settings.stream) or study.name.startswith(
            f"{source.name}."
        )

    studies = [
        s for s in load_all_studies(database).values() if s.is_readable and not is_superseded(s)
    ]
    matches = [s for s in studies if (matches_location(s) or matches_name(s)) and matches_model(s)]
    if not matches:
        raise InputError(
            t"{Option('tuned', True)} needs a study of {model.name} on {source.name}, and "
            t"{database.name} has none with a complete trial. Run `tuner optimize` on it with "
            t"{Option('model', model.name)} first."
        )
    study = max(matches, key=lambda s: (matches_location(s), not s.settings.pareto, s.id))
    return study.build_configuration(study.get_best_trial(), model.estimator)


def is_configuration_file(name: str) -> bool:
    return name.lower().endswith((".toml", ".json")) or Path(name).is_file()


def _expand_model_name(
    name: str, contender: Any, estimators: Sequence[str]
) -> list[tuple[str, Any]]:
    if not (isinstance(contender, str) and contender.lower() in list_model_names()):
        return [(name, contender)]
    is_external = contender.lower() in MODELS and MODELS[contender.lower()][1] is CustomSettings
    compatible = [
        estimator
        for estimator in estimators
        if is_external and contender.lower() in list_estimator_models(estimator)
    ]
    if len(compatible) < 2:
        return [
            (name, ModelSpec.from_name(contender, next(iter([*compatible, *estimators]), None)))
        ]
    class_names = [
        external.parse_estimator_spec(estimator).last_step.__name__ for estimator in compatible
    ]
    if len(set(class_names)) < len(class_names):
        class_names = [f"{class_name}-{number}" for number, class_name in enumerate(class_names, 1)]
    return [
        (f"{name}-{k}", ModelSpec.from_name(contender, e))
        for k, e in zip(class_names, compatible, strict=True)
    ]


def _get_contender_name(contender: Any) -> str:
    if isinstance(contender, str | PathLike):
        return fspath(contender)
    configuration = load_configuration("A contender", contender)
    return configuration.origin.study or configuration.model.name


def _get_stream_name(data: Any, default: str) -> str:
    return redact_source(data) if isinstance(data, str | PathLike) else default
