"""One-vs-one training and prediction: a decision function per pair of classes."""

from typing import Any

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.kernels.compilation import LANES, compiled
from tuner.kernels.simd import broadcast, exp, fma, load, store, view_matrix
from tuner.learners.codes import count_codes
from tuner.learners.svm.rbf_kernel import Panels, SparseRows, compute_rbf_kernel, take_rows
from tuner.learners.svm.solver import pad_to_vector_width, solve_dual

# (vectors, slots, classes, starts, coefficients, biases); Numba types a plain tuple fastest.
# Class i's vectors are starts[i]:starts[i + 1]. As in libsvm, coefficients has a row for each of
# the other classes, and pairs run (0, 1), (0, 2), …, (1, 2), …, positive for the first class.
Model = tuple[SparseRows, Any, Codes, Any, Floats, Floats]


# The log odds at a margin of 1, before calibration.
_LOG_ODDS_PER_MARGIN = 2.0


# Reference counting on this many arrays would take a tenth of a small model's time.
@compiled(_nrt=False, error_model="numpy")
def predict_one_vs_one(
    model: Model,
    panels: Panels,
    gamma: float,
    class_ranks: Any,
    workspace: Any,
    outputs: Any,
    index: int,
) -> None:
    """Write expert `index`'s row of `outputs`, which is (votes, scores).

    The class with the most pairwise wins is predicted; ties go to the lowest of `class_ranks`, or
    of the codes if that is empty. If `scores` has columns, it gets the pairwise coupling of Price
    et al. (1995). `workspace` is (buffer, cursors): n_vectors + 2 n_classes rows of the panel
    width, and n_vectors integers.
    """
    vectors, _, classes, starts, coefficients, biases = model
    (buffer, cursors), width = workspace, panels.shape[2]
    votes, scores = outputs[0][index], outputs[1][index]
    kernel = view_matrix(buffer, 0, starts[-1], width)
    wins = view_matrix(buffer, kernel.size, len(classes), width)
    odds_against = view_matrix(buffer, kernel.size + wins.size, len(classes), width)
    for panel in range(len(panels)):
        compute_rbf_kernel(vectors, panels[panel], gamma, kernel, cursors)
        for offset in range(0, wins.size, LANES):
            store(wins, offset, broadcast(0, LANES))
            store(odds_against, offset, broadcast(0, LANES))
        pair = 0
        for positive in range(len(classes)):
            for negative in range(positive + 1, len(classes)):
                for lane in range(0, width, LANES):
                    margins = broadcast(biases[pair], LANES)
                    for i, j in ((positive, negative - 1), (negative, positive)):
                        for vector in range(starts[i], starts[i + 1]):
                            kernel_values = load(kernel, vector * width + lane, LANES)
                            margins = fma(kernel_values, coefficients[j, vector], margins)
                    for i, is_win in ((positive, margins > 0.0), (negative, 1.0 - (margins > 0.0))):
                        offset = i * width + lane
                        store(wins, offset, load(wins, offset, LANES) + is_win)
                    if scores.shape[1]:
                        odds = exp(margins * _LOG_ODDS_PER_MARGIN)
                        for i, addend in ((positive, 1.0 / odds), (negative, odds)):
                            offset = i * width + lane
                            store(odds_against, offset, load(odds_against, offset, LANES) + addend)
                pair += 1
        for lane in range(min(width, len(votes) - panel * width)):
            winner, row = 0, panel * width + lane
            for candidate in range(1, len(classes)):
                win_difference = wins[candidate, lane] - wins[winner, lane]
                code, winner_code = classes[candidate], classes[winner]
                is_ranked = max(code, winner_code) < len(class_ranks)
                wins_tie = is_ranked and class_ranks[code] < class_ranks[winner_code]
                if win_difference > 0 or (win_difference == 0 and wins_tie):
                    winner = candidate
            votes[row] = classes[winner]
            normalizer, n_scores = 0.0, len(classes) if scores.shape[1] else 0
            for i in range(n_scores):
                normalizer += 1 / (1.0 + odds_against[i, lane])
            for i in range(n_scores):
                scores[row, classes[i]] = 1 / (1.0 + odds_against[i, lane]) / normalizer


