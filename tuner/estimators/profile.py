"""The facts about a stream that defaults and ranges follow."""

import numpy as np

from tuner.core.arrays import Loss
from tuner.core.label_buffer import compute_label_schedule
from tuner.datasets.stream import Stream
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.derived import DerivedFeatures
from tuner.features.encoding import Encoding
from tuner.features.entity_history import EntityHistory
from tuner.features.layout import get_default_switches
from tuner.features.seasonality import SECONDS_PER_DAY, compute_lag_correlation, infer_seasonality
from tuner.learners.settings import DataProfile, DataShape, Params
from tuner.pipeline.member import SEASONAL_CHOICE, TargetSettings
from tuner.pipeline.regression import Regression

SAMPLE_ROWS = 1000
# The fast level covers a day, and at least so many time steps and rows.
_MIN_LEVEL_STEPS, _MIN_LEVEL_SPAN, _MAX_LEVEL_SPAN = 4, 10, 500_000
_MIN_LAG_CORRELATION = 0.15
_ENTITY_FEATURE_VARIANCE = 0.1


def compute_profile(
    stream: Stream, encoding: Encoding, n_rows: int, protocol: EvaluationProtocol
) -> DataProfile:
    sample = encoding.transform(stream.X[: n_rows : max(1, n_rows // SAMPLE_ROWS)])
    loss: Loss = "log"
    if not stream.is_regression:
        n_warm_up_classes, n_outputs = (
            int(stream.y[:n].max()) + 1 for n in (stream.warm_up_end, n_rows)
        )
        target_defaults: Params = {}
    else:
        task = Regression(protocol.get_metric().loss)
        n_warm_up_classes, n_outputs, loss = 1, task.n_outputs, task.learner_loss
        target_defaults = _compute_target_defaults(stream, n_rows, task)
    entity_blocks = [block for block in encoding.blocks if block.is_entity_input]
    if target_defaults and any(block.kind == "series" for block in entity_blocks):
        # A series may be seasonal even if the mean of all series is not.
        target_defaults["target_baseline"] = "entity"
        if SEASONAL_CHOICE in target_defaults:
            target_defaults["seasonal_lags"] = target_defaults[SEASONAL_CHOICE]
    if blocks := encoding.blocks:
        switches = get_default_switches(blocks)
        sample = DerivedFeatures(blocks, switches, False, max(2, n_warm_up_classes)).transform(
            sample
        )
    # Medians, since one outlier would dominate a mean.
    spread = np.median(np.square(sample - np.median(sample, axis=0), dtype=float).sum(axis=1))
    # Each seasonal lag, and each level that comes with them, has about unit variance.
    periods = TargetSettings(seasonal_lags=target_defaults.get("seasonal_lags", "none")).periods
    spread += 2 + 3 * len(periods) if periods else 0
    n_added = EntityHistory(entity_blocks, 0, max(2, n_warm_up_classes)).n_added_columns
    n_added *= bool(entity_blocks)
    spread += _ENTITY_FEATURE_VARIANCE * n_added
    n_nonzeros = np.count_nonzero(sample) / len(sample) + n_added
    label_counts = compute_label_schedule(protocol.label_delay, stream).counts[:n_rows]
    return DataProfile(
        stream.name,
        stream.kind == "images",
        n_rows,
        DataShape(sample.shape[1] + n_added, n_nonzeros, n_outputs),
        float(spread) or 1.0,
        warm_up_classes=n_warm_up_classes,
        has_history=stream.kind == "user",
        label_delay=int(np.median(np.arange(n_rows) - label_counts)),
        derived=blocks,
        loss=loss,
        target_defaults=target_defaults,
    )


def _compute_target_defaults(stream: Stream, n_rows: int, task: Regression) -> Params:
    """Return the defaults of the `TargetSettings` that are worth searching."""
    seasonality = infer_seasonality(None if stream.times is None else stream.times[:n_rows])
    n_steps = max(_MIN_LEVEL_STEPS, SECONDS_PER_DAY / seasonality.time_step)
    span = min(max(_MIN_LEVEL_SPAN, n_steps * seasonality.rows_per_step), _MAX_LEVEL_SPAN)
    defaults: Params = {"target_baseline": "none", "level_span": round(span)}
    if task.loss != "squared-log" and np.quantile(stream.y[:n_rows], 0.01) >= 0:
        defaults["target_transform"] = "none"
    if stream.times is not None and seasonality.periods:
        step, rows = seasonality.time_step, (stream.times[:n_rows], stream.y[:n_rows])
        correlation = max(
            compute_lag_correlation(*rows, step, days) for days in seasonality.periods
        )
        periods = ",".join(f"{days}d" for days in seasonality.periods)
        # Lags that are only noise would dominate distances. A search still tries them.
        defaults["seasonal_lags"] = periods if correlation > _MIN_LAG_CORRELATION else "none"
        defaults |= {"time_step": step, SEASONAL_CHOICE: periods}
    return defaults
