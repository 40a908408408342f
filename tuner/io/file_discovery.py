"""Listing the data files of a directory or a pattern, each exactly once."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from tuner.core.errors import InputError
from tuner.io.files import is_pattern
from tuner.io.parsing.cells import quote_text
from tuner.io.suffixes import (
    get_compression,
    get_format,
    get_format_suffix,
    strip_compression_suffix,
)

# Notes and metadata have these suffixes too.
_AMBIGUOUS_SUFFIXES = {"", ".txt", ".json", ".dat"}
# Any other file may hold rows, so it is either read or refused.
_NON_DATA_SUFFIX = re.compile(
    r"\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|gif|svg|ya?ml|toml|ini|cfg|names|log|lock|crc|md5"
    r"|sha\d+|py|pyc|ipynb|r|sh|sql|tuner|pkl|joblib|np[yz]|(db|sqlite3?)(-\w+)?)"
)
# These keep the files of removed rows. Each has a marker, and a way to load its current version.
_TABLE_FORMATS = {
    "a Delta Lake": ("_delta_log", "deltalake.DeltaTable(path).to_pandas()"),
    "an Iceberg": ("metadata/*.metadata.json*", "PyIceberg's table.scan().to_pandas()"),
    "a Hudi": (".hoodie", "Spark's spark.read.format('hudi').load(path).toPandas()"),
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DIGITS = re.compile(r"(\d+)", re.ASCII)

type Partition = dict[str, int | str | None]


@dataclass(frozen=True)
class FileListing:
    """The files under `directory`, the part of a location before any wildcard, in natural order."""

    directory: Path
    data: list[Path]
    skipped: list[Path]
    ambiguous: list[Path]  # Skipped files that only their contents distinguish from data.

    def __post_init__(self) -> None:
        if not self.data:
            raise InputError(
                "There are no data files here. Name a file, or a directory or pattern of Parquet, "
                "CSV or JSON Lines files."
            )
        first = self.data[0]
        fix = (
            "Name the files of one table with a pattern in quotes, such as "
            f"'{self.directory}/*{first.suffix}'."
        )
        by_stem: dict[Path, Path] = {}
        for path in self.data:
            name = quote_text(path.name)
            if get_format(path) is None:
                raise InputError(
                    f"{name} may hold rows, but its format is unknown. Convert "
                    "or move it, or name the other files with a pattern in quotes."
                )
            if get_format(path) != get_format(first):
                raise InputError(f"{quote_text(first.name)} and {name} differ in format. {fix}")
            other = by_stem.setdefault(strip_compression_suffix(path).with_suffix(""), path)
            if get_compression(other) != get_compression(path):
                raise InputError(f"{name} looks like a copy of {quote_text(other.name)}. {fix}")

    def include(self, paths: list[Path]) -> FileListing:
        """Return the listing with these skipped files among the data."""
        data = sorted([*self.data, *paths], key=_get_natural_key)
        return FileListing(self.directory, data, sorted({*self.skipped} - {*paths}), [])


def find_files(location: Path) -> FileListing:
    """List the files of a directory or a pattern, following symbolic links."""
    directory, matches = _match_files(location)
    hidden = {path for path in matches if _is_hidden(path.name)}
    paths = _deduplicate(matches - hidden, directory)
    _reject_table_formats([directory, *(path.resolve().parent for path in paths)])
    candidates = [path for path in paths if not _NON_DATA_SUFFIX.fullmatch(get_format_suffix(path))]
    ambiguous = [path for path in candidates if path.suffix.lower() in _AMBIGUOUS_SUFFIXES]
    if data := sorted({*candidates} - {*ambiguous}, key=_get_natural_key):
        skipped = {*paths, *(path for path in hidden if path.suffix and get_format(path))} - {*data}
        return FileListing(directory, data, sorted(skipped), ambiguous)
    return FileListing(directory, ambiguous, sorted({*paths} - {*ambiguous}), [])


def parse_partition(path: Path) -> Partition:
    """Return the values that Hive-style directories give to a file's rows.

    >>> parse_partition(Path("year=2025/shop=a%2Fb/part-0.csv"))
    {'year': 2025, 'shop': 'a/b'}
    """
    pairs = [map(unquote, name.split("=", 1)) for name in path.parent.parts if "=" in name]
    return {key: _parse_partition_value(text) for key, text in pairs}


def _parse_partition_value(text: str) -> int | str | None:
    if text == _NULL_PARTITION:
        return None
    return int(text) if _PLAIN_INTEGER.fullmatch(text) else text


def _match_files(location: Path) -> tuple[Path, set[Path]]:
    if location.is_dir():
        return location, set(_walk_directory(location))
    *_, directory = takewhile(lambda path: not is_pattern(path), reversed(location.parents))
    pattern = location.relative_to(directory)
    # glob's own `**` would follow a cycle of symbolic links, so it expands only what precedes it.
    prefix = Path(*takewhile(lambda part: part != "**", pattern.parts))
    matches = set()
    for name in glob.glob(str(prefix), root_dir=directory):
        root = directory / name
        for path in _walk_directory(root) if root.is_dir() else [root]:
            relative = path.relative_to(directory)
            is_match = any(part.full_match(pattern) for part in (relative, *relative.parents))
            if is_match and not any(map(_is_hidden, relative.parent.parts)):
                matches.add(path)
    return directory, matches


def _walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    target = directory.resolve()
    if any(ancestor.is_relative_to(target) for ancestor in ancestors):
        return  # A link to an enclosing directory is a cycle.
    for path in directory.iterdir():
        if not path.is_dir():
            yield path
        elif not _is_hidden(path.name):
            yield from _walk_directory(path, (*ancestors, target))


def _is_hidden(name: str) -> bool:
    """Spark's `_SUCCESS`, `_temporary` and `.crc` files, and Excel's locks, hold no rows."""
    is_system_file = name.startswith((".", "~$")) or name == "Thumbs.db"
    return is_system_file or (name.startswith("_") and "=" not in name)


def _deduplicate(paths: Iterable[Path], directory: Path) -> list[Path]:
    """Return one path for each non-empty file, in natural order. A direct path is preferred."""
    root = directory.resolve()
    targets = {path: path.resolve() for path in sorted(paths, key=_get_natural_key)}
    by_target: dict[Path, Path] = {}
    for path, target in targets.items():
        if not target.exists():
            raise InputError(f"{path} is a broken symbolic link. Repair or remove it.")
        if target not in by_target or target == root / path.relative_to(directory):
            by_target[target] = path
    unique: dict[object, Path] = {}
    for target, path in by_target.items():
        if (status := target.stat()).st_size:
            # Hard links in different partitions are different rows. Some file systems lack inodes.
            partition = parse_partition(path.relative_to(directory))
            unique.setdefault((status.st_dev, status.st_ino or target, *partition.items()), path)
    return sorted(unique.values(), key=_get_natural_key)


def _reject_table_formats(directories: list[Path]) -> None:
    resolved = {directory.resolve() for directory in set(directories)}
    for root in sorted(resolved.union(*(directory.parents for directory in resolved))):
        for name, (marker, loader) in _TABLE_FORMATS.items():
            if glob.glob(marker, root_dir=root):
                raise InputError(
                    f"{root} is {name} table, whose files include deleted and replaced rows. Load "
                    f"its current version with {loader}, and pass that or save it as Parquet."
                )


def _get_natural_key(path: Path) -> list[list[int | str]]:
    """Return a sort key that puts `part-2` before `part-10`."""
    pieces = [_DIGITS.split(name) for name in path.parts]
    key = [[int(p) if i % 2 else p for i, p in enumerate(name)] for name in pieces]
    return [*key, [str(path)]]
