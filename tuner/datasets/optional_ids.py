"""Parsing an id column that may have missing values."""

import numpy as np
import pandas as pd

from tuner.datasets.events import Ids, parse_ids
from tuner.datasets.schema.series import parse_text_column

NO_ID = ""


def parse_optional_ids(cells: pd.Series, name: str) -> Ids:
    """Return the ids as `parse_ids` does, with NO_ID for a missing one.

    >>> parse_optional_ids(pd.Series([7.0, None]), "id").tolist()
    ['7', '']
    """
    is_missing = np.asarray(parse_text_column(cells).is_null())
    if is_missing.any():
        cells = (
            cells.fillna(0) if cells.dtype.kind == "f" else cells.astype(object).mask(is_missing, 0)
        )
    return np.where(is_missing, NO_ID, parse_ids(cells, name))
