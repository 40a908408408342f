"""Normalizing the spellings of a category."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

from tuner.io.parsing.cells import (
    MAX_EXACT_INTEGER,
    MISSING_TOKENS,
    format_cell,
    parse_number,
    try_parse_number,
)
from tuner.io.parsing.dates import is_date

# "exact" merges nothing, and "plain" the differences of typing. "loose" also merges what a reader
# of numbers cannot tell apart: 07 with 7, 3.10 with 3.1, and NA with an empty cell.
Spelling = Literal["exact", "plain", "loose"]

# Sentinels. Cells are stripped, so no category starts with a space.
ANY_NUMBER, ANY_DATE = " number", " date"

_MAX_CODE_LENGTH = 2
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0*$")
_LONG_INTEGER = re.compile(r"-?\d{16,}")


@lru_cache(maxsize=4096)
def normalize_category(text: str, spelling: Spelling) -> str:
    """Return the canonical spelling of a category.

    >>> [normalize_category(text, "plain") for text in ("Red.", "07", "7.0", "3.10", "NA")]
    ['red', '07', '7', '3.10', 'NA']
    >>> [normalize_category(text, "loose") for text in ("Red.", "07", "7.0", "3.10", "NA")]
    ['red', '7', '7', '3.1', '']
    """
    if spelling == "exact":
        return text
    number = parse_number(text)
    if number is None:
        return normalize_word(text)
    if spelling == "plain":
        return text if text.count(".") != 1 else _ZERO_FRACTION.sub("", text)
    if math.isnan(number):
        return ""
    if text.isdecimal():  # Long codes would collide as floats.
        return text.lstrip("0") or "0"
    return str(int(number)) if number.is_integer() else repr(number)


def normalize_open_category(cell: Any, decimal: str = "") -> str:
    """Return a cell's category in an open column, where all numbers are one and all dates another.

    >>> [normalize_open_category(cell) for cell in (None, "$5", "2024-01-31", "Red")]
    ['', ' number', ' date', 'red']
    """
    if not isinstance(number := try_parse_number(cell, decimal=decimal), str):
        return "" if math.isnan(number) else ANY_NUMBER
    text = format_cell(cell)
    return ANY_DATE if is_date(text) else normalize_word(text)


def normalize_word(word: str) -> str:
    """Return a word without the differences of typing: case, a full stop, the form of an accent.

    Short codes keep their case, which may be all that tells them apart.

    >>> [normalize_word(word) for word in ("Basic.", "NO", "Aa", "AA")]
    ['basic', 'no', 'Aa', 'AA']
    """
    word = unicodedata.normalize("NFKC", word)
    folded = word.casefold().removesuffix(".")
    return folded if len(folded) > _MAX_CODE_LENGTH or folded == "no" else word


def has_significant_zeros(text: str) -> bool:
    """Return whether a number is written as only codes and fixed formats are.

    >>> [has_significant_zeros(text) for text in ("01", "1.10", "10", "1.0", "0.5", "1.5e+00")]
    [True, True, False, False, False, False]
    """
    return bool(re.fullmatch(r"[-+]?0\d+|[-+]?\d*\.\d*[1-9]0+", text))


def has_numeric_collision(texts: Iterable[str]) -> bool:
    """Return whether two of these distinct `texts` are numerically equal codes: 3.1 and 3.10."""
    text_by_number: dict[float | None, str] = {}
    present = (text for text in map(str.strip, texts) if text not in MISSING_TOKENS)
    for text in (normalize_category(text, "plain") for text in present):
        other = text_by_number.setdefault(parse_number(text), text)
        if other != text and (has_significant_zeros(text) or has_significant_zeros(other)):
            return True
    return False


def is_long_integer(text: str) -> bool:
    """Return whether the text is an integer that no float holds exactly."""
    return bool(_LONG_INTEGER.fullmatch(text)) and abs(float(text)) >= MAX_EXACT_INTEGER
