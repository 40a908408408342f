"""Finding a table's entities from its feature columns. The labels play no part."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.entities import MAX_NUMBERS, Entity
from tuner.datasets.schema.series import parse_category_column, parse_number_column

type GroupCodes = NDArray[Any]

# Detection reads the latest so many rows, and needs at least so many.
_MAX_ROW_COUNT, _MIN_ROW_COUNT = 200_000, 200
_MAX_ENTITIES, _MAX_PAIRS = 4, 2
_MAX_CANDIDATES, _MAX_SERIES_COLUMNS = 12, 3
# A column with fewer values is an entity only in a series key.
_MIN_VALUE_COUNT = 12
# With fewer values, frequencies cannot tell integer codes from a quantity.
_MIN_CODE_COUNT = 40
# The minimum fraction of rows whose key has occurred before.
_MIN_ENTITY_RECURRENCE, _MIN_PAIR_RECURRENCE = 0.03, 0.5


class _Key(NamedTuple):
    """A column's values, numbered in order of appearance."""

    codes: GroupCodes
    values: Sequence[Any]


def infer_entities(
    table: pd.DataFrame, columns: Sequence[Column], declared: Mapping[str, Sequence[str]] | None
) -> tuple[Entity, ...]:
    """Return the series key, the single entities, their pairs, and those with several roles.

    `declared` maps each entity's name to its columns, and None detects them.
    """
    if declared == {} or (declared is None and len(table) < _MIN_ROW_COUNT):
        return ()
    table, used = table.iloc[-_MAX_ROW_COUNT:], [column for column in columns if column.is_used]
    indices = {column.name: index for index, column in enumerate(used)}
    time = next((column for column in used if column.is_time), None)
    times = pd.factorize(time.parse_timestamps(table[time.name]).instants)[0] if time else None
    if declared is None:
        keys = _read_candidates(table, used, times)
        series = _find_series_key(keys, times)
        singles = _select_entities(keys, used, series, times)
        roles = list(islice(_iter_roles({i: keys[i] for i in singles}, used), _MAX_PAIRS))
        rated = {index for entity in roles for index in entity.columns}
        singles = [i for rank, i in enumerate(singles) if rank < _MAX_ENTITIES or i in rated]
    else:
        groups = {name: tuple(indices[n] for n in names) for name, names in declared.items()}
        singles = list(dict.fromkeys(index for group in groups.values() for index in group))
        keys = {index: _read_key(table, used[index]) for index in singles}
        series = _find_series_key(keys, times)
        roles = [Entity(group, "roles", name=name) for name, group in groups.items() if group[1:]]
    if not singles:
        return ()
    numbers = {
        index: np.arcsinh(parse_number_column(table[column.name], column).astype(np.float64))
        for index, column in enumerate(used)
        if column.kind == "numeric" and index not in singles
    }
    entities = [Entity(series, "series")] if series else []
    for index in singles:
        if (index,) != series:
            entities.append(Entity((index,), numbers=_select_numbers(keys[index].codes, numbers)))
    pairs = islice((pair for pair in _iter_pairs(keys, singles) if pair != series), _MAX_PAIRS)
    return (*entities, *map(Entity, pairs), *roles)


def _read_key(table: pd.DataFrame, column: Column) -> _Key:
    if column.kind != "numeric":
        return _Key(*parse_category_column(table[column.name], column.spelling))
    numbers = parse_number_column(table[column.name], column)
    return _Key(*pd.factorize(numbers, use_na_sentinel=False))


def _read_candidates(
    table: pd.DataFrame, used: Sequence[Column], times: GroupCodes | None
) -> dict[int, _Key]:
    """Return the categories and integers that recur, other than parts of the date and aliases."""
    keys: dict[int, _Key] = {}
    has_ties = times is not None and _compute_recurrence(times) > 0.5
    for index, column in enumerate(used):
        if not (column.categories or column.hashed):
            continue
        key = _read_key(table, column)
        if len(key.values) < 2 or _compute_recurrence(key.codes) < _MIN_ENTITY_RECURRENCE:
            continue
        if has_ties and _count_groups(times, key.codes) < 1.1 * _count_groups(times):
            continue
        if not any(np.array_equal(key.codes, other.codes) for other in keys.values()):
            keys[index] = key
    return keys


def _find_series_key(keys: Mapping[int, _Key], times: GroupCodes | None) -> tuple[int, ...]:
    """Return the fewest columns whose groups have one row per timestamp, and at many timestamps."""
    if times is None or _compute_recurrence(times) < 0.3:
        return ()
    n_rows, n_times = len(times), _count_groups(times)
    max_series = min(n_rows / 5, 4 * n_rows / n_times)
    candidates = [index for index, key in keys.items() if len(key.values) <= max_series]
    for size in range(1, _MAX_SERIES_COLUMNS + 1):
        for indices in combinations(candidates[:_MAX_CANDIDATES], size):
            if np.prod([len(keys[index].values) for index in indices]) * n_times < 0.99 * n_rows:
                continue
            codes = [keys[index].codes for index in indices]
            # Most combinations already have duplicates among a few rows.
            if _compute_recurrence(*(c[-2000:] for c in (times, *codes))) > 0.01:
                continue
            if _count_groups(*codes) <= max_series and _compute_recurrence(times, *codes) <= 0.01:
                return tuple(sorted(indices))
    return ()


