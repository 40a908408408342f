"""The contribution of each of a blend's members, by period."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.core.batch import Batch
from tuner.core.delay import Delay
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.ensembles.calibration import build_calibrator_inputs
from tuner.ensembles.stacking import BlendSettings
from tuner.evaluation.trace import MemberWeights
from tuner.pipeline.scheduler import LabelScheduler, Node
from tuner.pipeline.task import Task

MAX_PERIOD_COUNT, MIN_ROW_COUNT = 24, 50


def compute_member_weights(
    scores: Any, rows: Batch, task: Task, blend: BlendSettings, delay: Delay = 0
) -> MemberWeights:
    """Return each member's contribution to the variance of the blend's scores.

    `scores` has shape (n_members, n_rows, n_outputs), and `rows.X` is unused. A member that only
    corrects the others is below 0. The raw weights would mislead: an overconfident member gets a
    small one, and still decides.
    """
    n_members, n_rows, n_outputs = scores.shape
    n_periods = max(1, min(MAX_PERIOD_COUNT, n_rows // MIN_ROW_COUNT))
    edges = np.linspace(0, n_rows, n_periods + 1).astype(np.intp)
    build_inputs, compute_terms = _STACKER_FUNCTIONS[task.name]
    node = Node(task.build_stacker(n_members, blend), 0)
    scheduler = LabelScheduler([node], delay, task.dtype)
    rows = replace(task.prepare(replace(rows, X=np.empty((n_rows, 0)))), X=np.arange(n_rows))
    if rows.weights is not None:
        rows = replace(rows, weights=rows.weights / rows.weights.mean())
    weights = np.zeros((n_members, n_periods))
    for period, (start, stop) in enumerate(pairwise(edges)):
        events = rows.take(slice(start, stop))
        if rows.label_times is not None:
            events, _ = scheduler.buffer.interleave(events, delay)
        run_node = scheduler.schedule(scheduler.clock.advance(events), n_outputs)
        run_node(node, build_inputs(scores[:, events.X]))
        if (terms := compute_terms(node.stage, scores[:, start:stop])).size:
            terms -= terms.mean(axis=1, keepdims=True)
            parts = (terms * terms.sum(axis=0)).mean(axis=(1, 2))
            is_varying = parts.sum() > 1e-12 * np.square(terms).mean()
            weights[:, period] = parts / parts.sum() if is_varying else 0
    return MemberWeights(edges, weights)


def _compute_class_terms(calibrator: Any, scores: Any) -> Floats:
    terms = calibrator.compute_logit_terms(scores[:, scores.any(axis=(0, 2))])
    # What is the same for all classes decides nothing.
    return terms - terms.mean(axis=2, keepdims=True)


def _build_value_inputs(scores: Any) -> Matrix:
    return np.ascontiguousarray(scores[..., 0].T)


def _compute_value_terms(stacker: Any, scores: Any) -> Floats:
    """Use the rows that every member with any prediction has predicted."""
    values = _build_value_inputs(scores)
    is_missing = np.isnan(values)
    is_complete = ~is_missing[:, ~is_missing.all(axis=0)].any(axis=1)
    return stacker.compute_terms(values[is_complete]).T[..., None]


# By task: scores to the stacker's input, and scores to its additive terms of the same shape.
_STACKER_FUNCTIONS = {
    CLASSIFICATION: (build_calibrator_inputs, _compute_class_terms),
    REGRESSION: (_build_value_inputs, _compute_value_terms),
}
