"""JSON Lines: one object a line.

Arrow's own reader would turn some texts into times, round long integers, and refuse a key whose
values differ in type.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pydantic_core import from_json

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io.compressed import open_text
from tuner.io.parsing.cells import quote_text, truncate_text
from tuner.io.raw_table import RawTable
from tuner.io.records import KeyCounter, Record, build_block, flatten_record
from tuner.io.selection import Selection
from tuner.io.suffixes import strip_compression_suffix

_BLOCK_CHARACTERS = 2**20


@contextmanager
def open_table(path: Path, selection: Selection) -> Iterator[RawTable]:
    """Open a JSON Lines file. It is read once for its keys, as any line may bring a new one."""
    keys = KeyCounter()
    for records in _iter_records(path, selection):
        is_first = not keys.n_records
        keys.add(records)
        n_features = len(keys.counts) - len(selection.drop) - 1
        n_rows = (
            selection.count_rows(_count_rows(path, selection, n_features))
            if is_first
            else keys.n_records
        )
        limits.validate_size(n_rows, n_features)
    key_by_name = keys.get_keys_by_name()
    if not key_by_name:
        raise InputError("The file has no rows. Give one JSON object a line.")

    def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
        for records in _iter_records(path, selection):
            yield build_block(records, ((name, key_by_name[name]) for name in names))

    yield RawTable(
        strip_compression_suffix(path).stem,
        list(key_by_name),
        iter_blocks,
        lambda max_rows: keys.n_records,
        incomplete=[
            name for name, key in key_by_name.items() if 2 * keys.counts[key] < keys.n_records
        ],
    )


def _count_rows(path: Path, selection: Selection, n_features: int) -> int:
    with open_text(path, selection.encoding) as file:
        return sum(
            1 for _ in islice(filter(str.strip, file), limits.compute_max_rows(n_features) + 1)
        )


def _iter_records(path: Path, selection: Selection) -> Iterator[list[Record]]:
    max_rows = selection.rows
    lines_before = n_rows = 0
    with open_text(path, selection.encoding) as file:
        while n_rows != max_rows and (lines := file.readlines(_BLOCK_CHARACTERS)):
            nonblank = list(filter(str.strip, lines))[: max_rows and max_rows - n_rows]
            text = ",".join(nonblank)
            try:
                records = from_json(f"[{text}]")
            except ValueError:
                records = [None]
            if len(records) != len(nonblank) or set(map(type, records)) - {dict}:
                raise _make_line_error(lines, lines_before)
            yield [*map(flatten_record, records)] if text.count("{") > len(records) else records
            lines_before, n_rows = lines_before + len(lines), n_rows + len(records)


def _make_line_error(lines: list[str], lines_before: int) -> InputError:
    for line_number, line in enumerate(lines, lines_before + 1):
        try:
            if not line.strip() or isinstance(from_json(line), dict):
                continue
            cause = ""
        except ValueError as error:
            cause = f" ({truncate_text(error).replace('line 1 ', '')})"
        return InputError(
            f"Line {line_number} is not one JSON object{cause}: {quote_text(line.strip())}. "
            "Write one object a line, as DataFrame.to_json(orient='records', lines=True) does."
        )
    return InputError("A line is nested too deeply. Write flatter objects.")
