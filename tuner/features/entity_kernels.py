"""The kernels of `EntityHistory`, and the layout of its state and its output.

A slot is one key of a row, with its own features. Slot 0 is the key that all rows share.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.datasets.schema.entities import MAX_NUMBERS
from tuner.features.hash_table import UPDATE_TIME, TableArrays, find_entry, has_room, insert_entry
from tuner.features.layout import KEY_BITS, KEY_WIDTH, MISSING
from tuner.kernels.compilation import compiled, inlined

type Integers = NDArray[np.int64]


# The fields of a slot: its first input column, the namespace of its keys, how many numbers follow
# the key, whether it is a numeric series, the slot of its opponent, its first output column.
COLUMN, NAMESPACE, N_NUMBERS, IS_SERIES, OPPONENT, OFFSET = range(6)

# Each half-life is this many times shorter than the one before.
N_HALF_LIVES, HALF_LIFE_RATIO = 3, 12
# The fields of an entry, after UPDATE_TIME. Each number has a count and a mean. Each target has
# `TARGET_WIDTH` fields from `TARGETS` on, and each period has one after those.
_TIMESTAMP, _ROW_COUNT, _WEIGHTS = 1, 2, 3
_NUMBERS = _WEIGHTS + N_HALF_LIVES
TARGETS = _NUMBERS + 2 * MAX_NUMBERS
_LAST, _PREVIOUS, _LEVEL, _RATING, _SUMS = range(5)
TARGET_WIDTH = _SUMS + N_HALF_LIVES
# The fields of a series' time bin, after UPDATE_TIME. A residual is a label minus the level.
_BIN_COUNT, _BIN_LABEL, _BIN_RESIDUAL, BIN_WIDTH = 1, 2, 3, 4

# A slot's outputs: its counts and its recency, each target's features, each number's deviation,
# each period's features, and each target's rating features.
N_ACTIVITY_FEATURES, N_TARGET_FEATURES = N_HALF_LIVES + 1, N_HALF_LIVES + 3
N_PERIOD_FEATURES, N_RATING_FEATURES = 3, 2

# The spans of exponential moving averages, in the entity's own rows.
_LEVEL_SPAN, _NUMBER_SPAN = 4, 20
# The weight of the prior in rows: the overall mean for the slowest mean, and that for the others.
_CLASS_PRIOR_WEIGHT, _NUMBER_PRIOR_WEIGHT, _RECENT_PRIOR_WEIGHT = 4.0, 1.0, 2.0
# A rating's step size falls from the sum of both to the first, as its entity's rows accumulate.
_MIN_RATING_STEP, _EXTRA_RATING_STEP, _RATING_STEP_ROWS = 0.1, 0.5, 10
# A seasonal mean covers this many periods, among the latest `_MAX_PERIOD_COUNT`.
_AVERAGED_PERIOD_COUNT, _MAX_PERIOD_COUNT = 4, 12
_HALF_SATURATION_COUNT, _MAX_SCORE = 5, 1e6
# The entry of slot 0. It is inserted first and updated by every row, so it is never evicted.
_OVERALL = 1


@compiled(error_model="numpy")
def process_events(
    entities: TableArrays,
    bins: TableArrays,
    spreads: Floats,
    slots: Integers,
    time_column: int,
    decays: Floats,
    periods: Integers,
    time_step: int,
    is_numeric: bool,
    X_train: Matrix,
    targets: Floats,
    weights: Floats,
    X_query: Matrix,
    label_counts: Integers,
    moments: Floats,
    n_learned: int,
    n_predicted: int,
    out: Matrix,
) -> tuple[int, int]:
    """Resume at the given rows, and run until all are processed or a table is full.

    `targets` is (n_train, n_targets). Under regression, `moments` holds the center and the scale
    for each label count. Return the new `n_learned` and `n_predicted`.
    """
    values, n_targets, n_features = entities[2], targets.shape[1], X_query.shape[1]
    entries, scaling = np.zeros(len(slots), np.int64), np.ones((n_targets, 3))
    n_bins = slots[:, IS_SERIES].sum() if len(periods) else 0
    while True:
        overall = find_entry(entities, 0)  # 0 until a row has been learned.
        n_rows = values[overall, UPDATE_TIME]
        for target in range(n_targets):
            total = values[overall, TARGETS + target * TARGET_WIDTH + _SUMS]
            weight = values[overall, _WEIGHTS]
            if is_numeric:
                scaling[target, 0] = total / weight if weight else 0.0
                scaling[target, 1], scaling[target, 2] = (
                    moments[0, n_learned],
                    moments[1, n_learned],
                )
            else:
                rate = (total + 0.5) / (weight + 1)
                scaling[target, 0], scaling[target, 1] = rate, rate
                scaling[target, 2] = np.sqrt(max(rate * (1 - rate), 0.01))
        while n_predicted < len(X_query) and label_counts[n_predicted] <= n_learned:
            row = n_predicted
            for column in range(n_features):
                out[row, column] = X_query[row, column]
            time = _get_timestamp(X_query, row, time_column, n_rows + 1)
            for slot in range(len(slots) if n_rows else 0):
                entries[slot] = find_entry(entities, _get_key(X_query, row, slots, slot))
            for slot in range(len(slots) if n_rows else 0):
                entry, column = entries[slot], n_features + slots[slot, OFFSET]
                column = _write_history(
                    values, entry, n_rows, time, decays, scaling, is_numeric, out, row, column
                )
                for number in range(slots[slot, N_NUMBERS]):
                    value = _get_number(X_query, row, slots, slot, number)
                    field, spread = _NUMBERS + 2 * number, spreads[slot, number, 1]
                    if values[entry, field] and spread and not np.isnan(value):
                        out[row, column] = np.tanh((value - values[entry, field + 1]) / spread / 3)
                    column += 1
                if slots[slot, IS_SERIES]:
                    level = n_features + slots[slot, OFFSET] + N_ACTIVITY_FEATURES
                    for index in range(1, N_TARGET_FEATURES):
                        out[row, level + index] -= out[row, level]
                    key = _get_key(X_query, row, slots, slot)
                    column = _write_seasonal_lags(
                        values,
                        entry,
                        bins,
                        key,
                        time,
                        periods,
                        time_step,
                        scaling,
                        out,
                        row,
                        column,
                    )
                opponent = slots[slot, OPPONENT]
                if opponent:
                    other, is_first = entries[opponent], slot < opponent
                    _write_ratings(
                        values, entry, other, is_first, scaling, is_numeric, out, row, column
                    )
            n_predicted += 1
        if n_learned == len(targets):
            return n_learned, n_predicted
        row, weight = n_learned, weights[n_learned] if len(weights) else 1.0
        if weight:
            if not (has_room(entities, len(slots)) and has_room(bins, n_bins)):
                return n_learned, n_predicted
            time = _get_timestamp(X_train, row, time_column, n_rows + 1)
            for slot in range(len(slots)):
                entries[slot] = insert_entry(entities, _get_key(X_train, row, slots, slot))
            for slot in range(len(slots)):
                entry = entries[slot]
                if slots[slot, OPPONENT] > slot and n_rows:
                    other = entries[slots[slot, OPPONENT]]
                    _update_ratings(values, entry, other, targets, row, weight, scaling, is_numeric)
                if n_bins and slots[slot, IS_SERIES] and not np.isnan(time):
                    key, label = _get_key(X_train, row, slots, slot), targets[row, 0]
                    _update_bins(values, entry, bins, key, time, periods, time_step, label, n_rows)
                for number in range(slots[slot, N_NUMBERS]):
                    value = _get_number(X_train, row, slots, slot, number)
                    if not np.isnan(value):
                        _update_number(values, entry, spreads, slot, number, value)
                _update_history(values, entry, n_rows + 1, time, decays, targets, row, weight)
        n_learned += 1


@inlined
def _get_key(X: Matrix, row: int, slots: Integers, slot: int) -> Any:
    if not slot:
        return 0
    column = slots[slot, COLUMN]
    high = (slots[slot, NAMESPACE] << KEY_BITS) + int(X[row, column])
    return (high << KEY_BITS) + int(X[row, column + 1])


@inlined
def _get_timestamp(X: Matrix, row: int, column: int, row_number: float) -> Any:
    """Return seconds, or NaN. Without a time column, each learned row counts as a minute."""
    if column < 0:
        return 60 * row_number
    if X[row, column] == MISSING:
        return np.nan
    return np.float64(X[row, column]) * 86_400 + np.float64(X[row, column + 1])


@inlined
def _get_number(X: Matrix, row: int, slots: Integers, slot: int, number: int) -> Any:
    """The inverse hyperbolic sine turns a deviation of large amounts into their ratio."""
    value = np.float64(X[row, slots[slot, COLUMN] + KEY_WIDTH + number])
    return np.nan if value == MISSING else np.arcsinh(value)


@inlined
def _standardize(value: float, scale: float) -> Any:
    return min(max(value / scale, -_MAX_SCORE), _MAX_SCORE)


@inlined
def _update_history(
    values: Floats,
    entry: int,
    row_number: float,
    time: float,
    decays: Floats,
    targets: Floats,
    row: int,
    weight: float,
) -> None:
    values[entry, _ROW_COUNT] += 1
    count, age = values[entry, _ROW_COUNT], row_number - values[entry, UPDATE_TIME]
    values[entry, UPDATE_TIME] = row_number
    if not np.isnan(time):
        values[entry, _TIMESTAMP] = time
    for index in range(N_HALF_LIVES):
        factor = np.exp2(-age * decays[index])
        values[entry, _WEIGHTS + index] = factor * values[entry, _WEIGHTS + index] + weight
        for target in range(targets.shape[1]):
            field = TARGETS + target * TARGET_WIDTH + _SUMS + index
            values[entry, field] = factor * values[entry, field] + weight * targets[row, target]
    for target in range(targets.shape[1]):
        first, label = TARGETS + target * TARGET_WIDTH, targets[row, target]
        values[entry, first + _PREVIOUS] = values[entry, first + _LAST] if count > 1 else label
        values[entry, first + _LAST] = label
        level = values[entry, first + _LEVEL]
        values[entry, first + _LEVEL] += (label - level) / min(count, _LEVEL_SPAN)


@inlined
def _write_history(
    values: Floats,
    entry: int,
    n_rows: float,
    time: float,
    decays: Floats,
    scaling: Floats,
    is_numeric: bool,
    out: Matrix,
    row: int,
    column: int,
) -> Any:
    """Write the activity and target features, and return the next column.

    `scaling` holds each target's overall mean, center and scale.
    """
    n_targets, start = len(scaling), column + N_ACTIVITY_FEATURES
    if entry and not np.isnan(time):
        minutes = max(time - values[entry, _TIMESTAMP], 0.0) / 60
        # Falls from 2 to 0, the value of an unknown entity, in about 900 years.
        out[row, column + N_HALF_LIVES] = max(2 - np.log1p(minutes) / 10, 0.0)
    age = n_rows - values[entry, UPDATE_TIME]
    for index in range(N_HALF_LIVES if entry else 0):
        factor = np.exp2(-age * decays[index])
        weight = factor * values[entry, _WEIGHTS + index]
        # A plain count grows with the stream, so that trees would use it as a clock.
        if index:
            fraction = (
                values[entry, _WEIGHTS] * np.exp2(-age * decays[0]) / values[_OVERALL, _WEIGHTS]
            )
            expected = fraction * values[_OVERALL, _WEIGHTS + index]
            out[row, column + index] = np.log((weight + 1) / (expected + 1))
        else:
            out[row, column] = 2 * weight / (weight + _HALF_SATURATION_COUNT)
        for target in range(n_targets):
            first, output = TARGETS + target * TARGET_WIDTH, start + target * N_TARGET_FEATURES
            center, scale = scaling[target, 1], scaling[target, 2]
            prior, prior_weight = center + scale * out[row, output + 3], _RECENT_PRIOR_WEIGHT
            if not index:
                prior = scaling[target, 0]
                prior_weight = _NUMBER_PRIOR_WEIGHT if is_numeric else _CLASS_PRIOR_WEIGHT
            total = factor * values[entry, first + _SUMS + index] + prior_weight * prior
            mean = total / (weight + prior_weight)
            out[row, output + 3 + index] = _standardize(mean - center, scale)
    for target in range(n_targets):
        first, output = TARGETS + target * TARGET_WIDTH, start + target * N_TARGET_FEATURES
        center, scale = scaling[target, 1], scaling[target, 2]
        if not entry:
            for index in range(N_TARGET_FEATURES):
                out[row, output + index] = _standardize(scaling[target, 0] - center, scale)
            continue
        for index, field in enumerate((_LEVEL, _LAST, _PREVIOUS)):
            # A single class label is too noisy to be given unit variance.
            value = values[entry, first + field] - center
            out[row, output + index] = _standardize(value, scale if is_numeric else 1.0)
    return start + n_targets * N_TARGET_FEATURES


@inlined
def _update_number(
    values: Floats, entry: int, spreads: Floats, slot: int, number: int, value: float
) -> None:
    """Update the entity's mean, and the slot's count and mean of absolute deviations."""
    field = _NUMBERS + 2 * number
    deviation = value - values[entry, field + 1]
    if values[entry, field]:
        spreads[slot, number, 0] += 1
        step = abs(deviation) - spreads[slot, number, 1]
        spreads[slot, number, 1] += step / spreads[slot, number, 0]
    values[entry, field] += 1
    values[entry, field + 1] += deviation / min(values[entry, field], _NUMBER_SPAN)


@inlined
def _update_ratings(
    values: Floats,
    first: int,
    second: int,
    targets: Floats,
    row: int,
    weight: float,
    scaling: Floats,
    is_numeric: bool,
) -> None:
    """Take an Elo step: the difference of ratings explains a number, or a class's log odds."""
    for target in range(len(scaling)):
        field, mean = TARGETS + target * TARGET_WIDTH + _RATING, scaling[target, 0]
        difference = values[first, field] - values[second, field]
        if is_numeric:
            # The logistic function's largest slope, so that both tasks share the step sizes.
            error = (targets[row, target] - mean - difference) / 4
        else:
            error = targets[row, target] - mean / (mean + (1 - mean) * np.exp(-difference))
        for entry, sign in ((first, 1), (second, -1)):
            extra = _EXTRA_RATING_STEP / (1 + values[entry, _ROW_COUNT] / _RATING_STEP_ROWS)
            values[entry, field] += sign * min(weight * (_MIN_RATING_STEP + extra), 2.0) * error


