"""Converting between tables and the JSON arrays that the prediction log stores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.delay import NO_TIME, Times
from tuner.io.parsing.cells import format_cell

# The names of a row's input columns, and those of its output columns.
type Layout = list[list[str]]


@dataclass(frozen=True)
class LoggedRows:
    """Each field has one entry for each row. A missing label is None, and its time NaT."""

    ids: NDArray[np.object_]
    times: Times
    model_versions: NDArray[np.int64]
    # The columns of `predict`'s output: "prediction", "probability_LABEL" and so on.
    outputs: pd.DataFrame
    labels: NDArray[np.object_]
    label_times: Times
    # The cells, with no ambiguous number or date. It has no columns unless they were requested.
    inputs: pd.DataFrame

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_labeled(self) -> NDArray[np.bool_]:
        return ~pd.isna(self.labels)


def _to_json_value(cell: Any) -> Any:
    if isinstance(cell, timedelta | np.timedelta64):
        return pd.Timedelta(cell).total_seconds()
    if isinstance(cell, np.number | np.bool_):
        return cell.item()
    return format_cell(cell)


dump_json = json.JSONEncoder(separators=(",", ":"), default=_to_json_value).encode


def to_rows(table: pd.DataFrame) -> list[list[Any]]:
    """Return each row's cells for `dump_json`, with None for a missing one.

    >>> to_rows(pd.DataFrame({"a": [0.1, None], "b": ["007", None]}))
    [[0.1, '007'], [None, None]]
    """
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def load_rows(records: Sequence[Any], layouts: Sequence[Layout]) -> LoggedRows:
    """Convert (id, time, model_version, label, label_time, layout, outputs[, inputs]) records."""
    columns = [*zip(*records, strict=True)] or [()] * 7
    ids, times, versions, labels, label_times, indices, outputs, *inputs = columns
    return LoggedRows(
        np.array(ids, object),
        load_times(times),
        np.array(versions, np.int64),
        _load_table(outputs, indices, [names for _, names in layouts]).infer_objects(),
        np.array(_load_values([label or "null" for label in labels]), object),
        load_times(label_times),
        _load_table(inputs[0], indices, [names for names, _ in layouts])
        if inputs
        else pd.DataFrame(index=range(len(ids))),
    )


def _load_values(texts: Sequence[str]) -> list[Any]:
    return json.loads(f"[{','.join(texts)}]")


def load_times(times: Sequence[int | None]) -> Times:
    return np.array([NO_TIME if time is None else time for time in times], np.int64).view("M8[ns]")


def _load_table(texts: Sequence[str], layouts: Sequence[int], names: list[list[str]]) -> Any:
    """Cells stay objects, since a float column would round large integer codes."""
    parts = [
        pd.DataFrame(_load_values([text for _, text in group]), columns=names[index], dtype=object)
        for index, group in groupby(zip(layouts, texts, strict=True), lambda pair: pair[0])
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
