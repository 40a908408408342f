"""Opening one file with the reader of its format, which is imported only then."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.core.errors import InputError, Option
from tuner.io.selection import Selection
from tuner.io.suffixes import get_format, get_format_suffix

if TYPE_CHECKING:
    from tuner.io.raw_table import RawTable

_WILDCARD = re.compile(r"[*?\[]")
_GRID_READERS = {"delimited", "excel"}
# The options that only some readers take: those readers, and what they read.
READER_OPTIONS = {
    "sheet": ({"excel"}, "an Excel workbook"),
    "query": ({"sql"}, "a database, such as sqlite:///shop.db"),
    "delimiter": ({"delimited"}, "CSV and other delimited text"),
    "decimal": (_GRID_READERS, "delimited text and Excel"),
    "header": (_GRID_READERS, "delimited text and Excel"),
    "encoding": ({"delimited", "json_lines", "arff"}, "delimited text, JSON Lines and ARFF"),
}


def is_pattern(path: Path) -> bool:
    """Return whether the path has wildcards, and is not the literal name of a file."""
    return bool(_WILDCARD.search(str(path))) and not os.path.exists(path)


def validate_reader_options(selection: Selection, reader: str | None = None) -> None:
    """Refuse the options that this reader would ignore. Data in memory has no reader."""
    for option, (readers, sources) in READER_OPTIONS.items():
        if getattr(selection, option) is not None and reader not in readers:
            raise InputError(t"{Option(option)} is only for {sources}. Leave it out.")


def open_file(
    path: Path, selection: Selection, keep_empty_rows: bool, expected_columns: Collection[str]
) -> AbstractContextManager[RawTable]:
    """Open the raw table in a file. The parameters are those of `sources.open_table`."""
    if not os.path.isfile(path):
        raise InputError("This is a pipe or a device. Name an ordinary file.")
    if (reader := get_format(path)) is None:
        raise InputError(
            f"{get_format_suffix(path)} is not a known format. Save the data as .csv, .tsv, .jsonl "
            "or .arff (each may be compressed), .xlsx, .parquet or .npz."
        )
    validate_reader_options(selection, reader)
    grid_options = (keep_empty_rows, expected_columns) if reader in _GRID_READERS else ()
    return import_module(f"{__package__}.{reader}").open_table(path, selection, *grid_options)


@contextmanager
def add_source_to_errors(source: object) -> Iterator[None]:
    """Name the source in every error that reading it may give."""
    try:
        yield
    except InputError as error:
        raise InputError(t"{source}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from error
