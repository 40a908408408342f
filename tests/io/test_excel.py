from datetime import datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from tests.support.sales import SALES, read_raw_cells
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.io import excel_size

NAMES, ROWS = list(SALES), SALES.to_numpy().tolist()


def build_workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file := BytesIO())
    return file.getvalue()


def replace_parts(contents, **changes):
    with ZipFile(BytesIO(contents)) as old, ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as new:
        for name in old.namelist():
            change = changes.get(name.rsplit("/")[-1].removesuffix(".xml"), bytes)
            new.writestr(name, change(old.read(name)))
    return file.getvalue()


LAYOUTS = {
    "plain": [NAMES, *ROWS],
    "no header": ROWS,
    "titles and blank rows": [[], ["Sales"], [], NAMES, *ROWS[:9], [], [" "], *ROWS[9:]],
    "indented": [[], [], *([None, None, *row] for row in [NAMES, *ROWS])],
    "indented under a title": [["Sales"], *([None, *row] for row in [NAMES, *ROWS])],
    "units and totals": [NAMES, ["EUR", "a month"], *ROWS, [], ["Total", 240]],
    "repeated header and two totals": [
        NAMES,
        *ROWS[:9],
        NAMES,
        *ROWS[9:],
        ["Sum", 1],
        ["Total", 2],
    ],
    "numbers as text": [NAMES, *([*map(str, row)] for row in ROWS[:20]), *ROWS[20:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_same_table(read, layout):
    stream = read(build_workbook(data=LAYOUTS[layout]), "sales.xlsx")
    assert (stream.name, compute_fingerprint(stream)) == (
        "sales",
        compute_fingerprint(open_stream(SALES)),
    )


def test_mixed_dates_and_datetimes_keep_time_of_day(read):
    times = [datetime(2024, 1, 1 + i // 24, i % 24) for i in range(60)]
    rows = [["at", *NAMES], *([time, *row] for time, row in zip(times, ROWS, strict=True))]
    assert read(build_workbook(data=rows), "a.xlsx").X["at"].tolist() == times


def test_reads_first_visible_table_unless_sheet_is_named(read):
    book = build_workbook(
        lambda book: setattr(book["old"], "sheet_state", "hidden"),
        cover=[["Sales"]],
        old=[NAMES, *ROWS[:20]],
        north=[NAMES, *ROWS[:30]],
        south=[NAMES, *ROWS[:40]],
    )
    first, named = read(book, "a.xlsx"), read(book, "a.xlsx", sheet="South")
    assert (len(first), first.notes[0]) == (30, "Sheet: north, not cover, south")
    assert (len(named), named.name) == (40, "a-south")
    with pytest.raises(InputError, match="Did you mean 'south'"):
        read(book, "a.xlsx", sheet="suth")
    with pytest.raises(InputError, match=r"Unknown column.*Choose another with sheet="):
        read(book, "a.xlsx", target="paid")


def test_rejects_oversized_workbook(read, monkeypatch):
    far = build_workbook(lambda book: book["data"].cell(10**6, 16_000, "x"), data=[NAMES, *ROWS])
    with pytest.raises(InputError, match="as far as column WQJ and row 1,000,000"):
        read(far, "a.xlsx")
    styled = build_workbook(lambda b: setattr(b["data"]["XFD999999"], "style", "Good"), data=ROWS)
    assert len(read(styled, "a.xlsx")) == 60

    monkeypatch.setattr(excel_size, "_RATIO_EXEMPT_BYTES", 0)
    padded = replace_parts(build_workbook(data=ROWS), sheet1=lambda xml: xml + b" " * 10**7)
    repeated = build_workbook(data=[["a" * 30_000, 1]] * 60)
    for contents in (padded, repeated):
        with pytest.raises(InputError, match="100 times its size"):
            read(contents, "a.xlsx")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a,b\n1,2\n", "not a valid Excel workbook"),
        (build_workbook(data=ROWS)[:-100], "not a valid Excel workbook"),
        (build_workbook(data=[]), "no table.*'data'"),
    ],
    ids=["text", "cut", "empty"],
)
def test_rejects_invalid_workbook(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents, "a.xlsx")


def test_merged_value_fills_its_range_below_the_header(tmp_path):
    def merge(book):
        for cells in ("B2:D2", "B4:B6", "C7:D8"):
            book["data"].merge_cells(cells)

    rows = [["Sales"], ["region", "a", "b"], ["north", 1, 2], [None, 3, 4], [None, 5, 6]]
    rows += [["south", 7], ["west"]]
    (tmp_path / "a.xlsx").write_bytes(
        build_workbook(merge, data=[[], *([None, *row] for row in rows)])
    )
    assert read_raw_cells(tmp_path / "a.xlsx") == {
        "region": ["north", "north", "north", "south", "west"],
        "a": [1, 3, 5, 7, 7],
        "b": [2, 4, 6, 7, 7],
    }
