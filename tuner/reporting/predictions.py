"""Predicted labels as a file's text."""

from collections.abc import Iterable
from functools import lru_cache
from math import isnan
from pathlib import Path

from tuner.core.text import escape_control_characters
from tuner.io.parsing.cells import escape_formula

# A spreadsheet would start another cell at these, whose text might be a formula.
_CSV_SPECIAL_CHARACTERS = frozenset(',;"')


def format_predictions(labels: Iterable[object], path: Path) -> str:
    r"""Return one label per line, and an empty line for None or NaN.

    >>> format_predictions([None, "=1", "a,=1"], Path("labels.csv"))
    '\n\'=1\n"a,=1"\n'
    """

    @lru_cache(maxsize=4096)
    def format_line(label: object) -> str:
        if isinstance(label, float):
            return "\n" if isnan(label) else f"{label}\n"
        text = "" if label is None else escape_formula(escape_control_characters(label))
        if path.suffix.lower() == ".csv" and _CSV_SPECIAL_CHARACTERS.intersection(text):
            text = '"' + text.replace('"', '""') + '"'
        return text + "\n"

    return "".join(map(format_line, labels))
