"""Writing a stream's rows for other tools."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tuner.core.errors import Failure, InputError
from tuner.datasets.stream import Stream
from tuner.io.atomic import write_atomically
from tuner.io.compressed import open_compressor
from tuner.io.npz import write_npz
from tuner.io.parsing.cells import escape_formula
from tuner.io.suffixes import get_format_suffix

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def write_stream(stream: Stream, path: str | os.PathLike[str]) -> None:
    """Write the raw rows and their original labels as .npz, or as CSV or TSV (compressed too)."""
    path = Path(path)
    delimiter = _DELIMITERS.get(get_format_suffix(path))
    if delimiter is None and path.suffix != ".npz":
        raise InputError(f"Cannot tell a format from {path}. End it in .npz, .csv or .tsv.")
    try:
        with write_atomically(path) as temporary_path:
            if delimiter is None:
                codes = np.arange(len(stream)) if stream.is_regression else stream.y
                labels = stream.y if stream.is_regression else stream.classes
                write_npz(stream.X, codes, labels, temporary_path)
            else:
                _write_delimited(stream, temporary_path, delimiter)
    except OSError as error:
        raise Failure(f"Could not write {path}: {error.strerror or error}.") from error


def _write_delimited(stream: Stream, path: Path, delimiter: str) -> None:
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    X = stream.X
    if isinstance(X, np.ndarray):
        X = pd.DataFrame(X, copy=False).add_prefix("x")
    label = stream.selection.target or "label"
    while label in X.columns:
        label += "_"
    table = X.assign(**{label: stream.labels})
    cells = pa.table({escape_formula(name): _to_arrow(column) for name, column in table.items()})
    with path.open("wb") as file, open_compressor(file, path) as output:
        csv.write_csv(cells, output, csv.WriteOptions(delimiter=delimiter))


def _to_arrow(column: pd.Series) -> pa.Array:
    import pyarrow as pa

    if column.dtype.kind not in "biuf":
        column = column.astype("str").map(escape_formula, na_action="ignore")
    return pa.array(column, from_pandas=True)
