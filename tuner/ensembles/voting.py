"""Weighted majority votes. Votes have shape (n_experts, n_rows), with the oldest expert first."""

from typing import Any

import numpy as np

from tuner.core.arrays import Codes, Floats
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.codes import count_codes


@inlined
def tally_row(votes: Codes, row: int, weights: Floats, tally: Floats) -> int:
    """Add the votes for `row` to a zeroed `tally`, and return the majority class.

    A tie goes to the class of the newest expert among those that voted for a tied class.
    """
    for expert in range(len(votes)):
        tally[votes[expert, row]] += weights[expert]
    prediction, max_weight = -1, 0.0
    for expert in range(len(votes)):
        if weights[expert] > 0 and tally[votes[expert, row]] >= max_weight:
            prediction = votes[expert, row]
            max_weight = tally[prediction]
    return prediction


@inlined
def clear_tally(votes: Codes, row: int, tally: Floats) -> None:
    for expert in range(len(votes)):
        tally[votes[expert, row]] = 0.0


@compiled()
def compute_majority(votes: Codes, weights: Floats) -> Codes:
    """Return the weighted majority class of each row."""
    predictions = np.empty(votes.shape[1], np.int32)
    tally = np.zeros(count_codes(votes))
    for row in range(len(predictions)):
        predictions[row] = tally_row(votes, row, weights, tally)
        clear_tally(votes, row, tally)
    return predictions


@compiled()
def average_scores(scores: Floats, weights: Floats, out: Any, offset: int) -> None:
    """Write the weighted mean of the experts' `scores` to `out`, from the row `offset`."""
    total = weights.sum()
    for row in range(scores.shape[1]):
        for label in range(scores.shape[2]):
            score = 0.0
            for expert in range(len(scores)):
                score += weights[expert] * scores[expert, row, label]
            out[offset + row, label] = score / total


@inlined
def compute_median(values: Floats, count: int) -> float:
    """Sort the first `count` of `values` in place, and return their median."""
    for end in range(1, count):
        index = end
        while index and values[index - 1] > values[index]:
            values[index - 1], values[index] = values[index], values[index - 1]
            index -= 1
    return (values[(count - 1) // 2] + values[count // 2]) / 2
