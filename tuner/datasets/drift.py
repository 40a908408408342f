"""Simulating concept drift in labeled data, by presenting groups of its rows in sequence."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner.core.errors import DataRow, InputError, make_unknown_name_error
from tuner.datasets.assembly import build_stream_from_pair
from tuner.datasets.stream import Stream, make_random_generator
from tuner.io.selection import NO_TIME_COLUMN, Selection

Rows = NDArray[np.intp]


def drift_stream(
    X: Any,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    order: Sequence[Hashable] | None = None,
    blend: int | Sequence[int] = 0,
    shares: Sequence[float] | None = None,
    balance: ArrayLike | None = None,
    replicate: int = 0,
    name: str = "data",
) -> Stream:
    """Return a stream in which groups of rows follow each other. No row appears twice.

    A *segment* is a shuffled run of one group's rows. The drift is abrupt by default, recurring
    if `order` repeats a group, and gradual with a `blend`.

    Parameters
    ----------
    X : array or DataFrame of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The labels.
    groups : array-like of shape (n_rows,)
        Each row's group, such as a site, a season or a kind of object.
    order : sequence of length n_segments, optional
        The group of each segment. By default every group comes once, in sorted order.
    blend : int or sequence of length n_segments - 1, default 0
        The number of transition rows between two segments. Within a transition, the probability
        of drawing from the old group falls linearly from 1 to 0. Transitions are drawn first, and
        the segments take the remaining rows.
    shares : sequence of length n_segments, optional
        Positive weights, in proportion to which the segments of one group divide its rows.
        By default they are equal.
    balance : array-like of shape (n_rows,), optional
        Each row's stratum, such as its label. Every stratum of every group is undersampled to the
        size of the smallest.
    replicate : int, default 0
        The random seed.
    name : str, default "data"
        The name of the stream, and of its studies.

    Returns
    -------
    Stream
        The reordered rows. Its `changes` are the row indices at which each drift starts.

    Examples
    --------
    >>> import numpy as np
    >>> import tuner
    >>> X, y = np.arange(12.0).reshape(-1, 1), ["yes", "no"] * 6
    >>> site = ["north"] * 8 + ["south"] * 4
    >>> tuner.drift_stream(X, y, site).changes
    (8,)
    >>> tuner.drift_stream(X, y, site, order=["north", "south", "north"], shares=[3, 1, 1]).changes
    (6, 10)
    """
    source = build_stream_from_pair(name, X, y, Selection(time=NO_TIME_COLUMN))
    if source.unlabeled:
        n_missing = len(source.unlabeled.X)
        raise InputError(f"The label is missing in {n_missing:,} rows. Leave those rows out.")
    group_of_row = _validate_row_values("groups", groups, len(source))
    strata = None if balance is None else _validate_row_values("balance", balance, len(source))
    segment_groups = _validate_order(order, np.unique(group_of_row).tolist())
    rng = make_random_generator(replicate)

    unused = {
        group: rng.permutation(np.flatnonzero(group_of_row == group))
        for group in dict.fromkeys(segment_groups)
    }
    blends = [
        _draw_blend(unused, old, new, size, rng)
        for (old, new), size in zip(
            pairwise(segment_groups), _validate_blend_sizes(blend, segment_groups), strict=True
        )
    ]
    segments = _split_segments(
        _stratify_groups(unused, strata), segment_groups, _validate_weights(shares, segment_groups)
    )

    parts, changes = [rng.permutation(segments[0])], []
    for blended, segment in zip(blends, segments[1:], strict=True):
        changes.append(sum(map(len, parts)))
        parts += [blended, rng.permutation(segment)]
    return source.select(np.concatenate(parts), tuple(changes))


def _validate_row_values(name: str, values: ArrayLike, n_rows: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (n_rows,):
        raise InputError(
            f"{name} has shape {array.shape}, but X has {n_rows:,} rows. Give one value a row."
        )
    is_missing = (array != array) | np.equal(array, np.array(None))
    if is_missing.any():
        row = DataRow(int(is_missing.argmax()))
        raise InputError(t"{name} is missing in row {row}. Give every row one.")
    return array


def _validate_order(order: Sequence[Hashable] | None, groups: list[Hashable]) -> list[Hashable]:
    segment_groups = groups if order is None else list(order)
    for group in segment_groups:
        if group not in groups:
            raise make_unknown_name_error("group", str(group), map(repr, groups))
    if len(set(segment_groups)) < 2:
        raise InputError(
            f"The segments are {segment_groups}, but a drift needs two groups. Add one."
        )
    return segment_groups


def _validate_blend_sizes(blend: int | Sequence[int], segment_groups: list[Hashable]) -> list[int]:
    n_changes = len(segment_groups) - 1
    sizes = np.full(n_changes, blend) if np.ndim(blend) == 0 else np.asarray(blend)
    if sizes.shape != (n_changes,) or sizes.dtype.kind not in "iu" or (sizes < 0).any():
        raise InputError(
            f"blend={blend!r} must be a number of rows from 0 up. "
            f"Give one number, or one for each of the {n_changes} changes."
        )
    return sizes.tolist()


def _validate_weights(
    shares: Sequence[float] | None, segment_groups: list[Hashable]
) -> NDArray[np.float64]:
    weights = (
        np.ones(len(segment_groups)) if shares is None else np.asarray(shares, dtype=np.float64)
    )
    if weights.shape != (len(segment_groups),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(
            f"shares={shares!r} must be positive numbers. "
            f"Give one for each of the {len(segment_groups)} segments."
        )
    return weights


def _draw_blend(
    unused: dict[Hashable, Rows], old: Hashable, new: Hashable, size: int, rng: np.random.Generator
) -> Rows:
    """Return a blend's rows, and remove them from `unused`."""
    from_old = rng.random(size) < np.linspace(1, 0, size)
    rows = np.empty(size, dtype=np.intp)
    for group, mask in ((old, from_old), (new, ~from_old)):
        count = np.count_nonzero(mask)
        if count >= len(unused[group]):
            raise InputError(
                f"A blend of {size:,} rows uses up group {group!r}, which has "
                f"{len(unused[group]):,} rows left. Use a shorter blend."
            )
        rows[mask], unused[group] = np.split(unused[group], [count])
    return rows


