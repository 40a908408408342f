"""Schema inference: the kind of each column, from its values."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tuner.core import limits
from tuner.core.errors import InputError, Option
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.date_columns import (
    ParsedDates,
    build_date_column,
    find_date_columns,
    is_constant,
)
from tuner.datasets.schema.integer_columns import (
    MIN_INFERENCE_ROWS,
    UNNAMED_INDEX_COLUMN,
    infer_integer_column,
    mark_code_columns,
)
from tuner.datasets.schema.precision import is_integral
from tuner.datasets.schema.series import (
    MAX_WRITTEN_CODES,
    cast_numbers,
    factorize_cells,
    has_collections,
    has_number_type,
    parse_number_column,
    parse_text_column,
    sample_texts,
)
from tuner.datasets.schema.spelling import (
    ANY_DATE,
    ANY_NUMBER,
    Spelling,
    has_numeric_collision,
    is_long_integer,
    normalize_category,
    normalize_open_category,
)
from tuner.io.parsing.amounts import (
    BOOLEAN,
    PERCENT,
    SECONDS,
    infer_number_format,
    parse_amount,
    parse_duration,
)
from tuner.io.parsing.cells import (
    MAX_EXACT_INTEGER,
    MISSING_TOKENS,
    format_cell,
    is_placeholder,
    parse_number,
    quote_text,
)
from tuner.io.selection import Selection

_MAX_LOW_CARDINALITY = 20
# With this fraction of distinct values, a column's values are unlikely to recur in later rows.
_MIN_IDENTIFIER_UNIQUENESS = 0.9
_WORD_COUNT_STEP = 8
_LIST_PATTERN = re.compile(r"\d+,\d\d?")


def infer_schema(
    table: pd.DataFrame, selection: Selection, dates: dict[str, ParsedDates] | None = None
) -> tuple[Column, ...]:
    """Infer each column's kind from `table`. Pass `dates` if they are already parsed."""
    dates = find_date_columns(table, selection) if dates is None else dates
    has_time = selection.time in dates
    entities = selection.resolve_entities([*table.columns]) or {}
    entity_columns = {name for names in entities.values() for name in names}
    columns = []
    for name, cells in table.items():
        if name in entity_columns:
            columns.append(_infer_entity_column(name, cells, selection))
        elif name in dates and name != selection.time and is_constant(dates[name]):
            has_dates = bool(sample_texts(cells))
            columns.append(Column(name, "open", usual=ANY_DATE if has_dates else ""))
        elif name in dates:
            columns.append(build_date_column(name, dates[name], selection, has_time))
        elif name == selection.time and name not in selection.use:
            columns.append(Column(name, "set aside", reason="the time"))
        elif name == selection.label_time:
            columns.append(Column(name, "set aside", reason="the label time"))
        elif name == selection.weight:
            columns.append(Column(name, "set aside", reason="the weight"))
        elif name == selection.id_column:
            # A default id is an excluded column, and keeps its reason when it is named later.
            reason = _infer_column(name, cells, selection).reason or "the id"
            columns.append(Column(name, "set aside", reason=reason))
        else:
            columns.append(_infer_column(name, cells, selection))
    return mark_code_columns(columns, table)


def _infer_entity_column(name: str, cells: pd.Series, selection: Selection) -> Column:
    """A declared entity's values are categories, even if they look like numbers or are unique."""
    column = _infer_column(name, cells, replace(selection, use=(name,)))
    if column.kind in ("categorical", "many values"):
        return column
    return Column(name, "many values", spelling="plain", hashed=True)


def _infer_column(name: str, cells: pd.Series, selection: Selection) -> Column:
    is_required = name in selection.use or name in selection.categorical
    if has_collections(cells):
        if is_required:
            raise InputError(
                f"Column {quote_text(name)} holds lists, but a cell must be one number, time or "
                "text. Give each item a column of its own."
            )
        return Column(name, "set aside", reason="lists")
    if name in selection.categorical:
        return _infer_categorical_column(name, cells, "exact", is_required)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        declared = {*map(format_cell, cells.dtype.categories.tolist())}
        would_merge = len({normalize_category(text, "plain") for text in declared}) < len(declared)
        return _infer_categorical_column(
            name, cells, "exact" if would_merge else "plain", is_required
        )
    column = Column(name, "numeric", unit=SECONDS if cells.dtype.kind == "m" else "")
    if has_number_type(cells) and cells.dtype.kind != "f":
        has_long_integers = (
            np.abs(parse_number_column(cells, column).astype(np.float64)) >= MAX_EXACT_INTEGER
        ).any()
        if has_long_integers and _has_long_codes(sample_texts(cells)):
            return _infer_categorical_column(name, cells, "plain", is_required)
    elif cells.dtype.kind not in "fm":
        sample = sample_texts(cells)
        if sample and not _is_numeric_text(sample):
            return _infer_categorical_column(name, cells, "plain", is_required)
        column = _add_number_format(column, cells, selection.decimal)
    return _infer_numeric_column(column, cells, is_required)


def _has_long_codes(texts: list[str]) -> bool:
    distinct = set(texts)
    has_repeats = len(distinct) < _MIN_IDENTIFIER_UNIQUENESS * len(texts)
    return has_repeats and any(map(is_long_integer, distinct))


