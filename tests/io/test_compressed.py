from zipfile import ZipFile

import pytest

from tests.support.sales import CLEAN, SALES
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream, write_stream


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst", ".zip"])
def test_round_trips_compressed_file_and_rejects_damaged_one(tmp_path, suffix):
    path = tmp_path / f"a.csv{suffix}"
    write_stream(open_stream(SALES), path)
    for source in (path, tmp_path):
        assert compute_fingerprint(open_stream(source)) == compute_fingerprint(open_stream(SALES))
    data = path.read_bytes()
    for damaged in (data[:-30], data[:50] + bytes(40) + data[90:], CLEAN.encode()):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            open_stream(path)


@pytest.mark.parametrize("members", [[], ["1.csv", "2.csv"], ["a.parquet"]])
def test_rejects_archive_without_exactly_one_text_file(tmp_path, members):
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in members:
            archive.writestr(name, CLEAN)
    with pytest.raises(InputError, match="must hold one text file"):
        open_stream(tmp_path / "a.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", CLEAN), ("a.jsonl", SALES.to_json(orient="records", lines=True, force_ascii=False))],
    ids=["csv", "jsonl"],
)
def test_decodes_named_encoding_only(read, name, text, encoding):
    stream = read(text.encode(encoding), name, encoding=encoding)
    assert stream.X["city"].tolist() == SALES["city"].tolist()
    assert stream.selection.encoding == encoding
    with pytest.raises(InputError, match=r"not UTF-8 text.*encoding="):
        read(text.encode(encoding), name)
