"""What an evaluation will cost: operation counts, scaled by a short run on this machine."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.ensembles.base import ResourceEstimate
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.base import Evaluation, EvaluationOptions
from tuner.evaluation.cross_validation import CrossValidation
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.kernels import compile_kernels
from tuner.evaluation.prequential import PrequentialEvaluation
from tuner.evaluation.splits import ValidationScheme
from tuner.learners.settings import DataShape, Params
from tuner.pipeline.pipeline import group_shared_passes

PROBE_SECONDS = 0.2
PROBE_ROWS = 5000
# For one class of one row: calibrating and scoring its probability, and keeping it.
SECONDS_PER_SCORE, BYTES_PER_SCORE = 5e-8, 12


def build_evaluation(
    configuration: Configuration, data: Dataset, scored: range, options: EvaluationOptions
) -> Evaluation:
    kind = CrossValidation if configuration.model.is_stationary else PrequentialEvaluation
    return kind(configuration, data, scored, options)


def estimate_resources(
    model: ModelSpec,
    params: Params,
    shape: DataShape,
    scored: range,
    validation: str | None,
    variants: Sequence[Params] = (),
) -> ResourceEstimate:
    """Estimate an evaluation on the reference core."""
    if not model.is_stationary:
        configs = model.build_member_configs(params)
        passes = [(configs[0], variants)] if variants else group_shared_passes(configs)
        estimates = (
            config.estimate_resources(shape, scored.stop, others) for config, others in passes
        )
        seconds, memory = map(sum, zip(*estimates, strict=True))
        n_scores = scored.stop * shape.classes * (len(configs) + len(variants))
        return ResourceEstimate(
            seconds + n_scores * SECONDS_PER_SCORE, memory + n_scores * BYTES_PER_SCORE
        )
    learner = model.build_learner_settings(params)
    n_folds, n_train = 1, scored.start
    if not n_train:
        scheme = ValidationScheme.parse(str(validation))
        n_folds = scheme.count_splits(scored.stop)
        n_train = max(1, round(scheme.compute_train_fraction(scored.stop) * scored.stop))
    cost = learner.cost(shape, n_train, n_train)
    cells = scored.stop * shape.features
    fold = 1e-3 + 4e-9 * cells + cost.observe + cost.train
    fold += cost.predict * (scored.stop - n_train) / n_train
    return ResourceEstimate(n_folds * fold, 8 * cells + cost.working_bytes + cost.expert_bytes)


def measure_slowdown(
    configuration: Configuration, data: Dataset, shape: DataShape, n_rows: int
) -> float:
    """Return how many times longer than the reference core this one takes for such a model."""
    model = configuration.model
    compile_kernels(configuration, data.task)
    probe = replace(configuration, params=model.get_probe_params(configuration.params))
    n_rows = min(n_rows, PROBE_ROWS // 4 if model.is_stationary else PROBE_ROWS)
    scored = range(max(1, 2 * n_rows // 3) if model.is_stationary else 0, n_rows)
    evaluation = build_evaluation(probe, data, scored, EvaluationOptions(probabilities=True))
    for _ in evaluation.iter_steps():
        if evaluation.seconds > PROBE_SECONDS:
            scored = range(scored.start, round(evaluation.fraction * n_rows))
            break
    expected = estimate_resources(model, probe.params, shape, scored, None).seconds
    # Scoring adds about this much to both, and would swamp a very quick model.
    return (evaluation.seconds + 0.005) / (expected + 0.007)
