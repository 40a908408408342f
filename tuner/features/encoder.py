"""The interface of what encodes a column beyond its scaled number."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tuner.core.arrays import Matrix
from tuner.features.layout import Switch

if TYPE_CHECKING:
    import pandas as pd


class Encoder(ABC):
    """Writes into a matrix of zeros. A row gets the same bits by either method."""

    # The raw columns that it reads, and the switch under which it is needed, if any.
    names: tuple[str, ...]
    switch: Switch | None = None

    @abstractmethod
    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None: ...

    @abstractmethod
    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        """Write one row without pandas, whose fixed cost is that of hundreds of cells."""
