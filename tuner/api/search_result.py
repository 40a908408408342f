"""The result of `optimize`."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from tuner.api.results import TabularResult
from tuner.reporting.summaries import build_result_tables, rank_results
from tuner.reporting.tables import Table
from tuner.search.results import Result


@dataclass(frozen=True, repr=False)
class SearchResult(Result, TabularResult):
    # The database's URL as it was given, which may hold a password.
    _storage: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_result(cls, result: Result, storage: str | None = None) -> Self:
        return cls(**{f.name: getattr(result, f.name) for f in fields(Result)}, _storage=storage)

    def tables(self) -> list[Table]:
        return build_result_tables(self.studies)

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best.name if self.configuration else None,
            "metric": self.studies[0].metric,
            "warnings": [*dict.fromkeys(w for study in self.studies for w in study.warnings)],
            "studies": [asdict(study) for study in self.studies],
        }

    def _to_records(self) -> list[dict[str, Any]]:
        return [asdict(study) for study in rank_results(self.studies)]


def locate_study(study: Any, storage: str | None) -> tuple[Any, str | None]:
    """Return the name and the database of a result's winner. Other arguments pass through."""
    if isinstance(study, SearchResult):
        return study.best.name, storage or study._storage
    return study, storage
