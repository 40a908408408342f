"""Selection of the default metric from the class balance."""

from collections.abc import Sequence
from string.templatelib import Template

import numpy as np

from tuner.core.errors import Option
from tuner.evaluation.problem import Problem
from tuner.storage.studies import Study

# Above this ratio of the largest class to the smallest, accuracy rewards ignoring the smallest.
MAX_BALANCED_RATIO = 2
# Among more than two classes, one with fewer rows does not affect the choice.
MIN_CLASS_ROWS = 10


def choose_default_metric(
    problem: Problem, continued: Sequence[Study]
) -> tuple[str, Template | str]:
    """Return the metric, and a notice if class imbalance determined it.

    Continued studies keep their metric. Built-in streams keep accuracy, as in published results.
    """
    if continued:
        return continued[0].settings.protocol.metric, ""
    if problem.stream.is_regression:
        return problem.protocol.metric, ""
    y, search_rows = problem.stream.y[: problem.searched.stop], problem.searched
    counts = np.bincount(y[search_rows.start :], minlength=y.max() + 1)
    is_binary = len(counts) == 2
    codes = np.flatnonzero(counts >= (1 if is_binary else MIN_CLASS_ROWS))
    rarest = min(codes, key=counts.__getitem__, default=counts.argmax())
    if problem.stream.kind != "user" or counts.max() <= MAX_BALANCED_RATIO * counts[rarest]:
        return problem.protocol.metric, ""
    # With two classes a threshold makes the predicted class useful. With more, the metric must.
    metric, description = (
        ("average-precision", "average precision, with the threshold set for F-measure")
        if is_binary
        else ("f-measure", "the macro-averaged F-measure")
    )
    return metric, (
        t"Class {problem.stream.classes[rarest]} has only {counts[rarest] / counts.sum():.1%} of "
        t"the searched rows, so the search is tuned for {description}. "
        t"{Option('metric')} chooses another."
    )
