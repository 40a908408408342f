"""File formats and compression codecs, by file name suffix."""

from pathlib import Path

_SUFFIXES = {
    "delimited": (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ""),
    "parquet": (".parquet", ".pq"),
    "json_lines": (".jsonl", ".ndjson", ".json"),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "arff": (".arff",),
    "npz": (".npz",),
    "sql": (".db", ".sqlite", ".sqlite3"),
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}


def get_compression(path: Path) -> str | None:
    """Return the name of the file's compression format, if it has one."""
    return _COMPRESSIONS.get(path.suffix.lower())


def strip_compression_suffix(path: Path) -> Path:
    """Return the path that the file would have once decompressed."""
    return path.with_suffix("") if get_compression(path) else path


def get_format_suffix(path: Path) -> str:
    """Return the suffix that names the format: `.csv` for `Sales.CSV.gz`."""
    return strip_compression_suffix(path).suffix.lower()


def get_format(path: Path) -> str | None:
    """Return the name of the module that reads the file, if there is one."""
    return _FORMATS.get(get_format_suffix(path))
