"""Shapley values as a linear function of a model's outputs on coalitions of columns."""

from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tuner.core.arrays import Floats

# Model evaluations for each explained row. A wide table takes more: two permutations.
EVALUATION_BUDGET = 192
MIN_EXACT_REFERENCES, MAX_REFERENCES = 6, 16


class ShapleyDesign(NamedTuple):
    """Coalition i takes the columns of `members[i]` from the row, and the rest from a reference.

    With outputs taken relative to the row's own, the contributions are `outputs @ weights -
    reference_outputs @ reference_weights`. They add up to its output minus the references' mean.
    """

    # Shapes (n_coalitions, n_columns) and (n_coalitions,), without the empty and the full one.
    members: NDArray[np.bool_]
    references: NDArray[np.intp]
    # Shapes (n_coalitions, n_columns) and (n_references, n_columns).
    weights: csr_array
    reference_weights: Floats


def build_design(n_columns: int, max_references: int) -> ShapleyDesign:
    """Return all coalitions if the budget allows, and otherwise antithetic permutations."""
    max_references = min(max_references, MAX_REFERENCES)
    n_references = EVALUATION_BUDGET // max(1, 2**n_columns - 2)
    if n_references >= min(MIN_EXACT_REFERENCES, max_references):
        return _build_exact_design(n_columns, min(n_references, max_references))
    n_pairs = max(1, round(EVALUATION_BUDGET / (2 * n_columns)))
    n_references = min(n_pairs, max_references)
    return _build_sampled_design(n_columns, n_references, n_pairs // n_references)


def _build_exact_design(n_columns: int, n_references: int) -> ShapleyDesign:
    members = (np.arange(1, 2**n_columns - 1)[:, None] >> np.arange(n_columns) & 1).astype(bool)
    sizes = members.sum(axis=1, keepdims=True)
    # The probability that a permutation puts a given set of `size` others before a column.
    by_size = np.array([1 / (n_columns * comb(n_columns - 1, size)) for size in range(n_columns)])
    weights = np.where(members, by_size[sizes - 1], -by_size[sizes]) / n_references
    return ShapleyDesign(
        np.tile(members, (n_references, 1)),
        np.arange(n_references).repeat(len(members)),
        csr_array(np.tile(weights, (n_references, 1))),
        np.full((n_references, n_columns), 1 / n_columns / n_references),
    )


def _build_sampled_design(n_columns: int, n_references: int, n_repeats: int) -> ShapleyDesign:
    """A permutation and its reverse share a reference, which makes pairwise interactions exact."""
    random = np.random.default_rng(0)
    orders = random.permuted(np.tile(np.arange(n_columns), (n_references * n_repeats, 1)), axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    references, share = np.arange(len(orders)) % n_references, 1 / len(orders)
    members = orders.argsort(axis=1)[:, None, :] < np.arange(1, n_columns)[:, None]
    members = members.reshape(-1, n_columns)
    # A coalition's output counts for the column that joined last, and against the next one.
    columns = np.concatenate([orders[:, :-1].ravel(), orders[:, 1:].ravel()])
    entries = np.repeat([share, -share], len(members)), (np.tile(range(len(members)), 2), columns)
    reference_weights = np.zeros((n_references, n_columns))
    np.add.at(reference_weights, (references, orders[:, 0]), share)
    return ShapleyDesign(
        members,
        references.repeat(n_columns - 1),
        csr_array(entries, members.shape),
        reference_weights,
    )


def select_references(effects: Floats, count: int) -> NDArray[np.intp]:
    """Return `count` distinct rows of `effects` whose mean is close to that of all rows.

    >>> select_references(np.array([[0.0], [1.0], [2.0], [9.0]]), 1).tolist()
    [2]
    """
    deviations, chosen = effects - effects.mean(axis=0), list[int]()
    for step in range(4 * count):  # Greedy herding, and then three passes of replacements.
        if step >= count:
            del chosen[0]
        errors = np.square(deviations + deviations[chosen].sum(axis=0)).sum(axis=1)
        errors[chosen] = np.inf
        chosen.append(int(errors.argmin()))
    return np.array(chosen)
