"""Detecting rows that are grouped by label, where the previous label predicts the next one."""

from string.templatelib import Template

import numpy as np

from tuner.core.arrays import Codes
from tuner.core.errors import Option
from tuner.io.selection import NO_TIME_COLUMN

# A concatenation of this many files, each sorted by label, is still detected.
_MAX_RUNS_PER_CLASS = 12
# So is a sorted file to which other rows were added, if a class has this fraction in one run.
_MIN_RUN_FRACTION = 0.8
# Shuffled labels must have this many times more runs. A rare class has few in any order.
_MIN_SHUFFLED_RUN_RATIO = 5


def describe_label_grouping(codes: Codes, time: str | None) -> Template | str:
    """Return why the row order is no time order, or "". A negative code is a missing label.

    Autocorrelated labels of a real stream have long runs too, but many for each class.
    """
    y = codes[codes >= 0]
    if time is not None or not len(y):
        return ""
    starts = np.flatnonzero(np.diff(y, prepend=-1))
    class_sizes = np.bincount(y)
    shuffled_run_count = len(y) * (1 - np.square(class_sizes / len(y)).sum())
    if shuffled_run_count < _MIN_SHUFFLED_RUN_RATIO * len(starts):
        return ""
    max_run_lengths, is_present = np.zeros_like(class_sizes), class_sizes > 0
    np.maximum.at(max_run_lengths, y[starts], np.diff(starts, append=len(y)))
    has_few_runs = len(starts) <= _MAX_RUNS_PER_CLASS * is_present.sum()
    fractions = max_run_lengths[is_present] / class_sizes[is_present]
    if not has_few_runs and np.quantile(fractions, 0.25) < _MIN_RUN_FRACTION:
        return ""
    return (
        t"The rows are grouped by label: {len(y):,} rows form {len(starts):,} runs of equal "
        t"labels, and no column gives their time. A stream model would score by repeating the "
        t"previous label. Pass {Option('time', 'COLUMN')} to sort the rows, "
        t"{Option('time', NO_TIME_COLUMN)} if they really arrived in this order, or a stationary "
        t"model such as {Option('model', 'svm')}."
    )
