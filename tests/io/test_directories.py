import gzip

import pytest

from tests.support.sales import CLEAN, HEADER, SALES, read_raw_cells
from tuner.core import limits
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream


def write_files(path, table=SALES):
    path.parent.mkdir(parents=True, exist_ok=True)
    (table.to_parquet if path.suffix == ".parquet" else table.to_csv)(path, index=False)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".snappy.parquet"])
@pytest.mark.parametrize("pattern", ["", "*", "**/part-*"])
def test_concatenates_files_in_natural_order(tmp_path, suffix, pattern):
    directory = tmp_path / "sales [new]"
    for i in range(12):
        write_files(directory / f"part-{i}{suffix}", SALES[5 * i : 5 * i + 5])
    write_files(directory / f"part-12{suffix}", SALES[:0])
    write_files(directory / "_temporary" / f"part-0{suffix}")
    for name in ("_SUCCESS", ".part-0.crc", "README.txt", "notes.md", "studies.db-wal"):
        (directory / name).write_text("not data")
    stream = open_stream(directory / pattern)
    assert (stream.name, compute_fingerprint(stream)) == (
        "sales [new]",
        compute_fingerprint(open_stream(SALES)),
    )
    assert len(open_stream(directory / pattern, rows=7)) == 7


@pytest.mark.parametrize("codes", [("3.1", "3.10"), ("01", "001"), ("7", "9007199254740993")])
def test_codes_stay_distinct_across_files(tmp_path, codes):
    for i, code in enumerate(codes):
        write_files(tmp_path / f"{i}.csv", SALES.assign(visits=code))
    assert read_raw_cells(tmp_path)["visits"][::60] == list(codes)


def test_partitions_are_columns_before_the_label(tmp_path):
    for month, shop in [(10, "a%2Fb"), (9, "__HIVE_DEFAULT_PARTITION__")]:
        write_files(tmp_path / f"month={month}" / f"shop={shop}" / "part-0.parquet")
    stream = open_stream(tmp_path)
    assert list(stream.X) == ["month", "shop", "amount", "visits", "city"]
    assert stream.X["month"][::60].astype(int).tolist() == [9, 10]
    assert stream.X["shop"][::60].fillna("").tolist() == ["", "a/b"]
    assert open_stream(tmp_path, target="month").classes.tolist() == [9, 10]


def test_columns_may_be_added_or_change_their_type(tmp_path):
    write_files(tmp_path / "1.parquet", SALES.drop(columns="city").astype({"visits": "int8"}))
    write_files(tmp_path / "2.parquet", SALES.assign(visits=SALES["visits"] + 0.5))
    stream = open_stream(tmp_path)
    assert stream.X["city"].isna().tolist() == [True] * 60 + [False] * 60
    assert stream.X["visits"].tolist() == [*SALES["visits"], *SALES["visits"] + 0.5]
    assert "Column 'city' is not in 1.parquet" in stream.notes


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("b.csv", CLEAN.replace("city", "town"), "b.csv has the column 'town', and a.csv does not"),
        ("b.csv", CLEAN + "1,2\n", "b.csv: Row 62"),
        ("b.csv", f"{HEADER},note\n1,1,Lyon,no,hi\n", "'note'.*target"),
        ("b.parquet", "PAR1", "differ in format"),
        ("b.csv.7z", "7z", "'b.csv.7z' may hold rows"),
        ("a.csv.gz", "gzip", "looks like a copy of 'a.csv'"),
    ],
    ids=["renamed", "ragged", "new last column", "formats", "unknown format", "copy"],
)
def test_error_names_incompatible_file(tmp_path, name, contents, message):
    write_files(tmp_path / "a.csv")
    (tmp_path / name).write_text(contents)
    with pytest.raises(InputError, match=message):
        open_stream(tmp_path)


def test_rejects_empty_directory_and_too_many_rows(tmp_path, monkeypatch):
    for source in (tmp_path, tmp_path / "*.csv", tmp_path / "absent" / "*.csv"):
        with pytest.raises(InputError, match="no data files"):
            open_stream(source)
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    for name in "ab":
        write_files(tmp_path / f"{name}.parquet")
    with pytest.raises(InputError, match="120 rows"):
        open_stream(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*", "**/*.csv"])
def test_follows_links_and_reads_each_file_once(tmp_path, pattern):
    parts = tmp_path / "parts"
    write_files(parts / "1.csv", SALES[:20])
    write_files(parts / "2" / "a.csv", SALES[20:40])
    write_files(tmp_path / "archive" / "a.csv", SALES[40:])
    write_files(tmp_path / "unrelated.csv")
    for link, target in {
        "3": "../archive",
        "4": "3",
        "0": "2",
        "0.csv": "2/a.csv",
        "2/up": "..",
    }.items():
        (parts / link).symlink_to(target)
    (parts / "2" / "root").symlink_to("../..")
    (parts / "5.csv").hardlink_to(parts / "1.csv")
    assert compute_fingerprint(open_stream(parts / pattern)) == compute_fingerprint(
        open_stream(SALES)
    )
    (parts / "6.csv").symlink_to("absent.csv")
    with pytest.raises(InputError, match=r"6\.csv is a broken symbolic link"):
        open_stream(parts / pattern)


def test_reads_ambiguous_files_with_same_columns_and_names_skipped_ones(tmp_path):
    write_files(tmp_path / "1.txt", SALES[:20])
    write_files(tmp_path / "2.csv", SALES[20:40])
    (tmp_path / "3.gz").write_bytes(gzip.compress(SALES[40:].to_csv(index=False).encode()))
    write_files(tmp_path / "_old.csv")
    (tmp_path / "notes.txt").write_text("Exported weekly, by hand")
    stream = open_stream(tmp_path)
    assert compute_fingerprint(stream) == compute_fingerprint(open_stream(SALES))
    assert "Skipped files: _old.csv, notes.txt" in stream.notes


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_rejects_versioned_table_formats(tmp_path, marker, name):
    table = tmp_path / "lake" / "sales"
    write_files(table / "data" / "part-0.parquet")
    write_files(table / marker)
    (tmp_path / "link").symlink_to(table / "data")
    for source in (table, table / "data", table.parent, table / "**/*.parquet", tmp_path / "link"):
        with pytest.raises(InputError, match=f"{name} table.*current version"):
            open_stream(source)
