"""One table from the files of a directory or a pattern, such as Spark and Hive write."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from tuner.core.errors import InputError
from tuner.core.text import join_truncated
from tuner.io.file_discovery import Partition, find_files, parse_partition
from tuner.io.files import add_source_to_errors
from tuner.io.parsing.cells import find_columns, quote_text, truncate_text
from tuner.io.raw_table import RawTable, merge_names
from tuner.io.selection import Selection
from tuner.io.suffixes import get_format_suffix

_MAX_PATH_LENGTH = 200
_MAX_LISTED_FILES = 5

type FileOpener = Callable[[Path, Selection], AbstractContextManager[RawTable]]


@dataclass(frozen=True)
class _Part:
    path: Path
    display_path: str  # The path relative to the directory.
    partition: Partition
    names: list[str]
    count_rows: Callable[[int], int]


@contextmanager
def open_table(location: Path, selection: Selection, open_file: FileOpener) -> Iterator[RawTable]:
    """Open the files as one table, in the natural order of their paths, and one at a time."""
    files = find_files(location)
    path = files.data[0]
    with (
        add_source_to_errors(_format_path(path, files.directory)),
        open_file(path, selection) as first,
    ):
        # A later file may be too short to detect its dialect from.
        selection = replace(selection, **first.inferred_options)

    def has_same_columns(path: Path) -> bool:
        try:
            with open_file(path, selection) as table:
                return None not in find_columns(table.names, first.names)
        except InputError:
            return False

    files = files.include([*filter(has_same_columns, files.ambiguous)])
    parts: list[_Part] = []
    for path in files.data:
        display_path = _format_path(path, files.directory)
        partition = parse_partition(path.relative_to(files.directory))
        with add_source_to_errors(display_path), open_file(path, selection) as table:
            parts.append(_Part(path, display_path, partition, table.names, table.count_rows))
    names, missing_from = _merge_column_names(parts)
    notes = [f"Files: {len(parts):,}, starting with {parts[0].display_path}"]
    if skipped := [_format_path(path, files.directory) for path in files.skipped]:
        notes.append(f"Skipped files: {join_truncated(skipped, _MAX_LISTED_FILES)}")
    notes += [f"Column {quote_text(name)} is not in {file}" for name, file in missing_from.items()]

    def iter_blocks(requested: list[str]) -> Iterator[pa.RecordBatch]:
        for part in parts:
            indices = zip(requested, find_columns(requested, part.names), strict=True)
            name_in_file = {name: part.names[index] for name, index in indices if index is not None}
            with add_source_to_errors(part.display_path), open_file(part.path, selection) as table:
                for block in table.iter_blocks(list(name_in_file.values()) or part.names[:1]):
                    yield _complete_block(block, requested, name_in_file, part.partition)
                notes.extend(note for note in table.notes if note not in notes)

    notes += first.notes
    yield replace(
        first,
        name=Path(os.path.abspath(files.directory)).name.removesuffix(
            get_format_suffix(parts[0].path)
        ),
        names=names,
        iter_blocks=iter_blocks,
        count_rows=lambda limit: sum(part.count_rows(limit // len(parts)) for part in parts),
        incomplete=[*first.incomplete, *missing_from],
        notes=notes,
    )


def _format_path(path: Path, directory: Path) -> str:
    return truncate_text(path.relative_to(directory), _MAX_PATH_LENGTH)


def _merge_column_names(parts: list[_Part]) -> tuple[list[str], dict[str, str]]:
    """Return all the columns, and for each incomplete one, a file that lacks it."""
    widest = max(parts, key=lambda part: len(part.names))
    names = widest.names
    missing_from: dict[str, str] = {}
    for part in parts:
        indices = find_columns(part.names, names)
        if None in indices:
            extra_name = quote_text(part.names[indices.index(None)])
            raise InputError(
                f"{part.display_path} has the column {extra_name}, and {widest.display_path} does "
                "not. Give the files the same columns, or name the ones that belong together with "
                "a pattern."
            )
        absent = set(range(len(names))) - set(indices)
        missing_from |= {names[index]: part.display_path for index in absent}
    keys = merge_names(part.partition for part in parts)
    names = [*(key for key in keys if key not in names), *names]
    return names, missing_from


def _complete_block(
    block: pa.RecordBatch, names: list[str], name_in_file: dict[str, str], partition: Partition
) -> pa.RecordBatch:
    """Return the columns `names`. `name_in_file` maps them to the names in `block`."""

    def get_column(name: str) -> pa.Array:
        if name in name_in_file:
            return block[name_in_file[name]]
        return pa.repeat(partition.get(name), len(block))

    return pa.record_batch({name: get_column(name) for name in names})
