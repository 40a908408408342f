"""Reading the id and the label time from the raw rows that an estimator is given."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.delay import Times
from tuner.datasets.events import parse_label_times
from tuner.datasets.schema.rows import as_records
from tuner.features.encoding import Encoding
from tuner.io.parsing.cells import find_columns, normalize_column_name


def find_cells(X: Any, name: str | None) -> NDArray[np.object_] | None:
    """Return a named column of a table or of dicts, or None if the rows lack it."""
    if name is None:
        return None
    records = as_records(X)
    keys = records[0] if records else getattr(X, "columns", ())
    if name not in keys:
        (index,) = find_columns([name], [*map(normalize_column_name, keys)])
        if index is None:
            return None
        name = [*keys][index]
    if records:
        return np.fromiter((record.get(name) for record in records), object, len(records))
    return X[name].to_numpy(object)


def parse_model_label_times(encoding: Encoding | None, cells: Any, name: str) -> Times:
    """Parse label times in the time zone of the encoding's time column."""
    columns = encoding.columns if encoding else ()
    time_column = next((column for column in columns if column.is_time), None)
    return parse_label_times(pd.Series(cells), name, time_column)
