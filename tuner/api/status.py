"""`status`: the performance and the input drift of a deployed model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tuner.api.model_metric import resolve_model_metric
from tuner.api.results import TabularResult
from tuner.api.serving import get_origin, load_model, open_log, read_weights
from tuner.core.batch import Batch
from tuner.core.durations import parse_duration
from tuner.core.errors import TunerError
from tuner.metrics.registry import Metric, can_compute
from tuner.metrics.statistics import N_JACKKNIFE_BLOCKS, Estimate
from tuner.monitoring.degradation import detect_degradation
from tuner.monitoring.monitor import MAX_RECENT_ROWS
from tuner.monitoring.periods import (
    MIN_MATURITY_AGE,
    Period,
    PeriodUnit,
    Span,
    choose_unit,
    get_period_start,
    has_times,
    score_periods,
)
from tuner.monitoring.scoring import Scorer, build_scorer, get_model_metric
from tuner.reporting.status import build_status_tables
from tuner.reporting.tables import Table

# Input drift is measured on the newest logged rows, of which there are at most this many.
MAX_INPUT_ROWS = 10_000


class AttributeResult(dict[str, Any], TabularResult):
    """Plain values, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to_dict(self) -> dict[str, Any]:
        return {k: v.to_dict() if isinstance(v, AttributeResult) else v for k, v in self.items()}

    def _to_records(self) -> list[dict[str, Any]]:
        return [self.to_dict()]

    __str__ = TabularResult.__str__


class Status(AttributeResult):
    """Row numbers are indices among the learned rows. An unknown value is None."""

    def tables(self) -> list[Table]:
        return build_status_tables(self)


class _LogContent(NamedTuple):
    url: str
    spans: list[Span]
    # The raw cells of the newest rows.
    inputs: Any


def status(
    model: Any, *, log: str | None = None, metric: Any = None, allow_pickle: bool = False
) -> Status:
    """Return a model's score by period, whether it has degraded, and its input drift.

    Parameters
    ----------
    model : path or estimator
        It is not changed.
    log : str, optional
        The URL of the prediction log. Defaults to the one that the model last learned from.
        Without a log, the prequential predictions made while learning are scored.
    metric : str or callable, optional
        What to score. Only the model's own, the default, is tested for degradation. A function that
        the model file names is imported only if it is given here.
    allow_pickle : bool, default False
        Open a model that holds a pickle, which can run code.

    Returns
    -------
    Status
        A dict that prints as tables. `degraded` is True, False, or None until a period can be
        tested. docs/monitoring.md lists the other keys.

    Examples
    --------
    >>> tuner.status("model.tuner").degraded is None
    True
    """
    estimator = load_model(model, allow_pickle)
    origin, warnings = get_origin(estimator), list[str]()
    with estimator.lock:
        monitor = estimator.monitor
        scorer = build_scorer(estimator, resolve_model_metric(estimator, metric))
        baseline, learned = monitor.baseline, monitor.recent
        if scorer.metric.name != get_model_metric(estimator).name:
            origin = replace(origin, held_out=None)
        if not can_compute(scorer.metric.name):
            warnings.append(
                f"Nothing is scored, because importing the stored metric {scorer.metric.name} "
                "would run code. If you trust it, name it as the metric."
            )
        logged = _find_log_content(estimator, log, scorer, warnings)
        # Without a weight column the log has no weights, and would not give comparable scores.
        is_weighted = learned.rows.weights is not None and not origin.selection.weight
        spans = logged.spans if logged and not is_weighted else [learned]
        if baseline and (isinstance(baseline.unit, int) or has_times(spans[-1].rows)):
            unit = baseline.unit
        else:
            baseline, unit = None, choose_unit(learned.rows, scorer)
        periods = _score_spans(spans, unit, scorer, baseline and baseline.first_index)
        verdict = None
        if origin.held_out is not None:
            verdict = detect_degradation(periods, origin.held_out, baseline, scorer.metric.sign)
        whole = [period.rows for period in periods if period.state in ("complete", "training")]
        recent = whole[-1].take(whole[-1].is_labeled) if whole else learned.rows
        held_out = None
        if baseline and origin.held_out is not None:
            held_out = Estimate(origin.held_out, baseline.standard_error, N_JACKKNIFE_BLOCKS)
        changes = monitor.detector.changes
        return Status(
            rows=monitor.detector.n_rows or (None if estimator.can_predict else 0),
            metric=scorer.metric.name,
            degraded=verdict and verdict.is_degraded,
            test=verdict and {k: v for k, v in verdict._asdict().items() if k != "is_degraded"},
            held_out=origin.held_out,
            held_out_interval=_compute_interval(held_out, scorer.metric),
            recent_rows=len(recent),
            recent_score=scorer.compute_score(recent),
            coverage=_pool_coverage(periods, scorer),
            source="log" if logged and not is_weighted else "prequential",
            log=logged and logged.url,
            period=unit,
            periods=[_describe_period(period, unit, scorer) for period in periods],
            target_leakage=list(origin.target_leakage),
            changes=[change.row for change in changes],
            change_times=[change.time for change in changes],
            warnings=warnings,
            **monitor.columns.summarize_drift(logged.inputs if logged else None),
        )