@compiled()
def fit_one_vs_one(
    rows: SparseRows,
    labels: Codes,
    gram: Matrix,
    upper_bounds: Floats,
    previous: Model,
    is_new: Any,
) -> Model:
    """Train on the slots whose `upper_bounds` (C × sample weight) are positive.

    The solver is warm-started from `previous`, except in the slots that `is_new` marks.
    """
    classes, starts, slots = _group_by_class(labels, upper_bounds)
    n_classes = len(classes)
    coefficients = _build_warm_start(previous, classes, len(upper_bounds), is_new)
    biases = np.empty(n_classes * (n_classes - 1) // 2)
    pair = 0
    for positive in range(n_classes):
        for negative in range(positive + 1, n_classes):
            biases[pair] = _solve_pair(
                gram,
                upper_bounds,
                slots[starts[positive] : starts[positive + 1]],
                slots[starts[negative] : starts[negative + 1]],
                coefficients[negative - 1],
                coefficients[positive],
            )
            pair += 1

    n_vectors = 0
    vector_starts = np.zeros(n_classes + 1, np.int64)
    support_coefficients = np.empty((n_classes - 1, len(slots)))
    for i in range(n_classes):
        for slot in slots[starts[i] : starts[i + 1]]:
            is_support_vector = False
            for j in range(n_classes - 1):
                support_coefficients[j, n_vectors] = coefficients[j, slot]
                is_support_vector |= coefficients[j, slot] != 0
            slots[n_vectors] = slot
            n_vectors += is_support_vector
        vector_starts[i + 1] = n_vectors
    slots, support_coefficients = slots[:n_vectors], support_coefficients[:, :n_vectors].copy()
    return take_rows(rows, slots), slots, classes, vector_starts, support_coefficients, biases


@compiled()
def _group_by_class(labels: Codes, upper_bounds: Floats) -> tuple[Codes, Any, Any]:
    """Return the classes present, each one's offset into the slots, and the grouped slots."""
    cursors = np.zeros(count_codes(labels), np.int64)
    for slot in range(len(upper_bounds)):
        cursors[labels[slot]] += upper_bounds[slot] > 0
    classes, starts = np.empty(len(cursors), np.int32), np.zeros(len(cursors) + 1, np.int64)
    n_classes = 0
    for code in range(len(cursors)):
        if cursors[code]:
            classes[n_classes] = code
            starts[n_classes + 1] = starts[n_classes] + cursors[code]
            cursors[code] = starts[n_classes]
            n_classes += 1
    slots = np.empty(starts[n_classes], np.int64)
    for slot in range(len(upper_bounds)):
        if upper_bounds[slot] > 0:
            slots[cursors[labels[slot]]] = slot
            cursors[labels[slot]] += 1
    return classes[:n_classes], starts[: n_classes + 1], slots


@compiled()
def _build_warm_start(previous: Model, classes: Codes, n_slots: int, is_new: Any) -> Floats:
    """Scatter the coefficients of `previous` to their slots; all zero if the classes differ."""
    _, slots, previous_classes, _, previous_coefficients, _ = previous
    coefficients = np.zeros((len(classes) - 1, n_slots))
    has_same_classes = len(previous_classes) == len(classes)
    for i in range(min(len(classes), len(previous_classes))):
        has_same_classes &= classes[i] == previous_classes[i]
    if has_same_classes:
        for j in range(len(coefficients)):
            for vector, slot in enumerate(slots):
                if slot < n_slots and not is_new[slot]:
                    coefficients[j, slot] = previous_coefficients[j, vector]
    return coefficients


@compiled()
def _solve_pair(
    gram: Matrix,
    upper_bounds: Floats,
    positive_slots: Any,
    negative_slots: Any,
    positive_dual: Floats,
    negative_dual: Floats,
) -> float:
    """Optimize the coefficients of one pair of classes in place, and return the bias."""
    n_positive = len(positive_slots)
    size = n_positive + len(negative_slots)
    slots = np.empty(size, np.int64)
    for row in range(size):
        slots[row] = positive_slots[row] if row < n_positive else negative_slots[row - n_positive]
    # Masking a few slots of other classes is cheaper than copying the pair's submatrix.
    uses_full_gram = 2 * size > len(upper_bounds)
    if not uses_full_gram:
        submatrix = np.zeros((size, pad_to_vector_width(size)), np.float32)
        for row in range(size):
            kernel_row = gram[slots[row]]
            for column in range(size):
                submatrix[row, column] = kernel_row[np.uint64(slots[column])]
        gram = submatrix
    bounds = np.zeros(pad_to_vector_width(len(upper_bounds) if uses_full_gram else size))
    coefficients = np.zeros(len(bounds))
    for row, slot in enumerate(slots):
        index, is_positive = slot if uses_full_gram else row, row < n_positive
        bounds[index] = upper_bounds[slot] if is_positive else -upper_bounds[slot]
        coefficients[index] = positive_dual[slot] if is_positive else negative_dual[slot]
    bias = solve_dual(gram, bounds, coefficients, bounds[:0], 0.0)
    for row, slot in enumerate(slots):
        dual = positive_dual if row < n_positive else negative_dual
        dual[slot] = coefficients[slot if uses_full_gram else row]
    return bias
