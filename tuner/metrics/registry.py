"""The metrics of both tasks, by name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from tuner.core.delay import to_timedelta, validate_delay
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.core.task import CLASSIFICATION, REGRESSION, RegressionLoss
from tuner.metrics import probability_scores, regression_scores
from tuner.metrics.confusion_scores import Costs
from tuner.metrics.scored_rows import ScoredRows

COST = "cost"
# Ends the name of a user's metric of which less is better.
LOSS_SUFFIX = ":min"
_PRECISION_AT_K = re.compile(r"precision-at-([1-9]\d{0,8})(?:/(\d[\d.]*[a-z]+))?")


@dataclass(frozen=True)
class Metric:
    name: str
    # None for a metric of the confusion matrix.
    function: Callable[[ScoredRows], float] | None = None
    is_loss: bool = False
    # The label metric for which a search sets `threshold`. Precision and recall have none, since
    # an extreme threshold would make any model perfect.
    threshold_for: str | None = None
    bounds: tuple[float, float] = (0.0, 1.0)
    # None if it serves both tasks.
    task: str | None = CLASSIFICATION
    # The training loss that suits it under regression.
    loss: RegressionLoss = "squared"
    needs_positive: bool = False
    costs: Costs | None = None

    @property
    def needs_probabilities(self) -> bool:
        """Whether it needs them under classification."""
        return self.function is not None and self.task != REGRESSION

    @property
    def sign(self) -> int:
        """Multiplied by this, a higher score is a better one."""
        return -1 if self.is_loss else 1


class _Registry(dict[str, Metric]):
    """Lists the fixed names, and also resolves the parametrized ones. It imports nothing."""

    def __missing__(self, name: str) -> Metric:
        if name == COST:
            return Metric(COST, is_loss=True, bounds=(0.0, inf), needs_positive=True)
        if match := _PRECISION_AT_K.fullmatch(name):
            period = to_timedelta(validate_delay(match[2] or "1d"))
            function = partial(probability_scores.compute_precision_at_k, int(match[1]), period)
            return Metric(name, function, needs_positive=True)
        if ":" in name:
            known = USER_FUNCTIONS.get(name) or partial(_reject_unnamed_metric, name)
            return Metric(name, known, name.endswith(LOSS_SUFFIX), None, (-inf, inf), task=None)
        raise make_unknown_name_error("metric", name, [*self, COST, "precision-at-K"])


_error = partial(Metric, is_loss=True, bounds=(0.0, inf), task=REGRESSION)

METRICS = _Registry(
    (metric.name, metric)
    for metric in (
        Metric("accuracy", threshold_for="accuracy"),
        Metric("balanced-accuracy", threshold_for="balanced-accuracy"),
        Metric("precision"),
        Metric("recall"),
        Metric("f-measure", threshold_for="f-measure"),
        Metric("kappa", threshold_for="kappa", bounds=(-inf, 1.0)),
        Metric("kappa-temporal", threshold_for="accuracy", bounds=(-inf, 1.0)),
        Metric("roc-auc", probability_scores.compute_roc_auc),
        Metric(
            "average-precision",
            probability_scores.compute_average_precision,
            threshold_for="f-measure",
        ),
        Metric("log-loss", probability_scores.compute_log_loss, is_loss=True, bounds=(0.0, inf)),
        Metric("brier", probability_scores.compute_brier_score, is_loss=True, bounds=(0.0, 2.0)),
        _error("rmse", regression_scores.compute_rmse),
        _error("mae", regression_scores.compute_mae, loss="absolute"),
        _error("rmsle", regression_scores.compute_rmsle, loss="squared-log"),
    )
)
# The functions that the user has passed or named in this process, by metric name.
USER_FUNCTIONS: dict[str, Callable[[ScoredRows], float]] = {}


def get_metric(name: str, cost: str | None = None) -> Metric:
    """Return a metric, with the costs that the metric `cost` needs."""
    return replace(METRICS[name], costs=Costs.parse(cost)) if cost else METRICS[name]


def can_compute(name: str) -> bool:
    """Return False for a user's metric that is known only by its stored name."""
    return ":" not in name or name in USER_FUNCTIONS


def make_unnamed_metric_error(name: str) -> InputError:
    return InputError(
        t"The stored metric {name} is a function, and importing it would run code. If you trust "
        t"it, name it with {Option('metric', name)}, or else name another metric."
    )


def _reject_unnamed_metric(name: str, rows: ScoredRows) -> float:
    raise make_unnamed_metric_error(name)
