"""Size limits for workbooks, whose reader loads an entire sheet into memory."""

import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from zipfile import ZipFile, ZipInfo, is_zipfile

from tuner.core.errors import InputError
from tuner.io.compressed import DECOMPRESSION_ERRORS

MAX_UNPACKED_BYTES = 10**9
MAX_SHEET_CELLS = 25_000_000  # With the empty ones up to the last row and column in use.
MAX_RATIO = 100  # Real sheets unpack to between 5 and 30 times their size.
_RATIO_EXEMPT_BYTES = 20 * 10**6
_BLOCK_BYTES = 2**22
_OVERLAP_BYTES = 200  # More than a cell's tag takes.
_LONG_TEXT_BYTES = 200
_ALPHABET_SIZE = 26

# A cell that closes its own tag has a style but no value.
_FILLED = rb'"[^>]*(?<!/)>'
_LAST_CELL = re.compile(rb'(?s:.*) r="[A-Z]+(\d{1,10})' + _FILLED)
_SHARED_TEXT = re.compile(rb't="s"[^>]*><(?:\w+:)?v>(\d+)')
_TEXT_START = re.compile(rb"<(?:\w+:)?si/?>")


def validate_unpacked_size(path: Path) -> None:
    """Refuse a workbook past the limits. The old .xls is not compressed, and has small sheets."""
    if not is_zipfile(path):
        return
    try:
        with ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if "/media/" not in part.filename]
            n_bytes = sum(part.file_size for part in parts)
            _validate_byte_count(n_bytes, path)
            lengths = _read_shared_text_lengths(archive)
            for part in parts:
                if "worksheets/" in part.filename:
                    n_bytes += _validate_sheet(archive, part, lengths)
                    _validate_byte_count(n_bytes, path)
    except (*DECOMPRESSION_ERRORS, RuntimeError) as error:
        raise InputError(f"This is not a valid Excel workbook ({error}). Save it again.") from error


def _validate_byte_count(n_bytes: int, path: Path) -> None:
    size = path.stat().st_size
    if n_bytes > min(MAX_UNPACKED_BYTES, max(_RATIO_EXEMPT_BYTES, MAX_RATIO * size)):
        raise InputError(
            f"The workbook's {size:,} bytes unpack to {n_bytes:,}, and the limits are "
            f"{MAX_RATIO} times its size and {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV."
        )


def _read_shared_text_lengths(archive: ZipFile) -> dict[bytes, int]:
    """Return the length of each long text, which is stored once but loaded for every use."""
    names = [name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")]
    lengths = map(len, _TEXT_START.split(archive.read(names[0]))[1:] if names else [])
    return {b"%d" % i: length for i, length in enumerate(lengths) if length > _LONG_TEXT_BYTES}


def _validate_sheet(archive: ZipFile, part: ZipInfo, text_lengths: dict[bytes, int]) -> int:
    """Refuse a sheet beyond MAX_SHEET_CELLS, and return the bytes of its long shared texts."""
    last_column, last_row, text_bytes = b"A", 1, 0
    for block in _iter_blocks(archive, part):
        start = 0
        while cell := _compile_later_column_pattern(last_column).search(block, start):
            last_column, start = cell[1], cell.end()
        if cell := _LAST_CELL.match(block):
            last_row = max(last_row, int(cell[1]))
        if text_lengths:
            text_bytes += sum(text_lengths.get(i, 0) for i in _SHARED_TEXT.findall(block))
        if (n_cells := last_row * _parse_column_number(last_column)) > MAX_SHEET_CELLS:
            raise InputError(
                f"A sheet has values as far as column {last_column.decode()} and row {last_row:,}. "
                f"That spans {n_cells:,} cells, and the limit is {MAX_SHEET_CELLS:,}. "
                "Delete any stray cells, or save the table as CSV or Parquet."
            )
    return text_bytes


def _iter_blocks(archive: ZipFile, part: ZipInfo) -> Iterator[bytes]:
    with archive.open(part) as file:
        block = b""
        while data := file.read(_BLOCK_BYTES):
            yield (block := block[-_OVERLAP_BYTES:] + data)


def _compile_later_column_pattern(column: bytes) -> re.Pattern[bytes]:
    """Return the pattern of a filled cell in a later column. Looking at every cell is slow."""
    longer = b"[A-Z]{%d,}" % (len(column) + 1)
    later = [
        column[:i] + b"[%c-Z][A-Z]{%d}" % (letter + 1, len(column) - i - 1)
        for i, letter in enumerate(column)
        if letter != ord("Z")
    ]
    return re.compile(rb' r="(' + b"|".join([longer, *later]) + rb")\d+" + _FILLED)


def _parse_column_number(column: bytes) -> int:
    return reduce(lambda number, letter: number * _ALPHABET_SIZE + letter - ord("A") + 1, column, 0)
