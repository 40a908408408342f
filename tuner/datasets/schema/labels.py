"""Checking labels and turning them into class numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core import limits
from tuner.core.arrays import Codes, Floats
from tuner.core.errors import InputError, Option
from tuner.datasets.schema.precision import is_integral
from tuner.datasets.schema.spelling import has_significant_zeros, normalize_category, normalize_word
from tuner.io.parsing.cells import (
    MISSING_TOKENS,
    format_cell,
    parse_number,
    quote_text,
    truncate_text,
)

# These may stand for a missing label, but also name a class.
_MISSING_OR_CLASS_TOKENS = frozenset({"NA", "N/A", "n/a", "NULL", "null", "None"})
_CODE = re.compile(r"(?!(YES|NO|TRUE|FALSE|UP|DOWN|ON|OFF|OK)$)[A-Z]{2,5}")
_MAX_SMALL_CLASS_COUNT = 20


class ParsedLabels(NamedTuple):
    # Negative for a row without a label.
    codes: Codes
    classes: NDArray[Any]
    notes: tuple[str, ...] = ()
    # Under regression, where there are no classes and every label has the code 0.
    numbers: Floats | None = None


class LabelError(InputError):
    """An invalid label column. The message continues a sentence that names the column."""


def factorize_values(values: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    """Return each value's number, and the distinct values in order of first appearance.

    >>> factorize_values(np.array([7, 7, 2, 7]))
    (array([0, 0, 1, 0], dtype=int32), array([7, 2]))
    """
    distinct, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    return np.argsort(order).astype(np.int32)[codes], distinct[order]


def parse_labels(
    labels: Any, *, written: bool = False, exact: bool = False, is_complete: bool = True
) -> ParsedLabels:
    """Check a user's labels, and return their numbers and the classes.

    `written` labels come from a text file, where "1" stands for a number, unless they are to be
    taken `exact`ly. Only the complete data set (`is_complete`) must hold two classes.

    >>> parse_labels(["1.", "0.", "?", "1"], written=True)[:2]
    (array([ 0,  1, -1,  0], dtype=int32), array([1, 0]))
    """
    indices, distinct = _factorize_labels(labels)
    is_declared = str(getattr(labels, "dtype", "")) == "category"
    if written:
        distinct = [label.strip() if isinstance(label, str) else label for label in distinct]
    is_missing = _find_missing(distinct, is_literal=exact or is_declared or not written)
    if is_missing.all():
        raise LabelError("is missing in every row (empty, ?, NA or the like). Give rows a label.")
    given = [label for label, gap in zip(distinct, is_missing, strict=True) if not gap]
    indices = np.where(is_missing, -1, (~is_missing).cumsum() - 1)[indices]
    typed = _parse_written(indices, given) if written and not exact else given
    merged, classes = factorize_values(_as_one_type(typed))
    _validate_classes(classes, int((indices >= 0).sum()), is_complete)
    codes = np.append(merged, np.int32(-1))[indices]
    if not (exact or is_declared):
        _validate_spellings(codes, classes)
    spellings = [{str(given[i]) for i in np.flatnonzero(merged == c)} for c in range(len(classes))]
    notes = [" = ".join(map(truncate_text, sorted(group))) for group in spellings if len(group) > 1]
    return ParsedLabels(codes, classes, (f"Merged labels: {'; '.join(notes)}",) if notes else ())


def match_labels(
    labels: list[Any], known: Sequence[Any], expected: Sequence[str] = ()
) -> list[Any]:
    """Return the labels as the `known` classes that they are, however they are typed or spelled.

    A new label gets the type of the known ones, and the spelling of an `expected` one.

    >>> match_labels([1, 2, 3], ["01", "02"]), match_labels([" YES", b"no"], ["yes", "no"])
    (['01', '02', '3'], ['yes', 'no'])
    """
    is_text = any(isinstance(label, str) for label in known)
    texts = [*expected, *known] if is_text or not known else []
    words = Counter(map(normalize_word, {*texts}))
    by_word = {normalize_word(text): text for text in texts if words[normalize_word(text)] == 1}

    def match(label: Any) -> Any:
        if not isinstance(label := _match_known_label(label, known), str) and not is_text:
            return label
        if known and not is_text:
            parsed = parse_label(label)  # True equals 1, but is not that class.
            return label if isinstance(parsed, bool) and type(known[0]) is not bool else parsed
        text = format_cell(label) if known else label
        return text if text in texts else by_word.get(normalize_word(text), text)

    matches = {label: match(label) for label in set(labels).difference(known)}
    return [matches.get(label, label) for label in labels]


def parse_label(text: str) -> Any:
    """Return the number or the boolean that `text` spells, or else `text`."""
    number = parse_number(text)
    if number is None:
        return {"true": True, "false": False}.get(text.strip().lower(), text)
    return int(number) if number.is_integer() else number


def _match_known_label(label: Any, known: Sequence[Any]) -> Any:
    label = label.decode() if isinstance(label, bytes) else label
    if not (text := format_cell(label)) or not known:
        return label
    is_text, knows_text = isinstance(label, str), isinstance(known[0], str)
    if is_text and knows_text:
        return text if text in known else label
    matches = [
        other
        for other in known
        if normalize_category(format_cell(other), "loose") == normalize_category(text, "loose")
    ]
    if len(matches) > 1:
        raise InputError(
            f"The label {text} may be {' or '.join(map(quote_text, matches))}, which are distinct "
            "classes. Read the labels as text, as pandas.read_csv(..., dtype=str) does."
        )
    if matches:
        return matches[0]
    are_codes = knows_text and all(parse_number(other) is not None for other in known)
    return text if are_codes else label


def _factorize_labels(labels: Any) -> tuple[NDArray[Any], list[Any]]:
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biufU":
        codes, distinct = factorize_values(labels)
        return codes, distinct.tolist()

    import pandas as pd

    try:
        indices, values = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    except (TypeError, NotImplementedError) as error:
        raise LabelError("holds lists or other collections. Give each row one label.") from error
    return indices, [value.decode() if isinstance(value, bytes) else value for value in values]


def _find_missing(distinct: list[Any], is_literal: bool) -> NDArray[np.bool_]:
    """Return a mask of missing labels. R writes NA for those, but NA is also North America."""
    texts = [format_cell(label) for label in distinct]
    others = [text for text in texts if text not in MISSING_TOKENS]
    are_words = any(parse_number(text) is None for text in others)
    are_words &= not {text.lower() for text in others} <= {"true", "false"}
    classes = {"None"} if are_words else set()
    if is_literal or (are_words and ("" in texts or len(others) == 1)):
        classes |= _MISSING_OR_CLASS_TOKENS
    elif are_words and all(map(_CODE.fullmatch, others)):
        classes.add("NA")
    return np.array([text in MISSING_TOKENS - classes for text in texts])


def _parse_written(codes: NDArray[Any], distinct: list[Any]) -> list[Any]:
    """Return the labels as numbers, or as truth values, if all are and nothing is lost so."""
    if all(str(label).lower() in ("true", "false") for label in distinct):
        return [str(label).lower() == "true" for label in distinct]
    texts = [*map(str, distinct)]
    words = [
        i for i, text in enumerate(texts) if text in MISSING_TOKENS or parse_number(text) is None
    ]
    if not words and len(texts) <= limits.MAX_CLASSES and any(map(has_significant_zeros, texts)):
        _validate_classes(np.unique([*map(float, texts)]), len(codes), is_complete=False)
        return [normalize_category(text, "plain") for text in texts]
    if not words:
        return [int(text) if text.lstrip("-").isdecimal() else float(text) for text in texts]
    rows = np.flatnonzero(np.isin(codes, words))
    if len(rows) == 1 and len(codes) > _MAX_SMALL_CLASS_COUNT:
        raise LabelError(
            f"is a number in every row but data row {rows[0] + 1}, which holds "
            f"{quote_text(distinct[words[0]])}. Correct or remove that row."
        )
    for i in words:
        if "\n" in texts[i]:
            raise LabelError(
                f"runs over several lines in data row {np.argmax(codes == i) + 1}: "
                f"{quote_text(distinct[i])}. Close the quotation mark there."
            )
    return distinct


def _as_one_type(distinct: list[Any]) -> NDArray[Any]:
    values = np.array(distinct)
    if values.dtype.kind == "f" and is_integral(values) and np.abs(values).max() <= 2**53:
        return values.astype(np.int64)
    return values if values.dtype.kind in "biufU" else np.array([*map(str, distinct)])


def _validate_spellings(codes: Codes, classes: NDArray[Any]) -> None:
    first_spellings: dict[str, str] = {}
    for code, label in enumerate(map(str, classes)):
        if (first := first_spellings.setdefault(normalize_word(label), label)) != label:
            raise LabelError(
                f"has both {quote_text(first)} and, in data row {np.argmax(codes == code) + 1}, "
                f"{quote_text(label)}. Spell a class one way, or give the two distinct names."
            )


def _validate_classes(classes: NDArray[Any], n_rows: int, is_complete: bool) -> None:
    if is_complete and len(classes) == 1:
        raise LabelError(
            f"has one class, {quote_text(classes[0])}. Classification needs two or more."
        )
    fractional = classes.dtype.kind == "f"
    is_rarely_repeated = len(classes) > n_rows / 2
    if len(classes) > _MAX_SMALL_CLASS_COUNT:
        continuous = fractional or is_rarely_repeated or len(classes) > limits.MAX_CLASSES
    else:
        continuous = fractional and is_rarely_repeated and is_complete
    if continuous and classes.dtype.kind in "iuf":
        raise LabelError(
            t"looks continuous: it has {len(classes):,} different numbers in {n_rows:,} rows, "
            t"such as {classes[0]} and {classes[1]}. Pass {Option('task', 'regression')}, or group "
            t"them into classes ({limits.MAX_CLASSES} at most)."
        )
    if continuous:
        raise LabelError(
            f"has {len(classes):,} different values in {n_rows:,} rows, such as "
            f"{quote_text(classes[0])}. Classes must repeat, and the limit is "
            f"{limits.MAX_CLASSES}. Group them."
        )
    if fractional and not np.isfinite(classes).all():
        raise LabelError("holds an infinity. Give those rows a class.")
