"""Encoding what `EntityHistory` reads from a row: its time, its entities' keys and numbers."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.entities import Entity
from tuner.features.categories import OneHotEncoder, hash_category
from tuner.features.encoder import Encoder
from tuner.features.layout import KEY_BITS, KEY_WIDTH, MISSING, TIME_WIDTH, FeatureBlock
from tuner.io.parsing.dates import NO_TIME

if TYPE_CHECKING:
    import pandas as pd

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EntityKeyEncoder(Encoder):
    """Writes the timestamp, if there is one, and then a block for each entity."""

    switch = "entities"

    def __init__(self, entities: Sequence[Entity], used: Sequence[Column], start: int) -> None:
        self._time = next((column for column in used if column.is_time), None)
        self._keys = {index: used[index] for entity in entities for index in entity.columns}
        self._numbers = {index: used[index] for entity in entities for index in entity.numbers}
        # These recognize other spellings of a known category, such as 1 for true.
        self._one_hots = {
            index: OneHotEncoder(column, index, 0, range(0))
            for index, column in self._keys.items()
            if column.kind == "categorical"
        }
        columns = *filter(None, [self._time]), *self._keys.values(), *self._numbers.values()
        self.names = tuple(column.name for column in columns)
        self.blocks: list[FeatureBlock] = []
        # The raw column of each output column. A composite key has that of its last part.
        self.sources: list[str] = []
        if self._time:
            self.sources += [self._time.name] * TIME_WIDTH
            self.blocks.append(FeatureBlock("entities", "time", start, start := start + TIME_WIDTH))
        # The output column of each key and of each number, with the inputs that make it.
        self._key_outputs: list[tuple[int, tuple[int, ...]]] = []
        self._number_outputs: list[tuple[int, int]] = []
        for entity in entities:
            stop, is_shared = start, entity.kind == "roles"
            for indices in zip(entity.columns) if is_shared else [entity.columns]:
                self._key_outputs.append((stop, indices))
                self.sources += [used[indices[-1]].name] * KEY_WIDTH
                stop += KEY_WIDTH
            self._number_outputs += enumerate(entity.numbers, stop)
            self.sources += [used[index].name for index in entity.numbers]
            stop += len(entity.numbers)
            self.blocks.append(FeatureBlock("entities", entity.kind, start, start := stop))

    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None:
        from tuner.datasets.schema.series import factorize_cells, parse_number_column

        hashes = {}
        for index, column in self._keys.items():
            codes, distinct = factorize_cells(table[column.name])
            hashes[index] = self._hash_cells(index, distinct)[codes]
        numbers = {i: parse_number_column(table[c.name], c) for i, c in self._numbers.items()}
        time = self._time
        times = time.parse_timestamps(table[time.name]).instants if time else None
        self._write_values(times, hashes, numbers, out)

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        hashes = {i: self._hash_cells(i, [cells[c.name]]) for i, c in self._keys.items()}
        numbers = {i: c.parse_number(cells[c.name], row) for i, c in self._numbers.items()}
        time = self._time
        times = time.parse_timestamp(cells[time.name], row).instants if time else None
        self._write_values(times, hashes, numbers, out[row : row + 1])

    def _hash_cells(self, index: int, cells: list[Any]) -> Any:
        column, one_hot = self._keys[index], self._one_hots.get(index)
        if one_hot:
            known = map(one_hot.find_index, cells)
            pairs = zip(cells, known, strict=True)
            cells = [cell if i is None else column.categories[i] for cell, i in pairs]
        return np.array([hash_category(cell, column) for cell in cells], np.uint64)

    def _write_values(
        self, times: Any, hashes: Mapping[int, Any], numbers: Mapping[int, Any], out: Matrix
    ) -> None:
        if times is not None:
            days, seconds = divmod(times // 10**6, 86_400)
            start = self.blocks[0].start
            out[:, start], out[:, start + 1] = np.where(times == NO_TIME, MISSING, days), seconds
        for start, indices in self._key_outputs:
            key: Any = 0
            for index in indices:
                key = (key + hashes[index]) * _HASH_MULTIPLIER
            out[:, start], out[:, start + 1] = divmod(key >> (64 - 2 * KEY_BITS), 2**KEY_BITS)
        for column, index in self._number_outputs:
            values = np.asarray(numbers[index], np.float64)
            out[:, column] = np.where(np.isnan(values), MISSING, values.clip(MISSING, -MISSING))
