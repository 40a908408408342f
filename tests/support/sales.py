"""One small table, which the tests of the readers save in every way."""

import numpy as np
import pandas as pd

from tuner.datasets.table_loading import read_frame
from tuner.features.encoding import Encoding
from tuner.io.selection import Selection
from tuner.io.sources import open_table

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "amount": RNG.normal(0, 2000, 60).round(2),
        "visits": RNG.integers(0, 9, 60),
        "city": RNG.choice(["Zürich", "New York", "Lyon"], 60),
        "churned": RNG.choice(["yes", "no"], 60),
    }
)
CLEAN = SALES.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines()


def join_lines(*parts):
    return "\n".join(parts) + "\n"


def get_labels(stream):
    return stream.classes[stream.y].tolist()


def fit_encoding(stream):
    return Encoding.from_stream(stream, "standard")


def read_raw_cells(path, contents=None, target=None, **options):
    """Return a file's columns as its reader hands them over, with None for missing cells."""
    if contents is not None:
        path.write_bytes(contents.encode())
    selection = Selection.from_options(**options)
    with open_table(path, selection) as table:
        frame = read_frame(table, selection, target).astype(object)
    return frame.where(frame.notna(), None).to_dict("list")
