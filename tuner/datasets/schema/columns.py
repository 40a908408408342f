"""The schema entry of one column: its kind, and how its cells are parsed."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tuner.datasets.schema.spelling import Spelling
from tuner.io.parsing.cells import parse_numeric_cell, try_parse_number
from tuner.io.parsing.dates import DAY, NO_TIME, Cycle, Microseconds, parse_cell
from tuner.io.parsing.time_zones import NAIVE, PER_ROW, Timestamps, get_zone, localize

if TYPE_CHECKING:
    import pandas as pd

# An "open" column has been constant or empty so far, and accepts both numbers and text.
# "many values" is a high-cardinality column, and "set aside" an excluded one.
ColumnKind = Literal["numeric", "categorical", "open", "date", "many values", "text", "set aside"]


@dataclass(frozen=True)
class Column:
    """How a column is parsed and encoded. The fields are stored; the defaults are format 1's."""

    name: str
    kind: ColumnKind
    # Of a categorical column, or of a numeric one that holds a few integer codes.
    categories: tuple[str, ...] = ()
    # Why the column is excluded.
    reason: str = ""
    spelling: Spelling = "loose"
    # The constant value of an open column.
    usual: str = ""
    # Of numbers: the symbol or `BOOLEAN`, and the source's decimal mark if it showed one.
    unit: str = ""
    decimal: str = ""
    # Whether its values are hashed, as high-cardinality categories or codes.
    hashed: bool = False
    # Whether a numeric column's name or values suggest that they are codes.
    likely_codes: bool = False
    # The length to which integer codes are padded with zeros: 1 if it varies, 0 if there are none.
    digits: int = 0
    # The maximum number of words that are encoded per cell.
    words: int = 0
    # Of dates. A `trend` is the date itself, as a number.
    day_first: bool | None = None
    is_time: bool = False
    cycles: tuple[Cycle, ...] = ()
    trend: bool = False
    # See `time_zones`. Empty in formats 1 and 2, which convert every offset to UTC.
    time_zone: str = ""

    def __post_init__(self) -> None:
        if self.kind != "numeric" and (self.kind == "categorical") != bool(self.categories):
            raise ValueError(f"column {self.name!r} must list categories only if it is categorical")
        if self.words < 0:
            raise ValueError(f"column {self.name!r} cannot have fewer than 0 words")
        if self.time_zone not in ("", NAIVE, PER_ROW):
            get_zone(self.time_zone)

    @property
    def is_used(self) -> bool:
        return self.kind != "set aside"

    @property
    def is_scaled(self) -> bool:
        """Whether the column is imputed and scaled as a number."""
        return self.kind in ("numeric", "open") or self.trend

    def parse_timestamp(self, cell: Any, row: int) -> Timestamps[int]:
        """Parse one cell of a date column. `row` counts from 0."""
        wall_clock, offset = parse_cell(cell, self.name, row, self.day_first)
        return localize(wall_clock, offset, self.time_zone or "UTC", self.name, row)

    def parse_timestamps(self, cells: pd.Series) -> Timestamps[Microseconds]:
        """Parse all cells of a date column."""
        from tuner.io.parsing.date_arrays import parse_column

        wall_clock, offsets = parse_column(cells, self.name, self.day_first)
        return localize(wall_clock, offsets, self.time_zone or "UTC", self.name)

    def parse_number(self, cell: Any, row: int) -> float:
        """Return a scaled column's cell as a number, NaN if it has none. `row` counts from 0."""
        if self.trend:
            time = self.parse_timestamp(cell, row).instants
            return math.nan if time == NO_TIME else time / DAY
        if self.kind == "open":
            number = try_parse_number(cell, self.unit, self.decimal)
            return math.nan if isinstance(number, str) else number
        return parse_numeric_cell(cell, self.name, row, self.unit, self.decimal)