def _select_entities(
    keys: Mapping[int, _Key],
    used: Sequence[Column],
    series: tuple[int, ...],
    times: GroupCodes | None,
) -> list[int]:
    """Return the series' columns, and then the categories and codes with the most values."""
    others = [
        index
        for index in sorted(keys, key=lambda index: -len(keys[index].values))
        if index not in series
        and len(keys[index].values) >= _MIN_VALUE_COUNT
        and _is_nominal(used[index], keys[index], times)
    ]
    return [*series, *others][:_MAX_CANDIDATES]


def _is_nominal(column: Column, key: _Key, times: GroupCodes | None) -> bool:
    """Adjacent values of a quantity are about equally frequent, unless it is rounded."""
    if column.kind != "numeric" or column.likely_codes:
        return True
    order = np.argsort(key.values)[: np.count_nonzero(~np.isnan(key.values))]
    if len(order) < _MIN_CODE_COUNT:
        return False
    # A value counts once per timestamp, since rows that come together often repeat it.
    is_first = (
        True if times is None else ~pd.Index(times * len(key.values) + key.codes).duplicated()
    )
    counts = np.bincount(key.codes, np.broadcast_to(is_first, len(key.codes)))[order]
    if np.mean(np.asarray(key.values)[order][counts >= np.median(counts)] % 5 == 0) > 0.35:
        return False
    differences, sums = np.abs(np.diff(counts)), counts[1:] + counts[:-1]
    # The second term is the chi-squared statistic, which rules out sampling noise.
    return bool(np.median(differences / sums) > 0.2 and np.median(differences**2 / sums) > 1.5)


def _iter_pairs(keys: Mapping[int, _Key], singles: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield the pairs that recur, and that have clearly more groups than either column."""
    for pair in combinations(singles[:_MAX_CANDIDATES], 2):
        first, second = (keys[index] for index in pair)
        n_groups = _count_groups(first.codes, second.codes)
        is_finer = n_groups >= 1.5 * max(len(first.values), len(second.values))
        if is_finer and 1 - n_groups / len(first.codes) >= _MIN_PAIR_RECURRENCE:
            yield tuple(sorted(pair))


def _iter_roles(keys: Mapping[int, _Key], used: Sequence[Column]) -> Iterator[Entity]:
    """Yield disjoint pairs of columns that have the same values, but seldom in the same row."""
    matches = []
    for pair in combinations(sorted(keys), 2):
        (first, second), columns = (keys[index] for index in pair), [used[i] for i in pair]
        is_related = bool(_split_name(columns[0].name) & _split_name(columns[1].name))
        # Unrelated integer codes overlap too.
        if not is_related and any(column.kind == "numeric" or column.digits for column in columns):
            continue
        mapping = pd.Index(first.values).get_indexer(pd.Index(second.values))
        overlap = np.count_nonzero(mapping >= 0) / max(len(first.values), len(second.values))
        if overlap >= 0.5 and np.mean(mapping[second.codes] == first.codes) < 0.2:
            matches.append((is_related, overlap, pair))
    matched: set[int] = set()
    for *_, pair in sorted(matches, reverse=True):
        if matched.isdisjoint(pair):
            matched.update(pair)
            yield Entity(pair, "roles")


def _split_name(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", name)} - {"code"}


def _select_numbers(codes: GroupCodes, numbers: Mapping[int, NDArray[Any]]) -> tuple[int, ...]:
    """Return the columns whose variance the entity explains best, but not entirely."""
    explained = {}
    for index, values in numbers.items():
        is_present = np.isfinite(values)
        groups, values = codes[is_present], values[is_present]
        counts = np.bincount(groups)
        n_repeats = len(values) - np.count_nonzero(counts)
        if n_repeats and (variance := values.var()):
            residuals = values - np.bincount(groups, values)[groups] / counts[groups]
            explained[index] = 1 - np.square(residuals).sum() / n_repeats / variance
    ranked: Iterable[int] = sorted(explained, key=lambda index: -explained[index])
    return tuple(index for index in ranked if 0.1 < explained[index] < 0.95)[:MAX_NUMBERS]


def _count_groups(*codes: Any) -> int:
    def combine(first: GroupCodes, second: GroupCodes) -> GroupCodes:
        return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]

    return len(pd.unique(reduce(combine, codes)))


def _compute_recurrence(*codes: GroupCodes) -> float:
    """Return the fraction of rows whose combination of codes occurs in an earlier row."""
    return 1 - _count_groups(*codes) / len(codes[0])
