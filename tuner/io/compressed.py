"""Reading and writing files that may be compressed."""

import codecs
import zlib
from collections.abc import Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from tuner.core.errors import InputError, Option
from tuner.io.parsing.cells import quote_text, truncate_text
from tuner.io.suffixes import get_compression, get_format, strip_compression_suffix

_CODECS: dict[str, Any] = {"gzip": gzip, "bz2": bz2, "xz": lzma, "zstd": zstd}
# gzip and bz2 report invalid data as an OSError without an errno.
DECOMPRESSION_ERRORS = (EOFError, OSError, BadZipFile, lzma.LZMAError, zlib.error, zstd.ZstdError)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, which is decompressed as it is read."""
    codec = get_compression(path)
    with path.open("rb") as file:
        if codec is None:
            yield file
            return
        try:
            with _open_member(file, path) if codec == "zip" else _CODECS[codec].open(file) as data:
                yield data
        except DECOMPRESSION_ERRORS as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"The file is damaged, truncated or not in {codec} format "
                f"({truncate_text(error, 200)}). Copy or compress it again."
            ) from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIOWrapper]:
    """Open text with its line endings untranslated. The default encoding is UTF-8."""
    name = codecs.lookup(encoding or "utf-8").name
    with open_bytes(path) as file:
        try:
            yield TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name, newline="")
        except UnicodeDecodeError as error:
            raise make_encoding_error(encoding, error.reason) from error


def make_encoding_error(encoding: str | None, reason: str) -> InputError:
    """Return the error for a file that is not text in `encoding`."""
    return InputError(
        t"The file is not {encoding or 'UTF-8'} text ({reason}). Name its encoding, such as "
        t"{Option('encoding', 'cp1252')} or {Option('encoding', 'utf-16')}."
    )


def _open_member(file: IO[bytes], path: Path) -> IO[bytes]:
    """Open the only file in a ZIP archive, apart from the metadata that macOS adds."""
    archive = ZipFile(file)
    names = [
        name
        for name in archive.namelist()
        if not name.endswith(("/", ".DS_Store")) and not name.startswith("__MACOSX/")
    ]
    members = [*map(Path, names)]
    if [*map(get_format, members)] != [get_format(path)] or get_compression(members[0]):
        raise InputError(
            f"The archive holds {', '.join(map(quote_text, names[:5])) or 'no file'}, but must "
            "hold one text file and be named after it, as sales.csv.zip is. Extract it first."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or an unsupported compression method.
        raise InputError(f"{truncate_text(error, 200)}. Extract the archive first.") from error


@contextmanager
def open_compressor(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream that writes to `file`, compressed according to the suffix of `path`."""
    codec = get_compression(path)
    if codec is None:
        yield file
    elif codec == "zip":
        with (
            ZipFile(file, "w", ZIP_DEFLATED) as archive,
            archive.open(strip_compression_suffix(path).name, "w", force_zip64=True) as member,
        ):
            yield member
    else:
        with _CODECS[codec].open(file, "wb") as stream:
            yield stream
