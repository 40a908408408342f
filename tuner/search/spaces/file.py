"""Search-space files: the built-in ones, and the user's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from tuner.core.errors import InputError, make_unknown_name_error
from tuner.estimators import external
from tuner.estimators.documents import read_document, validate_values
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.registry import list_model_names
from tuner.learners.settings import SearchSpaceEntries


@dataclass(frozen=True)
class _Section:
    params: SearchSpaceEntries

    __pydantic_config__ = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class SpaceFile:
    params: SearchSpaceEntries = field(default_factory=dict)
    by_model: dict[str, SearchSpaceEntries] = field(default_factory=dict)
    # An external estimator, in the form returned by `external.as_text`.
    estimator: str | None = None

    @classmethod
    def read(cls, path: Path) -> SpaceFile:
        document = read_document(path)
        try:
            return cls.from_document(validate_values(dict[str, Any], document))
        except InputError as error:
            raise InputError(t"Cannot use the space {path}. {error}") from None

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> SpaceFile:
        for key in document.keys() - {"params", "estimator", *list_model_names()}:
            if not isinstance(document[key], dict) or {"low", "choices"} & document[key].keys():
                raise InputError(f"{key} stands outside any table. Put it under [params].")
            raise make_unknown_name_error("table", key, ["params", *list_model_names()])
        common = {key: document.pop(key) for key in ("params", "estimator") if key in document}
        if common.get("estimator") is not None:
            common["estimator"] = external.as_text(common["estimator"])
        sections = validate_values(dict[str, _Section], document)
        by_model = {name: section.params for name, section in sections.items()}
        return validate_values(cls, common | {"by_model": by_model})

    def get_entries(self, model: ModelSpec) -> list[SearchSpaceEntries]:
        """Return what applies to `model`, with the more specific last."""
        model_entries = self.by_model.get(model.name, {})
        for name in model_entries.keys() - model.parameters.keys():
            raise make_unknown_name_error(f"{model.name} parameter", name, model.parameters)
        return [
            {name: self.params[name] for name in self.params if name in model.parameters},
            model_entries,
        ]

    def get_explicit_values(self, model: ModelSpec) -> SearchSpaceEntries:
        """Return the fixed values and the stated defaults."""
        common, model_entries = self.get_entries(model)
        return {
            name: entry["default"] if isinstance(entry, dict) else entry
            for name, entry in (common | model_entries).items()
            if not isinstance(entry, dict) or "default" in entry
        }
