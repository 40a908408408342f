import csv
from io import StringIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sales import join_lines, read_raw_cells
from tuner.core.errors import InputError
from tuner.io import delimited
from tuner.io.quotes import iter_text_blocks


@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("row", [0, 1, 150, 900])
@pytest.mark.parametrize(
    "cells",
    [{0: '"12 inch'}, {0: '"12 inch', 9: '"13 inch'}, {0: '"a', 9: 'b"'}, {0: '"', 2: '"'}],
    ids=["unclosed", "two opening quotes", "opening and closing", "ditto marks"],
)
def test_rejects_stray_quotes(read, monkeypatch, column, row, cells):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 0)
    rows = [["name", "size", "note"], *(["a", str(i), "ok"] for i in range(1000))]
    for offset, cell in cells.items():
        rows[row + offset][column] = cell
    with pytest.raises(InputError, match=f"quotation mark on line {row + 1},"):
        read(join_lines(*map(",".join, rows)))


def test_reads_quotes_that_merge_no_rows(tmp_path):
    contents = 'size,note\n1,12" pipe\n2,"Hello\nthanks, bye"\n3,"a ""b""\n\nc"\n4,13" pipe\n'
    expected = ['12" pipe', "Hello\nthanks, bye", 'a "b"\n\nc', '13" pipe']
    assert read_raw_cells(tmp_path / "a.csv", contents)["note"] == expected


@pytest.mark.parametrize("delimiter", ["\t", " ", "|", "^", "]", "\\", "-"])
def test_validates_quotes_with_any_delimiter(delimiter):
    text = f'1{delimiter}"a"\n'
    assert [*iter_text_blocks(StringIO(text), delimiter, 99)] == [(1, text)]
    with pytest.raises(InputError, match="line 2,"):
        next(iter_text_blocks(StringIO(text + text[:-2]), delimiter, 99))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.text('a",\r\n', max_size=8), max_size=8), st.integers(1, 20))
def test_blocks_end_at_record_boundaries(cells, block_size):
    rows = [["1", cell] for cell in cells]
    csv.writer(file := StringIO(newline="")).writerows(rows)
    file.seek(0)
    blocks = [StringIO(text, newline="") for _, text in iter_text_blocks(file, ",", block_size)]
    assert [row for block in blocks for row in csv.reader(block)] == rows
