"""Parsing request bodies, within the limits on size, rows and nesting."""

import math
from typing import Any

from pydantic_core import from_json

from tuner.core.errors import DataRow, InputError
from tuner.io.parsing.cells import locate_cell, quote_text

MAX_BODY_BYTES = 8 * 2**20
# A request's rows fit in one transaction of the prediction log.
MAX_ROWS = 10_000
# Explaining a row takes hundreds of model evaluations.
MAX_EXPLAINED_ROWS = 100
_MAX_INTEGER = 2**63 - 1

type Row = dict[str, Any]


class RequestError(Exception):
    """A refusal with its own HTTP status. An `InputError` has status 422."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def validate_body_size(n_bytes: int) -> None:
    if n_bytes > MAX_BODY_BYTES:
        raise RequestError(
            413, f"The body exceeds {MAX_BODY_BYTES:,} bytes. Split it into several requests."
        )


def parse_predict_body(body: bytes) -> tuple[list[Row], int | None]:
    """Return the rows, and the number of reasons that `explain` requests for each."""
    document = parse_body(body, "rows", "explain")
    rows, n_reasons = document["rows"], document.get("explain")
    if n_reasons is not None and (type(n_reasons) is not int or n_reasons < 1):
        raise InputError(
            f"'explain' is {quote_text(str(n_reasons))}. Give an integer of at least 1, or omit it."
        )
    if n_reasons and len(rows) > MAX_EXPLAINED_ROWS:
        raise RequestError(
            413,
            f"The request has {len(rows):,} rows, and the limit with 'explain' is "
            f"{MAX_EXPLAINED_ROWS:,}. Split it.",
        )
    return rows, n_reasons


def parse_body(body: bytes, key: str, *optional_keys: str) -> dict[str, Any]:
    """Return the JSON document, in which `key` holds a list of objects of finite scalars.

    >>> parse_body(b'{"rows": [{"age": 40, "plan": null}]}', "rows")
    {'rows': [{'age': 40, 'plan': None}]}
    """
    try:
        document = from_json(body, cache_strings="keys")  # It refuses deep nesting.
    except ValueError as error:
        raise RequestError(400, f"The body is not valid JSON: {error}.") from None
    if type(document) is not dict or type(rows := document.get(key)) is not list:
        raise InputError(f'The body must be an object with a list: {{"{key}": [{{...}}]}}.')
    for unknown in (name for name in document if name not in (key, *optional_keys)):
        raise InputError(f"The body has the unknown key {quote_text(unknown)}. Remove it.")
    if len(rows) > MAX_ROWS:
        raise RequestError(
            413, f"The request has {len(rows):,} {key}, and the limit is {MAX_ROWS:,}. Split it."
        )
    for index, row in enumerate(rows):
        _validate_row(row, index)
    return document


def _validate_row(row: Any, index: int) -> None:
    if type(row) is not dict:
        raise InputError(t"Data row {DataRow(index)} must be an object of columns and values.")
    for name, cell in row.items():
        kind = type(cell)
        if kind is float:
            if not math.isfinite(cell):
                raise InputError(
                    t"{locate_cell(name, index)} holds {cell}. Give a finite number, or null."
                )
        elif kind is int:
            if abs(cell) > _MAX_INTEGER:  # As text, it overflows no array.
                row[name] = str(cell)
        elif kind is list or kind is dict:
            raise InputError(
                t"{locate_cell(name, index)} is nested. Give a string, number, boolean or null."
            )