@inlined
def _write_ratings(
    values: Floats,
    entry: int,
    opponent: int,
    is_first: bool,
    scaling: Floats,
    is_numeric: bool,
    out: Matrix,
    row: int,
    column: int,
) -> None:
    """Write the rating, then the difference for the first entity and its size for the second."""
    for target in range(len(scaling)):
        field, scale = TARGETS + target * TARGET_WIDTH + _RATING, scaling[target, 2]
        scale, output = scale if is_numeric else 1.0, column + target * N_RATING_FEATURES
        difference = values[entry, field] - values[opponent, field]
        out[row, output] = _standardize(values[entry, field], scale)
        out[row, output + 1] = _standardize(difference if is_first else abs(difference), scale)


@inlined
def _get_bin_key(key: int, time: float, time_step: int) -> Any:
    """Rounding, unlike truncation, keeps months of unequal length in separate bins."""
    return key * 0x100000001B3 + (int(time) + time_step // 2) // time_step


@inlined
def _find_seasonal_values(
    bins: TableArrays, key: int, time: float, period: int, time_step: int, max_count: int
) -> tuple[float, float]:
    """Return the latest label a multiple of `period` before `time`, and the mean residual."""
    latest, total, count, values = np.nan, 0.0, 0, bins[2]
    n_periods = 0 if np.isnan(time) else _MAX_PERIOD_COUNT
    for multiple in range(1, n_periods + 1):
        entry = find_entry(bins, _get_bin_key(key, time - multiple * period, time_step))
        if entry:
            latest = latest if count else values[entry, _BIN_LABEL] / values[entry, _BIN_COUNT]
            total += values[entry, _BIN_RESIDUAL] / values[entry, _BIN_COUNT]
            count += 1
            if count == max_count:
                break
    return latest, total / max(count, 1)


@inlined
def _update_bins(
    values: Floats,
    entry: int,
    bins: TableArrays,
    key: int,
    time: float,
    periods: Integers,
    time_step: int,
    label: float,
    n_rows: float,
) -> None:
    """Record a label in its time bin, and update the series' mean change over each period."""
    for index in range(len(periods)):
        latest, _ = _find_seasonal_values(bins, key, time, periods[index], time_step, 1)
        if not np.isnan(latest):
            field = TARGETS + TARGET_WIDTH + index
            values[entry, field] += (label - latest - values[entry, field]) / _LEVEL_SPAN
    time_bin, bin_values = insert_entry(bins, _get_bin_key(key, time, time_step)), bins[2]
    bin_values[time_bin, UPDATE_TIME] = n_rows
    bin_values[time_bin, _BIN_COUNT] += 1
    bin_values[time_bin, _BIN_LABEL] += label
    if values[entry, _ROW_COUNT]:
        bin_values[time_bin, _BIN_RESIDUAL] += label - values[entry, TARGETS + _LEVEL]


@inlined
def _write_seasonal_lags(
    values: Floats,
    entry: int,
    bins: TableArrays,
    key: int,
    time: float,
    periods: Integers,
    time_step: int,
    scaling: Floats,
    out: Matrix,
    row: int,
    column: int,
) -> Any:
    """Write each period's features relative to the level, and return the next column."""
    level, scale = values[entry, TARGETS + _LEVEL], scaling[0, 2]
    for index in range(len(periods)):
        latest, residual = _find_seasonal_values(
            bins, key, time, periods[index], time_step, _AVERAGED_PERIOD_COUNT
        )
        if entry and not np.isnan(latest):
            change = values[entry, TARGETS + TARGET_WIDTH + index]
            out[row, column] = _standardize(latest - level, scale)
            out[row, column + 1] = _standardize(latest + change - level, scale)
            out[row, column + 2] = _standardize(residual, scale)
        column += N_PERIOD_FEATURES
    return column
