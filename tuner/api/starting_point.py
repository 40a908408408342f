"""Warm starts: from the previous generation of studies, or from `start_from`."""

from string.templatelib import Template
from typing import Any

from tuner.api.arguments import Notify, load_configuration
from tuner.api.contenders import is_configuration_file
from tuner.core.errors import Option
from tuner.estimators.model_spec import BLEND, ModelSpec
from tuner.evaluation.problem import Problem
from tuner.search.lineage import Lineage
from tuner.search.switching import SwitchTest
from tuner.search.warm_start import WarmStart
from tuner.storage.database import Database
from tuner.storage.generations import get_next_generation_prefix
from tuner.storage.studies import Study, find_matching_studies, find_study


def load_warm_start(
    start_from: Any, lineage: Lineage, database: Database, estimator: str | None
) -> WarmStart:
    """Resolve `start_from`. A name prefix selects all matching studies."""
    if start_from is None:
        return WarmStart.from_studies(lineage.previous, estimator)
    if not isinstance(start_from, str) or is_configuration_file(start_from):
        return WarmStart.from_configurations([load_configuration("start_from", start_from)])
    best = find_study(database, start_from)
    # Raises if the study has no complete trial, or needs an estimator that `space` does not name.
    best.build_configuration(best.get_best_trial(), estimator)
    return WarmStart.from_studies(find_matching_studies(database, start_from), estimator)


def add_winning_models(models: list[ModelSpec], start: WarmStart) -> list[ModelSpec]:
    """Add the warm start's winning models to an automatic selection, keeping the blend last."""
    is_stationary = models[0].is_stationary
    winners = [
        m for m in start.winning_models if m.is_stationary == is_stationary and not m.estimator
    ]
    return sorted(dict.fromkeys([*models, *winners]), key=lambda model: model.name == BLEND)


def build_switch_test(start: WarmStart, problem: Problem, notify: Notify) -> SwitchTest | None:
    """Return a test against the previous winner, if it can be scored on the held-out rows."""
    previous = start.winner
    if previous and problem.held_out and previous.model.is_stationary != problem.is_ordered:
        return SwitchTest(previous, notify)
    return None


def format_start_notices(
    start_from: Any,
    start: WarmStart,
    lineage: Lineage,
    name: str,
    stored: dict[str, Study],
    models: list[ModelSpec],
) -> list[Template | str]:
    notices: list[Template | str] = []
    if lineage.prefix != name:
        notices.append(f"These are an earlier generation's rows, so {lineage.prefix} continues.")
    if lineage.is_new:
        cause = f"The data has new rows since {name} was tuned"
        if lineage.scoring_change:
            cause = f"Since {name} was tuned, {lineage.scoring_change}"
        notices.append(
            f"{cause}, so this starts a new generation"
            f"{' from the old leaders' if start_from is None and start.leaders else ''}. "
            f"The old studies are kept as {get_next_generation_prefix(stored, lineage.prefix)}."
        )
    if start_from is not None:
        names = ", ".join(model.name for model in start.leaders if model in models)
        notices.append(
            f"Starting from the earlier leaders of {names}."
            if names
            else t"{Option('start_from')} has no leaders of these models, so they start afresh."
        )
    return notices
