from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.sales import SALES
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.io.selection import Selection
from tuner.io.sources import open_table


@pytest.fixture
def open_with_column(tmp_path):
    def write_and_open(cells, kind=None, **options):
        table = pa.Table.from_pandas(SALES).add_column(0, "extra", pa.array(cells * 30, kind))
        parquet.write_table(table, tmp_path / "a.parquet")
        return open_stream(tmp_path / "a.parquet", **options)

    return write_and_open


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([[1.5], [2, 3]], None),
        ([["a"], []], pa.large_list(pa.string())),
        ([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        ([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        ([b"\xff", b"\xfe"], None),
    ],
)
def test_excludes_list_column_unless_required(open_with_column, cells, kind):
    stream = open_with_column(cells, kind)
    assert "Left out as lists or raw bytes: extra" in stream.notes
    assert compute_fingerprint(stream) == compute_fingerprint(open_stream(SALES))
    for option in ("target", "use"):
        with pytest.raises(InputError, match=r"'extra' holds lists.*drop="):
            open_with_column(cells, kind, **{option: "extra"})


@pytest.mark.parametrize(
    ("cells", "kind", "name", "expected"),
    [
        ([{"a": {"b": 1}}, {"a": {"b": 2}}], None, "extra.a.b", [1, 2]),
        ([Decimal("0.10"), Decimal("12.35")], None, "extra", [0.1, 12.35]),
        ([2**60, 2**60 + 1], None, "extra", [2**60, 2**60 + 1]),
        ([b"web", b"app"], None, "extra", ["web", "app"]),
        (["web", "app"], pa.string_view(), "extra", ["web", "app"]),
        (["NA", "01"], pa.dictionary(pa.int8(), pa.string()), "extra", ["NA", "01"]),
        ([date(2024, 1, 31)] * 2, None, "extra", [pd.Timestamp("2024-01-31")] * 2),
    ],
)
def test_simplifies_arrow_types(open_with_column, cells, kind, name, expected):
    assert open_with_column(cells, kind).X[name][:2].tolist() == expected


def test_reads_only_temporal_pandas_index(read):
    names = SALES.set_axis([f"r{i}" for i in range(60)])
    times = SALES.set_axis(pd.date_range("2024", periods=60, name="day"))
    assert list(read(names.to_parquet(), "a.parquet").X) == ["amount", "visits", "city"]
    assert list(read(times.to_parquet(), "a.parquet").X) == ["day", "amount", "visits", "city"]


@pytest.mark.parametrize(
    ("zone", "metadata", "expected_zone"),
    [
        (None, None, None),
        ("Australia/Sydney", None, "Australia/Sydney"),
        (None, {"org.apache.spark.version": "4.0.0"}, "UTC"),
        (None, {"org.apache.spark.timeZone": "Asia/Tokyo"}, "Asia/Tokyo"),
    ],
)
def test_int96_keeps_far_dates_and_zone(tmp_path, zone, metadata, expected_zone):
    times = pa.array([datetime(1500, 1, 1), datetime(9999, 12, 30)]).cast(pa.timestamp("us", zone))
    table = pa.table({"at": times})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": metadata is None}
    with parquet.ParquetWriter(tmp_path / "a.parquet", table.schema, **options) as writer:
        writer.write(table)
        writer.add_key_value_metadata(metadata or {})
    with open_table(tmp_path / "a.parquet", Selection()) as raw:
        assert next(raw.iter_blocks(["at"]))["at"] == times.cast(pa.timestamp("us", expected_zone))
