"""Writing the rows of `predict`, block by block."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tuner.core.errors import InputError
from tuner.io import arrow_types
from tuner.io.atomic import write_atomically
from tuner.io.compressed import open_compressor
from tuner.io.parsing.cells import escape_formula, truncate_text
from tuner.io.suffixes import get_format, get_format_suffix

_MAY_BE_FORMULA = r"^[\s\pZ\pC=+@-]"


def validate_output_format(path: Path) -> None:
    if get_format(path) not in ("delimited", "parquet", None):
        raise InputError(f"Cannot write {path}. End it in .csv or .tsv (also .gz), or .parquet.")


def write_scored(blocks: Iterable[pa.RecordBatch], path: Path) -> int:
    """Write the file whole or not at all, and return its number of rows."""
    with write_atomically(path) as draft, draft.open("wb") as file:
        if get_format(path) == "parquet":
            return _write_parquet(blocks, file)
        with open_compressor(file, path) as stream:
            is_tabbed = get_format_suffix(path) in (".tsv", ".tab")
            return write_delimited(blocks, stream, "\t" if is_tabbed else ",")


def write_delimited(blocks: Iterable[pa.RecordBatch], file: Any, delimiter: str = ",") -> int:
    n_rows = 0
    for index, block in enumerate(blocks):
        cells = [_as_cells(column) for column in block.columns]
        text, names = pa.BufferOutputStream(), [*map(escape_formula, block.schema.names)]
        options = csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
        csv.write_csv(pa.record_batch(cells, names), text, options)
        file.write(text.getvalue())
        n_rows += len(block)
    return n_rows


def _as_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # Unless it has fractions of a second.
            return column.cast(pa.timestamp("s", column.type.tz))
    if column.type == pa.bool_():  # As the label is named in the header.
        return pc.if_else(column, "True", "False")
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    try:
        texts = column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # Lists, and raw bytes.
        texts = pa.array(map(arrow_types.format_value, column.to_pylist()), pa.string())
    may_be_formula = pc.match_substring_regex(texts, _MAY_BE_FORMULA).fill_null(False)
    escaped = pa.array(map(escape_formula, texts.filter(may_be_formula).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, may_be_formula, escaped)


def _write_parquet(blocks: Iterable[pa.RecordBatch], file: Any) -> int:
    from pyarrow import parquet  # It is slow to import.

    n_rows, rest = 0, iter(blocks)
    first = next(rest)
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema)
    with parquet.ParquetWriter(file, schema) as writer:
        for block in chain([first], rest):
            try:
                writer.write(block.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"A kept column changes its type after row {n_rows:,} "
                    f"({truncate_text(error, 200)}), which Parquet cannot hold. Write a .csv file."
                ) from None
            n_rows += len(block)
    return n_rows
