"""Finding the reader for a path, a pattern or a database URL."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.core.errors import InputError, Option
from tuner.io.files import (
    READER_OPTIONS,
    add_source_to_errors,
    is_pattern,
    open_file,
    validate_reader_options,
)
from tuner.io.selection import Selection
from tuner.io.suffixes import get_format

if TYPE_CHECKING:
    from tuner.io.raw_table import RawTable

_URL = re.compile(r"\s*[\w+:]{2,}:/")  # One letter is a Windows drive.


def is_url(source: Any) -> bool:
    """Return whether the source is written as a URL, and so must not be taken for a path."""
    return isinstance(source, str) and bool(_URL.match(source))


def is_pairs(source: Any) -> bool:
    """Return whether the source is a River data set, or yields rows as one does."""
    if isinstance(source, list):
        first = source[0] if source else None
        return isinstance(first, tuple) and bool(first) and isinstance(first[0], Mapping)
    return isinstance(source, Iterator) or (
        hasattr(source, "task") and hasattr(source, "n_samples") and not hasattr(source, "columns")
    )


def is_multi_file(path: Path) -> bool:
    """Return whether the path is a directory or a pattern."""
    return os.path.isdir(path) or is_pattern(path)


def redact_source(source: str | os.PathLike[str], *, absolute: bool = False) -> str:
    """Return the source as it may be stored or shown: a URL loses its password.

    An `absolute` path, also in a SQLite URL, names the same data from any directory.

    >>> redact_source("postgresql://ann:secret@db/shop?password=secret&sslmode=require")
    'postgresql://ann@db/shop?sslmode=require'
    """
    if is_url(source):
        from tuner.io.sql import redact_url

        return redact_url(str(source), absolute)
    return os.path.abspath(os.path.expanduser(source)) if absolute else os.fspath(source)


def filter_reader_options(source: Any, selection: Selection) -> Selection:
    """Return a stored selection without the options that this source's reader does not take."""
    reader = "sql" if is_url(source) else None
    if reader is None and isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        if is_multi_file(path):
            from tuner.io.file_discovery import find_files

            with add_source_to_errors(path):
                path = find_files(path).data[0]
        reader = get_format(path)
    unused = [option for option, (readers, _) in READER_OPTIONS.items() if reader not in readers]
    return Selection.from_options(**asdict(selection) | dict.fromkeys(unused))


def resolve_location(source: str | os.PathLike[str], selection: Selection) -> Path | str:
    """Return a URL as a string, and an existing path or a pattern as a `Path`."""
    if is_url(source):
        return str(source)
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) or (is_pattern(path) and not selection.query):
        return path
    if selection.query:  # The source is not shown, as it may be an address with a password.
        raise InputError(
            t"There is no such file. {Option('query')} needs a SQLite file or a database's URL."
        )
    raise InputError(f"There is no file {path}. Check the path, or name a built-in stream.")


def open_table(
    location: Path | str,
    selection: Selection,
    keep_empty_rows: bool = False,
    expected_columns: Collection[str] = (),
) -> AbstractContextManager[RawTable]:
    """Open the raw table at a path, or at a database's URL.

    Delimited text and sheets lose their rows of empty cells unless `keep_empty_rows` is set.
    With that, or with a model's `expected_columns`, they may have a single column.
    """
    if not isinstance(location, Path):
        from tuner.io import sql

        validate_reader_options(selection, "sql")
        return sql.open_table(location, selection)
    open_single_file = partial(
        open_file, keep_empty_rows=keep_empty_rows, expected_columns=expected_columns
    )
    if is_multi_file(location):
        from tuner.io import directories

        return directories.open_table(location, selection, open_single_file)
    return open_single_file(location, selection)
