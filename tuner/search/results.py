"""The results of a search."""

from dataclasses import dataclass, field
from typing import Any

from tuner.core.errors import InputError
from tuner.datasets.leakage import format_leakage_warnings
from tuner.estimators.configuration import Configuration
from tuner.learners.settings import Params
from tuner.metrics.registry import METRICS
from tuner.storage.studies import PreviousWinner, Study
from tuner.storage.trials import COMPLETE, FAIL, PRUNED

_NO_COMPLETE_TRIAL = "No trial is complete yet. Run the search for longer."

_TIED_LABELS_WARNING = (
    "An earlier tuner scored this study, and let rows that share a timestamp see each other's "
    "labels. If the data has such rows, its scores are optimistic, and `tuner optimize` starts a "
    "new generation."
)


def list_warnings(study: Study) -> list[str]:
    """Return the warnings to show with the study's scores."""
    leakage = format_leakage_warnings(study.settings.target_leakage)
    return leakage + [_TIED_LABELS_WARNING] * study.may_have_seen_tied_labels


@dataclass(frozen=True)
class StudyResult:
    name: str
    model: str
    metric: str
    complete: int
    pruned: int
    failed: int
    best_value: float | None
    best_params: Params | None
    best_trial: int | None
    best_seconds: float | None
    default_value: float | None
    default_params: Params
    # The names of the searched parameters.
    searched: list[str]
    held_out: float | None = None
    held_out_defaults: float | None = None
    held_out_replicates: list[int] = field(default_factory=list)
    baselines: dict[str, float] = field(default_factory=dict)
    # The error of the best trial's held-out evaluation, if it failed.
    held_out_error: str | None = None
    # Whether a signal or a fault ended the search early.
    was_stopped: bool = False
    # Set on the best study of a warm-started search.
    previous_winner: PreviousWinner | None = None
    # Why the study stopped short of its budget, if it did.
    error: str | None = None
    # The columns that alone predict the label almost perfectly.
    target_leakage: list[str] = field(default_factory=list)
    # Why the scores may be higher than production's.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_study(cls, study: Study, error: str | None = None) -> StudyResult:
        settings, counts, best = study.settings, study.trials.counts, study.trials.best
        defaults, held_out = study.get_default_trial(), study.held_out
        held_out_fields: dict[str, Any] = {}
        if held_out:
            held_out_fields = {
                "held_out": held_out.score,
                "held_out_defaults": held_out.defaults,
                "held_out_replicates": held_out.replicates,
                "baselines": held_out.baselines,
            }
        return cls(
            name=study.name,
            model=settings.model,
            metric=settings.protocol.metric,
            complete=counts[COMPLETE],
            pruned=counts[PRUNED],
            failed=counts[FAIL],
            best_value=best.score if best else None,
            best_params=study.get_trial_params(best) if best else None,
            best_trial=best.number if best else None,
            best_seconds=best.seconds if best else None,
            default_value=defaults.score if defaults else None,
            default_params=settings.defaults,
            searched=[name for name in settings.defaults if name not in settings.fixed],
            held_out_error=study.held_out_error,
            previous_winner=study.previous_winner,
            error=error,
            target_leakage=list(settings.target_leakage),
            warnings=list_warnings(study),
            **held_out_fields,
        )


@dataclass(frozen=True)
class Result:
    """The result of `optimize`: one entry per model in `studies`, and the best study's values."""

    studies: list[StudyResult]
    configuration: Configuration | None = field(default=None, repr=False)

    @property
    def best(self) -> StudyResult:
        scored = [study for study in self.studies if study.best_value is not None]
        if not scored:
            raise InputError(_NO_COMPLETE_TRIAL)
        return max(scored, key=lambda study: METRICS[study.metric].sign * (study.best_value or 0.0))

    @property
    def best_value(self) -> float | None:
        return self.best.best_value

    @property
    def best_params(self) -> Params | None:
        return self.best.best_params

    @property
    def held_out(self) -> float | None:
        return self.best.held_out

    def estimator(self) -> Any:
        """Return the winner, untrained, as `tuner.load` would from its export."""
        from tuner.persistence.loading import build_estimator

        if self.configuration is None:
            raise InputError(_NO_COMPLETE_TRIAL)
        return build_estimator(self.configuration)
