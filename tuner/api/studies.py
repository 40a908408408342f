"""`studies` and `show`: queries of stored studies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from tuner.api.arguments import Notify, SpaceArgument, load_space, validate_integer, validate_type
from tuner.api.results import TabularResult
from tuner.estimators.documents import flatten_settings
from tuner.reporting.commands import suggest_study_commands
from tuner.reporting.summaries import DEFAULT_TOP, build_studies_table, build_study_tables
from tuner.reporting.tables import Table
from tuner.search.results import StudyResult
from tuner.storage.database import Database
from tuner.storage.studies import Study, find_study, load_all_studies


@dataclass(frozen=True)
class Listing(TabularResult):
    """A snapshot of stored studies or trials."""

    values: dict[str, Any]
    # The key of the list in `values` that `to_frame` converts.
    rows_key: str = field(repr=False)
    display_tables: list[Table] = field(repr=False)
    # Suggested command lines.
    next_steps: list[str] = field(default_factory=list, repr=False)

    def tables(self) -> list[Table]:
        return self.display_tables

    def to_dict(self) -> dict[str, Any]:
        return self.values

    def _to_records(self) -> list[dict[str, Any]]:
        return self.values[self.rows_key]


def studies(storage: str | None = None) -> Listing:
    """List the stored studies.

    Parameters
    ----------
    storage
        See `optimize`.

    Returns
    -------
    Listing
        Prints as a table. `to_frame()` has one row per study.

    Examples
    --------
    >>> tuner.studies().to_frame()["name"].tolist()
    ['stagger.online-nb']
    """
    with open_database(storage) as database:
        stored = list(load_all_studies(database).values())
        results = [asdict(StudyResult.from_study(study)) for study in stored if study.is_readable]
        empty_message = f"{database.name} has no studies. Start one with `tuner optimize`."
        table = build_studies_table(stored) if stored else Table.from_text(empty_message)
        return Listing({"studies": results}, "studies", [table])


def show(study: str, *, top: int | None = None, storage: str | None = None) -> Listing:
    """Return a study's settings, best trials and failures.

    Parameters
    ----------
    study : str
        A study's name, or a name prefix, which selects the best matching study.
    top : int, optional
        Number of trials. Defaults to 5; the table of a Pareto study shows its entire front.
    storage
        See `optimize`.

    Returns
    -------
    Listing
        Prints as tables. `to_frame()` has one row per trial, best first.

    Examples
    --------
    >>> len(tuner.show("stagger.online-nb", top=1).to_frame())
    1
    """
    validate_integer("top", top, minimum=1)
    with load_study(study, storage) as stored:
        trials = [
            {
                "trial": trial.number,
                "value": trial.score,
                "seconds": trial.seconds,
                "params": stored.get_trial_params(trial),
            }
            for trial in stored.get_complete_trials()[: top or DEFAULT_TOP]
        ]
        values = (
            flatten_settings(stored.settings)
            | asdict(StudyResult.from_study(stored))
            | {"top": trials}
        )
        del values["landmarks"]
        return Listing(
            values, "top", build_study_tables(stored, top), suggest_study_commands(stored)
        )


def read_estimator(study: Study, space: SpaceArgument, notify: Notify) -> str | None:
    """Return the estimator that `space` names. A stored study uses nothing else from it."""
    if space is not None and not study.settings.estimator:
        notify(f"The space is not used: {study.name} tunes no external estimator.")
    return load_space(space).estimator


def open_database(storage: str | None) -> Database:
    validate_type("storage", storage, str | None, 'a URL such as "sqlite:///studies.db"')
    return Database(storage)


@contextmanager
def load_study(name: str, storage: str | None) -> Iterator[Study]:
    validate_type("study", name, str, "a study's name, such as result.best.name")
    with open_database(storage) as database:
        yield find_study(database, name)