def _stratify_groups(
    unused: dict[Hashable, Rows], strata: NDArray[Any] | None
) -> dict[Hashable, list[Rows]]:
    """Return the rows that each group gives its segments, as one array for each stratum."""
    if strata is None:
        return {group: [rows] for group, rows in unused.items()}
    cells = {
        group: [rows[strata[rows] == stratum] for stratum in np.unique(strata[rows])]
        for group, rows in unused.items()
    }
    min_size = min(len(cell) for group in cells.values() for cell in group)
    return {group: [cell[:min_size] for cell in cells[group]] for group in cells}


def _split_segments(
    strata_by_group: dict[Hashable, list[Rows]],
    segment_groups: list[Hashable],
    weights: NDArray[np.float64],
) -> list[Rows]:
    """Return each segment's rows: its fraction of every stratum of its group."""
    segments = []
    for index, group in enumerate(segment_groups):
        group_weights = weights * [other == group for other in segment_groups]
        start = group_weights[:index].sum() / group_weights.sum()
        stop = group_weights[: index + 1].sum() / group_weights.sum()
        parts = [
            cell[round(start * len(cell)) : round(stop * len(cell))]
            for cell in strata_by_group[group]
        ]
        if not any(map(len, parts)):
            raise InputError(
                f"Group {group!r} has too few rows to give segment {index + 1} any. "
                "Use fewer segments or more even shares."
            )
        segments.append(np.concatenate(parts))
    return segments
