"""Parsing and formatting one cell, independently of the type that a reader gave it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from string.templatelib import Template
from typing import Any

import numpy as np

from tuner.core.errors import DataRow, InputError, Option
from tuner.core.text import escape_control_characters
from tuner.io.parsing.amounts import BOOLEAN, resolve_amount

# Includes all that `pandas.read_csv` takes as missing, so that both agree on a file.
MISSING_TOKENS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "None", "NaT"}
    | {"NaN", "nan", "-NaN", "-nan", "#N/A", "#N/A N/A", "#NA"}
    | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
    # A spreadsheet's errors, which its own file gives as empty cells.
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# Without case and punctuation. Among words these are categories, so they are not MISSING_TOKENS.
_PLACEHOLDERS = frozenset(
    {"", "missing", "missing value", "unknown", "unk", "undefined", "unspecified", "unavailable"}
    | {"none", "null", "nil", "nan", "na", "n a", "n d", "k a", "blank", "empty", "tbd", "no data"}
    | {f"not {word}" for word in ("available", "applicable", "provided", "reported", "known")}
    | {f"not {word}" for word in ("specified", "recorded", "given", "set", "stated")}
)
# The spellings of (false, true), in lower case.
BOOLEAN_WORDS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("off", "on"))

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer below this.

# A spreadsheet runs text that starts like this, unless an apostrophe comes first.
_FORMULA_START = r"\s*[=+@-]"
ESCAPED_FORMULA = rf"^'({_FORMULA_START})"
_NUMBER_TYPES = (float, int, np.floating, np.integer, np.bool_)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_SECOND = np.timedelta64(1, "s")


def parse_number(text: str) -> float | None:
    """Return the number that the text spells, NaN for a missing cell, or None for a word."""
    if text.strip() in MISSING_TOKENS:
        return math.nan
    try:
        return None if "_" in text else float(text)  # Python alone reads 1_2 as twelve.
    except ValueError:
        return None


def parse_numeric_cell(
    cell: Any, column: str, row: int, unit: str = "", decimal: str = ""
) -> float:
    """Return a numeric column's cell as a float, NaN for a placeholder. `row` counts from 0."""
    number = _parse_cell(cell, unit, decimal)
    if isinstance(number, float):
        return number
    if is_placeholder(format_cell(cell)):
        return math.nan
    raise InputError(
        t"{locate_cell(column, row)} holds {quote_text(format_cell(cell))}, but {number}, "
        t"or leave the column out with {Option('drop')}."
    )


def try_parse_number(cell: Any, unit: str = "", decimal: str = "") -> float | str:
    """Return the number in a cell, NaN if it is missing, or else its text.

    >>> [try_parse_number(cell, decimal=",") for cell in ("1.250", "1,5", "1.5", "TRUE", "red")]
    [1250.0, 1.5, 1.5, 1.0, 'red']
    """
    number = _parse_cell(cell, unit, decimal)
    return number if isinstance(number, float) else format_cell(cell)


def _parse_cell(cell: Any, unit: str, decimal: str) -> float | Template:
    if isinstance(cell, _NUMBER_TYPES):
        return float(cell / _SECOND if isinstance(cell, np.timedelta64) else cell)
    text = unicodedata.normalize("NFKC", format_cell(cell))  # Full-width digits, narrow spaces.
    number = None if decimal == "," and _GROUPED.fullmatch(text) else parse_number(text)
    if number is None and (unit == BOOLEAN or text.lower() in BOOLEAN_WORDS[0]):
        number = parse_boolean(text)
    return resolve_amount(text, unit, decimal) if number is None else float(number)


def parse_boolean(text: str) -> bool | None:
    """Return the boolean that `text` spells, or None.

    >>> [parse_boolean(text) for text in ("TRUE", "n", "1.0", "2")]
    [True, False, True, None]
    """
    if (number := parse_number(text)) is not None:
        return bool(number) if number in (0, 1) else None
    word = text.lower()
    return next((word == words[1] for words in BOOLEAN_WORDS if word in words), None)


def is_placeholder(text: str) -> bool:
    """Return whether the text stands for a missing value where a number is expected."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold())) in _PLACEHOLDERS and (
        any(map(str.isalpha, text)) or not text.strip("-\u2013\u2014.?_ ")
    )


def format_cell(cell: Any) -> str:
    """Return a cell as a text file would hold it.

    >>> [format_cell(cell) for cell in (" red", b"red", 7.0, np.float32(0.1), True, None, math.nan)]
    ['red', 'red', '7', '0.1', 'true', '', '']
    """
    if isinstance(cell, str):
        return unescape_formula(cell).strip()
    if isinstance(cell, bytes):
        return format_cell(cell.decode(errors="backslashreplace"))
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        return _format_float(float(cell))
    text = str(cell)
    return "" if text in MISSING_TOKENS else text


def _format_float(number: float) -> str:
    if number.is_integer():
        return str(int(number))
    if not math.isfinite(number):
        return "" if math.isnan(number) else str(number)
    # pandas hands out a float32 column's 0.1 as 0.10000000149011612.
    as_float32 = np.float32(number)
    return str(as_float32) if float(as_float32) == number else repr(number)


def find_columns(requested: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the index of each requested name, or else of its only case-insensitive match.

    >>> find_columns(["age", "b", "x", "X"], ["AGE", "X"])
    [0, None, None, 1]
    """
    index_by_name = {name: index for index, name in reversed(list(enumerate(names)))}
    index_by_folded_name: dict[str, int | None] = {}
    for name in index_by_name.keys() - set(requested):
        index_by_folded_name[name.casefold()] = (
            None if name.casefold() in index_by_folded_name else index_by_name[name]
        )
    return [
        index_by_name.get(name, index_by_folded_name.get(name.casefold())) for name in requested
    ]


def normalize_column_name(label: Any) -> str:
    """Return a column label as a stripped string: 3 and " 3" are the same column."""
    return unescape_formula(str(label)).strip()


def escape_formula(text: str) -> str:
    """Return the text as a CSV cell that a spreadsheet shows, and does not run.

    >>> escape_formula("=1+1"), escape_formula("-2.5"), unescape_formula(escape_formula("@home"))
    ("'=1+1", '-2.5', '@home')
    """
    return f"'{text}" if re.match(_FORMULA_START, text) and parse_number(text) is None else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text[1:] if text.startswith("'") and re.match(ESCAPED_FORMULA, text) else text


def truncate_text(value: Any, max_length: int = 60) -> str:
    """Return `value` as one line of about `max_length`, with control characters escaped."""
    text = str(value)
    return escape_control_characters(text if len(text) <= max_length else text[:max_length] + "…")


def quote_text(value: Any) -> str:
    """Return a user's text as a message shows it."""
    return f"'{truncate_text(value)}'"


def locate_cell(column: str, row: int) -> Template:
    """Name a cell as a field of an error's template string. `row` counts from 0."""
    return t"Data row {DataRow(row)}, column {quote_text(column)},"
