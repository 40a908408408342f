"""The base class of results, and text output."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.api.arguments import Notify
from tuner.io.atomic import write_atomically
from tuner.reporting.tables import Table, render_tables, to_html

if TYPE_CHECKING:
    import pandas as pd


class TabularResult(ABC):
    """A result that renders as tables in a terminal and in a notebook."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Return what the command prints."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with --json."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row per study, trial, replicate or contender, at full precision."""
        import pandas as pd

        return pd.json_normalize(self._to_records())

    @abstractmethod
    def _to_records(self) -> list[dict[str, Any]]: ...

    def __str__(self) -> str:
        return render_tables(self.tables(), "table").rstrip()

    def _repr_html_(self) -> str:
        return "\n".join(map(to_html, self.tables()))


def write_text(text: str, path: Path, notify: Notify) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    notify(f"Wrote {path}.")
