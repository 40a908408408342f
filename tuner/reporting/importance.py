"""Hyperparameter importance: Sobol total effects on a surrogate of a study's trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from scipy.stats import qmc

from tuner.core.arrays import Floats
from tuner.reporting.surrogate import fit_surrogate
from tuner.storage.points import find_width_dimensions, format_depth_name, get_parameter_name
from tuner.storage.studies import Study
from tuner.storage.trial_rows import Distributions
from tuner.storage.trials import COMPLETE, Trial

IMPORTANCE_NOTE = (
    "A parameter's importance is its share of the variation in score that comes from changing one "
    "parameter at a time across its searched range, as estimated from the complete and pruned "
    "trials; a wider range raises it, and it is rough unless many trials have covered the ranges."
)
MIN_TRIAL_COUNT = 5
_N_SAMPLES = 2048
# Unit positions of a parameter absent from a trial, and of a width beyond the network's depth.
_ABSENT, _UNUSED = -0.5, 0.5


def compute_parameter_importances(study: Study, of_seconds: bool = False) -> dict[str, float]:
    """Return importances that sum to 1, in descending order, or {} if the trials are too few.

    A network's depth and widths count as one parameter. Constant parameters are omitted.
    With `of_seconds`, the outcome is the trials' duration instead of their score.
    """
    trials, outcomes = _get_durations(study) if of_seconds else _estimate_final_scores(study)
    distributions = _get_varied_distributions(study, trials)
    if len(trials) < MIN_TRIAL_COUNT or not distributions or np.ptp(outcomes) == 0:
        return {}
    observed = np.array(
        [[_to_unit_position(d, t.point.get(k)) for k, d in distributions.items()] for t in trials]
    )

    def encode(positions: Floats) -> Floats:
        return _encode_positions(
            _mask_unused_layers(positions, study, distributions), distributions
        )

    def predict(positions: Floats) -> Floats:
        return surrogate(encode(positions))

    surrogate = fit_surrogate(encode(observed), outcomes)
    samples = qmc.Sobol(2 * len(distributions), seed=0).random(_N_SAMPLES).T
    first, second = np.hsplit(
        np.column_stack([*map(_snap_to_steps, samples, [*distributions.values()] * 2)]), 2
    )
    parameter_names = np.array(
        [get_parameter_name(name, study.settings.defaults) for name in distributions]
    )
    reference = predict(first)
    effects = {
        str(name): np.mean(
            (predict(np.where(parameter_names == name, second, first)) - reference) ** 2
        )
        for name in np.unique(parameter_names)
    }
    if not (total := sum(effects.values())):
        return {}
    return {
        name: float(effects[name] / total) for name in sorted(effects, key=lambda n: -effects[n])
    }


def _get_varied_distributions(study: Study, trials: Sequence[Trial]) -> Distributions:
    """Return the distributions without constant parameters and unsampled choices."""
    distributions: Distributions = {}
    for name, distribution in sorted(study.trials.distributions.items()):
        values = {trial.point[name] for trial in trials if name in trial.point}
        if len(values) < 2 or distribution.single():
            continue
        if not isinstance(distribution, CategoricalDistribution):
            distributions[name] = distribution
        elif sampled := [choice for choice in distribution.choices if choice in values]:
            distributions[name] = CategoricalDistribution(sampled)
    return distributions


def _get_durations(study: Study) -> tuple[Sequence[Trial], Floats]:
    trials = study.get_complete_trials()
    return trials, np.array([trial.seconds for trial in trials])


def _estimate_final_scores(study: Study) -> tuple[Sequence[Trial], Floats]:
    """Return the complete and pruned trials, with their final scores.

    A pruned trial's score is extrapolated by the median gain of complete trials after its step.
    """
    complete = study.get_complete_trials()
    pruned = [trial for trial in study.trials.scored if trial.state != COMPLETE]
    gain_after = {
        step: np.median(gains)
        for step in {max(trial.curve) for trial in pruned}
        if (gains := [t.score - t.curve[step] for t in complete if step in t.curve])
    }
    scores = {trial.id: trial.score for trial in complete} | {
        trial.id: trial.score + gain_after[max(trial.curve)]
        for trial in pruned
        if max(trial.curve) in gain_after
    }
    ids = sorted(scores)
    return [study.trials.by_id[id] for id in ids], np.array([scores[id] for id in ids])


def _to_unit_position(distribution: Any, value: Any) -> float:
    """Map a value to [0, 1], such that samples of `distribution` are uniform."""
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        return (choices.index(value) + 0.5) / len(choices) if value in choices else _ABSENT
    if not isinstance(value, int | float):
        return _ABSENT
    return float(np.interp(_transform(distribution, value), _get_bounds(distribution), (0, 1)))


def _snap_to_steps(positions: Floats, distribution: Any) -> Floats:
    """Round unit positions to those of the values of a discrete distribution."""
    if not (step := getattr(distribution, "step", None)):
        return positions
    transformed = np.interp(positions, (0, 1), _get_bounds(distribution))
    values = np.exp(transformed) if distribution.log else transformed
    values = distribution.low + step * np.round((values - distribution.low) / step)
    return np.asarray(
        np.interp(_transform(distribution, values), _get_bounds(distribution), (0, 1))
    )


def _get_bounds(distribution: Any) -> Any:
    margin = (distribution.step or 0) / 2
    return _transform(distribution, (distribution.low - margin, distribution.high + margin))


def _transform(distribution: Any, values: Any) -> Any:
    return np.log(np.maximum(values, np.finfo(float).tiny)) if distribution.log else values


def _mask_unused_layers(positions: Floats, study: Study, distributions: Distributions) -> Floats:
    """Set widths beyond a network's depth to a constant, so that they explain no variance."""
    names, positions = list(distributions), positions.copy()
    for width, parameter in find_width_dimensions(study.trials.distributions).items():
        if width in distributions and (depth := format_depth_name(parameter)) in distributions:
            layer = int(width.rpartition("_")[2])
            is_beyond = positions[:, names.index(depth)] < _to_unit_position(
                distributions[depth], layer - 0.5
            )
            positions[is_beyond, names.index(width)] = _UNUSED
    return positions


def _encode_positions(positions: Floats, distributions: Distributions) -> Floats:
    """One-hot encode the categorical columns of `positions`, shape (n_points, n_parameters)."""
    columns = []
    for column, distribution in zip(positions.T, distributions.values(), strict=True):
        if isinstance(distribution, CategoricalDistribution):
            n_choices = len(distribution.choices)
            columns += [np.floor(column * n_choices) == choice for choice in range(n_choices)]
        else:
            columns.append(column)
    return np.column_stack(columns)