def _find_log_content(
    model: Any, url: str | None, scorer: Scorer, warnings: list[str]
) -> _LogContent | None:
    """A log that the caller names must be readable. The remembered one may lack its password."""
    if url is not None:
        return _read_log(model, url, scorer, warnings)
    if (remembered := getattr(model, "log_url", None)) is None:
        return None
    try:
        return _read_log(model, remembered, scorer, warnings)
    except TunerError as error:
        warnings.append(f"The model's prediction log could not be read. {error}")
        return None


def _read_log(model: Any, url: str, scorer: Scorer, warnings: list[str]) -> _LogContent | None:
    with open_log(model, url) as log:
        has_weights = bool(get_origin(model).selection.weight)
        rows = log.read_rows(limit=MAX_RECENT_ROWS, with_inputs=has_weights)
        if not len(rows):
            warnings.append(f"{log.public_url} has no predictions of this model.")
            return None
        parts, baseline = [rows], model.monitor.baseline
        is_truncated, first_row = len(rows) == MAX_RECENT_ROWS, 0
        if baseline and isinstance(baseline.unit, str):
            if is_truncated and rows.is_labeled.mean() < 0.5 and model.time_range:
                # The newest rows may all be immature, so add those before the latest learned one.
                stop = min(model.time_range[1], rows.times[0])
                parts.insert(0, log.read_rows(None, stop, MAX_RECENT_ROWS, has_weights))
        else:
            first_row = baseline.first_index * baseline.unit if baseline else 0
            first_row += log.count_rows()[0] - len(rows) if is_truncated else 0
        spans = [
            Span(
                scorer.parse_logged_rows(
                    Batch(p.ids, p.labels, times=p.times, weights=read_weights(model, p.inputs)),
                    p.outputs,
                ),
                first_row,
                len(p) == MAX_RECENT_ROWS,
            )
            for p in parts
            if len(p)
        ]
        inputs = log.read_rows(limit=MAX_INPUT_ROWS, with_inputs=True).inputs
        return _LogContent(log.public_url, spans, inputs)


def _score_spans(
    spans: list[Span], unit: PeriodUnit, scorer: Scorer, first_index: int | None
) -> list[Period]:
    seconds = parse_duration(scorer.delay, "label_delay") if isinstance(scorer.delay, str) else 0
    maturity_age = max(MIN_MATURITY_AGE, np.timedelta64(2 * round(seconds), "s"))
    periods = {
        period.index: period
        for span in spans
        for period in score_periods(span, unit, scorer, first_index, maturity_age)
    }
    return list(periods.values())


def _describe_period(period: Period, unit: PeriodUnit, scorer: Scorer) -> dict[str, Any]:
    is_immature = period.state == "immature"
    # The first labels to arrive are a biased sample.
    score = None if is_immature else period.score
    coverage = None if is_immature else scorer.compute_coverage(period.rows)
    return {
        "start": get_period_start(period.index, unit),
        "state": period.state,
        "rows": len(period.rows),
        "labeled_rows": int(period.rows.is_labeled.sum()),
        "score": score and score.value,
        "interval": _compute_interval(score, scorer.metric),
        "coverage": coverage and coverage.rate,
        "estimated_score": scorer.compute_expected_score(period.rows) if is_immature else None,
    }


def _pool_coverage(periods: list[Period], scorer: Scorer) -> dict[str, Any] | None:
    """Return the mean coverage of the prediction intervals over the mature periods' rows."""
    found = (scorer.compute_coverage(p.rows) for p in periods if p.state != "immature")
    if not (coverages := [coverage for coverage in found if coverage]):
        return None
    rates, levels, counts = np.array(coverages).T
    rate, level = np.average([rates, levels], axis=1, weights=counts).tolist()
    return {"rate": rate, "level": round(level, 4), "rows": int(counts.sum())}


def _compute_interval(estimate: Estimate | None, metric: Metric) -> list[float] | None:
    interval = estimate and estimate.compute_interval()
    return np.clip(interval, *metric.bounds).tolist() if interval else None
