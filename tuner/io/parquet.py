"""Parquet files."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zoneinfo import available_timezones

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from tuner.core.errors import InputError
from tuner.io.parsing.cells import truncate_text
from tuner.io.raw_table import RawTable, compute_block_row_count, deduplicate_names
from tuner.io.selection import Selection

_BUFFER_BYTES = 2**16  # For each column. Without a buffer, an entire row group is read at once.


@contextmanager
def open_table(path: Path, selection: Selection) -> Iterator[RawTable]:
    """Open a Parquet file. A struct's fields are columns; of pandas' index, only times are."""
    with (
        _translate_errors(),
        # In nanoseconds, INT96 timestamps outside the years 1677 to 2262 overflow silently.
        ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file,
    ):
        zones = _find_int96_zones(file)
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        fields = [field for field in file.schema_arrow if field.name not in index]
        stored_index = [field for field in file.schema_arrow if field.name in index]
        times = [field for field in stored_index if pa.types.is_temporal(field.type)]
        leaves = [leaf for leaf, _ in _iter_leaves([*times, *fields])]
        leaf_by_name = dict(zip(deduplicate_names(map(".".join, leaves)), leaves, strict=True))

        def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
            columns = list(dict.fromkeys(leaf_by_name[name][0] for name in names))
            batch_size = compute_block_row_count(len(names))
            for block in file.iter_batches(batch_size, columns=columns, use_threads=False):
                yield pa.record_batch(
                    {name: _get_cells(block, leaf_by_name[name], zones) for name in names}
                )

        n_rows = file.metadata.num_rows
        yield RawTable(path.stem, list(leaf_by_name), iter_blocks, lambda max_rows: n_rows)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(
            f"This is not a valid Parquet file ({truncate_text(error, 200)}). Write it again."
        ) from error


def _iter_leaves(fields: Iterable[pa.Field]) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (((field.name, *rest), dtype) for rest, dtype in _iter_leaves(field.type))
        else:
            yield (field.name,), field.type


def _find_int96_zones(file: ParquetFile) -> dict[str, str]:
    """Return the time zone of each INT96 column that holds UTC instants, by its dotted path.

    The type has no zone, so only the writer's metadata tells instants from wall-clock times.
    """
    paths = [column.path for column in file.schema if column.physical_type == "INT96"]
    metadata = (file.metadata.metadata or {}) if paths else {}
    if schema := metadata.get(b"ARROW:schema"):
        leaves = _iter_leaves(pa.ipc.read_schema(pa.py_buffer(b64decode(schema))))
        zones = {".".join(leaf): getattr(dtype, "tz", None) for leaf, dtype in leaves}
        return {path: zone for path in paths if (zone := zones.get(path))}
    writer_zone = metadata.get(b"org.apache.spark.timeZone") or metadata.get(b"writer.time.zone")
    if not writer_zone and not any(key.startswith(b"org.apache.spark.") for key in metadata):
        return {}
    name = (writer_zone or b"").decode(errors="replace")
    return dict.fromkeys(paths, name if name in available_timezones() else "UTC")


def _get_cells(block: pa.RecordBatch, leaf: tuple[str, ...], zones: dict[str, str]) -> pa.Array:
    column, *inner = leaf
    cells = pc.struct_field(block[column], inner) if inner else block[column]
    zone = zones.get(".".join(leaf))
    return cells.cast(pa.timestamp("us", zone)) if zone else cells