def _is_numeric_text(texts: list[str]) -> bool:
    """Distinguish numbers with a few invalid cells from categories such as 2, 3 and 'more'."""
    counts = Counter(unicodedata.normalize("NFKC", text) for text in texts)
    amounts = {text: parse_amount(text) for text in counts if parse_number(text) is None}
    words = [text for text in amounts if not amounts[text] and parse_duration(text) is None]
    n_words = sum(counts[word] for word in words)
    # "1,2" may be a list as well as a number, and as a category it loses little.
    has_lists = any(_LIST_PATTERN.fullmatch(text) for text in amounts)
    is_low_cardinality = len(counts) <= min(MAX_WRITTEN_CODES, len(texts) / 2)
    if is_low_cardinality and (has_lists or has_numeric_collision(counts.keys() - amounts.keys())):
        return False
    if _has_long_codes(texts):
        return False
    has_few_words = n_words <= max(1, len(texts) // 100) and 2 * n_words < len(texts)
    has_many_numbers = len(counts) - len(words) > _MAX_LOW_CARDINALITY * max(1, len(words) / 3)
    return has_few_words or has_many_numbers


def _add_number_format(column: Column, cells: pd.Series, decimal: str | None) -> Column:
    texts = parse_text_column(cells)
    if cast_numbers(texts) is not None:
        return column
    distinct = pc.unique(texts).drop_null().tolist()
    unit, inferred_decimal = infer_number_format(distinct)
    unitless = next((t for t in distinct if parse_number(t)), None) if unit == PERCENT else None
    if unitless is not None:
        raise InputError(
            f"Column {quote_text(column.name)} holds percentages and also {quote_text(unitless)}, "
            "which may or may not be one. Write % in every cell, or in none."
        )
    # With decimal=",", the reader has already converted commas to points.
    return replace(column, unit=unit, decimal=inferred_decimal or ("." if decimal else ""))


def _infer_numeric_column(column: Column, cells: pd.Series, is_required: bool) -> Column:
    numbers = parse_number_column(cells, column, strict=False)
    present = numbers[numbers == numbers]
    if not len(present) and not all(map(is_placeholder, sample_texts(cells))):
        return column  # No cell is valid. Strict parsing reports the cause later.
    if not len(present) and column.name.startswith("Unnamed: "):
        return Column(column.name, "set aside", reason="empty and without a name")
    if not len(present):
        return Column(column.name, "open")
    is_binary = (present.min(), present.max()) == (0, 1) and is_integral(present)
    if is_binary and not column.unit:
        return replace(column, unit=BOOLEAN)
    if len(numbers) < MIN_INFERENCE_ROWS:
        return column
    if present.min() == present.max() and not (column.unit or column.decimal):
        return Column(column.name, "open", usual=ANY_NUMBER)
    return column if is_required else infer_integer_column(column, present)


def _infer_categorical_column(
    name: str, cells: pd.Series, spelling: Spelling, is_required: bool
) -> Column:
    codes, distinct = factorize_cells(cells)
    texts = [
        *dict.fromkeys(map(format_cell, distinct[: _MAX_LOW_CARDINALITY * limits.MAX_ONE_HOT]))
    ]
    if len(distinct) == len(codes) and len(texts) <= limits.MAX_ONE_HOT:
        texts = [*dict.fromkeys(map(format_cell, distinct))]  # These cells were not yet distinct.
    categories = tuple(dict.fromkeys(normalize_category(text, spelling) for text in texts))
    if spelling != "exact" and len(categories) == 1 and len(cells) >= MIN_INFERENCE_ROWS:
        return Column(name, "open", usual=normalize_open_category(distinct[0]))
    present = parse_text_column(cells).drop_null()
    n_distinct = pc.count_distinct(present).as_py()
    min_distinct = _MIN_IDENTIFIER_UNIQUENESS * len(present)
    is_unique = len(present) >= MIN_INFERENCE_ROWS and n_distinct >= min_distinct
    sample = sample_texts(cells)
    words = 0 if spelling == "exact" else _compute_max_words(sample)
    if is_unique and not is_required and not words:
        reason = "row names" if name == UNNAMED_INDEX_COLUMN else "identifiers"
        return Column(name, "set aside", reason=reason)
    if is_unique and words:
        return Column(name, "text", words=words)
    if len(categories) <= limits.MAX_ONE_HOT:
        may_be_text = len(categories) > _MAX_LOW_CARDINALITY
        has_numbers = any(parse_number(text) is not None for text in {*categories} - MISSING_TOKENS)
        column = Column(
            name, "categorical", categories, spelling=spelling, words=words * may_be_text
        )
        return replace(column, digits=int(has_numbers))
    if n_distinct > limits.MAX_CATEGORIES:
        raise InputError(
            t"Column {quote_text(name)} has {n_distinct:,} categories, and the limit is "
            t"{limits.MAX_CATEGORIES:,}. Group the rare ones, or leave it out with "
            t"{Option('drop', name)}."
        )
    lengths = {
        len(text) if text.isdecimal() else 0 for text in sample if text not in MISSING_TOKENS
    }
    # Integer codes of varying length have at least one digit.
    digits = lengths.pop() if len(lengths) == 1 else int(0 not in lengths)
    return Column(name, "many values", spelling=spelling, hashed=True, digits=digits, words=words)


def _compute_max_words(texts: list[str]) -> int:
    """Return a word limit that covers 99% of `texts`, or 0 if the median is under two words."""
    counts = sorted(len(text.split()) for text in texts)
    if not counts or counts[len(counts) // 2] < 2:
        return 0
    percentile_99 = counts[len(counts) * 99 // 100]
    return min(limits.MAX_WORDS, (percentile_99 // _WORD_COUNT_STEP + 1) * _WORD_COUNT_STEP)
