"""The recurring entities of a table, such as customers, stores or teams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.datasets.schema.columns import Column
from tuner.io.parsing.cells import truncate_text

MAX_NUMBERS = 2


@dataclass(frozen=True)
class Entity:
    """Columns are given by their index among the used columns, so that renaming them is free."""

    columns: tuple[int, ...]
    # The columns of an "entity" form one key together, and so do those of a "series", which has one
    # row per timestamp. Each column of "roles" holds a key of the same entities.
    kind: Literal["entity", "series", "roles"] = "entity"
    # The numeric columns that are compared with the entity's mean.
    numbers: tuple[int, ...] = ()
    name: str = ""

    def is_valid(self, used: Sequence[Column]) -> bool:
        return (
            len(self.columns) > (self.kind == "roles")
            and len(self.numbers) <= MAX_NUMBERS * (self.kind != "roles")
            and all(0 <= index < len(used) for index in self.columns + self.numbers)
        )

    def format(self, used: Sequence[Column]) -> str:
        names = [truncate_text(used[index].name) for index in self.columns]
        if self.kind == "roles":
            label = f"{truncate_text(self.name)} in " if self.name else ""
            return label + " or ".join(names) + " (rated)" * (len(names) == 2)
        return " × ".join(names) + " (series)" * (self.kind == "series")
