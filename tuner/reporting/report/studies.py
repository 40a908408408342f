"""A search's trials, as its report lists them."""

from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.registry import list_model_names
from tuner.reporting.plots import TrialRecord
from tuner.reporting.report.content import TrialHistory
from tuner.search.results import StudyResult
from tuner.storage.studies import (
    Study,
    compute_pareto_front,
)


def build_trial_histories(search: dict[str, Study]) -> list[TrialHistory]:
    """Return each study's trials, marking the Pareto front across all the studies."""
    front = {
        trial.id
        for trial in compute_pareto_front(
            trial for study in search.values() for trial in study.get_complete_trials()
        )
    }
    return [
        TrialHistory(
            name,
            _describe_study(study),
            StudyResult.from_study(study),
            [
                TrialRecord(
                    trial.number,
                    trial.state,
                    trial.score if trial.values else None,
                    trial.seconds,
                    trial.id in front,
                )
                for trial in study.trials.by_id.values()
            ],
        )
        for name, study in search.items()
    ]


def _describe_study(study: Study) -> str:
    settings = study.settings
    if settings.estimator or settings.model not in list_model_names():
        return "Your own model"
    text = ModelSpec.from_name(settings.model).description
    return text[:1].upper() + text[1:]
