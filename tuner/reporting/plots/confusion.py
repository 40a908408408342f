"""The confusion matrix as a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tuner.reporting.measures import MAX_MATRIX_CLASSES, NO_PREDICTION_LABEL, argsort_labels
from tuner.reporting.plots.canvas import (
    NARROW,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    create_figure,
    sanitize_label,
)

# The digits that fit across the matrix, with a space after each count.
_MAX_CHARACTERS = 40


def plot_confusion_matrix(confusion: ArrayLike, labels: Sequence[object]) -> Figure:
    """Plot a confusion matrix, shaded by row-normalized count. Rare classes may be pooled."""
    counts, row_names, column_names = _pool_rare_classes(np.asarray(confusion), labels)
    fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    figure, axes = create_figure(3.3, "Predicted class", "True class", NARROW)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    rotation: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(column_names) * (1 + max(map(len, column_names))) > _MAX_CHARACTERS * 0.8
    axes.set_xticks(range(len(column_names)), column_names, **(rotation if is_crowded else {}))
    axes.set_yticks(range(len(row_names)), row_names)
    cell_width = (_MAX_CHARACTERS - max(map(len, row_names))) / len(column_names)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if fractions[row, column] > 0.55 else TEXT_COLOR
        # A count that is too long for its cell leaves only the shade.
        if len(text := f"{counts[row, column]:,}") <= cell_width:
            style: dict[str, Any] = {"size": SMALL_FONT_SIZE, "color": color, "in_layout": False}
            axes.text(column, row, text, ha="center", va="center", **style)
    return figure


def _pool_rare_classes(
    counts: np.ndarray, labels: Sequence[object]
) -> tuple[np.ndarray, list[str], list[str]]:
    """Sort the classes by label and pool all but the most frequent; return names for both axes."""
    most_frequent = set(
        np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_MATRIX_CLASSES].tolist()
    )
    kept = [code for code in argsort_labels(labels) if code in most_frequent]
    names = [sanitize_label(labels[code], 12) for code in kept]
    if len(kept) < len(labels):
        names.append(f"({len(labels) - len(kept):,} more)")
    pooled_indices = np.full(len(labels), len(kept))
    pooled_indices[kept] = range(len(kept))
    pooled = np.zeros((len(names), len(names) + 1), np.int64)
    np.add.at(pooled, np.ix_(pooled_indices, np.append(pooled_indices, -1)), counts)
    if pooled[:, -1].any():
        return pooled, names, [*names, NO_PREDICTION_LABEL]
    return pooled[:, :-1], names, names
