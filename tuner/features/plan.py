"""Laying out an encoded row, and choosing the encoders that fill it."""

from collections.abc import Sequence
from typing import Any

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.entities import Entity
from tuner.features.calendar import AgeEncoder, CalendarEncoder
from tuner.features.categories import HashingEncoder, OneHotEncoder
from tuner.features.encoder import Encoder
from tuner.features.entity_keys import EntityKeyEncoder
from tuner.features.layout import FeatureBlock, Switch
from tuner.features.scaling import Scaling
from tuner.features.text import TextEncoder


class EncodingPlan:
    """Scaled numbers, one-hot blocks and spare columns, and after them the optional blocks."""

    def __init__(
        self,
        columns: Sequence[Column],
        n_scaled: int,
        n_spare: int,
        ages: Scaling | None,
        entities: Sequence[Entity],
    ) -> None:
        self.width = n_scaled
        self.encoders: list[Encoder] = []
        self.categories: list[tuple[int, int]] = []
        self.blocks: list[FeatureBlock] = []
        # The raw column of each encoded one after the scaled numbers. Spare ones have none.
        self.sources: list[str | None] = []
        used = [column for column in columns if column.is_used]
        n_one_hot = sum(len(column.categories) for column in used if column.kind == "categorical")
        spare = range(n_scaled + n_one_hot, n_scaled + n_one_hot + n_spare)
        for position, column in enumerate(used):
            if column.kind in ("categorical", "open"):
                self.encoders.append(OneHotEncoder(column, position, self.width, spare))
                self._add_one_hot_block(len(column.categories))
                self._record_sources(column.name, n_scaled)
        self._add_one_hot_block(n_spare)
        self._record_sources(None, n_scaled)
        for position, column in enumerate(used):
            self._add_optional_blocks(column, position)
            self._record_sources(column.name, n_scaled)
        if ages:
            time, dates = get_age_columns(used)
            start = self._add_block("calendar", "numbers", 2 * len(dates))
            self.encoders.append(AgeEncoder(time[0], dates, ages, start))
            self.sources += [date.name for date in dates] * 2
        if entities:
            keys = EntityKeyEncoder(entities, used, self.width)
            self.encoders.append(keys)
            self.blocks += keys.blocks
            self.sources += keys.sources
            self.width = keys.blocks[-1].stop

    def _record_sources(self, name: str | None, n_scaled: int) -> None:
        self.sources += [name] * (self.width - n_scaled - len(self.sources))

    def _add_one_hot_block(self, width: int) -> None:
        if width:
            self.categories.append((self.width, self.width + width))
            self.width += width

    def _add_optional_blocks(self, column: Column, position: int) -> None:
        is_codes = column.kind == "numeric"
        if is_codes and column.categories:
            start = self._add_block("codes", "one-hot", len(column.categories), column.likely_codes)
            self.encoders.append(OneHotEncoder(column, position, start, range(0), "codes"))
        if column.hashed:
            switch: Switch = "codes" if is_codes else "many_values"
            index = self._add_block(switch, "values", 1, column.likely_codes or not is_codes)
            self.encoders.append(HashingEncoder(column, position, index, switch))
        if column.words:
            start = self._add_block("text", "words", column.words)
            self.encoders.append(TextEncoder(column, position, start))
        if column.cycles:
            start = self._add_block("calendar", "numbers", 2 * len(column.cycles))
            keys = [self._add_block("calendar", "key", 1) for _ in column.cycles]
            self.encoders.append(CalendarEncoder(column, position, start, keys[0]))

    def _add_block(self, switch: Switch, kind: Any, width: int, is_on: bool = True) -> int:
        start, self.width = self.width, self.width + width
        self.blocks.append(FeatureBlock(switch, kind, start, self.width, is_on))
        return start


def get_age_columns(columns: Sequence[Column]) -> tuple[list[Column], list[Column]]:
    """Return the time column, if there is one, and the dates whose age it gives."""
    time = [column for column in columns if column.is_time][:1]
    return time, [c for c in columns if time and c.kind == "date" and not c.is_time]
